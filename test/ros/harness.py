"""Real nodes in real processes, on a DDS domain of their own."""

import itertools
import os
import subprocess
import time
from pathlib import Path

import numpy as np
import rclpy
from ament_index_python import get_package_prefix
from rclpy.action import ActionClient
from rclpy.executors import SingleThreadedExecutor
from sago_msgs.action import Segment, SegmentScene
from sago_msgs.srv import EditObjects
from tf2_msgs.msg import TFMessage

from sago_ros.nodes import NODES, convert

CONFIG = Path(__file__).parents[2] / "config"
DOMAINS_PER_WORKER = 40
# Each of pytest-xdist's two workers has its own range of domain ids.
FIRST_DOMAIN = 20 + DOMAINS_PER_WORKER * (os.environ.get("PYTEST_XDIST_WORKER") == "gw1")
_domains = itertools.count(os.getpid())


def get_executable(node):
    return Path(get_package_prefix("sago_ros")) / "lib/sago_ros" / node


class RosTestHarness:
    def __init__(self, directory):
        self.directory = directory
        self.processes = []
        self.nodes = {}
        self._clients = {}
        domain = FIRST_DOMAIN + next(_domains) % DOMAINS_PER_WORKER
        self.environment = os.environ | {"ROS_DOMAIN_ID": str(domain), "ROS_HOME": str(directory)}
        self.context = rclpy.Context()
        self.context.init(domain_id=domain)
        self.node = rclpy.create_node("test", context=self.context)
        self.executor = SingleThreadedExecutor(context=self.context)
        self.executor.add_node(self.node)
        self.action = ActionClient(self.node, Segment, "/sago/segment")
        self.scene_action = ActionClient(self.node, SegmentScene, "/sago/segment_scene")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.terminate()
        for process in self.processes:
            try:
                process.wait(15)
            finally:
                process.kill()
        self.action.destroy()
        self.scene_action.destroy()
        self.executor.shutdown()
        self.node.destroy_node()
        self.context.shutdown()

    def start(self, *command):
        with (self.directory / "output.txt").open("a") as output:
            self.processes.append(
                subprocess.Popen(
                    command, cwd=self.directory, env=self.environment, stdout=output, stderr=output
                )
            )
        return self.processes[-1]

    def start_node(self, name, *arguments):
        """Start it, or start it again as before."""
        command = [get_executable(name), "--ros-args", *arguments]
        self.nodes[name] = self.start(*(self.nodes[name].args if name in self.nodes else command))
        return self.nodes[name]

    def restart(self, name, *command):
        started = self.output.count(ready := f"{name}]: Ready")
        self.nodes[name] = self.start(*command) if command else self.start_node(name)
        self.wait_until(lambda: self.output.count(ready) > started)

    def start_nodes(self, scene, *arguments):
        for name in reversed(NODES):
            self.start_node(name, *arguments, "-p", f"scene:={scene}")
        self.wait_for_action()
        assert str(scene) in self.output
        return self

    def edit(self, action, name="", **request):
        return self.call(EditObjects, "/sago/edit_objects", action=action, name=name, **request)

    @property
    def output(self):
        return (self.directory / "output.txt").read_text()

    def wait_until(self, condition, timeout=120):
        deadline = time.monotonic() + timeout
        while not condition():
            assert time.monotonic() < deadline, self.output
            self.executor.spin_once(0.02)

    def wait_for_future(self, future):
        """Without polling, which would take time from the nodes in a benchmark."""
        self.executor.spin_until_future_complete(future, 120)
        assert future.done(), self.output
        return future.result()

    def wait_for_action(self):
        self.wait_until(
            lambda: self.action.server_is_ready() or any(p.poll() for p in self.processes)
        )
        assert self.action.server_is_ready(), self.output

    def send_goal(self, goal, feedback=None):
        on_feedback = (
            None if feedback is None else lambda message: feedback.append(message.feedback)
        )
        client = self.action
        if isinstance(goal, SegmentScene.Goal):
            client = self.scene_action
            self.wait_until(client.server_is_ready)
        return self.wait_for_future(client.send_goal_async(goal, on_feedback))

    def send_goal_and_wait(self, goal, feedback=None):
        return self.wait_for_future(self.send_goal(goal, feedback).get_result_async()).result

    def start_goal(self, goal):
        """Return the handle of a goal that has reached the track stage, and its feedback."""
        feedback = []
        handle = self.send_goal(goal, feedback)
        self.wait_until(lambda: any(f.stage == "track" for f in feedback))
        return handle, feedback

    def receive(self, message_type, topic, qos):
        messages = []
        subscription = self.node.create_subscription(message_type, topic, messages.append, qos)
        self.wait_until(lambda: messages, 20)
        self.node.destroy_subscription(subscription)
        return messages[0]

    def receive_frames(self, *expected):
        """Return the transforms by child frame, once the expected ones have arrived."""
        frames = {}
        subscription = self.node.create_subscription(
            TFMessage,
            "/tf",
            lambda m: frames.update({t.child_frame_id: t for t in m.transforms}),
            10,
        )
        self.wait_until(lambda: set(expected) <= set(frames), 20)
        self.node.destroy_subscription(subscription)
        return frames

    def call(self, message_type, service, **request):
        return self.wait_for_future(self.start_call(message_type, service, **request))

    def start_call(self, message_type, service, **request):
        if service not in self._clients:
            self._clients[service] = self.node.create_client(message_type, service)
        self.wait_until(self._clients[service].service_is_ready)
        return self._clients[service].call_async(message_type.Request(**request))


def get_result_mask(result, scene):
    assert result.error_code == Segment.Result.NONE, result.error_msg
    return np.isin(np.arange(len(scene)), result.indices)


def make_transform(header, child_frame, pose):
    return convert.pose_to_transform(header, child_frame, convert.pose_to_message(pose))
