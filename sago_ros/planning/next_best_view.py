"""The default planner: each view maximizes the information gain on uncertain Gaussians."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import numpy as np

from sago_ros.geometry.camera import normalize
from sago_ros.geometry.orbit import Orbit
from sago_ros.interfaces import ObjectEstimate, SegmentationRequest, ViewPlan, Viewpoint
from sago_ros.utils.resolution import scale_resolution
from sago_ros.utils.threads import inlined, kernel

GRID_SIDE = 16  # of the orthographic depth map with which a direction is scored


@dataclass(frozen=True)
class PlannerConfig:
    """Angles are in degrees."""

    yaws: tuple[int, ...] = (-135, -100, -70, -45, 0, 45, 70, 100, 135, 180)
    """The candidate directions, relative to the user's camera."""
    pitches: tuple[int, ...] = (8, 30, 60)
    """Their elevations."""
    later_resolution_factor: float = 7 / 12
    """The factor on the resolution after the first view, which has fixed the object's outline."""
    fov: float = 30
    """A drone's field of view."""
    framed_radii: float = 1.3
    """The half side of a drone's image, in radii of the estimate."""
    full_baseline: float = 70
    """A direction that is nearer to a previous view is scored lower in proportion."""
    rear_weight: float = 0.3
    """The score opposite the user's camera, where a capture is more often incomplete."""
    occlusion_exponent: float = 2
    """The exponent of the object's unoccluded fraction: removing occluders leaves artifacts."""
    min_view_count: int = 1
    """One view cannot bound an object in depth, however certain the estimate is."""
    sufficient_ious: tuple[float, ...] = (0.91, 0.85)
    """After that view and each further one, the expected IoU that ends the loop."""
    sufficient_confidence: float = 0.93
    """From this confidence, `confident_iou` also ends it."""
    confident_iou: float = 0.87
    """An estimate with a lower expected IoU often lacks an occluded part, however confident."""


CONFIG = PlannerConfig()


class NextBestViewPlanner:
    def __init__(self) -> None:
        # Set by `start`:
        self._request: SegmentationRequest
        self._camera_positions: list[np.ndarray] = []  # the user's, then the drones'

    def start(self, request: SegmentationRequest) -> None:
        self._request = request
        self._camera_positions = [request.camera.position]

    def plan_views(self, estimate: ObjectEstimate) -> ViewPlan:
        view_count = len(self._camera_positions) - 1
        max_view_count = CONFIG.min_view_count + len(CONFIG.sufficient_ious)
        coverage = view_count / max(max_view_count, 1)
        if view_count == max_view_count or _is_sufficient(estimate, view_count):
            return ViewPlan(coverage=coverage)
        center = estimate.center
        orbit = Orbit.from_eye(self._camera_positions[0], center, self._request.up)
        previous_directions = np.array([normalize(eye - center) for eye in self._camera_positions])

        angles = list(product(CONFIG.yaws, CONFIG.pitches))
        yaws, pitches = np.transpose(angles)
        directions = orbit.get_direction(yaws, pitches)
        image_ups = orbit.get_direction(yaws, pitches + 90)
        axes = np.stack([np.cross(image_ups, directions), image_ups, -directions], axis=1)
        cosines = (previous_directions @ directions.T).clip(-1, 1)
        # Opposite views have the same silhouette, so they only add the far surface.
        baselines = np.degrees(np.arccos(np.maximum(cosines, -0.7 * cosines)))
        priors = np.interp(cosines[0], (-0.7, 0.4), (CONFIG.rear_weight, 1))
        novelties = np.minimum(baselines.min(axis=0) / CONFIG.full_baseline, 1)
        yaw, pitch = angles[
            np.argmax(priors * novelties * compute_information_gain(estimate, axes))
        ]

        distance = CONFIG.framed_radii * estimate.radius / np.tan(np.radians(CONFIG.fov / 2))
        factor = CONFIG.later_resolution_factor if view_count else 1
        side = scale_resolution(self._request.resolution, factor)
        camera = orbit.make_camera(center, distance, yaw, pitch, CONFIG.fov, side)
        self._camera_positions.append(camera.position)
        return ViewPlan((Viewpoint(drone=int(yaw > 0), camera=camera),), coverage)


def _is_sufficient(estimate: ObjectEstimate, view_count: int) -> bool:
    if view_count < CONFIG.min_view_count:
        return False
    threshold = CONFIG.sufficient_ious[view_count - CONFIG.min_view_count]
    if estimate.confidence >= CONFIG.sufficient_confidence:
        threshold = min(threshold, CONFIG.confident_iou)
    return estimate.expected_iou >= threshold


def compute_information_gain(estimate: ObjectEstimate, axes: np.ndarray) -> np.ndarray:
    """Return the fraction [V] of the uncertain points that each view resolves.

    `axes` [V, 3, 3] have the rows right, up and forward of orthographic cameras. A point is
    resolved if it is outside the estimate's silhouette, and half resolved if it is in front of it.
    """
    object_points, uncertain_points, background_points = (
        np.ascontiguousarray(points - estimate.center, float) / estimate.radius
        for points in (estimate.points, estimate.uncertain_points, estimate.background_points)
    )
    gains, occluded_fractions = _score_views(
        axes, object_points, uncertain_points, background_points, float(CONFIG.framed_radii)
    )
    return gains * (1.05 - occluded_fractions) ** CONFIG.occlusion_exponent


@inlined
def _project_point(axes: np.ndarray, point: np.ndarray, half_side: float) -> tuple[int, float]:
    """Return the flat pixel index in the depth map, and the depth."""
    x = axes[0, 0] * point[0] + axes[0, 1] * point[1] + axes[0, 2] * point[2]
    y = axes[1, 0] * point[0] + axes[1, 1] * point[1] + axes[1, 2] * point[2]
    depth = axes[2, 0] * point[0] + axes[2, 1] * point[1] + axes[2, 2] * point[2]
    column = min(max(int((x / half_side + 1) * GRID_SIDE / 2), 0), GRID_SIDE - 1)
    row = min(max(int((y / half_side + 1) * GRID_SIDE / 2), 0), GRID_SIDE - 1)
    return row * GRID_SIDE + column, depth


@kernel
def _score_views(
    axes: np.ndarray,
    object_points: np.ndarray,
    uncertain_points: np.ndarray,
    background_points: np.ndarray,
    half_side: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each view's gain [V], and the fraction [V] of its silhouette that is occluded."""
    gains = np.zeros(len(axes))
    occluded_fractions = np.zeros(len(axes))
    for index, view_axes in enumerate(axes):
        depth_map = np.full(GRID_SIDE**2, np.inf)
        for point in object_points:
            pixel, depth = _project_point(view_axes, point, half_side)
            depth_map[pixel] = min(depth_map[pixel], depth)
        is_covered = depth_map < np.inf
        for point in uncertain_points:
            pixel, depth = _project_point(view_axes, point, half_side)
            gains[index] += (
                0.2 + 0.4 * (not is_covered[pixel]) + 0.4 * (depth < depth_map[pixel] + 0.1)
            )
        is_occluded = np.zeros(GRID_SIDE**2, np.bool_)
        for point in background_points:
            pixel, depth = _project_point(view_axes, point, half_side)
            is_occluded[pixel] |= is_covered[pixel] and depth < depth_map[pixel]
        occluded_fractions[index] = is_occluded.sum() / is_covered.sum()
    return gains / len(uncertain_points), occluded_fractions
