"""SuperSplat's compressed PLY: four words for each Gaussian, within the bounds of its chunk."""

from __future__ import annotations

import numpy as np
from numpy.lib import recfunctions

from sago_ros.errors import SceneError
from sago_ros.io import unpacking
from sago_ros.scene.columns import (
    REQUIRED,
    RawGaussians,
    check_columns,
    colors_to_harmonics,
    get_rest_columns,
    logit,
)

CHUNK_SIZE = 256
PACKED_COLUMNS = ["packed_position", "packed_rotation", "packed_scale", "packed_color"]
VECTOR_SHIFTS = np.array([21, 11, 0])
VECTOR_BITS = np.array([11, 10, 11])
REST_VALUES = np.r_[-4, (np.arange(1, 255) + 0.5) / 32 - 4, 4].astype(np.float32)


def unpack_tables(tables: dict[str, np.ndarray]) -> unpacking.EncodedChunk:
    """`tables` holds the elements `chunk`, `vertex` and optionally `sh`."""
    vertices = tables["vertex"]
    harmonics = tables.get("sh")
    if CHUNK_SIZE * len(tables.get("chunk", ())) < len(vertices) or "chunk" not in tables:
        raise SceneError("it is compressed, but lacks some of its chunks")
    chunks = tables["chunk"]
    names = () if harmonics is None else harmonics.dtype.names
    degree = check_columns([*REQUIRED, *(names or ())])

    def decode_batch(batch: slice) -> RawGaussians:
        chunk = np.arange(batch.start, batch.stop) // CHUNK_SIZE

        def dequantize(fraction: np.ndarray, *axes: str) -> np.ndarray:
            low, high = (
                np.column_stack([chunks[f"{end}_{axis}"][chunk] for axis in axes])
                for end in ("min", "max")
            )
            return unpacking.interpolate(low, high, fraction, "f8")

        mean, rotation, scale, rgba = (
            vertices[word][batch, None].astype(np.int64) for word in PACKED_COLUMNS
        )
        mean, scale = (
            unpacking.decode_unorm(word >> VECTOR_SHIFTS, VECTOR_BITS) for word in (mean, scale)
        )
        components = (unpacking.decode_unorm(rotation >> [20, 10, 0], 10) - 0.5) * 2**0.5
        color, opacity = np.hsplit(unpacking.decode_unorm(rgba >> [24, 16, 8, 0]), [3])
        rest = None
        if harmonics is not None and degree:
            codes = recfunctions.structured_to_unstructured(
                harmonics[batch][get_rest_columns(degree)]
            )
            rest = REST_VALUES[codes].reshape(len(chunk), 3, -1).transpose(0, 2, 1)
        return RawGaussians(
            means=dequantize(mean, *"xyz"),
            log_scales=dequantize(scale, "scale_x", "scale_y", "scale_z"),
            wxyz=unpacking.decode_smallest_three(components, rotation[:, 0] >> 30 & 3),
            logits=logit(opacity[:, 0]),
            base=colors_to_harmonics(
                dequantize(color, *"rgb") if "min_r" in (chunks.dtype.names or ()) else color
            ),
            rest=rest,
        )

    return unpacking.EncodedChunk(len(vertices), degree, decode_batch)
