"""A scene's static collision geometry: axis-aligned boxes, which are finest near the objects.

Every simulator collides boxes natively, whereas it would replace one concave mesh by its hull.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sago_ros.assets.ellipsoids import Ellipsoids, sample_evenly
from sago_ros.geometry.percentiles import sample_by_weight
from sago_ros.geometry.similarity import Similarity
from sago_ros.scene import Scene
from sago_ros.scene.columns import SH0

MAX_BOXES = 3000
MAX_GAUSSIANS = 300_000  # more are subsampled
MAX_POINTS = 500_000  # drawn from those Gaussians
POINTS_PER_VOXEL = 40  # for each opaque layer that crosses it
VOXEL_FRACTION = 1 / 3  # of an object's longest side: the voxel size next to it
SCENE_VOXEL_FRACTION = 1 / 8  # of the scene's extent: the largest voxel size at its center
VOXEL_GROWTH = 0.1  # the increase of the voxel size for each unit of distance
COARSENING = 1.4  # of all voxels, while there are more than `MAX_BOXES` boxes
MAX_DISTANCE = 10  # from the scene's center, in extents; beyond it is the sky
MAX_COVERAGE = 100  # of one Gaussian, in voxel faces
MAX_THICKNESS = 0.5  # of a Gaussian's smallest scale, in voxels; a thicker one is haze
MIN_COVERAGE = 0.4  # of a voxel's face by opacity-weighted area, for it to be occupied
SUBDIVISIONS = 4  # box faces are rounded to this many steps for each voxel


@dataclass(frozen=True, eq=False)
class Boxes:
    bounds: np.ndarray  # [B, 2, 3], the minimum and maximum corners
    colors: np.ndarray  # [B, 3] RGB from 0 to 1


def fit_obstacles(
    scene: Scene, indices: np.ndarray, to_world: Similarity, objects: Sequence[np.ndarray]
) -> Boxes:
    """Return at most `MAX_BOXES` boxes around the Gaussians at `indices`, in the world frame.

    Args:
        scene: The scene.
        indices: Its static, valid Gaussians.
        to_world: From the scene's frame.
        objects: For each object, the bounds [P, 2, 3] of its parts, which no box may intersect.
    """
    if not len(indices):
        return Boxes(np.empty((0, 2, 3)), np.empty((0, 3)))
    sample = sample_evenly(indices, MAX_GAUSSIANS).astype(np.int64)
    gaussians = Ellipsoids.from_scene(scene, sample).transformed(to_world)
    colors = (0.5 + SH0 * scene.gather_column("harmonics", sample)[:, 0]).clip(0, 1)
    scales = np.sort(scene.gather_column("scales", sample), axis=1).astype(float) * to_world.scale
    areas = 2 * np.pi * scales[:, 1] * scales[:, 2] * gaussians.opacities
    areas *= len(indices) / len(sample)

    center = to_world.transform_points(scene.center.astype(float))
    extent = scene.extent * to_world.scale
    anchors = [(np.array([center, center]), SCENE_VOXEL_FRACTION * extent)]
    for parts in objects:
        bounds = np.array([parts[:, 0].min(axis=0), parts[:, 1].max(axis=0)])
        anchors.append((bounds, VOXEL_FRACTION * np.ptp(bounds, axis=0).max()))
    voxel_sizes = _compute_voxel_sizes(gaussians.centers, anchors)
    coverages = (areas / voxel_sizes**2).clip(max=MAX_COVERAGE)
    coverages *= scales[:, 0] < MAX_THICKNESS * voxel_sizes
    coverages *= np.linalg.norm(gaussians.centers - center, axis=1) < MAX_DISTANCE * extent
    point_count = int(min(POINTS_PER_VOXEL * coverages.sum(), MAX_POINTS)) + 1
    owners = sample_by_weight(coverages, point_count)
    deviates = np.random.default_rng(0).normal(size=(point_count, 3)).clip(-1.5, 1.5)
    points = gaussians.centers[owners]
    points += np.einsum("nk,nkj->nj", deviates, gaussians.semi_axes[owners])
    point_areas = voxel_sizes[owners] ** 2 * (coverages.sum() / point_count)

    voxel_sizes = _compute_voxel_sizes(points, anchors)
    while True:
        boxes = _voxelize_points(points, point_areas, colors[owners], voxel_sizes)
        for parts in objects:
            boxes = _subtract_parts(boxes, parts)
        for axis in range(3):
            boxes = _merge_boxes(boxes, axis)
        if len(boxes.bounds) <= MAX_BOXES:
            return boxes
        voxel_sizes *= COARSENING


def _compute_voxel_sizes(
    points: np.ndarray, anchors: Sequence[tuple[np.ndarray, float]]
) -> np.ndarray:
    """Return sizes [N] that grow from each anchor's own with the distance from its bounds."""
    sizes = np.full(len(points), np.inf)
    for (low, high), size in anchors:
        offsets = points - points.clip(low, high)
        distances = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
        np.minimum(sizes, size + VOXEL_GROWTH * distances, out=sizes)
    return sizes


