"""Finding the points that an object's surface encloses."""

from __future__ import annotations

import numpy as np

from sago_ros.geometry.masks import dilate

GRID_SIDE_RANGE = 12, 40  # the minimum and maximum number of voxels along the longest side


def find_enclosed_points(surface: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return which `points` [N, 3] have `surface` [M, 3] above them and on all four sides.

    Both have z up. The underside may be open, since no camera of a capture sees it.
    """
    low = surface.min(axis=0)
    high = surface.max(axis=0)
    side = int(np.clip(np.sqrt(len(surface) / 4), *GRID_SIDE_RANGE))  # about 1 point per voxel
    voxel_size = (high - low).max() / (side - 1) or 1.0
    surface_voxels = tuple(((surface - low) / voxel_size + 2).astype(int).T)
    occupied = np.zeros((side + 4,) * 3, bool)
    occupied[surface_voxels] = True
    occupied = dilate(occupied, 1)  # closes the gaps between centers; eroded again below

    def accumulate_occupancy(axis: int) -> tuple[np.ndarray, np.ndarray]:
        backward = np.flip(np.logical_or.accumulate(np.flip(occupied, axis), axis), axis)
        return np.logical_or.accumulate(occupied, axis), backward

    left, right = accumulate_occupancy(0)
    front, back = accumulate_occupancy(1)
    _, above = accumulate_occupancy(2)
    interior = ~dilate(~(left & right & front & back & above), 2)
    # Erosion also removes the lowest layer, which is interior if the layer above it is.
    interior[..., :-1] |= interior[..., 1:]
    is_enclosed = ((points > low) & (points < high)).all(axis=1)
    voxels = ((points[is_enclosed] - low) / voxel_size + 2).astype(int)
    is_enclosed[is_enclosed] = interior[tuple(voxels.T)]
    return is_enclosed
