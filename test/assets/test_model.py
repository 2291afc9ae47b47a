import os
from dataclasses import replace
from functools import cache

import mujoco
import numpy as np
import pytest
import rod
import trimesh
import yourdfpy
from helpers import transform_scene_and_camera
from meshes import MAX_TILT_DEGREES, UP, drop_on_floor, simulate_tilts
from scipy.spatial.transform import Rotation

from sago_ros.assets.body import Body
from sago_ros.assets.model import Environment, build_model_files, write_model
from sago_ros.assets.obstacles import MAX_BOXES
from sago_ros.assets.support import find_support
from sago_ros.errors import OutputError, SettingsError
from sago_ros.geometry.similarity import Similarity
from sago_ros.scene.demo import (
    DemoObject,
    build_demo,
    compute_wood_colors,
    make_band_texture,
    make_cuboid,
    make_surface_of_revolution,
)

SCALE = 0.01  # the scene is in centimeters
ROTATION = Rotation.from_euler("xyz", (100, 20, 30), degrees=True)
TO_SCENE = Similarity.from_parts(ROTATION.as_matrix(), (30, 40, -50), 1 / SCALE)
BLOCK_SIZE = np.array([0.16, 0.08, 0.12])
POSITIONS = {"block": (0.2, 0, 0), "vase": (-0.2, 0.1, 0), "picture": (0, 0.38, 0.3)}
DENSITY = 800
MASS = DENSITY * BLOCK_SIZE.prod()
INERTIA = MASS / 12 * ((BLOCK_SIZE**2).sum() - BLOCK_SIZE**2)
MARKUP_NAME = "../<b a=\"1\">&amp; 'é' $(x)"


class CachedBody(Body):
    """Reuses its geometry for each format, and under another name."""

    def compute_mesh(self):
        return compute_geometry(self.gaussians)[0]

    def compute_convex_parts(self, padding, pad_base):
        return compute_geometry(self.gaussians)[1]


@cache
def compute_geometry(gaussians):
    (body,) = (each for each in build_environment().bodies if each.gaussians is gaussians)
    return Body.compute_mesh(body, 1000), Body.compute_convex_parts(body, max_parts=4)


@cache
def build_environment():
    red_below_blue = make_band_texture(lambda x, y, z: z / 0.0601, (1, 0, 0), (0, 0, 1))
    # The vase's underside is missing and its lower edge is uneven, as in a capture.
    wall = make_surface_of_revolution((0.02, 0.004), (0.05, 0.12), (0.02, 0.2), (0, 0.2))
    surfaces = {
        "block": make_cuboid(*BLOCK_SIZE),
        "vase": [lambda u, v: wall(u, v + (1 - v) * 0.02 * (1 + np.sin(2 * np.pi * u)))],
        "picture": make_cuboid(0.2, 0.03, 0.15),
    }
    demo = build_demo(
        [
            DemoObject("", make_cuboid(1, 0.8, 1)[4:5], compute_wood_colors, spacing=0.02),
            DemoObject("", make_cuboid(1, 0.8, 0.6)[3:4], compute_wood_colors, spacing=0.02),
            *(
                DemoObject(name, surfaces[name], red_below_blue, position, spacing=0.007)
                for name, position in POSITIONS.items()
            ),
        ]
    )
    scene, _ = transform_scene_and_camera(
        demo.scene, demo.camera, ROTATION, TO_SCENE.scale, TO_SCENE.translation
    )
    up = ROTATION.apply(UP)
    bodies = []
    for name in POSITIONS:
        indices = np.flatnonzero(demo.object_names == name)
        bodies.append(CachedBody(name, scene[indices], up, find_support(scene, indices, up)))
    static_indices = np.flatnonzero(demo.object_names == "")
    return Environment(bodies, scene, static_indices, up, placement=TO_SCENE.inverted())


@pytest.fixture
def block():
    return build_environment().bodies[0]


def assert_block_bounds(bounds):
    expected = BLOCK_SIZE * [(-0.5, -0.5, 0), (0.5, 0.5, 1)]
    np.testing.assert_allclose(bounds, expected, atol=0.006)
    assert bounds[0, 2] == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("suffix", [".obj", ".stl", ".GLB"])
