"""A voxel grid of the opacity of Gaussians."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import ndtri

from sago_ros.assets.ellipsoids import Ellipsoids
from sago_ros.geometry.box import Box
from sago_ros.geometry.camera import make_pose
from sago_ros.scene import Scene
from sago_ros.utils.indices import setdiff
from sago_ros.utils.threads import kernel

# A density is the opaque area in a voxel over the area of its top face.
MIN_OCCUPIED_DENSITY = 0.3
MIN_OPAQUE_DENSITY = 0.7
SAMPLE_DENSITY = 0.1  # the most that one sample of a Gaussian adds
MAX_SAMPLES = 1 << 16  # of one Gaussian
MAX_SIGMAS = 2.3  # where each Gaussian is truncated
BATCH_SIZE = 100_000  # Gaussians


@dataclass(frozen=True, eq=False)
class Grid:
    """Voxel (i, j, k) spans the grid coordinates from (i, j, k) to (i + 1, j + 1, k + 1)."""

    pose: np.ndarray  # [4, 4] rigid, from the lowest corner to the scene; z is up
    voxel_size: np.ndarray  # [3]
    shape: tuple[int, int, int]

    @classmethod
    def from_bounds(
        cls, frame: np.ndarray, low: np.ndarray, high: np.ndarray, voxel_size: float | np.ndarray
    ) -> Grid:
        """Divide the box from `low` to `high` [3] in `frame` into voxels of at most that size."""
        counts = np.ceil((high - low) / voxel_size - 1e-6).clip(min=1)
        x, y, z = map(int, counts)
        return cls(frame @ make_pose(np.eye(3), low), (high - low) / counts, (x, y, z))

    def to_scene(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the points [..., 3] at the grid `coordinates` [..., 3]."""
        return (coordinates * self.voxel_size) @ self.pose[:3, :3].T + self.pose[:3, 3]

    def to_coordinates(self, points: np.ndarray) -> np.ndarray:
        """Return the grid coordinates [..., 3] of `points` [..., 3]."""
        return (points - self.pose[:3, 3]) @ self.pose[:3, :3] / self.voxel_size

    def make_box(self, low: np.ndarray, high: np.ndarray) -> Box:
        """Return the box between the grid coordinates `low` [3] and `high` [3]."""
        pose = make_pose(self.pose[:3, :3], self.to_scene((low + high) / 2))
        return Box(pose, (high - low) * self.voxel_size)

    def find_indices_near(self, scene: Scene, excluded: np.ndarray) -> np.ndarray:
        """Return the indices of the Gaussians that may reach into the grid, except `excluded`."""
        region = self.make_box(np.zeros(3), np.array(self.shape)).to_region()
        return setdiff(np.sort(scene.find_indices_near(region)), excluded)

    def accumulate_density(
        self, scene: Scene, indices: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each voxel's density, and the sum of its samples' z coordinates by density."""
        densities, moments = np.zeros((2, *self.shape), np.float32)
        to_grid = self.pose[:3, :3] / self.voxel_size
        for start in range(0, len(indices), BATCH_SIZE):
            batch = indices[start : start + BATCH_SIZE]
            ellipsoids = Ellipsoids.from_scene(scene, batch)
            scales = np.sort(scene.gather_column("scales", batch).astype(float), axis=1)
            areas = 2 * np.pi * scales[:, 1] * scales[:, 2] * ellipsoids.opacities
            _scatter_samples(
                self.to_coordinates(ellipsoids.centers),
                (ellipsoids.semi_axes.reshape(-1, 3) @ to_grid).reshape(-1, 3, 3),
                areas / (self.voxel_size[0] * self.voxel_size[1]),
                _make_normal_samples(),
                densities,
                moments,
            )
        return densities, moments


def list_box_corners(box: Box) -> np.ndarray:
    """Return the corners [8, 3] in the scene's coordinates."""
    offsets = np.array(list(itertools.product((-0.5, 0.5), repeat=3))) * box.size
    return offsets @ box.pose[:3, :3].T + box.center


@cache
def _make_normal_samples() -> np.ndarray:
    """Return a low-discrepancy sequence [MAX_SAMPLES, 3] of truncated normals that starts at 0."""
    steps = 1.2207440846057595 ** -np.arange(1.0, 4)  # the root of x^4 = x + 1
    uniform = (0.5 + np.outer(np.arange(MAX_SAMPLES), steps)) % 1
    return ndtri(0.5 + (uniform - 0.5) * math.erf(MAX_SIGMAS / math.sqrt(2)))


@kernel
def _scatter_samples(
    centers: np.ndarray,
    semi_axes: np.ndarray,
    areas: np.ndarray,
    samples: np.ndarray,
    densities: np.ndarray,
    moments: np.ndarray,
) -> None:
    point = np.empty(3)
    for index in range(len(centers)):
        is_near = True
        for axis in range(3):
            radius = 0.0
            for row in range(3):
                radius += MAX_SIGMAS * abs(semi_axes[index, row, axis])
            is_near &= -radius <= centers[index, axis] <= densities.shape[axis] + radius
        if not (is_near and areas[index] > 0):
            continue
        count = math.ceil(min(areas[index] / SAMPLE_DENSITY, len(samples)))
        density = min(areas[index] / count, MIN_OPAQUE_DENSITY)
        for sample in range(count):
            is_inside = True
            for axis in range(3):
                point[axis] = centers[index, axis]
                for row in range(3):
                    point[axis] += samples[sample, row] * semi_axes[index, row, axis]
                is_inside &= 0 <= point[axis] < densities.shape[axis]
            if is_inside:
                densities[int(point[0]), int(point[1]), int(point[2])] += density
                moments[int(point[0]), int(point[1]), int(point[2])] += density * point[2]
