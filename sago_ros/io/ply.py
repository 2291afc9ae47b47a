"""The PLY files that 3DGS trainers and editors write, read by column name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import BinaryIO

import numpy as np

from sago_ros.errors import SceneError
from sago_ros.io import compressed_ply, ply_elements, ply_values, unpacking
from sago_ros.scene.columns import COLOR, check_columns, colors_to_harmonics, logit
from sago_ros.scene.gaussians import Scene

ColumnFormula = Callable[[np.ndarray], np.ndarray]

LOG_DISK_ASPECT_RATIO = 7  # a 2DGS disk's smaller scale over the thickness that it is given
RGB = ("red", "green", "blue")


def read(file: BinaryIO) -> Scene:
    header = ply_elements.read_header(file)
    vertices = next((element for element in header.elements if element.name == "vertex"), None)
    if vertices is None:
        raise SceneError("it has no vertex element, and so no Gaussians")
    names = [name for name, _ in vertices.columns]
    comments = tuple(header.comments)
    if set(compressed_ply.PACKED_COLUMNS) <= set(names):
        tables = ply_elements.read_tables(file, header, ("chunk", "vertex", "sh"))
        digest = unpacking.compute_digest(*(table.view("u1") for table in tables.values()))
        return unpacking.assemble_scene([compressed_ply.unpack_tables(tables)], digest, comments)

    formulas = _get_column_formulas(names)
    check_columns([*names, *formulas])
    scene = Scene(ply_elements.read_tables(file, header, ["vertex"])["vertex"], comments)
    ply_values.check_column_types(scene.table)
    if formulas:
        table = np.empty(len(scene), [*vertices.columns, *((name, "f4") for name in formulas)])
        table[names] = scene.table
        for name, formula in formulas.items():
            table[name] = formula(scene.table)
        scene = Scene(table, comments, packed_digest=scene.digest)
    ply_values.check_log_scales(scene.table, names)
    return scene


def write(scene: Scene, file: BinaryIO) -> None:
    table = scene.table
    names = list(scene.table.dtype.names or ())
    if _is_2dgs(table):
        names.remove("scale_2")
    ply_elements.write_table(file, table[names], scene.comments)


def _is_2dgs(table: np.ndarray) -> bool:
    """Return whether `scale_2` is the thickness that `read` derives from the other two scales.

    Selecting rows and applying a similarity transform both preserve this relation.
    """
    return len(table) > 0 and all(
        np.allclose(rows["scale_2"], _compute_log_thickness(rows), 0, 1e-4, equal_nan=True)
        for rows in (table[:1], table)  # the first row rules out nearly every 3DGS scene
    )


def _get_column_formulas(names: Sequence[str]) -> dict[str, ColumnFormula]:
    """Return a formula for each standard column that `names` lacks but can be derived from."""
    formulas: list[tuple[str, set[str], ColumnFormula]] = [
        ("opacity", {"opacity_linear"}, lambda table: logit(table["opacity_linear"].astype("f4"))),
        *(
            (column, {channel}, partial(_compute_base_harmonics, channel))
            for column, channel in zip(COLOR, RGB, strict=True)
        ),
        # Last, so that the column order is the same after `write` has omitted it.
        ("scale_2", {"scale_0", "scale_1"}, _compute_log_thickness),
    ]
    return {
        column: formula
        for column, inputs, formula in formulas
        if column not in names and inputs <= {*names}
    }


def _compute_log_thickness(table: np.ndarray) -> np.ndarray:
    return np.minimum(table["scale_0"], table["scale_1"]).astype("f4") - LOG_DISK_ASPECT_RATIO


def _compute_base_harmonics(channel: str, table: np.ndarray) -> np.ndarray:
    values = table[channel]
    if values.dtype == np.uint16:
        return colors_to_harmonics(values / 65535)
    is_8_bit = values.dtype.kind != "f" or any((table[name] > 2).mean() > 0.1 for name in RGB)
    return colors_to_harmonics(values / 255 if is_8_bit else values)
