"""The filter of the `evidence` method."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sago_ros.errors import NotFoundError
from sago_ros.geometry.camera import Camera
from sago_ros.geometry.masks import sample_pixels
from sago_ros.geometry.orbit import Orbit
from sago_ros.geometry.percentiles import compute_weighted_quantiles, sample_by_weight
from sago_ros.geometry.region import ConvexRegion
from sago_ros.interfaces import (
    GaussianSelection,
    MaskChoice,
    MaskPrediction,
    ObjectEstimate,
    Renderer,
    SegmentationRequest,
    Viewpoint,
    ViewRequest,
)
from sago_ros.mff.evidence.classification import Classification, Evidence, classify_clusters
from sago_ros.mff.evidence.cluster_features import PromptType
from sago_ros.mff.evidence.confidence import compute_confidence_features, compute_expected_iou
from sago_ros.mff.evidence.config import CONFIG
from sago_ros.mff.evidence.drone_view import build_drone_view
from sago_ros.mff.evidence.graph import ClusterGraph, ObjectFrame
from sago_ros.mff.evidence.mask_features import compute_drone_features, compute_image_features
from sago_ros.mff.evidence.models import Models, get_default_models
from sago_ros.mff.evidence.observation import Observation, compute_signed_distances
from sago_ros.mff.evidence.prompt_masks import rank_prompt_masks
from sago_ros.mff.evidence.prompt_view import PromptView, find_near_plane, has_margin
from sago_ros.mff.prompt_check import NOT_FOUND_MESSAGE
from sago_ros.mff.selection import build_selection
from sago_ros.render.subset import GaussianSubset
from sago_ros.render.view import MaskWeights, RenderedImage, View

SURFACE_MESSAGE = "The prompt is on a floor, a wall or a table, not on an object."
POINT_COUNT = 1500  # in each of the point sets of an estimate


class EvidenceFilter:
    def __init__(self, renderer: Renderer, models: Models | None = None) -> None:
        self._renderer = renderer
        self._models = models or get_default_models()
        # Set by `start`:
        self._request: SegmentationRequest
        self._near: float
        self._prompt_view: PromptView
        self._view: View  # renders `_prompt_view`
        # Set by `initialize`:
        self.classification: Classification
        self._confidence: float
        self._may_be_surface: bool
        # Set by `build_views`:
        self._drone_views: list[ViewRequest] = []

    def start(self, request: SegmentationRequest) -> ViewRequest:
        self._request = request
        prompt_view = PromptView.from_prompt(request.camera, request.prompt, request.resolution)
        self._near = find_near_plane(self._renderer, prompt_view)
        return self._set_prompt_view(prompt_view)

    def initialize(self, prediction: MaskPrediction) -> ObjectEstimate | ViewRequest:
        # A box gives the object's size, so its first view is already well framed.
        is_first_click_view = not self._request.prompt.box and self._prompt_view.prior is None
        if is_first_click_view and (view := self._refine_prompt_view(prediction)):
            return view
        return self._initialize_classification(prediction)

    def build_views(self, viewpoints: Sequence[Viewpoint]) -> Sequence[ViewRequest]:
        self._drone_views = [build_drone_view(self.classification, each) for each in viewpoints]
        return self._drone_views

    def update(self, predictions: Sequence[MaskPrediction]) -> ObjectEstimate:
        scored_views = [
            self._score_view(view, prediction)
            for view, prediction in zip(self._drone_views, predictions, strict=True)
        ]
        view_index = int(np.argmax([observation.quality for observation, _ in scored_views]))
        observation, mask_index = scored_views[view_index]
        previous = self.classification
        evidence = previous.evidence.with_observation(observation)
        self.classification = self._classify_clusters(
            self._rebuild_graph_if_needed(), evidence, previous
        )
        return self._update_estimate(MaskChoice(view_index, mask_index))

    def finish(self) -> tuple[GaussianSelection, np.ndarray]:
        if self._may_be_surface and self._confidence < CONFIG.min_confidence:
            raise NotFoundError(SURFACE_MESSAGE)
        observation = self.classification.evidence.observations[0]
        return build_selection(
            self.get_foreground(),
            prompted_indices=observation.indices[observation.inside > 0.8],
            up=self._request.up,
            confidence=self._confidence,
        )

    def get_foreground(self) -> GaussianSubset:
        return self.classification.graph.select_gaussians(self.classification.filled)

    def _refine_prompt_view(self, prediction: MaskPrediction) -> ViewRequest | None:
        qualities, _ = self._rank_prompt_masks(prediction, self._render_view(self._view))
        is_certain = qualities.max() > CONFIG.sufficient_mask_iou
        is_framed = has_margin(prediction.masks[qualities.argmax()])
        if is_certain and is_framed and len(self._request.prompt.points) > 1:
            return None
        refined = self._prompt_view.refine(prediction.masks, qualities, self._request.resolution)
        return self._set_prompt_view(refined)

    def _initialize_classification(self, prediction: MaskPrediction) -> ObjectEstimate:
        camera = self._view.camera
        prompt = self._request.prompt
        image = self._render_view(self._view)
        qualities, surface_probability = self._rank_prompt_masks(prediction, image)
        mask_index = int(qualities.argmax())
        if not prompt.box and surface_probability > CONFIG.max_surface_probability:
            raise NotFoundError(SURFACE_MESSAGE)
        self._may_be_surface = (
            not prompt.box and surface_probability > CONFIG.min_surface_probability
        )
        lift = self._lift_masks(self._view, prediction.masks)
        allowed_region = self._prompt_view.compute_allowed_region(prediction.masks[mask_index])
        clicks = np.reshape(() if prompt.box else self._prompt_view.prompts[0].points, (-1, 2))
        click_depths = sample_pixels(image.depth[None], clicks.tolist())[0]
        observation = Observation.from_candidates(camera, image, prediction.masks, lift, qualities)
        evidence = Evidence(
            observations=(observation,),
            prompt_type=PromptType(
                has_box=bool(prompt.box), is_single_click=len(prompt.points) == 1 and not prompt.box
            ),
            bound_distances=compute_signed_distances(allowed_region),
            click_points=camera.back_project(clicks, click_depths),
        )
        frame = estimate_frame(camera, lift, mask_index, self._request.up)
        self.classification = self._classify_clusters(self._build_graph(frame), evidence)
        if self.classification.is_cropped:  # the first drone view would truncate the object
            self.classification = self._classify_clusters(self._rebuild_graph_if_needed(), evidence)
        return self._update_estimate(MaskChoice(view_index=0, mask_index=mask_index))

    def _score_view(
        self, request: ViewRequest, prediction: MaskPrediction
    ) -> tuple[Observation, int]:
        """Return the observation of a drone view's best mask, and that mask's index."""
        camera = request.view.camera
        image = self._render_view(request.view)
        lift = self._lift_masks(request.view, prediction.masks)
        up = self._request.up
        features = compute_image_features(camera, image, prediction, request.prompts, up)
        features = compute_drone_features(features, lift, self.classification)
        qualities = self._models.drone_mask.predict(features)[:, 0]
        if len(clicks := self.classification.project_clicks(camera)):
            hit_fractions = sample_pixels(prediction.masks, clicks.tolist()).mean(axis=1)
            qualities *= np.interp(hit_fractions, (0, 0.6), (CONFIG.missed_click_factor, 1))
        observation = Observation.from_candidates(camera, image, prediction.masks, lift, qualities)
        return observation, int(qualities.argmax())

    def _update_estimate(self, choice: MaskChoice) -> ObjectEstimate:
        estimate = self._compute_estimate(choice)
        self._confidence = estimate.confidence
        return estimate

    def _set_prompt_view(self, prompt_view: PromptView) -> ViewRequest:
        self._prompt_view = prompt_view
        self._view = View(prompt_view.camera, near=self._near)
        return ViewRequest(self._view, prompt_view.prompts, use_memory=False)

    def _rank_prompt_masks(
        self, prediction: MaskPrediction, image: RenderedImage
    ) -> tuple[np.ndarray, float]:
        return rank_prompt_masks(
            view=self._prompt_view,
            image=image,
            prediction=prediction,
            models=self._models,
            up=self._request.up,
            max_size=self._request.max_size,
        )

    def _render_view(self, view: View) -> RenderedImage:
        return self._renderer.render([view])[0]

    def _lift_masks(self, view: View, masks: np.ndarray) -> MaskWeights:
        return self._renderer.lift([view], [masks])[0]

    def _build_graph(self, frame: ObjectFrame) -> ClusterGraph:
        cube = ConvexRegion.from_cube(frame.center, CONFIG.crop_extent * frame.radius, frame.axes)
        gaussians = self._renderer.crop(cube)
        if not len(gaussians):
            raise NotFoundError(NOT_FOUND_MESSAGE)
        return ClusterGraph.from_gaussians(gaussians, frame)

    def _rebuild_graph_if_needed(self) -> ClusterGraph:
        """Return the current graph, or a new one if the estimate no longer fits its frame."""
        current = self.classification
        frame = current.fit_frame(current.possible)
        graph = current.graph
        offset = np.linalg.norm(graph.frame.to_local(frame.center))
        log_scale_change = abs(np.log(frame.radius / graph.frame.radius))
        if max(offset, log_scale_change) <= CONFIG.max_frame_change:
            return graph
        return self._build_graph(frame)

    def _classify_clusters(
        self, graph: ClusterGraph, evidence: Evidence, previous: Classification | None = None
    ) -> Classification:
        cached_votes = previous.votes if previous and previous.graph is graph else ()
        return classify_clusters(graph, evidence, self._models, cached_votes)

    def _compute_estimate(self, choice: MaskChoice) -> ObjectEstimate:
        classification = self.classification
        graph = classification.graph
        probabilities = classification.probabilities

        def sample_points(weights: np.ndarray) -> np.ndarray:
            samples = sample_by_weight(weights * graph.masses + 1e-12, POINT_COUNT)
            return graph.frame.to_world(graph.positions[samples])

        frame = classification.fit_frame(classification.possible)
        features = compute_confidence_features(classification)
        return ObjectEstimate(
            center=frame.center,
            radius=frame.radius,
            count=int(graph.counts[classification.filled].sum()),
            confidence=float(self._models.confidence.predict(features[None])[0, 0]),
            points=sample_points(classification.selected),
            choice=choice,
            uncertain_points=sample_points((probabilities * (1 - probabilities)) ** 2),
            background_points=sample_points(
                graph.areas.clip(max=0.05) / graph.masses * ~classification.possible
            ),
            expected_iou=compute_expected_iou(classification),
        )


def estimate_frame(
    camera: Camera, lift: MaskWeights, mask_index: int, up: np.ndarray
) -> ObjectFrame:
    """Return a first object frame from one lifted mask, which may include distant background."""
    pixels, depths = camera.project(lift.means)
    weights = lift.get_inside_weights(mask_index) * (lift.mask_fractions[:, mask_index] / 255) ** 2
    if not weights.any():
        raise NotFoundError(NOT_FOUND_MESSAGE)
    span = np.ptp(compute_weighted_quantiles(pixels, weights, 0.03, 0.97), axis=0).max() + 1
    weights /= 1 + (lift.max_scales / depths * camera.fx / (0.1 * span)) ** 4
    (depth,) = compute_weighted_quantiles(depths, weights, 0.4)
    weights *= np.abs(depths - depth) <= 1.5 * span / camera.fx * depth + 1e-3 * depth
    low, high = compute_weighted_quantiles(pixels, weights, 0.005, 0.995)
    near, far = compute_weighted_quantiles(depths, weights, 0.05, 0.9)
    (median_scale,) = compute_weighted_quantiles(lift.max_scales, weights, 0.5)
    radius = max(
        0.6 * max(*high - low, 8) / camera.fx * depth, 0.6 * (far - near), 2 * median_scale
    )
    center_depth = np.array([(near + far) / 2 + 0.15 * radius])
    (center,) = camera.back_project((low + high)[None] / 2, center_depth)
    return ObjectFrame(center, float(radius), Orbit.from_eye(camera.position, center, up).axes)
