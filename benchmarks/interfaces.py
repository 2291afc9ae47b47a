"""Time each feature through each interface, on generated scenes of three sizes.

usage: python benchmarks/interfaces.py [--sizes small 1M 10M]

The largest is ten copies of the second, side by side. Nothing else should be running.
"""

import argparse
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from sago_ros import (
    Box,
    Camera,
    Objects,
    Prompt,
    Scene,
    Segmenter,
    View,
    compute_obstacle_boxes,
    find_put_down_poses,
    find_support_surfaces,
    load_scene,
    save_camera,
    save_scene,
)
from sago_ros.geometry.camera import make_pose
from sago_ros.interfaces import GaussianSelection
from sago_ros.scene.demo import build_demo, build_tabletop_objects

SIZES = {"small": (1, 1), "1M": (0.323, 1), "10M": (0.323, 10)}  # spacing factor, copy count
TARGETS = ("mug", "ball", "carton", "bottle", "can")
FLOOR_SIDE = 4
MAX_SEARCH_GAUSSIANS = 2_000_000  # a first search of the largest scene segments ten tables
TABLE = Box.from_corners((-0.7, -0.5, -0.1), (0.7, 0.5, 0.4))
MUG_OFFSET = make_pose(np.eye(3), (0.02, -0.16, 0))  # to a free part of the table


def time_call(function, *arguments, **keywords):
    start = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - start


def time_request(call, *arguments, **keywords):
    start = time.perf_counter()
    response = call(*arguments, **keywords)
    assert not response.error_code, response.error_msg
    return time.perf_counter() - start


def run_in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def time_stock_encoder():
    """Return the seconds that stock SAM 2.1 tiny takes to encode 1024 pixels, in float32."""
    import torch

    from sago_ros.settings import Settings
    from sago_ros.tracking.hub import load_model

    model = load_model(Settings().hub_name, 1024)
    pixels = torch.randn(1, 3, 1024, 1024)
    with torch.inference_mode():
        return np.median([time_call(model.get_image_features, pixels) for _ in range(4)][1:])


