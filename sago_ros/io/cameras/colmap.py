"""The cameras of a COLMAP model, binary or text. Its points are never read."""

from __future__ import annotations

import io
import os
import struct
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from sago_ros.errors import CameraError
from sago_ros.geometry.camera import Camera, make_pose
from sago_ros.geometry.similarity import parse_quaternion
from sago_ros.io.cameras.colmap_models import MODELS, build_camera
from sago_ros.io.cameras.listing import Listing, build_unique_dict

FILES = ("cameras", "images", "points3D", "rigs", "frames")
SUFFIXES = (".bin", ".txt")
DIRECTORIES = (".", "0", "sparse/0", "sparse", "colmap/sparse/0")
MAX_NAME_BYTES = 4096
POINT_BYTES = 24

Intrinsics = tuple[str, int, int, Sequence[float]]  # model, width, height, parameters
ImageRecord = tuple[str, int, Sequence[float]]  # name, camera id, world to camera as wxyz and xyz


def find_model(directory: Path) -> Path | None:
    """Return the images file of the model in or below `directory`."""
    files = (
        directory / subdirectory / f"images{suffix}"
        for subdirectory in DIRECTORIES
        for suffix in SUFFIXES
    )
    return next(filter(os.path.isfile, files), None)


def read_model(images_path: Path) -> Listing:
    is_binary = images_path.suffix == ".bin"
    cameras_path = images_path.with_stem("cameras")
    with cameras_path.open("rb") as file:
        records = _read_binary_cameras(file) if is_binary else _read_text_cameras(file)
        intrinsics = build_unique_dict(records, "camera id", cameras_path)
    with images_path.open("rb") as file:
        images = list(_read_binary_images(file) if is_binary else _read_text_images(file))

    def build_image_camera(name: str, camera_id: int, pose: Sequence[float]) -> Camera:
        if camera_id not in intrinsics:
            unknown = [model for model, *_ in intrinsics.values() if model not in MODELS]
            cause = f" before the unknown model {unknown[0]}" if is_binary and unknown else ""
            raise CameraError(f"{cameras_path} lacks the camera {camera_id} of {name}{cause}.")
        message = f"The pose of {name} in {images_path} is not rigid"
        rotation = parse_quaternion(np.roll(pose[:4], -1), message, CameraError).T
        return build_camera(*intrinsics[camera_id], make_pose(rotation, -rotation @ pose[4:]))

    cameras = ((image[0], partial(build_image_camera, *image)) for image in images)
    return build_unique_dict(cameras, "image name", images_path)


def _read_struct(file: BinaryIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(layout, file.read(struct.calcsize(layout)))


def _read_binary_cameras(file: BinaryIO) -> Iterator[tuple[int, Intrinsics]]:
    for _ in range(*_read_struct(file, "<Q")):
        camera_id, model_id, width, height = _read_struct(file, "<IIQQ")
        if model_id >= len(MODELS):  # its length is unknown, so later records cannot be located
            yield camera_id, (str(model_id), width, height, ())
            return
        name, model = list(MODELS.items())[model_id]
        yield camera_id, (name, width, height, _read_struct(file, f"<{model.parameter_count}d"))


def _read_binary_images(file: BinaryIO) -> Iterator[ImageRecord]:
    for _ in range(*_read_struct(file, "<Q")):
        _, *pose, camera_id = _read_struct(file, "<I7dI")
        start = file.tell()
        name = file.read(MAX_NAME_BYTES).partition(b"\0")[0]
        file.seek(start + len(name) + 1)
        file.seek(POINT_BYTES * _read_struct(file, "<Q")[0], os.SEEK_CUR)
        yield os.fsdecode(name), camera_id, pose


def _read_lines(file: BinaryIO) -> Iterator[str]:
    """Skip comments and blank lines."""
    with io.TextIOWrapper(file, "utf-8-sig", "surrogateescape") as text:
        yield from (line for line in map(str.strip, text) if line and not line.startswith("#"))


def _read_text_cameras(file: BinaryIO) -> Iterator[tuple[int, Intrinsics]]:
    for line in _read_lines(file):
        camera_id, model, width, height, *parameters = line.split()
        yield int(camera_id), (model, int(width), int(height), list(map(float, parameters)))


def _read_text_images(file: BinaryIO) -> Iterator[ImageRecord]:
    # An image's second line, its points, is often omitted. Only that line is all numbers.
    for line in _read_lines(file):
        if not line.rsplit(None, 1)[-1].lstrip("-").isdigit() or len(line.split(None, 10)) == 10:
            _, *pose, camera_id, name = line.split(None, 9)
            yield name, int(camera_id), list(map(float, pose))
