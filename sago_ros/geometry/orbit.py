"""Directions around an object, in yaw and pitch."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sago_ros.geometry.camera import Camera, normalize, orthonormalize


@dataclass(frozen=True, eq=False)
class Orbit:
    """Angles are in degrees. Yaw is counterclockwise from above, and positive pitch is upward."""

    up: np.ndarray  # [3]
    front: np.ndarray  # [3], the direction of yaw 0 and pitch 0

    @classmethod
    def from_eye(cls, eye: np.ndarray, center: np.ndarray, up: np.ndarray) -> Orbit:
        """Return the orbit whose yaw is 0 at `eye`."""
        return cls(up, orthonormalize(up, eye - center))

    @property
    def axes(self) -> np.ndarray:
        """[3, 3]: front, left and up, as rows."""
        return np.array([self.front, np.cross(self.up, self.front), self.up])

    def get_yaw(self, offset: np.ndarray) -> float:
        forward, left, _ = self.axes @ offset
        return float(np.degrees(np.arctan2(left, forward)))

    def get_pitch(self, offset: np.ndarray) -> float:
        return float(np.degrees(np.arcsin(np.clip(normalize(offset) @ self.up, -1, 1))))

    def get_direction(self, yaw: ArrayLike, pitch: ArrayLike) -> np.ndarray:
        """Return the unit vectors [..., 3] of two angles, or of two arrays of the same shape."""
        yaw, pitch = np.radians(np.array([yaw, pitch], float))[..., None]
        horizontal = np.cos(yaw) * self.front + np.sin(yaw) * np.cross(self.up, self.front)
        return np.cos(pitch) * horizontal + np.sin(pitch) * self.up

    def make_camera(
        self, center: np.ndarray, distance: float, yaw: float, pitch: float, fov: float, side: int
    ) -> Camera:
        """Return an upright camera of `side` x `side` pixels that faces `center`."""
        eye = center + distance * self.get_direction(yaw, pitch)
        return Camera.from_look_at(
            eye, center, self.get_direction(yaw, pitch + 90), fov, side, side
        )