def test_mesh_file_is_closed_upright_and_in_meters(block, tmp_path, suffix):
    (path,) = write_model(tmp_path / f"block{suffix}", block, SCALE)
    mesh = trimesh.load_mesh(path)
    assert mesh.is_volume
    assert_block_bounds(mesh.bounds)
    if suffix != ".stl":
        red, _, blue, _ = mesh.visual.vertex_colors[mesh.vertices[:, 2] > 0.1].mean(axis=0)
        assert blue > 5 * red


def test_mjcf_is_one_free_body_with_the_mass_of_its_density(block, tmp_path):
    path, *_ = write_model(tmp_path / "block.xml", block, SCALE, DENSITY)
    model = mujoco.MjModel.from_xml_path(str(path))
    body = model.body("block")
    assert list(model.jnt_type) == [mujoco.mjtJoint.mjJNT_FREE]
    assert set(model.geom_bodyid) == {body.id}
    assert body.mass == pytest.approx(MASS, rel=0.12)
    assert body.ipos == pytest.approx([0, 0, BLOCK_SIZE[2] / 2], abs=0.003)
    assert np.sort(body.inertia) == pytest.approx(np.sort(INERTIA), rel=0.2)


@pytest.mark.parametrize("index", [0, 1])
def test_dropped_object_stays_upright(tmp_path, index):
    path, *_ = write_model(tmp_path / "model.xml", build_environment().bodies[index], SCALE)
    assert drop_on_floor(path) < 1


def test_urdf_has_a_textured_visual_and_collision_geometry(block, tmp_path):
    path, *_ = write_model(tmp_path / "block.urdf", block, SCALE, DENSITY)
    urdf = yourdfpy.URDF.load(
        str(path), build_collision_scene_graph=True, load_collision_meshes=True
    )
    assert urdf.validate()
    assert np.diag(urdf.link_map["block"].inertial.inertia) == pytest.approx(INERTIA, rel=0.2)
    assert_block_bounds(urdf.collision_scene.bounds)
    (visual,) = urdf.scene.geometry.values()
    colors = visual.visual.to_color().vertex_colors
    assert_block_bounds(visual.bounds)
    assert (colors[visual.vertices[:, 2] > 0.08, :3].argmax(axis=1) == 2).all()
    assert (colors[visual.vertices[:, 2] < 0.04, :3].argmax(axis=1) == 0).all()


def test_sdf_has_mass_and_refers_to_its_mesh_files(block, tmp_path):
    path, *_ = write_model(tmp_path / "block.sdf", block, SCALE, DENSITY)
    (link,) = rod.Sdf.load(path).model.links()
    assert link.inertial.mass == pytest.approx(MASS, rel=0.12)
    assert np.diag(link.inertial.inertia.matrix()) == pytest.approx(INERTIA, rel=0.2)
    for elements in (link.visuals(), link.collisions()):
        meshes = [trimesh.load_mesh(tmp_path / each.geometry.mesh.uri) for each in elements]
        assert_block_bounds(trimesh.util.concatenate(meshes).bounds)


def test_objects_of_a_scene_stay_at_their_poses(tmp_path):
    path, *_ = write_model(tmp_path / "scene.xml", build_environment())
    model = mujoco.MjModel.from_xml_path(str(path))
    data = mujoco.MjData(model)
    assert model.body_geomnum[0] <= MAX_BOXES
    assert simulate_tilts(model).max() < MAX_TILT_DEGREES
    mujoco.mj_step(model, data, nstep=1000)
    for name, position in POSITIONS.items():
        assert data.body(name).xpos == pytest.approx(position, abs=0.01)
    for origin, direction, distance in [((0, -0.2, 1), -UP, 1), ((0.3, 0, 0.4), (0, 1.0, 0), 0.4)]:
        hit = mujoco.mj_ray(model, data, origin, direction, None, 1, -1, np.zeros(1, np.int32))
        assert hit == pytest.approx(distance, abs=0.02)


