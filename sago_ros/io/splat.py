"""The .splat files of antimatter15's viewer: 32 bytes for each Gaussian, and no header."""

from __future__ import annotations

from typing import BinaryIO

import numpy as np

from sago_ros.errors import SceneError
from sago_ros.io import unpacking
from sago_ros.scene.columns import RawGaussians
from sago_ros.scene.gaussians import Scene

ROW_DTYPE = np.dtype(
    [("mean", "<f4", 3), ("scale", "<f4", 3), ("rgba", "u1", 4), ("wxyz", "u1", 4)]
)


def read(file: BinaryIO) -> Scene:
    count, remainder = divmod(unpacking.count_remaining_bytes(file), ROW_DTYPE.itemsize)
    if remainder:
        raise SceneError(f"it is truncated, or is not made of rows of {ROW_DTYPE.itemsize} bytes")
    rows = unpacking.read_rows(file, ROW_DTYPE, count)
    # The format has no header, so only the values can reveal a file of another format.
    lengths = np.linalg.norm(rows["wxyz"][:1000] / 128 - 1, axis=1)
    if count and np.median(np.abs(lengths - 1)) > 0.05:
        raise SceneError("it is not a .splat file, as its rotations are not unit quaternions")

    def decode_batch(batch: slice) -> RawGaussians:
        mean, scale, rgba, wxyz = (rows[name][batch] for name in ROW_DTYPE.names or ())
        return unpacking.decode_linear_values(mean, scale, wxyz / np.float32(128) - 1, rgba)

    return unpacking.assemble_scene(
        [unpacking.EncodedChunk(count, 0, decode_batch)], unpacking.compute_digest(rows)
    )
