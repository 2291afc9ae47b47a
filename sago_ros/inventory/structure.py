"""Recognizing floors, walls and ceilings: planes with next to nothing behind them."""

from __future__ import annotations

import numpy as np

from sago_ros.geometry.percentiles import sample_by_weight
from sago_ros.inventory.config import CONFIG

SAMPLE_COUNT = 500  # of a surface's points
INLIER_FRACTION = 0.8  # of those, to which the plane is fitted again


def is_bounding_plane(
    points: np.ndarray, weights: np.ndarray, eye: np.ndarray, scene_points: np.ndarray
) -> bool:
    """Return whether a visible surface is a plane that bounds the scene. A table top does not.

    Args:
        points: [N, 3] centers of the surface's Gaussians.
        weights: [N] their blending weights.
        eye: [3] the position from which the surface is visible.
        scene_points: [P, 3] a uniform sample of the scene's centers.
    """
    points = points[sample_by_weight(weights, SAMPLE_COUNT)].astype(float)
    center, _, normal = _fit_plane(points)
    residuals = np.abs((points - center) @ normal)
    center, deviations, normal = _fit_plane(
        points[residuals <= np.quantile(residuals, INLIER_FRACTION)]
    )
    if not deviations[0] < CONFIG.max_plane_thickness * deviations[1]:
        return False
    offsets = (scene_points - center) / deviations[2]
    heights = offsets @ normal * np.sign((eye - center) @ normal)
    is_near = (offsets**2).sum(axis=1) < CONFIG.plane_neighborhood**2
    is_behind = is_near & (heights < -CONFIG.plane_tolerance)
    return bool(is_behind.sum() <= CONFIG.max_behind_fraction * is_near.sum())


def _fit_plane(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean [3], the ascending principal standard deviations [3], and the normal [3]."""
    variances, axes = np.linalg.eigh(np.cov(points.T))
    return points.mean(axis=0), np.sqrt(np.abs(variances)), axes[:, 0]
