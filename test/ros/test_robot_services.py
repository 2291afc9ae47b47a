"""The services that a robot uses, on a placed scene whose objects were kept from its labels."""

import signal
import sys
import xml.etree.ElementTree as ElementTree
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import trimesh
from builtin_interfaces.msg import Time
from geometry_msgs.msg import Point, PointStamped, Pose, PoseStamped, Quaternion, Vector3
from harness import RosTestHarness
from placed_demo import (
    PLACEMENT_ARGUMENTS,
    get_object,
    keep_demo_objects,
    make_pose_message,
    make_region,
    read_pose,
    write_placed_demo,
)
from sago_msgs.action import Segment
from sago_msgs.msg import ObjectList, OrientedBox, SupportSurface
from sago_msgs.srv import (
    EditObjects,
    Export,
    FindPutDownPoses,
    FindSurfaces,
    GetCollisionGeometry,
    LocateObjects,
)
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import Image
from std_msgs.msg import Header
from visualization_msgs.msg import Marker, MarkerArray

from sago_ros import Objects, View, load_scene
from sago_ros.geometry.camera import make_pose
from sago_ros.nodes import convert
from sago_ros.nodes.base import LATCHED
from sago_ros.nodes.convert import from_xyz, image_to_message
from sago_ros.nodes.demo_client import make_camera_messages

Code = Segment.Result
NAMES = ("mug", "ball", "carton", "bottle", "doughnut", "can", "book")
SERVICES = {
    EditObjects: "/sago/edit_objects",
    Export: "/sago/export",
    FindPutDownPoses: "/sago/find_put_down_poses",
    FindSurfaces: "/sago/find_surfaces",
    GetCollisionGeometry: "/sago/get_collision_geometry",
    LocateObjects: "/sago/locate_objects",
}
TABLE_REGION = make_region((-0.8, -0.6, -0.1), (0.8, 0.6, 0.4))
NAN_POSE = PoseStamped(header=Header(frame_id="map"), pose=Pose(position=Point(x=np.nan)))
OUT_OF_MEMORY_ONCE = """
from sago_ros.nodes import run_map_server
from sago_ros.nodes.served_scene import ServedScene

original = ServedScene.compute_shape

def compute_shape(served, name):
    if served.objects.history.current_state.description == "move carton":
        ServedScene.compute_shape = original
        raise MemoryError
    return original(served, name)

ServedScene.compute_shape = compute_shape
run_map_server()
"""


@pytest.fixture(scope="module")
def module_map(tmp_path_factory, demo):
    """`map_server` alone, since these services need no other node."""
    with RosTestHarness(directory := tmp_path_factory.mktemp("robot")) as harness:
        # As in a capture, the table is missing under the book.
        distances = np.linalg.norm(demo.scene.means - (-0.38, 0.16, 0), axis=1)
        indices = np.flatnonzero((demo.object_names != "") | (distances > 0.07))
        capture = replace(demo, scene=demo.scene[indices], object_names=demo.object_names[indices])
        path = write_placed_demo(capture, directory / "scene.ply", NAMES)
        harness.start_node("map_server", *PLACEMENT_ARGUMENTS, "-p", f"scene:={path}")
        yield harness


@pytest.fixture
def server(module_map):
    yield module_map
    while not module_map.edit("undo", brief=True).description.startswith("keep"):
        pass
    module_map.edit("redo", brief=True)
    assert "Traceback" not in module_map.output


@pytest.fixture(scope="module")
def moved_carton(demo):
    """The fields of a request whose depth shows the carton moved and no ball, and that motion."""
    world = Objects(demo.scene)
    keep_demo_objects(world, demo, ("carton", "ball"))
    before = world.get_pose("carton")
    world.rotate("carton", 30)
    world.move("carton", (-0.03, 0.1, 0))
    world.remove("ball")
    (image,) = world.renderer.render([View(demo.camera)])
    millimeters = np.round(image.depth * 1000).astype(np.uint16)
    millimeters[450:520, 150:260] = 450  # something in front of the table
    info, pose = make_camera_messages(demo.camera)
    fields = {
        "camera_info": info,
        "camera_pose": pose,
        "depth": image_to_message(Header(), millimeters, "16UC1"),
        "color": image_to_message(Header(), image.colour[..., ::-1], "bgr8"),
    }
    return fields, world.get_pose("carton") @ np.linalg.inv(before)


def call(server, service_type, **request):
    return server.call(service_type, SERVICES[service_type], **request)


