"""Measuring the contact shadow in an image of the surface around an object's footprint."""

from __future__ import annotations

import numpy as np

from sago_ros.assets.inpainting import blur_image, interpolate_image

MAX_SHADOW_WIDTH = 0.5  # around the footprint, in the object's bounding radii
BAND_WIDTH = 0.06  # of the bands around the footprint whose brightness is compared
MIN_BAND_PIXELS = 60
BAND_PERCENTILES = 25, 50  # the lower one detects a shadow on one side
MIN_SHADOW_GAIN = 1.06
MAX_TINT = 1.12  # of one channel's gain, relative to that of the brightness
BLUR_PIXELS = 3.0
BLACK_LEVEL = 0.03  # added to colors, so that the noise of a black surface is no shadow


def compute_shadow_gains(
    colors: np.ndarray, is_observed: np.ndarray, distances: np.ndarray
) -> np.ndarray:
    """Return the factors [H, W, 3] that lift the shadow; they are 1 outside it.

    A shadow is darkness that increases toward the footprint. A dark pattern of the surface does
    not, so it limits each pixel's factor to that of all pixels at the same distance.

    Args:
        colors: [H, W, 3] from 0 to 1.
        is_observed: [H, W] bool: where `colors` shows the surface.
        distances: [H, W] from the footprint, in bounding radii; negative inside it.
    """
    gains = np.ones_like(colors)
    blurred = blur_image(colors, is_observed, BLUR_PIXELS) + BLACK_LEVEL
    brightness = blurred.mean(axis=2)
    is_lit = is_observed & (distances > MAX_SHADOW_WIDTH - BAND_WIDTH)
    if is_lit.sum() < MIN_BAND_PIXELS:
        return gains
    lit_levels = np.percentile(brightness[is_lit], BAND_PERCENTILES)
    band_distances = np.arange(MAX_SHADOW_WIDTH, distances.min(), -BAND_WIDTH)[::-1]
    band_gains = np.full(len(band_distances), np.inf)
    for index, distance in enumerate(band_distances):
        band = brightness[is_observed & (np.abs(distances - distance) < BAND_WIDTH / 2)]
        if len(band) >= MIN_BAND_PIXELS:
            band_gains[index] = (lit_levels / np.percentile(band, BAND_PERCENTILES)).max()
    band_gains[-1] = 1
    # Outside the footprint, a shadow only fades. Inside, it is at least as dark as at the edge.
    is_outside = band_distances > 0
    band_gains[is_outside] = np.minimum.accumulate(band_gains[is_outside])
    band_gains[np.isinf(band_gains)] = 1
    band_gains = np.maximum.accumulate(band_gains[::-1])[::-1]
    if band_gains[0] < MIN_SHADOW_GAIN:
        return gains

    width = band_distances[(band_gains < MIN_SHADOW_GAIN).argmax()]
    lit_colors = interpolate_image(blurred, is_observed & (distances > width))
    local_gains = lit_colors.mean(axis=2) / brightness
    tints = (lit_colors / blurred / local_gains[..., None]).clip(1 / MAX_TINT, MAX_TINT)
    ratios = local_gains[..., None] * tints
    # The darkest part of a band needs more than its percentile.
    max_gains = np.interp(distances, band_distances, band_gains) ** 2
    strengths = (np.log(max_gains) / np.log(local_gains.clip(min=1.001))).clip(0, 1)
    strengths *= ((local_gains - 1) / (MIN_SHADOW_GAIN - 1)).clip(0, 1)
    strengths *= is_observed & (distances <= width)
    return (ratios ** strengths[..., None]).astype(colors.dtype)
