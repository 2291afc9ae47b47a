"""Level surfaces on which objects can stand."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from sago_ros.geometry.box import Box, parse_box
from sago_ros.geometry.camera import normalize
from sago_ros.geometry.shape import transform_plane
from sago_ros.geometry.similarity import Similarity
from sago_ros.objects import Objects
from sago_ros.utils.indices import union
from sago_ros.workspace.density import MIN_OCCUPIED_DENSITY, MIN_OPAQUE_DENSITY, Grid
from sago_ros.workspace.outline import trace_outline
from sago_ros.workspace.region import (
    collect_kept_indices,
    make_default_region,
    make_region_grid,
    resolve_up,
)

GRID_SIDE = 128  # voxels along the region's longest side
# Lengths below are in voxels.
FIT_TOLERANCES = (1.5, 1.5, 1.2, 1.0, 0.8, 0.6, 0.6)  # of each iteration of a plane's fit
PLANE_TOLERANCE = 0.7
MIN_AREA = 30
MAX_SLOPE = np.tan(np.radians(8))
MAX_CURVED_SLOPE = 0.1  # that a patch's curvature causes at its RMS radius
TOP_DENSITY = 1.5  # how much of a column determines the height of its surface
MAX_PLANE_COUNT = 64


@dataclass(frozen=True, eq=False)
class SupportSurface:
    """A connected, level part of the scene that faces up.

    Attributes:
        plane: [4] the plane ax + by + cz + d = 0, with the upward unit normal (a, b, c).
        outline: [V, 3] its outer border on that plane, counterclockwise from above. It may be
            concave, and encloses the things that stand on the surface.
        area: The area inside the outline.
    """

    plane: np.ndarray
    outline: np.ndarray
    area: float

    def transformed(self, transform: Similarity) -> SupportSurface:
        """Return the surface in the target frame of `transform`."""
        return SupportSurface(
            plane=transform_plane(self.plane, transform),
            outline=transform.transform_points(self.outline),
            area=self.area * transform.scale**2,
        )


@dataclass(frozen=True, eq=False)
class Patch:
    """A surface in grid coordinates."""

    coefficients: np.ndarray  # [3]: z = (x, y, 1) . coefficients
    is_observed: np.ndarray  # [X, Y], the columns in which the surface is exposed
    is_enclosed: np.ndarray  # [X, Y], those and the holes among them

    def compute_heights(self, positions: np.ndarray) -> np.ndarray:
        """Return z [...] at `positions` [..., 2]."""
        return positions @ self.coefficients[:2] + self.coefficients[2]


def find_support_surfaces(
    objects: Objects, region: Box | ArrayLike | None = None, *, up: ArrayLike | None = None
) -> list[SupportSurface]:
    """Find the level surfaces of the scene. Kept objects and filled Gaussians are left out.

    Args:
        objects: The scene and its kept objects.
        region: Where to search: a `Box`, or its lowest and highest corner. The resolution is
            1/128 of its longest side. The default is the surroundings of the kept objects.
        up: The scene's up axis. The default is `objects.up`, or else an estimate.

    Returns:
        The surfaces, largest first.

    Raises:
        SettingsError: `region` or `up` is invalid.
    """
    up = resolve_up(objects, up)
    region = make_default_region(objects, objects, up) if region is None else parse_box(region)
    grid = make_region_grid(region, up, region.size.max() / GRID_SIDE)
    excluded = union(collect_kept_indices(objects), objects.scene.filled_indices)
    indices = grid.find_indices_near(objects.scene, excluded)
    patches = find_patches(*grid.accumulate_density(objects.scene, indices), grid, region)
    surfaces = [_convert_patch(patch, grid) for patch in patches]
    return sorted(surfaces, key=lambda surface: -surface.area)


def find_patches(
    densities: np.ndarray, moments: np.ndarray, grid: Grid, region: Box
) -> list[Patch]:
    """Return the level surfaces in `region`, from the results of `grid.accumulate_density`."""
    points = _find_exposed_points(densities, moments)
    points = points[region.contains(grid.to_scene(points))]
    patches = []
    for _ in range(MAX_PLANE_COUNT):
        counts = np.convolve(np.bincount((2 * points[:, 2]).astype(int), minlength=3), (1, 1, 1))
        if counts.max() < MIN_AREA:
            break
        level = (counts.argmax() - 0.5) / 2
        coefficients = _fit_heights(points, np.array([0, 0, level]))
        is_inlier = np.abs(_compute_residuals(points, coefficients)) < PLANE_TOLERANCE
        inliers = points[is_inlier]
        new_patches = _split_plane(inliers, coefficients, grid)
        patches += new_patches
        if not new_patches:
            is_inlier |= np.abs(points[:, 2] - level) <= PLANE_TOLERANCE
        points = points[~is_inlier]
    return patches


def _find_exposed_points(densities: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Return the grid coordinates [N, 3] of the opaque surfaces that have open space above."""
    padding = ((0, 0), (0, 0), (1, 2))
    densities = np.pad(densities, padding)
    moments = np.pad(moments, padding)
    is_occupied = densities > MIN_OCCUPIED_DENSITY
    # A captured object is a shell, so free space inside it must not count.
    labels, _ = ndimage.label(~is_occupied[..., 1:])
    free_counts = np.bincount(labels[..., :-2].ravel(), minlength=labels.max() + 1)
    free_counts[0] = 0
    is_open = np.isin(labels, (labels[0, 0, -1], free_counts.argmax()))
    x, y, z = np.nonzero(is_occupied[..., 1:-2] & is_open[..., 1:-1] & is_open[..., 2:])
    layers = z[:, None] + (2, 1, 0)
    column_densities = densities[x[:, None], y[:, None], layers]
    heights = moments[x[:, None], y[:, None], layers] / (column_densities + 1e-20)
    weights = np.diff(column_densities.cumsum(axis=1).clip(max=TOP_DENSITY), axis=1, prepend=0)
    totals = weights.sum(axis=1)
    points = np.column_stack([x + 0.5, y + 0.5, (weights * heights).sum(axis=1) / totals])
    return points[totals > MIN_OPAQUE_DENSITY]


