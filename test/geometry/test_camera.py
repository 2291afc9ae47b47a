from dataclasses import replace

import numpy as np
import pytest
from helpers import make_random_camera
from hypothesis import given
from hypothesis import strategies as st

from sago_ros import Camera
from sago_ros.errors import CameraError

CAMERA = Camera(width=64, height=48, fx=50, fy=50, cx=32, cy=24, camera_to_world=np.eye(4))
SEEDS = st.integers(0, 2**32 - 1)


@given(SEEDS)
def test_back_projection_inverts_projection(seed):
    rng = np.random.default_rng(seed)
    camera = make_random_camera(rng)
    points = rng.normal(size=(20, 3))
    np.testing.assert_allclose(camera.back_project(*camera.project(points)), points, atol=1e-8)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"fx": 0}, "not calibrated"),
        ({"cy": np.nan}, "not calibrated"),
        ({"fy": "long"}, "numbers"),
        ({"width": 0}, "each side"),
        ({"height": 10**6}, "each side"),
        ({"camera_to_world": np.eye(3)}, "4 x 4"),
        ({"camera_to_world": np.full((4, 4), np.inf)}, "not finite"),
        ({"camera_to_world": np.diag([2, 2, 2, 1])}, "scales"),
        ({"camera_to_world": np.diag([1, -1, 1, 1])}, "mirrors"),
        ({"camera_to_world": np.eye(4) + np.eye(4, k=-3)}, "last row"),
    ],
)
def test_invalid_camera_is_refused(change, cause):
    with pytest.raises(CameraError, match=cause):
        replace(CAMERA, **change)
