"""The objects that one view seems to show: the detector's boxes, and SAM2's masks for them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sago_ros.geometry.box import Box
from sago_ros.geometry.camera import Camera
from sago_ros.geometry.masks import compute_bounding_box
from sago_ros.geometry.prompt import Prompt
from sago_ros.interfaces import CANDIDATE_COUNT, MaskPrediction, ViewRequest
from sago_ros.inventory.config import CONFIG
from sago_ros.inventory.mask_selection import (
    find_enclosed_masks,
    find_extensive_masks,
    score_masks,
    select_masks,
)
from sago_ros.inventory.structure import is_bounding_plane
from sago_ros.pipeline import PipelineComponents
from sago_ros.recorder import RunRecorder
from sago_ros.render.view import View
from sago_ros.utils.indices import IndexArray

SUBSAMPLE = slice(CONFIG.mask_stride // 2, None, CONFIG.mask_stride)


@dataclass(frozen=True, eq=False)
class Proposal:
    """A mask that may be an object. Its memory depends on the mask, not on the scene."""

    camera: Camera  # a pinhole
    prompt: Prompt  # the mask's box, in the pixels of `camera`
    mask_camera: Camera  # a crop of SAM2's image
    prediction: MaskPrediction  # SAM2's candidates in that crop
    score: float
    is_small: bool  # too few pixels for the mask to replace that of a zoomed view
    may_be_part: bool  # of an extensive mask, whose object another view may show whole
    is_flat: bool  # it lies in a floor, a wall or a ceiling
    indices: IndexArray  # the Gaussians that are visible in the mask
    weights: np.ndarray  # their blending weights in it, which sum to 1
    enclosed: tuple[Proposal, ...]  # of the same view, such as the objects on a table

    def compute_covered_fraction(self, is_selected: np.ndarray) -> float:
        """Return the fraction of the mask that is drawn by `indices[is_selected]`."""
        return float(self.weights[is_selected].sum())


@dataclass(frozen=True, eq=False)
class ObjectProposer:
    components: PipelineComponents
    scene_points: np.ndarray  # [P, 3], a uniform sample of the scene's centers
    region: Box | None

    def propose_objects(self, camera: Camera, recorder: RunRecorder) -> list[Proposal]:
        """Return the proposals of one view that may be in `region`, best first."""
        renderer = self.components.renderer
        tracker = self.components.tracker
        camera = camera.to_pinhole().fitted(CONFIG.detection_side)
        square = _resize_to_square(camera)
        with recorder.time_stage("render"):
            image, square_image = renderer.render([View(camera, color_only=True), View(square)])
        alpha = square_image.alpha[SUBSAMPLE, SUBSAMPLE]
        if (alpha > CONFIG.min_alpha).mean() < CONFIG.min_area:
            return []
        with recorder.time_stage("track"):
            detections = tracker.detect(image.colour, text="")
        if not detections:
            return []

        prompts = tuple(Prompt(box=each.box).reproject(camera, square) for each in detections)
        with recorder.time_stage("track"):
            view = ViewRequest(View(square), prompts, use_memory=False)
            (prediction,) = tracker.predict_masks([view], [square_image.colour], previous=None)
        recorder.view_count += 1

        with recorder.time_stage("filter"):
            boxes = np.array([each.box for each in prompts]) / CONFIG.mask_stride
            scores = score_masks(
                masks=prediction.masks[:, SUBSAMPLE, SUBSAMPLE].copy(),
                mask_scores=prediction.scores,
                boxes=np.repeat(boxes, CANDIDATE_COUNT, axis=0),
                box_scores=np.repeat([each.score for each in detections], CANDIDATE_COUNT),
                alpha=alpha,
            )
            proposals = self._build_proposals(camera, prediction, scores)
        return sorted(proposals, key=lambda proposal: -proposal.score)

    def _build_proposals(
        self, camera: Camera, prediction: MaskPrediction, scores: np.ndarray
    ) -> list[Proposal]:
        """Select among the best candidate of each box, by `scores` [K]."""
        candidates = np.arange(len(scores)).reshape(-1, CANDIDATE_COUNT)
        best = candidates[:, 0] + scores[candidates].argmax(axis=1)
        masks = prediction.masks[best, SUBSAMPLE, SUBSAMPLE]
        scores = scores[best]
        # Smallest first, so that the proposals that a mask encloses are built before its own.
        selected = sorted(select_masks(masks, scores), key=lambda index: masks[index].sum())
        if not selected:
            return []
        view = View(camera.resized(*masks.shape[1:]))
        lift = self.components.renderer.lift([view], [masks[selected]])[0]
        is_extensive = find_extensive_masks(masks)
        is_enclosed = {index: find_enclosed_masks(masks[index], masks) for index in selected}
        square = _resize_to_square(camera)
        proposals: dict[int, Proposal] = {}
        for column, index in enumerate(selected):
            weights = lift.get_inside_weights(column)
            visible = np.flatnonzero(weights)
            weights = weights[visible] / weights[visible].sum()
            points = lift.means[visible]
            if not len(visible) or not self._is_near_region(points, weights):
                continue
            is_flat = is_bounding_plane(points, weights, camera.position, self.scene_points)
            if is_flat and is_extensive[index]:
                continue
            candidate_masks = prediction.masks[candidates[index]]
            box = compute_bounding_box(prediction.masks[best[index]])
            crop = compute_bounding_box(candidate_masks.any(axis=0))
            x0, y0, x1, y1 = crop
            proposals[index] = Proposal(
                camera=camera,
                prompt=Prompt(box=box).reproject(square, camera),
                mask_camera=square.cropped(crop),
                prediction=MaskPrediction(
                    masks=candidate_masks[:, y0:y1, x0:x1].copy(),
                    scores=prediction.scores[candidates[index]],
                ),
                score=float(scores[index]),
                is_small=max(box[2] - box[0], box[3] - box[1]) < CONFIG.min_reused_side,
                may_be_part=any(
                    is_extensive[each] and is_enclosed[each][index] for each in selected
                ),
                is_flat=is_flat,
                indices=lift.indices[visible],
                weights=weights,
                enclosed=tuple(
                    each for other, each in proposals.items() if is_enclosed[index][other]
                ),
            )
        return list(proposals.values())

    def _is_near_region(self, points: np.ndarray, weights: np.ndarray) -> bool:
        """Return whether an object with the visible `points` [N, 3] may be centered in `region`."""
        if self.region is None:
            return True
        center = np.average(points, axis=0, weights=weights.astype(float))
        radius = np.sqrt(weights @ ((points - center) ** 2).sum(axis=1))
        return bool(Box(self.region.pose, self.region.size + 2 * radius).contains(center))


def _resize_to_square(camera: Camera) -> Camera:
    return camera.resized(CONFIG.mask_side, CONFIG.mask_side)
