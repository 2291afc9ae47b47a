"""The base that an object needs to stand.

A capture lacks an object's surface next to its support, so its lowest layer is extended down to
the support. Since the object stood there, that layer is made thick enough for a stable base.
"""

from __future__ import annotations

import numpy as np

# The layer's thickness, as a fraction of the object's longest side, and the tilt in degrees that
# the object must recover from for that layer to be accepted. A thick layer distorts the shape more.
BASE_STEPS = (
    *((fraction, 14) for fraction in (0.025, 0.04, 0.055, 0.07, 0.085)),
    *((fraction, 8) for fraction in (0.1, 0.15, 0.2, 0.25, 0.3, 0.35)),
)
TILT_DIRECTION_COUNT = 24


def choose_base_height(points: np.ndarray, min_fraction: float = 0.0) -> float:
    """Return the z below which `points` [N, 3] form the base. The support is the plane z = 0.

    The mean of `points` is taken as the center of mass. Steps below `min_fraction` are skipped.
    """
    center = points.mean(axis=0)
    size = np.ptp(points, axis=0).max()
    bottom = points[:, 2].min()
    angles = np.arange(TILT_DIRECTION_COUNT) * 2 * np.pi / TILT_DIRECTION_COUNT
    directions = np.array([np.cos(angles), np.sin(angles)])
    for fraction, degrees in (step for step in BASE_STEPS if step[0] >= min_fraction):
        height = max(bottom, 0) + fraction * size
        offsets = points[points[:, 2] <= height, :2] - center[:2]
        if (offsets @ directions).max(axis=0).min() >= center[2] * np.tan(np.radians(degrees)):
            break
    return float(height)
