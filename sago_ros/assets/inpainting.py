"""Completing an image from its known pixels, by interpolation and by copying patches."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from sago_ros.geometry.masks import dilate

PATCH_SIDES = 24, 16, 12  # in pixels; the largest one with enough sources is used
BORDER_WIDTH = 12  # in pixels
MIN_KNOWN_FRACTION = 0.85  # of the border; with less, only fine detail is copied
DETAIL_PIXELS = 3.0  # the standard deviation of the blur that removes fine detail
DETAIL_PERCENTILE = 80  # of its amplitude, at which it is clipped
REUSE_PENALTY = 1.5  # on the error of patches near one that was copied, against repetition
MIN_SOURCE_COUNT = 600
MAX_SOURCE_COUNT = 3000
MATCH_STRIDE = 2  # between the pixels that are compared
INTERPOLATED_WEIGHT = 0.05  # of a pixel that has only its interpolated color, in a comparison


def blur_image(image: np.ndarray, weights: np.ndarray, deviation: float) -> np.ndarray:
    """Return the Gaussian blur of `image` [H, W, C] under the pixel `weights` [H, W]."""
    weights = weights.astype(np.float32)[..., None]
    deviations = deviation, deviation, 0
    total_weights = ndimage.gaussian_filter(weights, deviations)
    return ndimage.gaussian_filter(image * weights, deviations) / (total_weights + 1e-12)


def interpolate_image(image: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Smoothly complete `image` [H, W, C] where `weights` [H, W] is below 1, by pull-push."""
    weights = weights.astype(np.float32)
    if max(weights.shape) == 1:
        return image * (weights[..., None] > 0)
    coarse = interpolate_image(
        image=blur_image(image, weights, deviation=1.0)[::2, ::2],
        weights=(3 * ndimage.gaussian_filter(weights, 1.0)[::2, ::2]).clip(max=1),
    )
    enlarged = coarse.repeat(2, axis=0).repeat(2, axis=1)[: len(image), : image.shape[1]]
    enlarged = ndimage.gaussian_filter(enlarged, (1, 1, 0))
    return enlarged + weights[..., None] * (image - enlarged)


def inpaint_image(image: np.ndarray, is_known: np.ndarray, is_missing: np.ndarray) -> np.ndarray:
    """Continue the texture of the `is_known` pixels into the `is_missing` ones.

    Patches are copied from the border of the hole inward. Each is the known patch that best
    matches what is there so far. An interpolated offset then removes the seam at the border.

    Args:
        image: [H, W, 3] float32.
        is_known: [H, W] bool, with at least one true pixel.
        is_missing: [H, W] bool, disjoint from `is_known`. Other pixels are only interpolated.
    """
    interpolated = interpolate_image(image, is_known)
    border = dilate(is_missing, BORDER_WIDTH) & ~is_missing
    base = np.zeros_like(image)
    if is_known[border].sum() <= MIN_KNOWN_FRACTION * border.sum():
        # Next to clutter or an edge, large features may belong to something else.
        base = interpolate_image(blur_image(image, is_known, DETAIL_PIXELS), is_known)
        max_detail = np.percentile(np.abs(image - base)[is_known], DETAIL_PERCENTILE)
        texture = np.where(is_known[..., None], image - base, 0).clip(-max_detail, max_detail)
    else:
        texture = interpolated
    for side in PATCH_SIDES:
        is_source = ndimage.minimum_filter(is_known, side, mode="constant")
        corners = np.argwhere(is_source) - side // 2
        if len(corners) >= MIN_SOURCE_COUNT:
            break
    else:
        return interpolated
    corners = np.random.default_rng(0).permutation(corners)[:MAX_SOURCE_COUNT]
    copied, weights = _copy_patches(texture, is_known, is_missing, corners, side)
    copied += base
    seam = ndimage.binary_dilation(is_missing, iterations=2) & is_known & (weights > 0)
    offsets = interpolate_image(image - copied, seam)
    return np.where(is_missing[..., None], copied + offsets, interpolated)


def _copy_patches(
    image: np.ndarray, is_known: np.ndarray, is_missing: np.ndarray, corners: np.ndarray, side: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the blend [H, W, 3] of the patches that cover the hole, and its weights [H, W]."""
    patches = sliding_window_view(image, (side, side, 3))[:, :, 0]
    sources = patches[:, :, ::MATCH_STRIDE, ::MATCH_STRIDE][tuple(corners.T)]
    squared_norms = np.square(sources).sum(axis=-1).reshape(len(sources), -1)
    sources = sources.reshape(len(sources), -1)
    window = np.outer(*[np.hanning(side + 2)[1:-1] ** 2] * 2).astype(np.float32)

    # The padding lets a patch extend beyond the image.
    current = np.pad(image, ((side, side), (side, side), (0, 0)))
    is_unknown = np.pad(~is_known, side)
    confidences = np.pad(np.maximum(is_known, is_missing * np.float32(INTERPOLATED_WEIGHT)), side)
    sums = np.zeros_like(current)
    weights = np.zeros_like(confidences)
    penalties = np.ones(len(corners))
    step = side // 2
    is_needed = ndimage.maximum_filter(np.pad(is_missing, side), step + 4)
    centers = step * np.argwhere(is_needed[::step, ::step])
    depths = ndimage.distance_transform_edt(np.pad(~is_known, side, constant_values=True))
    for row, column in centers[depths[tuple(centers.T)].argsort(kind="stable")]:
        area = np.s_[row - step : row + step, column - step : column + step]
        confidence = confidences[area][::MATCH_STRIDE, ::MATCH_STRIDE]
        weighted = current[area][::MATCH_STRIDE, ::MATCH_STRIDE] * confidence[..., None]
        errors = squared_norms @ confidence.ravel() - 2 * (sources @ weighted.ravel())
        errors += np.vdot(weighted, current[area][::MATCH_STRIDE, ::MATCH_STRIDE])
        corner = corners[(errors * penalties).argmin()]
        penalties[np.abs(corners - corner).max(axis=1) < step // 2] *= REUSE_PENALTY
        sums[area] += patches[tuple(corner)] * window[..., None]
        weights[area] += window
        blend = sums[area] / weights[area][..., None]
        np.copyto(current[area], blend, where=is_unknown[area][..., None])
        confidences[area] = confidences[area].clip(min=0.5)
    unpadded = np.s_[side:-side, side:-side]
    return sums[unpadded] / (weights[unpadded][..., None] + 1e-20), weights[unpadded]
