"""CPU kernels that composite each tile's splats front to back, in blocks of 4 x 4 pixels.

A tile has 8 x 8 blocks, so a set of its blocks is a 64-bit mask. A block is active until the
transmittance of all its pixels is below `MIN_TRANSMITTANCE`.
"""

from __future__ import annotations

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from sago_ros.render.cpu import simd
from sago_ros.render.cpu.project import (
    BLUE,
    DEPTH,
    GREEN,
    HALF_HEIGHT,
    HALF_WIDTH,
    LOG_MIN_ALPHA,
    LOG_OPACITY,
    RED,
    SPLAT_FLOATS,
    XX,
    XY,
    YY,
    U,
    V,
    f32,
    get_pixel_span,
)
from sago_ros.render.cpu.simd import LANE_COUNT, Float32x16
from sago_ros.render.overlaps import TILE_SIZE
from sago_ros.render.view import FRACTION_SCALE
from sago_ros.utils.threads import inlined, kernel

MAX_ALPHA = f32(0.999)
MIN_TRANSMITTANCE = f32(1e-4)
TILE_PIXEL_COUNT = TILE_SIZE * TILE_SIZE
SLOT_MASK = 0xFFFFFFFF  # the low half of a key, which is an offset in `splats`

# A tile's buffers are in block-major order. These tables map (y, x) to an offset, and back.
_Y, _X = np.mgrid[:TILE_SIZE, :TILE_SIZE]
PIXEL_OFFSETS = (_Y // 4 * 8 + _X // 4) * LANE_COUNT + _Y % 4 * 4 + _X % 4
_BLOCK_MAJOR_ORDER = PIXEL_OFFSETS.ravel().argsort()
PIXEL_CENTERS_X = (_X.ravel()[_BLOCK_MAJOR_ORDER] + 0.5).astype(f32)
PIXEL_CENTERS_Y = (_Y.ravel()[_BLOCK_MAJOR_ORDER] + 0.5).astype(f32)


@kernel
def _sort_by_depth(keys: np.ndarray) -> None:
    """Sort `keys` in place by their high halves, with a stable radix sort."""
    counts = np.zeros((4, 256), np.int32)
    for key in keys:
        for digit in range(4):
            counts[digit, key >> (32 + 8 * digit) & 255] += 1
    source = keys
    target = np.empty_like(keys)
    for digit in range(4):
        total = 0
        for value in range(256):  # an exclusive prefix sum
            count = counts[digit, value]
            counts[digit, value] = total
            total += count
        for key in source:
            value = key >> (32 + 8 * digit) & 255
            target[counts[digit, value]] = key
            counts[digit, value] += 1
        source, target = target, source


@kernel
def sort_tiles(chunk: int, chunk_count: int, keys: np.ndarray, tile_starts: np.ndarray) -> None:
    for tile in range(chunk, len(tile_starts) - 1, chunk_count):
        _sort_by_depth(keys[tile_starts[tile] : tile_starts[tile + 1]])


@inlined
def _get_block_mask(first_column: int, last_column: int, first_row: int, last_row: int) -> int:
    """Return the blocks that a rectangle of a tile's pixels overlaps."""
    column_bits = (2 << (last_column >> 2)) - (1 << (first_column >> 2))
    row_bits = (256 << 8 * (last_row >> 2)) - (1 << 8 * (first_row >> 2))
    return column_bits * 0x0101010101010101 & row_bits


@inlined
def _load_splat(
    splats: np.ndarray, keys: np.ndarray, key_index: int, left: int, top: int
) -> tuple[tuple, int]:
    """Return a splat's footprint in its tile's coordinates, and the blocks that it overlaps."""
    upcoming_slot = keys[min(key_index + 8, len(keys) - 1)] & SLOT_MASK
    simd.prefetch(splats, upcoming_slot * SPLAT_FLOATS + 5)
    slot = keys[key_index] & SLOT_MASK
    u = splats[slot, U] - f32(left)
    v = splats[slot, V] - f32(top)
    first_column, last_column = get_pixel_span(u, splats[slot, HALF_WIDTH], TILE_SIZE)
    first_row, last_row = get_pixel_span(v, splats[slot, HALF_HEIGHT], TILE_SIZE)
    footprint = (
        u,
        v,
        splats[slot, XX],
        splats[slot, XY],
        splats[slot, YY],
        splats[slot, LOG_OPACITY],
    )
    if first_column > last_column or first_row > last_row:
        return footprint, 0
    return footprint, _get_block_mask(first_column, last_column, first_row, last_row)


@inlined
def _composite_block(
    footprint: tuple, transmittance: np.ndarray, block: int
) -> tuple[Float32x16, int]:
    """Attenuate a block's `transmittance` by a splat.

    Return the splat's blending weights, and the block's bit if it is now opaque, or else 0.
    """
    u, v, xx, xy, yy, log_opacity = footprint
    offset = block * LANE_COUNT
    x = simd.load(PIXEL_CENTERS_X, offset) - u
    y = simd.load(PIXEL_CENTERS_Y, offset) - v
    exponent = (x * xx + y * xy) * x + (y * y * yy + log_opacity)
    alpha = simd.select_less(exponent, LOG_MIN_ALPHA, 0.0, simd.exp2(exponent))
    before = simd.load(transmittance, offset)
    active_transmittance = simd.select_less(before, MIN_TRANSMITTANCE, 0.0, before)
    weight = active_transmittance * simd.select_less(alpha, MAX_ALPHA, alpha, MAX_ALPHA)
    after = before - weight
    simd.store(transmittance, offset, after)
    opaque_bit = np.int64(simd.is_all_less(after, MIN_TRANSMITTANCE)) << block
    return weight, opaque_bit  # type: ignore[return-value]


@inlined
def _get_tile_rectangle(tile: int, width: int, height: int) -> tuple[int, int, int, int]:
    """Return the left, top, width and height of a tile's part of the image."""
    tiles_per_row = (width + TILE_SIZE - 1) // TILE_SIZE
    left = tile % tiles_per_row * TILE_SIZE
    top = tile // tiles_per_row * TILE_SIZE
    return left, top, min(TILE_SIZE, width - left), min(TILE_SIZE, height - top)


@kernel
def rasterize_tiles(
    chunk: int,
    chunk_count: int,
    splats: np.ndarray,
    keys: np.ndarray,
    tile_starts: np.ndarray,  # [tiles + 1], offsets in `keys`
    background: float,
    color: np.ndarray,  # out: [H, W, 3] uint8
    alpha: np.ndarray,  # out: [H, W]
    depth: np.ndarray,  # out: [H, W]
) -> None:
    height, width = alpha.shape
    transmittance = np.empty(TILE_PIXEL_COUNT, f32)
    sums = np.empty((4, TILE_PIXEL_COUNT), f32)  # of red, green, blue and depth
    for tile in range(chunk, len(tile_starts) - 1, chunk_count):
        left, top, tile_width, tile_height = _get_tile_rectangle(tile, width, height)
        tile_keys = keys[tile_starts[tile] : tile_starts[tile + 1]]
        transmittance[:] = 1
        sums[:] = 0
        active_blocks = _get_block_mask(0, tile_width - 1, 0, tile_height - 1)
        for key_index in range(len(tile_keys)):
            footprint, blocks = _load_splat(splats, tile_keys, key_index, left, top)
            slot = tile_keys[key_index] & SLOT_MASK
            values = splats[slot, RED], splats[slot, GREEN], splats[slot, BLUE], splats[slot, DEPTH]
            blocks &= active_blocks
            while blocks:
                block = trailing_zeros(blocks)
                blocks &= blocks - 1
                weight, opaque_bit = _composite_block(footprint, transmittance, block)
                active_blocks &= ~opaque_bit
                for channel in range(4):
                    offset = channel * TILE_PIXEL_COUNT + block * LANE_COUNT
                    simd.store(sums, offset, simd.load(sums, offset) + weight * values[channel])
            if not active_blocks:
                break
        for y in range(tile_height):
            for x in range(tile_width):
                offset = PIXEL_OFFSETS[y, x]
                pixel_alpha = f32(1) - transmittance[offset]
                for channel in range(3):
                    blended = sums[channel, offset] + transmittance[offset] * f32(background)
                    value = min(blended, f32(1))
                    color[top + y, left + x, channel] = np.int32(value * f32(255) + f32(0.5))
                alpha[top + y, left + x] = pixel_alpha
                depth[top + y, left + x] = sums[3, offset] / max(pixel_alpha, f32(1e-10))


@kernel
def accumulate_weights(
    chunk: int,
    chunk_count: int,
    splats: np.ndarray,
    keys: np.ndarray,
    tile_starts: np.ndarray,
    masks: np.ndarray,  # [K, H, W] bool, of which the first is all true
    weights: np.ndarray,  # out, zeroed: [len(keys), K], each key's weight inside each mask
) -> None:
    mask_count, height, width = masks.shape
    transmittance = np.empty(TILE_PIXEL_COUNT, f32)
    tile_masks = np.empty((mask_count, TILE_PIXEL_COUNT), f32)
    pixel_weights = np.empty(TILE_PIXEL_COUNT, f32)
    mask_areas = np.empty(mask_count, np.int64)
    for tile in range(chunk, len(tile_starts) - 1, chunk_count):
        left, top, tile_width, tile_height = _get_tile_rectangle(tile, width, height)
        tile_keys = keys[tile_starts[tile] : tile_starts[tile + 1]]
        transmittance[:] = 1
        tile_masks[:] = 0
        mask_areas[:] = 0
        for mask_index in range(mask_count):
            for y in range(tile_height):
                for x in range(tile_width):
                    is_inside = masks[mask_index, top + y, left + x]
                    tile_masks[mask_index, PIXEL_OFFSETS[y, x]] = is_inside
                    mask_areas[mask_index] += is_inside
        active_blocks = _get_block_mask(0, tile_width - 1, 0, tile_height - 1)
        for key_index in range(len(tile_keys)):
            footprint, splat_blocks = _load_splat(splats, tile_keys, key_index, left, top)
            splat_blocks &= active_blocks
            blocks = splat_blocks
            while blocks:
                block = trailing_zeros(blocks)
                blocks &= blocks - 1
                weight, opaque_bit = _composite_block(footprint, transmittance, block)
                active_blocks &= ~opaque_bit
                simd.store(pixel_weights, block * LANE_COUNT, weight)
            overlap = tile_starts[tile] + key_index
            for mask_index in range(mask_count if splat_blocks else 0):
                # Most tiles are entirely inside or outside a mask.
                if mask_index and not 0 < mask_areas[mask_index] < mask_areas[0]:
                    total_weight = weights[overlap, 0]
                    weights[overlap, mask_index] = total_weight if mask_areas[mask_index] else 0
                    continue
                lane_sums = simd.load(transmittance, 0) * 0.0  # a zero vector
                blocks = splat_blocks
                while blocks:
                    offset = trailing_zeros(blocks) * LANE_COUNT
                    blocks &= blocks - 1
                    block_weights = simd.load(pixel_weights, offset)
                    block_mask = simd.load(tile_masks, mask_index * TILE_PIXEL_COUNT + offset)
                    lane_sums = lane_sums + block_weights * block_mask
                weights[overlap, mask_index] = simd.sum_lanes(lane_sums)
            if not active_blocks:
                break


@kernel
def sum_weights_by_gaussian(
    keys: np.ndarray, weights: np.ndarray, splat_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scene indices [N] that have any weight, and their weights [N, K].

    It runs on one thread, so that the order of the additions is deterministic.
    """
    output_offsets = np.full(len(splat_indices), -1, np.int32)
    count = 0
    indices = np.empty_like(splat_indices)
    totals = np.empty((len(splat_indices), weights.shape[1]), f32)
    for overlap in range(len(keys)):
        if weights[overlap, 0] > 0:
            slot = keys[overlap] & SLOT_MASK
            if output_offsets[slot] < 0:
                output_offsets[slot] = count
                indices[count] = splat_indices[slot]
                totals[count] = 0
                count += 1
            for mask_index in range(weights.shape[1]):
                totals[output_offsets[slot], mask_index] += weights[overlap, mask_index]
    return indices[:count], totals[:count]


@kernel
def compute_mask_fractions(weights: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Convert `weights[order]` [N, 1 + K] to the `total_weights` and `mask_fractions` of a lift."""
    mask_count = weights.shape[1] - 1
    totals = np.empty(len(order), f32)
    fractions = np.empty((len(order), mask_count), np.uint8)
    for target, source in enumerate(order):
        simd.prefetch(weights, order[min(target + 16, len(order) - 1)] * (mask_count + 1))
        total = weights[source, 0]
        totals[target] = total
        scale = f32(FRACTION_SCALE) / total
        for mask_index in range(mask_count):
            fraction = weights[source, 1 + mask_index] * scale
            fractions[target, mask_index] = np.int32(fraction + f32(0.5))
    return totals, fractions
