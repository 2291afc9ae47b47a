"""The node that owns the foreground set, filters it, and publishes it."""

from __future__ import annotations

from collections.abc import Mapping

from sago_msgs.srv import BuildViews, FinishFilter, StartGoal, UpdateFilter
from sensor_msgs.msg import PointCloud2

from sago_ros.errors import WorkerError
from sago_ros.interfaces import Filter, ObjectEstimate, ViewRequest
from sago_ros.mff import RemovalFilter, make_filter, warm_up
from sago_ros.mff.evidence.filter import EvidenceFilter
from sago_ros.mff.frustum import FrustumFilter
from sago_ros.nodes.base import LATCHED
from sago_ros.nodes.convert import cloud_to_message
from sago_ros.nodes.rpc import messages
from sago_ros.nodes.rpc.map_client import MapClient
from sago_ros.nodes.rpc.worker_node import WorkerNode
from sago_ros.render import GaussianSubset


class MffNode(WorkerNode):
    NAME = "mff"

    def __init__(self, overrides: Mapping[str, object]) -> None:
        super().__init__(overrides)
        self._map = MapClient(self, self.get_timeouts)
        self._cloud_publisher = self.create_publisher(PointCloud2, "foreground", LATCHED)
        self._filter: EvidenceFilter | FrustumFilter | RemovalFilter  # set for each goal

    def load(self) -> None:
        warm_up()

    def create_services(self) -> None:
        self.add_internal_service(StartGoal, "start_goal", self._start_goal)
        self.add_internal_service(UpdateFilter, "initialize_filter", self._initialize_filter)
        self.add_internal_service(BuildViews, "build_views", self._build_views)
        self.add_internal_service(UpdateFilter, "update_filter", self._update_filter)
        self.add_internal_service(FinishFilter, "finish_filter", self._finish_filter)
        super().create_services()

    def _start_goal(self, message: StartGoal.Request) -> StartGoal.Response:
        self.begin_goal(message)
        self._map.begin_goal(self.goal_context)
        request = messages.decode_segmentation_request(message)
        if request.is_removal:
            self._filter = RemovalFilter(self._map)
        else:
            self._filter = make_filter(request, self._map)
        self._publish_cloud(None)
        prompt_view = self._filter.start(request)
        return StartGoal.Response(prompt_view=messages.encode_view_request(prompt_view))

    def _initialize_filter(self, request: UpdateFilter.Request) -> UpdateFilter.Response:
        self.check_goal(request)
        outcome = self._filter.initialize(messages.decode_predictions(request)[0])
        if isinstance(outcome, ViewRequest):
            return UpdateFilter.Response(prompt_view=[messages.encode_view_request(outcome)])
        return self._report_estimate(outcome)

    def _build_views(self, request: BuildViews.Request) -> BuildViews.Response:
        self.check_goal(request)
        viewpoints = list(map(messages.decode_viewpoint, request.viewpoints))
        views = self._get_drone_filter().build_views(viewpoints)
        return BuildViews.Response(views=list(map(messages.encode_view_request, views)))

    def _update_filter(self, request: UpdateFilter.Request) -> UpdateFilter.Response:
        self.check_goal(request)
        estimate = self._get_drone_filter().update(messages.decode_predictions(request))
        return self._report_estimate(estimate)

    def _finish_filter(self, request: FinishFilter.Request) -> FinishFilter.Response:
        self.check_goal(request)
        selection, centroid = self._filter.finish()
        self._publish_cloud(self._filter.get_foreground())
        return FinishFilter.Response(
            selection=messages.encode_selection(selection), centroid=centroid
        )

    def _get_drone_filter(self) -> Filter:
        if isinstance(self._filter, RemovalFilter):
            raise WorkerError("A correction by negative clicks has no drone views.")
        return self._filter

    def _report_estimate(self, estimate: ObjectEstimate) -> UpdateFilter.Response:
        if self._cloud_publisher.get_subscription_count():
            self._publish_cloud(self._filter.get_foreground())
        return UpdateFilter.Response(estimate=messages.encode_estimate(estimate))

    def _publish_cloud(self, gaussians: GaussianSubset | None) -> None:
        cloud = cloud_to_message(
            header=self.make_header(self.goal_context.frame_id),
            gaussians=gaussians,
            placement=self.goal_context.placement,
            max_points=self.parameter_values["cloud_points"],
        )
        self._cloud_publisher.publish(cloud)
