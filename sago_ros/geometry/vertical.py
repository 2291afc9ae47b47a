"""Candidate up directions of a scene, scored from its geometry alone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

NEIGHBOR_COUNT = 16  # points in the local plane fit that gives a normal
MODE_COUNT = 3
MODE_SEED_COUNT = 200
MODE_SEPARATION = np.cos(np.radians(35))
DUPLICATE_COSINE = np.cos(np.radians(10))  # axes that are closer than this are one candidate
CONCENTRATION = 60.0  # of the angular kernels: a standard deviation of about 5 degrees
REFINEMENT_STEPS = 8
HORIZONTAL_COSINE = np.cos(np.radians(20))
SUPPORT_POINT_COUNT = 12  # horizontal points that define the surface under or over a point
FRACTION_OFFSET = 0.01  # limits the penalty for a floor that was hardly captured
# The fractions, including FRACTION_OFFSET, that random normals give.
ISOTROPIC_PARALLEL = 0.015
ISOTROPIC_ALIGNED = 0.045

# Log-odds per unit of each cue in `_score_axis`.
PARALLEL_WEIGHT = 1.3
ALIGNED_WEIGHT = 5.0
SUPPORT_WEIGHT = 2.0
LOW_SURFACE_WEIGHT = 4.0
DETAIL_WEIGHT = 14.0
BASE_WEIGHT = 2.0


@dataclass(frozen=True, eq=False)
class _Surface:
    points: np.ndarray  # [N, 3]
    normals: np.ndarray  # [N, 3], of arbitrary sign
    planarity: np.ndarray  # [N], from 0 for an isotropic neighborhood to 1 for a plane


def score_up_directions(
    surface_points: np.ndarray, detail_points: np.ndarray, extra_axes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return unit directions [P, 3] and their log-odds [P] of being up, 0 for no evidence.

    The scores do not depend on the scene's orientation or unit.

    Args:
        surface_points: [N, 3] distinct points, sampled uniformly by area.
        detail_points: [M, 3] points, sampled uniformly from the Gaussians, which are densest on
            objects.
        extra_axes: [K, 3] unit axes to score even if no surface is aligned with them.
    """
    if len(surface_points) <= NEIGHBOR_COUNT:
        return np.empty((0, 3)), np.empty(0)
    surface = _estimate_normals(surface_points)
    axes: list[np.ndarray] = []
    for axis in (*_find_dominant_axes(surface), *extra_axes):
        if all(abs(axis @ other) < DUPLICATE_COSINE for other in axes):
            axes.append(axis)
    axis_scores, sign_scores = np.transpose(
        [_score_axis(surface, detail_points, axis) for axis in axes]
    )
    scores = np.concatenate([axis_scores + sign_scores, axis_scores - sign_scores])
    return np.concatenate([axes, np.negative(axes)]), scores


def _estimate_normals(points: np.ndarray) -> _Surface:
    """Fit local planes. A Gaussian's own shortest axis is unreliable on grass, gravel or fabric."""
    neighbors = points[KDTree(points).query(points, NEIGHBOR_COUNT)[1]]
    offsets = neighbors - neighbors.mean(axis=1, keepdims=True)
    variances, axes = np.linalg.eigh(offsets.swapaxes(1, 2) @ offsets)
    smallest, second = variances[:, :2].clip(0).T
    planarity = (second - smallest) / second.clip(np.finfo(float).tiny)
    return _Surface(points, np.ascontiguousarray(axes[..., 0]), planarity)


def _compute_parallel_weights(surface: _Surface, axes: np.ndarray) -> np.ndarray:
    """Return weights [..., N] that are high where a normal is parallel to `axes` [..., 3]."""
    return surface.planarity * np.exp(CONCENTRATION * ((axes @ surface.normals.T) ** 2 - 1))


def _compute_perpendicular_weights(surface: _Surface, axis: np.ndarray) -> np.ndarray:
    """Return weights [N] that are high where a normal is perpendicular to `axis`."""
    return surface.planarity * np.exp(-CONCENTRATION * (surface.normals @ axis) ** 2)


