"""Answering a robot's questions: where objects are, where they can go, and what to avoid."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from geometry_msgs.msg import PoseStamped
from sago_msgs import msg, srv
from shape_msgs.msg import Plane
from std_msgs.msg import Header

from sago_ros.errors import DepthError, NotFoundError, SettingsError
from sago_ros.geometry.box import Box
from sago_ros.nodes import convert
from sago_ros.nodes.object_messages import build_object_pose
from sago_ros.nodes.scene_frame import SceneFrame, check_live_image
from sago_ros.nodes.served_scene import ServedScene
from sago_ros.registration import ObjectStatuses, locate_objects
from sago_ros.workspace import (
    SupportSurface,
    compute_obstacle_boxes,
    find_put_down_poses,
    find_support_surfaces,
)

DEFAULT_POSE_COUNT = 10
MAX_OBSTACLE_COUNT = 1000  # in a request


@dataclass(frozen=True, eq=False)
class WorkspaceServices:
    """Handles one request. Its responses are in the scene's frame, and have `header`."""

    served: ServedScene
    frame: SceneFrame
    header: Header
    depth_max_age: float

    def locate_objects(self, request: srv.LocateObjects.Request) -> srv.LocateObjects.Response:
        """The response lacks its `revision`."""
        objects = self.served.objects
        info = request.camera_info
        camera = self.frame.parse_camera(info, request.camera_pose, request.rectified)
        depth = convert.depth_from_message(request.depth)
        color = convert.color_from_message(request.color)
        if depth is None:
            raise DepthError("`depth` is empty.")
        images = {"depth": request.depth} | ({} if color is None else {"color": request.color})
        for label, image in images.items():
            check_live_image(
                image, label, info, request.camera_pose, self.header.stamp, self.depth_max_age
            )

        def locate() -> ObjectStatuses:
            statuses = locate_objects(objects, camera, depth / self.served.placement.scale, color)
            if request.apply:
                objects.set_poses(statuses.moved_poses, fill=request.fill)
            return statuses

        statuses = self.served.edit_and_save(locate) if request.apply else locate()
        return srv.LocateObjects.Response(
            objects=[
                msg.ObjectStatus(
                    name=name,
                    state=status.state,
                    pose=self._build_pose(status.pose)
                    if status.state == "moved"
                    else build_object_pose(self.served, name, self.header),
                    score=float(status.score),
                    revision=objects.get_revision(name),
                )
                for name, status in statuses.items()
            ],
            obstacles=[self._build_box(obstacle.box) for obstacle in statuses.obstacles],
        )

    def find_surfaces(self, request: srv.FindSurfaces.Request) -> srv.FindSurfaces.Response:
        region = self.frame.parse_region(request.region)
        surfaces = find_support_surfaces(self.served.objects, region)
        return srv.FindSurfaces.Response(surfaces=list(map(self._build_surface, surfaces)))

    def find_put_down_poses(
        self, request: srv.FindPutDownPoses.Request
    ) -> srv.FindPutDownPoses.Response:
        if len(request.obstacles) > MAX_OBSTACLE_COUNT:
            raise SettingsError(
                f"`obstacles` has at most {MAX_OBSTACLE_COUNT:,} boxes, "
                f"not {len(request.obstacles):,}."
            )
        poses = find_put_down_poses(
            self.served.objects,
            request.name,
            surface=next(map(self._parse_surface, request.surface), None),
            region=self.frame.parse_region(request.region),
            near=self.frame.parse_point(request.near) if request.near.header.frame_id else None,
            clearance=request.clearance / self.served.placement.scale or None,
            max_count=request.max_count or DEFAULT_POSE_COUNT,
            obstacles=[self.frame.parse_box(box, "obstacles") for box in request.obstacles],
        )
        if not poses:
            raise NotFoundError(f"There is no free, observed surface for {request.name!r}.")
        return srv.FindPutDownPoses.Response(poses=list(map(self._build_pose, poses)))

    def get_collision_geometry(
        self, request: srv.GetCollisionGeometry.Request
    ) -> srv.GetCollisionGeometry.Response:
        region = self.frame.parse_region(request.region)
        if not (request.name or region):
            raise SettingsError("Both `name` and `region` are empty.")
        response = srv.GetCollisionGeometry.Response()
        if region:
            voxel_size = request.voxel_size / self.served.placement.scale or None
            boxes = compute_obstacle_boxes(self.served.objects, region, voxel_size)
            response.obstacles = list(map(self._build_box, boxes))
        if request.name:
            response.parts = [
                convert.mesh_to_message(part.vertices, part.triangles)
                for part in self.served.compute_local_parts(request.name, request.padding)
            ]
        return response

    def _build_pose(self, pose: np.ndarray) -> PoseStamped:
        placed = self.served.placement.transform_pose(pose)
        return PoseStamped(header=self.header, pose=convert.pose_to_message(placed))

    def _build_box(self, box: Box) -> msg.OrientedBox:
        return convert.box_to_message(self.header, box.transformed(self.served.placement))

    def _build_surface(self, surface: SupportSurface) -> msg.SupportSurface:
        surface = surface.transformed(self.served.placement)
        return msg.SupportSurface(
            header=self.header,
            plane=Plane(coef=surface.plane),
            outline=list(map(convert.to_xyz, surface.outline)),
            area=float(surface.area),
        )

    def _parse_surface(self, message: msg.SupportSurface) -> SupportSurface:
        plane = np.array(message.plane.coef)
        outline = np.array(list(map(convert.from_xyz, message.outline)))
        normal_length = np.linalg.norm(plane[:3])
        if not (len(outline) >= 3 and normal_length and np.isfinite([*plane, *outline.flat]).all()):
            raise SettingsError("`surface` must have a finite plane, and three or more vertices.")
        surface = SupportSurface(plane=plane / normal_length, outline=outline, area=message.area)
        return surface.transformed(self.frame.look_up_source(message.header))
