"""Reading the depth image and the rough placement of `sago align`."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import yaml
from PIL import Image

from sago_ros.errors import DepthError, SettingsError, summarize_error
from sago_ros.geometry.camera import MAX_IMAGE_SIDE
from sago_ros.geometry.similarity import Similarity, parse_quaternion

METERS_PER_INTEGER = 0.001  # of an integer depth image, as in ROS
MAX_PARAMETER_FILE_BYTES = 1 << 20
PLACEMENT_DEFAULTS = {"position": [0, 0, 0], "orientation": [0, 0, 0, 1], "scale": [1]}


def read_depth_image(path: Path, meters_per_unit: float | None = None) -> np.ndarray:
    """Return the depth [H, W] in meters from a .npy file, or a 16-bit or float image.

    By default, integers are millimeters and floats are meters.
    """
    values: np.ndarray
    try:
        if not path.is_file():
            raise DepthError(f"The depth image {path} is not a file.")
        if path.suffix.lower() == ".npy":
            values = np.lib.format.open_memmap(path, mode="r")
        else:
            with Image.open(path) as image:
                values = np.array(image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DepthError(
            f"Cannot read the depth image {path}: {summarize_error(error)}."
        ) from error
    if (
        values.ndim != 2
        or values.dtype.kind not in "iuf"
        or values.itemsize < 2
        or max(values.shape) > MAX_IMAGE_SIDE
    ):
        raise DepthError(
            f"The depth image {path} must have one channel of at least 16 bits and sides of at "
            f"most {MAX_IMAGE_SIDE}, but has shape {values.shape} and dtype {values.dtype}."
        )
    default_unit = 1.0 if values.dtype.kind == "f" else METERS_PER_INTEGER
    return np.asarray(values, float) * (meters_per_unit or default_unit)


def read_placement(path: Path) -> tuple[Similarity, str | None]:
    """Return the placement and the frame that a ROS parameter file gives `map_server`."""
    try:
        if not path.is_file() or path.stat().st_size > MAX_PARAMETER_FILE_BYTES:
            raise SettingsError(f"The parameter file {path} must be a file of at most 1 MB.")
        document = yaml.safe_load(path.read_bytes())
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise SettingsError(f"Cannot read {path}: {summarize_error(error)}.") from error
    sections = [
        section["ros__parameters"]
        for node, section in (document.items() if isinstance(document, dict) else ())
        if str(node).rpartition("/")[2] == "map_server"
        and isinstance(section, dict)
        and isinstance(section.get("ros__parameters"), dict)
    ]
    if len(sections) != 1 or sections[0].keys().isdisjoint(PLACEMENT_DEFAULTS):
        raise SettingsError(
            f"{path} must have one section /**/map_server with a position, orientation or scale."
        )
    position, orientation, scale = (
        _parse_parameter(sections[0].get(name, default), len(default), f"`{name}` in {path}")
        for name, default in PLACEMENT_DEFAULTS.items()
    )
    if not scale[0] > 0:
        raise SettingsError(f"`scale` in {path} must be positive, but is {scale[0]:g}.")
    rotation = parse_quaternion(orientation, f"`orientation` in {path} is invalid", SettingsError)
    frame = sections[0].get("frame")
    placement = Similarity.from_parts(rotation, position, scale[0])
    return placement, frame if isinstance(frame, str) else None


def _parse_parameter(value: object, count: int, name: str) -> np.ndarray:
    items = value if isinstance(value, list) else [value]
    if len(items) != count or not all(
        isinstance(item, int | float) and abs(item) < 1e30 for item in items
    ):
        raise SettingsError(f"{name} must be {count} finite number{'s' * (count > 1)}.")
    return np.array(items, float)
