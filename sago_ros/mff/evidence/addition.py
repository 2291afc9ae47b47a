"""A correction by positive prompts: the union of the previous result and a new segment."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from sago_ros.errors import PromptError
from sago_ros.geometry.masks import find_inner_points
from sago_ros.geometry.prompt import MAX_POINTS, Prompt
from sago_ros.interfaces import (
    Addition,
    GaussianSelection,
    MaskChoice,
    ObjectEstimate,
    Renderer,
    SegmentationRequest,
    ViewRequest,
)
from sago_ros.mff.evidence.clicks import lift_clicks
from sago_ros.mff.evidence.config import CONFIG
from sago_ros.mff.evidence.filter import EvidenceFilter
from sago_ros.mff.selection import build_selection
from sago_ros.render.subset import GaussianSubset
from sago_ros.render.view import View
from sago_ros.utils.indices import IndexArray, isin, setdiff, union

PREVIOUS_POINT_COUNT = 2  # the clicks that represent the previous result in a prompt
MASK_SIDE = 160  # of the image in which they are chosen, in pixels


def gather_refined_gaussians(renderer: Renderer, previous: GaussianSelection) -> GaussianSubset:
    gaussians = renderer.gather(previous.indices)
    if not len(gaussians):
        raise PromptError("The result that is to be corrected is no longer in the scene.")
    return gaussians


class AdditionFilter(EvidenceFilter):
    def __init__(self, renderer: Renderer) -> None:
        super().__init__(renderer)
        # Set by `start`:
        self._previous: GaussianSelection
        self._previous_gaussians: GaussianSubset
        self._clicked_indices: IndexArray

    def start(self, request: SegmentationRequest) -> ViewRequest:
        assert request.refines is not None
        self._previous = request.refines
        self._previous_gaussians = gather_refined_gaussians(self._renderer, request.refines)
        clicks = lift_clicks(self._renderer, request.camera, request.prompt.points)
        self._clicked_indices = union(np.empty(0, int), *(click.indices for click in clicks))
        return super().start(replace(request, prompt=self._extend_prompt(request)))

    def finish(self) -> tuple[GaussianSelection, np.ndarray]:
        previous = self._previous
        clicked_indices = self._clicked_indices
        gaussians = self.get_foreground()
        added_indices = setdiff(gaussians.indices, previous.indices)
        additions = previous.additions
        if len(added_indices):
            additions += (Addition(added_indices, clicked_indices, previous.confidence),)
        new_prompted_indices = clicked_indices[isin(clicked_indices, added_indices)]
        return build_selection(
            gaussians,
            prompted_indices=union(previous.prompted_indices, new_prompted_indices),
            up=self._request.up,
            confidence=self._confidence,
            additions=additions,
        )

    def get_foreground(self) -> GaussianSubset:
        indices = union(self._previous_gaussians.indices, super().get_foreground().indices)
        return self._renderer.gather(indices)

    def _compute_estimate(self, choice: MaskChoice) -> ObjectEstimate:
        """Take the lower of the two confidences, unless the new segment covers the union."""
        estimate = super()._compute_estimate(choice)
        segment_indices = super().get_foreground().indices
        count = len(union(self._previous_gaussians.indices, segment_indices))
        confidence = estimate.confidence
        if len(segment_indices) <= CONFIG.min_superset_fraction * count:
            confidence = min(self._previous.confidence, confidence)
        return replace(estimate, count=count, confidence=confidence)

    def _extend_prompt(self, request: SegmentationRequest) -> Prompt:
        """Add clicks on the previous result, if the user's clicks are on an adjacent part."""
        prompt = request.prompt
        previous = self._previous_gaussians
        if (
            prompt.box
            or not len(self._clicked_indices)
            or len(prompt.points) + PREVIOUS_POINT_COUNT > MAX_POINTS
        ):
            return prompt
        clicked_means = self._renderer.gather(self._clicked_indices).means
        click_position = np.median(clicked_means, axis=0)
        gap = np.linalg.norm(previous.sample_means() - click_position, axis=1).min()
        _, radius = previous.compute_bounding_sphere()
        if gap > CONFIG.max_part_gap * radius:
            return prompt
        camera = request.camera.to_pinhole().fitted(MASK_SIDE)
        (image,) = self._renderer.render([View(camera, marked_indices=previous.indices)])
        visible_mask = image.marked_mask
        if not visible_mask.any():
            return prompt
        inner_prompt = Prompt(find_inner_points(visible_mask, PREVIOUS_POINT_COUNT).tolist())
        inner_points = inner_prompt.reproject(camera, request.camera).points
        return replace(prompt, points=(*prompt.points, *inner_points))
