"""An object's geometry for motion planning: bounding box, convex hull, surface and support."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from sago_ros.geometry.camera import make_pose, orthonormalize
from sago_ros.geometry.hull import (
    AXIS_DIRECTIONS,
    MAX_PLANES,
    intersect_half_spaces,
    select_hull_normals,
)
from sago_ros.geometry.percentiles import compute_percentiles
from sago_ros.geometry.similarity import Similarity
from sago_ros.geometry.stability import choose_base_height
from sago_ros.geometry.up import compute_moments

MAX_SURFACE_POINTS = 2048
GRID_SIDE = 32  # voxels along the object's longest side
OUTLIER_MARGIN = 8  # voxels around the central 98% of the points; points beyond it are outliers
GRID_PADDING = 1  # empty voxels around the inliers
MIN_COMPONENT_FRACTION = 0.01  # of the total area, for a connected component to be kept
MIN_VOXEL_FRACTION = 0.3  # of the median voxel's area, for a voxel to be occupied
BASE_FRACTION = 0.1  # of the longest side: the thinnest layer that the hull extends to the support
MAX_GAP = 2  # voxels between two parts of one connected component


@dataclass(frozen=True, eq=False)
class Shape:
    """An object's geometry, without its outliers, in the scene's coordinates and unit.

    Attributes:
        box_pose: [4, 4] rigid transform from the bounding box to the scene. Its origin is the
            box's center, z is up, and x is along the longer horizontal side.
        box_size: [3] side lengths along the box's x, y and z.
        hull_vertices: [V, 3] vertices of a convex hull that encloses the surface, at most 64.
        hull_triangles: [T, 3] indices into `hull_vertices`, counterclockwise from outside.
        surface_points: [P, 3] points on the outer surface, at most 2,048.
        surface_normals: [P, 3] outward unit normals at `surface_points`.
        support: [4] the plane ax + by + cz + d = 0 that the object stands on, with the upward
            unit normal (a, b, c), or None if there is none.
    """

    box_pose: np.ndarray
    box_size: np.ndarray
    hull_vertices: np.ndarray
    hull_triangles: np.ndarray
    surface_points: np.ndarray
    surface_normals: np.ndarray
    support: np.ndarray | None = None

    @classmethod
    def from_points(
        cls,
        points: np.ndarray,
        areas: np.ndarray,
        typical_scale: float,
        up: np.ndarray,
        semi_axes: np.ndarray | None = None,
        support: np.ndarray | None = None,
    ) -> Shape:
        """Compute the shape of an object's Gaussians.

        Args:
            points: [N, 3] means.
            areas: [N] areas, weighted by opacity.
            typical_scale: The size of a typical Gaussian, in the unit of `points`.
            up: [3] unit vector.
            semi_axes: [N, 3, 3], the semi-axes of each visible ellipsoid as rows. The default is
                spheres with the diameter `typical_scale`, which is also the minimum.
            support: As the attribute. The box and the hull end on it.
        """
        front = orthonormalize(up, np.eye(3)[np.abs(up).argmin()])
        axes = np.array([front, np.cross(up, front), up])
        grid = _OccupancyGrid(points @ axes.T, areas, typical_scale)
        surface_points, surface_normals = grid.sample_surface()
        extremes = grid.points[_find_extreme_indices(grid.points)]
        box_axes = _find_box_axes(extremes) @ axes
        origin = extremes.mean(axis=0) @ axes
        frame = Similarity.from_parts(box_axes.T, origin)
        if semi_axes is None:
            semi_axes = np.zeros((len(points), 3, 3))
        vertices, triangles = _compute_hull(
            centers=(points[grid.enclosed_indices] - origin) @ box_axes.T,
            semi_axes=semi_axes[grid.enclosed_indices].reshape(-1, 3) @ box_axes.T,
            extremes=(extremes @ axes - origin) @ box_axes.T,
            min_radius=typical_scale / 2,
            support=None if support is None else transform_plane(support, frame.inverted()),
        )
        low = vertices.min(axis=0)
        high = vertices.max(axis=0)
        return cls(
            box_pose=make_pose(box_axes.T, frame.transform_points((low + high) / 2)),
            box_size=high - low,
            hull_vertices=frame.transform_points(vertices),
            hull_triangles=triangles,
            surface_points=surface_points @ axes,
            surface_normals=surface_normals @ axes,
            support=support,
        )

    @property
    def base_pose(self) -> np.ndarray:
        """[4, 4] rigid transform to the scene from the frame of the object's simulator model.

        Its origin is under the box's center, on the support or else on the box's bottom. z is
        normal to that plane, and x is along the longer side.
        """
        front, _, normal, center = self.box_pose[:3].T
        height = self.box_size[2] / 2
        if self.support is not None:
            normal = self.support[:3]
            height = normal @ center + self.support[3]
        front = orthonormalize(normal, front)
        rotation = np.column_stack([front, np.cross(normal, front), normal])
        return make_pose(rotation, center - height * normal)

    def transformed(self, transform: Similarity) -> Shape:
        """Return the shape in the target frame of `transform`."""
        return Shape(
            box_pose=transform.transform_pose(self.box_pose),
            box_size=self.box_size * transform.scale,
            hull_vertices=transform.transform_points(self.hull_vertices),
            hull_triangles=self.hull_triangles,
            surface_points=transform.transform_points(self.surface_points),
            surface_normals=transform.rotate_directions(self.surface_normals),
            support=None if self.support is None else transform_plane(self.support, transform),
        )


def transform_plane(plane: np.ndarray, transform: Similarity) -> np.ndarray:
    """Return `plane` [4], with a unit normal, in the target frame of `transform`."""
    normal = transform.rotate_directions(plane[:3])
    return np.append(normal, -normal @ transform.transform_points(-plane[3] * plane[:3]))


class _OccupancyGrid:
    """A coarse voxel grid whose last axis is up. `points` [M, 3] are its inliers.

    `enclosed_indices` also has the points within half a voxel of an occupied one, as at an edge.
    """

    def __init__(self, points: np.ndarray, areas: np.ndarray, typical_scale: float) -> None:
        low, high = compute_percentiles(points[:: len(points) // 4000 + 1], 1, 99)
        voxel_size = max((high - low).max() / GRID_SIDE, 2 * typical_scale)
        offsets = np.subtract(points.T, low[:, None], order="C")
        coordinates = np.floor(offsets / voxel_size).astype(int)
        upper_bounds = ((high - low) / voxel_size).astype(int)[:, None] + OUTLIER_MARGIN - 1
        is_in_grid = ((coordinates > -OUTLIER_MARGIN) & (coordinates < upper_bounds)).all(axis=0)
        coordinates = coordinates.compress(is_in_grid, axis=1)
        coordinates += GRID_PADDING - coordinates.min(axis=1, keepdims=True)
        shape = coordinates.max(axis=1) + GRID_PADDING + 1
        voxel_indices = np.ravel_multi_index(tuple(coordinates), shape)

        voxel_areas = np.bincount(voxel_indices, areas[is_in_grid], shape.prod())
        is_dense = voxel_areas >= MIN_VOXEL_FRACTION * np.median(voxel_areas[voxel_areas > 0])
        bridged = ndimage.maximum_filter(is_dense.reshape(shape), MAX_GAP + 1)
        labels = ndimage.label(bridged, np.ones((3, 3, 3)))[0].ravel() * is_dense
        component_areas = np.bincount(labels, voxel_areas * is_dense)
        min_area = min(component_areas.max(), MIN_COMPONENT_FRACTION * component_areas.sum())
        is_occupied = (component_areas >= min_area)[labels]

        is_inlier = is_occupied[voxel_indices]
        inlier_indices = np.flatnonzero(is_in_grid)[is_inlier]
        self.points = points.take(inlier_indices, axis=0)
        self._areas = areas[inlier_indices]
        self._voxel_indices = voxel_indices[is_inlier]
        self._occupancy = is_occupied.reshape(shape)

        sparse_indices = np.flatnonzero(is_in_grid)[~is_inlier]
        fractions = offsets[:, sparse_indices] / voxel_size % 1
        steps = np.where(fractions < 0.5, -1, 1)[:, None] * np.indices((2, 2, 2)).reshape(3, 8, 1)
        is_adjacent = self._occupancy[tuple(coordinates[:, None, ~is_inlier] + steps)].any(axis=0)
        self.enclosed_indices = np.append(inlier_indices, sparse_indices[is_adjacent])

    def sample_surface(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the centroids [P, 3] and normals [P, 3] of the externally visible voxels."""
        free_spaces = self._find_free_spaces()
        exterior = np.any(free_spaces, axis=0).astype("f4")
        exterior = ndimage.gaussian_filter(exterior, 1.2, mode="nearest", truncate=2.5)
        coordinates = np.argwhere(self._occupancy)
        neighbors = [tuple((coordinates + direction).T) for direction in AXIS_DIRECTIONS]
        gradients = sum(
            exterior[neighbor][:, None] * direction
            for neighbor, direction in zip(neighbors, AXIS_DIRECTIONS, strict=True)
        )
        is_visible = np.column_stack(
            [is_free[neighbor] for is_free, neighbor in zip(free_spaces, neighbors, strict=True)]
        )
        # A thin sheet has no gradient, so it faces a direction from which it is visible.
        normals = gradients + 0.02 * AXIS_DIRECTIONS[is_visible.argmax(axis=1)]
        visible = np.flatnonzero(is_visible.any(axis=1))
        sample_count = min(len(visible), MAX_SURFACE_POINTS)
        selected = visible[np.linspace(0, len(visible) - 1, sample_count).astype(int)]

        # For each point, the index of its voxel in `coordinates`.
        ranks = self._occupancy.cumsum(dtype=np.int32).take(self._voxel_indices) - 1
        sums = np.column_stack([np.bincount(ranks, self._areas * axis) for axis in self.points.T])
        centroids = sums[selected] / np.bincount(ranks, self._areas)[selected, None]
        normals = normals[selected]
        return centroids, normals / np.linalg.norm(normals, axis=1, keepdims=True)

    def _find_free_spaces(self) -> list[np.ndarray]:
        """For each of `AXIS_DIRECTIONS`, return the voxels from which a ray leaves the grid."""
        free_spaces = []
        for axis in range(3):
            flipped = np.flip(self._occupancy, axis)
            free_spaces.append(np.flip(~np.logical_or.accumulate(flipped, axis), axis))
            free_spaces.append(~np.logical_or.accumulate(self._occupancy, axis))
        # Captures have no underside, so a voxel that is visible only from below is interior.
        free_spaces[5] &= np.any(free_spaces[:4], axis=0)
        return free_spaces


