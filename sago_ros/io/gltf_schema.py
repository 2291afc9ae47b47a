"""The names and conventions of glTF's `KHR_gaussian_splatting`, for its reader and its writer."""

from __future__ import annotations

import numpy as np

EXTENSION = "KHR_gaussian_splatting"
POINTS_MODE = 0
KERNEL = "ellipse"
SRGB_COLOR_SPACE = "srgb_rec709_display"
LINEAR_COLOR_SPACE = "lin_rec709_display"
ROTATION, SCALE, OPACITY = (f"{EXTENSION}:{name}" for name in ("ROTATION", "SCALE", "OPACITY"))
HARMONICS_PREFIX = f"{EXTENSION}:SH_DEGREE_"
ANTIALIASED_KEY = "antialiased"  # in `asset.extras`, since the extension has no such property
# glTF's axes point left, up and forward, and a scene's point right, down and forward.
AXIS_SIGNS = np.array([-1.0, -1, 1])


def get_attribute_widths(degree: int) -> dict[str, int]:
    """Return the number of components of each attribute. The harmonics are last, in order."""
    harmonics = [
        f"{HARMONICS_PREFIX}{band}_COEF_{index}"
        for band in range(degree + 1)
        for index in range(2 * band + 1)
    ]
    return {"POSITION": 3, ROTATION: 4, SCALE: 3, OPACITY: 1} | dict.fromkeys(harmonics, 3)