def _find_dominant_axes(surface: _Surface) -> list[np.ndarray]:
    """Return the modes of the normals, and the axis perpendicular to the two strongest.

    The latter is the vertical of a scene that has walls and little floor.
    """
    seeds = surface.normals[:: max(1, len(surface.normals) // MODE_SEED_COUNT)]
    densities = _compute_parallel_weights(surface, seeds).sum(axis=1)
    axes: list[np.ndarray] = []
    while len(axes) < MODE_COUNT and densities.max() > 0:
        axes.append(_refine_axis(surface, seeds[densities.argmax()]))
        densities[abs(seeds @ axes[-1]) > MODE_SEPARATION] = 0
    if len(axes) > 1 and abs(axes[0] @ axes[1]) < MODE_SEPARATION:
        cross = np.cross(axes[0], axes[1])
        axes.append(_refine_axis(surface, cross / np.linalg.norm(cross)))
    return axes


def _refine_axis(surface: _Surface, axis: np.ndarray) -> np.ndarray:
    """Fit `axis` to its nearly parallel and perpendicular normals by reweighted least squares."""
    for _ in range(REFINEMENT_STEPS):
        weights = _compute_parallel_weights(surface, axis) - _compute_perpendicular_weights(
            surface, axis
        )
        axis = np.linalg.eigh(surface.normals.T * weights @ surface.normals)[1][:, -1]
    return axis


def _score_axis(
    surface: _Surface, detail_points: np.ndarray, axis: np.ndarray
) -> tuple[float, float]:
    """Return the log-odds that `axis` is vertical, and the term that favors it over `-axis`."""
    weights = _compute_parallel_weights(surface, axis)
    # Most surfaces are horizontal or vertical.
    parallel = weights.mean() + FRACTION_OFFSET
    aligned = parallel + _compute_perpendicular_weights(surface, axis).mean() / 2
    axis_score = PARALLEL_WEIGHT * np.log(parallel / ISOTROPIC_PARALLEL)
    axis_score += ALIGNED_WEIGHT * np.log(aligned / ISOTROPIC_ALIGNED)

    heights = surface.points @ axis
    sorted_heights = np.sort(heights)
    # Horizontal surfaces are lower than the others, and objects are higher.
    low_surface_cue = -(weights * _rank_heights(heights, sorted_heights)).mean()
    low_surface_cue /= (
        weights.mean() + 0.002
    )  # the constant damps the cue if few surfaces are horizontal
    detail = _rank_heights(detail_points @ axis, sorted_heights).mean()
    # A horizontal surface bounds a scene from below more often than from above.
    low, high = np.percentile(heights, [1, 99])
    margin = 0.08 * (high - low)
    base = (weights @ (heights < low + margin) - weights @ (heights > high - margin)) / len(weights)
    base = np.tanh(6 * base)
    # Objects stand on surfaces. Like `base`, the cue saturates so that it cannot dominate.
    support = np.tanh(30 * _measure_support(surface, detail_points, axis))
    sign_score = LOW_SURFACE_WEIGHT * low_surface_cue + DETAIL_WEIGHT * detail
    sign_score += BASE_WEIGHT * base + SUPPORT_WEIGHT * support
    return float(axis_score), float(sign_score)


def _rank_heights(heights: np.ndarray, sorted_heights: np.ndarray) -> np.ndarray:
    """Return the quantiles of `heights`, from -0.5 to 0.5. Ties get their mean rank."""
    left = np.searchsorted(sorted_heights, heights, "left")
    right = np.searchsorted(sorted_heights, heights, "right")
    return (left + right) / (2 * len(sorted_heights)) - 0.5


def _measure_support(surface: _Surface, points: np.ndarray, axis: np.ndarray) -> float:
    """Return the fraction of `points` above a horizontal surface minus the fraction below one.

    A point counts as far as the surface surrounds it. That excludes the walls under a ceiling and
    the sides of a cabinet, which meet the horizontal surface at its edge.
    """
    is_horizontal = (abs(surface.normals @ axis) > HORIZONTAL_COSINE) & (surface.planarity > 0.5)
    horizontal = surface.points[is_horizontal]
    if len(horizontal) < SUPPORT_POINT_COUNT:
        return 0.0
    offsets = points[:, None] - horizontal[KDTree(horizontal).query(points, SUPPORT_POINT_COUNT)[1]]
    heights = offsets @ axis
    lateral = offsets - heights[..., None] * axis
    lateral /= np.linalg.norm(lateral, axis=2, keepdims=True).clip(np.finfo(float).tiny)
    enclosure = (1 - np.linalg.norm(lateral.mean(axis=1), axis=1)) ** 2
    is_off_surface = abs(heights.mean(axis=1)) > 3 * heights.std(axis=1)
    return float(np.mean(np.sign(heights.mean(axis=1)) * is_off_surface * enclosure))
