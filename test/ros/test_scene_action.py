"""Goals without a prompt or without a camera, through five processes."""

import signal

import numpy as np
import pytest
from geometry_msgs.msg import PoseStamped, Vector3
from harness import get_result_mask
from helpers import compute_iou
from placed_demo import make_region
from sago_msgs.action import Segment, SegmentScene
from sago_msgs.msg import OrientedBox, Prompt
from sensor_msgs.msg import CameraInfo

from sago_ros.nodes.convert import from_xyz
from sago_ros.nodes.demo_client import make_camera_messages, make_goal

Code = Segment.Result
REGION = make_region((-0.28, -0.13, 0), (0.1, 0.08, 0.2))  # around the ball and the mug


@pytest.fixture
def nodes(running_nodes):
    yield running_nodes
    while not running_nodes.edit("undo").error_code:
        pass
    assert "Traceback" not in running_nodes.output


@pytest.fixture
def scene_goal(demo):
    info, pose = make_camera_messages(demo.camera)
    return SegmentScene.Goal(
        region=REGION, camera_infos=[info], camera_poses=[pose], keep_as="item"
    )


def test_objects_are_reported_as_found_and_only_new_ones_are_kept(nodes, scene_goal, goal, demo):
    goal.keep_as = "mug"
    nodes.send_goal_and_wait(goal)
    feedback = []
    result = nodes.send_goal_and_wait(scene_goal, feedback)
    assert not result.error_code, result.error_msg
    ball, mug = sorted(result.objects, key=lambda each: each.centroid.point.x)
    for match, name in ((ball, "ball"), (mug, "mug")):
        mask = np.isin(np.arange(len(demo.scene)), match.indices)
        assert compute_iou(mask, demo.object_names == name) > 0.85
        assert match.shape.support[0].coef == pytest.approx([0, 0, 1, 0], abs=0.02)
    assert [(ball.name, ball.overlaps), (mug.name, mug.overlaps)] == [("item", []), ("", ["mug"])]
    assert [each.name for each in nodes.edit("list").objects] == ["mug", "item"]

    found = [match for each in feedback for match in each.found]
    assert [match.id for match in found] == [match.id for match in result.objects]
    assert (len(found[0].indices), found[0].shape.surface.width) == (0, 0)
    assert from_xyz(found[0].shape.box_size).min() > 0.05
    assert [each.coverage for each in feedback] == sorted(each.coverage for each in feedback)
    assert (feedback[-1].stage, feedback[-1].coverage, feedback[-1].object_count) == ("done", 1, 2)


def test_a_cancelled_goal_keeps_nothing_but_its_found_ids_stay_valid(nodes, scene_goal, goal):
    scene_goal.region = OrientedBox()
    feedback = []
    handle = nodes.send_goal(scene_goal, feedback)
    nodes.wait_until(lambda: any(each.found for each in feedback))
    assert nodes.send_goal_and_wait(goal).error_code == Code.BUSY
    assert nodes.wait_for_future(handle.cancel_goal_async()).goals_canceling
    result = nodes.wait_for_future(handle.get_result_async()).result
    assert (result.error_code, result.objects) == (Code.CANCELLED, [])
    first = next(each.found[0] for each in feedback if each.found)
    assert len(nodes.edit("keep", "first", result_id=first.id).objects) == 1


def test_an_edit_or_a_frozen_worker_ends_the_goal(nodes, scene_goal, goal):
    goal.keep_as = "mug"
    nodes.send_goal_and_wait(goal)
    handle, _ = nodes.start_goal(scene_goal)
    nodes.edit("move", "mug", offset=Vector3(z=0.1))
    assert nodes.wait_for_future(handle.get_result_async()).result.error_code == Code.SCENE_CHANGED

    handle, _ = nodes.start_goal(scene_goal)
    nodes.nodes["sam2_tracker"].send_signal(signal.SIGSTOP)
    try:
        result = nodes.wait_for_future(handle.get_result_async()).result
    finally:
        nodes.nodes["sam2_tracker"].send_signal(signal.SIGCONT)
    assert (result.error_code, result.error_msg[:12]) == (Code.WORKER_FAILED, "sam2_tracker")
    assert [each.name for each in nodes.edit("list").objects] == ["mug"]


@pytest.mark.parametrize(
    ("field", "value", "code", "cause"),
    [
        ("camera_poses", [PoseStamped()] * 2, Code.INVALID_CAMERA, "`camera_poses`"),
        ("camera_poses", [], Code.TF_ERROR, "no frame"),
        ("camera_infos", [CameraInfo()], Code.INVALID_CAMERA, ""),
        ("region", OrientedBox(size=Vector3(x=-1.0)), Code.INVALID_SETTING, "`size`"),
        ("region", make_region([0] * 3, [1] * 3, "odom"), Code.TF_ERROR, "odom"),
        ("keep_as", "two\nlines", Code.INVALID_OBJECT, "one line"),
    ],
)
def test_a_bad_scene_goal_is_refused_before_any_work(nodes, scene_goal, field, value, code, cause):
    setattr(scene_goal, field, value)
    feedback = []
    result = nodes.send_goal_and_wait(scene_goal, feedback)
    assert (result.error_code, cause in result.error_msg, feedback) == (code, True, [])


def test_a_kept_name_matches_first_with_and_without_a_camera(nodes, demo):
    nodes.send_goal_and_wait(make_goal(demo.camera, demo.make_box_prompt("can"), keep_as="Tom's"))
    without_camera = Segment.Goal(prompt=Prompt(text="tom's"))
    with_camera = make_goal(demo.camera, demo.make_box_prompt("mug"))
    with_camera.prompt = without_camera.prompt
    for goal in (with_camera, without_camera):
        result = nodes.send_goal_and_wait(goal)
        assert compute_iou(get_result_mask(result, demo.scene), demo.object_names == "can") > 0.9
        assert (result.name, result.text_score) == ("Tom's", 1)
    without_camera.refines = "Tom's"
    assert nodes.send_goal_and_wait(without_camera).error_code == Code.INVALID_PROMPT
