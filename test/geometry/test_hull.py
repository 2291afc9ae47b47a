import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import ConvexHull
from trimesh import Trimesh

from sago_ros.geometry.hull import MAX_HULL_VERTICES, intersect_half_spaces, select_hull_normals


@settings(max_examples=15)
@given(st.integers(0, 999), st.integers(4, 300))
def test_polyhedron_encloses_the_points_tightly(seed, count):
    rng = np.random.default_rng(seed)
    unit_points = rng.normal(size=(count, 3))
    size = 10 ** rng.uniform(-2, 2, 3)
    points = unit_points * size
    normals = select_hull_normals(points)
    vertices, triangles = intersect_half_spaces(
        normals, (points @ normals.T).max(axis=0), points.mean(axis=0)
    )
    hull = ConvexHull(vertices / size)
    assert len(vertices) <= MAX_HULL_VERTICES
    assert (unit_points @ hull.equations[:, :3].T + hull.equations[:, 3]).max() < 1e-3
    assert hull.volume < 1.2 * ConvexHull(unit_points).volume
    mesh = Trimesh(vertices / size, triangles)
    assert mesh.is_volume
    assert mesh.volume == pytest.approx(hull.volume)
