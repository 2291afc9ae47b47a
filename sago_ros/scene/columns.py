"""The columns of a 3DGS PLY, which is the in-memory layout of every scene."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib import recfunctions
from numpy.typing import DTypeLike

from sago_ros.errors import SceneError
from sago_ros.utils.threads import THREAD_COUNT, run_in_parallel

SH0 = float(0.5 / np.sqrt(np.pi))
MEAN = ["x", "y", "z"]
COLOR = ["f_dc_0", "f_dc_1", "f_dc_2"]
SCALE = ["scale_0", "scale_1", "scale_2"]
ROTATION = ["rot_0", "rot_1", "rot_2", "rot_3"]
FILTER_3D = "filter_3D"  # Mip-Splatting's smoothing: a standard deviation, in scene units
FILLED = "filled"  # nonzero for a Gaussian that was generated to fill a hole
REQUIRED = [*MEAN, *COLOR, "opacity", *SCALE, *ROTATION]
MAX_SERIAL_ROWS = 1 << 16  # fewer rows are not worth a second thread
DEGREE_BY_REST_COLUMNS = {0: 0, 9: 1, 24: 2, 45: 3, 72: 4}


def get_rest_columns(degree: int) -> list[str]:
    """Return the names of the harmonics above degree 0: all red ones, then green, then blue."""
    return [f"f_rest_{index}" for index in range(3 * degree * (degree + 2))]


def check_columns(names: Sequence[str]) -> int:
    """Return the degree of the harmonics, or raise `SceneError` if `names` is incomplete."""
    missing = [name for name in REQUIRED if name not in names]
    if missing:
        raise SceneError(
            f"it has no Gaussians, which need the columns {', '.join(missing)} "
            "(a point cloud or mesh must first be trained into a splat)"
        )
    rest_names = {name for name in names if name.startswith("f_rest_")}
    degree = DEGREE_BY_REST_COLUMNS.get(len(rest_names), 0)
    if rest_names != set(get_rest_columns(degree)):
        raise SceneError(f"its {len(rest_names)} f_rest columns are not harmonics of degree 1 to 4")
    return degree


class RawGaussians(NamedTuple):
    """Gaussians in the encoding of the table's columns."""

    means: np.ndarray  # [N, 3]
    log_scales: np.ndarray  # [N, 3]
    wxyz: np.ndarray  # [N, 4]
    logits: np.ndarray  # [N], of the opacities
    base: np.ndarray  # [N, 3], the harmonics of degree 0
    rest: np.ndarray | None = None  # [N, K, 3], the harmonics above degree 0

    def write_into(self, rows: np.ndarray) -> None:
        """Fill `rows`, a slice of a `make_empty_table` result whose degree may be higher."""
        values = rows.view("<f4").reshape(len(rows), rows.itemsize // 4)
        values = values[:, rows.dtype["x"].itemsize * 3 // 4 :]  # the columns after x, y and z
        for name, column in zip(MEAN, self.means.T, strict=True):
            rows[name] = column
        values[:, :3] = self.base
        values[:, -8] = self.logits
        values[:, -7:-4] = self.log_scales
        values[:, -4:] = self.wxyz
        if self.rest is not None:
            for channel, columns in enumerate(np.split(values[:, 3:-8], 3, axis=1)):
                columns[:, : self.rest.shape[1]] = self.rest[:, :, channel]


def make_empty_table(count: int, degree: int, coordinate_dtype: DTypeLike = "<f4") -> np.ndarray:
    """Return `count` rows of zeros, with x, y and z as `coordinate_dtype` and the rest float32."""
    names = [*MEAN, *COLOR, *get_rest_columns(degree), "opacity", *SCALE, *ROTATION]
    return np.zeros(count, [(name, coordinate_dtype if name in MEAN else "<f4") for name in names])


def read_columns(table: np.ndarray, names: list[str]) -> np.ndarray:
    """Return a C-ordered copy [N, len(names)] of some columns, in their common dtype."""
    fields = table.dtype.fields
    assert fields
    dtypes = {fields[name][0] for name in names}
    offsets = np.array([fields[name][1] for name in names])
    is_aligned = not (table.itemsize % 4 or (offsets % 4).any())
    values = np.empty((len(table), len(names)), np.result_type(*dtypes))
    if dtypes == {np.dtype("f4")} and is_aligned and table.flags.c_contiguous:
        # `take` is several times faster than a strided copy with so short an inner axis.
        matrix = table.view("f4").reshape(len(table), table.itemsize // 4)

        def copy_chunk(chunk: int, chunk_count: int) -> None:
            rows = slice(chunk * len(table) // chunk_count, (chunk + 1) * len(table) // chunk_count)
            matrix[rows].take(offsets // 4, axis=1, out=values[rows], mode="clip")

        run_in_parallel(copy_chunk, THREAD_COUNT if len(table) > MAX_SERIAL_ROWS else 1)
    elif len(table):
        values[:] = recfunctions.structured_to_unstructured(table[names])
    return values


def logit(opacities: np.ndarray) -> np.ndarray:
    """Return logits that are finite even for 0 and 1, since other tools reject infinities."""
    opacities = np.clip(opacities, 1e-6, 1 - 1e-6)
    return np.log(opacities) - np.log1p(-opacities)


def colors_to_harmonics(colors: np.ndarray) -> np.ndarray:
    """Return the harmonics of degree 0 for `colors` from 0 to 1."""
    return (colors - 0.5) / SH0
