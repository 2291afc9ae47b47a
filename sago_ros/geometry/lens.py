"""Lens distortion, in OpenCV's two models."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

PROFILE_SAMPLE_COUNT = 1 << 15
TANGENTIAL_ITERATIONS = 8


@dataclass(frozen=True)
class Lens:
    """Converts between directions in a camera's frame and offsets from its axis, in focal lengths.

    The radial polynomial stops increasing far outside the image. Inputs beyond that give NaN.
    """

    coefficients: tuple[float, ...]  # k1 k2 p1 p2 k3 k4 k5 k6, or a fisheye's k1 k2 k3 k4
    fisheye: bool

    def distort(self, directions: np.ndarray) -> np.ndarray:
        """Return the offsets [N, 2] of `directions` [N, 3]."""
        distances = np.hypot(directions[:, 0], directions[:, 1])
        angles = np.arctan2(distances, directions[:, 2])
        bearings = _compute_bearings(directions[:, :2])
        profile_angles, _ = self._profile
        radii = np.where(angles <= profile_angles[-1], self._compute_radii(angles), np.nan)
        return bearings * radii[:, None] + self._compute_tangential_offsets(bearings, angles)

    def undistort(self, offsets: np.ndarray) -> np.ndarray:
        """Return the unit directions [N, 3] of `offsets` [N, 2]."""
        profile_angles, profile_radii = self._profile
        radial = offsets
        for _ in range(TANGENTIAL_ITERATIONS):
            angles = np.interp(np.hypot(*radial.T), profile_radii, profile_angles)
            bearings = _compute_bearings(radial)
            radial = offsets - self._compute_tangential_offsets(bearings, angles)
        angles[np.hypot(*radial.T) > profile_radii[-1]] = np.nan
        return np.column_stack([bearings * np.sin(angles)[:, None], np.cos(angles)])

    @cached_property
    def _profile(self) -> tuple[np.ndarray, np.ndarray]:
        """Angles from the axis over which the radius increases, and their radii."""
        angles = np.linspace(0, np.pi if self.fisheye else np.radians(89), PROFILE_SAMPLE_COUNT)
        radii = self._compute_radii(angles)
        count = np.append(np.diff(radii) > 0, False).argmin() + 1
        return angles[:count], radii[:count]

    @np.errstate(all="ignore")
    def _compute_radii(self, angles: np.ndarray) -> np.ndarray:
        if self.fisheye:
            return angles * np.polyval([*self.coefficients[::-1], 1], angles**2)
        k1, k2, _, _, k3, k4, k5, k6 = self._padded_coefficients
        slopes = np.tan(angles)
        numerator = np.polyval([k3, k2, k1, 1], slopes**2)
        return slopes * numerator / np.polyval([k6, k5, k4, 1], slopes**2)

    def _compute_tangential_offsets(
        self, bearings: np.ndarray, angles: np.ndarray
    ) -> np.ndarray | float:
        if self.fisheye:
            return 0.0
        terms = np.array(self._padded_coefficients[3:1:-1])  # p2, p1
        return (terms + 2 * bearings * (bearings @ terms)[:, None]) * np.tan(angles)[:, None] ** 2

    @property
    def _padded_coefficients(self) -> tuple[float, ...]:
        return (*self.coefficients, *[0.0] * 8)[:8]


def _compute_bearings(offsets: np.ndarray) -> np.ndarray:
    return offsets / (np.hypot(*offsets.T)[:, None] + 1e-300)
