"""The up direction of a scene of any orientation and unit."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sago_ros.errors import SettingsError
from sago_ros.geometry.camera import Camera, normalize
from sago_ros.geometry.vertical import score_up_directions

AXES = {"x": (1, 0, 0), "y": (0, 1, 0), "z": (0, 0, 1)}

# The prior from file conventions, in log-odds.
DEFAULT_UP = np.array([0.0, -1, 0])  # of a COLMAP model from an upright camera, and of SPZ
DEFAULT_UP_WEIGHT = 1.4  # per unit of cosine to DEFAULT_UP
FILE_AXES = np.array([[0.0, 1, 0], [0, 0, 1]])  # a gravity-aligned file has one of these vertical
FILE_AXIS_WEIGHT = 2.2
FILE_AXIS_TOLERANCE = np.radians(5)
FILE_PRIOR_WITH_CAMERA = 0.4  # at full weight, a file axis could replace a tilted scene's up

# The distribution of camera orientations. Densities are per steradian.
ROLL_DEVIATIONS = np.radians([7, 16])  # of a mixture of two Gaussians
ROLL_WEIGHTS = np.array([0.75, 0.25])
MEAN_PITCH = np.radians(-25)
PITCH_DEVIATION = np.radians(25)
UPRIGHT_DENSITY = 2.5
OVERHEAD_DEVIATION = np.radians(20)  # of the optical axis from straight down
OVERHEAD_DENSITY = 0.15
OUTLIER_DENSITY = 0.002
MIN_POSTERIOR = -1.0  # log-odds; below this, the camera's own up is the better estimate


def parse_up(up: str | ArrayLike, parameter_name: str = "Up") -> np.ndarray:
    """Return a unit vector from three numbers, or from text such as "z", "-y" or "0, 0.1, 1".

    An invalid value raises a `SettingsError` that starts with `parameter_name`.
    """
    try:
        if isinstance(up, str):
            text = up.strip().lower().replace("\N{MINUS SIGN}", "-")
            if text.lstrip("+-") in AXES:
                return normalize(AXES[text[-1]]) * (-1 if text[0] == "-" else 1)
            vector = np.array(text.strip("[]()").replace(",", " ").split(), float)
        else:
            vector = np.array(up, float)
        if vector.shape == (3,) and 0 < np.linalg.norm(vector) < np.inf:
            return normalize(vector)
    except (TypeError, ValueError):
        pass
    raise SettingsError(
        f"{parameter_name} must be a name such as z or -y, or a non-zero 3D vector, not {up!r}."
    )


def compute_moments(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted mean [..., 1, 3] and covariance [..., 3, 3] of `points` [..., N, 3]."""
    fractions = (weights / weights.sum(axis=-1, keepdims=True))[..., None, :]
    mean = fractions @ points
    offsets = points - mean
    return mean, offsets.swapaxes(-1, -2) * fractions @ offsets


def fit_plane(points: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Fit a plane to `points` [..., N, 3] with `weights` [..., N] by least squares.

    Returns [..., 5]: the unit normal, the offset along it, and the RMS distance of the points.
    """
    mean, covariance = compute_moments(points, np.ones(len(points)) if weights is None else weights)
    variances, axes = np.linalg.eigh(covariance)
    offset = (mean @ axes)[..., 0]
    rms_distance = np.sqrt(abs(variances[..., :1]))
    return np.concatenate([axes[..., 0], offset, rms_distance], axis=-1)


@dataclass(frozen=True, eq=False)
class DominantPlanes:
    """The candidates for a scene's up: mainly both normals of each dominant plane orientation."""

    normals: np.ndarray  # [P, 3]
    scores: np.ndarray  # [P], the log-odds of being up, from geometry alone

    @classmethod
    def from_points(cls, surface_points: np.ndarray, detail_points: np.ndarray) -> DominantPlanes:
        """See `score_up_directions` for the two samples."""
        return cls(*score_up_directions(surface_points, detail_points, FILE_AXES))

    @property
    def up(self) -> np.ndarray:
        """The most probable candidate given file conventions, or `DEFAULT_UP` if there is none."""
        if not len(self.scores):
            return DEFAULT_UP
        return self.normals[np.argmax(self.scores + _compute_file_prior(self.normals))]

    def estimate_up(self, camera: Camera) -> np.ndarray:
        """Return the most probable candidate if `camera` is nearly upright or looks down."""
        posteriors = self.scores + FILE_PRIOR_WITH_CAMERA * _compute_file_prior(self.normals)
        posteriors += np.log(_compute_orientation_density(camera, self.normals))
        if not (posteriors > MIN_POSTERIOR).any():
            return -camera.rotation[:, 1]
        return self.normals[posteriors.argmax()]


def _evaluate_gaussian(angles: np.ndarray, deviation: float | np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * (angles / deviation) ** 2)


def _compute_file_prior(ups: np.ndarray) -> np.ndarray:
    """Return the log-odds [P] that a file stores its scene with each of `ups` [P, 3]."""
    axis_angles = np.arccos(abs(ups @ FILE_AXES.T).max(axis=1).clip(max=1))
    alignment = _evaluate_gaussian(axis_angles, FILE_AXIS_TOLERANCE)
    return FILE_AXIS_WEIGHT * alignment + DEFAULT_UP_WEIGHT * ups @ DEFAULT_UP


def _compute_orientation_density(camera: Camera, ups: np.ndarray) -> np.ndarray:
    """Return the probability density [P] of the camera's orientation for each of `ups` [P, 3]."""
    right, down, forward = (ups @ camera.rotation).clip(-1, 1).T
    # Roll is the inclination of the image rows, which is also defined when looking straight down.
    roll = np.arcsin(right)
    pitch = np.arctan2(forward, -down)
    upright = _evaluate_gaussian(roll[:, None], ROLL_DEVIATIONS) @ ROLL_WEIGHTS
    upright *= _evaluate_gaussian(pitch - MEAN_PITCH, PITCH_DEVIATION)
    overhead = _evaluate_gaussian(np.arccos(-forward), OVERHEAD_DEVIATION)
    return UPRIGHT_DENSITY * upright + OVERHEAD_DENSITY * overhead + OUTLIER_DENSITY
