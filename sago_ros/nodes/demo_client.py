"""Building goals, and running the demo's goal on nodes of its own."""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rclpy
from geometry_msgs.msg import PoseStamped
from PIL import Image as pillow
from rclpy.action import ActionClient
from rclpy.node import Node
from rclpy.task import Future
from rclpy.utilities import get_rmw_implementation_identifier
from sago_msgs.action import Segment
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header

from sago_ros.errors import SagoError, WorkerError
from sago_ros.geometry.camera import Camera
from sago_ros.geometry.prompt import Prompt
from sago_ros.nodes import convert
from sago_ros.nodes.base import LATCHED
from sago_ros.nodes.camera_info import camera_to_message
from sago_ros.nodes.rpc.transport import Message
from sago_ros.sheet import PROMPT_CAPTION, CaptionedImage, format_drone_caption

RESPONSE_TIMEOUT_S = 300
STOP_TIMEOUT_S = 15
LOAD_TIMEOUT_S = 3600  # the first run downloads SAM2 and compiles the kernels


@dataclass(frozen=True, eq=False)
class DemoResult:
    indices: np.ndarray
    up: np.ndarray
    confidence: float
    seconds: float
    sheet_rows: list[CaptionedImage]


def make_camera_messages(camera: Camera, frame: str = "map") -> tuple[CameraInfo, PoseStamped]:
    pose = convert.pose_to_message(camera.camera_to_world)
    return camera_to_message(camera), PoseStamped(header=Header(frame_id=frame), pose=pose)


def make_goal(camera: Camera, prompt: Prompt, frame: str = "map", **fields: object) -> Segment.Goal:
    info, pose = make_camera_messages(camera, frame)
    return Segment.Goal(
        camera_info=info, camera_pose=pose, prompt=convert.prompt_to_message(prompt), **fields
    )


def run_demo_goal(scene_path: Path, camera: Camera, prompt: Prompt) -> DemoResult:
    server = subprocess.Popen([sys.executable, "-m", "sago_ros", "serve", scene_path.absolute()])
    rclpy.init()
    try:
        return _send_goal(
            rclpy.create_node("demo", namespace="sago"), server, make_goal(camera, prompt)
        )
    finally:
        server.terminate()
        with suppress(subprocess.TimeoutExpired):
            server.wait(STOP_TIMEOUT_S)
        server.kill()
        rclpy.try_shutdown()


def _send_goal(node: Node, server: subprocess.Popen[bytes], goal: Segment.Goal) -> DemoResult:
    def wait_until(condition: Callable[[], object], timeout: float, problem: str) -> None:
        deadline = time.monotonic() + timeout
        while not condition():
            if server.poll() is not None:
                raise WorkerError("The nodes have stopped; the lines above say why.")
            if time.monotonic() > deadline:
                raise WorkerError(f"{problem} within {timeout} s.")
            rclpy.spin_once(node, timeout_sec=0.1)

    def wait_for_future(future: Future) -> Message:
        wait_until(future.done, RESPONSE_TIMEOUT_S, "The nodes did not respond")
        return future.result()

    def receive_view(name: str) -> pillow.Image:
        images: list[Image] = []
        node.create_subscription(Image, f"views/{name}", images.append, LATCHED)
        wait_until(lambda: images, RESPONSE_TIMEOUT_S, f"No image came on views/{name}")
        return pillow.frombytes("RGB", (images[0].width, images[0].height), bytes(images[0].data))

    client = ActionClient(node, Segment, "segment")
    wait_until(
        lambda: "map_server" in node.get_node_names(),
        RESPONSE_TIMEOUT_S,
        f"{get_rmw_implementation_identifier()} did not discover the nodes",
    )
    wait_until(client.server_is_ready, LOAD_TIMEOUT_S, "The nodes did not get ready")
    start_time = time.perf_counter()
    result = wait_for_future(
        wait_for_future(client.send_goal_async(goal)).get_result_async()
    ).result
    seconds = time.perf_counter() - start_time
    if result.error_code:
        raise SagoError(result.error_msg)
    sheet_rows = [(PROMPT_CAPTION, receive_view("prompt"))]
    sheet_rows += [
        (format_drone_caption(d.name, d.stopped, len(d.poses)), receive_view(d.name))
        for d in result.drones
    ]
    return DemoResult(
        indices=np.array(result.indices),
        up=convert.from_xyz(result.up),
        confidence=result.confidence,
        seconds=seconds,
        sheet_rows=sheet_rows,
    )
