"""Convex polyhedra that enclose a point set with a bounded number of vertices.

A subset of the points would give a polyhedron inside their hull. An intersection of tangent
half-spaces encloses it, and F of them meet in at most 2F - 4 vertices.
"""

from __future__ import annotations

import numpy as np
from scipy.spatial import ConvexHull, HalfspaceIntersection

MAX_HULL_VERTICES = 64
MAX_PLANES = MAX_HULL_VERTICES // 2 + 2
PLANES_PER_STEP = 7
PLANE_TOLERANCE = 2e-3  # a vertex this near to the hull, in box sides, needs no further plane
MAX_STEP_COSINE = 0.9  # between the normals that one step adds

# +x, -x, +y, -y, +z, -z
AXIS_DIRECTIONS = np.repeat(np.eye(3, dtype=int), 2, axis=0) * np.tile([1, -1], 3)[:, None]


def select_hull_normals(points: np.ndarray, max_count: int = MAX_PLANES) -> np.ndarray:
    """Return unit normals [F, 3] whose tangent planes bound `points` [N, 3] tightly.

    The first six are `AXIS_DIRECTIONS`. Each further plane cuts off a most distant vertex.
    `points` must span a volume.
    """
    size = np.ptp(points, axis=0)
    scaled = (points - points.mean(axis=0)) / size  # Qhull fails on a nearly flat input
    faces = ConvexHull(scaled, qhull_options="QJ").equations
    planes = np.column_stack([AXIS_DIRECTIONS, -(scaled @ AXIS_DIRECTIONS.T).max(axis=0)])
    while len(planes) < max_count:
        vertices = HalfspaceIntersection(planes, np.zeros(3), qhull_options="QJ").intersections
        errors = (vertices @ faces[:, :3].T + faces[:, 3]).max(axis=0)
        additions = []
        for _ in range(min(PLANES_PER_STEP, max_count - len(planes))):
            if errors.max() < PLANE_TOLERANCE:
                break
            additions.append(faces[errors.argmax()])
            errors[faces[:, :3] @ additions[-1][:3] > MAX_STEP_COSINE] = 0
        if not additions:
            break
        planes = np.vstack([planes, additions])
    normals = planes[:, :3] / size
    return normals / np.linalg.norm(normals, axis=1, keepdims=True)


def intersect_half_spaces(
    normals: np.ndarray, offsets: np.ndarray, interior_point: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices [V, 3] and triangles [T, 3] of `normals` . p <= `offsets`.

    `normals` [F, 3] must start with `AXIS_DIRECTIONS`. The triangles are counterclockwise from
    outside.
    """
    size = offsets[0:6:2] + offsets[1:6:2]
    planes = np.column_stack([normals * size, normals @ interior_point - offsets])
    scaled = HalfspaceIntersection(planes, np.zeros(3)).intersections
    # Vertices that a float32 file would merge are merged now.
    scaled = scaled[np.unique(scaled.round(5), axis=0, return_index=True)[1]]
    hull = ConvexHull(scaled)
    a, b, c = scaled[hull.simplices].transpose(1, 0, 2)
    is_inward = np.einsum("ij,ij->i", np.cross(b - a, c - a), hull.equations[:, :3]) < 0
    triangles = np.where(is_inward[:, None], hull.simplices[:, ::-1], hull.simplices)
    used, inverse = np.unique(triangles, return_inverse=True)
    return scaled[used] * size + interior_point, inverse.reshape(-1, 3)
