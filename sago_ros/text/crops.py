"""The images of an object that are embedded."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageOps

CROP_SIDE = 224  # in pixels
MARGIN_FRACTION = 0.05  # of a box's size, on each side
MARGIN_PIXELS = 2


def crop_box(image: np.ndarray, box: ArrayLike) -> np.ndarray:
    """Return `box` of `image` with a margin, padded to a square so that no neighbor shows."""
    low, high = np.reshape(box, (2, 2))
    margin = MARGIN_FRACTION * (high - low) + MARGIN_PIXELS
    corners = np.clip([low - margin, high + margin], 0, image.shape[1::-1])
    x0, y0, x1, y1 = corners.round().astype(int).ravel()
    scale = CROP_SIDE / max(x1 - x0, y1 - y0)
    size = max(1, round(scale * (x1 - x0))), max(1, round(scale * (y1 - y0)))
    crop = Image.fromarray(image[y0:y1, x0:x1]).resize(size, Image.Resampling.BILINEAR)
    return np.array(ImageOps.pad(crop, (CROP_SIDE, CROP_SIDE), color="gray"))
