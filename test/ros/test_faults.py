"""Real processes that are killed, frozen or sent bad goals. Time limits have a factor of five."""

import os
import signal
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from geometry_msgs.msg import Point, Vector3
from harness import CONFIG, RosTestHarness, get_result_mask
from helpers import compute_iou, make_selection
from rclpy.action import ActionClient
from sago_msgs.action import Segment
from sago_msgs.srv import DescribeScene, Export, RecordResults

from sago_ros.nodes import NODES
from sago_ros.nodes.demo_client import make_goal
from sago_ros.nodes.rpc import messages

Result = Segment.Result
SILENCE = 5
WORKERS = NODES[:-1]
OUT_OF_MEMORY_ONCE = """
import torch
from sago_ros.nodes import run_sam2_tracker
from sago_ros.tracking.sam2 import Sam2Tracker

original = Sam2Tracker.predict_masks

def predict_masks(tracker, views, images, previous):
    if images[0].any():  # and so it is not the warm-up
        Sam2Tracker.predict_masks = original
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
    return original(tracker, views, images, previous)

Sam2Tracker.predict_masks = predict_masks
run_sam2_tracker()
"""


@pytest.fixture(scope="module")
def running_nodes(tmp_path_factory, demo_files):
    with RosTestHarness(tmp_path_factory.mktemp("faults")) as harness:
        yield harness.start_nodes(demo_files[0])


@contextmanager
def assert_completes_within(seconds):
    start = time.monotonic()
    yield
    assert time.monotonic() - start < 5 * seconds


def assert_goal_succeeds(running_nodes, demo):
    result = running_nodes.send_goal_and_wait(make_goal(demo.camera, demo.make_box_prompt("mug")))
    assert compute_iou(get_result_mask(result, demo.scene), demo.object_names == "mug") > 0.95
    return result


def test_a_goal_and_a_cancel_are_acknowledged_while_busy(running_nodes, goal, demo):
    goal.method = "paper"
    handle, feedback = running_nodes.start_goal(goal)
    with assert_completes_within(0.2):
        assert running_nodes.send_goal_and_wait(goal).error_code == Result.BUSY
    with assert_completes_within(0.2):
        assert running_nodes.wait_for_future(handle.cancel_goal_async()).goals_canceling
    views = feedback[-1].view
    assert (
        running_nodes.wait_for_future(handle.get_result_async()).result.error_code
        == Result.CANCELLED
    )
    assert feedback[-1].view <= views + 1
    assert_goal_succeeds(running_nodes, demo)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
@pytest.mark.parametrize("name", WORKERS)
def test_a_lost_worker_is_named_and_can_come_back(running_nodes, goal, demo, name, fault):
    handle, _ = running_nodes.start_goal(goal)
    running_nodes.nodes[name].send_signal(fault)
    try:
        with assert_completes_within(SILENCE + 1):
            result = running_nodes.wait_for_future(handle.get_result_async()).result
    finally:
        running_nodes.nodes[name].send_signal(signal.SIGCONT)
        if fault == signal.SIGKILL:
            running_nodes.restart(name)
    assert (result.error_code, len(result.indices)) == (Result.WORKER_FAILED, 0)
    assert result.error_msg.startswith(name)
    assert "XMLPARSER" not in running_nodes.output  # Fast DDS would go on without the profile
    assert_goal_succeeds(running_nodes, demo)


def test_a_restarted_map_has_its_objects_and_a_new_revision(running_nodes, goal, demo):
    goal.keep_as = "mug"
    before = running_nodes.send_goal_and_wait(goal)
    (moved,) = running_nodes.edit("move", "mug", offset=Vector3(z=1.0)).objects
    handle, _ = running_nodes.start_goal(make_goal(demo.camera, demo.make_box_prompt("ball")))
    running_nodes.nodes["mff"].send_signal(signal.SIGSTOP)  # so that the goal cannot end first
    running_nodes.nodes["map_server"].terminate()
    running_nodes.nodes["map_server"].wait()
    running_nodes.nodes["mff"].send_signal(signal.SIGCONT)
    running_nodes.restart("map_server")
    assert (
        running_nodes.wait_for_future(handle.get_result_async()).result.error_code
        == Result.WORKER_FAILED
    )
    (back,) = running_nodes.edit("list").objects
    assert (back.name, back.shape.box_pose) == ("mug", moved.shape.box_pose)
    assert (
        running_nodes.edit("keep", "old", result_id=before.id).error_code == Result.INVALID_OBJECT
    )
    assert [running_nodes.edit("undo").error_code for _ in range(2)] == [0, 0]
    assert assert_goal_succeeds(running_nodes, demo).revision != before.revision


def test_a_keep_that_the_client_was_told_had_failed_is_reverted(running_nodes, demo):
    revision = running_nodes.call(DescribeScene, "/sago/map_server/_describe_scene").revision
    context = messages.encode_context(messages.RequestContext("timed out", revision))
    record = partial(
        running_nodes.call, RecordResults, "/sago/map_server/_record_results", context=context
    )
    results = [messages.encode_selection(make_selection(demo.object_names == "mug"))]
    response = record(
        results=results, name="late", if_taken="refuse", shape_transform=np.eye(4).ravel()
    )
    assert response.matches[0].name == "late"
    record(revert=True)
    assert not running_nodes.edit("list").objects