def _voxelize_points(
    points: np.ndarray, areas: np.ndarray, colors: np.ndarray, voxel_sizes: np.ndarray
) -> Boxes:
    """Return a box around the `points` in each occupied voxel of an octree."""
    levels = np.floor(np.log2(voxel_sizes / voxel_sizes.min()))
    sizes = voxel_sizes.min() * 2**levels
    scaled = points / sizes[:, None]
    coordinates = np.floor(scaled)
    order, starts = _group_rows(np.column_stack([levels, coordinates]))
    fractions = scaled - coordinates
    moments = np.column_stack([np.ones(len(points)), fractions, fractions**2, colors])
    sums = np.add.reduceat((moments * areas[:, None])[order], starts)
    is_occupied = sums[:, 0] >= MIN_COVERAGE * sizes[order[starts]] ** 2
    firsts = order[starts[is_occupied]]
    means, squares, colors = np.hsplit(sums[is_occupied, 1:] / sums[is_occupied, :1], 3)
    half_sides = np.sqrt(3 * (squares - means**2).clip(min=0))  # those of a uniform distribution
    highs = ((means + half_sides) * SUBDIVISIONS).round().clip(max=SUBDIVISIONS)
    lows = np.minimum(((means - half_sides) * SUBDIVISIONS).round().clip(min=0), highs - 1)
    steps = np.stack([lows, highs], axis=1) + SUBDIVISIONS * coordinates[firsts, None]
    return Boxes(steps * (sizes[firsts, None, None] / SUBDIVISIONS), colors)


def _subtract_parts(boxes: Boxes, parts: np.ndarray) -> Boxes:
    """Shrink each box out of the bounds `parts` [P, 2, 3], by moving the face that loses least."""
    bounds = boxes.bounds.copy()
    for low, high in parts:
        hits = np.flatnonzero(((bounds[:, 0] < high) & (bounds[:, 1] > low)).all(axis=1))
        remaining = np.stack([bounds[hits, 1] - high, low - bounds[hits, 0]], axis=1)
        sides = np.ptp(bounds[hits], axis=1)[:, None] + 1e-30
        side_indices, axes = np.divmod((remaining / sides).reshape(-1, 6).argmax(axis=1), 3)
        bounds[hits, side_indices, axes] = np.array([high, low])[side_indices, axes]
    is_kept = (np.diff(bounds, axis=1) > 0.01 * np.diff(boxes.bounds, axis=1)).all(axis=(1, 2))
    return Boxes(bounds[is_kept], boxes.colors[is_kept])


def _merge_boxes(boxes: Boxes, axis: int) -> Boxes:
    """Join each run of boxes that touch along `axis` and have the same cross section."""
    if not len(boxes.bounds):
        return boxes
    sections = np.delete(boxes.bounds, axis, axis=2).reshape(-1, 4)
    order = np.lexsort([boxes.bounds[:, 0, axis], *sections.T])
    bounds = boxes.bounds[order]
    is_new_run = np.diff(sections[order], axis=0).any(axis=1)
    is_new_run |= bounds[1:, 0, axis] > bounds[:-1, 1, axis]
    starts = np.flatnonzero(np.append(True, is_new_run))
    merged = [np.minimum.reduceat(bounds[:, 0], starts), np.maximum.reduceat(bounds[:, 1], starts)]
    counts = np.diff(starts, append=len(bounds))
    return Boxes(
        np.stack(merged, axis=1), np.add.reduceat(boxes.colors[order], starts) / counts[:, None]
    )


def _group_rows(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the order [N] that sorts the rows of `keys`, and the start of each run of equals."""
    order = np.lexsort(keys.T)
    return order, np.flatnonzero(np.append(True, np.diff(keys[order], axis=0).any(axis=1)))
