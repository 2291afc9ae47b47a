"""Validation of the numeric arguments of edits."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from sago_ros.errors import CameraError, ObjectError
from sago_ros.geometry.camera import check_rigid, make_pose

MAX_MAGNITUDE = 1e15  # of an offset, an angle, a factor or a position
ROUNDING_TOLERANCE = 1e-12  # of the entries of a rotation matrix

_SHAPE_DESCRIPTIONS = {
    (): "a finite number",
    (3,): "three finite numbers",
    (4, 4): "a 4 x 4 matrix of finite numbers",
}


def parse_numbers(values: ArrayLike, parameter: str, shape: tuple[int, ...] = ()) -> np.ndarray:
    """Return a float64 copy of `values` with `shape`, or raise `ObjectError`."""
    try:
        numbers = np.array(values, float).reshape(shape)
        if (np.abs(numbers) < MAX_MAGNITUDE).all():
            return numbers
    except (TypeError, ValueError, OverflowError):
        pass
    description = " ".join(repr(values)[:60].split())
    raise ObjectError(f"`{parameter}` must be {_SHAPE_DESCRIPTIONS[shape]}, but is {description}.")


def parse_translation(offset: ArrayLike) -> np.ndarray:
    """Return the transform [4, 4] that translates by `offset`."""
    return make_pose(np.eye(3), parse_numbers(offset, "offset", shape=(3,)))


def parse_pose(values: ArrayLike, parameter: str) -> np.ndarray:
    """Return the nearest exactly rigid transform [4, 4], or raise `ObjectError` if none is near."""
    pose = parse_numbers(values, parameter, shape=(4, 4))
    try:
        check_rigid(pose, f"`{parameter}`")
    except CameraError as error:
        raise ObjectError(str(error)) from None
    rotation = pose[:3, :3]
    if np.abs(rotation.T @ rotation - np.eye(3)).max() > ROUNDING_TOLERANCE:
        rotation = Rotation.from_matrix(rotation).as_matrix()
    return make_pose(rotation, pose[:3, 3])