def _compute_residuals(points: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    return points[:, 2] - points[:, :2] @ coefficients[:2] - coefficients[2]


def _fit_heights(points: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Refine the plane `coefficients` [3] by iteratively reweighted least squares."""
    design = np.column_stack([points[:, :2], np.ones(len(points))])
    for tolerance in FIT_TOLERANCES:
        residuals = _compute_residuals(points, coefficients)
        weighted = design.T * (1 - (residuals / tolerance) ** 2).clip(min=0) ** 2
        step = np.linalg.solve(weighted @ design + 1e-6 * np.eye(3), weighted @ residuals)
        coefficients = coefficients + step
    return coefficients


def _split_plane(points: np.ndarray, coefficients: np.ndarray, grid: Grid) -> list[Patch]:
    """Return the connected components of a plane's inliers that are wide, level and flat."""
    rows, columns = points[:, :2].astype(int).T
    is_observed = np.zeros(grid.shape[:2], bool)
    is_observed[rows, columns] = True
    # The median closes the gaps of single columns, and the opening removes ledges.
    is_wide = is_observed | (ndimage.uniform_filter(is_observed.astype(float), 3) > 0.5)
    labels, count = ndimage.label(ndimage.binary_opening(is_wide, np.ones((3, 3))))
    point_labels = labels[rows, columns]
    patches = []
    for label in np.flatnonzero(np.bincount(point_labels, minlength=count + 1)[1:] >= MIN_AREA) + 1:
        members = points[point_labels == label]
        fitted = _fit_heights(members, coefficients)
        slope = np.hypot(*(fitted[:2] * grid.voxel_size[2] / grid.voxel_size[:2]))
        if slope < MAX_SLOPE and _measure_curved_slope(members) < MAX_CURVED_SLOPE:
            is_member = labels == label
            patches.append(Patch(fitted, is_member, ndimage.binary_fill_holes(is_member)))
    return patches


def _measure_curved_slope(points: np.ndarray) -> float:
    x, y, z = (points - points.mean(axis=0)).T
    design = np.column_stack([x * x, y * y, x * y, x, y, np.ones(len(x))])
    xx, yy, xy = np.linalg.lstsq(design, z, rcond=None)[0][:3]
    return float(np.sqrt(np.mean((2 * xx * x + xy * y) ** 2 + (2 * yy * y + xy * x) ** 2)))


def _convert_patch(patch: Patch, grid: Grid) -> SupportSurface:
    positions = trace_outline(patch.is_enclosed)
    outline = grid.to_scene(np.column_stack([positions, patch.compute_heights(positions)]))
    normal = normalize(
        grid.pose[:3, :3] @ (np.append(-patch.coefficients[:2], 1) / grid.voxel_size)
    )
    offsets = outline - outline[0]
    area = np.cross(offsets, np.roll(offsets, -1, axis=0)).sum(axis=0) @ normal / 2
    return SupportSurface(np.append(normal, -normal @ outline[0]), outline, float(area))
