"""The settings that the library, the command and the nodes share, each described once."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, fields
from numbers import Integral

from sago_ros.errors import SettingsError

MODEL_SIZES = ("tiny", "small", "base-plus", "large")
RESOLUTIONS = range(128, 1025, 32)


def _declare_setting[T](default: T, description: str, choices: tuple[str, ...] = ()) -> T:
    return field(default=default, metadata={"description": description, "choices": choices})


@dataclass(frozen=True)
class Settings:
    """Each field's metadata has its `description` and `choices`.

    Raises:
        SettingsError: If a value is invalid.
    """

    method: str = _declare_setting("evidence", "The segmentation method.", ("evidence", "paper"))
    device: str = _declare_setting(
        "auto", "The device that renders and runs SAM2.", ("auto", "cpu", "cuda")
    )
    model: str = _declare_setting(
        "tiny",
        f"SAM 2.1's weights: a size ({', '.join(MODEL_SIZES)}), a name on the model hub, "
        "a directory, or a .pt checkpoint.",
    )
    detector: str = _declare_setting(
        "google/owlvit-base-patch32",
        "The OWL-ViT weights for text prompts: a name on the model hub, or a directory.",
    )
    embedder: str = _declare_setting(
        "google/siglip2-base-patch16-224",
        "The SigLIP 2 weights that score text matches: a name on the model hub, or a directory.",
    )
    resolution: int = _declare_setting(
        384, "The side length of SAM2's input images in pixels: a multiple of 32 from 128 to 1024."
    )
    precision: str = _declare_setting(
        "auto",
        "SAM2's floating-point type; auto is bfloat16 where that is faster.",
        ("auto", "float32"),
    )

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            choices = setting.metadata["choices"]
            if choices and value not in choices:
                raise SettingsError(
                    f"The {setting.name} must be one of {', '.join(choices)}, not {value!r}."
                )
        if not isinstance(self.resolution, Integral) or self.resolution not in RESOLUTIONS:
            raise SettingsError(
                f"The resolution must be a multiple of 32 from 128 to 1024, "
                f"not {self.resolution!r}."
            )
        for name in ("model", "detector", "embedder"):
            value = getattr(self, name)
            if not isinstance(value, str | os.PathLike) or not str(value):
                raise SettingsError(f"The {name} must be a name or a path, not {value!r}.")
            object.__setattr__(self, name, str(value))
        object.__setattr__(self, "resolution", int(self.resolution))

    @property
    def hub_name(self) -> str:
        return f"facebook/sam2.1-hiera-{self.model}" if self.model in MODEL_SIZES else self.model
