"""Resampling an image for another camera at the same position."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from sago_ros.geometry.camera import Camera

KNOT_COUNT = 129  # along each side; between knots, the mapping is interpolated linearly
INVALID_COORDINATE = -1e6


def warp_image(
    image: np.ndarray, source: Camera, target: Camera, smooth: bool = False
) -> np.ndarray:
    """Resample `image` [H, W] or [H, W, C] from `source` to `target`.

    `smooth` selects bilinear interpolation instead of the nearest pixel. Pixels outside the view of
    `source` are 0.
    """
    size = np.array([target.width, target.height])
    columns, rows = np.linspace(0.5, size - 0.5, KNOT_COUNT).T
    target_pixels = np.dstack(np.meshgrid(columns, rows)).reshape(-1, 2)
    source_pixels = source.project_rays(target.compute_rays(target_pixels))
    knots = np.nan_to_num(source_pixels - 0.5, nan=INVALID_COORDINATE).astype(np.float32)
    knots = knots.reshape(KNOT_COUNT, KNOT_COUNT, 2)
    x = _upsample_grid(knots[..., 0], target.width, target.height)
    y = _upsample_grid(knots[..., 1], target.width, target.height)
    is_visible = (x >= -0.5) & (x <= source.width - 0.5) & (y >= -0.5) & (y <= source.height - 0.5)
    channels = [
        ndimage.map_coordinates(channel, (y, x), order=int(smooth), mode="nearest") * is_visible
        for channel in np.moveaxis(np.atleast_3d(image), 2, 0)
    ]
    return np.dstack(channels) if image.ndim == 3 else channels[0]


def _upsample_grid(knots: np.ndarray, width: int, height: int) -> np.ndarray:
    return _interpolate_rows(_interpolate_rows(knots.T, width).T, height)


def _interpolate_rows(knots: np.ndarray, count: int) -> np.ndarray:
    """Resample `knots` [KNOT_COUNT, M] linearly to [count, M]."""
    positions = np.linspace(0, KNOT_COUNT - 1, count, dtype=np.float32)
    indices = positions.astype(int).clip(max=KNOT_COUNT - 2)
    fractions = (positions - indices.astype(np.float32))[:, None]
    return knots[indices] * (1 - fractions) + knots[indices + 1] * fractions
