"""Convex regions of space."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sago_ros.geometry.camera import Camera, normalize


@dataclass(frozen=True, eq=False)
class ConvexRegion:
    """The points p with normal . p >= offset for each of P planes."""

    normals: np.ndarray  # [P, 3]
    offsets: np.ndarray  # [P]

    @classmethod
    def from_frustum(cls, camera: Camera, box: Sequence[float]) -> ConvexRegion:
        """Return the region that projects into `box` (x0, y0, x1, y1), in the camera's pixels."""
        x0, y0, x1, y1 = box
        corners = np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)])
        rays = camera.back_project(corners, np.ones(4)) - camera.position
        normals = np.array(
            [normalize(normal) for normal in np.cross(rays, np.roll(rays, -1, axis=0))]
        )
        return cls(normals, normals @ camera.position)

    @classmethod
    def from_cube(
        cls, center: np.ndarray, half_side: float | np.ndarray, axes: np.ndarray
    ) -> ConvexRegion:
        """Return a cube along the rows of `axes` [3, 3], or a box if `half_side` has shape [3]."""
        normals = np.vstack([axes, -axes])
        return cls(normals, normals @ center - np.resize(half_side, 6))
