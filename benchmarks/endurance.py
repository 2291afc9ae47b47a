"""Send many goals and pick cycles to five processes, and time how they handle faults.

usage: python benchmarks/endurance.py [--goals 500]
"""

import argparse
import os
import signal
import tempfile
import time
from pathlib import Path

import numpy as np
from geometry_msgs.msg import Point, PointStamped
from interfaces import TABLE, TARGETS, create_harness, render_moved_mug, time_call, time_request
from sago_msgs.action import SegmentScene
from sago_msgs.srv import FindPutDownPoses, LocateObjects
from std_msgs.msg import Header

from sago_ros import save_scene
from sago_ros.nodes import convert
from sago_ros.nodes.demo_client import make_camera_messages, make_goal
from sago_ros.scene.demo import build_demo

WARM_UP_GOAL_COUNT = 50
MAX_CYCLE_COUNT = 100


def measure_resident_megabytes(harness):
    pages = (Path(f"/proc/{p.pid}/statm").read_text().split()[1] for p in harness.nodes.values())
    return np.array(list(map(int, pages))) * os.sysconf("SC_PAGE_SIZE") // 10**6


def run_soak_test(harness, goals, count):
    expected_indices = {}
    times = []
    print(f"MB after goal {' '.join(harness.nodes)}")
    for number in range(1, count + 1):
        start = time.perf_counter()
        result = harness.send_goal_and_wait(goals[number % len(goals)])
        times.append(time.perf_counter() - start)
        assert result.indices, result.error_msg
        assert expected_indices.setdefault(number % len(goals), result.indices) == result.indices
        if number == WARM_UP_GOAL_COUNT or number % 100 == 0:
            print(f"{number:13}", *measure_resident_megabytes(harness), flush=True)
    print(f"{count} identical results: median {np.median(times):.2f} s, at most {max(times):.2f}.")


def run_pick_cycles(harness, demo, count):
    """Locate the mug, attach it, and put it down elsewhere, `count` times."""
    info, pose = make_camera_messages(demo.camera)
    depth = convert.image_to_message(Header(), render_moved_mug(demo), "32FC1")
    region = convert.box_to_message(Header(), TABLE)
    harness.send_goal_and_wait(make_goal(demo.camera, demo.make_box_prompt("mug"), keep_as="mug"))
    times = []
    for number in range(1, count + 1):
        start = time.perf_counter()
        located = harness.call(
            LocateObjects,
            "/sago/locate_objects",
            camera_info=info,
            camera_pose=pose,
            depth=depth,
            apply=True,
        )
        assert [each.state for each in located.objects] == ["moved"], located
        time_request(
            harness.edit,
            "attach",
            "mug",
            frame_id="hand",
            frame_pose=located.objects[0].pose,
            brief=True,
        )
        near = PointStamped(header=Header(frame_id="map"), point=Point(x=0.25, y=-0.27))
        target = harness.call(
            FindPutDownPoses, "/sago/find_put_down_poses", name="mug", region=region, near=near
        ).poses[0]
        time_request(harness.edit, "detach", "mug", frame_pose=target, brief=True)
        times.append(time.perf_counter() - start)
        if number in (1, count):
            print(f"{f'MB, cycle {number}':13}", *measure_resident_megabytes(harness), flush=True)
    print(f"{count} pick cycles: median {np.median(times):.2f} s, at most {max(times):.2f}.")
    harness.edit("remove", "mug")


def time_faults(harness, goal):
    def wait_for_result(handle):
        return harness.wait_for_future(handle.get_result_async())

    handle = harness.start_goal(goal)[0]
    yield "a goal is refused while busy", time_call(harness.send_goal_and_wait, goal)
    yield (
        "a cancel is acknowledged",
        time_call(lambda: harness.wait_for_future(handle.cancel_goal_async())),
    )
    yield "  and the goal has ended, after", time_call(wait_for_result, handle)
    handle = harness.start_goal(SegmentScene.Goal())[0]
    handle.cancel_goal_async()
    yield "a scene goal has ended on a cancel", time_call(wait_for_result, handle)
    yield (
        "an empty image is refused",
        time_call(harness.call, LocateObjects, "/sago/locate_objects"),
    )
    for name, fault in (("frozen", signal.SIGSTOP), ("killed", signal.SIGKILL)):
        handle = harness.start_goal(goal)[0]
        harness.nodes["mff"].send_signal(fault)
        yield f"a goal aborts as a node is {name}", time_call(wait_for_result, handle)
        harness.nodes["mff"].send_signal(signal.SIGCONT)
    harness.restart("mff")
    huge = type(goal)()
    huge.camera_info.width = 2**32 - 1
    harness.send_goal_and_wait(goal)
    yield "a huge image size is refused", time_call(harness.send_goal_and_wait, huge)
    huge.prompt.points = [Point()] * 1_000_000
    yield "a million points are refused", time_call(harness.send_goal_and_wait, huge)
    harness.start_goal(goal)
    for process in harness.nodes.values():
        process.terminate()
    yield (
        "every process has ended on SIGTERM",
        time_call(lambda: [p.wait() for p in harness.nodes.values()]),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--goals", type=int, default=500)
    count = parser.parse_args().goals
    demo = build_demo()
    goals = [make_goal(demo.camera, demo.make_box_prompt(name)) for name in TARGETS]
    with tempfile.TemporaryDirectory() as directory, create_harness(Path(directory)) as harness:
        save_scene(demo.scene, scene := Path(directory, "scene.ply"))
        run_soak_test(harness.start_nodes(scene), goals, count)
        run_pick_cycles(harness, demo, min(count, MAX_CYCLE_COUNT))
        for name, value in time_faults(harness, goals[1]):
            print(f"{name:38}{value:7.2f} s", flush=True)