def test_urdf_and_sdf_of_a_scene_have_the_same_poses(tmp_path):
    environment = replace(build_environment(), placement=None)
    urdf = yourdfpy.URDF.load(str(write_model(tmp_path / "scene.urdf", environment, SCALE)[0]))
    world = rod.Sdf.load(write_model(tmp_path / "scene.sdf", environment, SCALE)[0]).world
    models = {model.name: model for model in world.models()}
    joints = {joint.child: joint for joint in urdf.robot.joints}
    assert [joint.type for joint in joints.values()] == ["floating", "floating", "fixed"]
    assert [model.static for model in models.values()] == [True, False, False, True]
    for name, joint in joints.items():
        np.testing.assert_allclose(joint.origin, models[name].pose.transform(), atol=1e-6)
        np.testing.assert_allclose(joint.origin[:3, 2], UP, atol=0.01)
    offset = joints["picture"].origin[:3, 3] - joints["block"].origin[:3, 3]
    assert offset[2] == pytest.approx(0.3, abs=0.01)


def test_scene_without_objects_is_static_geometry(tmp_path):
    (path,) = write_model(tmp_path / "scene.stl", replace(build_environment(), bodies=[]))
    np.testing.assert_allclose(
        trimesh.load_mesh(path).bounds, [(-0.5, -0.4, 0), (0.5, 0.4, 0.6)], atol=0.07
    )


def test_names_stay_text_in_xml_and_in_paths(block, tmp_path):
    body = replace(block, name=MARKUP_NAME)
    readers = {
        ".xml": lambda path: mujoco.MjModel.from_xml_path(str(path)).body(1).name,
        ".urdf": lambda path: yourdfpy.URDF.load(str(path)).robot.links[0].name,
        ".sdf": lambda path: rod.Sdf.load(path).model.name,
        ".glb": lambda path: next(iter(trimesh.load_scene(path).geometry)),
    }
    for suffix, read_name in readers.items():
        paths = write_model(tmp_path / "output" / f"a & b{suffix}", body, SCALE)
        assert read_name(paths[0]) == MARKUP_NAME
        assert all(tmp_path / "output" in path.resolve().parents for path in paths)


def test_reserved_names_are_numbered(tmp_path):
    environment = build_environment()
    names = ("world", "scene", "Scene\uffff")
    bodies = [
        replace(body, name=name) for body, name in zip(environment.bodies, names, strict=True)
    ]
    path, *_ = write_model(tmp_path / "scene.xml", replace(environment, bodies=bodies))
    model = mujoco.MjModel.from_xml_path(str(path))
    assert [model.body(index).name for index in (1, 2, 3)] == ["world_2", "scene_2", "Scene\ufffd"]


def test_existing_mesh_file_is_not_overwritten_unasked(block, tmp_path):
    path, visual_path, *other_paths = write_model(tmp_path / "block.xml", block, SCALE)
    for each in (path, *other_paths):
        each.unlink()
    visual_path.write_text("edited")
    with pytest.raises(OutputError, match="already exists"):
        write_model(path, block, SCALE)
    assert [each for each in tmp_path.rglob("*") if each.is_file()] == [visual_path]
    assert visual_path.read_text() == "edited"
    write_model(path, block, SCALE, overwrite=True)
    assert visual_path.read_text() != "edited"


def test_failed_write_leaves_no_file(block, tmp_path, monkeypatch):
    results = iter([None] * 4)  # two files, each with its directory

    def fail_after_two_files(_descriptor):
        if next(results, True):
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail_after_two_files)
    with pytest.raises(OutputError, match="No space"):
        write_model(tmp_path / "block.xml", block, SCALE)
    assert not any(each.is_file() for each in tmp_path.rglob("*"))


@pytest.mark.parametrize(
    ("parameter", "value"),
    [
        *(("scale", value) for value in (0, -1, np.nan, "1", 1e-9, 1e9)),
        *(("density", value) for value in (0, np.inf, None)),
        ("padding", -0.1),
    ],
)
def test_invalid_number_is_refused(block, parameter, value):
    with pytest.raises(SettingsError, match=parameter):
        build_model_files("block.xml", block, **{parameter: value})


def test_unknown_suffix_is_refused(block, tmp_path):
    with pytest.raises(OutputError, match=r"\.urdf"):
        write_model(tmp_path / "block.usd", block)