def generate_scene(spacing_factor, copy_count):
    """Return the demo, and a scene of copies of it."""
    demo = build_demo(
        [replace(each, spacing=each.spacing * spacing_factor) for each in build_tabletop_objects()]
    )
    table = np.tile(demo.scene.table, (copy_count, 1))
    table["x"] += FLOOR_SIDE * ((np.arange(copy_count) + 1) % 3 - 1)[:, None]
    table["y"] += FLOOR_SIDE * ((np.arange(copy_count) // 3 + 1) % 4 - 1)[:, None]
    return demo, Scene(table.ravel())


def render_moved_mug(demo):
    """Return the demo camera's depth image after the mug has moved by `MUG_OFFSET`."""
    objects = Objects(demo.scene)
    indices = np.flatnonzero(demo.object_names == "mug")
    objects.keep(GaussianSelection(indices, indices, up=np.array([0.0, 0, 1])), "mug")
    objects.move("mug", MUG_OFFSET[:3, 3])
    return objects.renderer.render([View(demo.camera)])[0].depth


def write_scene(path, *size):
    demo, scene = generate_scene(*size)
    save_scene(scene, path, overwrite=True)
    np.save(path.with_name("depth.npy"), render_moved_mug(demo))
    return len(scene), demo.camera, [demo.make_box_prompt(name) for name in TARGETS]


def create_harness(directory, discovery="LOCALHOST"):
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = discovery
    sys.path.append(str(Path(__file__).parents[1] / "test/ros"))
    from harness import RosTestHarness

    return RosTestHarness(directory)


def get_box_center(prompt):
    return np.reshape(prompt.box, (2, 2)).mean(axis=0)


def measure_library(path, camera, prompts):
    import sago_ros.tracking.hub  # noqa: F401  (imports count towards the command's cold start)

    start = time.perf_counter()
    segmenter = Segmenter(load_scene(path))
    yield "loading and getting ready", time.perf_counter() - start
    objects = segmenter.objects
    segment = partial(segmenter.segment, camera)
    goals = [time_call(segment, prompt) for prompt in prompts * 2]
    yield "first goal", goals[0]
    yield "median goal", np.median(goals)
    yield "peak memory so far, GB", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    mug = segment(Prompt([get_box_center(prompts[0])]))
    yield (
        "another click in that view",
        time_call(segment, Prompt([get_box_center(prompts[0]) + 10])),
    )
    yield "correction", time_call(segment, Prompt([get_box_center(prompts[1])]), refines=mug)
    means = segmenter.scene.means[mug.indices]
    yield "point in space", time_call(segmenter.segment_at, means[means[:, 2].argmax()])
    yield "first text, with loading", time_call(segment, Prompt(text="ball"))
    yield (
        "text in a new view",
        time_call(
            segmenter.segment, camera.fitted(950).cropped((0, 0, 900, 590)), Prompt(text="mug")
        ),
    )
    yield "shape", time_call(objects.shape, mug)
    yield "keep", time_call(objects.keep, mug, "mug")
    yield (
        "rotate, and be ready again",
        time_call(lambda: (objects.rotate("mug", 30), objects.renderer)),
    )
    yield "save objects", time_call(objects.save, path.with_name("library.sago"), overwrite=True)
    for name, file, options in (
        ("mug", "mug.ply", {}),
        ("mug", "mug.png", {"camera": camera}),
        ("mug", "mug.gif", {}),
        (None, "scene.spz", {}),
    ):
        yield (
            f"export {file}",
            time_call(
                objects.export, path.with_name(f"out_{file}"), name, overwrite=True, **options
            ),
        )
    yield "read scene.spz", time_call(load_scene, path.with_name("out_scene.spz"))
    objects.undo()
    yield from measure_library_assets(objects, path)
    yield from measure_library_robot(segmenter, path, camera)


def measure_library_assets(objects, path):
    yield (
        "export trimmed",
        time_call(objects.export, path.with_name("trimmed.ply"), "mug", trim=True, overwrite=True),
    )
    yield "mesh", time_call(objects.compute_mesh, "mug")
    yield (
        "model, after the mesh",
        time_call(objects.export_model, path.with_name("mug.urdf"), "mug", overwrite=True),
    )
    yield "remove and fill", time_call(objects.remove, "mug", fill=True)
    objects.undo()


def measure_library_robot(segmenter, path, camera):
    objects = segmenter.objects
    start = time.perf_counter()
    results = segmenter.segment_scene([camera], TABLE)
    yield "every object in a view", time.perf_counter() - start
    yield (
        "keep them all",
        time_call(objects.keep_all, [each for each in results if not each.overlaps]),
    )
    depth = np.load(path.with_name("depth.npy"))
    yield "first locate", time_call(segmenter.locate_objects, camera, depth)
    yield "locate", time_call(segmenter.locate_objects, camera, depth)
    yield "support surfaces", time_call(find_support_surfaces, objects, TABLE)
    yield "put-down poses", time_call(find_put_down_poses, objects, "mug", region=TABLE)
    yield "obstacle boxes", time_call(compute_obstacle_boxes, objects, TABLE)
    yield "set pose", time_call(objects.set_pose, "mug", MUG_OFFSET @ objects.get_pose("mug"))
    if len(objects.original) < MAX_SEARCH_GAUSSIANS:
        yield "first search of the scene", time_call(segmenter.find_objects, "a ball")
        yield "further search", time_call(segmenter.find_objects, "a bottle")


def measure_command(path, camera, prompts):
    def time_command(*arguments):
        line = [sys.executable, "-m", "sago_ros", *map(str, arguments)]
        return time_call(subprocess.run, line, check=True, capture_output=True, cwd=path.parent)

    save_camera(camera, path.with_name("camera.json"), overwrite=True)
    yield (
        "segment, from start to files",
        time_command(
            "segment", path, "--camera", "camera.json", "--box", *prompts[0].box, "--overwrite"
        ),
    )
    yield "objects keep", time_command("objects", "keep", path, "segmented", "mug")
    yield "objects rotate", time_command("objects", "rotate", path, "mug", "--by", 30)
    yield (
        "export mug.ply",
        time_command("export", path, "mug.ply", "--object", "mug", "--overwrite"),
    )
    path.with_suffix(".ply.sago").unlink()


def measure_action(path, camera, prompts):
    from sago_msgs.srv import Export

    from sago_ros.nodes.demo_client import make_goal

    with tempfile.TemporaryDirectory() as directory, create_harness(Path(directory)) as harness:
        harness.start_nodes(path)
        goals = [make_goal(camera, prompt) for prompt in prompts * 2]
        mug = harness.send_goal_and_wait(goals[0]).id
        yield (
            "median goal",
            np.median([time_request(harness.send_goal_and_wait, goal) for goal in goals]),
        )
        yield (
            "correction",
            time_request(
                harness.send_goal_and_wait,
                make_goal(camera, Prompt([get_box_center(prompts[1])]), refines=mug),
            ),
        )
        yield (
            "first text, with loading",
            time_request(harness.send_goal_and_wait, make_goal(camera, Prompt(text="ball"))),
        )
        yield "keep", time_request(harness.edit, "keep", "mug", result_id=mug)
        yield (
            "rotate, and be ready again",
            time_request(harness.edit, "rotate", "mug", degrees=30.0),
        )
        yield (
            "export mug.ply",
            time_request(harness.call, Export, "/sago/export", path="mug.ply", name="mug"),
        )
        harness.edit("undo")
        yield from measure_robot_services(harness, path, camera)


def measure_robot_services(harness, path, camera):
    """The map has the mug, at its captured pose."""
    from geometry_msgs.msg import PoseStamped
    from sago_msgs import srv
    from sago_msgs.action import Segment, SegmentScene
    from std_msgs.msg import Header

    from sago_ros.nodes import convert
    from sago_ros.nodes.demo_client import make_camera_messages

    def time_service(service_type, service, **request):
        return time_request(harness.call, service_type, f"/sago/{service}", **request)

    export = partial(time_service, srv.Export, "export", name="mug")
    edit = partial(time_request, harness.edit, name="mug", brief=True)
    region = convert.box_to_message(Header(), TABLE)
    info, pose = make_camera_messages(camera)
    yield "export trimmed", export(path="trimmed.ply", trim=True)
    yield "export mug.stl", export(path="mug.stl")
    yield "export mug.urdf, after it", export(path="mug.urdf")
    yield "remove and fill", edit("remove", fill=True)
    harness.edit("undo")
    goal = SegmentScene.Goal(
        region=region, camera_infos=[info], camera_poses=[pose], keep_as="item"
    )
    yield "every object in a view, kept", time_request(harness.send_goal_and_wait, goal)
    goal = Segment.Goal(prompt=convert.prompt_to_message(Prompt(text="mug")))
    yield "a kept name, with no camera", time_request(harness.send_goal_and_wait, goal)

    depth = convert.image_to_message(Header(), np.load(path.with_name("depth.npy")), "32FC1")
    locate = partial(
        time_service,
        srv.LocateObjects,
        "locate_objects",
        camera_info=info,
        camera_pose=pose,
        depth=depth,
    )
    yield "first locate", locate()
    yield "locate", locate()
    yield "locate and apply", locate(apply=True)
    yield "support surfaces", time_service(srv.FindSurfaces, "find_surfaces", region=region)
    yield (
        "put-down poses",
        time_service(srv.FindPutDownPoses, "find_put_down_poses", name="mug", region=region),
    )
    get_geometry = partial(time_service, srv.GetCollisionGeometry, "get_collision_geometry")
    yield "convex parts", get_geometry(name="mug")
    yield "obstacle boxes", get_geometry(region=region)
    origin = PoseStamped(header=Header(frame_id="map"))
    yield "set pose", edit("set_pose", pose=origin)
    yield "attach", edit("attach", frame_id="gripper", frame_pose=origin)
    yield "detach", edit("detach", frame_pose=pose)


def measure_viewer(path, camera, prompts):
    """Send a page's messages without a browser, whose software rendering would use both cores."""
    import msgspec
    import viser
    import zstandard
    from websockets.sync.client import connect

    sys.path.append(str(Path(__file__).parents[1] / "test/viewer"))
    import browser

    def wait_for_text(expected):
        while expected not in str(messages):
            frame = websocket.recv(300)
            packed = frame[16 : 16 + int.from_bytes(frame[8:16], "little")]
            messages.extend(msgspec.msgpack.decode(zstandard.decompress(packed))["messages"])

    messages = []
    start = time.perf_counter()
    version = [f"viser-v{viser.__version__}"]
    with (
        browser.run_viewer(path) as process,
        connect(
            "ws" + process.url[4:], subprotocols=version, max_size=None, proxy=None
        ) as websocket,
    ):
        wait_for_text("Click an object")
        yield "from start to ready", time.perf_counter() - start
        eye = [m["position"] for m in messages if m["type"] == "SetCameraPositionMessage"][-1]
        pose = Camera.from_look_at(eye, (0, 0, 0), (0, 0, 1)).rotation.copy()
        view = {"wxyz": np.roll(Rotation.from_matrix(pose).as_quat(), 1).tolist(), "position": eye}
        view |= {"fov": 0.87, "near": 1, "far": 1e4, "image_height": 900, "image_width": 1400}
        view |= {"look_at": (0, 0, 0), "up_direction": (0, 0, 1), "type": "ViewerCameraMessage"}
        click = {"event_type": "click", "ray_origin": eye, "ray_direction": eye, "modifier": None}
        click |= {"screen_pos": [(0.5, 0.5)], "type": "ScenePointerMessage"}
        websocket.send(msgspec.msgpack.encode(view))
        overheads = []
        for _ in range(3):
            time.sleep(0.5)
            messages.clear()
            start = time.perf_counter()
            websocket.send(msgspec.msgpack.encode(click))
            wait_for_text("Gaussians in")
            goal = float(re.search(r"Gaussians in ([\d.]+) s", str(messages))[1])
            overheads.append(time.perf_counter() - start - goal)
        yield "click to highlight, over the goal", np.median(overheads)


INTERFACES = {
    "library": measure_library,
    "command": measure_command,
    "action": measure_action,
    "viewer": measure_viewer,
}


def collect_measurements(measure, *arguments):
    return list(measure(*arguments))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    arguments = parser.parse_args()
    encoder_seconds = run_in_new_process(time_stock_encoder)
    print(f"The stock SAM2 encoder takes {encoder_seconds:.2f} s.")
    with tempfile.TemporaryDirectory() as directory:
        for size in arguments.sizes:
            path = Path(directory, "scene.ply")
            count, *goal = run_in_new_process(write_scene, path, *SIZES[size])
            print(f"\n{f'{count:,} Gaussians':44}seconds  / encoder")
            for interface, measure in INTERFACES.items():
                for name, value in run_in_new_process(collect_measurements, measure, path, *goal):
                    relative = "" if "GB" in name else f"{value / encoder_seconds:12.2f}"
                    print(f"{f'{interface}: {name}':44}{value:7.2f}{relative}", flush=True)
