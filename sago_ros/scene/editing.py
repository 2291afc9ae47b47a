"""Deriving a scene from another by a similarity transform."""

from __future__ import annotations

import numpy as np

from sago_ros.scene import columns
from sago_ros.scene.comments import rotate_comments
from sago_ros.scene.coordinates import choose_coordinate_dtype
from sago_ros.scene.gaussians import Scene
from sago_ros.scene.rotation import rotate_harmonics, rotate_quaternions

NORMAL = ["nx", "ny", "nz"]


@np.errstate(all="ignore")
def transform_scene(scene: Scene, similarity: np.ndarray) -> Scene:
    """Return `scene` rotated, uniformly scaled and translated by `similarity` [4, 4].

    x, y and z become float64 if the result needs it. Unknown columns are unchanged.
    """
    scale = np.cbrt(np.linalg.det(similarity[:3, :3]))
    rotation = similarity[:3, :3] / scale
    comments = scene.comments
    stored_names = set(scene.row_dtype.names or ())

    def read_columns(names: list[str]) -> np.ndarray:
        return np.column_stack([scene.table[name] for name in names]).astype(float)

    def write_columns(names: list[str], values: np.ndarray) -> None:
        for name, column in zip(names, values.T, strict=True):
            table[name] = column

    means = read_columns(columns.MEAN) @ similarity[:3, :3].T + similarity[:3, 3]
    table = scene.table.astype(_widen_row_dtype(scene, choose_coordinate_dtype(means)))
    write_columns(columns.MEAN, means)
    write_columns(columns.SCALE, read_columns(columns.SCALE) + np.log(scale))
    if columns.FILTER_3D in stored_names:
        table[columns.FILTER_3D] *= scale
    if not np.allclose(rotation, np.eye(3), rtol=0, atol=1e-12):
        comments = rotate_comments(comments, rotation)
        write_columns(
            columns.ROTATION, rotate_quaternions(read_columns(columns.ROTATION), rotation)
        )
        rest = rotate_harmonics(scene.harmonics[:, 1:], rotation).transpose(0, 2, 1)
        names = columns.get_rest_columns(scene.sh_degree)
        write_columns(names, rest.reshape(len(table), len(names)))
        if set(NORMAL) <= stored_names:
            write_columns(NORMAL, read_columns(NORMAL) @ rotation.T)
    return Scene(table, comments, scene.removed)


def _widen_row_dtype(scene: Scene, coordinate_dtype: np.dtype) -> np.dtype:
    """Return the row dtype with at least float32 in each column that a transform changes."""
    changed = *columns.SCALE, *columns.ROTATION, *NORMAL, columns.FILTER_3D
    min_dtypes = dict.fromkeys(
        (*changed, *columns.get_rest_columns(scene.sh_degree)), np.dtype("f4")
    )
    min_dtypes |= dict.fromkeys(columns.MEAN, coordinate_dtype)
    row_dtype = scene.table.dtype
    fields = []
    for name in row_dtype.names or ():
        dtype = row_dtype[name]
        fields.append((name, np.promote_types(dtype, min_dtypes.get(name, dtype))))
    return np.dtype(fields)
