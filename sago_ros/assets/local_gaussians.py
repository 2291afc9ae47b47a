"""Gaussians in coordinates that are centered on an object and measured in its bounding radii."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sago_ros.assets.ellipsoids import Ellipsoids
from sago_ros.scene import Scene
from sago_ros.scene.columns import SH0, colors_to_harmonics

SAMPLE_SIGMAS = 1.5

# The center of a unit Gaussian, and two points on each of its axes.
_SAMPLE_OFFSETS = SAMPLE_SIGMAS * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])


@dataclass(frozen=True, eq=False)
class LocalGaussians:
    """Gaussians of a scene, translated and scaled but not rotated."""

    indices: np.ndarray  # [N], ascending, into the scene
    centers: np.ndarray  # [N, 3]
    semi_axes: np.ndarray  # [N, 3, 3], as in `Ellipsoids`
    scales: np.ndarray  # [N, 3]
    wxyz: np.ndarray  # [N, 4]
    opacities: np.ndarray  # [N]
    colors: np.ndarray  # [N, 3] from 0 to 1, without the view-dependent terms

    @classmethod
    def from_scene(
        cls, scene: Scene, indices: np.ndarray, center: np.ndarray, radius: float
    ) -> LocalGaussians:
        """Return the valid Gaussians at `indices`, of which there must be at least one."""
        ellipsoids = Ellipsoids.from_scene(scene, indices)
        return cls(
            indices=indices,
            centers=(ellipsoids.centers - center) / radius,
            semi_axes=ellipsoids.semi_axes / radius,
            scales=scene.gather_column("scales", indices) / radius,
            wxyz=scene.gather_column("wxyz", indices),
            opacities=ellipsoids.opacities,
            colors=(0.5 + SH0 * scene.gather_column("harmonics", indices)[:, 0]).clip(0, 1),
        )

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, mask: np.ndarray) -> LocalGaussians:
        """Return the Gaussians at which `mask` [N] is true."""
        offsets = np.flatnonzero(mask)
        return LocalGaussians(
            **{name: column.take(offsets, axis=0) for name, column in vars(self).items()}
        )

    @property
    def ellipsoids(self) -> Ellipsoids:
        return Ellipsoids(self.centers, self.semi_axes, self.opacities)

    def to_scene(self) -> Scene:
        return Scene.from_arrays(
            means=self.centers.astype(np.float32),
            scales=self.scales.clip(min=1e-12),
            wxyz=self.wxyz,
            opacities=self.opacities,
            harmonics=colors_to_harmonics(self.colors[:, None]),
        )

    def select_largest(self, max_count: int) -> LocalGaussians:
        """Return at most about `max_count` Gaussians, which have the largest opaque areas."""
        if len(self) <= max_count:
            return self
        x, y, z = self.scales.T
        areas = self.opacities * (x * y + y * z + z * x)
        # A random threshold thins out Gaussians of equal size evenly.
        priorities = areas / np.random.default_rng(0).uniform(0.1, 1, len(self))
        return self[priorities >= np.partition(priorities, -max_count)[-max_count]]

    def compute_deviations(self, direction: np.ndarray) -> np.ndarray:
        """Return the standard deviations [N] along the unit vector `direction`."""
        components = (self.semi_axes.reshape(-1, 3) @ direction).reshape(-1, 3)
        return np.sqrt(np.einsum("ij,ij->i", components, components))

    def compute_sample_points(self) -> np.ndarray:
        """Return the points [N, 7, 3] that represent each Gaussian's extent, its center first."""
        return self.centers[:, None] + _SAMPLE_OFFSETS @ self.semi_axes
