"""An oriented box in space."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sago_ros.errors import CameraError, SettingsError
from sago_ros.geometry.camera import check_rigid, make_pose
from sago_ros.geometry.region import ConvexRegion
from sago_ros.geometry.similarity import Similarity


@dataclass(frozen=True, eq=False)
class Box:
    """An oriented box.

    Args:
        pose: [4, 4] rigid transform from the box to the scene. Its origin is the box's center.
        size: [3] side lengths along the box's x, y and z, in the scene's unit.

    Raises:
        SettingsError: `pose` is not rigid, or `size` is not three positive finite numbers.
    """

    pose: np.ndarray
    size: np.ndarray

    def __post_init__(self) -> None:
        pose = _parse_numbers(self.pose, "A box's `pose`")
        size = _parse_numbers(self.size, "A box's `size`")
        if size.shape != (3,) or not (size > 0).all():
            raise SettingsError(
                f"A box's `size` must be three positive numbers, but is {size.tolist()!s:.80}."
            )
        try:
            check_rigid(pose, "A box's `pose`")
        except CameraError as error:
            raise SettingsError(str(error)) from error
        object.__setattr__(self, "pose", pose)
        object.__setattr__(self, "size", size)

    @classmethod
    def from_corners(cls, low: ArrayLike, high: ArrayLike) -> Box:
        """Return the box along the scene's axes from the corner `low` [3] to `high` [3].

        Raises:
            SettingsError: A coordinate of `low` is not smaller than that of `high`.
        """
        corners = _parse_numbers([low, high], "A box's corners")
        if corners.shape != (2, 3) or not (corners[0] < corners[1]).all():
            raise SettingsError(
                "A box's corners must have x0 < x1, y0 < y1 and z0 < z1, "
                f"but are {corners.tolist()!s:.160}."
            )
        return cls(make_pose(np.eye(3), corners.mean(axis=0)), corners[1] - corners[0])

    @property
    def center(self) -> np.ndarray:
        """[3], in the scene's coordinates."""
        return self.pose[:3, 3]

    def transformed(self, transform: Similarity) -> Box:
        """Return the box in the target frame of `transform`."""
        return Box(transform.transform_pose(self.pose), self.size * transform.scale)

    def to_region(self) -> ConvexRegion:
        """Return the box as six planes."""
        return ConvexRegion.from_cube(self.center, self.size / 2, self.pose[:3, :3].T)

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Return which [...] of `points` [..., 3] are in the box."""
        local_points = (points - self.center) @ self.pose[:3, :3]
        return (np.abs(local_points) <= self.size / 2).all(axis=-1)


def parse_box(box: Box | ArrayLike) -> Box:
    """Accept a `Box`, or the lowest and highest corner as [2, 3] or as six numbers."""
    if isinstance(box, Box):
        return box
    corners = _parse_numbers(box, "A box's corners")
    if corners.shape not in ((6,), (2, 3)):
        raise SettingsError(
            "A box must be a `Box`, or the corners (x0, y0, z0) and (x1, y1, z1), "
            f"but has shape {corners.shape}."
        )
    return Box.from_corners(*corners.reshape(2, 3))


def _parse_numbers(values: object, name: str) -> np.ndarray:
    try:
        numbers = np.array(values, float)
    except (TypeError, ValueError, OverflowError) as error:
        raise SettingsError(f"{name} must be an array of numbers.") from error
    if not np.isfinite(numbers).all():
        raise SettingsError(f"{name} must be finite, not {numbers.tolist()!s:.160}.")
    return numbers
