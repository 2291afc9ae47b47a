"""The PLY container: a header, and tables of named columns."""

from __future__ import annotations

import itertools
import os
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import BinaryIO, Literal

import numpy as np

from sago_ros.errors import SceneError
from sago_ros.io import unpacking
from sago_ros.utils.progress import iterate_batches

MAX_HEADER_BYTES = 1 << 20
ENCODINGS = ("binary_little_endian", "binary_big_endian", "ascii")
TYPE_NAMES = {
    "i1": ("char", "int8"),
    "u1": ("uchar", "uint8"),
    "i2": ("short", "int16"),
    "u2": ("ushort", "uint16"),
    "i4": ("int", "int32"),
    "u4": ("uint", "uint32"),
    "i8": ("int64",),
    "u8": ("uint64",),
    "f2": ("half", "float16"),
    "f4": ("float", "float32"),
    "f8": ("double", "float64"),
}
TYPE_CODES = {name: code for code, names in TYPE_NAMES.items() for name in names}


@dataclass
class Element:
    name: str
    count: int
    columns: list[tuple[str, str]] = field(default_factory=list)
    lists: dict[int, str] = field(default_factory=dict)  # by column, the type of a list's length

    def get_row_dtype(self) -> np.dtype:
        if self.lists:
            raise SceneError(f"its '{self.name}' rows hold lists, which a splat's do not")
        if len(dict(self.columns)) < len(self.columns):
            raise SceneError(f"its '{self.name}' rows name a column twice")
        return np.dtype(self.columns)


@dataclass
class Header:
    encoding: str = ""
    elements: list[Element] = field(default_factory=list)
    comments: list[bytes] = field(default_factory=list)


def read_header(file: BinaryIO) -> Header:
    if file.readline(16).removeprefix(b"\xef\xbb\xbf").strip() != b"ply":
        raise SceneError("it is not a PLY file")
    header = Header()
    elements = header.elements
    while (line := file.readline(MAX_HEADER_BYTES)) and file.tell() < MAX_HEADER_BYTES:
        match [token.decode("latin-1") for token in line.split()]:
            case ["end_header"] if header.encoding:
                return header
            case []:
                pass
            case [token, *_] if token.startswith(("comment", "obj_info")):
                header.comments.append(line.strip())
            case ["format", encoding, _] if encoding in ENCODINGS:
                header.encoding = encoding
            case ["element", name, count] if count.isdecimal() and len(count) < 19:
                elements.append(Element(name, int(count)))
            case ["property", "list", length_type, value_type, name] if (
                elements and length_type in TYPE_CODES and value_type in TYPE_CODES
            ):
                elements[-1].lists[len(elements[-1].columns)] = TYPE_CODES[length_type]
                elements[-1].columns.append((name, TYPE_CODES[value_type]))
            case ["property", value_type, name] if elements and value_type in TYPE_CODES:
                elements[-1].columns.append((name, TYPE_CODES[value_type]))
            case _ if line.endswith(b"\n"):
                raise SceneError(f"its header has the unknown line {repr(line.strip()[:60])[1:]}")
    raise SceneError("it is truncated, as its header never ends")


def get_type_name(dtype: np.dtype) -> str:
    return TYPE_NAMES[dtype.str[1:]][0]


def read_tables(file: BinaryIO, header: Header, names: Collection[str]) -> dict[str, np.ndarray]:
    """Return the elements with these `names` that the file has, in native byte order."""
    tables: dict[str, np.ndarray] = {}
    missing = {element.name for element in header.elements} & set(names)
    byte_order: Literal["big", "little"] = "big" if "big" in header.encoding else "little"
    for element in itertools.takewhile(lambda _: missing, header.elements):
        if element.name not in missing:
            if header.encoding == "ascii":
                for _ in _iterate_lines(file, element):
                    pass
            else:
                _skip_binary_element(file, element, byte_order)
        elif header.encoding == "ascii":
            tables[element.name] = _read_text_element(file, element)
        else:
            row_dtype = element.get_row_dtype()
            rows = unpacking.read_rows(file, row_dtype.newbyteorder(byte_order), element.count)
            tables[element.name] = rows.astype(row_dtype, copy=False)
        missing.discard(element.name)
    return tables


def write_table(file: BinaryIO, table: np.ndarray, comments: Sequence[bytes]) -> None:
    lines = [b"ply", b"format binary_little_endian 1.0", *comments]
    lines.append(b"element vertex %d" % len(table))
    columns = [(name, table.dtype[name].newbyteorder("<")) for name in table.dtype.names or ()]
    for name, dtype in columns:
        lines.append(f"property {get_type_name(dtype)} {name}".encode("latin-1"))
    file.write(b"\n".join([*lines, b"end_header\n"]))
    for batch in iterate_batches(len(table), "Writing"):
        file.write(np.ascontiguousarray(table[batch], columns).view("u1").data)


def _skip_binary_element(
    file: BinaryIO, element: Element, byte_order: Literal["big", "little"]
) -> None:
    sizes = [int(value_type[1]) for _, value_type in element.columns]
    if not element.lists:
        file.seek(
            min(element.count * sum(sizes), unpacking.count_remaining_bytes(file)), os.SEEK_CUR
        )
        return
    for _ in range(element.count):
        for column, size in enumerate(sizes):
            if length_type := element.lists.get(column):
                size *= int.from_bytes(
                    unpacking.read_exactly(file, int(length_type[1])), byte_order
                )
            file.seek(size, os.SEEK_CUR)


def _iterate_lines(file: BinaryIO, element: Element) -> itertools.islice[bytes]:
    return itertools.islice(filter(bytes.strip, file), element.count)


def _read_text_element(file: BinaryIO, element: Element) -> np.ndarray:
    row_dtype = element.get_row_dtype()
    if unpacking.count_remaining_bytes(file) + 1 < 2 * len(element.columns) * element.count:
        raise SceneError(f"it is truncated, and cannot hold its {element.count:,} Gaussians")
    unpacking.check_size(element.count, row_dtype.itemsize)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # an empty body is reported below
            table = np.loadtxt(_iterate_lines(file, element), row_dtype, ndmin=1)
    except ValueError as error:
        cause = str(error).split(";")[0].rstrip(".")
        raise SceneError(f"its rows are damaged or truncated ({cause})") from error
    unpacking.check_row_count(len(table), element.count)
    return table
