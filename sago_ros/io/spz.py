"""Niantic's SPZ: versions 1 to 4 are read, and version 3 is written."""

from __future__ import annotations

import gzip
import io
import logging
import struct
from typing import BinaryIO, NamedTuple

import numpy as np
import zstandard

from sago_ros.errors import OutputError, SceneError, SettingsError
from sago_ros.io import packing, unpacking
from sago_ros.io.batches import map_in_parallel, split_rows
from sago_ros.io.gzip_writer import write_gzip
from sago_ros.scene.columns import RawGaussians, logit
from sago_ros.scene.comments import ANTIALIASED_COMMENT
from sago_ros.scene.gaussians import Scene, get_max_scale
from sago_ros.scene.rotation import rotate_harmonics, rotate_quaternions

MAGIC = b"NGSP"
HEADER = struct.Struct("<4sII4B")
ANTIALIASED_FLAG = 1
EXTENSIONS_FLAG = 2
AXES_EXTENSION = 0xADBE0003
MAX_EXTENSION_BYTES = 1 << 20
AXES = ["RUB", *(x + yz for yz in ("DB", "UB", "DF", "UF", "FD", "FU", "BD", "BU") for x in "LR")]
COLOR_GAIN = 0.15
MIN_SCALE = np.exp(-10)
MAX_SCALE = np.exp(255.5 / 16 - 10)
MAX_FIXED_POINT = 2**23 - 1
MAX_COMPRESSION_RATIO = 1040  # of deflate
SHIFTS = np.array([20, 10, 0], np.uint32)

log = logging.getLogger(__name__)


class _PackedBatch(NamedTuple):
    planes: list[bytes]  # those after the means
    clamped_count: int  # of the Gaussians with clamped harmonics
    means: np.ndarray  # [N, 3] float64, in the file's axes; zero for an invalid Gaussian
    sizes: np.ndarray  # [N], the largest scales; NaN for an invalid Gaussian


def parse_axes(value: object) -> str:
    """Validate a value of `spz_axes`, and return it in upper case."""
    axes = value.upper() if isinstance(value, str) else ""
    if len(axes) != 3 or not all(set(pair) & set(axes) for pair in ("RL", "UD", "FB")):
        raise SettingsError(
            "`spz_axes` must give the directions of x, y and z with one letter each from R/L, U/D "
            f"and F/B, such as 'RUB' or 'RDF', but is {value!r}."
        )
    return axes


def _get_basis(name: str) -> np.ndarray:
    """Return the matrix [3, 3] from the axes `name` to a scene's right, down and forward."""
    directions = dict(zip("RDFLUB", np.vstack([np.eye(3), -np.eye(3)]), strict=True))
    return np.column_stack([directions[letter] for letter in name]).astype(np.float32)


