"""Index sets, as ascending arrays. numpy's own set functions sort or hash, which is slower."""

from __future__ import annotations

from typing import Annotated

import numpy as np

from sago_ros.utils.threads import kernel

IndexArray = Annotated[np.ndarray, "ascending indices"]

# By byte value: its bits, the number of set bits, and the bit offsets with the set ones first.
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.int64)
_BIT_COUNTS: np.ndarray = _BITS.sum(axis=1)
_BIT_OFFSETS = np.argsort(-_BITS, axis=1, kind="stable")


def isin(indices: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return a mask [N] of the `indices` [N] that are in `others`."""
    return np.isin(indices, others, kind="table")


def union(*index_sets: np.ndarray) -> IndexArray:
    is_member = np.zeros(max(indices.max(initial=-1) for indices in index_sets) + 1, bool)
    for indices in index_sets:
        is_member[indices] = True
    return np.flatnonzero(is_member)


def setdiff(indices: IndexArray, others: np.ndarray) -> IndexArray:
    """Return `indices` itself if none is in `others`, so that undo steps can share the array."""
    is_removed = isin(indices, others)
    return indices[~is_removed] if is_removed.any() else indices


@kernel
def gather_rows(table: np.ndarray, indices: np.ndarray, column_count: int) -> np.ndarray:
    """Return `table[indices, :column_count]`, in an order that overlaps the cache misses."""
    if len(indices) and not 0 <= indices.min() <= indices.max() < len(table):
        raise IndexError("`indices` has an index that is out of range for `table`.")
    rows = np.empty((len(indices), column_count), table.dtype)
    for start in range(0, len(indices), 256):
        for column in range(column_count):
            for row in range(start, min(start + 256, len(indices))):
                rows[np.uint64(row), column] = table[np.uint64(indices[np.uint64(row)]), column]
    return rows


def pack_indices(indices: IndexArray) -> np.ndarray:
    """Return a uint8 bitset. Index 0 is the most significant bit of the first byte."""
    indices = np.require(indices, np.int64, ("C", "W"))
    bitset = np.zeros(indices.max(initial=-1) // 8 + 1, np.uint8)
    _set_bits(indices, bitset)
    return bitset


def unpack_indices(bitset: np.ndarray) -> IndexArray:
    return _list_set_bits(np.require(bitset, np.uint8, ("C", "W")))


@kernel
def _set_bits(indices: np.ndarray, bitset: np.ndarray) -> None:
    for index in indices:
        bitset[index >> 3] |= 128 >> (index & 7)


@kernel
def _list_set_bits(bitset: np.ndarray) -> np.ndarray:
    count = 0
    for byte in bitset:
        count += _BIT_COUNTS[byte]
    indices = np.empty(count + 8, np.int64)
    count = 0
    for byte_index, byte in enumerate(bitset):
        for slot in range(8):  # always 8, since a loop of varying length would be mispredicted
            indices[np.uint64(count + slot)] = 8 * byte_index + _BIT_OFFSETS[byte, slot]
        count += _BIT_COUNTS[byte]
    return indices[:count]
