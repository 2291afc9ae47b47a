"""Wrappers of the pipeline's components that make each object of an inventory cheaper."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sago_ros.geometry.warp import warp_image
from sago_ros.interfaces import (
    USER_CAMERA,
    Detection,
    MaskChoice,
    MaskPrediction,
    ObjectEstimate,
    Planner,
    SegmentationRequest,
    Tracker,
    ViewPlan,
    ViewRequest,
)
from sago_ros.inventory.proposals import Proposal


@dataclass(frozen=True)
class ProposalTracker:
    """A `Tracker` that answers a prompt view with a proposal's masks, which saves a SAM2 pass."""

    tracker: Tracker
    proposal: Proposal

    def detect(self, image: np.ndarray, text: str) -> Sequence[Detection]:
        return self.tracker.detect(image, text)

    def embed_images(self, images: Sequence[np.ndarray]) -> np.ndarray:
        return self.tracker.embed_images(images)

    def embed_text(self, text: str) -> np.ndarray:
        return self.tracker.embed_text(text)

    def predict_masks(
        self,
        views: Sequence[ViewRequest],
        images: Sequence[np.ndarray],
        previous: MaskChoice | None,
    ) -> Sequence[MaskPrediction]:
        view = views[0]
        if view.drone != USER_CAMERA or len(view.prompts) > 1:  # a truncated box has two prompts
            return self.tracker.predict_masks(views, images, previous)
        proposal = self.proposal
        coverages = warp_image(
            image=np.moveaxis(proposal.prediction.masks, 0, 2).astype("f4"),
            source=proposal.mask_camera,
            target=view.view.camera,
            smooth=True,
        )
        masks = np.ascontiguousarray(np.moveaxis(coverages > 0.5, 2, 0))
        return [MaskPrediction(masks, proposal.prediction.scores)]


class LimitedPlanner:
    """A `Planner` that stops after `max_view_count` views."""

    def __init__(self, planner: Planner, max_view_count: int) -> None:
        self._planner = planner
        self._max_view_count = max_view_count
        self._view_count = 0

    def start(self, request: SegmentationRequest) -> None:
        self._view_count = 0
        self._planner.start(request)

    def plan_views(self, estimate: ObjectEstimate) -> ViewPlan:
        if self._view_count == self._max_view_count:
            return ViewPlan(coverage=1.0)
        self._view_count += 1
        return self._planner.plan_views(estimate)