def list_states(server):
    listing = server.edit("list", brief=True)
    return listing.revision, [(each.revision, each.pose.pose) for each in listing.objects]


def make_yaw_pose(degrees, position):
    return make_pose(Rotation.from_euler("z", degrees, degrees=True).as_matrix(), position)


@pytest.mark.parametrize("name", ["mug", "can"])
def test_the_tf_frame_rotates_with_the_object(server, name):
    before = read_pose(get_object(server.edit("list", brief=True), name).pose)
    rotated = get_object(server.edit("rotate", name, degrees=180.0, brief=True), name)
    transform = server.receive_frames(rotated.frame_id)[rotated.frame_id].transform
    assert read_pose(transform) == pytest.approx(read_pose(rotated.pose))
    assert read_pose(transform)[:3, :3] == pytest.approx(before[:3, :3] * [[-1], [-1], [1]])


def test_set_pose_is_absolute_and_checks_the_revision(server):
    before = get_object(server.edit("list"), "mug")
    target = make_pose_message(make_yaw_pose(40, (0.3, -0.3, before.pose.pose.position.z)))
    first = server.edit("set_pose", "mug", pose=target, expected_revision=before.revision)
    moved = get_object(first, "mug")
    assert read_pose(moved.pose) == pytest.approx(read_pose(target))
    assert from_xyz(moved.shape.box_pose.position)[:2] == pytest.approx([0.3, -0.3], abs=0.02)
    assert moved.revision > before.revision

    states = list_states(server)
    assert not server.edit("set_pose", "mug", pose=target).error_code  # a retry
    stale = server.edit("move", "mug", offset=Vector3(x=0.1), expected_revision=before.revision)
    assert stale.error_code == Code.OBJECT_CHANGED
    assert list_states(server) == states
    assert read_pose(get_object(server.edit("undo"), "mug").pose) == pytest.approx(
        read_pose(before.pose)
    )


def test_the_latched_list_has_each_change_once(server):
    lists = []
    subscription = server.node.create_subscription(
        ObjectList, "/sago/object_list", lists.append, LATCHED
    )
    server.wait_until(lambda: lists)
    assert [(each.name, each.confidence) for each in lists[0].objects] == [
        (name, 0.75) for name in NAMES
    ]
    server.edit("move", "can", offset=Vector3(x=0.1))
    server.edit("list")
    server.edit("move", "absent")
    response = server.edit("rename", "can", new_name="tin")
    server.wait_until(lambda: lists[-1].objects[5].name == "tin")
    server.node.destroy_subscription(subscription)
    positions = [each.objects[5].pose.pose.position.x for each in lists]
    assert positions == pytest.approx([0.33, 0.43, 0.43], abs=0.003)
    assert len({each.objects[5].revision for each in lists}) == 3
    assert len({each.objects[0].revision for each in lists}) == 1
    assert (lists[-1].header.frame_id, lists[-1].revision) == ("map", response.revision)


def test_an_attached_object_follows_its_frame_and_survives_a_crash(server):
    start = read_pose(get_object(server.edit("list"), "mug").pose)
    grasp = make_pose(np.diag([1.0, -1, -1]), (0.02, 0, 0.15))
    server.edit("attach", "mug", frame_id="/hand", frame_pose=make_pose_message(grasp))
    server.nodes["map_server"].send_signal(signal.SIGKILL)
    server.restart("map_server")

    mug = get_object(server.edit("list"), "mug")
    in_hand = np.linalg.inv(grasp) @ start
    frame = server.receive_frames(mug.frame_id)[mug.frame_id]
    assert {mug.attached_to, mug.shape.header.frame_id, frame.header.frame_id} == {"hand"}
    assert read_pose(frame.transform) == pytest.approx(in_hand)
    markers = server.receive(MarkerArray, "/sago/objects", LATCHED).markers
    (box,) = (each for each in markers if each.frame_locked and each.type == Marker.CUBE)
    assert from_xyz(box.pose.position) == pytest.approx(in_hand[:3, 3], abs=0.003)
    assert server.edit("move", "mug", offset=Vector3(x=0.1)).error_code == Code.INVALID_OBJECT
    assert server.edit("detach", "mug").error_code == Code.TF_ERROR  # nothing publishes `hand`

    release = make_yaw_pose(90, (0.4, -0.3, 0)) @ grasp
    mug = get_object(server.edit("detach", "mug", frame_pose=make_pose_message(release)), "mug")
    assert (mug.attached_to, mug.pose.header.frame_id) == ("", "map")
    assert read_pose(mug.pose) == pytest.approx(release @ in_hand)


