"""Measurement of the shape of a selection of Gaussians."""

from __future__ import annotations

import numpy as np

from sago_ros.assets.bounds import fit_shape
from sago_ros.assets.support import find_support
from sago_ros.errors import ObjectError
from sago_ros.geometry.shape import Shape
from sago_ros.scene.gaussians import Scene


def compute_box_center(points: np.ndarray) -> np.ndarray:
    """Return the center [3] of the axis-aligned box of `points` [N, 3], without outliers."""
    return np.percentile(points, (0.5, 99.5), axis=0).mean(0)


def select_valid_indices(scene: Scene, indices: np.ndarray) -> np.ndarray:
    """Return the `indices` of valid Gaussians, or raise `ObjectError` if there are none."""
    indices = indices[scene.gather_column("valid", indices)]
    if not len(indices):
        raise ObjectError("None of the result's Gaussians is still in the scene.")
    return indices


def measure_shape(scene: Scene, indices: np.ndarray, up: np.ndarray) -> Shape:
    """Return the shape of the Gaussians at `indices`, with the plane that supports them."""
    indices = select_valid_indices(scene, indices)
    return fit_shape(scene, indices, up, find_support(scene, indices, up))