def _transform_wxyz(wxyz: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Apply `basis`. By convention a flip also flips local axes, which preserves the shape."""
    signs = basis.diagonal()
    return (
        wxyz * np.append(1, signs * signs.prod())
        if signs.all()
        else rotate_quaternions(wxyz, basis)
    )


def read(file: BinaryIO, axes: str | None = None) -> Scene:
    size = unpacking.count_remaining_bytes(file)
    is_gzipped = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    stream = gzip.open(file) if is_gzipped else file  # noqa: SIM115
    header = unpacking.read_exactly(stream, HEADER.size)
    magic, version, count, degree, bits, flags, stream_count = HEADER.unpack(header)
    if magic != MAGIC:
        raise SceneError("it is not an SPZ file")
    if not 1 <= version <= 4 or degree > 4:
        raise SceneError(f"it is an unknown kind of SPZ: version {version}, of degree {degree}")
    widths = [6 if version == 1 else 9, 1, 3, 3, 3 if version < 3 else 4, 3 * degree * (degree + 2)]
    unpacking.check_size(count)
    if version < 4:
        unpacking.check_row_count(size * MAX_COMPRESSION_RATIO // sum(widths), count)
        planes = [unpacking.read_exactly(stream, count * width) for width in widths]
        extensions = stream.read(MAX_EXTENSION_BYTES)  # this also verifies gzip's checksum
    else:
        extensions, planes = _read_streams(file, [count * width for width in widths], stream_count)
    file_axes = _find_axes(extensions if flags & EXTENSIONS_FLAG else b"")
    override = axes.encode() if axes and axes != file_axes else b""
    basis = _get_basis(axes or file_axes)
    tables = [np.frombuffer(p, "u1").reshape(count, w) for p, w in zip(planes, widths, strict=True)]

    def decode_batch(batch: slice) -> RawGaussians:
        means, alphas, colors, scales, rotations, rest = (table[batch] for table in tables)
        rest = rest.reshape(len(means), -1, 3) / np.float32(128) - 1
        return RawGaussians(
            means=_unpack_means(means, bits) @ basis.T,
            log_scales=scales / np.float32(16) - 10,
            wxyz=_transform_wxyz(np.roll(_unpack_xyzw(rotations), 1, axis=1), basis),
            logits=logit(unpacking.decode_unorm(alphas[:, 0])),
            base=(unpacking.decode_unorm(colors) - 0.5) / COLOR_GAIN,
            rest=rotate_harmonics(rest, basis),
        )

    digest = unpacking.compute_digest(header, *planes, override)
    comments = [ANTIALIASED_COMMENT] if flags & ANTIALIASED_FLAG else []
    return unpacking.assemble_scene(
        [unpacking.EncodedChunk(count, degree, decode_batch)], digest, comments
    )


def _read_streams(
    file: BinaryIO, sizes: list[int], stream_count: int
) -> tuple[bytes, list[bytearray]]:
    """Version 4: the extensions, then a table of contents, then a zstd stream for each plane."""
    (contents_offset,) = struct.unpack("<I12x", unpacking.read_exactly(file, 16))
    extensions = unpacking.read_exactly(file, contents_offset - file.tell())
    contents = struct.iter_unpack("<QQ", unpacking.read_exactly(file, 16 * stream_count))
    planes = []
    for size in sizes:
        packed, unpacked = next(contents, (0, 0)) if size else (0, 0)
        if unpacked != size:
            raise SceneError("its streams do not fit its number of Gaussians")
        stream = zstandard.open(io.BytesIO(unpacking.read_exactly(file, packed)))
        planes.append(unpacking.read_exactly(stream, size))
    return bytes(extensions), planes


def _find_axes(extensions: bytes) -> str:
    offset = 0
    while offset + 12 <= len(extensions):
        extension_type, length, value = struct.unpack_from("<3I", extensions, offset)
        if extension_type == AXES_EXTENSION:
            return AXES[value]
        offset += 8 + length
    return AXES[0]


def _unpack_means(packed: np.ndarray, bits: int) -> np.ndarray:
    if packed.shape[1] == 6:
        return packed.view("<f2").astype(np.float32)
    padded = np.zeros((len(packed), 3, 4), np.uint8)
    padded[..., 1:] = packed.reshape(-1, 3, 3)
    return padded.view("<i4")[..., 0].astype(np.float32) * 2.0 ** -(bits + 8)


def _unpack_xyzw(packed: np.ndarray) -> np.ndarray:
    if packed.shape[1] == 3:
        return unpacking.decode_smallest_three(
            2 * unpacking.decode_unorm(packed) - 1, np.full(len(packed), 3)
        )
    word = packed.view("<u4")
    components = unpacking.decode_unorm(word >> SHIFTS, 9) * 0.5**0.5
    return unpacking.decode_smallest_three(
        np.where(word >> SHIFTS & 512, -components, components), word[:, 0] >> 30
    )


def write(scene: Scene, file: BinaryIO, axes: str = AXES[0]) -> None:
    basis = _get_basis(axes).T
    means = scene.means  # the whole scene determines their precision

    def pack_batch(rows: slice) -> _PackedBatch:
        return _pack_batch(scene[rows], means[rows], basis)

    batches = list(map_in_parallel(pack_batch, split_rows(len(scene)), "Packing"))
    sizes = np.concatenate([np.empty(0, np.float32), *(batch.sizes for batch in batches)])
    sizes = sizes[~np.isnan(sizes)]
    median_size = packing.compute_median_size(sizes)
    if median_size < MIN_SCALE or sizes.max(initial=0) > MAX_SCALE:
        raise OutputError(
            f"SPZ holds sizes from {MIN_SCALE:.2g} to {MAX_SCALE:.0f}, but the median size is "
            f"{median_size:.2g} and the largest is {sizes.max():.3g}: write a PLY or a GLB."
        )

    # The positions get as many fraction bits as 24 bits allow.
    max_coordinate = max([1e-9, *(np.abs(batch.means).max() for batch in batches)])
    bits = int(np.clip(np.floor(np.log2(MAX_FIXED_POINT / max_coordinate)), 0, 23))
    max_error = max(2.0 ** -(bits + 1), max_coordinate - MAX_FIXED_POINT * 2.0**-bits)
    if max_error > packing.MAX_RELATIVE_POSITION_ERROR * median_size:
        offsets = np.concatenate([batch.means for batch in batches])
        errors = _to_fixed_point(offsets, bits) * 2.0**-bits - offsets
        packing.check_position_errors(scene, errors, "SPZ")
    if clamped_count := sum(batch.clamped_count for batch in batches):
        log.warning("SPZ clamps the higher harmonics of %d Gaussians to [-1, 1].", clamped_count)

    def pack_means(batch: _PackedBatch) -> bytes:
        fixed_bytes = _to_fixed_point(batch.means, bits).view(np.uint8).reshape(-1, 4)
        return fixed_bytes.take([0, 1, 2], axis=1).tobytes()

    flags = ANTIALIASED_FLAG if scene.antialiased else 0
    blocks = [HEADER.pack(MAGIC, 3, len(scene), scene.sh_degree, bits, flags, 0)]
    blocks += map_in_parallel(pack_means, batches, "Packing")
    for plane in zip(*(batch.planes for batch in batches), strict=True):
        blocks += plane
    write_gzip(file, blocks)


def _to_fixed_point(means: np.ndarray, bits: int) -> np.ndarray:
    return np.rint(means * 2.0**bits).clip(-MAX_FIXED_POINT, MAX_FIXED_POINT).astype("<i4", "C")


def _pack_batch(scene: Scene, means: np.ndarray, basis: np.ndarray) -> _PackedBatch:
    def to_bytes(values: np.ndarray) -> bytes:
        return np.rint(values).clip(0, 255).astype(np.uint8).tobytes()

    scales, wxyz, opacities, harmonics = packing.FiniteGaussians.from_scene(scene)
    rest = rotate_harmonics(harmonics[:, 1:], basis)
    planes = [
        to_bytes(255 * opacities),
        to_bytes(255 * (COLOR_GAIN * harmonics[:, 0] + 0.5)),
        to_bytes(16 * (np.log(scales) + 10)),
        _pack_wxyz(_transform_wxyz(wxyz, basis)).tobytes(),
        to_bytes(128 * (rest + 1)),
    ]
    offsets = means.astype(np.float64)
    offsets[scene.invalid_indices] = 0
    return _PackedBatch(
        planes=planes,
        clamped_count=int(np.count_nonzero((np.abs(rest) > 1).any(axis=(1, 2)))),
        means=offsets @ basis.T,
        sizes=np.where(scene.valid, get_max_scale(scales), np.float32("nan")),
    )


def _pack_wxyz(wxyz: np.ndarray) -> np.ndarray:
    """Return words [N] with the index of the largest of x, y, z and w, and the other three."""
    xyzw = wxyz.T[[1, 2, 3, 0]]  # numpy is slow along a short last axis
    magnitudes = np.abs(xyzw)
    is_smaller = magnitudes[:3] < magnitudes.max(axis=0)
    precedes_largest = np.array([is_smaller[: stop + 1].all(axis=0) for stop in range(3)])
    largest = precedes_largest.sum(axis=0, dtype=np.uint32)
    signs = np.sign(np.take_along_axis(xyzw, largest[None], axis=0))
    components = np.where(precedes_largest, xyzw[:3], xyzw[1:]) * signs
    fields = np.rint(np.abs(components) * 2**0.5 * 511).clip(max=511).astype(np.uint32)
    fields |= (components < 0) * np.uint32(512)
    return (largest << 30 | np.bitwise_or.reduce(fields << SHIFTS[:, None])).astype("<u4")
