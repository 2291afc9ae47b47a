"""Scoring the boxes and the objects that match a text.

A match has a logit, whose sigmoid is its score, and which is not negative.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from sago_ros.geometry.masks import compute_box_iou
from sago_ros.interfaces import Detection


@dataclass(frozen=True)
class RankingConfig:
    """Tuned for OWL-ViT B/32 and SigLIP 2 B/16.

    Attributes:
        similarity_weight: Of a cosine similarity, in a logit.
        detector_weight: Of the detector's logit, in a box's logit.
        box_bias: Of a box's logit.
        object_bias: Of an object's logit, which has no term of the detector.
        max_logit_gap: A match whose logit is further below the best is of another kind.
        confident_logit: A match with at least this logit allows an early stop.
        max_detector_gap: That stop is at this distance below the match's detector logit.
        max_rejected_count: The number of boxes without a match after which no more are embedded.
        max_rejected_count_after_match: That number, counted from a confident match.
        max_match_count: Of boxes.
        nms_iou_threshold: Of non-maximum suppression, before boxes are embedded.
        max_nested_fraction: Two matches that share more of the smaller box are one object.
        min_box_side: In pixels.
    """

    similarity_weight: float = 100.0
    detector_weight: float = 1.5
    box_bias: float = -6.2
    object_bias: float = -9.5
    max_logit_gap: float = 3.5
    confident_logit: float = 2.0
    max_detector_gap: float = 1.5
    max_rejected_count: int = 5
    max_rejected_count_after_match: int = 2
    max_match_count: int = 32
    nms_iou_threshold: float = 0.5
    max_nested_fraction: float = 0.85
    min_box_side: float = 2.0


CONFIG = RankingConfig()


def rank_boxes(
    boxes: np.ndarray, detector_logits: np.ndarray, get_similarity: Callable[[int], float]
) -> list[Detection]:
    """Return the matches among `boxes` [P, 4], best first.

    `get_similarity` compares the text with the box of an index. It takes nearly all the time, so
    it is called in the order of `detector_logits` [P], and only while a match is likely.
    """
    indices: list[int] = []
    logits: list[float] = []
    min_detector_logit = -np.inf
    for index in _iterate_distinct_boxes(boxes, detector_logits):
        detector_logit = float(detector_logits[index])
        if detector_logit < min_detector_logit or _is_ranking_complete(logits):
            break
        logit = CONFIG.similarity_weight * get_similarity(index) + CONFIG.box_bias
        logit += CONFIG.detector_weight * detector_logit
        if logit >= CONFIG.confident_logit:
            min_detector_logit = max(min_detector_logit, detector_logit - CONFIG.max_detector_gap)
        indices.append(index)
        logits.append(logit)

    detections: list[Detection] = []
    for offset, score in _select_matches(logits):
        box = tuple(boxes[indices[offset]].tolist())
        if not any(_is_nested(box, other.box) for other in detections):
            detections.append(Detection(box=box, score=score))
    return detections


def rank_objects(similarities: Sequence[np.ndarray]) -> list[tuple[int, float]]:
    """Return the index and score of each match, best first.

    Each element of `similarities` compares the text with the views [V] of one object.
    """
    return _select_matches(
        [CONFIG.similarity_weight * each.mean() + CONFIG.object_bias for each in similarities]
    )


def _is_ranking_complete(logits: Sequence[float]) -> bool:
    """Return whether a further box is unlikely to match, given the `logits` of those so far."""
    match_indices = [index for index, _ in _select_matches(logits)]
    confident_indices = [each for each in match_indices if logits[each] >= CONFIG.confident_logit]
    later_indices = set(range(max(confident_indices, default=len(logits)), len(logits)))
    return (
        len(match_indices) >= CONFIG.max_match_count
        or len(logits) - len(match_indices) >= CONFIG.max_rejected_count
        or len(later_indices - set(match_indices)) >= CONFIG.max_rejected_count_after_match
    )


def _select_matches(logits: Sequence[float]) -> list[tuple[int, float]]:
    """Return the index and score of each of `logits` that is a match, best first."""
    min_logit = max(0.0, max(logits, default=0.0) - CONFIG.max_logit_gap)
    order = sorted(range(len(logits)), key=lambda index: -logits[index])
    return [(index, float(expit(logits[index]))) for index in order if logits[index] >= min_logit]


def _iterate_distinct_boxes(boxes: np.ndarray, logits: np.ndarray) -> Iterator[int]:
    """Yield the indices that non-maximum suppression retains, by descending `logits`."""
    is_large = (boxes[:, 2:] - boxes[:, :2] >= CONFIG.min_box_side).all(axis=1)
    retained: list[Sequence[float]] = []
    for index in np.argsort(-logits).tolist():
        box = boxes[index].tolist()
        if is_large[index] and all(
            compute_box_iou(box, other) < CONFIG.nms_iou_threshold for other in retained
        ):
            retained.append(box)
            yield index


def _is_nested(first: Sequence[float], second: Sequence[float]) -> bool:
    lows, highs = np.reshape([first, second], (2, 2, 2)).swapaxes(0, 1)
    intersection = (highs.min(axis=0) - lows.max(axis=0)).clip(0).prod()
    return bool(intersection > CONFIG.max_nested_fraction * (highs - lows).prod(axis=1).min())
