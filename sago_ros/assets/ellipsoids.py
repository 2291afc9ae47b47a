"""Gaussians as ellipsoids, and their orthographic depth images.

The color renderers blend the depths of centers, which mixes a translucent surface with the one
behind it and flattens large Gaussians. Geometry needs the depth at which each ray meets them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from sago_ros.geometry.similarity import Similarity
from sago_ros.scene import Scene
from sago_ros.utils.threads import kernel

MIN_ALPHA = 0.02  # smaller contributions to a pixel are skipped


@dataclass(frozen=True, eq=False)
class Ellipsoids:
    centers: np.ndarray  # [N, 3] float64
    semi_axes: np.ndarray  # [N, 3, 3]; row k is the k-th axis times its standard deviation
    opacities: np.ndarray  # [N]

    @classmethod
    def from_scene(cls, scene: Scene, indices: np.ndarray) -> Ellipsoids:
        """Return the valid Gaussians at `indices`, of which there must be at least one."""
        indices = indices.astype(np.int64, copy=False)
        rotations = Rotation.from_quat(scene.gather_column("wxyz", indices)[:, [1, 2, 3, 0]])
        scales = scene.gather_column("scales", indices)
        return cls(
            centers=scene.gather_column("means", indices).astype(float),
            semi_axes=np.multiply(
                rotations.as_matrix().transpose(0, 2, 1), scales[:, :, None], order="C"
            ),
            opacities=scene.gather_column("opacities", indices).astype(float),
        )

    @classmethod
    def from_sample(
        cls, scene: Scene, indices: np.ndarray, weights: np.ndarray, max_count: int
    ) -> Ellipsoids:
        """Return about `max_count` or fewer Gaussians, chosen by their positive `weights` [N].

        Each is made more opaque in place of those that were left out.
        """
        if len(indices) <= max_count:
            return cls.from_scene(scene, indices)
        probabilities = (weights * (max_count / weights.sum(dtype=float))).clip(max=1)
        is_chosen = np.random.default_rng(0).random(len(indices)) < probabilities
        sample = cls.from_scene(scene, indices[is_chosen])
        return replace(
            sample, opacities=1 - (1 - sample.opacities) ** (1 / probabilities[is_chosen])
        )

    def transformed(self, transform: Similarity) -> Ellipsoids:
        semi_axes = self.semi_axes.reshape(-1, 3) @ transform.matrix[:3, :3].T
        return Ellipsoids(
            transform.transform_points(self.centers), semi_axes.reshape(-1, 3, 3), self.opacities
        )

    def render_depth(
        self,
        origin: np.ndarray,
        projection: np.ndarray,
        shape: tuple[int, int],
        surface_alpha: float,
        surface_sigmas: float = 0.0,
        pixel_variance: float = 0.15,
    ) -> np.ndarray:
        """Return the depth [shape] at which each of a grid of parallel rays becomes opaque.

        Args:
            origin: [3], the start of the ray of the pixel (0, 0). Nothing before the plane of the
                rays' starts is rendered.
            projection: [3, 3], which maps an offset from `origin` to row, column and depth.
            shape: The numbers of rows and columns.
            surface_alpha: The accumulated opacity that ends a ray. The depth is the mean of the
                contributions up to it, and infinite if the ray does not reach it.
            surface_sigmas: How many standard deviations before a Gaussian's maximum a ray meets it.
            pixel_variance: Added to each projected Gaussian, so that none falls between two rays.
        """
        centers = (self.centers - origin) @ projection.T
        depths = centers[:, 2] - centers[:, 2].min()
        sort_keys = (depths * (65535 / (depths.max() or 1))).astype(np.uint16)  # for a radix sort
        return _blend_depths(
            sort_keys.argsort(kind="stable"),
            centers,
            self.semi_axes,
            self.opacities,
            np.ascontiguousarray(projection),
            shape,
            surface_alpha,
            surface_sigmas,
            pixel_variance,
        )


def sample_evenly(indices: np.ndarray, max_count: int) -> np.ndarray:
    """Return at most `max_count` of `indices`, at evenly spaced offsets."""
    return indices[np.linspace(0, len(indices) - 1, min(len(indices), max_count)).astype(int)]


@kernel
def _blend_depths(
    order: np.ndarray,
    centers: np.ndarray,
    semi_axes: np.ndarray,
    opacities: np.ndarray,
    projection: np.ndarray,
    shape: tuple[int, int],
    surface_alpha: float,
    surface_sigmas: float,
    pixel_variance: float,
) -> np.ndarray:
    """Composite the Gaussians in `order`. x is the row, y the column and z the depth."""
    alphas = np.zeros(shape)
    depth_sums = np.zeros(shape)
    for index in order:
        if opacities[index] <= MIN_ALPHA:
            continue
        xx = yy = pixel_variance
        xy = xz = yz = zz = 0.0
        for axis in range(3):
            x = y = z = 0.0
            for component in range(3):
                x += projection[0, component] * semi_axes[index, axis, component]
                y += projection[1, component] * semi_axes[index, axis, component]
                z += projection[2, component] * semi_axes[index, axis, component]
            xx += x * x
            xy += x * y
            yy += y * y
            xz += x * z
            yz += y * z
            zz += z * z
        determinant = xx * yy - xy * xy
        if not determinant > 0:
            continue
        x_slope = (xz * yy - yz * xy) / determinant
        y_slope = (yz * xx - xz * xy) / determinant
        front_offset = surface_sigmas * math.sqrt(max(zz - x_slope * xz - y_slope * yz, 0.0))
        max_distance = 2 * math.log(opacities[index] / MIN_ALPHA)  # squared Mahalanobis
        center_x = centers[index, 0]
        center_y = centers[index, 1]
        x_radius = math.sqrt(max_distance * xx)
        first_row = math.ceil(min(max(center_x - x_radius, 0.0), shape[0]))
        last_row = math.floor(max(min(center_x + x_radius, shape[0] - 1), -1.0))
        y_variance = determinant / xx  # within one row
        for row in range(first_row, last_row + 1):
            dx = row - center_x
            row_distance = dx * dx / xx
            row_center = center_y + dx * xy / xx
            y_radius = math.sqrt(max(max_distance - row_distance, 0.0) * y_variance)
            first_column = math.ceil(min(max(row_center - y_radius, 0.0), shape[1]))
            last_column = math.floor(max(min(row_center + y_radius, shape[1] - 1), -1.0))
            for column in range(first_column, last_column + 1):
                accumulated = alphas[row, column]
                if accumulated >= surface_alpha:
                    continue
                depth = centers[index, 2] + x_slope * dx + y_slope * (column - center_y)
                if depth < 0:
                    continue
                distance = row_distance + (column - row_center) ** 2 / y_variance
                alpha = opacities[index] * math.exp(-0.5 * distance)
                total = min(accumulated + (1 - accumulated) * alpha, surface_alpha)
                alphas[row, column] = total
                depth_sums[row, column] += (total - accumulated) * (depth - front_offset)
    return np.where(alphas >= surface_alpha, depth_sums / surface_alpha, np.inf)
