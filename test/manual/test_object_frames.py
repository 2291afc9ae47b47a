"""These need tf2_ros and vision_msgs."""

import numpy as np
import pytest
from geometry_msgs.msg import Vector3
from harness import RosTestHarness, make_transform
from placed_demo import (
    PLACEMENT_ARGUMENTS,
    get_object,
    make_pose_message,
    make_region,
    read_pose,
    write_placed_demo,
)
from rclpy.time import Time
from sago_msgs.srv import FindPutDownPoses, LocateObjects
from std_msgs.msg import Header
from tf2_ros import Buffer, StaticTransformBroadcaster, TransformBroadcaster, TransformListener
from vision_msgs.msg import Detection3DArray

from sago_ros import View, make_renderer
from sago_ros.geometry.camera import make_pose
from sago_ros.nodes.base import LATCHED
from sago_ros.nodes.camera_info import camera_to_message
from sago_ros.nodes.convert import from_xyz, image_to_message

BASE = make_pose([[0, -1, 0], [1, 0, 0], [0, 0, 1]], (1, 2, 0))  # in the map


@pytest.fixture(scope="module")
def robot(tmp_path_factory, demo):
    with RosTestHarness(directory := tmp_path_factory.mktemp("frames")) as harness:
        path = write_placed_demo(demo, directory / "scene.ply", ("mug", "can"))
        harness.start_node("map_server", *PLACEMENT_ARGUMENTS, "-p", f"scene:={path}")
        wrist = np.linalg.inv(BASE) @ demo.camera.camera_to_world
        harness.static = StaticTransformBroadcaster(harness.node)
        harness.static.sendTransform(
            [
                make_transform(Header(frame_id="map"), "base_link", BASE),
                make_transform(Header(frame_id="base_link"), "wrist", wrist),
            ]
        )
        yield harness


def test_locating_and_regions_use_tf(robot, demo):
    view = View(demo.camera, np.flatnonzero(demo.object_names != "can"))
    (image,) = make_renderer(demo.scene, "cpu").render([view])
    robot.edit("list")
    info = camera_to_message(demo.camera)
    info.header = Header(frame_id="wrist", stamp=robot.node.get_clock().now().to_msg())
    depth = image_to_message(info.header, image.depth, "32FC1")
    response = robot.call(LocateObjects, "/sago/locate_objects", camera_info=info, depth=depth)
    assert [each.state for each in response.objects] == ["present", "missing"], response.error_msg

    region = make_region((-2.4, 0.4, -0.1), (-2.2, 0.6, 0.3), "base_link")
    response = robot.call(FindPutDownPoses, "/sago/find_put_down_poses", name="can", region=region)
    assert from_xyz(response.poses[0].pose.position) == pytest.approx([0.5, -0.3, 0.055], abs=0.07)


def test_an_attached_object_moves_with_the_gripper_on_tf(robot):
    buffer = Buffer()
    listener = TransformListener(buffer, robot.node)
    broadcaster = TransformBroadcaster(robot.node)

    def move_gripper(pose):
        stamp = robot.node.get_clock().now().to_msg()
        broadcaster.sendTransform(
            make_transform(Header(frame_id="base_link", stamp=stamp), "hand", pose)
        )

    def get_position(frame):
        if not buffer.can_transform("map", frame, Time()):
            return None
        return from_xyz(buffer.lookup_transform("map", frame, Time()).transform.translation)

    start = read_pose(get_object(robot.edit("list"), "mug").pose)
    gripper = np.linalg.inv(BASE) @ make_pose(np.diag([1.0, -1, -1]), (0, 0, 0.2))
    timer = robot.node.create_timer(0.05, lambda: move_gripper(gripper))
    robot.wait_until(lambda: get_position("hand") is not None)
    assert get_object(robot.edit("attach", "mug", frame_id="hand"), "mug").attached_to == "hand"
    gripper[0, 3] -= 0.3  # along the map's y
    expected = start[:3, 3] + (0, -0.3, 0)
    robot.wait_until(lambda: get_position("sago/objects/mug") == pytest.approx(expected), 20)
    mug = get_object(robot.edit("detach", "mug"), "mug")
    assert from_xyz(mug.pose.pose.position) == pytest.approx(expected)

    in_base = make_pose_message(np.linalg.inv(BASE) @ start, "base_link")
    mug = get_object(robot.edit("set_pose", "mug", pose=in_base), "mug")
    assert read_pose(mug.pose) == pytest.approx(start, abs=1e-9)
    robot.node.destroy_timer(timer)
    listener.unregister()


def test_detections_equal_the_object_list(robot):
    objects = robot.edit("move", "can", offset=Vector3(x=0.1)).objects
    message = robot.receive(Detection3DArray, "/sago/detections", LATCHED)
    assert message.header.frame_id == "map"
    for detection, each in zip(message.detections, objects, strict=True):
        (result,) = detection.results
        assert (detection.id, result.hypothesis.score) == (each.name, 0.75)
        assert (result.pose.pose, detection.bbox.size) == (each.pose.pose, each.shape.box_size)
