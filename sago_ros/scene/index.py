"""A coarse spatial index, so that a request reads only the Gaussians near its object."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sago_ros.geometry.region import ConvexRegion
from sago_ros.utils.indices import gather_rows
from sago_ros.utils.threads import inlined, kernel

BLOCK_SIZE = 256  # Gaussians
MAX_SIGMAS = 3.33  # standard deviations, beyond which no Gaussian is rendered
INDEX_BITS = 31
AXIS_BITS = 10


@dataclass(frozen=True, eq=False)
class SpatialIndex:
    """The valid Gaussians, grouped into blocks of neighbors of similar size."""

    indices: np.ndarray  # [V] int32, ordered by block
    means: np.ndarray  # [V, 3], in the same order
    block_centers: np.ndarray  # [B, 3], of the bounding box of each block's means
    block_half_sides: np.ndarray  # [B, 3]
    block_margins: np.ndarray  # [B], the rendered radius of each block's largest Gaussian

    @classmethod
    def from_gaussians(
        cls,
        means: np.ndarray,
        scales: np.ndarray,
        valid: np.ndarray,
        center: np.ndarray,
        extent: float,
    ) -> SpatialIndex:
        keys = _compute_sort_keys(means, scales, valid, center.astype(means.dtype), 1 / extent)
        keys.sort()
        indices = (keys & (1 << INDEX_BITS) - 1).astype(np.int32)
        means = gather_rows(means, indices, 3)
        lows, highs, max_scales = _compute_block_bounds(means, gather_rows(scales, indices, 3))
        return cls(
            indices=indices,
            means=means,
            block_centers=(lows + highs) / 2,
            block_half_sides=(highs - lows) / 2,
            block_margins=MAX_SIGMAS * max_scales,
        )

    def find_candidates(self, region: ConvexRegion, margin_factor: float = 0.0) -> np.ndarray:
        """Return the offsets into `indices` of all blocks that may intersect `region`.

        Each block is enlarged by `margin_factor` times its margin.
        """
        margins = float(margin_factor) * self.block_margins
        blocks = _select_blocks(
            self.block_centers, self.block_half_sides, margins, _get_planes(region)
        )
        starts = blocks[:, None] * np.int32(BLOCK_SIZE)
        offsets = (starts + np.arange(BLOCK_SIZE, dtype=np.int32)).ravel()
        return offsets[: np.searchsorted(offsets, np.int32(len(self.indices)))]

    def find_indices_in(self, region: ConvexRegion) -> np.ndarray:
        """Return the ascending indices of the Gaussians whose means are in `region`."""
        offsets = self.find_candidates(region)
        indices = _select_inside(self.indices, self.means, offsets, _get_planes(region))
        return np.sort(indices).astype(np.int64)


def _get_planes(region: ConvexRegion) -> np.ndarray:
    """Return each plane's normal and offset, [P, 4]."""
    return np.ascontiguousarray(np.column_stack([region.normals, region.offsets]), float)


@kernel
def _select_blocks(
    centers: np.ndarray, half_sides: np.ndarray, margins: np.ndarray, planes: np.ndarray
) -> np.ndarray:
    selected = np.empty(len(centers), np.int32)
    count = 0
    for block in range(len(centers)):
        for p in range(len(planes)):
            distance = margins[block] - planes[p, 3]
            for axis in range(3):
                distance += centers[block, axis] * planes[p, axis]
                distance += half_sides[block, axis] * abs(planes[p, axis])
            if not distance >= 0:
                break
        else:
            selected[count] = block
            count += 1
    return selected[:count]


@kernel
def _select_inside(
    indices: np.ndarray, means: np.ndarray, offsets: np.ndarray, planes: np.ndarray
) -> np.ndarray:
    selected = np.empty(len(offsets), np.int32)
    count = 0
    for offset in offsets:
        x = means[offset, 0]
        y = means[offset, 1]
        z = means[offset, 2]
        is_inside = True
        for p in range(len(planes)):
            is_inside &= x * planes[p, 0] + y * planes[p, 1] + z * planes[p, 2] >= planes[p, 3]
        selected[count] = indices[offset]  # written unconditionally, which avoids a branch
        count += is_inside
    return selected[:count]


@inlined
def _spread_bits(value: int) -> int:
    """Insert two zeros after each of ten bits."""
    value = (value | value << 16) & 0x030000FF
    value = (value | value << 8) & 0x0300F00F
    value = (value | value << 4) & 0x030C30C3
    return (value | value << 2) & 0x09249249


@kernel
def _compute_sort_keys(
    means: np.ndarray,
    scales: np.ndarray,
    valid: np.ndarray,
    center: np.ndarray,
    inverse_extent: float,
) -> np.ndarray:
    """Return a key for each valid Gaussian: its size class, its Morton code, then its index."""
    keys = np.empty(np.count_nonzero(valid), np.int64)
    count = 0
    for index in range(len(means)):
        if valid[index]:
            size = max(scales[index, 0], scales[index, 1], scales[index, 2]) * inverse_extent
            size_class = np.int64(size > 0.005) + np.int64(size > 0.03) + np.int64(size > 0.2)
            key = size_class << 3 * AXIS_BITS
            for axis in range(3):  # unbounded space is contracted, with the finest grid at `center`
                offset = np.float64(means[index, axis] - center[axis]) * inverse_extent
                coordinate = (1 + offset / (2 + abs(offset))) * (1 << AXIS_BITS - 1)
                key |= _spread_bits(int(coordinate) & (1 << AXIS_BITS) - 1) << axis
            keys[count] = key << INDEX_BITS | index
            count += 1
    return keys


@kernel
def _compute_block_bounds(
    means: np.ndarray, scales: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each block's minimum [B, 3] and maximum [B, 3] mean, and its largest scale [B]."""
    block_count = -(-len(means) // BLOCK_SIZE)
    lows = np.full((block_count, 3), np.inf)
    highs = np.full((block_count, 3), -np.inf)
    max_scales = np.zeros(block_count)
    for index in range(len(means)):
        block = index // BLOCK_SIZE
        for axis in range(3):
            lows[block, axis] = min(lows[block, axis], means[index, axis])
            highs[block, axis] = max(highs[block, axis], means[index, axis])
            max_scales[block] = max(max_scales[block], scales[index, axis])
    return lows, highs, max_scales
