"""Detecting PLY columns whose values are not in the encoding that their names imply."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
from scipy.spatial import KDTree

from sago_ros.errors import SceneError
from sago_ros.io.ply_elements import get_type_name
from sago_ros.scene.columns import MEAN, REQUIRED, ROTATION, SCALE

MAX_INTEGER_VALUE = 64  # above any logarithm, logit or coefficient that can be meant
MIN_HALF_FLOAT_BITS = 1 << 13  # the bits of any float16 of magnitude 0.008 or more
MIN_SAMPLE_COUNT = 16
MAX_SAMPLE_COUNT = 20_000
# Sizes, in units of the distance between neighboring Gaussians.
PLAUSIBLE_SIZE_RANGE = 0.02, 10
MAX_SIZE = 30
MAX_SIZE_WITH_LINEAR_OPACITY = 3


def check_column_types(table: np.ndarray) -> None:
    """Refuse an integer column that holds quantized values, or the bits of half floats."""
    for name in table.dtype.names or ():
        dtype = table.dtype[name]
        if dtype.kind == "f" or not (name in REQUIRED or name.startswith("f_rest_")):
            continue
        magnitudes = np.abs(table[name], dtype=float)
        if name in MEAN or name in ROTATION:  # any unit is valid for these
            is_encoded = dtype == np.uint16 and (magnitudes >= MIN_HALF_FLOAT_BITS).mean() > 0.5
        else:
            is_encoded = magnitudes.max(initial=0) > MAX_INTEGER_VALUE
        if is_encoded:
            raise SceneError(
                f"its column {name!r} has the integer type {get_type_name(dtype)}, with values up "
                f"to {magnitudes.max():.0f} (declare half floats as 'half', and convert quantized "
                "values to 'float')"
            )


def check_log_scales(table: np.ndarray, stored_names: Collection[str]) -> None:
    """Refuse scales that fit the spacing of the Gaussians as sizes, but not as logarithms."""
    scale_names = [name for name in SCALE if name in stored_names]
    step = len(table) // MAX_SAMPLE_COUNT + 1
    values = np.column_stack([table[name][::step] for name in (*MEAN, "opacity", *scale_names)])
    means, opacities, scales = np.hsplit(values[np.isfinite(values).all(axis=1)], [3, 4])
    if (scales < 0).any() or len(means := np.unique(means, axis=0)) < MIN_SAMPLE_COUNT:
        return
    # Gaussians lie on surfaces, so a sample's spacing grows with the square root of the step.
    spacing = np.median(KDTree(means).query(means, k=2)[0][:, 1]) / np.sqrt(step)
    size = float(np.median(scales.max(axis=1)))
    has_linear_opacity = ((opacities >= 0) & (opacities <= 1)).all()
    max_size = MAX_SIZE_WITH_LINEAR_OPACITY if has_linear_opacity else MAX_SIZE
    low, high = PLAUSIBLE_SIZE_RANGE
    linear_size = size / spacing
    exponential_size = np.exp(size) / spacing
    # The second bound requires that the linear size is the closer of the two to the spacing.
    if low < linear_size < high and exponential_size > max(max_size, 1 / linear_size):
        cause = "scales and opacities are" if has_linear_opacity else "scales are"
        raise SceneError(
            f"its {cause} linear, but a 3DGS PLY stores log(scale) and logit(opacity) "
            f"(the median scale is {size:.2g}, which as a logarithm means {np.exp(size):.2g}, "
            f"for Gaussians that are {spacing:.2g} apart)"
        )
