"""Approximate convex decomposition, by greedily cutting the most concave submesh with a plane."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from manifold3d import Manifold

from sago_ros.assets.mesh import Mesh
from sago_ros.assets.solid import to_mesh
from sago_ros.geometry.hull import AXIS_DIRECTIONS, intersect_half_spaces, select_hull_normals
from sago_ros.utils.progress import show_progress

MIN_EXCESS_FRACTION = 0.005  # of the whole hull's volume; a submesh with less excess is not cut
CUT_FRACTIONS = (0.15, 0.33, 0.5, 0.67, 0.85)  # of a submesh's extent along the cut's normal
EXCESS_EXPONENT = 1.5  # above 1 it favors even cuts, where none reduces the excess, as in a cup
SEARCH_TOLERANCE = 1.2  # in voxels, of the simplified submesh on which cuts are compared
MIN_PART_RADIUS = 0.05  # in voxels; it gives a sliver a volume


@dataclass(frozen=True, eq=False)
class _Submesh:
    manifold: Manifold
    excess: float  # the volume of its convex hull that it does not fill

    @classmethod
    def from_manifold(cls, manifold: Manifold) -> _Submesh:
        return cls(manifold, max(manifold.hull().volume() - manifold.volume(), 0.0))


def decompose_manifold(manifold: Manifold, max_parts: int) -> list[np.ndarray]:
    """Return the convex hull's vertices [V, 3] of each of at most `max_parts` submeshes."""
    min_excess = MIN_EXCESS_FRACTION * manifold.hull().volume()
    submeshes = [_Submesh.from_manifold(manifold)]
    for _ in show_progress(range(max_parts - 1), "Decomposing"):
        submeshes.sort(key=lambda submesh: submesh.excess)
        if submeshes[-1].excess < min_excess:
            break
        concave = submeshes.pop().manifold
        halves = concave.split_by_plane(*_choose_cut(concave))
        submeshes += [_Submesh.from_manifold(half) for half in halves if not half.is_empty()]
    hulls = (submesh.manifold.hull() for submesh in submeshes)
    return [to_mesh(hull).vertices for hull in hulls if not hull.is_empty()]


def enclose_points(points: np.ndarray, padding: float, min_height: float) -> Mesh:
    """Return a convex mesh that has `points` [N, 3] at least `padding` inside each face.

    The padding ends at z = `min_height`.
    """
    corners = (points[:, None] + MIN_PART_RADIUS * AXIS_DIRECTIONS).reshape(-1, 3)
    normals = select_hull_normals(corners)
    offsets = (points @ normals.T).max(axis=0) + max(padding, MIN_PART_RADIUS)
    offsets[5] = min(offsets[5], -min(min_height, points[:, 2].min()))
    interior_point = points.mean(axis=0) + np.array([0, 0, MIN_PART_RADIUS / 2])
    return Mesh(*intersect_half_spaces(normals, offsets, interior_point))


def _choose_cut(manifold: Manifold) -> tuple[np.ndarray, float]:
    """Return the normal [3] and the offset of the plane that leaves the least excess."""
    coarse = manifold.simplify(SEARCH_TOLERANCE)
    if coarse.volume() < manifold.volume() / 2:
        coarse = manifold
    vertices = to_mesh(coarse).vertices
    horizontal_axes = np.linalg.eigh(np.cov(vertices[:, :2].T))[1].T
    normals = np.vstack([np.eye(3), np.pad(horizontal_axes, ((0, 0), (0, 1)))])
    if np.abs(horizontal_axes).max() > 0.98:
        normals = normals[:3]
    cuts = [
        (normal, float(np.interp(fraction, (0, 1), (heights.min(), heights.max()))))
        for normal, heights in zip(normals, normals @ vertices.T, strict=True)
        for fraction in CUT_FRACTIONS
    ]

    def compute_cost(cut: tuple[np.ndarray, float]) -> float:
        halves = coarse.split_by_plane(*cut)
        return sum(_Submesh.from_manifold(half).excess ** EXCESS_EXPONENT for half in halves)

    return min(cuts, key=compute_cost)
