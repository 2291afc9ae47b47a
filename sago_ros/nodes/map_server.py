"""The node that owns the scene, its objects and their edits, and renders it."""

from __future__ import annotations

import os
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from sago_msgs import msg, srv
from scipy.spatial.transform import Rotation
from std_msgs.msg import Header

from sago_ros.errors import SagoError, SceneChangedError, SettingsError, WorkerError
from sago_ros.geometry.shape import Shape
from sago_ros.geometry.similarity import Similarity
from sago_ros.interfaces import GaussianSelection, Renderer
from sago_ros.io import load_scene
from sago_ros.nodes import convert, export_services, object_services
from sago_ros.nodes.error_codes import make_error_response
from sago_ros.nodes.parameters import SCALE_BOUNDS, parse_number
from sago_ros.nodes.rpc import messages, renderer_handlers
from sago_ros.nodes.rpc.transport import Message, ServiceType
from sago_ros.nodes.rpc.worker_node import WorkerNode
from sago_ros.nodes.scene_directories import check_scene_path, get_default_scene_directories
from sago_ros.nodes.scene_frame import SceneFrame
from sago_ros.nodes.scene_publisher import ScenePublisher
from sago_ros.nodes.served_scene import SCENE_CHANGED_MESSAGE, ServedScene
from sago_ros.nodes.tf_lookup import TfLookup
from sago_ros.nodes.workspace_services import WorkspaceServices
from sago_ros.scene import Scene
from sago_ros.scene.demo import build_demo


