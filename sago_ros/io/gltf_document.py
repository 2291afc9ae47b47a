"""The glTF 2.0 container: its JSON, GLB chunks, buffers and accessors."""

from __future__ import annotations

import base64
import json
import struct
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import unquote, urlsplit

import numpy as np

from sago_ros.errors import OutputError, SceneError
from sago_ros.io import unpacking

MAGIC = b"glTF"
JSON_CHUNK = b"JSON"
BINARY_CHUNK = b"BIN\0"
HEADER = struct.Struct("<4sII")
CHUNK_HEADER = struct.Struct("<I4s")
MAX_GLB_BYTES = 2**32 - 1
MAX_GLTF_BYTES = 1 << 30  # of a .gltf file, which may embed its buffers
COMPONENT_DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
ACCESSOR_TYPES = {1: "SCALAR", 3: "VEC3", 4: "VEC4"}  # by the number of components
GEOMETRY_KEYS = ("scene", "scenes", "nodes", "meshes", "accessors", "bufferViews")


class Accessor(NamedTuple):
    components: np.ndarray  # [N, width], a view of a buffer
    normalized: bool

    def decode(self, indices: slice | np.ndarray) -> np.ndarray:
        """Return the elements at `indices` as float32."""
        values = self.components[indices].astype(np.float32)
        dtype = self.components.dtype
        if self.normalized and dtype.kind != "f":
            return np.maximum(values / np.float32(np.iinfo(dtype).max), -1)
        return values


class Document:
    """An open .gltf or .glb file. Each buffer is read when an accessor first needs it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._buffers = dict[int, bytes | bytearray]()
        self._is_binary = file.read(len(MAGIC)) == MAGIC
        file.seek(HEADER.size if self._is_binary else 0)
        if self._is_binary:
            size = self._read_chunk_size(JSON_CHUNK)
            limit = unpacking.MAX_JSON_BYTES
        else:
            size = unpacking.count_remaining_bytes(file)
            limit = MAX_GLTF_BYTES
        if size > limit:
            raise SceneError(f"its JSON is larger than the limit of {limit >> 20} MiB")
        try:
            self.root: dict[str, Any] = json.loads(unpacking.read_exactly(file, size))
            version = str(self.root["asset"]["version"])
        except (ValueError, KeyError, TypeError) as error:
            raise SceneError("it is not a glTF file, or its JSON is damaged") from error
        if not version.startswith("2."):
            raise SceneError(f"it is glTF version {version:.20}, and only version 2 can be read")

    def get_item(self, array_name: str, index: object) -> dict[str, Any]:
        """Return an element of a top-level array, such as `nodes`."""
        items = self.root.get(array_name, [])
        if type(index) is not int or not 0 <= index < len(items):
            raise SceneError(f"it refers to {array_name}[{index!r:.20}], which does not exist")
        return items[index]

    def read_accessor(self, index: object, name: str, width: int) -> Accessor:
        """Return accessor `index`, which must have `width` components. Errors call it `name`."""
        accessor = self.get_item("accessors", index)
        if "sparse" in accessor or "bufferView" not in accessor:
            raise SceneError(f"its {name} accessor is sparse or compressed, which is unsupported")
        if accessor["type"] != ACCESSOR_TYPES[width]:
            raise SceneError(f"its {name} is {accessor['type']!r:.20}, not {ACCESSOR_TYPES[width]}")
        view = self.get_item("bufferViews", accessor["bufferView"])
        dtype = np.dtype(COMPONENT_DTYPES[accessor["componentType"]])
        count = accessor["count"]
        unpacking.check_size(count)
        element_size = width * dtype.itemsize
        stride = view.get("byteStride", element_size)
        view_offset = view.get("byteOffset", 0)
        offset = accessor.get("byteOffset", 0)
        buffer = self._get_buffer(view["buffer"])
        if (
            min(count - 1, view_offset, offset, stride - element_size) < 0
            or offset + (count - 1) * stride + element_size > view["byteLength"]
            or view_offset + view["byteLength"] > len(buffer)
        ):
            raise SceneError(f"its {name} accessor does not fit its buffer view or buffer")
        strides = stride, dtype.itemsize
        components = np.ndarray((count, width), dtype, buffer, view_offset + offset, strides)
        return Accessor(components, bool(accessor.get("normalized")))

    def compute_digest(self) -> str:
        """Hash the geometry's JSON and the buffers read so far. File names have no effect."""
        geometry = json.dumps([self.root.get(key) for key in GEOMETRY_KEYS], sort_keys=True)
        return unpacking.compute_digest(geometry.encode(), *self._buffers.values())

    def _get_buffer(self, index: int) -> bytes | bytearray:
        buffer = self.get_item("buffers", index)
        if index not in self._buffers:
            size = buffer["byteLength"]
            unpacking.check_byte_count(size + sum(map(len, self._buffers.values())))
            if "uri" in buffer:
                self._buffers[index] = self._read_uri(buffer["uri"], size)
            elif self._is_binary and index == 0:
                size = min(size, self._read_chunk_size(BINARY_CHUNK))
                self._buffers[index] = unpacking.read_exactly(self._file, size)
            else:
                raise SceneError(f"its buffer {index} has no uri")
        return self._buffers[index]

    def _read_chunk_size(self, expected_type: bytes) -> int:
        header = unpacking.read_exactly(self._file, CHUNK_HEADER.size)
        size, chunk_type = CHUNK_HEADER.unpack(header)
        if chunk_type != expected_type:
            raise SceneError(f"it has a {chunk_type!r} chunk where glTF 2 has {expected_type!r}")
        return size

    def _read_uri(self, uri: str, size: int) -> bytes | bytearray:
        if uri[:5].lower() == "data:":
            return base64.b64decode(uri.partition(";base64,")[2], validate=True)[:size]
        if urlsplit(uri).scheme:
            raise SceneError(f"its buffer {uri!r:.80} is not a file in its directory")
        name = PurePosixPath(unquote(uri))
        directory = Path(self._file.name).parent.resolve()
        unpacking.check_relative_path(name)
        path = (directory / name).resolve()
        if not path.is_relative_to(directory):
            raise SceneError(f"its buffer {uri!r:.80} links to a file outside its directory")
        if not path.is_file():
            raise SceneError(f"its buffer {uri!r:.80} is missing")
        with path.open("rb") as file:
            return unpacking.read_exactly(file, size)


def write_glb_header(file: BinaryIO, root: dict[str, Any]) -> None:
    """Write all of a GLB file but the content of its one buffer, whose size is a multiple of 4."""
    text = json.dumps(root, separators=(",", ":"), allow_nan=False).encode()
    text += b" " * (-len(text) % 4)
    buffer_size = root["buffers"][0]["byteLength"]
    size = HEADER.size + 2 * CHUNK_HEADER.size + len(text) + buffer_size
    if size > MAX_GLB_BYTES:
        raise OutputError(f"GLB is limited to 4 GiB, but needs {size:,} bytes here: write a PLY.")
    file.write(HEADER.pack(MAGIC, 2, size) + CHUNK_HEADER.pack(len(text), JSON_CHUNK) + text)
    file.write(CHUNK_HEADER.pack(buffer_size, BINARY_CHUNK))
