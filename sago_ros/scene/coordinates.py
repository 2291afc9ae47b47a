"""The floating-point precision that coordinates need."""

from __future__ import annotations

import numpy as np

SAMPLE_COUNT = 1024
FLOAT32_RELATIVE_ERROR = 2.0**-24
MAX_SPACING_FRACTION = 0.01  # a rounding error above this fraction of the point spacing is visible


def choose_coordinate_dtype(points: np.ndarray) -> np.dtype:
    """Return float64 if most `points` [N, 3] are too far from zero for float32, else float32.

    The choice does not depend on the unit, and ignores outliers such as a sky or floaters.
    """
    center, tolerance = _compute_center_and_tolerance(points)
    return np.dtype("f8" if abs(center).max() * FLOAT32_RELATIVE_ERROR > tolerance else "f4")


@np.errstate(over="ignore", invalid="ignore")
def convert_coordinates(points: np.ndarray) -> np.ndarray:
    """Return `points` [N, 3] in C order, as float32 unless that visibly moves any."""
    if choose_coordinate_dtype(points) == np.float32:
        rounded = np.ascontiguousarray(points, np.float32)
        if points.itemsize <= rounded.itemsize:
            return rounded
        errors = abs(rounded - points)  # a point that overflows float32 stays invalid
        if not (errors[np.isfinite(errors)] > _compute_center_and_tolerance(points)[1]).any():
            return rounded
    return np.ascontiguousarray(points, np.float64)


@np.errstate(over="ignore", invalid="ignore")
def _compute_center_and_tolerance(points: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the median [3] of the finite `points`, and the largest invisible rounding error."""
    sample = np.array(points[:: len(points) // SAMPLE_COUNT + 1], np.float64)
    sample = sample[np.isfinite(sample.astype(np.float32)).all(axis=1)]
    if not len(sample):
        return np.zeros(3), np.inf
    center = np.median(sample, axis=0)
    radius = float(np.median(np.linalg.norm(sample - center, axis=1))) or 1.0
    return center, MAX_SPACING_FRACTION * radius / np.sqrt(len(points))  # points lie on surfaces
