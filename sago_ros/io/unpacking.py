"""What the readers share: size limits, and decoders of quantized values."""

from __future__ import annotations

import hashlib
import itertools
import os
from collections.abc import Buffer, Callable, Sequence
from io import BufferedIOBase
from pathlib import PurePosixPath
from typing import BinaryIO, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from sago_ros.errors import SceneError
from sago_ros.io.batches import map_in_parallel, split_rows
from sago_ros.scene.columns import MEAN, RawGaussians, colors_to_harmonics, logit, make_empty_table
from sago_ros.scene.coordinates import choose_coordinate_dtype, convert_coordinates
from sago_ros.scene.gaussians import Scene
from sago_ros.utils.progress import iterate_batches

MAX_GAUSSIANS = 50_000_000
MAX_UNPACKED_BYTES = 16 << 30
MAX_JSON_BYTES = 64 << 20
READ_BLOCK_BYTES = 1 << 24


class EncodedChunk(NamedTuple):
    """Consecutive Gaussians of a file, which are decoded one batch at a time."""

    size: int
    degree: int
    decode: Callable[[slice], RawGaussians]


def check_size(count: int, row_bytes: int = 0) -> None:
    if count > MAX_GAUSSIANS:
        raise SceneError(f"it has {count:,} Gaussians, and the limit is {MAX_GAUSSIANS:,}")
    check_byte_count(count * row_bytes)


def check_byte_count(byte_count: int) -> None:
    if byte_count > MAX_UNPACKED_BYTES:
        raise SceneError(f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB")


def check_row_count(actual: int, expected: int) -> None:
    if actual < expected:
        raise SceneError(f"it is truncated, with {actual:,} of its {expected:,} Gaussians")


def check_relative_path(path: PurePosixPath) -> None:
    if path.is_absolute() or ".." in path.parts:
        raise SceneError(f"it refers to {str(path)!r:.80}, which is outside its directory")


def count_remaining_bytes(file: BinaryIO) -> int:
    return max(0, os.fstat(file.fileno()).st_size - file.tell())


def read_rows(file: BinaryIO, row_dtype: np.dtype, count: int) -> np.ndarray:
    check_row_count(count_remaining_bytes(file) // row_dtype.itemsize, count)
    check_size(count, row_dtype.itemsize)
    rows = np.empty(count, row_dtype)
    for batch in iterate_batches(count, "Reading"):
        buffer = rows[batch].view(np.uint8).data
        if cast(BufferedIOBase, file).readinto(buffer) < len(buffer):
            raise SceneError("it is truncated")
    return rows


def read_exactly(stream: BinaryIO | BufferedIOBase, size: int) -> bytearray:
    """Read `size` bytes in blocks, so that a false `size` allocates no more than `stream` has."""
    content = bytearray()
    while len(content) < size:
        if not (block := stream.read(min(READ_BLOCK_BYTES, size - len(content)))):
            raise SceneError("it is truncated")
        content += block
    return content


def compute_digest(*contents: Buffer | np.ndarray) -> str:
    digest = hashlib.sha256()
    for content in contents:
        digest.update(content)
    return digest.hexdigest()


def assemble_scene(
    chunks: Sequence[EncodedChunk],
    digest: str,
    comments: Sequence[bytes] = (),
    exact_means: bool = False,
) -> Scene:
    """Decode `chunks` into one table, whose x, y and z are float64 if the scene is far from zero.

    With `exact_means`, they are also float64 if only some of the Gaussians need it.
    """
    count = sum(chunk.size for chunk in chunks)
    degree = max((chunk.degree for chunk in chunks), default=0)
    check_size(count, make_empty_table(0, degree).itemsize)
    table = make_empty_table(count, degree)
    means = np.empty((count, 3))

    def decode_batch(job: tuple[EncodedChunk, int, slice]) -> None:
        chunk, start, batch = job
        decoded = chunk.decode(batch)
        decoded.write_into(table[start:][batch])
        means[start:][batch] = decoded.means

    starts = itertools.accumulate((chunk.size for chunk in chunks), initial=0)
    jobs = [
        (chunk, start, batch)
        for chunk, start in zip(chunks, starts, strict=False)
        for batch in split_rows(chunk.size)
    ]
    list(map_in_parallel(decode_batch, jobs, "Unpacking"))
    dtype = convert_coordinates(means).dtype if exact_means else choose_coordinate_dtype(means)
    if dtype == np.float64:
        table = table.astype(make_empty_table(0, degree, dtype).dtype)
        for name, column in zip(MEAN, means.T, strict=True):
            table[name] = column
    return Scene(table, tuple(comments), packed_digest=digest)


def decode_unorm(values: np.ndarray, bits: int | np.ndarray = 8) -> np.ndarray:
    """Map the lowest `bits` bits of the integers `values` to [0, 1]."""
    max_value = (1 << bits) - 1
    return (values & max_value).astype(np.float32) / np.asarray(max_value, np.float32)


def interpolate(
    low: ArrayLike, high: ArrayLike, fraction: np.ndarray, dtype: str = "f4"
) -> np.ndarray:
    low = np.asarray(low, dtype)
    high = np.asarray(high, dtype)
    return low + (high - low) * fraction


def decode_smallest_three(components: np.ndarray, omitted_index: np.ndarray) -> np.ndarray:
    """Return unit quaternions [N, 4] from three `components` [N, 3] and the fourth's index [N]."""
    omitted = np.arange(4) == omitted_index[:, None]
    quaternions = np.empty((len(components), 4), np.float32)
    quaternions[~omitted] = components.ravel()
    quaternions[omitted] = np.sqrt((1 - np.einsum("ij,ij->i", components, components)).clip(0))
    return quaternions


def compute_log_scales(scales: np.ndarray) -> np.ndarray:
    """Return the logarithms of standard deviations, which are finite for zero too."""
    return np.log(np.abs(scales, dtype=np.float32).clip(1e-30))


def decode_linear_values(
    means: np.ndarray,
    scales: np.ndarray,
    wxyz: np.ndarray,
    rgba: np.ndarray,
    rest: np.ndarray | None = None,
) -> RawGaussians:
    """Convert standard deviations and 8-bit `rgba` to the units of the table's columns."""
    colors = decode_unorm(rgba[:, :3])
    opacities = decode_unorm(rgba[:, 3])
    log_scales = compute_log_scales(scales)
    return RawGaussians(
        means, log_scales, wxyz, logit(opacities), colors_to_harmonics(colors), rest
    )
