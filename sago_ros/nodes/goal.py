"""Converting the actions' goals to the library's terms and the scene file's coordinates."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import PoseStamped, Vector3
from sago_msgs import msg
from sago_msgs.action import Segment, SegmentScene
from sensor_msgs.msg import CameraInfo
from std_msgs.msg import Header

from sago_ros.errors import CameraError, PromptError, SettingsError
from sago_ros.geometry.similarity import Similarity
from sago_ros.geometry.up import parse_up
from sago_ros.interfaces import SegmentationRequest
from sago_ros.inventory import InventoryRequest
from sago_ros.mff.live_depth import LiveDepth
from sago_ros.nodes import convert
from sago_ros.nodes.rpc.map_client import MapClient, SceneInfo
from sago_ros.nodes.scene_frame import SceneFrame, check_live_image, get_camera_header
from sago_ros.planning.point_view import find_view_of_point
from sago_ros.settings import Settings


@dataclass(frozen=True, eq=False)
class ResultFrame:
    header: Header  # its stamp is that of the camera's image, or else of the goal
    transform: Similarity  # from the scene file into that frame


@dataclass(frozen=True, eq=False)
class SearchRequest:
    """Text without a camera."""

    text: str
    inventory: InventoryRequest
    max_size: float | None


@dataclass(frozen=True, eq=False)
class ParsedGoal[Request]:
    request: Request
    result_frame: ResultFrame
    live_depth: LiveDepth | None = None


@dataclass(frozen=True, eq=False)
class GoalParser:
    scene: SceneInfo
    frame: SceneFrame
    map_client: MapClient
    parameters: Mapping[str, Any]  # of segmentation_server
    resolution: int
    now: Time

    def parse_segment(self, goal: Segment.Goal) -> ParsedGoal[SegmentationRequest]:
        scene = self.scene
        method = Settings(method=goal.method or self.parameters["method"]).method
        up = self._get_known_up(goal.up)
        refines = self.map_client.recall_selection(goal.refines) if goal.refines else None
        if refines:
            up = refines.up
        depth = convert.depth_from_message(goal.depth)

        if goal.point.header.frame_id:
            if goal.prompt != msg.Prompt() or depth is not None:
                raise PromptError("`point` is a prompt by itself, without `prompt` or `depth`.")
            stamp = goal.point.header.stamp
            up = scene.planes.up if up is None else up
            point = self.frame.parse_point(goal.point)
            camera, prompt = find_view_of_point(self.map_client, point, up, scene.extent)
        else:
            stamp = get_camera_header(goal.camera_info, goal.camera_pose).stamp
            camera = self.frame.parse_camera(goal.camera_info, goal.camera_pose, goal.rectified)
            prompt = convert.prompt_from_message(goal.prompt).validate_for(camera)
            up = scene.planes.estimate_up(camera) if up is None else up

        live_depth = None
        if depth is not None:
            max_age = self.parameters["depth_max_age"]
            check_live_image(
                goal.depth, "depth", goal.camera_info, goal.camera_pose, self.now, max_age
            )
            tolerance = self.parameters["depth_tolerance"]
            live_depth = LiveDepth(camera, depth / scene.placement.scale, tolerance)
        request = SegmentationRequest(
            camera=camera,
            prompt=prompt,
            method=method,
            resolution=self.resolution,
            up=up,
            refines=refines,
            max_size=goal.max_size / scene.placement.scale or None,
        )
        return ParsedGoal(request, self._look_up_result_frame(goal.result_frame, stamp), live_depth)

    def parse_search(self, goal: Segment.Goal) -> ParsedGoal[SearchRequest]:
        if goal.refines or convert.depth_from_message(goal.depth) is not None:
            raise PromptError("Text without a camera takes neither `refines` nor `depth`.")
        if not goal.max_size >= 0:
            raise SettingsError(f"`max_size` must be a positive number, but is {goal.max_size}.")
        request = SearchRequest(
            text=convert.prompt_from_message(goal.prompt).text,
            inventory=self._build_inventory_request(goal.up),
            max_size=goal.max_size / self.scene.placement.scale or None,
        )
        return ParsedGoal(request, self._look_up_result_frame(goal.result_frame, Time()))

    def parse_segment_scene(self, goal: SegmentScene.Goal) -> ParsedGoal[InventoryRequest]:
        infos = goal.camera_infos
        poses = goal.camera_poses or [PoseStamped()] * len(infos)
        if len(poses) != len(infos):
            raise CameraError(
                f"`camera_poses` must be empty or have {len(infos)} elements, like "
                f"`camera_infos`, but has {len(poses)}."
            )
        views = list(zip(infos, poses, strict=True))
        request = replace(
            self._build_inventory_request(goal.up),
            cameras=[self.frame.parse_camera(*view, goal.rectified) for view in views] or None,
            region=self.frame.parse_region(goal.region),
        )
        stamp = get_camera_header(*views[0]).stamp if views else goal.region.header.stamp
        return ParsedGoal(request, self._look_up_result_frame(goal.result_frame, stamp))

    def _build_inventory_request(self, up: Vector3) -> InventoryRequest:
        return InventoryRequest(
            scene_size=self.scene.size,
            planes=self.scene.planes,
            up=self._get_known_up(up),
            resolution=self.resolution,
        )

    def _get_known_up(self, goal_up: Vector3) -> np.ndarray | None:
        """Return the up of the goal, the parameter or the placement, in that order, if any."""
        requested = convert.from_xyz(goal_up)
        up = parse_up(requested) if requested.any() else self.parameters["up"]
        return (
            self.scene.up if up is None else self.scene.placement.inverted().rotate_directions(up)
        )

    def _look_up_result_frame(self, frame_id: str, stamp: Time) -> ResultFrame:
        frame_id = frame_id.lstrip("/") or self.scene.frame_id
        scene_header = Header(stamp=stamp, frame_id=self.scene.frame_id)
        return ResultFrame(
            header=Header(stamp=self.now if stamp == Time() else stamp, frame_id=frame_id),
            transform=self.frame.look_up_transform(frame_id, scene_header) @ self.scene.placement,
        )


def is_search_goal(goal: Segment.Goal) -> bool:
    """Return whether `goal` has text, and nothing that suggests a camera or a point."""
    has_frame = goal.camera_pose.header.frame_id or goal.point.header.frame_id
    return bool(goal.prompt.text) and not has_frame and goal.camera_info == CameraInfo()
