from dataclasses import replace

import numpy as np
import pytest
from helpers import make_selection, transform_scene_and_camera
from scipy.spatial.transform import Rotation
from tabletop import NAMES, build_tabletop, capture_images, keep_objects, move_object

from sago_ros import Objects, View
from sago_ros.errors import DepthError, SceneMismatchError
from sago_ros.geometry.camera import make_pose
from sago_ros.interfaces import GaussianSelection
from sago_ros.registration import locate_objects
from sago_ros.registration.model import MAX_COARSE_GAUSSIANS, ObjectModel
from sago_ros.scene.demo import build_demo, build_tabletop_objects

CAMERA_ERROR = make_pose(Rotation.from_rotvec((0.005, -0.006, 0.004)).as_matrix(), (0.005,) * 3)


@pytest.fixture(scope="module")
def objects():
    return keep_objects()


@pytest.fixture
def world():
    return keep_objects()


@pytest.fixture
def camera():
    return build_tabletop().camera


def locate(objects, camera, depth, color=None):
    reported = replace(camera, camera_to_world=camera.camera_to_world @ CAMERA_ERROR)
    return locate_objects(objects, reported, depth, color)


def list_changes(statuses):
    return {name: status.state for name, status in statuses.items() if status.state != "present"}


def assert_pose_close(pose, expected, max_degrees=3.0, max_distance=0.005):
    error = np.linalg.solve(expected, pose)
    assert np.linalg.norm(error[:3, 3]) < max_distance
    assert np.degrees(Rotation.from_matrix(error[:3, :3]).magnitude()) <= max_degrees


def test_unmoved_objects_are_present_despite_a_camera_error(objects, camera):
    statuses = locate(objects, camera, *capture_images(objects, camera))
    assert list(statuses) == list(NAMES)
    assert (list_changes(statuses), statuses.obstacles, statuses.moved_poses) == ({}, (), {})
    for name, status in statuses.items():
        assert status.score > 0.9
        assert np.array_equal(status.pose, objects.get_pose(name))


def test_moved_and_missing_objects_are_reported_and_nothing_changes(objects, world, camera):
    move_object(world, "mug", (0.15, -0.2, 0), yaw_degrees=-150)
    move_object(world, "carton", (-0.02, 0.05, 0), yaw_degrees=-35)
    world.remove("can")
    history = objects.history
    statuses = locate(objects, camera, capture_images(world, camera)[0])
    assert list_changes(statuses) == {"mug": "moved", "carton": "moved", "can": "missing"}
    assert_pose_close(statuses["mug"].pose, world.get_pose("mug"), max_degrees=5)
    assert_pose_close(statuses["carton"].pose, world.get_pose("carton"))
    assert not statuses.obstacles
    assert objects.history is history


def test_a_dense_object_is_opaque_in_a_coarse_render(camera):
    carton = next(each for each in build_tabletop_objects() if each.name == "carton")
    demo = build_demo([replace(carton, spacing=carton.spacing / 4)])
    objects = Objects(demo.scene, "cpu")
    objects.keep(make_selection(demo.object_names == "carton"), "carton")
    model = ObjectModel.from_object(objects, "carton")
    assert len(model.indices) > 8 * MAX_COARSE_GAUSSIANS
    camera = camera.fitted(1280)
    expected = objects.renderer.render([View(camera, model.indices)])[0]
    actual = model.render_coarse([camera])[0]
    errors = np.abs(actual.depth - expected.depth)[expected.alpha > 0.99]
    assert np.median(errors) < 0.02 * model.size


def test_objects_that_move_together_are_not_a_camera_error(objects, world, camera):
    for name in NAMES:
        move_object(world, name, (0.06, 0, 0))
    statuses = locate(objects, camera, capture_images(world, camera)[0])
    assert list(statuses.moved_poses) == list(NAMES)


def test_applied_moves_make_the_objects_present(world, camera):
    objects = keep_objects()
    move_object(world, "book", (0.05, -0.3, 0), yaw_degrees=50)
    depth, _ = capture_images(world, camera)
    objects.set_poses(locate(objects, camera, depth).moved_poses)
    assert_pose_close(objects.get_pose("book"), world.get_pose("book"))
    assert not list_changes(locate(objects, camera, depth))


@pytest.mark.parametrize("seed", range(2))
def test_a_move_is_found_in_any_unit_and_orientation(seed, camera):
    rng = np.random.default_rng(seed)
    demo = build_tabletop()
    rotation = Rotation.random(random_state=rng)
    scale = 10 ** rng.uniform(-2, 3)
    scene, camera = transform_scene_and_camera(demo.scene, camera, rotation, scale, scale * 5)
    indices = np.flatnonzero(demo.object_names == "carton")
    objects, world = Objects(scene, "cpu"), Objects(scene, "cpu")
    for each in (objects, world):
        each.keep(GaussianSelection(indices, indices, rotation.apply([0, 0, 1])), "carton")
    world.move("carton", scale * rotation.apply([0.25, -0.4, 0]))
    status = locate_objects(objects, camera, capture_images(world, camera)[0])["carton"]
    assert status.state == "moved"
    assert_pose_close(status.pose, world.get_pose("carton"), max_distance=0.005 * scale)


