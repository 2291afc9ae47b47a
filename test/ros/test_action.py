import json
import operator
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from action_msgs.msg import GoalStatus
from geometry_msgs.msg import Point
from harness import get_executable, get_result_mask
from helpers import compute_iou
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from rclpy.serialization import serialize_message
from sago_msgs import msg, srv
from sago_msgs.action import Segment

from sago_ros import Camera, Prompt, Segmenter, load_scene
from sago_ros.nodes import NODES, convert
from sago_ros.nodes.camera_info import camera_from_message
from sago_ros.nodes.demo_client import make_goal

Result = Segment.Result


def test_five_processes_give_the_librarys_result_with_feedback(running_nodes, goal, demo, mug):
    feedback = []
    result = running_nodes.send_goal_and_wait(goal, feedback)
    assert compute_iou(get_result_mask(result, demo.scene), mug.mask) >= 0.99
    np.testing.assert_allclose(convert.from_xyz(result.centroid.point), mug.centroid, atol=1e-3)
    assert [len(d.poses) for d in result.drones] == [len(d.views) for d in mug.drones]
    assert result.confidence == pytest.approx(mug.confidence, abs=0.01)
    assert {time.stage for time in result.times} == set(mug.seconds)
    assert {f.stage for f in feedback} == {"render", "track", "filter", "plan", "done"}
    assert [f.view for f in feedback] == sorted(f.view for f in feedback)
    assert (feedback[0].coverage, feedback[-1].coverage) == (0, 1)
    assert feedback[0].gaussians == len(demo.scene)
    assert feedback[-1].gaussians == len(result.indices)


def test_ros_pixels_are_half_a_pixel_from_the_librarys(goal, demo):
    assert (goal.camera_info.k[2], demo.camera.cx) == (479.5, 480)
    assert camera_from_message(goal.camera_info, np.eye(4)).cy == demo.camera.cy
    prompt = convert.prompt_from_message(
        msg.Prompt(points=[Point(x=-0.5)], box=[0.0, 1.0, 2.0, 3.0])
    )
    assert prompt == Prompt([(0, 0.5)], (0.5, 1.5, 2.5, 3.5))


@pytest.mark.parametrize(
    ("field", "value", "code", "cause"),
    [
        ("prompt", msg.Prompt(), Result.INVALID_PROMPT, "empty"),
        ("prompt.box", [9.0, 9.0, 1.0, 1.0], Result.INVALID_PROMPT, "x0 < x1"),
        ("prompt.points", [Point(x=959.6)], Result.INVALID_PROMPT, "outside"),
        ("prompt", msg.Prompt(points=[Point(x=5.0, y=5.0)]), Result.NOT_FOUND, "empty space"),
        ("camera_info.k", [0.0] * 9, Result.INVALID_CAMERA, "not calibrated"),
        ("camera_info.d", [0.1] * 14, Result.INVALID_CAMERA, "distortion"),
        ("camera_pose.pose.position.x", float("nan"), Result.INVALID_CAMERA, "not finite"),
        ("camera_pose.pose.orientation.w", 3.0, Result.INVALID_CAMERA, "not rigid"),
        ("camera_pose.header.frame_id", "", Result.TF_ERROR, "no frame"),
        ("camera_pose.header.frame_id", "odom", Result.TF_ERROR, "odom"),
        ("max_size", -1.0, Result.INVALID_SETTING, "max_size"),
        ("max_size", 0.005, Result.NOT_FOUND, "max_size"),
        ("method", "magic", Result.INVALID_SETTING, "magic"),
        ("refines", "result-1", Result.INVALID_OBJECT, "neither an object"),
        ("result_frame", "hand", Result.TF_ERROR, "hand"),
        ("point.header.frame_id", "map", Result.INVALID_PROMPT, "by itself"),
        ("depth.width", 9, Result.INVALID_DEPTH, "16UC1"),
    ],
)
def test_a_bad_goal_gets_its_code_and_cause(running_nodes, goal, field, value, code, cause):
    owner, _, name = f"goal.{field}".rpartition(".")
    setattr(operator.attrgetter(owner[5:])(goal) if "." in owner else goal, name, value)
    result = running_nodes.send_goal_and_wait(goal)
    assert (result.error_code, len(result.indices)) == (code, 0)
    assert cause in result.error_msg


def test_a_cancelled_goal_and_a_busy_one_leave_no_trace(running_nodes, goal, demo, mug):
    feedback = []
    handle = running_nodes.send_goal(make_goal(demo.camera, demo.make_box_prompt("ball")), feedback)
    running_nodes.wait_until(lambda: any(f.view for f in feedback))
    assert running_nodes.wait_for_future(handle.cancel_goal_async()).goals_canceling
    answer = running_nodes.wait_for_future(handle.get_result_async())
    assert (answer.status, answer.result.error_code) == (
        GoalStatus.STATUS_CANCELED,
        Result.CANCELLED,
    )
    assert not answer.result.indices

    first = running_nodes.send_goal(goal)
    assert (
        running_nodes.send_goal_and_wait(
            make_goal(demo.camera, demo.make_box_prompt("ball"))
        ).error_code
        == Result.BUSY
    )
    result = running_nodes.wait_for_future(first.get_result_async()).result
    assert compute_iou(get_result_mask(result, demo.scene), mug.mask) >= 0.99
    assert "Traceback" not in running_nodes.output


