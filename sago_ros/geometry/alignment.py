"""Fitting a similarity transform to matches, and refusing one that they do not verify."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.spatial.transform import Rotation

from sago_ros.errors import SettingsError
from sago_ros.geometry.camera import Camera, orthonormalize
from sago_ros.geometry.similarity import Similarity

# The default tolerance is the smaller of these two.
TOLERANCE_M = 0.03
TOLERANCE_FRACTION = 0.08  # of the robot points' RMS distance from their centroid
MAX_ORIENTATION_ERROR_DEGREES = 3.0
# The limits for matches that are only the start of a registration.
ROUGH_TOLERANCE_FRACTION = 0.25
ROUGH_ANGLE_DEGREES = 15.0
MIN_ASPECT_RATIO = 0.01  # of the points' two largest singular values; below it they are collinear
# A point's redundancy is the fraction of its error that appears in its own residual.
MIN_REDUNDANCY = 0.04
UP_AXIS_HINT = "pass the scene's up axis with --scene or --up"


@dataclass(frozen=True, eq=False)
class Matches:
    """Corresponding points in the scene's coordinates and in the robot's frame."""

    labels: list[str]  # for error messages
    scene_points: np.ndarray  # [N, 3]
    robot_points: np.ndarray  # [N, 3], in meters
    rotations: Rotation | None = None  # scene to robot, by each camera with a known orientation
    camera: Camera | None = None  # the first, in the scene's coordinates


@dataclass(frozen=True, eq=False)
class Tilt:
    placed_up: np.ndarray  # [3], the scene's up in the robot's frame
    degrees: float  # from the frame's up


@dataclass(frozen=True, eq=False)
class Criteria:
    max_tilt_degrees: float
    tolerance: float | None = None  # for one match, in meters
    scene_up: np.ndarray | None = None  # a unit vector in the scene's coordinates
    frame_up: np.ndarray = field(default_factory=lambda: np.array([0.0, 0, 1]))
    is_rough: bool = False  # whether a depth image will refine the fit

    def measure_tilt(self, placement: Similarity) -> Tilt | None:
        """Return where `placement` takes the scene's up, or None if that is unknown."""
        if self.scene_up is None:
            return None
        placed_up = placement.rotate_directions(self.scene_up)
        cosine = np.clip(placed_up @ self.frame_up, -1, 1)
        return Tilt(placed_up, float(np.degrees(np.arccos(cosine))))


def describe_tilt(tilt: Tilt | None) -> str:
    if tilt is None:
        return "The scene's up axis was not provided"
    vector = " ".join(f"{value:.3f}" for value in tilt.placed_up.round(3) + 0)
    return f"The scene's up lands on {vector}, {tilt.degrees:.1f} degrees from the frame's"