def test_locating_changes_the_map_only_on_request(server, moved_carton):
    fields, motion = moved_carton
    expected = motion @ read_pose(get_object(server.edit("list"), "carton").pose)
    states = list_states(server)
    response = call(server, LocateObjects, **fields)
    assert {each.name: each.state for each in response.objects} == dict.fromkeys(
        NAMES, "present"
    ) | {"carton": "moved", "ball": "missing"}
    pose = read_pose(get_object(response, "carton").pose)
    assert pose[:3, 3] == pytest.approx(expected[:3, 3], abs=0.008)
    assert pose[:3, :3] == pytest.approx(expected[:3, :3], abs=0.06)
    assert from_xyz(response.obstacles[0].pose.position) == pytest.approx(
        [-0.13, -0.36, 0.1], abs=0.06
    )
    assert list_states(server) == states

    applied = get_object(call(server, LocateObjects, **fields, apply=True), "carton")
    carton = get_object(server.receive(ObjectList, "/sago/object_list", LATCHED), "carton")
    assert carton.revision == applied.revision
    assert read_pose(carton.pose) == pytest.approx(pose)
    assert get_object(call(server, LocateObjects, **fields), "carton").state == "present"
    assert server.edit("undo").description == "move carton"
    server.edit("redo")


def test_put_down_poses_lie_on_the_table_and_avoid_obstacles(server):
    table = call(server, FindSurfaces, region=TABLE_REGION).surfaces[0]
    outline = np.array(list(map(from_xyz, table.outline)))
    assert table.plane.coef == pytest.approx([0, 0, 1, 0], abs=0.004)
    assert np.ptp(outline, axis=0) == pytest.approx([1.3, 0.9, 0], abs=0.06)

    mug = get_object(server.edit("list"), "mug")
    near = PointStamped(header=Header(frame_id="map"), point=Point(x=0.45, y=-0.28))
    request = {"name": "mug", "surface": [table], "near": near, "max_count": 3}
    poses = call(server, FindPutDownPoses, **request).poses
    assert len(poses) == 3
    expected = [0.45, -0.28, mug.pose.pose.position.z]
    assert from_xyz(poses[0].pose.position) == pytest.approx(expected, abs=0.02)
    obstacle = make_region((0.3, -0.5, 0), (0.7, -0.1, 0.2))
    blocked = call(server, FindPutDownPoses, **request, obstacles=[obstacle], clearance=0.03)
    assert all(max(0.3 - p.pose.position.x, p.pose.position.y + 0.1) > 0.07 for p in blocked.poses)
    assert len(blocked.poses) == 3
    assert not server.edit("set_pose", "mug", pose=poses[0]).error_code


def test_collision_geometry_encloses_the_object_and_the_table(server, demo):
    pose = read_pose(get_object(server.edit("list"), "can").pose)
    response = call(server, GetCollisionGeometry, name="can", region=TABLE_REGION, voxel_size=0.03)
    hulls = [ConvexHull(list(map(from_xyz, part.vertices))) for part in response.parts]
    means = (demo.scene.means[demo.object_names == "can"] - pose[:3, 3]) @ pose[:3, :3]
    distances = [(means @ h.equations[:, :3].T + h.equations[:, 3]).max(axis=1) for h in hulls]
    assert np.min(distances, axis=0).max() < 0.002
    assert sum(hull.volume for hull in hulls) == pytest.approx(np.pi * 0.036**2 * 0.11, rel=0.4)

    centers = np.array([from_xyz(box.pose.position) for box in response.obstacles])
    half_sizes = np.array([from_xyz(box.size) / 2 for box in response.obstacles])
    assert (np.abs([0.5, -0.3, -0.005] - centers) <= half_sizes).all(axis=1).any()
    is_over_table = (np.abs(centers[:, :2]) < (0.62, 0.42)).all(axis=1)
    assert (centers + half_sizes)[is_over_table, 2].max() < 0.004

    server.edit("rotate", "can", degrees=70.0)
    assert call(server, GetCollisionGeometry, name="can").parts == response.parts
    server.edit("scale", "can", factor=2.0)
    scaled = call(server, GetCollisionGeometry, name="can").parts
    assert np.ptp([v.z for part in scaled for v in part.vertices]) == pytest.approx(0.22, abs=0.02)


