"""Every node's parameters: their defaults, descriptions and validation."""

from __future__ import annotations

from array import array
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path

import numpy as np

from sago_ros.errors import SettingsError
from sago_ros.geometry.box import Box, parse_box
from sago_ros.geometry.similarity import parse_quaternion
from sago_ros.geometry.up import parse_up
from sago_ros.mff.live_depth import DEFAULT_DEPTH_TOLERANCE
from sago_ros.settings import RESOLUTIONS, Settings

SCALE_BOUNDS = (1e-9, 1e9)


@dataclass(frozen=True)
class ParameterSpec:
    default: object
    description: str
    parse: Callable[[object], object]  # validates a value, and returns what the node uses
    bounds: tuple[float, float] | range | None = None  # a range for integers
    choices: tuple[str, ...] = ()
    is_dynamic: bool = False  # whether it can change at run time


def parse_number(value: object, bounds: tuple[float, float]) -> float:
    low, high = bounds
    if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
        raise SettingsError(f"It must be a number from {low:g} to {high:g}, not {value!r}.")
    return float(value)


def _parse_string(value: object) -> str:
    if not isinstance(value, str):
        raise SettingsError(f"It must be a string, not {value!r}: put it in quotes.")
    return value


def _parse_frame(value: object) -> str:
    if not (frame := _parse_string(value).lstrip("/")):
        raise SettingsError(f"It must name a frame, but is {value!r}.")
    return frame


def _parse_strings(value: object) -> list[str]:
    """ROS has no empty list in a parameter file, so an empty string stands for it."""
    return list(filter(None, map(_parse_string, value if isinstance(value, list) else [value])))


def _parse_directories(value: object) -> list[Path]:
    return [Path(path).expanduser().absolute() for path in _parse_strings(value)]


def _parse_workspace(value: object) -> Box | None:
    return None if value == "" else parse_box(_parse_vector(value, length=6))


def _parse_up(value: object) -> np.ndarray | None:
    if value is True:  # YAML reads a bare y as true
        value = "y"
    if isinstance(value, str):
        return parse_up(value) if value else None
    return parse_up(_parse_vector(value, length=3))


def _parse_vector(value: object, length: int) -> np.ndarray:
    vector = np.array(value if isinstance(value, list | array) else ())
    if vector.shape != (length,) or vector.dtype.kind not in "if" or not np.isfinite(vector).all():
        raise SettingsError(f"It must be a list of {length} numbers, not {value!r}.")
    return vector.astype(float)


def _parse_orientation(value: object) -> np.ndarray:
    return parse_quaternion(_parse_vector(value, 4), "It is not a rotation", SettingsError)


def _define_number(default: float, bounds: tuple[float, float], description: str) -> ParameterSpec:
    parse = partial(parse_number, bounds=bounds)
    return ParameterSpec(default, description, parse, bounds, is_dynamic=True)


def _define_count(default: int, maximum: int, description: str) -> ParameterSpec:
    def parse_count(value: object) -> int:
        return int(parse_number(value, (1, maximum)))

    return ParameterSpec(default, description, parse_count, range(1, maximum + 1), is_dynamic=True)


def _define_setting(name: str) -> ParameterSpec:
    (setting,) = (field for field in fields(Settings) if field.name == name)
    return ParameterSpec(
        default=setting.default,
        description=setting.metadata["description"],
        parse=lambda value: getattr(Settings(**{name: value}), name),  # type: ignore[arg-type]
        choices=setting.metadata["choices"],
    )


_TIMEOUT = _define_number(60.0, (0.1, 3600), "Seconds to wait for another node's response.")
_SILENCE = _define_number(5.0, (0.1, 3600), "Seconds without a ping after which a node has failed.")
_TF_RATE = _define_number(2.0, (0.2, 100), "How often the node's frames are repeated, in hertz.")
_TF_TIMEOUT = _define_number(1.0, (0, 60), "Seconds to wait for a transform.")
_DEPTH_MAX_AGE = _define_number(10.0, (0.01, 1e10), "Seconds after which live depth is refused.")

PARAMETERS = {
    "map_server": {
        "scene": ParameterSpec("", "The scene file; empty serves the demo scene.", _parse_string),
        "spz_axes": ParameterSpec(
            "", "Of an SPZ scene, such as RDF; empty is the default.", _parse_string
        ),
        "scene_directories": ParameterSpec(
            "",
            "The directories that load_scene may read; empty is those of scene and folder.",
            _parse_directories,
        ),
        "frame": ParameterSpec("map", "The scene's TF frame.", _parse_frame),
        "position": ParameterSpec(
            [0.0] * 3, "Of the scene file's origin in that frame.", partial(_parse_vector, length=3)
        ),
        "orientation": ParameterSpec(
            [0.0, 0.0, 0.0, 1.0], "Of its axes, as x, y, z, w.", _parse_orientation
        ),
        "scale": replace(
            _define_number(1.0, SCALE_BOUNDS, "Meters in one unit of the scene file."),
            is_dynamic=False,
        ),
        "folder": ParameterSpec(
            "", "The directory for objects and exports; empty is ~/.ros/NAMESPACE.", _parse_string
        ),
        "tf_rate": _TF_RATE,
        "device": _define_setting("device"),
        "cloud_points": _define_count(200_000, 4_000_000, "The maximum size of the scene's cloud."),
        "tf_timeout": _TF_TIMEOUT,
        "depth_max_age": _DEPTH_MAX_AGE,
    },
    "drone_planner": {
        "tf_rate": _TF_RATE,
    },
    "sam2_tracker": {
        "model": _define_setting("model"),
        "detector": _define_setting("detector"),
        "embedder": _define_setting("embedder"),
        "resolution": replace(_define_setting("resolution"), bounds=RESOLUTIONS),
        "precision": _define_setting("precision"),
        "device": _define_setting("device"),
    },
    "mff": {
        "cloud_points": _define_count(
            1_000_000, 4_000_000, "The maximum size of the foreground cloud."
        ),
        "timeout": _TIMEOUT,
        "silence": _SILENCE,
    },
    "segmentation_server": {
        "method": replace(_define_setting("method"), is_dynamic=True),
        "up": ParameterSpec(
            "",
            "z, -y or a vector; empty is +z in a placed scene, else estimated.",
            _parse_up,
            is_dynamic=True,
        ),
        "timeout": _TIMEOUT,
        "silence": _SILENCE,
        "tf_timeout": _TF_TIMEOUT,
        "depth_tolerance": _define_number(
            DEFAULT_DEPTH_TOLERANCE, (0.001, 1), "The fraction by which live depth may differ."
        ),
        "depth_max_age": _DEPTH_MAX_AGE,
    },
    "moveit_bridge": {
        "workspace": ParameterSpec(
            "",
            "The corners x0, y0, z0, x1, y1, z1 of the box whose contents are obstacles.",
            _parse_workspace,
        ),
        "voxel_size": replace(
            _define_number(0.02, (1e-4, 1e3), "The obstacles' resolution, in meters."),
            is_dynamic=False,
        ),
        "padding": replace(
            _define_number(0.0, (0, 1e3), "Meters around each object."), is_dynamic=False
        ),
        "touch_links": ParameterSpec(
            "", "The robot's links that may touch an attached object.", _parse_strings
        ),
        "timeout": _TIMEOUT,
    },
}