def _find_extreme_indices(points: np.ndarray) -> np.ndarray:
    """Return the indices of the `points` that are extreme along a Fibonacci lattice direction."""
    heights = np.linspace(-1, 1, 100)
    angles = np.arange(100) * np.pi * (3 - 5**0.5)
    radii = np.sqrt(1 - heights**2)
    lattice = np.column_stack([radii * np.cos(angles), radii * np.sin(angles), heights])
    offsets = (points - points[0]).astype("f4")
    projections = np.vstack([lattice, AXIS_DIRECTIONS]).astype("f4") @ offsets.T
    return np.unique([projections.argmax(axis=1), projections.argmin(axis=1)])


def _find_box_axes(points: np.ndarray) -> np.ndarray:
    """Return the axes [3, 3], as rows, of the smallest upright box around `points`."""
    angles = np.radians(np.arange(0, 180, 0.5))
    lengths = np.ptp(points[:, :2] @ [np.cos(angles), np.sin(angles)], axis=0)
    widths = np.roll(lengths, len(angles) // 2)
    angle = angles[np.where(lengths >= widths, lengths * (widths + 1e-30), np.inf).argmin()]
    cosine = np.cos(angle)
    sine = np.sin(angle)
    return np.array([[cosine, sine, 0], [-sine, cosine, 0], [0, 0, 1]])


def _compute_hull(
    centers: np.ndarray,
    semi_axes: np.ndarray,
    extremes: np.ndarray,
    min_radius: float,
    support: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices [V, 3] and triangles [T, 3] of a hull that encloses ellipsoids.

    `centers` is [N, 3] and `semi_axes` [3N, 3]. `extremes` [E, 3] are the outermost centers, which
    determine the directions of the faces. The hull has a flat base on the plane `support`.
    """
    if support is not None:
        heights = centers @ support[:3] + support[3]
        base_height = choose_base_height(np.column_stack([centers[:, :2], heights]), BASE_FRACTION)
        is_in_base = heights <= base_height
        base = centers[is_in_base] - np.outer(heights[is_in_base], support[:3])
        centers = np.vstack([centers, base])
        semi_axes = np.vstack([semi_axes, semi_axes[np.repeat(is_in_base, 3)]])
        extremes = np.vstack([extremes, base[_find_extreme_indices(base)]])
    # Each becomes a small octahedron, so that even a plane or a single point has a volume.
    corners = (extremes[:, None] + min_radius * AXIS_DIRECTIONS).reshape(-1, 3)
    normals = select_hull_normals(corners, MAX_PLANES - 1)

    directions = normals.astype("f4")
    squares = (directions @ (semi_axes / min_radius).astype("f4").T) ** 2
    radii = np.sqrt(np.maximum(squares[:, 0::3] + squares[:, 1::3] + squares[:, 2::3], 1))
    offsets = min_radius * (directions @ (centers / min_radius).astype("f4").T + radii).max(axis=1)
    offsets = offsets.astype(float)
    interior_point = extremes.mean(axis=0)
    if support is not None:
        heights = extremes @ support[:3] + support[3]
        interior_point = extremes[heights >= heights.mean() - min_radius / 4].mean(axis=0)
        # If the support is above most of the object, the base is lowered to leave a volume.
        offset = max(support[3], min_radius / 2 - interior_point @ support[:3])
        normals = np.vstack([normals, -support[:3]])
        offsets = np.append(offsets, offset)
    return intersect_half_spaces(normals, offsets, interior_point)


def measure_size(points: np.ndarray) -> float:
    """Return the largest extent of `points` [N, 3] along their principal axes, without outliers."""
    _, axes = np.linalg.eigh(compute_moments(points, np.ones(len(points)))[1])
    return float(np.ptp(compute_percentiles(points @ axes, 0.5, 99.5), axis=0).max())
