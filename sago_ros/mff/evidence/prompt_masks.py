"""Ranking SAM2's candidate masks in a prompt view."""

from __future__ import annotations

import numpy as np

from sago_ros.errors import NotFoundError
from sago_ros.geometry.masks import compute_bounding_box, sample_pixels
from sago_ros.interfaces import MaskPrediction
from sago_ros.mff.evidence.mask_features import compute_image_features, compute_prompt_features
from sago_ros.mff.evidence.models import Models
from sago_ros.mff.evidence.prompt_view import PromptView
from sago_ros.mff.prompt_check import NOT_FOUND_MESSAGE
from sago_ros.render.view import RenderedImage

NEGATIVE_CLICK_FACTOR = 0.2  # on a mask's predicted IoU, for each negative click that it covers
OVERSIZE_FACTOR = 1e-3  # likewise, for a mask that is larger than `max_size`


def rank_prompt_masks(
    view: PromptView,
    image: RenderedImage,
    prediction: MaskPrediction,
    models: Models,
    up: np.ndarray,
    max_size: float | None = None,
) -> tuple[np.ndarray, float]:
    """Return each candidate's predicted IoU [K], and the probability that there is no object."""
    prompt = view.prompts[0]
    masks = prediction.masks
    features = compute_image_features(view.camera, image, prediction, view.prompts, up)
    features = compute_prompt_features(features, masks, prompt, view.prior)
    qualities, surface_probabilities = models.prompt_mask.predict(features).T
    qualities *= NEGATIVE_CLICK_FACTOR ** sample_pixels(masks, prompt.negative_points).sum(axis=1)
    qualities *= masks.any(axis=(1, 2))
    if prompt.mask is not None:
        qualities[0] = 1
    if not qualities.any():
        raise NotFoundError(NOT_FOUND_MESSAGE)
    if max_size:
        for index in np.flatnonzero(qualities):
            x0, y0, x1, y1 = compute_bounding_box(masks[index])
            size = max(x1 - x0, y1 - y0) / view.camera.fx * np.median(image.depth[masks[index]])
            qualities[index] *= 1 if size <= max_size else OVERSIZE_FACTOR
    return qualities, float(surface_probabilities.mean())
