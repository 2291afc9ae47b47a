"""The part of a live image that the unchanged map does not explain."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sago_ros.registration.images import DepthImage, dilate_image, erode_image

NOISE_FACTOR = 3.0  # standard deviations, beyond which two depths differ
SIZE_TOLERANCE = 0.02  # of an object's size, for the error of its Gaussians
COLOR_TOLERANCE = 30.0  # the RMS difference of the channels, of 255
MAX_CHANGED_POINTS = 12_000
MAX_GAIN = 4.0  # between the exposures of the live image and the capture


@dataclass(frozen=True, eq=False)
class Evidence:
    live: DepthImage  # its color has the exposure of the map
    background: DepthImage  # the map without the objects that may have moved
    noise: float  # as a fraction of the depth
    is_unexplained: np.ndarray  # [H, W]: the live surface is in front of the background
    is_changed: np.ndarray  # [H, W]: it is unexplained, or has another color

    @classmethod
    def from_images(cls, live: DepthImage, background: DepthImage, noise: float) -> Evidence:
        tolerances = NOISE_FACTOR * noise * live.depth
        is_unexplained = live.depth < erode_image(background.depth) - tolerances
        is_changed = is_unexplained
        if live.color is not None and background.color is not None:
            agrees = np.abs(live.depth - background.depth) < tolerances
            color = _match_exposure(live.color, background.color, agrees)
            differs = compute_color_errors(color, background.color) > COLOR_TOLERANCE
            is_changed = is_unexplained | dilate_image(erode_image(differs)) & (live.depth > 0)
            live = replace(live, color=color)
        return cls(live, background, noise, is_unexplained, is_changed)

    @cached_property
    def changed_points(self) -> np.ndarray:
        """[N, 3] samples of the changed pixels without the isolated ones, in the optical frame."""
        rows, columns = np.nonzero(dilate_image(erode_image(self.is_changed)) & self.is_changed)
        stride = len(rows) // MAX_CHANGED_POINTS + 1
        return self.live.compute_local_points(rows[::stride], columns[::stride])

    @cached_property
    def nearest_depth(self) -> np.ndarray:
        """[H, W], the smallest measured depth within one pixel."""
        return erode_image(np.fmin(self.live.depth, np.float32(np.inf)))

    def without_pixels(self, is_explained: np.ndarray) -> Evidence:
        """Return the evidence that remains after the pixels `is_explained` [H, W] are assigned."""
        if not is_explained.any():
            return self
        depth = np.where(is_explained, self.live.depth, self.background.depth)
        return replace(
            self,
            background=replace(self.background, depth=depth),
            is_unexplained=self.is_unexplained & ~is_explained,
            is_changed=self.is_changed & ~is_explained,
        )


def compute_tolerance(noise: float, distance: float, size: float) -> float:
    """Return the depth error above which a pixel disagrees with an object of `size`."""
    return float(np.hypot(NOISE_FACTOR * noise * distance, SIZE_TOLERANCE * size))


def compute_color_errors(color: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return the RMS difference [...] of the channels of two images [..., 3]."""
    differences = np.subtract(color, other, dtype=np.float32)
    return np.sqrt(np.einsum("...c,...c->...", differences, differences) / 3)


def _match_exposure(color: np.ndarray, reference: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Scale each channel of `color` to the mean of `reference` in `mask`."""
    mask = mask[::4, ::4]
    gains = (reference[::4, ::4][mask].sum(axis=0) + 1) / (color[::4, ::4][mask].sum(axis=0) + 1)
    gains = gains.clip(1 / MAX_GAIN, MAX_GAIN).astype(np.float32)
    return (color * gains).clip(max=255).astype(np.uint8)
