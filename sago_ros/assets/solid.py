"""An object's closed surface: extraction from the fused grid, and simplification."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from manifold3d import Manifold, Mesh64
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.measure import marching_cubes

from sago_ros.assets.ellipsoids import Ellipsoids
from sago_ros.assets.fusion import TRUNCATION, fuse_depths, list_view_axes
from sago_ros.assets.mesh import Mesh
from sago_ros.geometry.shape import Shape
from sago_ros.geometry.similarity import Similarity
from sago_ros.geometry.stability import choose_base_height
from sago_ros.scene.gaussians import Scene, get_max_scale

MAX_GAUSSIANS = 80_000  # more are subsampled, by area
SAMPLING_SCALE_RANGE = 0.5, 4  # in voxels
MAX_GRID_SIDE = 160  # voxels along the longest side
MIN_GRID_SIDE = 64
MAX_VOXELS = 800_000
VOXELS_PER_SCALE = 3  # a typical Gaussian's largest scale; finer voxels show no more detail
GRID_PADDING = 3  # voxels around the hull
MIN_COMPONENT_FRACTION = 0.002  # of the solid voxels, for a connected component to be kept
MAX_GAP = 4  # voxels between two parts of one component, such as a seat and its thin leg
MIN_TOLERANCE = 0.3  # of the simplification, in voxels
VERTEX_SEPARATION = 0.01  # in voxels
SHAPE_FRACTION = 0.7  # of the triangles, at most; the others subdivide flat faces for their colors


@dataclass(frozen=True, eq=False)
class Solid:
    """A closed surface in voxel coordinates. If it has a support, that is the plane z = 0."""

    manifold: Manifold
    hull: Manifold  # what is outside it is cut off, which gives the flat base
    to_scene: Similarity

    @classmethod
    def from_gaussians(cls, scene: Scene, indices: np.ndarray, shape: Shape) -> Solid:
        """Fuse the Gaussians at `indices`, within the hull of `shape`. It may be empty."""
        max_scales = get_max_scale(scene.gather_column("scales", indices)).astype(float)
        to_scene = _choose_voxel_frame(float(np.median(max_scales)), shape)
        weights = (max_scales / to_scene.scale).clip(*SAMPLING_SCALE_RANGE) ** 2
        ellipsoids = Ellipsoids.from_sample(scene, indices, weights, MAX_GAUSSIANS)
        hull_vertices = to_scene.inverted().transform_points(shape.hull_vertices)
        low = np.floor(hull_vertices.min(axis=0)) - GRID_PADDING
        grid_shape = np.ceil(hull_vertices.max(axis=0) - low).astype(int) + GRID_PADDING + 1
        to_grid = (to_scene @ Similarity.from_parts(np.eye(3), low)).inverted()
        is_supported = shape.support is not None
        distances = fuse_depths(
            ellipsoids.transformed(to_grid), tuple(grid_shape), list_view_axes(is_supported)
        )
        _remove_fragments(distances)
        if is_supported:
            _extend_base(distances, floor_index=int(-low[2]))
        manifold = _extract_surface(distances).translate(low).simplify(MIN_TOLERANCE)
        return cls(manifold, Manifold.hull_points(hull_vertices), to_scene)

    def simplify(self, max_triangles: int) -> Manifold:
        """Return the surface within `hull`, with at most `max_triangles` triangles."""
        min_count = self.hull.num_tri()
        max_count = max(SHAPE_FRACTION * max_triangles, min_count)
        tolerance = MIN_TOLERANCE
        simplified = self.manifold ^ self.hull
        while simplified.num_tri() > max_count and tolerance < MAX_GRID_SIDE:
            tolerance *= np.clip((simplified.num_tri() / max_count) ** 0.7, 1.15, 3)
            simplified = self.manifold.simplify(tolerance) ^ self.hull
        if not 0 < simplified.num_tri() <= max_count:  # too few triangles for the shape
            simplified = self.hull
        edge_length = np.sqrt(4 * simplified.surface_area() / max_triangles)
        while (refined := simplified.refine_to_length(edge_length)).num_tri() > max_triangles:
            edge_length *= 1.15
        return refined


def to_mesh(manifold: Manifold) -> Mesh:
    arrays = manifold.to_mesh64()
    return Mesh(np.array(arrays.vert_properties), np.array(arrays.tri_verts, np.int64))


def separate_vertices(mesh: Mesh) -> Mesh:
    """Move coincident vertices toward their own triangles, so that no reader merges them."""
    pairs = KDTree(mesh.vertices).query_pairs(VERTEX_SEPARATION / 4, output_type="ndarray")
    moved = np.unique(pairs)
    corners = mesh.vertices[mesh.triangles]
    directions = np.zeros_like(mesh.vertices)
    np.add.at(directions, mesh.triangles, corners.mean(axis=1, keepdims=True) - corners)
    lengths = np.linalg.norm(directions[moved], axis=1, keepdims=True)
    vertices = mesh.vertices.copy()
    vertices[moved] += VERTEX_SEPARATION * directions[moved] / lengths.clip(min=1e-12)
    return Mesh(vertices, mesh.triangles)


def _choose_voxel_frame(typical_scale: float, shape: Shape) -> Similarity:
    size = shape.box_size.max()
    voxel_size = max(
        np.clip(typical_scale / VOXELS_PER_SCALE, size / MAX_GRID_SIDE, size / MIN_GRID_SIDE),
        np.cbrt(shape.box_size.prod() / MAX_VOXELS),
    )
    pose = shape.base_pose
    return Similarity.from_parts(pose[:3, :3], pose[:3, 3], float(voxel_size))


def _remove_fragments(distances: np.ndarray) -> None:
    """Remove the small solid components of `distances` and fill its cavities, in place."""
    is_solid = distances < 0
    labels = ndimage.label(ndimage.maximum_filter(is_solid, MAX_GAP + 1))[0] * is_solid
    counts = np.bincount(labels.ravel())
    counts[0] = 0
    is_fragment = counts < MIN_COMPONENT_FRACTION * counts.sum()
    is_fragment[0] = False
    distances[is_fragment[labels]] = TRUNCATION
    labels = ndimage.label(np.pad(distances >= 0, 1, constant_values=True))[0]
    distances[labels[1:-1, 1:-1, 1:-1] > 1] = -TRUNCATION


def _extend_base(distances: np.ndarray, floor_index: int) -> None:
    """Extend the object's lowest layers down through the layer `floor_index`, in place."""
    voxels = np.argwhere(distances[..., floor_index:] < 0)
    if len(voxels):
        top_index = floor_index + int(choose_base_height(voxels))
        descending = distances[..., : top_index + 1][..., ::-1]
        descending[:] = np.minimum.accumulate(descending, axis=2)


def _extract_surface(distances: np.ndarray) -> Manifold:
    if distances.min() >= 0:
        return Manifold()
    # Values near zero would put several vertices on one grid point.
    separated = np.where(distances < 0, distances.clip(max=-0.02), distances.clip(min=0.02))
    padded = np.pad(separated, 1, constant_values=TRUNCATION)
    vertices, triangles, _, _ = marching_cubes(padded, level=0)
    return Manifold(
        Mesh64(np.array(vertices - 1, float, order="C"), np.array(triangles, np.uint64, order="C"))
    )