def test_workers_refuse_calls_about_another_goal_or_scene(running_nodes):
    context = msg.RequestContext(goal_id="another", revision=1)
    for service_type, name in [
        (srv.PredictMasks, "sam2_tracker/_predict_masks"),
        (srv.PlanViews, "drone_planner/_plan_views"),
        (srv.FinishFilter, "mff/_finish_filter"),
        (srv.RenderViews, "map_server/_render_views"),
    ]:
        response = running_nodes.call(service_type, f"/sago/{name}", context=context)
        assert response.error_type == "WorkerError"


def test_a_brief_result_and_listing_are_short_and_logged(running_nodes, goal):
    goal.brief = True
    goal.keep_as = "mug"
    result = running_nodes.send_goal_and_wait(goal)
    listing = running_nodes.edit("list", brief=True)
    running_nodes.edit("undo")
    assert (
        result.shape.box_size.z
        == listing.objects[0].shape.box_size.z
        == pytest.approx(0.11, abs=0.03)
    )
    assert max(len(serialize_message(each)) for each in (result, listing)) < 1000
    for line in (f"s: {result.id} with", "Edit: keep 'mug'", "Edit: undo 'keep mug'"):
        assert line in running_nodes.output


def test_parameters_change_at_run_time_within_their_ranges(running_nodes, goal):
    def set_parameter(node, name, value):
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        response = running_nodes.call(
            SetParameters, f"/sago/{node}/set_parameters", parameters=parameters
        )
        return response.results[0].successful

    assert not set_parameter("segmentation_server", "timeout", -1)
    assert not set_parameter("segmentation_server", "method", "magic")
    assert not set_parameter("map_server", "scene_directories", ["/"])
    assert set_parameter("segmentation_server", "up", [0.0, 0.1, 1.0])
    up = running_nodes.send_goal_and_wait(goal).up
    assert set_parameter("segmentation_server", "up", "")
    assert up.y / up.z == pytest.approx(0.1)


def test_internal_services_and_topics_are_hidden(running_nodes):
    def list_visible(entries):
        return {name for name, _ in entries if name.startswith("/sago/") and "/_" not in name}

    services = list_visible(running_nodes.node.get_service_names_and_types())
    own_services = {name for name in services if not re.search("parameter|type_description", name)}
    assert {name.removeprefix("/sago/") for name in own_services} == {
        *("edit_objects", "export", "load_scene", "locate_objects", "find_surfaces"),
        *("find_put_down_poses", "get_collision_geometry"),
    }
    topics = list_visible(running_nodes.node.get_topic_names_and_types())
    assert not any(name.split("/")[2] in NODES for name in topics)


def test_the_action_appears_only_when_all_are_ready(harness):
    for name in set(NODES) - {"drone_planner"}:
        harness.start(get_executable(name))
    harness.wait_until(lambda: "Waiting for drone_planner." in harness.output)
    assert not harness.action.server_is_ready()
    harness.start(get_executable("drone_planner"))
    harness.wait_for_action()


def test_one_process_serves_a_real_capture_and_ends_cleanly(harness, shared_directory, tmp_path):
    compose = (
        "import build, numpy as np;"
        "scene, labels, _ = build.compose('rock', np.random.default_rng(5));"
        "scene.write_ply(build.Path('rock.ply')); np.save('labels.npy', labels)"
    )
    bench = {"PYTHONPATH": str(shared_directory / "bench"), "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run(
        [sys.executable, "-B", "-c", compose],
        env=harness.environment | bench,
        cwd=tmp_path,
        check=True,
    )
    scene = load_scene(tmp_path / "rock.ply")
    truth = np.load(tmp_path / "labels.npy") == 2
    center = np.median(scene.means[truth], axis=0)
    camera = Camera.from_look_at(center + np.array([0.8, 0.3, 1.0]), center, (0, 0, 1))
    pixels = camera.project(scene.means[truth])[0]
    prompt = Prompt(box=np.percentile(pixels, [0.1, 99.9], axis=0).ravel())

    server = harness.start("sago", "serve", "rock.ply", "--frame", "garden")
    expected = Segmenter(scene).segment(camera, prompt).mask
    harness.wait_for_action()
    mask = get_result_mask(harness.send_goal_and_wait(make_goal(camera, prompt, "garden")), scene)
    assert compute_iou(mask, expected) >= 0.99
    assert compute_iou(mask, truth) > 0.9

    harness.send_goal(make_goal(camera, prompt, "garden"))
    server.send_signal(signal.SIGINT)
    assert server.wait(15) == 0
    assert "Traceback" not in harness.output


def test_the_demo(harness):
    assert harness.start("sago", "demo").wait(200) == 0, harness.output
    assert float(harness.output.split("(IoU ")[1][:5]) > 0.97
    assert len(load_scene(harness.directory / "demo/object.ply")) > 5000
    assert (harness.directory / "demo/picture.png").stat().st_size > 50_000
    assert json.loads((harness.directory / "demo/camera.json").read_text())["width"] == 960
