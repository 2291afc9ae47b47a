"""`refine_placement`, and `sago align --depth`."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation
from tabletop import build_tabletop, capture_images, keep_objects

from sago_ros import Camera, save_camera, save_scene
from sago_ros.errors import DepthError, SceneMismatchError, SettingsError
from sago_ros.geometry.similarity import Similarity
from sago_ros.registration import refine_placement
from sago_ros.registration.files import read_placement

PLACEMENT = Similarity.from_parts(Rotation.from_rotvec((0, 0, 0.7)).as_matrix(), (1, -2, 0.4), 2.5)
ERROR = Similarity.from_parts(
    Rotation.from_rotvec((0.04, -0.05, 0.1)).as_matrix(), (0.05, -0.04, 0.03), 1.12
)
CORNERS = np.array([(-0.65, -0.45, 0), (0.65, -0.45, 0), (0.65, 0.45, 0), (-0.65, 0.45, 0)])
DEPTH_OPTIONS = ("--scene", "scene.ply", "--depth", "depth.png", "--depth-camera", "camera.json")
INITIAL = "/**/map_server:\n  ros__parameters:\n    frame: base\n"


def capture_in_robot_frame(camera):
    depth, _ = capture_images(keep_objects(()), camera)
    return PLACEMENT.transform_camera(camera), depth * PLACEMENT.scale


def assert_placement_close(placement):
    errors = placement.transform_points(CORNERS) - PLACEMENT.transform_points(CORNERS)
    assert np.abs(errors).max() < 0.015


@pytest.fixture
def input_files(sago):
    demo = build_tabletop()
    camera, depth = capture_in_robot_frame(demo.camera)
    save_scene(demo.scene, "scene.ply")
    save_camera(camera, "camera.json")
    Image.fromarray((1000 * depth).round().astype(np.uint16)).save("depth.png")


def test_a_rough_placement_is_refined_with_its_scale():
    demo = build_tabletop()
    fit = refine_placement(demo.scene, *capture_in_robot_frame(demo.camera), PLACEMENT @ ERROR)
    assert_placement_close(fit.placement)
    assert fit.inlier_fraction > 0.9


def test_a_single_plane_is_refused():
    camera = Camera.from_look_at((0.1, -0.4, 0.3), (0.1, -0.3, 0), (0, 0, 1), 30, 160, 100)
    with pytest.raises(DepthError, match="do not determine"):
        refine_placement(build_tabletop().scene, *capture_in_robot_frame(camera), PLACEMENT)


def test_depth_of_another_scene_is_refused():
    demo = build_tabletop()
    depth = np.random.default_rng(0).uniform(1, 3, (10, 16)).repeat(10, 0).repeat(10, 1)
    with pytest.raises(SceneMismatchError):
        refine_placement(demo.scene, demo.camera, depth, np.eye(4))


@pytest.mark.parametrize(
    "placement", [np.eye(3), np.diag([1, 1, -1, 1]), np.diag([1, 2, 1, 1]), np.zeros((4, 4)), "x"]
)
def test_an_invalid_placement_is_refused(placement):
    demo = build_tabletop()
    with pytest.raises(SettingsError, match="placement"):
        refine_placement(demo.scene, demo.camera, np.ones((250, 400)), placement)


def test_align_refines_rough_matches(sago, input_files):
    rough = PLACEMENT.transform_points(CORNERS) + np.random.default_rng(0).normal(0, 0.06, (4, 3))
    np.savetxt("corners.txt", np.hstack([CORNERS, rough]))
    assert sago("align", "corners.txt", "--up", "z")[0] == 1
    exit_code, stdout, stderr = sago("align", "corners.txt", "--up", "z", *DEPTH_OPTIONS, "--json")
    assert exit_code == 0, stderr
    assert json.loads(stdout)["depth_inlier_fraction"] > 0.9
    assert_placement_close(read_placement(Path("placement.yaml"))[0])


def test_align_refines_a_parameter_file_and_keeps_its_frame(sago, input_files):
    values = "    position: [1.1, -2, 0.3]\n    orientation: [0, 0, 0.3, 0.954]\n    scale: 2.3\n"
    Path("rough.yaml").write_text(INITIAL + values)
    exit_code, _, stderr = sago("align", "--initial", "rough.yaml", *DEPTH_OPTIONS)
    assert exit_code == 0, stderr
    placement, frame = read_placement(Path("placement.yaml"))
    assert_placement_close(placement)
    assert frame == "base"


@pytest.mark.parametrize(
    ("content", "arguments", "cause"),
    [
        (INITIAL, DEPTH_OPTIONS, "must have one section"),
        ("[", DEPTH_OPTIONS, "Cannot read"),
        (INITIAL + "    scale: -1", DEPTH_OPTIONS, "positive"),
        (INITIAL + "    position: [1, .nan, 2]", DEPTH_OPTIONS, "3 finite numbers"),
        (INITIAL + "    scale: 2", DEPTH_OPTIONS, "one channel"),
        (INITIAL + "    scale: 2", (*DEPTH_OPTIONS, "--depth", "rough.yaml"), "Cannot read"),
        (INITIAL + "    scale: 2", (*DEPTH_OPTIONS, "--depth-unit", 0), "positive"),
        (INITIAL + "    scale: 2", DEPTH_OPTIONS[:4], "--depth-camera"),
        (INITIAL + "    scale: 2", (), "require --depth"),
    ],
)
def test_align_refuses_bad_input(content, arguments, cause, sago):
    Path("rough.yaml").write_text(content)
    Image.new("L", (8, 5)).save("depth.png")
    exit_code, _, stderr = sago("align", "--initial", "rough.yaml", *arguments)
    assert exit_code != 0
    assert cause in stderr
    assert not Path("placement.yaml").exists()
