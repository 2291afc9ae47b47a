"""Writing a gzip stream on every core."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Sequence
from typing import BinaryIO

from sago_ros.io.batches import map_in_parallel

HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"  # deflate, with no name, time or operating system
TRAILER = struct.Struct("<II")  # the CRC-32 and the size modulo 2 ** 32


def write_gzip(file: BinaryIO, blocks: Sequence[bytes]) -> None:
    """Write the concatenated `blocks` as a single gzip member, since some readers accept no more.

    Each block is compressed independently and ends on a byte boundary, so the outputs concatenate.
    """
    checksum = 0
    file.write(HEADER)
    for compressed, block in zip(map_in_parallel(_deflate, blocks, "Writing"), blocks, strict=True):
        file.write(compressed)
        checksum = zlib.crc32(block, checksum)
    file.write(zlib.compress(b"", wbits=-zlib.MAX_WBITS))  # the final block
    file.write(TRAILER.pack(checksum, sum(map(len, blocks)) % 2**32))


def _deflate(block: bytes) -> bytes:
    """Encode only runs, since a search for other repetitions in quantized noise finds few."""
    compressor = zlib.compressobj(level=1, wbits=-zlib.MAX_WBITS, strategy=zlib.Z_RLE)
    return compressor.compress(block) + compressor.flush(zlib.Z_SYNC_FLUSH)
