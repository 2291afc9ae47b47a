"""Reading the matches file of `sago align`."""

from __future__ import annotations

import csv
import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from sago_ros.errors import SettingsError
from sago_ros.geometry.alignment import Matches
from sago_ros.geometry.similarity import parse_quaternion
from sago_ros.io.cameras import load_cameras

MAX_BYTES = 16 << 20
MAX_COORDINATE = 1e12
# A "#" starts a comment, unless it starts a spreadsheet's error value such as #N/A or ####.
COMMENT = re.compile(r"(?:^|(?<=[\s,;|\d]))#(?!N/A|[A-Z/0]+[!?]|#+[,;\t]\s*[-\d])")
NUMERIC_TOKEN = re.compile(r"""(?<![^\s,;|"'(\[=])[-+]?\.?\d""")
OTHER_UNIT = re.compile(r"(?:[(\[_/]|\bin )(mm|cm|in|inch(?:es)?|ft|feet|(?:milli|centi)met\w+)\b")


class _Row(NamedTuple):
    line_number: int
    name: str
    values: list[float]


def read_points(path: Path) -> Matches:
    """Read rows of an optional name, a scene point and a robot point."""
    rows = _read_rows(path, (6,), has_names=False)
    # Otherwise a numbered row that lacks one value would be read with its columns shifted.
    unnamed = [row for row in rows if not row.name]
    if unnamed and any(row.name.isdigit() for row in rows):
        raise SettingsError(
            f"Line {unnamed[0].line_number} of {path} has 6 columns, but other lines have 7."
        )
    values = np.reshape([row.values for row in rows], (-1, 6))
    labels = [f"line {row.line_number}" for row in rows]
    return Matches(labels, scene_points=values[:, :3], robot_points=values[:, 3:])


def read_poses(path: Path, cameras_path: Path) -> Matches:
    """Read rows of an image name, its robot position and its optional orientation."""
    rows = _read_rows(path, (3, 7), has_names=True)
    names = [row.name for row in rows]
    cameras = load_cameras(cameras_path, names)
    matrices = [
        parse_quaternion(values[3:], f"{name} is not rigid", SettingsError) @ camera.rotation.T
        for (_, name, values), camera in zip(rows, cameras, strict=True)
        if values[3:]
    ]
    return Matches(
        labels=names,
        scene_points=np.reshape([camera.position for camera in cameras], (-1, 3)),
        robot_points=np.reshape([row.values[:3] for row in rows], (-1, 3)),
        rotations=Rotation.from_matrix(matrices) if matrices else None,
        camera=cameras[0] if cameras else None,
    )


def _read_rows(path: Path, value_counts: tuple[int, ...], has_names: bool) -> list[_Row]:
    """Skip only comments, blank lines, and titles or headers above the first row."""
    rows: list[_Row] = []
    for line_number, line in enumerate(_read_text(path).splitlines(), 1):
        location = f"Line {line_number} of {path}"
        content = COMMENT.split(line.replace("\N{MINUS SIGN}", "-"), maxsplit=1)[0].strip()
        cells = _split_cells(content)
        if not rows and len(NUMERIC_TOKEN.findall(content)) < 2:
            _check_header(line, location, has_names)
        elif cells:
            has_name = has_names or len(cells) - 1 in value_counts
            name = cells.pop(0) if has_name else ""
            values = [_parse_number(cell) for cell in cells]
            # A first cell such as 0.25 is a coordinate, so the row has one column too many.
            is_name_valid = has_names or name.isdigit() or np.isnan(_parse_number(name))
            is_in_range = all(abs(value) < MAX_COORDINATE for value in values)
            if not (len(values) in value_counts and is_in_range and is_name_valid):
                counts = " or ".join(map(str, value_counts))
                expected = f"a name and {counts}" if has_names else counts
                raise SettingsError(
                    f"{location} must be {expected} numbers without "
                    f"units, or start with #, but is {line[:80]!r}."
                )
            rows.append(_Row(line_number, name, values))
    return rows


def _read_text(path: Path) -> str:
    try:
        with open(os.path.expanduser(path), encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", "it is not UTF-8 text")
        raise SettingsError(f"Cannot read {path}: {cause}.") from error
    if len(text) > MAX_BYTES:
        raise SettingsError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB.")
    return text


def _check_header(line: str, location: str, has_names: bool) -> None:
    """Refuse a header, also in a comment, that declares another unit or column order."""
    text = line.lower()
    if unit := OTHER_UNIT.search(text):
        raise SettingsError(f"{location} declares the unit {unit[1]}: convert to meters.")
    axes = "".join(re.findall(r"(?<![a-pr-z])[xyzw](?![a-z])", text))
    if len(axes) not in ((3, 7) if has_names else (6,)):
        return
    is_swapped = not has_names and _is_robot_first(text)
    if is_swapped or axes not in ("xyz", "xyzxyz", "xyzxyzw"):
        order = (
            "x y z, then any qx qy qz qw" if has_names else "the scene's x y z, then the robot's"
        )
        raise SettingsError(f"{location}: the columns must be {order}, not {line[:80]!r}.")


def _is_robot_first(header: str) -> bool:
    scene_offset = header.find("scene")
    robot_offset = header.find("robot")
    if min(scene_offset, robot_offset) >= 0:
        return robot_offset < scene_offset
    return scene_offset > len(header) // 3 or 0 <= robot_offset < len(header) // 4


def _split_cells(line: str) -> list[str]:
    """Empty cells are kept between other cells, where they are missing values."""
    # With any other delimiter, a comma is a decimal separator.
    is_spaced = "," not in line or (len(line.split()) > 3 and not re.search(r",\s|\s,", line))
    delimiter = next((mark for mark in ";|" if mark in line), " " if is_spaced else ",")
    if delimiter in " ," and "\t" in line and (is_spaced or ",\t" not in line):
        delimiter = "\t"
    try:
        cells = next(
            csv.reader([line.strip(delimiter + " ")], delimiter=delimiter, skipinitialspace=True),
            [],
        )
    except csv.Error:
        return [line]
    return [cell.strip() for cell in cells] if any(map(str.strip, cells)) else []


def _parse_number(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return np.nan
