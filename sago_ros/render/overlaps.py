"""The limit on a view's Gaussian-tile overlaps, to which a rasterizer's memory is proportional."""

from __future__ import annotations

from math import ceil

import numpy as np

from sago_ros.errors import SceneError
from sago_ros.geometry.camera import Camera
from sago_ros.scene.index import MAX_SIGMAS

TILE_SIZE = 32  # in pixels

# The terms of the limit. Trained scenes have a few overlaps for each Gaussian, far below it.
BASE_OVERLAPS = 1 << 25
OVERLAPS_PER_GAUSSIAN = 8
OVERLAPS_PER_TILE = 2048


def get_tile_grid(camera: Camera) -> tuple[int, int]:
    """Return the number of tile rows and tile columns."""
    return ceil(camera.height / TILE_SIZE), ceil(camera.width / TILE_SIZE)


def compute_max_overlaps(camera: Camera, gaussian_count: int) -> int:
    row_count, column_count = get_tile_grid(camera)
    tile_term = OVERLAPS_PER_TILE * row_count * column_count
    return BASE_OVERLAPS + OVERLAPS_PER_GAUSSIAN * gaussian_count + tile_term


def check_overlap_count(overlap_count: int, camera: Camera, gaussian_count: int) -> None:
    if overlap_count > (limit := compute_max_overlaps(camera, gaussian_count)):
        raise SceneError(
            f"Too many Gaussians are too wide to render at {camera.width} x {camera.height}: they "
            f"overlap more than {limit:,} tiles in total (check that the scale columns hold "
            "logarithms, in the unit of x, y and z)."
        )


def estimate_overlap_count(
    camera: Camera, means: np.ndarray, max_scales: np.ndarray, near: float
) -> int:
    """Return the tile overlaps of isotropic Gaussians with the standard deviations `max_scales`."""
    pixels, depths = camera.project(means)
    radii = (MAX_SIGMAS * max_scales / depths)[:, None] * (camera.fx, camera.fy)
    lower = pixels - radii
    upper = pixels + radii
    widths = upper[:, 0].clip(0, camera.width) - lower[:, 0].clip(0, camera.width)
    heights = upper[:, 1].clip(0, camera.height) - lower[:, 1].clip(0, camera.height)
    return int((widths * heights)[depths > near].sum() / TILE_SIZE**2)
