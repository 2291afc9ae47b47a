"""The cells of a support surface that are observed, and free up to an object's height."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft, ndimage
from scipy.spatial import ConvexHull

from sago_ros.geometry.box import Box
from sago_ros.objects import Objects
from sago_ros.utils.indices import isin
from sago_ros.workspace.density import MIN_OPAQUE_DENSITY, Grid, list_box_corners
from sago_ros.workspace.outline import rasterize_polygon
from sago_ros.workspace.region import collect_kept_indices, make_level_frame
from sago_ros.workspace.surfaces import SupportSurface

# Lengths are in diagonals of the object's bounding box.
CELL_SIDE = 0.04
LAYER_HEIGHT = 0.02
ROUGHNESS_LAYERS = 2  # above the plane, that belong to the surface
SURFACE_LAYERS = 4  # below it
MAX_GRID_SIDE = 384  # cells; a larger surface is searched around the focus
MIN_OBSTACLE_DENSITY = 0.5  # summed over the object's height
MAX_ENCLOSED_FRACTION = 0.5  # of the surface; a smaller area that is walled in is inside a thing


@dataclass(frozen=True, eq=False)
class Footprint:
    mask: np.ndarray  # [2 R + 1, 2 R + 1], centered on the cell of the object's origin

    def find_feasible_cells(self, is_free: np.ndarray) -> np.ndarray:
        """Return the cells [X, Y] of the origin at which the whole footprint is free."""
        free_counts = _correlate_masks(is_free, self.mask)
        return free_counts > np.count_nonzero(self.mask) - 0.5

    def reserve_cells(
        self, is_free: np.ndarray, is_feasible: np.ndarray, cell: tuple[np.intp, ...]
    ) -> None:
        """Clear the footprint at `cell` in `is_free`, and the poses that overlap it."""
        for target, offsets in (
            (is_free, self._offsets),
            (is_feasible, self._overlapping_offsets),
        ):
            cells = offsets + cell
            target[tuple(cells[((cells >= 0) & (cells < target.shape)).all(axis=1)].T)] = False

    @cached_property
    def _offsets(self) -> np.ndarray:
        return np.argwhere(self.mask) - len(self.mask) // 2

    @cached_property
    def _overlapping_offsets(self) -> np.ndarray:
        overlaps = _correlate_masks(np.pad(self.mask, len(self.mask) // 2), self.mask) > 0.5
        return np.argwhere(overlaps) - len(overlaps) // 2


@dataclass(frozen=True, eq=False)
class FreeSpace:
    grid: Grid  # the plane is at z = SURFACE_LAYERS
    is_free: np.ndarray  # [X, Y]

    def get_cell_centers(self) -> np.ndarray:
        """Return the points [X, Y, 3] on the plane."""
        return _compute_cell_centers(self.grid)

    def make_footprint(self, offsets: np.ndarray) -> Footprint:
        """Return the footprint of a hull, from its vertices' `offsets` [V, 3] in the scene."""
        positions = (offsets @ self.grid.pose[:3, :2]) / self.grid.voxel_size[:2]
        radius = int(np.abs(positions).max()) + 2
        return Footprint(_rasterize_hull(positions + radius + 0.5, (2 * radius + 1,) * 2))


