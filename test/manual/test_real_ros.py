"""These need a full ROS 2, moveit_msgs and py_trees: `python -m pytest test/manual/*.py`."""

import os
import re
import signal
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from builtin_interfaces.msg import Time
from harness import RosTestHarness, get_result_mask, make_transform
from helpers import compute_iou
from sago_msgs.action import Segment
from sensor_msgs.msg import CameraInfo
from std_msgs.msg import Header
from tf2_ros import StaticTransformBroadcaster, TransformBroadcaster

from sago_ros.geometry.camera import make_pose
from sago_ros.nodes.camera_info import camera_to_message
from sago_ros.nodes.convert import from_xyz, to_xyz
from sago_ros.nodes.demo_client import make_goal

EXAMPLES = Path(__file__).parents[2] / "examples"
LAUNCH = "ros2", "launch", "sago_ros", "segment.launch.py"
BASE = make_pose([[0, -1, 0], [1, 0, 0], [0, 0, 1]], (1, 2, 0))  # in the map


@pytest.fixture(scope="module")
def robot(tmp_path_factory, demo):
    with RosTestHarness(tmp_path_factory.mktemp("launch")) as harness:
        harness.launch = harness.start(*LAUNCH)
        wrist = np.linalg.inv(BASE) @ demo.camera.camera_to_world
        harness.static = StaticTransformBroadcaster(harness.node)
        harness.static.sendTransform(
            [
                make_transform(Header(frame_id="map"), "base_link", BASE),
                make_transform(Header(frame_id="base_link"), "wrist", wrist),
            ]
        )
        harness.wait_for_action()
        yield harness
        if harness.launch.poll() is None:
            harness.launch.send_signal(signal.SIGINT)
            harness.launch.wait(15)


def to_base_frame(point):
    return (np.linalg.inv(BASE) @ [*point, 1])[:3]


def run_example(robot, name, *arguments):
    process = robot.start(sys.executable, EXAMPLES / name, *map(str, arguments))
    robot.wait_until(lambda: process.poll() is not None)
    assert process.returncode == 0, robot.output
    return robot.output


def test_moving_camera_is_looked_up_at_its_stamp(robot, demo):
    broadcaster = TransformBroadcaster(robot.node)
    pose = np.linalg.inv(BASE) @ demo.camera.camera_to_world
    robot.wait_until(lambda: broadcaster.pub_tf.get_subscription_count())
    goal = make_goal(demo.camera, demo.make_box_prompt("mug"), "", result_frame="base_link")
    goal.camera_info.header = Header(frame_id="camera", stamp=Time(sec=102))
    handle = robot.send_goal(goal)  # before its transform has come
    for second, offset in ((100, -1), (104, 1)):
        header = Header(frame_id="base_link", stamp=Time(sec=second))
        broadcaster.sendTransform(
            make_transform(header, "camera", make_pose(pose[:3, :3], pose[:3, 3] + offset))
        )
    result = robot.wait_for_future(handle.get_result_async()).result
    truth = demo.object_names == "mug"
    assert compute_iou(get_result_mask(result, demo.scene), truth) > 0.95
    assert (result.shape.header.frame_id, result.shape.header.stamp.sec) == ("base_link", 102)
    assert from_xyz(result.centroid.point) == pytest.approx(
        to_base_frame(demo.scene.means[truth].mean(0)), abs=0.003
    )

    for header, cause in (
        (Header(frame_id="camera", stamp=Time(sec=5)), "extrapolation"),
        (Header(frame_id="nowhere"), "does not exist"),
    ):
        goal.camera_info.header = header
        result = robot.send_goal_and_wait(goal)
        assert (result.error_code, cause in result.error_msg) == (Segment.Result.TF_ERROR, True)


def test_pose_and_point_in_another_frame(robot, demo):
    camera = replace(demo.camera, camera_to_world=np.linalg.inv(BASE) @ demo.camera.camera_to_world)
    truth = demo.object_names == "can"
    by_point = Segment.Goal()
    by_point.point.header.frame_id = "base_link"
    by_point.point.point = to_xyz(to_base_frame(demo.scene.means[truth][2000]))
    for goal in (make_goal(camera, demo.make_box_prompt("can"), "base_link"), by_point):
        assert (
            compute_iou(get_result_mask(robot.send_goal_and_wait(goal), demo.scene), truth) > 0.95
        )


def test_wrist_camera_example(robot, demo):
    info = camera_to_message(demo.camera)
    publisher = robot.node.create_publisher(CameraInfo, "camera_info", 1)
    info.header.frame_id = "wrist"
    robot.node.create_timer(0.1, lambda: publisher.publish(info))
    center = demo.scene.means[demo.object_names == "ball"].mean(axis=0)
    output = run_example(robot, "wrist_camera.py", *demo.camera.project(center[None])[0][0])
    found = np.array(re.search("In base_link: (.*)", output)[1].split(), float)
    assert found == pytest.approx(to_base_frame(center), abs=0.004)


def test_collision_object_example(robot, demo):
    from moveit_msgs.msg import CollisionObject

    added = []
    means = demo.scene.means[demo.object_names == "ball"]
    robot.node.create_subscription(CollisionObject, "/collision_object", added.append, 1)
    run_example(robot, "collision_object.py", "ball", *means[means[:, 2].argmax()])
    robot.wait_until(lambda: added)
    assert from_xyz(added[0].pose.position) == pytest.approx(means.mean(axis=0), abs=0.004)
    radii = [np.linalg.norm(from_xyz(vertex)) for vertex in added[0].meshes[0].vertices]
    assert radii == pytest.approx([np.ptp(means[:, 0]) / 2] * len(radii), abs=0.005)


def test_other_examples(robot):
    assert "Gaussians, from" in run_example(robot, "segment_client.py")
    assert "SUCCESS result-" in run_example(robot, "behaviour_tree_leaf.py", "a mug")
    assert "FAILURE look from elsewhere" in run_example(
        robot, "behaviour_tree_leaf.py", "a bicycle"
    )


def test_launch_restarts_a_crashed_node_and_ends_on_a_signal(robot, demo):
    os.kill(
        int(re.search(r"\[mff-\d\]: process started with pid \[(\d+)", robot.output)[1]),
        signal.SIGKILL,
    )
    robot.wait_until(lambda: robot.output.count("mff]: Ready") == 2)
    assert robot.send_goal_and_wait(make_goal(demo.camera, demo.make_box_prompt("mug"))).indices
    robot.launch.send_signal(signal.SIGINT)
    assert robot.launch.wait(15) == 0
    assert "Traceback" not in robot.output


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("scene:=absent.ply", "Cannot read absent.ply"),
        ("params_file:=bad.yaml", "Parameter scale of map_server"),
        ("params_file:=missed.yaml", "does not match the node /other/map_server"),
        ("params_file:=absent.yaml", "no parameter file"),
    ],
)
def test_invalid_launch_fails_once(tmp_path, argument, cause):
    (tmp_path / "bad.yaml").write_text("/**/map_server:\n  ros__parameters:\n    scale: -1.0\n")
    (tmp_path / "missed.yaml").write_text("map_server:\n  ros__parameters:\n    scale: 2.0\n")
    with RosTestHarness(tmp_path) as harness:
        assert (
            harness.start(*LAUNCH, argument, "namespace:=other", "use_sim_time:=true").wait(60) == 1
        )
        assert (harness.output.count(cause), "Traceback" in harness.output) == (1, False)