def test_twenty_goals_from_four_clients_with_edits_between(running_nodes, demo):
    names = ("mug", "ball", "carton", "bottle")
    responses = []
    running_nodes.send_goal_and_wait(
        make_goal(demo.camera, demo.make_box_prompt("can"), keep_as="can")
    )
    clients = [ActionClient(running_nodes.node, Segment, "/sago/segment") for _ in names]
    running_nodes.wait_until(lambda: all(client.server_is_ready() for client in clients))
    for round_index in range(5):
        order = np.roll(range(4), round_index)
        sent = [
            clients[n].send_goal_async(make_goal(demo.camera, demo.make_box_prompt(names[n])))
            for n in order
        ]
        handles = [running_nodes.wait_for_future(future) for future in sent]
        if round_index % 2:
            time.sleep(0.2)
            assert not running_nodes.edit("rotate", "can", degrees=30.0).error_code
        results = [
            running_nodes.wait_for_future(handle.get_result_async()).result for handle in handles
        ]
        responses += zip(order, results, strict=True)
    for index, result in responses:
        if result.error_code:
            assert result.error_code in (Result.BUSY, Result.SCENE_CHANGED)
            assert (bool(result.error_msg), len(result.indices)) == (True, 0)
        else:
            assert (
                compute_iou(get_result_mask(result, demo.scene), demo.object_names == names[index])
                > 0.85
            )
    assert sum(not result.error_code for _, result in responses) >= 3
    for client in clients:
        client.destroy()


def test_oversized_goals_are_refused_quickly(running_nodes, demo):
    nans, huge, many = (make_goal(demo.camera, demo.make_box_prompt("mug")) for _ in range(3))
    nans.camera_info.k = [np.nan] * 9
    nans.prompt.box = [np.nan] * 4
    nans.camera_pose.pose.position = Point(x=np.nan, y=np.nan, z=np.nan)
    huge.camera_info.width = huge.camera_info.height = 2**32 - 1
    many.prompt.points = [Point()] * 1_000_000
    for goal, code, seconds in [
        (nans, Result.INVALID_CAMERA, 0.2),
        (huge, Result.INVALID_CAMERA, 0.2),
        (many, Result.INVALID_PROMPT, 6),  # nearly all of which rclpy takes to carry them
    ]:
        with assert_completes_within(seconds):
            assert running_nodes.send_goal_and_wait(goal).error_code == code
    assert_goal_succeeds(running_nodes, demo)


def test_running_out_of_memory_ends_the_goal_and_not_the_node(running_nodes, goal, demo):
    running_nodes.nodes["sam2_tracker"].terminate()
    running_nodes.restart("sam2_tracker", sys.executable, "-c", OUT_OF_MEMORY_ONCE)
    result = running_nodes.send_goal_and_wait(goal)
    assert result.error_code == Result.OUT_OF_MEMORY
    assert "sam2_tracker ran out of memory (CUDA" in result.error_msg
    assert_goal_succeeds(running_nodes, demo)


def test_a_signal_ends_every_process_cleanly_even_while_it_writes(running_nodes, goal):
    running_nodes.start_goal(goal)
    export = running_nodes.node.create_client(Export, "/sago/export")
    running_nodes.wait_until(export.service_is_ready)
    export.call_async(Export.Request(path="scene.gif"))
    descriptors = Path(f"/proc/{running_nodes.nodes['map_server'].pid}/fd")
    output_directory = running_nodes.directory / "sago"
    running_nodes.wait_until(
        lambda: (
            output_directory in (Path(os.path.realpath(d)).parent for d in descriptors.iterdir())
        )
    )
    for process, stop in zip(
        running_nodes.nodes.values(), [signal.SIGINT, signal.SIGTERM] * 3, strict=False
    ):
        process.send_signal(stop)
    with assert_completes_within(3):
        assert [process.wait() for process in running_nodes.nodes.values()] == [0] * 5
    assert "Traceback" not in running_nodes.output
    assert "leaked semaphore" not in running_nodes.output
    assert [path.suffix for path in (running_nodes.directory / "sago").iterdir()] in ([], [".sago"])


@pytest.mark.parametrize("delay", [0.5, 3])
def test_a_signal_while_starting(harness, delay):
    process = harness.start("sago", "serve")
    time.sleep(delay)
    process.send_signal(signal.SIGINT)
    with assert_completes_within(3):
        assert process.wait() == 0
    assert "Traceback" not in harness.output


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.ply"], "Cannot read absent.ply"),
        (["absent.ply", "--ros-args", "--params-file", CONFIG / "segment.yaml"], "absent.ply"),
        (["--ros-args", "-p", "timeout:=-1"], "Parameter timeout of mff"),
        (["--ros-args", "-p", "resolution:=big"], "Parameter resolution of sam2_tracker"),
        (["--ros-args", "-p", "positon:=[1.0, 2.0, 3.0]"], "did you mean position?"),
        (["--ros-args", "--params-file", "typo.yaml"], "does not match the node"),
        (["--ros-args", "--params-file", "absent.yaml"], "ROS arguments"),
    ],
)
def test_a_bad_start_is_one_sentence(harness, arguments, cause):
    (harness.directory / "typo.yaml").write_text("/**/map_sever: {ros__parameters: {scale: 2.0}}")
    assert harness.start("sago", "serve", *arguments).wait(60) == 1
    assert cause in harness.output.splitlines()[-1]
    assert "Traceback" not in harness.output
