"""Rotating the quaternions of Gaussians and their spherical harmonics."""

from __future__ import annotations

import numpy as np
from scipy.spatial.transform import Rotation


def rotate_quaternions(wxyz: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    """Apply `rotation` [3, 3] to `wxyz` [N, 4]. It may reflect: a Gaussian is point-symmetric."""
    x, y, z, w = Rotation.from_matrix(rotation * np.sign(np.linalg.det(rotation))).as_quat()
    product = np.array([[w, x, y, z], [-x, w, z, -y], [-y, -z, w, x], [-z, y, -x, w]], wxyz.dtype)
    return wxyz @ product


def rotate_harmonics(rest: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    """Apply `rotation` [3, 3] to the coefficients `rest` [N, K, 3] above degree 0.

    The result has along `rotation @ d` the color that `rest` has along `d`, which is a linear map.
    """
    directions = np.random.default_rng(0).normal(size=(48, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    basis = _evaluate_basis(directions)[:, : rest.shape[1]]
    rotated_basis = _evaluate_basis(directions @ rotation.T)[:, : rest.shape[1]]
    linear_map = np.linalg.lstsq(rotated_basis, basis, rcond=None)[0].round(12).astype(rest.dtype)
    return np.tensordot(rest, linear_map, (1, 1)).transpose(0, 2, 1)


def _evaluate_basis(directions: np.ndarray) -> np.ndarray:
    """Return the harmonics [N, 24] of degrees 1 to 4 with the signs of 3DGS, times 2 sqrt(pi)."""
    x, y, z = directions.T
    xx, yy, zz = directions.T**2
    terms = [
        *((3, term) for term in (-y, z, -x)),
        *((15, term) for term in (x * y, -y * z)),
        (5 / 4, 3 * zz - 1),
        (15, -x * z),
        (15 / 4, xx - yy),
        (35 / 8, y * (yy - 3 * xx)),
        (105, x * y * z),
        (21 / 8, y * (1 - 5 * zz)),
        (7 / 4, z * (5 * zz - 3)),
        (21 / 8, x * (1 - 5 * zz)),
        (105 / 4, z * (xx - yy)),
        (35 / 8, x * (3 * yy - xx)),
        (315 / 4, x * y * (xx - yy)),
        (315 / 8, y * z * (yy - 3 * xx)),
        (45 / 4, x * y * (7 * zz - 1)),
        (45 / 8, y * z * (3 - 7 * zz)),
        (9 / 64, zz * (35 * zz - 30) + 3),
        (45 / 8, x * z * (3 - 7 * zz)),
        (45 / 16, (xx - yy) * (7 * zz - 1)),
        (315 / 8, x * z * (3 * yy - xx)),
        (315 / 64, xx * (xx - 3 * yy) - yy * (3 * xx - yy)),
    ]
    return np.column_stack([np.sqrt(squared_factor) * term for squared_factor, term in terms])
