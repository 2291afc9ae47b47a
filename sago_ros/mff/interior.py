"""The Gaussians inside an object, which are occluded in every view."""

from __future__ import annotations

import numpy as np

from sago_ros.geometry.enclosure import find_enclosed_points
from sago_ros.geometry.orbit import Orbit
from sago_ros.geometry.region import ConvexRegion
from sago_ros.interfaces import Renderer


def find_interior_indices(renderer: Renderer, indices: np.ndarray, up: np.ndarray) -> np.ndarray:
    """Return the Gaussians that those at `indices` enclose from the sides and from above."""
    gaussians = renderer.gather(indices)
    center, radius = gaussians.compute_bounding_sphere()
    axes = Orbit.from_eye(center + 1, center, up).axes
    nearby = renderer.crop(ConvexRegion.from_cube(center, radius, axes))
    return nearby.indices[find_enclosed_points(gaussians.means @ axes.T, nearby.means @ axes.T)]