class MapServerNode(WorkerNode):
    NAME = "map_server"

    def __init__(self, overrides: Mapping[str, object]) -> None:
        super().__init__(overrides)
        values = self.parameter_values
        default_directory = (os.environ.get("ROS_HOME") or "~/.ros") + self.get_namespace()
        self._output_directory = Path(values["folder"] or default_directory).expanduser().absolute()
        self._scene_directories = values["scene_directories"] or get_default_scene_directories(
            values["scene"], self._output_directory
        )
        placement = Similarity.from_parts(
            values["orientation"], values["position"], values["scale"]
        )
        self._default_placement = None if np.array_equal(placement.matrix, np.eye(4)) else placement
        self._frame_id = values["frame"]
        self._publisher = ScenePublisher(self, self._frame_id)
        self._tf_lookup = TfLookup(self)
        self._first_revision = secrets.randbits(62)  # random, so that no restart repeats a revision
        self._revision = self._first_revision
        self._published_scene: Scene | None = None
        self._last_result: Shape | None = None  # if it was not kept
        self._download = export_services.ChunkedDownload()
        self._served: ServedScene  # set by `load`

    def load(self) -> None:
        values = self.parameter_values
        self._open_scene(values["scene"], values["spz_axes"], self._default_placement)

    def create_services(self) -> None:
        self._publish_state()
        self._add_public_service(srv.EditObjects, "edit_objects", self._edit_objects)
        self._add_public_service(srv.Export, "export", self._export)
        self._add_public_service(srv.LoadScene, "load_scene", self._load_scene)
        self._add_public_service(srv.LocateObjects, "locate_objects", self._locate_objects)
        for service_type, query in (
            (srv.FindSurfaces, WorkspaceServices.find_surfaces),
            (srv.FindPutDownPoses, WorkspaceServices.find_put_down_poses),
            (srv.GetCollisionGeometry, WorkspaceServices.get_collision_geometry),
        ):
            handle_query = partial(self._query_workspace, query)
            self._add_public_service(service_type, query.__name__, handle_query)
        self.add_internal_service(srv.DescribeScene, "describe_scene", self._describe_scene)
        self.add_internal_service(srv.RecordResults, "record_results", self._record_results)
        self.add_internal_service(srv.KeepAll, "keep_all", self._keep_all)
        self.add_internal_service(srv.RecallSelection, "recall_selection", self._recall_selection)
        self.add_internal_service(srv.Download, "download", self._download_chunk)
        for service_type, name, handler in (
            (srv.GetGaussians, "get_gaussians", renderer_handlers.get_gaussians),
            (srv.RenderViews, "render_views", renderer_handlers.render_views),
            (srv.LiftMasks, "lift_masks", renderer_handlers.lift_masks),
        ):
            self.add_internal_service(service_type, name, partial(self._use_renderer, handler))
        super().create_services()

    # The public services

    def _add_public_service(
        self, service_type: ServiceType, name: str, handler: Callable[[Message], Message]
    ) -> None:
        def handle(request: Message) -> Message:
            try:
                return self.run_job(name, partial(handler, request))
            except SagoError as error:
                self.get_logger().warning(f"{name} failed: {error}")
                return make_error_response(service_type.Response, error)

        self._server.add_service(service_type, name, handle)

    def _edit_objects(self, request: srv.EditObjects.Request) -> srv.EditObjects.Response:
        served = self._served
        description = ""
        if request.action in ("", "list"):
            self._reload_objects()
        else:
            edit = partial(
                object_services.edit,
                served=served,
                request=request,
                frame=self._create_scene_frame(),
                object_prefix=self.make_frame_id("objects/"),
            )
            try:
                description = served.edit_and_save(edit)
                self._last_result = None
            finally:
                self._publish_state()  # even a refused edit may have loaded another program's save
            self.get_logger().info(f"Edit: {request.action} {description or request.name!r}.")
        objects = self._publisher.describe_objects(served, request.brief)
        return srv.EditObjects.Response(
            objects=objects, revision=self._revision, description=description
        )

    def _export(self, request: srv.Export.Request) -> srv.Export.Response:
        self._reload_objects()
        return export_services.export(self._served, request, self._create_scene_frame())

    def _load_scene(self, request: srv.LoadScene.Request) -> srv.LoadScene.Response:
        if not request.path:
            raise SettingsError("`path` is empty.")
        check_scene_path(request.path, self._scene_directories)
        placement = self._default_placement
        if request.scale:
            pose = convert.pose_from_message(request.pose, "The scene's pose")
            scale = parse_number(request.scale, SCALE_BOUNDS)
            placement = Similarity.from_parts(pose[:3, :3], pose[:3, 3], scale)
        self._open_scene(request.path, request.spz_axes, placement)
        self._publish_state()
        return srv.LoadScene.Response(
            gaussians=len(self._served.objects.scene), revision=self._revision
        )

    def _locate_objects(self, request: srv.LocateObjects.Request) -> srv.LocateObjects.Response:
        try:
            response = self._query_workspace(WorkspaceServices.locate_objects, request)
        finally:
            if request.apply:
                self._publish_state()
        moved = [repr(each.name) for each in response.objects if each.state == each.MOVED]
        if request.apply and moved:
            self.get_logger().info(f"Edit: move {', '.join(moved)} as located.")
        response.revision = self._revision
        return response

    def _query_workspace(
        self, query: Callable[[WorkspaceServices, Message], Message], request: Message
    ) -> Message:
        self._reload_objects()
        services = WorkspaceServices(
            served=self._served,
            frame=self._create_scene_frame(),
            header=self.make_header(self._frame_id),
            depth_max_age=self.parameter_values["depth_max_age"],
        )
        return query(services, request)

    def _create_scene_frame(self) -> SceneFrame:
        timeout = self.parameter_values["tf_timeout"]
        look_up_transform = partial(self._tf_lookup.wait_for_transform, timeout=timeout)
        return SceneFrame(self._frame_id, self._served.placement, look_up_transform)

    # The internal services

    def _describe_scene(self, _: srv.DescribeScene.Request) -> srv.DescribeScene.Response:
        with suppress(SagoError):  # goals can go on with an unreadable objects file; edits cannot
            self._reload_objects()
        objects = self._served.objects
        return srv.DescribeScene.Response(
            size=len(objects.scene),
            revision=self._revision,
            frame_id=self._frame_id,
            placement=messages.encode_matrix(self._served.placement.matrix),
            extent=objects.scene.extent,
            up=msg.Array() if objects.up is None else messages.encode_array(objects.up),
            plane_normals=messages.encode_array(objects.scene.planes.normals),
            plane_scores=messages.encode_array(objects.scene.planes.scores),
            scene_id=self._served.scene_id,
            object_names=list(objects),
            object_poses=messages.encode_array(np.array(list(map(objects.get_pose, objects)))),
        )

    def _use_renderer(
        self, handler: Callable[[Renderer, Message], Message], request: Message
    ) -> Message:
        self._check_revision(request.context)
        return handler(self._served.objects.renderer, request)

    def _record_results(self, request: srv.RecordResults.Request) -> srv.RecordResults.Response:
        served = self._served
        if request.revert:
            served.revert_keep(request.context.goal_id)
            self._publish_state()
            return srv.RecordResults.Response()

        self._check_revision(request.context)
        results = list(map(messages.decode_selection, request.results))
        shapes = list(map(served.objects.shape, results))
        transform = Similarity(messages.decode_matrix(request.shape_transform))
        matches = [
            msg.OtherMatch(
                id=served.remember(result, request.context.goal_id),
                shape=convert.shape_to_message(
                    Header(), shape.transformed(transform), request.brief
                ),
                overlaps=list(served.objects.find_overlaps(result.indices)),
            )
            for result, shape in zip(results, shapes, strict=True)
        ]
        try:
            for match, name in zip(matches, self._keep_results(results, request), strict=False):
                match.name = name
            self._last_result = None if request.name else shapes[0].transformed(served.placement)
        finally:
            self._publish_state()
        return srv.RecordResults.Response(matches=matches)

    def _keep_results(
        self, results: list[GaussianSelection], request: srv.RecordResults.Request
    ) -> list[str]:
        if not request.name:
            return []
        names = self._served.keep_results(
            results,
            goal_id=request.context.goal_id,
            name=request.name,
            if_taken=request.if_taken,
            take_overlaps=request.take_overlaps,
            replaced=next(map(messages.decode_selection, request.replaced), None),
        )
        self.get_logger().info(f"Edit: keep {', '.join(map(repr, names))}.")
        return names

    def _keep_all(self, request: srv.KeepAll.Request) -> srv.KeepAll.Response:
        self._check_revision(request.context)
        results = list(map(messages.decode_selection, request.results))
        try:
            names = self._served.keep_new_results(
                results, goal_id=request.context.goal_id, name=request.name
            )
            self._last_result = None
        finally:
            self._publish_state()
        self.get_logger().info(f"Edit: keep {sum(map(bool, names))} objects.")
        return srv.KeepAll.Response(names=names)

    def _recall_selection(
        self, request: srv.RecallSelection.Request
    ) -> srv.RecallSelection.Response:
        self._check_revision(request.context)
        selection = self._served.recall(request.key)
        return srv.RecallSelection.Response(selection=messages.encode_selection(selection))

    def _download_chunk(self, request: srv.Download.Request) -> srv.Download.Response:
        self._check_revision(request.context)
        chunk = self._download.read_chunk(self._served, request)
        return srv.Download.Response(chunk=convert.to_byte_array(chunk))

    def _check_revision(self, context: msg.RequestContext) -> None:
        if self._first_revision <= context.revision < self._revision:
            raise SceneChangedError(SCENE_CHANGED_MESSAGE)
        if context.revision != self._revision:
            raise WorkerError(f"{self.NAME} was restarted during the goal.")

    # The served scene

    def _open_scene(self, path: str, spz_axes: str, placement: Similarity | None) -> None:
        scene = load_scene(path, spz_axes) if path else build_demo().scene
        device = self.parameter_values["device"]
        self._served = ServedScene(scene, device, placement, self._output_directory)
        self._last_result = None
        self.diagnostic_values["device"] = self._served.objects.renderer.device
        logger = self.get_logger()
        logger.info(f"Serving {len(scene):,} Gaussians of {path or 'the demo scene'}.")
        logger.info(_describe_placement(placement, self._frame_id))
        if self._served.loaded_path:
            logger.info(f"Its objects and edits are those of {self._served.loaded_path}.")

    def _reload_objects(self) -> None:
        """Serve the objects that another program has saved."""
        if self._served.objects.reload():
            self._publish_state()

    def _publish_state(self) -> None:
        scene = self._served.objects.scene
        if scene is not self._published_scene:
            self._published_scene = scene
            self._revision += 1
            self._publisher.publish_cloud(scene, self._served.placement)
        self._publisher.publish_objects(self._served, self._revision, self._last_result)


def _describe_placement(placement: Similarity | None, frame_id: str) -> str:
    if placement is None:
        return f"It is not placed: its coordinates are those of {frame_id!r}, and up is estimated."
    position = placement.translation.round(6).tolist()
    orientation = Rotation.from_matrix(placement.rotation).as_quat().round(6).tolist()
    return (
        f"It is placed in {frame_id!r} at position {position}, orientation {orientation} and "
        f"scale {placement.scale:g}, so up defaults to +z."
    )
