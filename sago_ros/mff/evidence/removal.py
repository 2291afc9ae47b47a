"""A correction by negative clicks: one view of the previous result alone, and no drones.

A click on an addition reverts that addition. Otherwise SAM2 segments the clicked part, and each
occluded cluster gets the label of the visible clusters with the lowest path cost. Connected
clusters that no prompt covered are also removed if their colors match the part and not the rest.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from sago_ros.errors import NotFoundError
from sago_ros.geometry.camera import Camera
from sago_ros.geometry.orbit import Orbit
from sago_ros.geometry.prompt import Prompt
from sago_ros.interfaces import (
    Addition,
    GaussianSelection,
    MaskChoice,
    MaskPrediction,
    ObjectEstimate,
    Renderer,
    SegmentationRequest,
    ViewRequest,
)
from sago_ros.mff.evidence.addition import gather_refined_gaussians
from sago_ros.mff.evidence.clicks import LiftedClick, lift_clicks
from sago_ros.mff.evidence.cluster_features import compute_color_log_odds
from sago_ros.mff.evidence.components import find_orphaned_clusters, label_components
from sago_ros.mff.evidence.config import CONFIG
from sago_ros.mff.evidence.graph import ClusterGraph, ObjectFrame, compute_path_costs
from sago_ros.mff.evidence.models import get_default_models
from sago_ros.mff.evidence.observation import Observation
from sago_ros.mff.evidence.prompt_masks import rank_prompt_masks
from sago_ros.mff.evidence.prompt_view import PromptView, add_click_boxes
from sago_ros.mff.evidence.votes import Votes
from sago_ros.mff.selection import build_selection
from sago_ros.render.subset import GaussianSubset
from sago_ros.render.view import FRACTION_SCALE, MaskWeights, RenderedImage, View
from sago_ros.utils.indices import IndexArray, isin

UNREACHED_COST = np.float32(1e3)


class RemovalFilter:
    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer
        # Set by `start`:
        self._request: SegmentationRequest
        self._previous: GaussianSelection  # without the additions that were reverted
        self._gaussians: GaussianSubset  # those that remain
        self._prompt_view: PromptView
        self._view: View  # renders `_prompt_view`
        self._clicked_indices: list[IndexArray] = []  # for each click that needs a mask

    def start(self, request: SegmentationRequest) -> ViewRequest:
        assert request.refines is not None
        self._request = request
        self._previous = request.refines
        self._gaussians = gather_refined_gaussians(self._renderer, request.refines)
        camera = _frame_clicks_and_result(request, self._gaussians)
        background = float(self._gaussians.colors.mean() < 110)
        self._view = View(camera, self._gaussians.indices, background)

        points = request.prompt.negative_points
        clicks = lift_clicks(self._renderer, request.camera, points)
        points_on_result = []
        self._clicked_indices = []
        for point, click in zip(points, clicks, strict=True):
            if addition := self._find_clicked_addition(click):
                self._revert_addition(addition)
            elif click.compute_fraction_on(self._gaussians.indices) > CONFIG.min_clicked_fraction:
                points_on_result.append(point)
                self._clicked_indices.append(click.indices[click.weights > click.weights.max() / 3])
        prompt = Prompt(points_on_result or points)
        prompts = add_click_boxes(prompt.reproject(request.camera, camera), camera.width)
        self._prompt_view = PromptView(camera, prompts)
        return ViewRequest(self._view, prompts, use_memory=False)

    def initialize(self, prediction: MaskPrediction) -> ObjectEstimate:
        mask_index = 0
        if self._clicked_indices:
            mask_index = self._remove_clicked_part(prediction)
        center, radius = self._gaussians.compute_bounding_sphere()
        return ObjectEstimate(
            center=center,
            radius=radius,
            count=len(self._gaussians),
            confidence=self._previous.confidence,
            points=self._gaussians.sample_means(),
            choice=MaskChoice(view_index=0, mask_index=mask_index),
        )

    def finish(self) -> tuple[GaussianSelection, np.ndarray]:
        return build_selection(
            self._gaussians,
            prompted_indices=self._previous.prompted_indices,
            up=self._request.up,
            confidence=self._previous.confidence,
            additions=self._previous.additions,
        )

    def get_foreground(self) -> GaussianSubset:
        return self._gaussians

    def _find_clicked_addition(self, click: LiftedClick) -> Addition | None:
        """Return the latest addition that was made by a click on the same Gaussians, if any."""
        for addition in reversed(self._previous.additions):
            if click.compute_fraction_on(addition.clicked_indices) > 0.5:
                return addition
        return None

    def _revert_addition(self, addition: Addition) -> None:
        previous = self._previous
        self._remove_gaussians(isin(self._gaussians.indices, addition.indices))
        is_latest = addition is previous.additions[-1]
        self._previous = replace(
            previous,
            confidence=addition.previous_confidence if is_latest else previous.confidence,
            additions=tuple(each for each in previous.additions if each is not addition),
        )

    def _remove_clicked_part(self, prediction: MaskPrediction) -> int:
        """Return the index of the candidate mask that was used."""
        camera = self._view.camera
        image = self._renderer.render([self._view])[0]
        lift = self._renderer.lift([self._view], [prediction.masks])[0]
        clicked_indices = np.concatenate(self._clicked_indices)
        qualities = self._rank_masks(prediction, image, lift, clicked_indices)
        mask_index = int(qualities.argmax())
        observation = Observation.from_candidates(camera, image, prediction.masks, lift, qualities)

        center, radius = self._gaussians.compute_bounding_sphere()
        axes = Orbit.from_eye(camera.position, center, self._request.up).axes
        graph = ClusterGraph.from_gaussians(self._gaussians, ObjectFrame(center, radius, axes))
        is_removed = _find_removed_clusters(
            graph=graph,
            votes=Votes.from_observation(graph, observation),
            clicked_indices=clicked_indices,
            prompted_indices=self._previous.prompted_indices,
            is_mask_opaque=image.alpha[prediction.masks[mask_index]].mean() > CONFIG.min_mask_alpha,
        )
        self._remove_gaussians(is_removed[graph.cluster_indices])
        return mask_index

    def _rank_masks(
        self,
        prediction: MaskPrediction,
        image: RenderedImage,
        lift: MaskWeights,
        clicked_indices: IndexArray,
    ) -> np.ndarray:
        """Return the predicted IoUs [K], reduced for masks that cover much of the result.

        Prompted Gaussians count a second time, unless the clicks are on them.
        """
        qualities, _ = rank_prompt_masks(
            self._prompt_view, image, prediction, get_default_models(), self._request.up
        )
        prompted_indices = self._previous.prompted_indices
        is_click_elsewhere = isin(clicked_indices, prompted_indices).mean() < 0.5
        is_protected = isin(lift.indices, prompted_indices) & is_click_elsewhere
        for weights in (lift.total_weights, lift.total_weights * is_protected):
            covered_fractions = weights @ lift.mask_fractions / FRACTION_SCALE / (weights.sum() + 1)
            qualities *= 1.001 - covered_fractions**2
        return qualities

    def _remove_gaussians(self, is_removed: np.ndarray) -> None:
        if is_removed.all():
            raise NotFoundError("The negative click would leave nothing of the object.")
        self._gaussians = self._gaussians[~is_removed]


def _find_removed_clusters(
    graph: ClusterGraph,
    votes: Votes,
    clicked_indices: IndexArray,
    prompted_indices: IndexArray,
    is_mask_opaque: bool,
) -> np.ndarray:
    """Return [C] bool: the clusters of the clicked part, visible or occluded."""
    clicked_clusters = graph.find_clusters(clicked_indices)
    is_clicked = graph.sum_by_cluster(clicked_clusters, np.ones(len(clicked_clusters))) > 0
    is_visible = votes.visibility > CONFIG.min_visibility
    # A translucent region shows several layers, of which only the clicked one is removed.
    is_masked = is_clicked | (is_visible & (votes.inside > 0.5) & is_mask_opaque)
    is_unmasked = (is_visible | (votes.distance > 0.5)) & ~is_masked
    to_masked = compute_path_costs(graph.neighbors, graph.edge_costs, UNREACHED_COST * ~is_masked)
    to_unmasked = compute_path_costs(
        graph.neighbors, graph.edge_costs, UNREACHED_COST * ~is_unmasked
    )
    is_removed = to_masked < to_unmasked

    prompted_counts = np.bincount(
        graph.cluster_indices, isin(graph.gaussians.indices, prompted_indices)
    )
    is_prompted = (prompted_counts > 0) & ~is_removed
    if is_prompted.any():
        masses = np.array([is_masked, is_prompted]) * graph.masses + 1e-9
        is_similar = compute_color_log_odds(graph, masses) > np.log(CONFIG.min_color_odds)
        labels = label_components(graph, np.ones(len(graph), bool))
        is_removed |= is_similar & ~is_prompted & np.isin(labels, labels[is_masked])
    return is_removed | find_orphaned_clusters(graph, is_removed, is_prompted)


def _frame_clicks_and_result(request: SegmentationRequest, gaussians: GaussianSubset) -> Camera:
    """Return the user's view, zoomed on the clicks and on as much of the result as is in it."""
    camera = request.camera
    pixels, depths = camera.project(gaussians.sample_means())
    in_view = (depths > 0) & ((pixels >= 0) & (pixels <= (camera.width, camera.height))).all(axis=1)
    outline = np.percentile(pixels[in_view], (1, 99), axis=0) if in_view.any() else np.empty((0, 2))
    framed_pixels = np.vstack([request.prompt.marked_pixels, outline])
    box = (*framed_pixels.min(axis=0) - 1, *framed_pixels.max(axis=0) + 1)
    pinhole = camera.to_pinhole(box)
    low, high = np.reshape(Prompt(box=box).reproject(camera, pinhole).box or (), (2, 2))
    half_side = max(CONFIG.refined_window * (high - low).max(), 16)
    return pinhole.zoomed((low + high) / 2, half_side, request.resolution)
