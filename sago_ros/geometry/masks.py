"""Binary masks in a camera's pixels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from sago_ros.geometry.camera import Camera


def dilate(mask: np.ndarray, radius: int) -> np.ndarray:
    """Dilate a mask of any dimension by a square or cube of side `2 * radius + 1`."""
    dilated = mask.astype(bool, order="C")
    for axis in range(mask.ndim):
        view = dilated.swapaxes(0, axis)
        for _ in range(radius):
            pairs = view[1:] | view[:-1]
            view[1:] = pairs
            view[:-1] |= pairs
    return dilated


def compute_bounding_box(mask: np.ndarray) -> tuple[int, int, int, int]:
    """Return the box (x0, y0, x1, y1) of a non-empty `mask`. x1 and y1 are exclusive."""
    columns = np.flatnonzero(mask.any(0))
    rows = np.flatnonzero(mask.any(1))
    return columns[0], rows[0], columns[-1] + 1, rows[-1] + 1


def make_box_mask(side: int, box: Sequence[float], margin: int = 0) -> np.ndarray:
    mask = np.zeros((side, side), bool)
    x0, y0, x1, y1 = (np.round(box) + margin * np.array([-1, -1, 1, 1])).clip(0, side).astype(int)
    mask[y0:y1, x0:x1] = True
    return mask


def make_point_mask(side: int, points: Sequence[Sequence[float]], radius: int) -> np.ndarray:
    mask = np.zeros((side, side), bool)
    for x, y in points:
        mask |= make_box_mask(side, (x, y, x, y), radius)
    return mask


def compute_box_iou(first: Sequence[float], second: Sequence[float]) -> float:
    lows, highs = np.array([first, second], float).reshape(2, 2, 2).swapaxes(0, 1)
    intersection = (highs.min(axis=0) - lows.max(axis=0)).clip(0).prod()
    return float(intersection / ((highs - lows).prod(axis=1).sum() - intersection))


def compute_border_fractions(masks: np.ndarray) -> np.ndarray:
    """Return the fraction [K] of the image border that each of `masks` [K, H, W] covers."""
    sides = masks[:, 0], masks[:, -1], masks[:, :, 0], masks[:, :, -1]
    return np.hstack(sides).mean(axis=1)


def sample_pixels(masks: np.ndarray, pixels: Sequence[Sequence[float]]) -> np.ndarray:
    """Return the values [K, N] of `masks` [K, H, W] at `pixels` [N, 2]."""
    x, y = np.reshape(pixels, (-1, 2)).astype(int).T
    return masks[:, y, x]


def find_inner_points(mask: np.ndarray, count: int) -> np.ndarray:
    """Return pixels [count, 2] that are far from the boundary of `mask` and from each other."""
    clearance = ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]
    candidates = np.argwhere(clearance >= clearance.max() / 2)
    points = np.argwhere(clearance == clearance.max())[:1]
    while len(points) < count:
        distances = np.linalg.norm(candidates[:, None] - points, axis=2).min(axis=1)
        points = np.vstack([points, candidates[distances.argmax()]])
    return points[:, ::-1] + 0.5


def is_in_frustum(points: np.ndarray, camera: Camera, mask: np.ndarray) -> np.ndarray:
    """Return which `points` [N, 3] are in front of `camera` and project into `mask` [H, W]."""
    pixels, depth = camera.project(points)
    x, y = pixels.T
    is_inside = (depth > 0) & (x >= 0) & (x < camera.width) & (y >= 0) & (y < camera.height)
    indices = np.flatnonzero(is_inside)
    is_inside[indices] = mask[y[indices].astype(int), x[indices].astype(int)]
    return is_inside
