"""The validation of the settings."""

import pytest

from sago_ros.errors import SettingsError
from sago_ros.settings import Settings


@pytest.mark.parametrize(
    ("name", "value"), [("resolution", 500), ("device", "tpu"), ("method", "unknown")]
)
def test_invalid_setting_is_rejected(name, value):
    with pytest.raises(SettingsError, match=f"{name}.*{value}"):
        Settings(**{name: value})
