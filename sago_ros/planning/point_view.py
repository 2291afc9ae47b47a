"""A view in which a 3D point is visible, for prompts without a camera."""

from __future__ import annotations

import numpy as np

from sago_ros.errors import NotFoundError, PromptError
from sago_ros.geometry.camera import Camera
from sago_ros.geometry.orbit import Orbit
from sago_ros.geometry.prompt import Prompt
from sago_ros.geometry.region import ConvexRegion
from sago_ros.interfaces import Renderer
from sago_ros.render.view import View
from sago_ros.scene.gaussians import get_max_scale

# Angles are in degrees, and image sides in pixels.
FOV = 60
SIDE = 720
PROBE_FOV = 6  # a probe renders only the center of a view
PROBE_SIDE = 12
PROBE_CENTER = slice(PROBE_SIDE // 2 - 1, PROBE_SIDE // 2 + 1)
DIRECTIONS = [(yaw + pitch, pitch) for pitch in (15, 45) for yaw in range(0, 360, 45)] + [(0, 80)]
NEIGHBOR_COUNT = 400
DISTANCE_FACTOR = 65  # the camera's distance, in radii of the point's neighborhood
DEPTH_TOLERANCE = 0.015  # of that distance: within it, the point is on the rendered surface


def find_view_of_point(
    renderer: Renderer, point: np.ndarray, up: np.ndarray, extent: float
) -> tuple[Camera, Prompt]:
    """Return a camera that shows `point` [3], and a click on it. `extent` is the scene's."""
    if point.shape != (3,) or not np.isfinite(point).all():
        raise PromptError(f"`point` must be three finite numbers, but is {point.tolist()!r:.80}.")
    orbit = Orbit.from_eye(point + 1, point, up)
    preferred_distance = DISTANCE_FACTOR * _measure_neighborhood_radius(renderer, point, extent)
    max_distance = np.clip(preferred_distance, 0.2 * extent, 3 * extent)
    for distance in max_distance * np.array([1, 0.4, 0.15]):
        probes = [
            View(orbit.make_camera(point, distance, yaw, pitch, PROBE_FOV, PROBE_SIDE))
            for yaw, pitch in DIRECTIONS
        ]
        depths = np.array([image.depth for image in renderer.render(probes)])
        errors = depths / distance - 1
        center_errors = np.abs(errors[:, PROBE_CENTER, PROBE_CENTER]).min(axis=(1, 2))
        # Prefer an unoccluded surface that faces the camera, and a low pitch.
        scores = (np.abs(errors) < 2 * DEPTH_TOLERANCE).mean(axis=(1, 2)) - 20 * center_errors
        scores -= 2 * ((errors < -3 * DEPTH_TOLERANCE) & (depths > 0)).mean(axis=(1, 2))
        scores -= np.array(DIRECTIONS)[:, 1] / 200
        is_visible = center_errors < DEPTH_TOLERANCE
        if is_visible.any():
            yaw, pitch = DIRECTIONS[np.where(is_visible, scores, -np.inf).argmax()]
            camera = orbit.make_camera(point, distance, yaw, pitch, FOV, SIDE)
            return camera, Prompt([(SIDE / 2, SIDE / 2)])
    raise NotFoundError(
        f"No view shows a surface at the point {point.tolist()}: it is in free space, or occluded."
    )


def _measure_neighborhood_radius(renderer: Renderer, point: np.ndarray, extent: float) -> float:
    """Return the radius that contains NEIGHBOR_COUNT Gaussians, a proxy for the object's size."""
    for half_side in extent * np.array([0.01, 0.03, 0.1, 0.3]):
        neighbors = renderer.crop(ConvexRegion.from_cube(point, half_side, np.eye(3)))
        if len(neighbors) >= NEIGHBOR_COUNT:
            break
    distances = np.linalg.norm(neighbors.means - point, axis=1)
    if not (distances < 4 * get_max_scale(neighbors.scales) + 0.01 * extent).any():
        raise NotFoundError(f"There is nothing at the point {point.tolist()}.")
    return float(np.sort(distances)[:NEIGHBOR_COUNT][-1])
