import numpy as np
import pytest
from helpers import make_selection
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from sago_ros import Objects
from sago_ros.geometry.hull import MAX_HULL_VERTICES
from sago_ros.geometry.shape import MAX_SURFACE_POINTS, Shape
from sago_ros.geometry.similarity import Similarity
from sago_ros.scene.demo import DemoObject, build_demo, compute_wood_colors, make_cuboid


@settings(max_examples=15)
@given(st.integers(0, 999))
@example(134)  # a single outlier is just outside a face
def test_box_with_outliers_is_recovered_in_any_frame(seed):
    rng = np.random.default_rng(seed)
    size = np.array([rng.uniform(1.2, 2), 1, rng.uniform(0.3, 2)])
    points = rng.uniform(-0.5, 0.5, (20_000, 3))
    points[np.arange(20_000), rng.integers(3, size=20_000)] = rng.choice([-0.5, 0.5], 20_000)
    points[:30] = rng.normal(0, 3, (30, 3))
    frame = Similarity.from_parts(
        Rotation.random(random_state=seed).as_matrix(),
        rng.normal(0, 9, 3),
        10 ** rng.uniform(-2, 2),
    )
    shape = Shape.from_points(
        points=frame.transform_points(points * size),
        areas=np.ones(20_000),
        typical_scale=0.005 * frame.scale,
        up=frame.rotation[:, 2],
    ).transformed(frame.inverted())

    assert shape.box_size == pytest.approx(size, abs=0.1)
    np.testing.assert_allclose(np.abs(shape.box_pose), np.eye(4), atol=0.05)
    a, b, c = shape.hull_vertices[shape.hull_triangles].transpose(1, 0, 2)
    assert np.einsum("ij,ij", a, np.cross(b, c)) / 6 == pytest.approx(size.prod(), rel=0.08)
    assert len(shape.hull_vertices) <= MAX_HULL_VERTICES
    assert 500 < len(shape.surface_points) <= MAX_SURFACE_POINTS
    assert (np.einsum("ij,ij->i", shape.surface_points, shape.surface_normals) > 0).mean() > 0.97


def test_ball_has_radial_normals_and_the_table_as_support(demo):
    is_ball = demo.object_names == "ball"
    shape = Objects(demo.scene).shape(make_selection(is_ball))
    radial = shape.surface_points - demo.scene.means[is_ball].mean(axis=0)
    radial /= np.linalg.norm(radial, axis=1, keepdims=True)
    cosines = np.einsum("ij,ij->i", radial, shape.surface_normals)
    assert np.percentile(cosines, 5) > 0.95
    assert shape.support == pytest.approx([0, 0, 1, 0], abs=0.003)


def test_wall_mounted_object_has_no_support():
    wall = DemoObject(
        "", make_cuboid(1, 0.03, 1), compute_wood_colors, (0, 0.015, 0), spacing=0.007
    )
    demo = build_demo(
        [
            wall,
            DemoObject(
                "frame", make_cuboid(0.2, 0.02, 0.15), compute_wood_colors, (0, -0.011, 0.4)
            ),
        ]
    )
    assert Objects(demo.scene).shape(make_selection(demo.object_names == "frame")).support is None


@pytest.mark.parametrize("count", [1, 2, 5])
def test_few_gaussians_have_a_box_with_volume(demo, count):
    shape = Objects(demo.scene).shape(make_selection(np.arange(len(demo.scene)) < count))
    assert (shape.box_size > 0).all()
    assert np.isfinite(shape.surface_normals).all()
