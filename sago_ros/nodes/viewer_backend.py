"""The viewer's backend for the scene of running nodes, which may be on another host."""

from __future__ import annotations

import queue
import secrets
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import rclpy
from geometry_msgs.msg import Pose, Vector3
from rclpy.action import ActionClient
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions
from rclpy.task import Future
from sago_msgs.action import Segment, SegmentScene
from sago_msgs.msg import OtherMatch, ResultSummary
from sago_msgs.srv import EditObjects
from sensor_msgs.msg import Image
from visualization_msgs.msg import MarkerArray

from sago_ros.errors import ObjectError, SagoError, WorkerError
from sago_ros.geometry.camera import Camera
from sago_ros.geometry.prompt import Prompt
from sago_ros.geometry.similarity import Similarity
from sago_ros.interfaces import GaussianSelection
from sago_ros.nodes import convert
from sago_ros.nodes.base import LATCHED
from sago_ros.nodes.debug_images import VIEW_TOPICS
from sago_ros.nodes.demo_client import make_camera_messages, make_goal
from sago_ros.nodes.error_codes import ERROR_CODES
from sago_ros.nodes.goal_runner import LAST_RESULT_TOPIC
from sago_ros.nodes.rpc.map_client import MapClient, SceneInfo
from sago_ros.nodes.rpc.messages import RequestContext
from sago_ros.nodes.rpc.transport import Message
from sago_ros.viewer.backend import ProgressCallback, ResultLoader, SceneSnapshot, ViewerResult

RESPONSE_TIMEOUT_S = 300.0
DISCOVERY_TIMEOUT_S = 10.0
TIMEOUT_MESSAGE = f"The nodes did not respond within {RESPONSE_TIMEOUT_S:g} s."
ERROR_TYPES = {code: error_type for error_type, code in reversed(ERROR_CODES.items())}


