"""The extra PLY columns that annotate exported Gaussians."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from sago_ros.scene import Scene

LABEL_COLUMN = "label"


def add_columns(scene: Scene, values_by_name: Mapping[str, np.ndarray]) -> Scene:
    """Return `scene` with further columns [N], which replace any of the same names."""
    row_dtype = scene.row_dtype
    stored_names = [name for name in row_dtype.names or () if name not in values_by_name]
    fields = [(name, row_dtype[name]) for name in stored_names]
    fields += [(name, values.dtype) for name, values in values_by_name.items()]
    table = np.empty(len(scene), fields)
    table[stored_names] = scene.table[stored_names]
    for name, values in values_by_name.items():
        table[name] = values
    return Scene(table, scene.comments)
