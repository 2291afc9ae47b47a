"""The plane that an object stands on, from a depth image of its surroundings from above.

Centers do not show such a plane: a uniform table has a few large Gaussians, and a glossy one has
its reflections below its surface. Lengths here are in diagonals of the object's bounding box.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sago_ros.assets.ellipsoids import Ellipsoids, sample_evenly
from sago_ros.geometry.camera import normalize, orthonormalize
from sago_ros.geometry.percentiles import compute_percentiles
from sago_ros.geometry.region import ConvexRegion
from sago_ros.scene import Scene
from sago_ros.scene.gaussians import get_max_scale
from sago_ros.utils.indices import setdiff

MAX_OBJECT_SAMPLES = 4000
MAX_NEIGHBORS = 8000  # more are subsampled
SAMPLING_RADIUS_RANGE = 1e-3, 0.2
IMAGE_SIDE = 28  # in pixels
MARGIN = 0.2  # of the image, around the object's footprint
RAY_START = 0.12  # above the highest possible support
RAY_END = 0.25  # below the object's bottom
MAX_PENETRATION = 0.12  # of the object's bottom below its support
MAX_BURIED_PERCENT = 40  # of its Gaussians; a reflection or a glossy underside is below the support
MIN_EXPOSED_PERCENT = 40  # of them are at least `MIN_HEIGHT` above it, so that a mat has a volume
MIN_HEIGHT = 0.006
MAX_GAP = 0.12  # between the support and the object's bottom
GAP_DEVIATION = 0.08  # of the prior on the support's distance from the bottom
MAX_THICKNESS = 0.06  # a Gaussian's vertical deviation that halves its opacity: haze, or a wall's
SURFACE_ALPHA = 0.35
PLANE_TOLERANCE = 0.015  # of a ray's end from the plane, for the fit
ROUGHNESS = 0.06  # the same, for counting the ray as supported
SLOPE_DEVIATION = 0.015  # of the prior that the normal is up, as a tangent
MAX_SLOPE = np.tan(np.radians(20))
MIN_SUPPORTED_FRACTION = 0.3  # of the rays that neither the object nor a neighbor blocks
MIN_SUPPORTED_SPREAD = 0.22  # their standard deviation along each axis, in half image sides
# Percentiles of the heights that are tried as the object's bottom. The second one skips streaks and
# reflections under a glossy support, and is tried only if the first scores under `RELIABLE_SCORE`.
BOTTOM_PERCENTILES = 0.2, 5
RELIABLE_SCORE = 0.15
SCORE_TOLERANCE = 0.02  # of a ray's end from the plane


class _Footprint(NamedTuple):
    center: np.ndarray  # [3], of the bounding box's bottom
    axes: np.ndarray  # [3, 3] as rows, with up last
    diagonal: float  # in the scene's unit
    half_sides: np.ndarray  # [2], with `MARGIN`
    max_height: float  # of the support above `center`


class _Candidate(NamedTuple):
    plane: np.ndarray  # [4]
    score: float  # the fraction of the rays around the object that end on `plane`


def find_support(scene: Scene, indices: np.ndarray, up: np.ndarray) -> np.ndarray | None:
    """Return the plane [4] under the Gaussians at `indices`, as in `Shape.support`, or None."""
    sample = sample_evenly(indices, MAX_OBJECT_SAMPLES).astype(np.int64)
    points = scene.gather_column("means", sample).astype(float)
    typical_scale = np.median(get_max_scale(scene.gather_column("scales", sample)))
    typical_scale += 1e-6 * scene.extent
    best = None
    for bottom_percentile in BOTTOM_PERCENTILES:
        footprint = _measure_footprint(points, typical_scale, up, bottom_percentile)
        candidate = _fit_support(scene, indices, points, footprint)
        if candidate and (best is None or candidate.score > best.score):
            best = candidate
        if best and best.score >= RELIABLE_SCORE:
            break
    return best.plane if best else None


def _fit_support(
    scene: Scene, indices: np.ndarray, points: np.ndarray, footprint: _Footprint
) -> _Candidate | None:
    """Return the plane near the bottom of `footprint`; `points` [N, 3] sample the object."""
    center, axes, diagonal, half_sides, max_height = footprint
    neighbors = _gather_neighbors(scene, indices, footprint)
    if neighbors is None:
        return None
    pixel_sizes = 2 * half_sides / (IMAGE_SIDE - 1)
    depths = neighbors.render_depth(
        origin=center + diagonal * np.append(-half_sides, max_height + RAY_START) @ axes,
        projection=axes / (diagonal * np.append(pixel_sizes, -1))[:, None],
        shape=(IMAGE_SIDE, IMAGE_SIDE),
        surface_alpha=SURFACE_ALPHA,
    )
    positions = np.indices(depths.shape).reshape(2, -1).T * pixel_sizes - half_sides
    heights = (max_height + RAY_START - depths.ravel()).clip(min=-1)
    coefficients = _fit_heights(positions, heights, max_height)

    residuals = heights - positions @ coefficients[:2] - coefficients[2]
    is_supported = np.abs(residuals) < ROUGHNESS
    is_under_object = (np.abs(positions) < half_sides - MARGIN).all(axis=1)  # no camera saw it
    miss_count = np.count_nonzero((residuals <= -ROUGHNESS) & ~is_under_object)
    supported = positions[is_supported] / half_sides
    if (
        len(supported) < max(MIN_SUPPORTED_FRACTION * (len(supported) + miss_count), IMAGE_SIDE)
        or np.linalg.eigvalsh(np.cov(supported.T))[0] < MIN_SUPPORTED_SPREAD**2
        or np.hypot(*coefficients[:2]) > MAX_SLOPE
        or not -MAX_GAP < coefficients[2] < max_height + PLANE_TOLERANCE
    ):
        return None
    normal = normalize(np.append(-coefficients[:2], 1) @ axes)
    offset = normal @ (center + diagonal * coefficients[2] * axes[2])
    (exposed_offset,) = compute_percentiles(points @ normal, 100 - MIN_EXPOSED_PERCENT)
    return _Candidate(
        plane=np.append(normal, -min(offset, exposed_offset - MIN_HEIGHT * diagonal)),
        score=float(np.mean(np.abs(residuals[~is_under_object]) < SCORE_TOLERANCE)),
    )


def _measure_footprint(
    points: np.ndarray, typical_scale: float, up: np.ndarray, bottom_percentile: float
) -> _Footprint:
    offsets = points - np.median(points, axis=0)
    horizontal = offsets - np.outer(offsets @ up, up)
    directions = horizontal / (np.linalg.norm(horizontal, axis=1, keepdims=True) + 1e-30)
    front = orthonormalize(up, np.linalg.eigh(directions.T @ horizontal)[1][:, 2])
    axes = np.array([front, np.cross(up, front), up])
    bottom, low, buried, high = compute_percentiles(
        points @ axes.T, bottom_percentile, 1, MAX_BURIED_PERCENT, 99
    )
    size = high - low + typical_scale
    diagonal = float(np.linalg.norm(size))
    return _Footprint(
        center=np.append((low + high)[:2] / 2, bottom[2]) @ axes,
        axes=axes,
        diagonal=diagonal,
        half_sides=size[:2] / diagonal / 2 + MARGIN,
        max_height=min(MAX_PENETRATION, (buried - bottom)[2] / diagonal + PLANE_TOLERANCE),
    )


def _gather_neighbors(
    scene: Scene, indices: np.ndarray, footprint: _Footprint
) -> Ellipsoids | None:
    """Return the other observed Gaussians that the rays may meet, or None if there are none."""
    center, axes, diagonal, half_sides, max_height = footprint
    top = max_height + RAY_START
    region_center = center + diagonal * (top - RAY_END) / 2 * axes[2]
    region_half_sides = diagonal * np.append(half_sides, (top + RAY_END) / 2)
    region = ConvexRegion.from_cube(region_center, region_half_sides, axes)
    candidates = setdiff(scene.find_indices_near(region, margin_factor=0.5), indices)
    candidates = setdiff(candidates, scene.filled_indices)
    local = (scene.gather_column("means", candidates) - region_center) @ axes.T
    radii = 2 * get_max_scale(scene.gather_column("scales", candidates))
    is_near = get_max_scale(np.abs(local) - region_half_sides) < radii
    if not is_near.any():
        return None
    # Weighted by area, so that many small Gaussians do not displace a table's few large ones.
    weights = (radii[is_near] / diagonal).clip(*SAMPLING_RADIUS_RANGE) ** 2
    sample = Ellipsoids.from_sample(scene, candidates[is_near], weights, MAX_NEIGHBORS)
    semi_axes = sample.semi_axes / diagonal
    variances = np.einsum("nkj,nkj->nk", semi_axes, semi_axes) + 1e-30
    precisions = ((semi_axes @ axes[2] / variances) ** 2).sum(axis=1) + 1e-30  # along a ray
    return replace(sample, opacities=sample.opacities / (1 + (precisions * MAX_THICKNESS**2) ** -2))


def _fit_heights(positions: np.ndarray, heights: np.ndarray, max_height: float) -> np.ndarray:
    """Return the slopes and the offset [3] of the dominant plane of `heights` at `positions`."""
    levels = np.arange(-MAX_GAP, max_height, PLANE_TOLERANCE / 2)
    counts = _weigh_residuals(heights - levels[:, None], PLANE_TOLERANCE).sum(axis=1)
    level = levels[(counts * _weigh_residuals(levels, GAP_DEVIATION)).argmax()]
    coefficients = np.array([0, 0, level])
    design = np.column_stack([positions, np.ones(len(positions))])
    for tolerance in PLANE_TOLERANCE * np.array([1.5, 1.5, 1.5, 1, 1, 1, 0.7, 0.7]):
        residuals = heights - design @ coefficients
        weights = _weigh_residuals(residuals, tolerance) + 1e-12
        # Rough or sparse depths say little about the slope, so the prior then keeps it level.
        variance = np.average(residuals.clip(-ROUGHNESS, ROUGHNESS) ** 2, weights=weights)
        prior = np.diag([1, 1, 0]) * (variance * IMAGE_SIDE / SLOPE_DEVIATION**2 + 1e-9)
        weighted = design.T * weights
        coefficients = np.linalg.solve(weighted @ design + prior, weighted @ heights)
    return coefficients


def _weigh_residuals(residuals: np.ndarray, deviation: float) -> np.ndarray:
    return np.exp(-0.5 * (residuals / deviation) ** 2)