def test_an_object_is_found_on_another_support(objects, world, camera):
    offset = world.compute_center("book") - world.compute_center("can")
    move_object(world, "can", (*offset[:2], 0.031))
    status = locate(objects, camera, capture_images(world, camera)[0])["can"]
    assert status.state == "moved"
    assert_pose_close(status.pose, world.get_pose("can"), max_degrees=180)


def test_color_shows_the_rotation_of_a_symmetric_object(objects, world, camera):
    move_object(world, "ball", (0, 0, 0), yaw_degrees=50)
    depth, color = capture_images(world, camera)
    assert not list_changes(locate(objects, camera, depth))
    statuses = locate(objects, camera, depth, (0.8 * color).astype(np.uint8))
    assert list_changes(statuses) == {"ball": "moved"}
    axis = np.linalg.solve(world.get_pose("ball"), statuses["ball"].pose)[:3, 0]
    assert abs(axis[0]) > np.cos(np.radians(5))  # its texture repeats after half a revolution


def test_a_new_object_is_an_obstacle(objects, world, camera):
    world.duplicate("can", "second can")
    move_object(world, "second can", (-0.15, -0.25, 0))
    statuses = locate(objects, camera, capture_images(world, camera)[0])
    assert not list_changes(statuses)
    (obstacle,) = statuses.obstacles
    assert obstacle.box.center == pytest.approx(world.compute_center("second can"), abs=0.02)
    assert obstacle.box.contains(obstacle.points).all()


@pytest.mark.parametrize("occluder_depth", [0.3, 0.0, np.nan])
def test_an_occluded_or_unmeasured_object_is_not_visible(occluder_depth, objects, camera):
    depth, _ = capture_images(objects, camera)
    x0, y0, x1, y1 = map(int, build_tabletop().make_box_prompt("can").box)
    depth[y0:y1, x0:x1] = occluder_depth
    statuses = locate(objects, camera, depth)
    assert list_changes(statuses) == {"can": "not_visible"}
    assert len(statuses.obstacles) == (occluder_depth > 0)


def test_an_object_outside_the_image_is_not_visible_until_it_moves_in(objects, world, camera):
    camera = camera.cropped((0, 0, 290, 250))
    assert locate(objects, camera, capture_images(world, camera)[0])["can"].state == "not_visible"
    move_object(world, "can", (-0.25, -0.25, 0))
    statuses = locate(objects, camera, capture_images(world, camera)[0])
    assert list_changes(statuses) == {"can": "moved"}


def test_an_attached_object_is_not_visible(world, camera):
    objects = keep_objects()
    objects.attach("mug", "gripper", np.eye(4))
    world.remove("mug")
    statuses = locate(objects, camera, capture_images(world, camera)[0])
    assert list_changes(statuses) == {"mug": "not_visible"}


def test_distortion_and_a_large_image_are_supported(objects, world, camera):
    camera = replace(camera, distortion=(-0.15, 0.02))
    move_object(world, "carton", (-0.08, 0.08, 0), yaw_degrees=20)
    depth, _ = capture_images(world, camera)
    statuses = locate(objects, camera, depth.repeat(3, axis=0).repeat(3, axis=1))
    assert list_changes(statuses) == {"carton": "moved"}
    assert_pose_close(statuses["carton"].pose, world.get_pose("carton"))


def test_a_scene_without_kept_objects_has_no_statuses(objects, camera):
    assert locate(keep_objects(()), camera, capture_images(objects, camera)[0]) == {}


@pytest.mark.parametrize("factor", [1000, 0.5])
def test_depth_in_another_unit_is_refused(factor, objects, camera):
    with pytest.raises(SceneMismatchError, match="unit"):
        locate(objects, camera, factor * capture_images(objects, camera)[0])


@pytest.mark.parametrize(
    ("depth", "color"),
    [
        (np.zeros((250, 400)), None),
        (np.ones((400, 250)), None),
        (np.ones((250, 400, 3)), None),
        ([[1.0], [1.0, 2.0]], None),
        ("depth.png", None),
        (None, None),
        (np.ones((250, 400)), np.ones((250, 400, 3))),
        (np.ones((250, 400)), np.ones((250, 400), np.uint8)),
        (np.ones((250, 400)), np.ones((400, 400, 3), np.uint8)),
    ],
)
def test_an_unusable_image_is_refused(depth, color, objects, camera):
    with pytest.raises(DepthError):
        locate(objects, camera, depth, color)
