"""What the writers of lossy formats share."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sago_ros.errors import OutputError
from sago_ros.scene.gaussians import Scene, get_max_scale

MAX_RELATIVE_POSITION_ERROR = 0.1


class FiniteGaussians(NamedTuple):
    """Decoded values, in which an invalid row keeps its index but is finite and invisible."""

    scales: np.ndarray
    wxyz: np.ndarray
    opacities: np.ndarray
    harmonics: np.ndarray

    @classmethod
    def from_scene(cls, scene: Scene) -> FiniteGaussians:
        valid = scene.valid
        if valid.all():
            return cls(scene.scales, scene.wxyz, scene.opacities, scene.harmonics)
        return cls(
            np.where(valid[:, None], scene.scales, 0),
            np.where(valid[:, None], scene.wxyz, 0.5),
            np.where(valid, scene.opacities, 0),
            np.where(valid[:, None, None], scene.harmonics, 0),
        )


def compute_offsets(scene: Scene, origin: np.ndarray) -> np.ndarray:
    """Return the means relative to `origin` [3] as float64 [N, 3], and zero for invalid rows."""
    return np.where(scene.valid[:, None], scene.means - origin.astype(np.float64), 0)


def compute_median_size(sizes: np.ndarray) -> float:
    """Return the median of the valid Gaussians' largest scales [V], or 1 if there are none."""
    return float(np.median(sizes)) if len(sizes) else 1.0


def get_valid_sizes(scene: Scene) -> np.ndarray:
    """Return the largest scale [V] of each valid Gaussian."""
    return get_max_scale(scene.scales)[scene.valid]


def compute_relative_error(scene: Scene, errors: np.ndarray) -> float:
    """Return the largest position error of `errors` [N, 3], as a fraction of its Gaussian's size.

    A Gaussian below the median size counts as having the median size.
    """
    sizes = np.fmax(get_max_scale(scene.scales), compute_median_size(get_valid_sizes(scene)))
    return float(np.nanmax(get_max_scale(np.abs(errors)) / sizes, initial=0))


def check_position_errors(scene: Scene, errors: np.ndarray, format_name: str) -> None:
    """Refuse a format whose rounding `errors` [N, 3] would visibly move a Gaussian."""
    if compute_relative_error(scene, errors) > MAX_RELATIVE_POSITION_ERROR:
        median_size = compute_median_size(get_valid_sizes(scene))
        raise OutputError(
            f"{format_name} would round positions by up to {np.abs(errors).max():.2g}, for "
            f"Gaussians of size {median_size:.2g} with coordinates up to "
            f"{np.abs(scene.means[scene.valid]).max():.3g}: write a PLY."
        )