def map_free_space(
    objects: Objects,
    surface: SupportSurface,
    vertices: np.ndarray,
    obstacles: Sequence[np.ndarray],
    clearance: float,
    region: Box | None,
    focus: np.ndarray,
) -> FreeSpace | None:
    """Return the free cells of `surface`, or None if none of it is in `region`.

    Args:
        objects: The scene. Its kept objects count only through `obstacles`.
        surface: The surface to map.
        vertices: [V, 3] of the hull of the object to put down, with z = 0 at its base.
        obstacles: The vertices [N, 3] of each convex obstacle, in the scene's coordinates.
        clearance: The least distance of a free cell from an occupied one.
        region: Contains the free cells, if it is given.
        focus: [3] point around which a very large surface is mapped.
    """
    grid = _make_surface_grid(surface, vertices, clearance, region, focus)
    if grid is None:
        return None
    scene = objects.scene
    indices = grid.find_indices_near(scene, collect_kept_indices(objects))
    is_filled = isin(indices, scene.filled_indices)
    observed, _ = grid.accumulate_density(scene, indices[~is_filled])
    filled, _ = grid.accumulate_density(scene, indices[is_filled])

    top_layer = SURFACE_LAYERS + ROUGHNESS_LAYERS
    is_opaque = observed[..., :top_layer].sum(axis=2) > MIN_OPAQUE_DENSITY
    is_supported = ndimage.uniform_filter(is_opaque.astype(float), 3) > 0.5
    is_inside = rasterize_polygon(grid.to_coordinates(surface.outline)[:, :2], grid.shape[:2])
    if region:
        is_inside &= ndimage.binary_erosion(region.contains(_compute_cell_centers(grid)))

    is_occupied = (observed + filled)[..., top_layer:].sum(axis=2) > MIN_OBSTACLE_DENSITY
    labels, _ = ndimage.label(ndimage.binary_fill_holes(is_occupied) & ~is_occupied)
    is_small = np.bincount(labels.ravel()) < MAX_ENCLOSED_FRACTION * np.count_nonzero(is_inside)
    is_occupied |= (labels > 0) & is_small[labels]
    for obstacle in obstacles:
        coordinates = grid.to_coordinates(obstacle)
        heights = coordinates[:, 2]
        if heights.max() > SURFACE_LAYERS - 1 and heights.min() < grid.shape[2]:
            is_occupied |= _rasterize_hull(coordinates[:, :2], grid.shape[:2])

    is_free = is_supported & is_inside & ~is_occupied
    if is_occupied.any():
        is_free &= ndimage.distance_transform_edt(~is_occupied, grid.voxel_size[:2]) > (
            clearance + grid.voxel_size[0]
        )
    return FreeSpace(grid, is_free)


def _make_surface_grid(
    surface: SupportSurface,
    vertices: np.ndarray,
    clearance: float,
    region: Box | None,
    focus: np.ndarray,
) -> Grid | None:
    diagonal = float(np.linalg.norm(np.ptp(vertices, axis=0)))
    edges = np.roll(surface.outline, -1, axis=0) - surface.outline
    longest_edge = edges[np.linalg.norm(edges, axis=1).argmax()]
    frame = make_level_frame(surface.plane[:3], longest_edge, surface.outline[0])

    def compute_bounds(points: np.ndarray) -> np.ndarray:
        positions = (points - frame[:3, 3]) @ frame[:3, :2]
        return np.array([positions.min(axis=0), positions.max(axis=0)])

    low, high = compute_bounds(surface.outline)
    if region:
        low, high = np.clip([low, high], *compute_bounds(list_box_corners(region)))
    half_side = MAX_GRID_SIDE * CELL_SIDE * diagonal / 2
    if not (high > low).all() or clearance > half_side:
        return None
    center = compute_bounds(focus[None])[0].clip(low + half_side, high - half_side)
    margin = clearance + 2 * CELL_SIDE * diagonal
    low = np.maximum(low, center - half_side) - margin
    high = np.minimum(high, center + half_side) + margin
    layer_height = LAYER_HEIGHT * diagonal
    layer_count = max(np.ceil(vertices[:, 2].max() / layer_height), ROUGHNESS_LAYERS) + 1
    return Grid.from_bounds(
        frame,
        np.append(low, -SURFACE_LAYERS * layer_height),
        np.append(high, layer_count * layer_height),
        diagonal * np.array([CELL_SIDE, CELL_SIDE, LAYER_HEIGHT]),
    )


def _correlate_masks(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Count the cells of `image` [X, Y] under the square `mask` when it is centered on each."""
    radius = len(mask) // 2
    shape = [fft.next_fast_len(side + 2 * radius, real=True) for side in image.shape]
    counts = fft.irfft2(fft.rfft2(image, shape) * fft.rfft2(mask[::-1, ::-1], shape), shape)
    return counts[radius : radius + image.shape[0], radius : radius + image.shape[1]]


def _compute_cell_centers(grid: Grid) -> np.ndarray:
    rows, columns = np.indices(grid.shape[:2]) + 0.5
    return grid.to_scene(np.dstack([rows, columns, np.full(rows.shape, SURFACE_LAYERS)]))


def _rasterize_hull(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the cells that the convex hull of `points` [N, 2] touches."""
    padded = (points[:, None] + np.array([(1, 1), (1, -1), (-1, 1), (-1, -1)]) / 2).reshape(-1, 2)
    return rasterize_polygon(padded[ConvexHull(padded).vertices], shape)