def test_meshes_models_and_trimmed_gaussians_are_exported_in_meters(server, demo):
    def export(path, **request):
        response = call(server, Export, path=path, name="can", **request)
        assert not response.error_code, response.error_msg
        return response

    mesh = trimesh.load(export("can.stl").path)
    assert mesh.extents == pytest.approx([0.072, 0.072, 0.11], abs=0.008)
    assert trimesh.load(export("mesh.glb", model=True).path, force="mesh").volume > 0
    assert len(load_scene(export("gaussians.glb").path)) == (demo.object_names == "can").sum()
    model = export("models/can.urdf", density=1000.0)
    mass = float(ElementTree.parse(model.path).find(".//mass").get("value"))
    assert mass == pytest.approx(1000 * mesh.volume, rel=0.1)
    assert model.mesh_paths
    assert all(Path(path).is_file() for path in model.mesh_paths)
    trimmed = load_scene(export("trimmed.ply", trim=True).path)
    assert np.median(trimmed.means, axis=0) == pytest.approx([0.33, 0.05, 0.055], abs=0.01)
    assert not np.array_equal(trimmed.table, load_scene(export("plain.ply").path).table)


def test_a_removal_closes_the_hole_on_request(server):
    server.edit("remove", "book", fill=True)
    filled = load_scene(call(server, Export, path="filled.ply").path)
    assert np.linalg.norm(filled.means - (-0.38, 0.16, 0), axis=1).min() < 0.01
    assert server.edit("undo").description == "remove book"
    server.edit("remove", "book")
    unfilled = load_scene(call(server, Export, path="unfilled.ply").path)
    assert np.linalg.norm(unfilled.means - (-0.38, 0.16, 0), axis=1).min() > 0.06


@pytest.mark.parametrize(
    ("service_type", "fields", "code", "cause"),
    [
        (EditObjects, {"action": "set_pose"}, Code.INVALID_OBJECT, "`pose` is empty"),
        (EditObjects, {"action": "set_pose", "pose": NAN_POSE}, Code.INVALID_OBJECT, "not finite"),
        (
            EditObjects,
            {"action": "set_pose", "pose": PoseStamped(pose=Pose(orientation=Quaternion(w=2.0)))},
            Code.INVALID_OBJECT,
            "not rigid",
        ),
        (
            EditObjects,
            {"action": "set_pose", "pose": make_pose_message(np.eye(4), "odom")},
            Code.TF_ERROR,
            "odom",
        ),
        (EditObjects, {"action": "attach"}, Code.TF_ERROR, "`frame_id`"),
        (
            EditObjects,
            {"action": "attach", "frame_id": "sago/objects/mug"},
            Code.TF_ERROR,
            "not an object's",
        ),
        (EditObjects, {"action": "detach"}, Code.INVALID_OBJECT, "not attached"),
        (Export, {"path": "a.stl", "trim": True}, Code.FILE_ERROR, "`trim`"),
        (Export, {"path": "a.ply", "density": 9.0}, Code.FILE_ERROR, "`density`"),
        (Export, {"path": "a.ply", "model": True}, Code.FILE_ERROR, ".urdf"),
        (Export, {"path": "../a.urdf"}, Code.FILE_ERROR, "only under"),
        (Export, {"path": "a.urdf", "density": -1.0}, Code.INVALID_SETTING, "density"),
        (FindSurfaces, {"region": OrientedBox(size=Vector3(x=1.0))}, Code.INVALID_SETTING, "size"),
        (FindSurfaces, {"region": make_region([0] * 3, [1] * 3, "odom")}, Code.TF_ERROR, "odom"),
        (FindPutDownPoses, {"name": "absent"}, Code.INVALID_OBJECT, "absent"),
        (FindPutDownPoses, {"max_count": 2**32 - 1}, Code.INVALID_SETTING, "max_count"),
        (FindPutDownPoses, {"clearance": np.nan}, Code.INVALID_SETTING, "clearance"),
        (FindPutDownPoses, {"surface": [SupportSurface()]}, Code.INVALID_SETTING, "`surface`"),
        (FindPutDownPoses, {"obstacles": [OrientedBox()] * 1001}, Code.INVALID_SETTING, "1,000"),
        (FindPutDownPoses, {"region": make_region([5] * 3, [6] * 3)}, Code.NOT_FOUND, "no free"),
        (GetCollisionGeometry, {"name": ""}, Code.INVALID_SETTING, "empty"),
        (GetCollisionGeometry, {"padding": -1.0}, Code.INVALID_SETTING, "padding"),
        (
            GetCollisionGeometry,
            {"region": TABLE_REGION, "voxel_size": 1e-6},
            Code.INVALID_SETTING,
            "voxel_size",
        ),
    ],
)
def test_a_bad_request_gets_its_code_and_changes_nothing(
    module_map, service_type, fields, code, cause
):
    states = list_states(module_map)
    name = {} if service_type is FindSurfaces else {"name": "mug"}
    response = call(module_map, service_type, **name | fields)
    assert (response.error_code, cause in response.error_msg) == (code, True), response.error_msg
    assert list_states(module_map) == states


