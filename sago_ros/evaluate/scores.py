"""The published metrics of predicted masks against the ground truth, in percent."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image
from scipy import ndimage

METRICS = "iou", "accuracy", "boundary_iou"
BOUNDARY_FRACTION = 0.02  # of the image diagonal
MIN_WEIGHT = 127  # of 255; a pixel with more blending weight than this shows the object


def compute_scores(predicted: np.ndarray, truth: np.ndarray) -> list[dict[str, float]]:
    """Score each of the masks [K, H, W] of a view. An accurate pixel is correct in all K masks."""
    accuracy = float(100 * (predicted == truth).all(axis=0).mean())
    return [
        {
            "iou": _compute_iou(mask, true_mask),
            "accuracy": accuracy,
            "boundary_iou": _compute_iou(_extract_boundary(mask), _extract_boundary(true_mask)),
        }
        for mask, true_mask in zip(predicted, truth, strict=True)
    ]


def average_scores(scores: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {metric: float(np.mean([each[metric] for each in scores])) for metric in METRICS}


def resize_mask(mask: np.ndarray, width: int, height: int) -> np.ndarray:
    return np.array(Image.fromarray(mask).resize((width, height)))


def assign_classes(weights: np.ndarray, is_found: np.ndarray) -> np.ndarray:
    """Return masks [K, H, W] with exactly one class for each pixel, from `weights` [K, H, W].

    A pixel that shows no class gets the first class for which `is_found` [K] is false, since the
    detector misses backgrounds such as walls. If there is none, it gets the nearest pixel's class.
    """
    labels = weights.argmax(axis=0)
    is_unassigned = weights.max(axis=0) <= MIN_WEIGHT
    if not is_found.all():
        labels[is_unassigned] = is_found.argmin()
    elif not is_unassigned.all():
        nearest = ndimage.distance_transform_edt(
            is_unassigned, return_distances=False, return_indices=True
        )
        labels = labels[tuple(nearest)]
    return labels == np.arange(len(weights))[:, None, None]


def _compute_iou(predicted: np.ndarray, truth: np.ndarray) -> float:
    """Two empty masks score 0, as in scikit-learn's `jaccard_score`."""
    union = int(np.count_nonzero(predicted | truth))
    return float(100 * np.count_nonzero(predicted & truth) / max(1, union))


def _extract_boundary(mask: np.ndarray) -> np.ndarray:
    """The image border counts as a boundary."""
    width = max(1, round(BOUNDARY_FRACTION * np.hypot(*mask.shape)))
    return mask & ~ndimage.minimum_filter(mask, 2 * width + 1, mode="constant")
