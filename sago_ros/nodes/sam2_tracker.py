"""The node that owns the models and the drones' memory banks."""

from __future__ import annotations

from collections.abc import Mapping

from sago_msgs.srv import DetectText, Embed, PredictMasks

from sago_ros.interfaces import USER_CAMERA, Tracker
from sago_ros.nodes.rpc import messages
from sago_ros.nodes.rpc.worker_node import WorkerNode
from sago_ros.settings import Settings
from sago_ros.tracking import make_tracker


class Sam2TrackerNode(WorkerNode):
    NAME = "sam2_tracker"

    def __init__(self, overrides: Mapping[str, object]) -> None:
        super().__init__(overrides)
        self._settings = Settings(**self.parameter_values)
        self._tracker: Tracker  # set by `load`

    def load(self) -> None:
        tracker = make_tracker(self._settings)
        self._tracker = tracker
        self.diagnostic_values["device"] = tracker.device

    def create_services(self) -> None:
        self.add_internal_service(DetectText, "detect_text", self._detect_text)
        self.add_internal_service(Embed, "embed", self._embed)
        self.add_internal_service(PredictMasks, "predict_masks", self._predict_masks)
        super().create_services()

    def _detect_text(self, request: DetectText.Request) -> DetectText.Response:
        detections = self._tracker.detect(messages.decode_array(request.image), request.text)
        return DetectText.Response(
            boxes=[edge for detection in detections for edge in detection.box],
            scores=[detection.score for detection in detections],
        )

    def _embed(self, request: Embed.Request) -> Embed.Response:
        images = list(map(messages.decode_array, request.images))
        tracker = self._tracker
        embeddings = tracker.embed_images(images) if images else tracker.embed_text(request.text)
        return Embed.Response(embeddings=messages.encode_array(embeddings))

    def _predict_masks(self, request: PredictMasks.Request) -> PredictMasks.Response:
        if any(view.drone == USER_CAMERA for view in request.views):
            self.begin_goal(request)
        self.check_goal(request)
        predictions = self._tracker.predict_masks(
            views=list(map(messages.decode_view_request, request.views)),
            images=list(map(messages.decode_array, request.images)),
            previous=messages.decode_choice(request.previous_choice),
        )
        return PredictMasks.Response(**messages.encode_predictions(predictions))
