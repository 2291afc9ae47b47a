"""The loop. The library runs it on local objects, and the action server on clients of the nodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sago_ros.errors import NotFoundError
from sago_ros.geometry.shape import measure_size
from sago_ros.interfaces import (
    USER_CAMERA,
    Filter,
    MaskChoice,
    MaskPrediction,
    ObjectEstimate,
    Planner,
    PromptFilter,
    Renderer,
    SegmentationRequest,
    Tracker,
    ViewRequest,
)
from sago_ros.mff import EvidenceFilter, RemovalFilter, make_filter
from sago_ros.mff.live_depth import LiveDepth
from sago_ros.mff.prompt_check import check_not_empty
from sago_ros.planning import make_planner
from sago_ros.recorder import RunRecorder
from sago_ros.render.view import RenderedImage
from sago_ros.result import Result


@dataclass(frozen=True)
class PipelineComponents:
    renderer: Renderer
    tracker: Tracker
    planner: Planner
    filter: Filter
    removal_filter: PromptFilter  # for a correction by negative clicks alone

    @classmethod
    def from_local(
        cls, renderer: Renderer, tracker: Tracker, request: SegmentationRequest | None = None
    ) -> PipelineComponents:
        """Create the planner and the filters for `request`, or else for the default method."""
        return cls(
            renderer=renderer,
            tracker=tracker,
            planner=make_planner(request.method if request else "evidence"),
            filter=make_filter(request, renderer) if request else EvidenceFilter(renderer),
            removal_filter=RemovalFilter(renderer),
        )


@dataclass(frozen=True)
class SegmentationPipeline:
    components: PipelineComponents
    recorder: RunRecorder
    live_depth: LiveDepth | None = None

    def run(self, request: SegmentationRequest) -> Result:
        """Segment the object at a prompt of pixels. `dispatch.iterate_results` takes any prompt."""
        components = self.components
        mff = components.removal_filter if request.is_removal else components.filter
        estimate, prompt_view = self._initialize_estimate(mff, request)
        if not request.is_removal:
            estimate = self._refine_with_drones(estimate)

        if request.max_size and (ratio := measure_size(estimate.points) / request.max_size) > 1:
            raise NotFoundError(f"The object at the prompt is {ratio:.3g} times `max_size`.")
        with self.recorder.time_stage("filter"):
            selection, centroid = mff.finish()
            if self.live_depth:
                self.live_depth.check_object(
                    renderer=components.renderer,
                    indices=selection.indices,
                    points=estimate.points,
                    up=request.up,
                    near=prompt_view.view.near,
                )
        return self.recorder.build_result(selection, centroid)

    def _initialize_estimate(
        self, mff: PromptFilter, request: SegmentationRequest
    ) -> tuple[ObjectEstimate, ViewRequest]:
        """Return the first estimate, and the prompt view that gave it."""
        with self.recorder.time_stage("filter"):
            self.components.planner.start(request)
            prompt_view = mff.start(request)
        while True:
            images = self._render([prompt_view])
            self._check_prompt_view(prompt_view, images[0])
            predictions = self._predict_masks([prompt_view], images, previous=None)
            with self.recorder.time_stage("filter"):
                outcome = mff.initialize(predictions[0])
            if isinstance(outcome, ObjectEstimate):
                self.recorder.add_estimate(outcome, [prompt_view], images, predictions)
                return outcome, prompt_view
            prompt_view = outcome

    def _refine_with_drones(self, estimate: ObjectEstimate) -> ObjectEstimate:
        mff = self.components.filter
        while True:
            with self.recorder.time_stage("plan"):
                plan = self.components.planner.plan_views(estimate)
            self.recorder.plan = plan
            if not plan.viewpoints:
                return estimate
            with self.recorder.time_stage("filter"):
                views = mff.build_views(plan.viewpoints)
            images = self._render(views)
            predictions = self._predict_masks(views, images, previous=estimate.choice)
            with self.recorder.time_stage("filter"):
                estimate = mff.update(predictions)
            self.recorder.add_estimate(estimate, views, images, predictions)

    def _render(self, views: Sequence[ViewRequest]) -> Sequence[RenderedImage]:
        with self.recorder.time_stage("render"):
            return self.components.renderer.render(
                [replace(each.view, color_only=each.drone != USER_CAMERA) for each in views]
            )

    def _check_prompt_view(self, prompt_view: ViewRequest, image: RenderedImage) -> None:
        if prompt_view.view.indices is not None:  # a removal renders the earlier result alone
            return
        if self.live_depth:
            self.live_depth.check_prompt(prompt_view.view.camera, image, prompt_view.prompts[0])
        check_not_empty(image, prompt_view.prompts[0])

    def _predict_masks(
        self,
        views: Sequence[ViewRequest],
        images: Sequence[RenderedImage],
        previous: MaskChoice | None,
    ) -> Sequence[MaskPrediction]:
        with self.recorder.time_stage("track"):
            colors = [image.colour for image in images]
            predictions = self.components.tracker.predict_masks(views, colors, previous)
        self.recorder.view_count += len(views)
        return predictions
