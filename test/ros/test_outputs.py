"""The nodes' outputs, for a scene file with an origin and a unit of its own."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from geometry_msgs.msg import PointStamped, Pose, Vector3
from harness import RosTestHarness, get_result_mask
from helpers import compute_iou, make_random_scene
from PIL import Image
from placed_demo import PLACEMENT_ARGUMENTS, ROTATION, SCALE, TRANSLATION, write_placed_demo
from rclpy.action import ActionClient
from rclpy.duration import Duration
from rosgraph_msgs.msg import Clock
from sago_msgs.action import Segment
from sago_msgs.srv import Export, LoadScene
from sensor_msgs.msg import PointCloud2, PointField
from std_msgs.msg import Header
from visualization_msgs.msg import Marker, MarkerArray

from sago_ros import Objects, Prompt, View, load_scene, save_scene
from sago_ros.geometry.similarity import Similarity
from sago_ros.nodes import NODES
from sago_ros.nodes.base import LATCHED
from sago_ros.nodes.convert import from_xyz, image_to_message, pose_from_message, to_xyz
from sago_ros.nodes.demo_client import make_goal

Result = Segment.Result


@pytest.fixture(scope="module")
def module_nodes(tmp_path_factory, demo):
    with RosTestHarness(directory := tmp_path_factory.mktemp("placed")) as harness:
        path = write_placed_demo(demo, directory / "scene.ply")
        yield harness.start_nodes(path, *PLACEMENT_ARGUMENTS)


@pytest.fixture
def placed_nodes(module_nodes):
    yield module_nodes
    while not module_nodes.edit("undo").error_code:
        pass


def read_cloud(cloud):
    return np.frombuffer(cloud.data, "<f4").reshape(cloud.width, -1)


def test_the_shape_and_the_displays_are_in_meters_in_the_frame(placed_nodes, demo):
    means = demo.scene.means[truth := demo.object_names == "carton"]
    result = placed_nodes.send_goal_and_wait(make_goal(demo.camera, demo.make_box_prompt("carton")))
    shape = result.shape
    assert (
        compute_iou(get_result_mask(result, demo.scene), truth) > 0.85
    )  # its underside is inside the table
    assert (shape.header.frame_id, result.centroid.header.frame_id) == ("map", "map")
    centroid = demo.scene.means[result.indices].mean(axis=0, dtype=float)
    assert from_xyz(result.centroid.point) == pytest.approx(centroid, abs=1e-5)
    assert from_xyz(result.up) == pytest.approx([0, 0, 1], abs=1e-9)  # and so not estimated
    assert "It is placed in 'map' at position" in placed_nodes.output
    assert shape.support[0].coef == pytest.approx([0, 0, 1, 0], abs=0.005)

    pose = pose_from_message(shape.box_pose, "")
    local = (means - pose[:3, 3]) @ pose[:3, :3]
    half = from_xyz(shape.box_size) / 2
    assert np.isclose(np.abs(local), half, atol=0.004).any(axis=1).mean() > 0.99  # on its faces
    hull = np.array([from_xyz(vertex) for vertex in shape.hull.vertices])
    a, b, c = (hull - pose[:3, 3])[[t.vertex_indices for t in shape.hull.triangles]].swapaxes(0, 1)
    assert np.einsum("ij,ij", a, np.cross(b, c)) / 6 == pytest.approx(8 * half.prod(), rel=0.08)
    surface, normals = np.hsplit(read_cloud(shape.surface), 2)
    assert [field.name for field in shape.surface.fields[3:]] == [f"normal_{a}" for a in "xyz"]
    assert (np.einsum("ij,ij->i", surface - pose[:3, 3], normals) > 0).mean() > 0.98

    cloud = read_cloud(placed_nodes.receive(PointCloud2, "/sago/foreground", LATCHED))
    np.testing.assert_allclose(cloud[:, :3], demo.scene.means[result.indices], atol=1e-5)
    scene = read_cloud(placed_nodes.receive(PointCloud2, "/sago/scene", LATCHED))
    np.testing.assert_allclose(scene[:, :3], demo.scene.means, atol=1e-5)
    flown = next(drone for drone in result.drones if drone.poses)
    frames = placed_nodes.receive_frames("sago/result", f"sago/{flown.name}")
    assert from_xyz(frames["sago/result"].transform.translation) == pytest.approx(pose[:3, 3])
    drone = from_xyz(frames[f"sago/{flown.name}"].transform.translation)
    assert drone == pytest.approx(from_xyz(flown.poses[-1].position))


def test_raw_pixels_of_a_distorted_camera_without_indices(placed_nodes, demo):
    camera = replace(demo.camera, distortion=(-0.3, 0.1))
    result = placed_nodes.send_goal_and_wait(
        make_goal(camera, demo.make_box_prompt("can", camera), omit_indices=True)
    )
    assert (result.error_code, len(result.indices)) == (Result.NONE, 0)
    centroid = demo.scene.means[demo.object_names == "can"].mean(axis=0)
    assert from_xyz(result.centroid.point) == pytest.approx(centroid, abs=0.005)


def test_a_point_in_rviz_segments_what_was_clicked(placed_nodes, demo):
    means = demo.scene.means[truth := demo.object_names == "ball"]
    point = PointStamped(header=Header(frame_id="map"), point=to_xyz(means[means[:, 2].argmax()]))
    assert (
        compute_iou(
            get_result_mask(placed_nodes.send_goal_and_wait(Segment.Goal(point=point)), demo.scene),
            truth,
        )
        > 0.95
    )

    clouds = []
    clicks = placed_nodes.node.create_publisher(PointStamped, "/clicked_point", 1)
    subscription = placed_nodes.node.create_subscription(
        PointCloud2, "/sago/foreground", clouds.append, 9
    )
    placed_nodes.wait_until(
        lambda: clicks.get_subscription_count() and subscription.get_publisher_count()
    )
    point.point = to_xyz(demo.scene.means[truth := demo.object_names == "can"][2000])
    clicks.publish(point)
    placed_nodes.wait_until(
        lambda: len(clouds) > 3 and abs(clouds[-1].width / truth.sum() - 1) < 0.05
    )
    placed_nodes.node.destroy_subscription(subscription)
    placed_nodes.wait_until(
        lambda: placed_nodes.send_goal_and_wait(Segment.Goal()).error_code != Result.BUSY
    )


@pytest.mark.parametrize(("encoding", "kind", "unit"), [("16UC1", "u2", 1000), ("32FC1", "f4", 1)])
def test_live_depth(placed_nodes, goal, demo, segmenter, encoding, kind, unit):
    for gone, code in (("can", Result.NONE), ("mug", Result.SCENE_MISMATCH)):
        view = View(demo.camera, np.flatnonzero(demo.object_names != gone))
        depth = segmenter.renderer.render([view])[0].depth * unit
        goal.depth = image_to_message(Header(), depth.astype(kind), encoding)
        assert placed_nodes.send_goal_and_wait(goal).error_code == code


@pytest.mark.parametrize(
    ("depth_frame", "depth_age", "camera_age", "cause"),
    [
        ("camera", 0.5, 0.4, ""),
        ("other_camera", 0, 0, "in the frame 'other_camera'"),
        ("camera", 5, 0, "stamp differs"),
        ("camera", 1e9, 1e9, "depth_max_age"),
    ],
)
def test_depth_of_another_camera_or_time_is_refused(
    placed_nodes, goal, demo, segmenter, depth_frame, depth_age, camera_age, cause
):
    def create_header(frame, age):
        stamp = placed_nodes.node.get_clock().now() - Duration(seconds=age)
        return Header(frame_id=frame, stamp=stamp.to_msg())

    depth = segmenter.renderer.render([View(demo.camera)])[0].depth
    goal.depth = image_to_message(create_header(depth_frame, depth_age), depth, "32FC1")
    goal.camera_info.header = create_header("camera", camera_age)
    result = placed_nodes.send_goal_and_wait(goal)
    assert result.error_code == (Result.INVALID_DEPTH if cause else Result.NONE)
    assert cause in result.error_msg


def test_text_and_corrections(placed_nodes, demo):
    mug = demo.object_names == "mug"
    ball = demo.object_names == "ball"
    first = placed_nodes.send_goal_and_wait(
        make_goal(demo.camera, Prompt(text="mug"), all_matches=True)
    )
    assert (compute_iou(get_result_mask(first, demo.scene), mug) > 0.95, first.others) == (True, [])
    assert (
        placed_nodes.send_goal_and_wait(make_goal(demo.camera, Prompt(text="bicycle"))).error_code
        == Result.NOT_FOUND
    )

    x, y = np.reshape(demo.make_box_prompt("ball").box, (2, 2)).mean(axis=0)
    both = placed_nodes.send_goal_and_wait(
        make_goal(demo.camera, Prompt([(x, y)]), refines=first.id, keep_as="both")
    )
    assert compute_iou(get_result_mask(both, demo.scene), mug | ball) > 0.95
    undo = Prompt(negative_points=[(x, y)])
    reverted = placed_nodes.send_goal_and_wait(make_goal(demo.camera, undo, refines="both"))
    assert (reverted.indices, reverted.unchanged) == (first.indices, False)
    assert placed_nodes.send_goal_and_wait(
        make_goal(demo.camera, undo, refines=reverted.id)
    ).unchanged
    stroke = Prompt(negative_scribbles=[[(x - 9, y), (x + 9, y)]])
    assert (
        placed_nodes.send_goal_and_wait(
            make_goal(demo.camera, stroke, refines="both", keep_as="both")
        ).name
        == "both"
    )
    assert placed_nodes.edit("list").objects[0].gaussians == pytest.approx(mug.sum(), rel=0.03)


def test_a_failed_save_changes_nothing_and_an_outside_save_is_adopted(placed_nodes, goal):
    goal.keep_as = "mug"
    before = placed_nodes.send_goal_and_wait(goal)
    (path,) = (placed_nodes.directory / "sago").glob("scene.ply.*.sago")
    backup = path.rename(path.with_suffix(".backup"))
    path.mkdir()
    for _ in range(3):
        assert (
            placed_nodes.edit("move", "mug", offset=Vector3(x=0.1)).error_code == Result.FILE_ERROR
        )
    assert placed_nodes.edit("list").revision == before.revision
    path.rmdir()

    outside = Objects(load_scene(placed_nodes.directory / "scene.ply"))
    outside.load(backup.rename(path))
    outside.edit_and_save(lambda: outside.rename("mug", "cup"))
    (cup,) = placed_nodes.edit("move", "cup", offset=Vector3(x=0.1)).objects
    offset = from_xyz(cup.shape.box_pose.position) - from_xyz(before.shape.box_pose.position)
    assert offset == pytest.approx([0.1, 0, 0], abs=0.002)
    assert placed_nodes.edit("undo").description == "move cup"


def test_another_object_is_taken_only_on_request(placed_nodes, goal):
    goal.keep_as = "mug"
    assert placed_nodes.send_goal_and_wait(goal).overlaps == []
    goal.keep_as = "cup"
    refused = placed_nodes.send_goal_and_wait(goal)
    assert (refused.error_code, "of 'mug'" in refused.error_msg) == (Result.INVALID_OBJECT, True)
    goal.take_overlaps = True
    assert placed_nodes.send_goal_and_wait(goal).overlaps == ["mug"]
    assert [each.name for each in placed_nodes.edit("list").objects] == ["cup"]


def test_a_rename_during_a_correction_lasts(placed_nodes, goal, demo):
    goal.keep_as = "mug"
    placed_nodes.send_goal_and_wait(goal)
    correction = make_goal(demo.camera, demo.make_box_prompt("ball"), refines="mug", keep_as="mug")
    handle, _ = placed_nodes.start_goal(correction)
    assert not placed_nodes.edit("rename", "mug", new_name="cup").error_code
    assert (
        placed_nodes.wait_for_future(handle.get_result_async()).result.error_code
        == Result.SCENE_CHANGED
    )
    assert [each.name for each in placed_nodes.edit("list").objects] == ["cup"]


def test_a_late_cancel_is_rejected_or_keeps_nothing(placed_nodes, goal):
    goal.keep_as = "mug"
    feedback = []
    handle = placed_nodes.send_goal(goal, feedback)
    placed_nodes.wait_until(lambda: any(each.stage == "done" for each in feedback))
    is_accepted = bool(placed_nodes.wait_for_future(handle.cancel_goal_async()).goals_canceling)
    result = placed_nodes.wait_for_future(handle.get_result_async()).result
    expected = (Result.CANCELLED, 0) if is_accepted else (Result.NONE, 1)
    assert (result.error_code, len(placed_nodes.edit("list").objects)) == expected


def test_objects_have_frames_and_markers_and_are_edited_in_meters(placed_nodes, goal, demo):
    result = placed_nodes.send_goal_and_wait(goal)
    name = "../Tom's mug"
    (kept,) = placed_nodes.edit("keep", name, result_id=result.id).objects
    assert kept.frame_id == "sago/objects/..%2FTom%27s%20mug"
    assert placed_nodes.edit("move", name, offset=Vector3(x=0.5)).revision != result.revision
    (mug,) = placed_nodes.edit("rotate", name, degrees=90.0, axis=Vector3(y=1.0)).objects
    center = from_xyz(kept.shape.box_pose.position) + np.array([0.5, 0, 0])
    frame = placed_nodes.receive_frames(mug.frame_id)[mug.frame_id]
    assert from_xyz(frame.transform.translation) == pytest.approx(from_xyz(mug.pose.pose.position))
    # It rotates about the center of its axis-aligned box, which is not the frame's origin.
    assert from_xyz(mug.pose.pose.position) == pytest.approx(center, abs=0.02)
    assert pose_from_message(frame.transform, "")[:3, 2] == pytest.approx([1, 0, 0], abs=0.01)
    markers = {
        m.type: m for m in placed_nodes.receive(MarkerArray, "/sago/objects", LATCHED).markers
    }
    assert (markers[Marker.TEXT_VIEW_FACING].text, markers[Marker.CUBE].scale) == (
        name,
        mug.shape.box_size,
    )

    assert len(placed_nodes.edit("duplicate", name, new_name="copy").objects) == 2
    assert len(placed_nodes.edit("remove", name).objects) == 1
    assert placed_nodes.edit("scale", name, factor=2.0).error_code == Result.INVALID_OBJECT
    assert placed_nodes.edit("explode", "copy").error_code == Result.INVALID_SETTING
    assert not set(placed_nodes.send_goal_and_wait(goal).indices) & set(result.indices)


def test_exports_stay_under_the_output_directory(placed_nodes, goal, demo, tmp_path):
    def export(path, **request):
        return placed_nodes.call(Export, "/sago/export", path=path, name="mug", **request)

    goal.keep_as = "mug"
    means = demo.scene.means[placed_nodes.send_goal_and_wait(goal).indices].mean(axis=0)
    assert load_scene(export("a/meters.spz").path).means.mean(axis=0) == pytest.approx(
        means, abs=0.003
    )
    own = load_scene(export("own.ply", scene_coordinates=True).path).means.mean(axis=0)
    assert own == pytest.approx(ROTATION.apply(means) * SCALE + TRANSLATION, abs=0.02)
    mask = Image.open(
        export("mask.png", camera_info=goal.camera_info, camera_pose=goal.camera_pose).path
    )
    assert mask.getbbox() == pytest.approx(demo.make_box_prompt("mug").box, abs=5)

    (placed_nodes.directory / "sago/link").symlink_to(tmp_path)
    for path in ("../out.ply", str(tmp_path / "out.ply"), "link/out.ply", "own.ply", ""):
        assert export(path).error_code == Result.FILE_ERROR
    assert not [*tmp_path.iterdir(), *placed_nodes.directory.glob("out.ply")]


def test_a_georeferenced_frame_keeps_the_precision(placed_nodes, demo, demo_files):
    origin = np.array([431250.0, 5270140.0, 310.0])
    path = shutil.copy(demo_files[0], placed_nodes.directory / "local.ply")
    placed_nodes.call(
        LoadScene, "/sago/load_scene", path=str(path), scale=1.0, pose=Pose(position=to_xyz(origin))
    )
    camera = Similarity.from_parts(np.eye(3), origin).transform_camera(demo.camera)
    result = placed_nodes.send_goal_and_wait(
        make_goal(camera, demo.make_box_prompt("mug"), keep_as="mug")
    )
    expected = demo.scene.means[get_result_mask(result, demo.scene)] + origin
    exported = load_scene(
        placed_nodes.call(Export, "/sago/export", path="utm.ply", name="mug").path
    )
    np.testing.assert_allclose(exported.means, expected, rtol=0, atol=1e-5)
    cloud = placed_nodes.receive(PointCloud2, "/sago/foreground", LATCHED)
    points = np.frombuffer(cloud.data, [("xyz", "<f8", 3), ("rgb", "<f4")])["xyz"]
    np.testing.assert_allclose(points, expected, rtol=0, atol=1e-5)
    assert result.shape.surface.fields[1].datatype == PointField.FLOAT64
    placed_nodes.edit("undo")
    assert not placed_nodes.call(LoadScene, "/sago/load_scene", path="scene.ply").error_code


def test_diagnostics(placed_nodes, goal):
    statuses = {}
    placed_nodes.send_goal_and_wait(goal)
    subscription = placed_nodes.node.create_subscription(
        DiagnosticArray,
        "/diagnostics",
        lambda m: statuses.update({s.name: s for s in m.status}),
        10,
    )
    placed_nodes.wait_until(lambda: len(statuses) == 5)
    placed_nodes.node.destroy_subscription(subscription)
    for name in NODES:
        status = statuses[f"/sago/{name}"]
        values = {pair.key: pair.value for pair in status.values}
        assert (status.level, values["ready"]) == (DiagnosticStatus.OK, "true")
        assert values["device"] in ("cpu", "cuda")
        assert any(float(values[key]) > 0 for key in values if key.startswith("last"))


def test_a_second_copy_on_simulated_time_is_isolated(placed_nodes, goal, demo):
    goal.keep_as = "mug"
    placed_nodes.send_goal_and_wait(goal)
    copy = placed_nodes.start(
        "sago", "serve", "--ros-args", "-r", "__ns:=/left", "-p", "use_sim_time:=true"
    )
    client = ActionClient(placed_nodes.node, Segment, "/left/segment")
    clock = placed_nodes.node.create_publisher(Clock, "/clock", 1)
    placed_nodes.wait_until(
        lambda: clock.publish(Clock(clock=Time(sec=42))) or client.server_is_ready()
    )
    handles = [
        placed_nodes.wait_for_future(
            client.send_goal_async(
                make_goal(demo.camera, demo.make_box_prompt("ball"), keep_as="mug")
            )
        ),
        placed_nodes.send_goal(make_goal(demo.camera, demo.make_box_prompt("can"))),
    ]
    left, own = (
        placed_nodes.wait_for_future(handle.get_result_async()).result for handle in handles
    )
    assert compute_iou(get_result_mask(left, demo.scene), demo.object_names == "ball") > 0.95
    assert compute_iou(get_result_mask(own, demo.scene), demo.object_names == "can") > 0.95
    assert left.shape.header.stamp.sec == 42
    seconds = iter(range(43, 10**6))
    timer = placed_nodes.node.create_timer(
        0.1, lambda: clock.publish(Clock(clock=Time(sec=next(seconds))))
    )
    frames = placed_nodes.receive_frames(
        "left/objects/mug", "sago/objects/mug", "left/clockwise", "sago/clockwise"
    )
    assert frames["left/objects/mug"].transform != frames["sago/objects/mug"].transform
    assert frames["left/clockwise"].header.stamp.sec < 10**6
    placed_nodes.node.destroy_timer(timer)
    client.destroy()
    copy.terminate()
    assert copy.wait(15) == 0


def test_another_scene_is_loaded_and_a_bad_one_is_not(placed_nodes, goal, demo, demo_files):
    def load(path, **request):
        return placed_nodes.call(LoadScene, "/sago/load_scene", path=str(path), **request)

    before = placed_nodes.send_goal_and_wait(goal)
    assert load("absent.ply").error_code == Result.FILE_ERROR
    assert placed_nodes.send_goal_and_wait(goal).revision == before.revision
    save_scene(make_random_scene(), placed_nodes.directory / "other.spz")
    assert load("other.spz").gaussians == 300
    assert placed_nodes.edit("keep", "mug", result_id=before.id).error_code == Result.INVALID_OBJECT
    (placed_nodes.directory / "link.ply").symlink_to(demo_files[0])
    for path in (demo_files[0], "link.ply", "../absent.ply", "/etc/hostname", "~nobody-/a.ply"):
        response = load(path)
        assert response.error_code == Result.FILE_ERROR
        assert "scene_directories" in response.error_msg
    revision = load(shutil.copy(demo_files[0], placed_nodes.directory), scale=1.0).revision
    assert (
        compute_iou(
            get_result_mask(after := placed_nodes.send_goal_and_wait(goal), demo.scene),
            demo.object_names == "mug",
        )
        > 0.95
    )
    assert after.revision == revision != before.revision
    assert load("scene.ply").error_code == Result.NONE
