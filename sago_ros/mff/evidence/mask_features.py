"""The inputs of the models that predict the IoU of SAM2's candidate masks with the object."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from sago_ros.geometry.camera import Camera
from sago_ros.geometry.masks import (
    compute_border_fractions,
    compute_bounding_box,
    compute_box_iou,
    sample_pixels,
)
from sago_ros.geometry.prompt import Prompt
from sago_ros.interfaces import CANDIDATE_COUNT, MaskPrediction
from sago_ros.mff.evidence.classification import Classification
from sago_ros.mff.evidence.votes import compute_seed_labels
from sago_ros.render.view import FRACTION_SCALE, MaskWeights, RenderedImage
from sago_ros.utils.threads import kernel

STRIDE = 3  # pixels between the samples of an image
OUTLINE_FEATURE_COUNT = 12


def compute_image_features(
    camera: Camera,
    image: RenderedImage,
    prediction: MaskPrediction,
    prompts: Sequence[Prompt],
    up: np.ndarray,
) -> np.ndarray:
    """Return [K, F]: each candidate's score, shape and overlaps, and its outline's contrast."""
    masks = np.ascontiguousarray(prediction.masks[:, ::STRIDE, ::STRIDE])
    scores = prediction.scores
    flat_masks = masks.reshape(len(masks), -1).astype("f4")
    overlaps = flat_masks @ flat_masks.T
    areas = overlaps.diagonal() + 1
    ious = overlaps / (areas + areas[:, None] - overlaps)
    containment = overlaps / areas[:, None]  # the fraction of the row's mask in the column's
    is_different = ious < 0.75
    boxes = [_compute_bounding_box(mask) for mask in masks]
    sizes = np.array([np.subtract(box[2:], box[:2]) for box in boxes])
    mask_prompts = [prompts[index // CANDIDATE_COUNT] for index in range(len(masks))]

    side = masks.shape[1]
    pixels = np.indices((side, side)).T.reshape(-1, 2) * STRIDE + 0.5
    depths = np.where(image.alpha > 0.5, image.depth, np.nan)[::STRIDE, ::STRIDE]
    rays = camera.compute_rays(pixels)
    points = (rays * depths.reshape(-1, 1)).reshape(side, side, 3)
    colors = image.colour[::STRIDE, ::STRIDE] / np.float32(255)
    pixel_angle = STRIDE / camera.fx
    outline, moments = _measure_masks(masks, depths, points, colors, up, pixel_angle)
    variances, axes = np.linalg.eigh(moments)
    deviations = np.sqrt(np.abs(variances)) + 1e-3
    return np.column_stack(
        [
            scores,
            scores - scores.max(),
            np.arange(len(masks)) % CANDIDATE_COUNT == 0,
            np.log(areas / side**2),
            np.log(areas / np.median(areas)),
            areas / sizes.prod(axis=1),
            np.log(sizes.max(axis=1) / side),
            np.sqrt(compute_border_fractions(masks)),
            ious.mean(axis=1),
            (ious > 0.9).mean(axis=1),
            ((containment > 0.85) * is_different * scores).max(axis=1),
            ((containment.T > 0.85) * is_different * scores).max(axis=1),
            containment.mean(axis=1),
            containment.mean(axis=0),
            [prompt.box is not None for prompt in mask_prompts],
            [
                compute_box_iou(STRIDE * np.array(box), prompt.box) if prompt.box else 0
                for box, prompt in zip(boxes, mask_prompts, strict=True)
            ],
            np.log(deviations),
            np.abs(up @ axes[:, :, 0].T),
            outline,
        ]
    )


def compute_prompt_features(
    image_features: np.ndarray, masks: np.ndarray, prompt: Prompt, prior: np.ndarray | None
) -> np.ndarray:
    """Return [K, F] for the prompt view. `prior` [H, W] is the consensus of a wider view."""
    side = masks.shape[1]
    margin = masks.shape[1] // 64
    offsets = margin * np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])
    pixels = np.reshape(prompt.points, (-1, 1, 2)) + offsets
    hits = sample_pixels(masks, pixels.clip(0, side - 1)).reshape(len(masks), -1, len(offsets))
    masks = masks[:, ::STRIDE, ::STRIDE]
    zeros = np.zeros(len(masks))
    ones = np.ones(len(masks))
    areas = masks.sum(axis=(1, 2)) + 1
    features = [ones * (len(prompt.points) == 1), ones * (prior is not None)]
    if hits.size:
        features += [hits[..., 0].mean(axis=1), hits.mean(axis=(1, 2))]
    else:
        features += [ones, ones]
    if prompt.box:
        x0, y0, x1, y1 = (np.array(prompt.box) / STRIDE).clip(0).astype(int)
        features += [ones, masks[:, y0 : y1 + 1, x0 : x1 + 1].sum(axis=(1, 2)) / areas]
    else:
        features += [zeros, ones]
    if prior is None:
        features += [zeros, zeros]
    else:
        prior = prior[::STRIDE, ::STRIDE]
        overlaps = (masks * prior).sum(axis=(1, 2))
        features += [overlaps / areas, overlaps / (prior.sum() + 1)]
    points = np.reshape(prompt.points, (-1, 2)) / STRIDE
    centralities = [_compute_click_centrality(mask, points) for mask in masks]
    return _add_relative_features(np.column_stack([image_features, *features, centralities]))


def _compute_click_centrality(mask: np.ndarray, points: np.ndarray) -> list[float]:
    """Return the distances of `points` [P, 2] to the outline of `mask`, their offset and span."""
    if not (len(points) and mask.any()):
        return [0.0] * 4
    x0, y0, x1, y1 = compute_bounding_box(mask)
    distances = ndimage.distance_transform_edt(np.pad(mask[y0:y1, x0:x1], 1))
    points = points - (x0 - 1, y0 - 1)
    size = max(x1 - x0, y1 - y0)
    x, y = points.clip(0, np.subtract(distances.shape[::-1], 1)).astype(int).T
    click_distances = distances[y, x] / distances.max()
    mask_center = np.argwhere(distances).mean(axis=0)[::-1]
    offset = np.linalg.norm(points.mean(axis=0) - mask_center) / size
    span = np.ptp(points, axis=0).max() / size
    return [click_distances.max(), click_distances.min(), min(offset, 1), min(span, 1.5)]


def compute_drone_features(
    image_features: np.ndarray, lift: MaskWeights, classification: Classification
) -> np.ndarray:
    """Return [K, F] for a drone view: how each lifted candidate agrees with the previous views."""
    graph = classification.graph
    prompt_vote = classification.votes[0]
    probabilities = classification.probabilities
    clusters = graph.find_clusters(lift.indices)
    cluster_labels = [
        probabilities,
        classification.possible,
        probabilities < 0.02,
        *compute_seed_labels(classification.votes),
        np.sqrt(prompt_vote.visibility) * prompt_vote.inside,
        prompt_vote.outside,
    ]
    padded_labels = np.pad(np.array(cluster_labels, "f4"), ((0, 0), (0, 1)))  # for no cluster
    labels = padded_labels[:, clusters] * lift.total_weights
    fractions = lift.mask_fractions / np.float32(FRACTION_SCALE)
    areas = lift.total_weights @ fractions + 1
    overlaps = labels @ fractions
    label_areas = labels.sum(axis=1, keepdims=True) + 1
    evidence = classification.evidence
    constants = (
        *evidence.prompt_type,
        min(len(evidence.observations), 3),
        np.mean([observation.quality for observation in evidence.observations]),
    )
    features = [
        *np.sqrt(overlaps / areas),
        *overlaps / label_areas,
        overlaps[0] / (areas + label_areas[0] - overlaps[0]),
        np.log(areas / label_areas[0]).clip(-3, 3),
        *(np.full(len(areas), constant) for constant in constants),
    ]
    return _add_relative_features(np.column_stack([image_features, *features]))


def _add_relative_features(features: np.ndarray) -> np.ndarray:
    """Append the mean over all candidates, so that each is compared with the others."""
    means = np.broadcast_to(features.mean(axis=0), features.shape)
    return np.hstack([features, means]).astype("f4")


def _compute_bounding_box(mask: np.ndarray) -> tuple[int, ...]:
    return compute_bounding_box(mask) if mask.any() else (0, 0, 1, 1)


@kernel
def _measure_masks(
    masks: np.ndarray,  # [K, S, S]
    depths: np.ndarray,  # [S, S], NaN where the view is empty
    points: np.ndarray,  # [S, S, 3], relative to the camera
    colors: np.ndarray,  # [S, S, 3]
    up: np.ndarray,
    pixel_angle: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return statistics across each outline [K, F], and the covariance of each surface [K, 3, 3].

    Lengths are relative to the square root of the mask's area. An outline sample is a contact if
    the depth is continuous across it; the slopes of contacts distinguish a support from a part.
    """
    count = len(masks)
    side = masks.shape[1]
    outline = np.zeros((count, OUTLINE_FEATURE_COUNT))
    moments = np.zeros((count, 3, 3))
    heights = points[..., 0] * up[0] + points[..., 1] * up[1] + points[..., 2] * up[2]
    for index, mask in enumerate(masks):
        area = 1e-9
        depth_sum = 0.0
        mean = np.zeros(3)
        sums = outline[index]
        for y in range(side):
            for x in range(side):
                if mask[y, x] and depths[y, x] > 0:
                    area = area + 1
                    depth_sum = depth_sum + depths[y, x]
                    for row in range(3):
                        mean[row] += points[y, x, row]
                        for column in range(3):
                            moments[index, row, column] += points[y, x, row] * points[y, x, column]
        size = np.sqrt(area) * pixel_angle * depth_sum / area + 1e-30
        moments[index] = (moments[index] / area - np.outer(mean, mean) / area**2) / size**2
        step = 2 + int(np.sqrt(area) / 20)
        sample_count = 1e-9
        contact_count = 1.0
        for y in range(2 * step, side - 2 * step):
            for x in range(2 * step, side - 2 * step):
                if not mask[y, x]:
                    continue
                for dy, dx in ((0, 1), (0, -1), (1, 0), (-1, 0)):
                    if mask[y + dy, x + dx]:
                        continue
                    inner = (y - step * dy, x - step * dx)
                    outer = (y + step * dy, x + step * dx)
                    far = y + 2 * step * dy, x + 2 * step * dx
                    depth_step = (depths[outer] - depths[inner]) / size
                    depth_step = depth_step if np.isfinite(depth_step) else 9.0
                    contrast = 0.0
                    for channel in range(3):
                        contrast += abs(colors[outer][channel] - colors[inner][channel])
                    sample_count += 1
                    sums[0] += min(contrast, 0.6)
                    sums[1] += contrast < 0.08
                    sums[2] += depth_step > 0.15
                    sums[3] += depth_step > 0.6
                    sums[4] += depth_step < -0.15
                    if abs(depth_step) > 0.2 or not depths[far] > 0:
                        continue
                    outer_squared_length = 1e-60
                    inner_squared_length = 1e-60
                    alignment = 1e-60
                    for axis in range(3):
                        outward = points[far][axis] - points[outer][axis]
                        across = points[outer][axis] - points[inner][axis]
                        outer_squared_length += outward**2
                        inner_squared_length += across**2
                        alignment += outward * across
                    slope = (heights[far] - heights[outer]) / np.sqrt(outer_squared_length)
                    contact_count += 1
                    sums[5] += abs(slope) < 0.3
                    sums[6] += slope < -0.5
                    sums[7] += slope > 0.5
                    sums[8] += alignment > 0.97 * np.sqrt(
                        outer_squared_length * inner_squared_length
                    )
                    sums[9] += min(contrast, 0.6)
                    sums[10] += (heights[outer] - (mean * up).sum() / area) / size
        sums[:9] /= sample_count
        sums[9:11] /= contact_count
        sums[11] = np.log(sample_count / np.sqrt(area + 1) + 0.5)
    return outline.clip(-3, 3), moments
