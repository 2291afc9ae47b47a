"""Reading a JSON camera file, and the format that `save_camera` writes."""

from __future__ import annotations

import json
from dataclasses import MISSING, asdict, fields
from functools import partial
from pathlib import Path
from typing import Any

from sago_ros.errors import CameraError
from sago_ros.geometry.camera import Camera
from sago_ros.io.cameras.listing import build_unique_dict

MAX_BYTES = 256 << 20


def read_json(path: Path) -> Any:
    if path.stat().st_size > MAX_BYTES:
        raise CameraError(f"{path} is larger than a camera file's limit of {MAX_BYTES >> 20} MiB.")
    build_object = partial(build_unique_dict, key_name="key", path=path)
    try:
        with path.open("rb") as file:
            return json.loads(file.read(MAX_BYTES), object_pairs_hook=build_object)
    except (ValueError, RecursionError) as error:
        raise CameraError(f"{path} is not a camera's JSON file: {error}.") from error


def encode_camera(camera: Camera) -> bytes:
    values = asdict(camera) | {"camera_to_world": camera.camera_to_world.tolist()}
    return json.dumps(values, indent=2).encode() + b"\n"


def decode_camera(values: Any, path: Path) -> Camera:
    """Build a camera from the parsed content of `path`."""
    keys = list(values) if isinstance(values, dict) else []
    if missing := [f.name for f in fields(Camera) if f.default is MISSING and f.name not in keys]:
        raise CameraError(f"The camera file {path} lacks {', '.join(missing)}.")
    valid_keys = [field.name for field in fields(Camera)]
    if unknown := [key for key in keys if key not in valid_keys]:
        raise CameraError(
            f"The camera file {path} has the unknown key {unknown[0]!r:.60}; "
            f"the valid keys are {', '.join(valid_keys)}."
        )
    return Camera(**values)
