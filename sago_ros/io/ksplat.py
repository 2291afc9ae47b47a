"""The .ksplat files of Mark Kellogg's GaussianSplats3D, at each level of compression."""

from __future__ import annotations

import struct
from collections.abc import Buffer
from typing import BinaryIO, NamedTuple

import numpy as np

from sago_ros.errors import SceneError
from sago_ros.io import unpacking
from sago_ros.scene.columns import RawGaussians
from sago_ros.scene.gaussians import Scene

HEADER = struct.Struct("<BB2xI12xH14x2f4052x")
SECTION_HEADER = struct.Struct("<4IfH2xI4x2IH982x")
DTYPES_BY_LEVEL = (
    ("<f4", "<f4", "<f4"),
    ("<u2", "<f2", "<f2"),
    ("<u2", "<f2", "u1"),
)  # mean, shape, rest
MAX_SECTIONS = 4096


class _Section(NamedTuple):
    size: int
    capacity: int
    bucket_size: int
    bucket_count: int
    bucket_side: float
    bucket_bytes: int
    half_range: int  # of the integers that cover a bucket
    full_bucket_count: int
    partial_bucket_count: int
    degree: int


def read(file: BinaryIO) -> Scene:
    header = unpacking.read_exactly(file, HEADER.size)
    major, minor, count, level, low, high = HEADER.unpack(header)
    if major or not minor or level >= len(DTYPES_BY_LEVEL) or count > MAX_SECTIONS:
        raise SceneError("it is not a .ksplat file of version 0.1")
    headers = unpacking.read_exactly(file, count * SECTION_HEADER.size)
    sections = [_Section(*values) for values in SECTION_HEADER.iter_unpack(headers)]
    unpacking.check_size(sum(section.capacity for section in sections))
    chunks = []
    contents = list[Buffer]([header, headers])
    for section in sections:
        if section.size > section.capacity or section.degree > 3:
            raise SceneError("the header of one of its sections is damaged")
        counts = unpacking.read_exactly(file, 4 * section.partial_bucket_count)
        centers = unpacking.read_exactly(file, section.bucket_bytes * section.bucket_count)
        rows = unpacking.read_rows(file, _get_row_dtype(level, section.degree), section.capacity)
        chunks.append(_create_chunk(section, counts, centers, rows, (low or -1.5, high or 1.5)))
        contents += [counts, centers, rows.view(np.uint8).data]
    return unpacking.assemble_scene(chunks, unpacking.compute_digest(*contents))


def _get_row_dtype(level: int, degree: int) -> np.dtype:
    mean, shape, rest = DTYPES_BY_LEVEL[level]
    columns = [("mean", mean, 3), ("scale", shape, 3), ("wxyz", shape, 4), ("rgba", "u1", 4)]
    return np.dtype([*columns, ("rest", rest, (3 * degree * (degree + 2),))])


def _create_chunk(
    section: _Section,
    counts: bytearray,
    centers: bytearray,
    rows: np.ndarray,
    rest_range: tuple[float, float],
) -> unpacking.EncodedChunk:
    full_bucket_rows = section.full_bucket_count * section.bucket_size
    partial_ends = full_bucket_rows + np.frombuffer(counts, "<u4").cumsum(dtype=np.int64)

    def decode_batch(batch: slice) -> RawGaussians:
        mean, scale, wxyz, rgba, rest = (rows[name][batch] for name in rows.dtype.names or ())
        if mean.dtype.kind == "u":
            row = np.arange(batch.start, batch.stop)
            half_range = section.half_range or 32767
            partial = section.full_bucket_count + np.searchsorted(partial_ends, row, "right")
            bucket = np.where(row < full_bucket_rows, row // max(1, section.bucket_size), partial)
            offsets = (mean / half_range - 1) * section.bucket_side / 2
            mean = np.frombuffer(centers, "<f4").reshape(-1, 3)[bucket] + offsets
        if rest.dtype.kind == "u":
            rest = unpacking.interpolate(*rest_range, unpacking.decode_unorm(rest))
        # The coefficients are ordered by band, and then by channel.
        bands = [band.reshape(len(mean), 3, -1) for band in np.split(rest, (9, 24), axis=1)]
        return unpacking.decode_linear_values(
            mean, scale, wxyz, rgba, np.dstack(bands).transpose(0, 2, 1)
        )

    return unpacking.EncodedChunk(section.size, section.degree, decode_batch)
