import numpy as np
import pytest
from helpers import transform_scene_and_camera
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from sago_ros import Scene
from sago_ros.assets.support import find_support
from sago_ros.geometry.shape import transform_plane
from sago_ros.geometry.similarity import Similarity
from sago_ros.scene.demo import DemoObject, build_demo, compute_wood_colors, make_cuboid

UP = np.array([0.0, 0, 1])


def make_box(name, size, position, spacing=0.01):
    return DemoObject(name, make_cuboid(*size), compute_wood_colors, position, spacing=spacing)


def make_table(spacing=0.02):
    return DemoObject("", make_cuboid(1, 1, 1)[4:5], compute_wood_colors, spacing=spacing)


def find_box_support(demo_objects, up=UP):
    demo = build_demo(demo_objects)
    return find_support(demo.scene, np.flatnonzero(demo.object_names == "box"), up)


@settings(max_examples=5)
@given(st.integers(0, 999))
def test_support_is_found_in_any_frame_and_unit(seed):
    rng = np.random.default_rng(seed)
    demo = build_demo([make_table(), make_box("box", rng.uniform(0.05, 0.2, 3), (0, 0, 0))])
    rotation = Rotation.random(random_state=seed)
    scale = 10 ** rng.uniform(-2, 2)
    translation = scale * rng.normal(size=3)
    scene, _ = transform_scene_and_camera(demo.scene, demo.camera, rotation, scale, translation)
    support = find_support(scene, np.flatnonzero(demo.object_names == "box"), rotation.apply(UP))
    frame = Similarity.from_parts(rotation.as_matrix(), translation, scale)
    assert transform_plane(support, frame.inverted()) == pytest.approx([0, 0, 1, 0], abs=1e-3)


def test_table_of_a_few_large_gaussians_is_a_support():
    support = find_box_support([make_table(spacing=0.3), make_box("box", (0.05,) * 3, (0, 0, 0))])
    assert support == pytest.approx([0, 0, 1, 0], abs=1e-3)


def test_support_normal_corrects_an_inexact_up():
    up = Rotation.from_euler("x", 6, degrees=True).apply(UP)
    support = find_box_support([make_table(), make_box("box", (0.1,) * 3, (0, 0, 0))], up)
    assert support == pytest.approx([0, 0, 1, 0], abs=5e-3)


def test_object_in_a_corner_between_walls_has_a_support():
    walls = [
        make_box("", (0.5, 0.02, 0.3), (0, 0.06, 0)),
        make_box("", (0.02, 0.5, 0.3), (0.06, 0, 0)),
    ]
    support = find_box_support([make_table(), *walls, make_box("box", (0.1,) * 3, (0, 0, 0))])
    assert support == pytest.approx([0, 0, 1, 0], abs=3e-3)


def test_stacked_object_stands_on_the_lower_one():
    lower = make_box("", (0.16, 0.16, 0.04), (0, 0, 0))
    support = find_box_support([make_table(), lower, make_box("box", (0.1,) * 3, (0, 0, 0.04))])
    assert support == pytest.approx([0, 0, 1, -0.04], abs=3e-3)


def test_object_above_a_table_has_no_support():
    assert find_box_support([make_table(), make_box("box", (0.1,) * 3, (0, 0, 0.05))]) is None


def test_streak_below_the_table_does_not_hide_the_support():
    streak = make_box("box", (0.005, 0.005, 0.1), (0, 0, -0.1), spacing=0.02)
    box = make_box("box", (0.1,) * 3, (0, 0, 0))
    support = find_box_support([make_table(), box, streak])
    assert support == pytest.approx([0, 0, 1, 0], abs=3e-3)


def test_object_without_neighbors_has_no_support():
    assert find_box_support([make_box("box", (0.1,) * 3, (0, 0, 0))]) is None


def test_coincident_gaussians_have_no_support():
    scene = Scene.from_arrays(
        means=np.zeros((3, 3)),
        scales=np.full((3, 3), 0.01),
        wxyz=np.eye(4)[[0, 0, 0]],
        opacities=np.full(3, 0.9),
        harmonics=np.zeros((3, 1, 3)),
    )
    assert find_support(scene, np.arange(3), UP) is None


def test_support_is_below_a_mat_that_is_level_with_the_table():
    mat = DemoObject("box", make_cuboid(0.3, 0.2, 1)[4:5], compute_wood_colors, spacing=0.01)
    assert 0.001 < find_box_support([make_table(), mat])[3] < 0.003