@pytest.mark.parametrize(
    ("fields", "code", "cause"),
    [
        ({"depth": Image()}, Code.INVALID_DEPTH, "empty"),
        ({"depth": Image(width=2**31, height=9, encoding="32FC1")}, Code.INVALID_DEPTH, "bytes"),
        ({"color": Image(width=9, encoding="yuv422")}, Code.INVALID_DEPTH, "rgb8"),
        (
            {"depth": image_to_message(Header(stamp=Time(sec=5)), np.ones((5, 8), "f4"), "32FC1")},
            Code.INVALID_DEPTH,
            "depth_max_age",
        ),
        (
            {"depth": image_to_message(Header(), np.full((300, 480), np.nan, "f4"), "32FC1")},
            Code.INVALID_DEPTH,
            "depth",
        ),
        ({"camera_pose": NAN_POSE}, Code.INVALID_CAMERA, "not finite"),
        ({"camera_pose": make_pose_message(np.eye(4), "odom")}, Code.TF_ERROR, "odom"),
    ],
)
def test_a_bad_image_is_not_applied(module_map, moved_carton, fields, code, cause):
    states = list_states(module_map)
    response = call(module_map, LocateObjects, **moved_carton[0] | fields, apply=True)
    assert (response.error_code, cause in response.error_msg) == (code, True), response.error_msg
    assert list_states(module_map) == states


def test_located_moves_are_dropped_if_memory_runs_out_or_the_save_fails(server, moved_carton):
    def assert_failure_changes_nothing(code):
        states = list_states(server)
        assert call(server, LocateObjects, **moved_carton[0], apply=True).error_code == code
        assert list_states(server) == states

    process = server.nodes["map_server"]
    process.terminate()
    process.wait()
    server.restart("map_server", sys.executable, "-c", OUT_OF_MEMORY_ONCE, *process.args[1:])
    assert_failure_changes_nothing(Code.OUT_OF_MEMORY)
    server.edit("rename", "can", new_name="tin")
    (path,) = (server.directory / "sago").glob("scene.ply.*.sago")
    backup = path.rename(path.with_suffix(".backup"))
    path.mkdir()
    response = call(server, LocateObjects, **moved_carton[0], apply=True)
    path.rmdir()
    backup.rename(path)
    assert response.error_code == Code.FILE_ERROR
    assert get_object(call(server, LocateObjects, **moved_carton[0]), "carton").state == "moved"


def test_one_of_several_clients_that_expect_a_revision_succeeds(server):
    revision = get_object(server.edit("list"), "can").revision
    futures = [
        server.start_call(
            EditObjects,
            SERVICES[EditObjects],
            action="set_pose",
            name="can",
            pose=make_pose_message(make_yaw_pose(0, (0.5, 0.1 * index, 0.055))),
            expected_revision=revision,
        )
        for index in range(4)
    ]
    codes = sorted(server.wait_for_future(future).error_code for future in futures)
    assert codes == [Code.NONE] + [Code.OBJECT_CHANGED] * 3


def test_the_example_clears_the_table(server):
    example = server.start(sys.executable, Path(__file__).parents[2] / "examples/clear_table.py")
    assert example.wait(280) == 0, server.output
    assert (
        server.output.count("has been moved") == server.output.count("carton has been moved") == 1
    )
    objects = server.edit("list").objects
    assert [each.attached_to for each in objects] == [""] * len(NAMES)
    boxes = [convert.pose_from_message(each.shape.box_pose, "") for each in objects]
    bottoms = [box[2, 3] - e.shape.box_size.z / 2 for box, e in zip(boxes, objects, strict=True)]
    assert bottoms == pytest.approx([-0.7] * len(NAMES), abs=0.01)
    positions = np.array([box[:2, 3] for box in boxes])
    gaps = np.linalg.norm(positions[:, None] - positions, axis=2) + np.eye(len(NAMES))
    assert gaps.min() > 0.07
