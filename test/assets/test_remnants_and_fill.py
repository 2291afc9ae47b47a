"""Remnants and fills, on a can that stands on a table with a hole and a shadow under it."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from sago_ros import Camera, Objects, View, load_scene
from sago_ros.assets.fill import compute_fill
from sago_ros.assets.inpainting import inpaint_image, interpolate_image
from sago_ros.assets.remnants import find_remnants
from sago_ros.assets.removal_context import RemovalContext
from sago_ros.assets.shadows import compute_shadow_gains
from sago_ros.geometry.camera import make_pose
from sago_ros.geometry.shape import transform_plane
from sago_ros.geometry.similarity import Similarity
from sago_ros.interfaces import GaussianSelection
from sago_ros.render.cpu.renderer import CpuRenderer
from sago_ros.scene import Scene
from sago_ros.scene.columns import COLOR, SH0, colors_to_harmonics
from sago_ros.scene.demo import (
    DemoObject,
    build_demo,
    compute_wood_colors,
    make_band_texture,
    make_cuboid,
    make_surface_of_revolution,
)
from sago_ros.scene.editing import transform_scene

UP = np.array([0.0, 0.0, 1.0])
TABLE_PLANE = np.append(UP, 0)
NO_INDICES = np.empty(0, np.int64)
CAN_RADIUS = 0.04
RED = (0.85, 0.1, 0.1)
BLUE = (0.1, 0.2, 0.8)
TOP_CAMERA = Camera.from_look_at((0, 0, 1), (0, 0, 0), (0, 1, 0), 12, width=64, height=64)


def make_solid_texture(color):
    return make_band_texture(lambda x, y, z: x, color)


TABLE = DemoObject("table", make_cuboid(0.4, 0.4, 1)[4:5], compute_wood_colors, spacing=0.005)
CAN = DemoObject(
    name="can",
    surfaces=[make_surface_of_revolution((CAN_RADIUS, 0.002), (CAN_RADIUS, 0.12), (0, 0.12))],
    texture=make_solid_texture(RED),
    spacing=0.004,
)


def make_gaussians(means, scales, color):
    count = len(means)
    return Scene.from_arrays(
        means=means,
        scales=np.broadcast_to(scales, (count, 3)),
        wxyz=np.tile([1.0, 0, 0, 0], (count, 1)),
        opacities=np.full(count, 0.9),
        harmonics=np.tile(colors_to_harmonics(np.array(color)), (count, 1, 1)),
    )


def build_capture(*objects):
    """Return a scene whose table is missing under the can and dark around it, and its names."""
    demo = build_demo(objects)
    distances = np.linalg.norm(demo.scene.means[:, :2], axis=1) - CAN_RADIUS
    is_table = demo.object_names == "table"
    shading = np.where(is_table, np.interp(distances, (0, 0.025), (0.55, 1)), 1)
    table = demo.scene.table.copy()
    for name in COLOR:
        table[name] = colors_to_harmonics((0.5 + SH0 * table[name]) * shading)
    is_observed = ~is_table | (distances > 0)
    return Scene(table[is_observed]), demo.object_names[is_observed]


def run_cleanup(scene, indices, up=UP, support=TABLE_PLANE, protected_indices=NO_INDICES):
    """Return the remnants, the fill, and the scene after both."""
    context = RemovalContext.from_scene(scene, indices, up, support, protected_indices)
    remnants = find_remnants(context)
    fill = compute_fill(context, remnants)
    hidden = np.concatenate([indices, remnants, fill.replaced_indices])
    assert len(np.unique(hidden)) == len(hidden)
    assert fill.gaussians.valid.all()
    rows = np.concatenate([np.delete(scene.table, hidden), fill.gaussians.table], casting="no")
    return remnants, fill, Scene(rows)


def render_image(scene, camera=TOP_CAMERA):
    return CpuRenderer(scene).render([View(camera)])[0]


def compute_color_error(image, expected):
    return np.abs(image.colour.astype(float) - expected.colour).mean()


def test_stump_smoke_streaks_and_stains_are_remnants():
    demo = build_demo([TABLE, CAN])
    rng = np.random.default_rng(0)
    can_indices = np.flatnonzero(demo.object_names == "can")
    footprint = np.column_stack([rng.uniform(-0.02, 0.02, (30, 2)), np.zeros(30)])
    stump = make_gaussians(footprint, (0.004, 0.004, 0.03), (0, 0, 0))
    smoke = make_gaussians(footprint + np.outer(rng.uniform(0.02, 0.1, 30), UP), 0.008, BLUE)
    stain = make_gaussians(footprint, (0.003, 0.003, 0.0003), RED)
    scene = Scene(np.concatenate([each.table for each in (demo.scene, stump, smoke, stain)]))
    missed = can_indices[::20]

    remnants = run_cleanup(scene, np.setdiff1d(can_indices, missed))[0]

    assert np.array_equal(remnants[-90:], np.arange(len(demo.scene), len(scene)))
    assert np.isin(remnants[:-90], missed).all()
    assert np.isin(missed, remnants).mean() > 0.9


@pytest.mark.parametrize(
    ("seed", "scale", "offset"), [(0, 1, 0), (1, 300, -50), (2, 0.01, 0), (3, 1, 5e6)]
)
def test_fill_closes_the_hole_and_lifts_the_shadow_in_any_frame(seed, scale, offset):
    scene, names = build_capture(TABLE, CAN)
    rotation = Rotation.random(random_state=seed).as_matrix()
    frame = Similarity(make_pose(scale * rotation, np.full(3, offset)))
    cleaned = run_cleanup(
        scene=transform_scene(scene, frame.matrix),
        indices=np.flatnonzero(names == "can"),
        up=rotation @ UP,
        support=transform_plane(TABLE_PLANE, frame),
    )[2]

    image = render_image(transform_scene(cleaned, frame.inverted().matrix))
    expected = render_image(build_demo([TABLE]).scene)
    assert image.alpha.min() > 0.9
    assert compute_color_error(render_image(scene[names == "table"]), expected) > 15
    assert compute_color_error(image, expected) < 4


def test_an_intact_surface_is_not_changed():
    demo = build_demo([TABLE, CAN])
    remnants, fill, _ = run_cleanup(demo.scene, np.flatnonzero(demo.object_names == "can"))
    assert len(remnants) == len(fill.gaussians) == len(fill.replaced_indices) == 0


@pytest.mark.parametrize("position", [(CAN_RADIUS + 0.021, 0, 0.001), (0, 0, 0.121)])
@pytest.mark.parametrize(("color", "is_protected"), [(BLUE, False), (RED, True)])
def test_a_touching_neighbor_is_not_damaged(position, color, is_protected):
    faces = make_cuboid(0.04, 0.04, 0.04)
    del faces[4]  # a capture has no underside
    box = DemoObject("box", faces, make_solid_texture(color), position)
    scene, names = build_capture(TABLE, CAN, box)
    box_indices = np.flatnonzero(names == "box")
    remnants, fill, _ = run_cleanup(
        scene=scene,
        indices=np.flatnonzero(names == "can"),
        protected_indices=box_indices if is_protected else NO_INDICES,
    )
    assert len(fill.gaussians)
    assert not np.isin(box_indices, np.append(remnants, fill.replaced_indices)).any()


def test_the_contents_of_a_container_are_no_remnants():
    cup_surface = make_surface_of_revolution((0, 0.002), (0.04, 0.002), (0.05, 0.1))
    cube = DemoObject("cube", make_cuboid(0.02, 0.02, 0.03), make_solid_texture(BLUE), (0, 0, 0.01))
    scene, names = build_capture(TABLE, replace(CAN, surfaces=[cup_surface]), cube)
    remnants = run_cleanup(scene, np.flatnonzero(names == "can"))[0]
    assert "cube" not in names[remnants]


def test_fill_does_not_extend_a_table_beyond_its_edge():
    scene, names = build_capture(replace(TABLE, position=(-0.18, 0, 0)), CAN)
    fill = run_cleanup(scene, np.flatnonzero(names == "can"))[1]
    assert 0.01 < fill.gaussians.means[:, 0].max() < 0.03


def test_fill_extends_a_partly_captured_support_under_the_object():
    scene, names = build_capture(replace(TABLE, position=(-0.23, 0, 0)), CAN)
    cleaned = run_cleanup(scene, np.flatnonzero(names == "can"))[2]
    assert render_image(cleaned).alpha[24:40, 24:40].min() > 0.9
    assert cleaned.means[:, 0].max() < CAN_RADIUS + 0.015


def test_fill_covers_the_footprint_of_an_object_with_a_reflection():
    reflection = replace(CAN, position=(0, 0, -0.122))
    scene, names = build_capture(replace(TABLE, position=(-0.18, 0, 0)), CAN, reflection)
    fill = run_cleanup(scene, np.flatnonzero(names == "can"))[1]
    assert fill.gaussians.means[:, 0].max() > CAN_RADIUS


def test_fill_closes_the_wall_behind_a_hanging_object():
    scene, names = build_capture(TABLE, CAN)
    sideways = np.array([0.6, 0.8, 0])
    cleaned = run_cleanup(scene, np.flatnonzero(names == "can"), up=sideways, support=None)[2]
    assert render_image(cleaned).alpha.min() > 0.9


@pytest.mark.parametrize("count", [1, 2, 500])
@pytest.mark.parametrize("support", [None, TABLE_PLANE])
def test_an_object_without_surroundings_leaves_nothing(count, support):
    scene = build_demo([CAN]).scene[:count]
    assert len(run_cleanup(scene, np.arange(count), support=support)[2]) == 0


@pytest.mark.parametrize("name", ["dark_core.ply", "inner.ply"])
def test_removal_leaves_a_bare_and_closed_table_in_the_reports(shared_directory, name):
    objects = Objects(load_scene(shared_directory / "data" / "reports" / name))
    indices = np.arange(1875)
    objects.keep(GaussianSelection(indices, indices, UP), "can")
    objects.remove("can", fill=True)

    scene = objects.scene.without_removed()
    is_in_footprint = np.linalg.norm(scene.means[:, :2], axis=1) < CAN_RADIUS
    footprint = scene[is_in_footprint & (scene.means[:, 2] > -0.02)]
    assert footprint.means[:, 2].max() < 0.005
    assert footprint.scales.max() < 0.02
    assert render_image(scene[np.abs(scene.means[:, 2]) < 0.01]).alpha.min() > 0.9


def test_inpainting_continues_stripes():
    stripes = 0.5 + 0.3 * np.sin(np.arange(120, dtype=np.float32) * np.pi / 6)
    expected = np.tile(stripes[:, None], (120, 1, 3))
    is_missing = np.pad(np.ones((40, 40), bool), 40)
    actual = inpaint_image(expected * ~is_missing[..., None], ~is_missing, is_missing)
    assert np.abs(actual - expected)[is_missing].mean() < 0.03


@given(st.integers(0, 1000), st.integers(1, 40), st.integers(1, 40))
def test_interpolation_preserves_known_pixels_and_their_range(seed, height, width):
    rng = np.random.default_rng(seed)
    image = rng.uniform(0.3, 0.6, (height, width, 3)).astype(np.float32)
    is_known = rng.random((height, width)) < 0.05
    is_known[-1, -1] = True
    actual = interpolate_image(np.where(is_known[..., None], image, 9), is_known)
    assert np.allclose(actual[is_known], image[is_known], atol=1e-5)
    assert 0.299 < actual.min() <= actual.max() < 0.601


def test_a_dark_half_of_a_surface_is_no_shadow():
    rows, columns = np.mgrid[-1:1:120j, -1:1:120j]
    colors = np.where(columns > 0, 0.8, 0.2)[..., None].repeat(3, axis=2)
    distances = np.hypot(rows, columns) - 0.4
    assert (compute_shadow_gains(colors, distances > 0, distances) == 1).all()
