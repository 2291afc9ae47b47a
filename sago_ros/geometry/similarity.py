"""Similarity transforms: rotation, uniform scale and translation."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from sago_ros.errors import SagoError
from sago_ros.geometry.camera import Camera, make_pose

UNIT_TOLERANCE = 0.01  # accepts a quaternion that was typed with two decimals


def parse_quaternion(xyzw: ArrayLike, message: str, error_type: type[SagoError]) -> np.ndarray:
    """Return the matrix [3, 3], or raise `error_type` with `message` if `xyzw` is not unit."""
    length = np.linalg.norm(xyzw)
    if not abs(length - 1) <= UNIT_TOLERANCE:
        raise error_type(f"{message}: its quaternion's length is {length:g}.")
    return Rotation.from_quat(xyzw).as_matrix()


@dataclass(frozen=True, eq=False)
class Similarity:
    matrix: np.ndarray = field(default_factory=lambda: np.eye(4))  # [4, 4]

    @classmethod
    def from_parts(
        cls, rotation: np.ndarray, translation: ArrayLike, scale: float = 1.0
    ) -> Similarity:
        return cls(make_pose(rotation * scale, translation))

    @property
    def scale(self) -> float:
        return float(np.linalg.norm(self.matrix[:3, 0]))

    @property
    def rotation(self) -> np.ndarray:
        return self.matrix[:3, :3] / self.scale

    @property
    def translation(self) -> np.ndarray:
        return self.matrix[:3, 3]

    def inverted(self) -> Similarity:
        return Similarity(np.linalg.inv(self.matrix))

    def __matmul__(self, other: Similarity) -> Similarity:
        return Similarity(self.matrix @ other.matrix)

    def transform_points(self, points: np.ndarray) -> np.ndarray:
        """Rotate, scale and translate `points` [..., 3]."""
        return points @ self.matrix[:3, :3].T + self.translation

    def rotate_directions(self, directions: np.ndarray) -> np.ndarray:
        """Rotate `directions` [..., 3], which preserves their lengths."""
        return directions @ self.rotation.T

    def transform_pose(self, pose: np.ndarray) -> np.ndarray:
        """Transform a rigid `pose` [4, 4]. Only its position is scaled, so it stays rigid."""
        return make_pose(self.rotation @ pose[:3, :3], self.transform_points(pose[:3, 3]))

    def transform_camera(self, camera: Camera) -> Camera:
        return replace(camera, camera_to_world=self.transform_pose(camera.camera_to_world))
