"""The clients of the tracker, planner and filter nodes, which implement those interfaces."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from rcl_interfaces.srv import GetParameters
from rclpy.node import Node
from sago_msgs import srv

from sago_ros.interfaces import (
    Detection,
    GaussianSelection,
    MaskChoice,
    MaskPrediction,
    ObjectEstimate,
    SegmentationRequest,
    ViewPlan,
    Viewpoint,
    ViewRequest,
)
from sago_ros.nodes.rpc import messages
from sago_ros.nodes.rpc.client import RpcClient
from sago_ros.nodes.rpc.transport import BlockingServiceClient, Message
from sago_ros.render import View

LOAD_TIMEOUT_S = 3600


class TrackerClient(RpcClient):
    def __init__(self, node: Node, get_timeouts: Callable[[], tuple[float, float]]) -> None:
        super().__init__(node, "sam2_tracker", get_timeouts)
        self._detect = self._create_service_client(srv.DetectText, "detect_text")
        self._embed = self._create_service_client(srv.Embed, "embed")
        self._predict = self._create_service_client(srv.PredictMasks, "predict_masks")
        self._parameters = BlockingServiceClient(node, GetParameters, "sam2_tracker/get_parameters")
        self._services.append(self._parameters)
        self._resolution_by_instance: dict[str, int] = {}
        self._loaded_instances: dict[BlockingServiceClient, str] = {}

    def get_resolution(self) -> int:
        """Return the tracker's parameter `resolution`, which changes only at a restart."""
        instance_id = self.get_instance_id()
        if instance_id not in self._resolution_by_instance:
            self._parameters.send(GetParameters.Request(names=["resolution"]))
            (value,) = self._wait_for_response(self._parameters).values
            self._resolution_by_instance = {instance_id: value.integer_value}
        return self._resolution_by_instance[instance_id]

    def detect(self, image: np.ndarray, text: str) -> list[Detection]:
        request = srv.DetectText.Request(image=messages.encode_array(image), text=text)
        response = self._call_text_model(self._detect, request)
        boxes = map(tuple, np.reshape(response.boxes, (-1, 4)).tolist())
        return list(map(Detection, boxes, response.scores))

    def embed_images(self, images: Sequence[np.ndarray]) -> np.ndarray:
        request = srv.Embed.Request(images=list(map(messages.encode_array, images)))
        return messages.decode_array(self._call_text_model(self._embed, request).embeddings)

    def embed_text(self, text: str) -> np.ndarray:
        request = srv.Embed.Request(text=text)
        return messages.decode_array(self._call_text_model(self._embed, request).embeddings)

    def predict_masks(
        self,
        views: Sequence[ViewRequest],
        images: Sequence[np.ndarray],
        previous: MaskChoice | None,
    ) -> list[MaskPrediction]:
        without_indices = (replace(each, view=View(each.view.camera)) for each in views)
        request = srv.PredictMasks.Request(
            views=list(map(messages.encode_view_request, without_indices)),
            images=list(map(messages.encode_array, images)),
            previous_choice=messages.encode_choice(previous),
        )
        return messages.decode_predictions(self._call(self._predict, request))

    def _call_text_model(self, service: BlockingServiceClient, request: Message) -> Message:
        """The first call may download a model, so the usual timeout does not apply to it."""
        instance_id = self.get_instance_id()
        is_loaded = self._loaded_instances.get(service) == instance_id
        response = self._call(service, request, min_timeout=0 if is_loaded else LOAD_TIMEOUT_S)
        self._loaded_instances[service] = instance_id
        return response


class PlannerClient(RpcClient):
    def __init__(self, node: Node, get_timeouts: Callable[[], tuple[float, float]]) -> None:
        super().__init__(node, "drone_planner", get_timeouts)
        self._start = self._create_service_client(srv.StartGoal, "start_goal")
        self._plan = self._create_service_client(srv.PlanViews, "plan_views")

    def start(self, request: SegmentationRequest) -> None:
        self._call(self._start, messages.encode_segmentation_request(request))

    def plan_views(self, estimate: ObjectEstimate) -> ViewPlan:
        request = srv.PlanViews.Request(estimate=messages.encode_estimate(estimate))
        response = self._call(self._plan, request)
        return ViewPlan(
            viewpoints=tuple(map(messages.decode_viewpoint, response.viewpoints)),
            coverage=response.coverage,
            stop_reasons=tuple(response.stop_reasons),
        )


class FilterClient(RpcClient):
    def __init__(self, node: Node, get_timeouts: Callable[[], tuple[float, float]]) -> None:
        super().__init__(node, "mff", get_timeouts)
        self._start = self._create_service_client(srv.StartGoal, "start_goal")
        self._initialize = self._create_service_client(srv.UpdateFilter, "initialize_filter")
        self._build_views = self._create_service_client(srv.BuildViews, "build_views")
        self._update = self._create_service_client(srv.UpdateFilter, "update_filter")
        self._finish = self._create_service_client(srv.FinishFilter, "finish_filter")

    def start(self, request: SegmentationRequest) -> ViewRequest:
        response = self._call(self._start, messages.encode_segmentation_request(request))
        return messages.decode_view_request(response.prompt_view)

    def initialize(self, prediction: MaskPrediction) -> ObjectEstimate | ViewRequest:
        request = srv.UpdateFilter.Request(**messages.encode_predictions([prediction]))
        response = self._call(self._initialize, request)
        if response.prompt_view:
            return messages.decode_view_request(response.prompt_view[0])
        return messages.decode_estimate(response.estimate)

    def build_views(self, viewpoints: Sequence[Viewpoint]) -> list[ViewRequest]:
        request = srv.BuildViews.Request(
            viewpoints=list(map(messages.encode_viewpoint, viewpoints))
        )
        return list(map(messages.decode_view_request, self._call(self._build_views, request).views))

    def update(self, predictions: Sequence[MaskPrediction]) -> ObjectEstimate:
        request = srv.UpdateFilter.Request(**messages.encode_predictions(predictions))
        return messages.decode_estimate(self._call(self._update, request).estimate)

    def finish(self) -> tuple[GaussianSelection, np.ndarray]:
        response = self._call(self._finish, srv.FinishFilter.Request())
        return messages.decode_selection(response.selection), response.centroid
