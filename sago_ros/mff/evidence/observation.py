"""One view with its selected mask, lifted to the visible Gaussians."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from sago_ros.geometry.camera import Camera
from sago_ros.mff.evidence.config import CONFIG
from sago_ros.render.view import FRACTION_SCALE, MaskWeights, RenderedImage

STRIDE = 2  # the images of an observation keep every second pixel


@dataclass(frozen=True, eq=False)
class Observation:
    camera: Camera  # of the two images
    distances: np.ndarray  # [H, W], in pixels to the mask's outline; negative inside
    depths: np.ndarray  # [H, W], infinite where the view is empty
    indices: np.ndarray  # [M], the visible Gaussians
    weights: np.ndarray  # [M], their blending weights in these pixels
    inside: np.ndarray  # [M], the fraction of that weight in the mask
    consensus: np.ndarray  # [M], the same for the weighted mean of all candidate masks
    quality: float  # the mask's predicted IoU with the object

    @classmethod
    def from_candidates(
        cls,
        camera: Camera,
        image: RenderedImage,
        masks: np.ndarray,
        lift: MaskWeights,
        qualities: np.ndarray,
    ) -> Observation:
        """Take the best of `masks` [K, H, W], which `lift` has lifted, by their `qualities` [K]."""
        mask_index = int(qualities.argmax())
        depths = np.where(image.alpha > 0.5, image.depth, np.inf)[::STRIDE, ::STRIDE].copy()
        return cls(
            camera=camera.resized(*depths.shape[::-1]),
            distances=compute_signed_distances(masks[mask_index]),
            depths=depths,
            indices=lift.indices,
            weights=lift.total_weights / STRIDE**2,
            inside=lift.mask_fractions[:, mask_index] / np.float32(FRACTION_SCALE),
            consensus=lift.mask_fractions @ (compute_consensus_weights(qualities) / FRACTION_SCALE),
            quality=float(qualities[mask_index]),
        )


def compute_consensus_weights(qualities: np.ndarray) -> np.ndarray:
    """Return the softmax [K] of predicted IoUs."""
    weights = np.exp((qualities - qualities.max()) / CONFIG.consensus_temperature)
    return (weights / weights.sum()).astype("f4")


def compute_signed_distances(mask: np.ndarray) -> np.ndarray:
    """Return the distances to the outline of `mask` [H, W] at every STRIDE-th pixel."""
    mask = mask[::STRIDE, ::STRIDE]
    outline = mask & ~ndimage.binary_erosion(mask, border_value=1)
    distances = ndimage.distance_transform_edt(~outline) if outline.any() else len(mask)
    return np.where(mask, -distances - 0.5, distances - 0.5).astype("f4")
