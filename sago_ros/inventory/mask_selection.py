"""Which of a view's overlapping masks are objects, and not parts, groups or background."""

from __future__ import annotations

import numpy as np
from scipy import ndimage
from scipy.special import logit

from sago_ros.geometry.masks import compute_border_fractions, compute_bounding_box, compute_box_iou
from sago_ros.inventory.config import CONFIG


def score_masks(
    masks: np.ndarray,
    mask_scores: np.ndarray,
    boxes: np.ndarray,
    box_scores: np.ndarray,
    alpha: np.ndarray,
) -> np.ndarray:
    """Return each mask's score [K], which is -inf if it cannot be an object.

    Args:
        masks: [K, S, S] bool.
        mask_scores: [K] the IoUs that SAM2 predicts.
        boxes: [K, 4] the detector's boxes, in the pixels of `masks`.
        box_scores: [K] the detector's probabilities.
        alpha: [S, S] the view's opacity.
    """
    scores = np.full(len(masks), -np.inf)
    border_fractions = compute_border_fractions(masks)
    for index, mask in enumerate(masks):
        area = mask.mean()
        if (
            area >= CONFIG.min_area
            and border_fractions[index] <= CONFIG.max_border_fraction
            and alpha[mask].mean() >= CONFIG.min_alpha
        ):
            box_iou = compute_box_iou(compute_bounding_box(mask), boxes[index])
            scores[index] = (
                logit(box_scores[index])
                + CONFIG.mask_score_weight * (mask_scores[index] - 1)
                + CONFIG.box_iou_weight * (box_iou - 1)
                + CONFIG.area_weight * np.log(area)
                - CONFIG.truncation_penalty * (border_fractions[index] > 0)
            )
    return scores


def select_masks(masks: np.ndarray, scores: np.ndarray) -> list[int]:
    """Return the indices of the `masks` [K, S, S] that preferred ones do not cover.

    A mask is preferred to its parts, unless it is a group of objects or they score much higher. A
    much larger mask that is extensive is usually furniture, and may include what stands or hangs
    on it, so it does not suppress the smaller one.
    """
    areas = masks.mean(axis=(1, 2))
    is_extensive = find_extensive_masks(masks)
    is_part = _find_parts(masks)
    is_candidate = scores >= CONFIG.min_score
    is_part &= is_candidate
    for index in np.flatnonzero(is_candidate):
        parts = is_part[index]
        is_candidate[index] = not _is_group(
            masks[index], masks[parts], scores[parts] - scores[index]
        )

    part_scores = np.where(is_part, scores, -np.inf).max(axis=1)
    is_promoted = ~is_extensive & (part_scores < scores + CONFIG.part_margin)
    priorities = np.where(is_promoted, np.maximum(scores, part_scores), scores)
    order = np.lexsort((-areas, -priorities))
    selected: list[int] = []
    for index in order[is_candidate[order]]:
        is_support = is_extensive & (areas > CONFIG.min_support_ratio * areas[index])
        covered = masks[[other for other in selected if not is_support[other]]].any(axis=0)
        if covered[masks[index]].mean() <= CONFIG.max_overlap:
            selected.append(int(index))
    return selected


def find_extensive_masks(masks: np.ndarray) -> np.ndarray:
    """Return which [K] of `masks` [K, S, S] touch the image's border or fill much of the image."""
    is_large = masks.mean(axis=(1, 2)) > CONFIG.min_extensive_area
    return is_large | (compute_border_fractions(masks) > 0)


def find_enclosed_masks(mask: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return which [K] of `others` [K, S, S] are much smaller than `mask`, and mostly within it."""
    areas = others.sum(axis=(1, 2))
    overlaps = others[:, ndimage.binary_fill_holes(mask)].sum(axis=1)
    return (CONFIG.min_support_ratio * areas < mask.sum()) & (overlaps > areas / 2)


def _find_parts(masks: np.ndarray) -> np.ndarray:
    """Return [K, K] bool: whether the column's mask is a part of the row's."""
    pixels = masks.reshape(len(masks), -1).astype("f4")
    overlaps = pixels @ pixels.T
    areas = overlaps.diagonal()
    return (overlaps > CONFIG.min_part_overlap * areas) & (areas < areas[:, None])


def _is_group(mask: np.ndarray, parts: np.ndarray, relative_scores: np.ndarray) -> bool:
    """Return whether `mask` [S, S] is the union of several good `parts` [P, S, S]."""
    min_area = CONFIG.min_group_coverage * mask.sum()
    component_areas = np.bincount(ndimage.label(mask)[0][mask])
    is_good = (relative_scores > -CONFIG.group_margin) | (component_areas.max() < min_area)
    is_good &= parts.sum(axis=(1, 2)) < min_area
    return bool(parts[is_good].any(axis=0).sum() >= min_area)