class Fit:
    """The least-squares fit of `matches`, and the measures of its quality."""

    def __init__(self, matches: Matches, criteria: Criteria) -> None:
        self._matches = matches
        self._criteria = criteria
        self.placement = _fit_similarity(matches)
        self._points = self.placement.transform_points(matches.scene_points)
        self._residuals = matches.robot_points - self._points
        self._radius = _compute_radius(matches.robot_points)
        default_tolerance = min(TOLERANCE_M, TOLERANCE_FRACTION * self._radius)
        if criteria.is_rough:
            default_tolerance = ROUGH_TOLERANCE_FRACTION * self._radius
        self.tolerance = criteria.tolerance or default_tolerance
        self.distances = np.linalg.norm(self._residuals, axis=1)
        self.tilt = criteria.measure_tilt(self.placement)

    def find_inconsistency(self) -> str | None:
        """Return an error message if the matches contradict each other or the up axis."""
        min_limit = ROUGH_ANGLE_DEGREES if self._criteria.is_rough else 0.0
        if (rotations := self._matches.rotations) is not None:
            angles = (rotations * Rotation.from_matrix(self.placement.rotation.T)).magnitude()
            limit = max(MAX_ORIENTATION_ERROR_DEGREES, min_limit)
            if (angle := np.degrees(angles.max())) > limit:
                return (
                    f"The poses disagree by {angle:.1f} degrees, above the limit of "
                    f"{limit:g}: each must be of the optical frame."
                )
        errors, redundancies = self.estimate_errors(use_up=False)
        if errors.max() <= self.tolerance and self.tilt:
            if self.tilt.degrees > (limit := max(self._criteria.max_tilt_degrees, min_limit)):
                cause = "mirrored" if self.tilt.degrees > 90 else "inaccurate"
                return (
                    f"{describe_tilt(self.tilt)}, above --max-tilt {limit:g}: the matches are "
                    f"{cause}, or an up axis is wrong (see --up and --frame-up)."
                )
            if redundancies.min() < MIN_REDUNDANCY:
                errors, _ = self.estimate_errors(use_up=True)
        if errors.max() <= self.tolerance:
            return None
        return (
            f"The matches do not fit: {self._matches.labels[errors.argmax()]} is "
            f"{errors.max():.3g} m from where the others put it, above --tolerance "
            f"{self.tolerance:.3g}. Check for a wrong point or a mirrored axis."
            + (f" {describe_tilt(self.tilt)}." if self.tilt else "")
        )

    def estimate_errors(self, use_up: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return each point's leave-one-out error [N] in meters, and minimum redundancy [N].

        A fit absorbs part of a wrong point's error: for 3 points, all of it that is normal to
        their plane. Dividing the residual by the redundancy restores it, to first order.
        """
        count = len(self._points)
        offsets = (self._points - self._points.mean(axis=0)) / self._radius
        # Each observation is a point, or a direction that is weighted like a point at 2 radii.
        sources, targets = _get_camera_axes(self._matches)
        if use_up and self._criteria.scene_up is not None:
            sources = np.vstack([sources, self._criteria.scene_up])
            targets = np.vstack([targets, self._criteria.frame_up])
        directions = self.placement.rotate_directions(sources)
        residuals = np.vstack([self._residuals, 2 * self._radius * (targets - directions)])

        jacobian = np.zeros((len(residuals), 3, 7))  # by translation, scale and rotation
        jacobian[:count, :, :3] = np.eye(3)
        jacobian[:count, :, 3] = offsets
        jacobian[..., 4:] = np.cross(np.vstack([offsets, 2 * directions])[:, None], np.eye(3))
        basis = np.linalg.qr(jacobian.reshape(-1, 7))[0].reshape(-1, 3, 7)
        residuals -= basis @ np.einsum("nij,ni->j", basis, residuals)
        redundancies, axes = np.linalg.eigh((np.eye(3) - basis @ basis.swapaxes(1, 2))[:count])
        components = np.einsum("nij,ni->nj", axes, residuals[:count])
        errors = np.linalg.norm(components / redundancies.clip(MIN_REDUNDANCY), axis=1)
        return np.maximum(errors, self.distances), redundancies[:, 0]


def fit_placement(matches: Matches, criteria: Criteria) -> Fit:
    """Fit the matches, or raise `SettingsError` if they could hide a wrong point or a mirroring."""
    has_up = criteria.scene_up is not None
    _check_geometry(matches, allow_collinear=has_up and matches.rotations is not None)
    fit = Fit(matches, criteria)
    if message := fit.find_inconsistency():
        raise SettingsError(message)

    hint = "add a match well off the others' plane" + ("" if has_up else f", or {UP_AXIS_HINT}")
    _, redundancies = fit.estimate_errors(use_up=True)
    if redundancies.min() < MIN_REDUNDANCY:
        label = matches.labels[redundancies.argmin()]
        raise SettingsError(f"An error in {label} could not be detected: {hint}.")
    if matches.rotations is None:
        normal = orthonormalize(criteria.frame_up, np.array([1.0, 0, 0]))
        mirrored = matches.robot_points @ (np.eye(3) - 2 * np.outer(normal, normal))
        if not Fit(replace(matches, robot_points=mirrored), criteria).find_inconsistency():
            raise SettingsError(f"The matches fit equally well when mirrored: {hint}.")
    return fit


def _check_geometry(matches: Matches, allow_collinear: bool) -> None:
    if (count := len(matches.labels)) < 3:
        raise SettingsError(f"At least 3 matches are required, but there are {count}.")
    for points in (matches.scene_points, matches.robot_points):
        indices: dict[tuple[float, ...], int] = {}
        for index, point in enumerate(map(tuple, points)):
            if (first := indices.setdefault(point, index)) != index:  # it would verify itself
                raise SettingsError(
                    f"The same point is in {matches.labels[first]} and {matches.labels[index]}: "
                    "remove one."
                )
        largest, second, _ = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
        if second < MIN_ASPECT_RATIO * largest and not allow_collinear:
            hint = "" if matches.rotations is None else f", or {UP_AXIS_HINT}"
            raise SettingsError(f"The points lie on one line: spread them out{hint}.")


def _compute_radius(points: np.ndarray) -> float:
    return float(np.linalg.norm(points.std(axis=0)))


def _get_camera_axes(matches: Matches) -> tuple[np.ndarray, np.ndarray]:
    """Return the orientations as directions [K, 3] in the scene, and in the robot's frame."""
    matrices = np.empty((0, 3, 3)) if matches.rotations is None else matches.rotations.as_matrix()
    return np.tile(np.eye(3), (len(matrices), 1)), matrices.swapaxes(1, 2).reshape(-1, 3)


def _fit_similarity(matches: Matches) -> Similarity:
    scene_center = matches.scene_points.mean(0)
    robot_center = matches.robot_points.mean(0)
    source = matches.scene_points - scene_center
    target = matches.robot_points - robot_center
    source_axes, target_axes = _get_camera_axes(matches)
    rotation, _ = Rotation.align_vectors(
        np.vstack([target / _compute_radius(target), target_axes]),
        np.vstack([source / _compute_radius(source), source_axes]),
    )
    scale = (rotation.apply(source) * target).sum() / (source**2).sum()
    if scale <= 0:
        raise SettingsError("The poses disagree: each must be of the camera's optical frame.")
    translation = robot_center - scale * rotation.apply(scene_center)
    return Similarity.from_parts(rotation.as_matrix(), translation, scale)
