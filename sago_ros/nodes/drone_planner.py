"""The node that plans the drones' views, and publishes their poses and orbits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from sago_msgs.srv import PlanViews, StartGoal
from visualization_msgs.msg import MarkerArray

from sago_ros.geometry.camera import Camera
from sago_ros.interfaces import DRONE_NAMES, Planner, Viewpoint
from sago_ros.nodes.base import LATCHED
from sago_ros.nodes.convert import pose_to_message
from sago_ros.nodes.markers import make_orbit_markers
from sago_ros.nodes.rpc import messages
from sago_ros.nodes.rpc.worker_node import WorkerNode
from sago_ros.nodes.tf_broadcaster import FramePose, PeriodicTfBroadcaster
from sago_ros.planning import make_planner


class DronePlannerNode(WorkerNode):
    NAME = "drone_planner"

    def __init__(self, overrides: Mapping[str, object]) -> None:
        super().__init__(overrides)
        self._marker_publisher = self.create_publisher(MarkerArray, "orbits", LATCHED)
        self._tf_broadcaster = PeriodicTfBroadcaster(self)
        self._planner: Planner  # set for each goal
        self._viewpoints: Sequence[Viewpoint] = ()  # of the last plan
        # In the scene's frame:
        self._up = np.zeros(3)
        self._drone_cameras: list[list[Camera]] = []

    def create_services(self) -> None:
        self.add_internal_service(StartGoal, "start_goal", self._start_goal)
        self.add_internal_service(PlanViews, "plan_views", self._plan_views)
        super().create_services()

    def _start_goal(self, message: StartGoal.Request) -> StartGoal.Response:
        self.begin_goal(message)
        request = messages.decode_segmentation_request(message)
        self._planner = make_planner(request.method)
        self._planner.start(request)
        placement = self.goal_context.placement
        self._viewpoints = ()
        self._up = placement.rotate_directions(request.up)
        self._drone_cameras = [[placement.transform_camera(request.camera)] for _ in DRONE_NAMES]
        self._publish_drones(center=None)
        return StartGoal.Response()

    def _plan_views(self, request: PlanViews.Request) -> PlanViews.Response:
        self.check_goal(request)
        estimate = messages.decode_estimate(request.estimate)
        if self._viewpoints and estimate.choice:
            placement = self.goal_context.placement
            used = self._viewpoints[estimate.choice.view_index]
            self._drone_cameras[used.drone].append(placement.transform_camera(used.camera))
            self._publish_drones(center=placement.transform_points(estimate.center))
        plan = self._planner.plan_views(estimate)
        self._viewpoints = plan.viewpoints
        return PlanViews.Response(
            viewpoints=list(map(messages.encode_viewpoint, plan.viewpoints)),
            coverage=float(plan.coverage),
            stop_reasons=list(plan.stop_reasons),
        )

    def _publish_drones(self, center: np.ndarray | None) -> None:
        frame_id = self.goal_context.frame_id
        header = self.make_header(frame_id)
        markers = make_orbit_markers(header, self._drone_cameras, center, self._up)
        self._marker_publisher.publish(markers)
        poses = {
            self.make_frame_id(name): FramePose(
                frame_id, pose_to_message(cameras[-1].camera_to_world)
            )
            for name, cameras in zip(DRONE_NAMES, self._drone_cameras, strict=True)
        }
        self._tf_broadcaster.set_poses(poses)