class RosBackend:
    def __init__(self, namespace: str) -> None:
        rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
        node = self._node = rclpy.create_node("viewer", namespace=namespace)
        self._map = MapClient(node, lambda: (RESPONSE_TIMEOUT_S, DISCOVERY_TIMEOUT_S))
        self._segment_client = ActionClient(node, Segment, "segment")
        self._scene_client = ActionClient(node, SegmentScene, "segment_scene")
        self._edit_client = node.create_client(EditObjects, "edit_objects")
        self._result_ids = WeakKeyDictionary[GaussianSelection, str]()
        self._own_result_ids: set[str] = set()
        self._images: dict[int, Image] = {}
        for drone, topic in VIEW_TOPICS.items():
            store_image = partial(self._images.__setitem__, drone)
            node.create_subscription(Image, topic, store_image, LATCHED)
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(node)
        threading.Thread(target=self._executor.spin, daemon=True).start()

    def get_snapshot(self) -> SceneSnapshot:
        scene = self._describe_scene()
        return SceneSnapshot(
            scene_id=(scene.extent, scene.placement.matrix.tobytes()),
            revision=scene.revision,
            renderer=self._map,
            size=scene.size,
            up=scene.planes.up if scene.up is None else scene.up,
            objects={name: self._map.recall_selection(name) for name in scene.object_poses},
            poses=scene.object_poses,
        )

    def subscribe(self, on_change: Callable[[ResultLoader | None], None]) -> None:
        def on_result(message: ResultSummary) -> None:
            on_change(partial(self._load_external_result, message))

        self._node.create_subscription(ResultSummary, LAST_RESULT_TOPIC, on_result, LATCHED)
        self._node.create_subscription(MarkerArray, "objects", lambda _: on_change(None), LATCHED)

    def load_models(self, on_progress: ProgressCallback) -> None:
        """The nodes have their own."""

    def segment(
        self,
        camera: Camera,
        prompt: Prompt,
        refines: GaussianSelection | None,
        on_progress: ProgressCallback,
    ) -> ViewerResult:
        scene = self._describe_scene()
        goal = make_goal(
            scene.placement.transform_camera(camera), prompt, scene.frame_id, omit_indices=True
        )
        goal.refines = self._get_result_id(refines) if refines else ""
        message = _run_goal(self._segment_client, goal, on_progress)
        self._own_result_ids.add(message.id)
        result = self._load_result(message, scene.placement.inverted())
        return replace(result, text_score=message.text_score or None)

    def segment_scene(self, camera: Camera, on_progress: ProgressCallback) -> list[ViewerResult]:
        scene = self._describe_scene()
        info, pose = make_camera_messages(scene.placement.transform_camera(camera), scene.frame_id)
        goal = SegmentScene.Goal(camera_infos=[info], camera_poses=[pose], brief=True)
        return self._load_matches(_run_goal(self._scene_client, goal, on_progress).objects)

    def find_objects(self, text: str, on_progress: ProgressCallback) -> list[ViewerResult]:
        prompt = convert.prompt_to_message(Prompt(text=text))
        goal = Segment.Goal(prompt=prompt, all_matches=True, brief=True)
        message = _run_goal(self._segment_client, goal, on_progress)
        self._own_result_ids.add(message.id)
        return self._load_matches([message, *message.others])

    def keep_all(self, selections: Sequence[GaussianSelection], name: str) -> None:
        self._describe_scene()
        self._map.keep_all(selections, name)

    def keep(
        self,
        gaussians: GaussianSelection,
        name: str,
        replaced: GaussianSelection | None,
        take_overlaps: bool,
    ) -> None:
        self._describe_scene()
        if_taken = "replace" if replaced else "refuse"
        self._map.record_results(
            [gaussians],
            name=name,
            if_taken=if_taken,
            take_overlaps=take_overlaps,
            replaced=replaced,
            brief=True,
        )

    def edit(self, action: str, **arguments: Any) -> str:
        placement = self._describe_scene().placement
        for name, scale in (("offset", placement.scale), ("axis", 1)):
            if name in arguments:
                vector = placement.rotate_directions(arguments[name]) * scale
                arguments[name] = convert.to_xyz(vector, Vector3)
        return self._call_edit(action=action, **arguments).description

    def export(
        self, source: str | GaussianSelection | None, suffix: str, trim: bool = False
    ) -> bytes:
        self._describe_scene()
        key = self._get_result_id(source) if isinstance(source, GaussianSelection) else source or ""
        return self._map.download(key, suffix, trim)

    def export_model(self, name: str | None, suffix: str, scale: float) -> bytes:
        self._describe_scene()
        return self._map.download_model(name or "", suffix, scale)

    def save(self) -> str:
        return "The nodes save every change as it is made."

    def offer_recovery(self) -> None:
        """The nodes have no unsaved edits."""

    def close(self) -> None:
        self._executor.shutdown(1)
        self._node.destroy_node()

    def _describe_scene(self) -> SceneInfo:
        """Return the served scene, and give the following calls its revision and a new goal id."""
        self._map.begin_goal(RequestContext())
        scene = self._map.describe_scene()
        self._map.context = RequestContext(secrets.token_hex(8), scene.revision)
        return scene

    def _call_edit(self, **request: object) -> EditObjects.Response:
        if not self._edit_client.wait_for_service(DISCOVERY_TIMEOUT_S):
            raise WorkerError("map_server is not running.")
        future = self._edit_client.call_async(EditObjects.Request(brief=True, **request))
        return _check_error_code(_wait_for_future(future))

    def _get_result_id(self, gaussians: GaussianSelection) -> str:
        """Upload `gaussians` as a result, unless the map still has them among its latest ones."""
        try:
            self._map.recall_selection(self._result_ids[gaussians])
        except (KeyError, ObjectError):
            (record,) = self._map.record_results([gaussians], brief=True)
            self._result_ids[gaussians] = record.id
        return self._result_ids[gaussians]

    def _recall_result(self, result_id: str) -> GaussianSelection:
        gaussians = self._map.recall_selection(result_id)
        self._result_ids[gaussians] = result_id
        return gaussians

    def _load_matches(self, matches: Sequence[Segment.Result | OtherMatch]) -> list[ViewerResult]:
        self._describe_scene()
        return [
            ViewerResult(
                self._recall_result(match.id),
                object_name=match.name,
                text_score=match.text_score or None,
            )
            for match in matches
        ]

    def _load_external_result(self, message: ResultSummary) -> ViewerResult | None:
        if message.id in self._own_result_ids:
            return None
        try:
            return self._load_result(message, Similarity())
        except ObjectError:
            return None

    def _load_result(
        self, message: Segment.Result | ResultSummary, to_scene: Similarity
    ) -> ViewerResult:
        """`to_scene` maps the poses in `message` to the scene file's coordinates."""

        def convert_poses(poses: Sequence[Pose]) -> list[np.ndarray]:
            matrices = (convert.pose_from_message(p, "A drone's pose") for p in poses)
            return list(map(to_scene.transform_pose, matrices))

        self._describe_scene()
        images = [self._images[drone] for drone in sorted(self._images)]
        return ViewerResult(
            self._recall_result(message.id),
            object_name=message.name,
            seconds=next(time.seconds for time in message.times if time.stage == "total"),
            drone_poses=[convert_poses(drone.poses) for drone in message.drones],
            images=[np.reshape(i.data, (i.height, i.width, 3)) for i in images if i.width > 1],
        )


def _run_goal(client: ActionClient, goal: Message, on_progress: ProgressCallback) -> Message:
    """Return the result. If `on_progress` raises, the goal is canceled."""
    if not client.wait_for_server(DISCOVERY_TIMEOUT_S):
        raise WorkerError("segmentation_server is not running.")
    events = queue.SimpleQueue[Message | None]()  # feedback, and None for the result
    handle = _wait_for_future(client.send_goal_async(goal, events.put))
    finished = handle.get_result_async()
    finished.add_done_callback(lambda _: events.put(None))
    try:
        while event := events.get(timeout=RESPONSE_TIMEOUT_S):
            on_progress(event.feedback.stage, event.feedback.coverage)
    except queue.Empty:
        raise WorkerError(TIMEOUT_MESSAGE) from None
    except SagoError:
        handle.cancel_goal_async()
        _wait_for_future(finished)  # so that the next goal is not refused as busy
        raise
    return _check_error_code(finished.result().result)


def _wait_for_future(future: Future) -> Message:
    done = threading.Event()
    future.add_done_callback(lambda _: done.set())
    if not done.wait(RESPONSE_TIMEOUT_S):
        raise WorkerError(TIMEOUT_MESSAGE)
    return future.result()


def _check_error_code(response: Message) -> Message:
    if response.error_code:
        raise ERROR_TYPES.get(response.error_code, SagoError)(response.error_msg)
    return response
