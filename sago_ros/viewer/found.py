"""The objects that were found without a prompt, until the user keeps or closes them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sago_ros.interfaces import GaussianSelection

THUMBNAIL_SIDE = 96  # pixels


@dataclass(frozen=True, eq=False)
class FoundObject:
    gaussians: GaussianSelection
    thumbnail: np.ndarray  # [THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3] uint8
