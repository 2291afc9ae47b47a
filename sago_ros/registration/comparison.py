"""Comparing one pose of an object with the live image, and refining it by dense alignment."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from sago_ros.geometry.camera import make_pose
from sago_ros.registration.evidence import (
    COLOR_TOLERANCE,
    Evidence,
    compute_color_errors,
    compute_tolerance,
)
from sago_ros.registration.images import (
    MIN_SURFACE_ALPHA,
    compute_local_rays,
    dilate_image,
    erode_image,
)
from sago_ros.registration.model import ObjectModel, Window

# Lengths are in object sizes.
OCCLUDER_GAP = 0.25  # a surface that is farther in front of the object is another object
FAR_LIMIT = 0.75  # behind the object's center; larger depths are clipped to it
LEAK_GAP = 0.1  # unexplained depth this close to the object's border continues its surface
LEAK_RADIUS = 6  # pixels, from that border to the agreeing depth that it is compared with
MIN_ALPHA = 0.1  # of a pixel that the object affects
SEEN_THROUGH_COST = 1.0  # of a pixel whose depth is behind the object, in addition to its error
COLOR_WEIGHT = 0.5  # of a pixel's color relative to its depth
EDGE_DEVIATION = 0.5  # pixels, of the position of a depth or color edge
OUTLIER_DEVIATIONS = 1.5  # per pixel of blur; a residual of this size has half the weight
TILT_DEVIATION = 0.004  # radians, of the prior that the object stays upright
STEP_DAMPING = 30.0  # the precision of the prior that a step is zero, in sizes and radians
MAX_STEP = 0.2  # in sizes and radians


@dataclass(frozen=True)
class PixelCounts:
    """Areas in pixels of the live image."""

    total: float  # of the object's silhouette, extrapolated beyond the image
    agreeing: float
    seen_through: float  # the depth is behind the object
    protruding: float  # the depth is in front of the object, and too close to be an occluder
    explained: float  # agreeing, and not explained by the background
    leaking: float  # the fraction of the silhouette's border at which the surface continues

    @property
    def compared(self) -> float:
        return self.agreeing + self.seen_through + self.protruding

    @property
    def score(self) -> float:
        return self.agreeing / self.compared if self.compared else 0.0


class Comparison:
    """The images of the window around an object after `motion`. Depths are in object sizes."""

    def __init__(
        self,
        model: ObjectModel,
        evidence: Evidence,
        motion: np.ndarray,
        window: Window,
        is_precise: bool,
    ) -> None:
        self.model = model
        self.evidence = evidence
        self.motion = motion
        self.window = window
        self._to_camera = model.get_transform_to(window.camera, motion)
        self._center = self._to_camera[:3, 3] / model.size
        self._tolerance = compute_tolerance(evidence.noise, self._center[2], 1.0)
        self._far = np.float32(self._center[2] + FAR_LIMIT)
        self._image = model.render_moved(window, motion, is_precise)

        scale = np.float32(1 / model.size)
        background = evidence.background.depth[window.pixels] * scale
        live = evidence.live.depth[window.pixels] * scale
        is_empty = np.isinf(background)
        # A sensor measures nothing where there is nothing.
        self._live = np.minimum(np.where(np.isnan(live) & is_empty, np.inf, live), self._far)
        self._background = np.minimum(background, self._far)
        self._surface = np.where(
            self._image.alpha > MIN_ALPHA, self._image.depth * scale, self._far
        )
        is_hidden = background < self._surface - self._tolerance
        self._alpha = np.where(is_hidden | (self._image.alpha <= MIN_ALPHA), 0, self._image.alpha)
        self._is_object = self._alpha > MIN_SURFACE_ALPHA
        behind = np.where(is_empty, np.where(self._is_object, self._surface, self._far), background)
        self._blended = np.minimum(behind + self._alpha * (self._surface - behind), self._far)
        self._nearest = erode_image(self._surface, 3)
        self._is_usable = self._live > self._nearest - OCCLUDER_GAP

    @classmethod
    def from_motion(
        cls, model: ObjectModel, evidence: Evidence, motion: np.ndarray, is_precise: bool
    ) -> Comparison | None:
        """Return None if the moved object is out of view."""
        window = model.find_window(evidence.live.camera, motion)
        return cls(model, evidence, motion, window, is_precise) if window else None

    @cached_property
    def gain(self) -> float:
        """By how many pixels the object reduces the robust cost of the background alone."""
        errors = self._live - self._blended
        # A renderer blends a translucent surface with the one behind it, and a sensor does not.
        surface_errors = np.where(self._is_object, self._live - self._surface, np.inf)
        costs = self._compute_costs(np.minimum(np.abs(errors), np.abs(surface_errors)))
        gains = self._compute_costs(self._live - self._background) - costs
        gains -= SEEN_THROUGH_COST * self._alpha * (self._live > self._highest + self._tolerance)
        if self._colors is not None:
            live, background, blended = self._colors
            tolerance = np.float32(COLOR_TOLERANCE**2)
            before = tolerance / (compute_color_errors(live, background) ** 2 + tolerance)
            after = tolerance / (compute_color_errors(live, blended) ** 2 + tolerance)
            gains += COLOR_WEIGHT * (after - before)
        return float(gains[self._is_usable & (self._alpha > 0)].sum()) * self.window.stride**2

    @cached_property
    def counts(self) -> PixelCounts:
        is_compared = self._is_object & self._is_usable
        is_behind = self._live > self._highest + self._tolerance
        is_in_front = self._live < erode_image(self._surface) - self._tolerance
        agrees = is_compared & ~is_behind & ~is_in_front
        is_affected = self._alpha > 0
        border = dilate_image(is_affected, 2) & ~dilate_image(is_affected) & self._is_usable
        is_unexplained = self.evidence.is_unexplained[self.window.pixels]
        # The depth that agrees with a translucent object can be far behind its own surface.
        matched = erode_image(np.where(agrees, self._live, np.inf), LEAK_RADIUS)
        gaps = np.minimum(np.abs(self._live - self._nearest), np.abs(self._live - matched))
        leaks = border & is_unexplained & (gaps < LEAK_GAP)
        area = self.window.stride**2
        silhouette_count = _count_pixels(self._image.alpha > MIN_SURFACE_ALPHA)
        return PixelCounts(
            total=area * silhouette_count / self.window.visible_fraction,
            agreeing=area * _count_pixels(agrees),
            seen_through=area * _count_pixels(is_compared & is_behind),
            protruding=area * _count_pixels(is_compared & is_in_front),
            explained=area * _count_pixels(agrees & self.evidence.is_changed[self.window.pixels]),
            leaking=_count_pixels(leaks) / max(1, _count_pixels(border)),
        )

    def find_covered_pixels(self) -> np.ndarray:
        """Return the mask [H, W] of the live pixels that show the object or its blurred border."""
        nearest = erode_image(np.where(self._image.alpha > MIN_ALPHA, self._surface, np.inf), 2)
        stride = self.window.stride
        nearest = nearest.repeat(stride, axis=0).repeat(stride, axis=1)
        rows, columns = (slice(each.start, each.stop) for each in self.window.pixels)
        live = self.evidence.live.depth
        is_covered = np.zeros(live.shape, bool)
        height, width = is_covered[rows, columns].shape
        min_depths = (nearest[:height, :width] - LEAK_GAP - self._tolerance) * self.model.size
        is_covered[rows, columns] = live[rows, columns] > min_depths
        return is_covered

    def refine_motion(self, blur: float) -> np.ndarray:
        """Return the motion after one Gauss-Newton step on images blurred by `blur` pixels."""
        rows, columns = np.nonzero(dilate_image(self._alpha > 0, 2) & self._is_usable)
        camera = self.window.camera
        rays = compute_local_rays(camera, rows, columns)
        depths = np.where(self._alpha > 0, self._surface, self._nearest)[rows, columns]
        rotation = self._to_camera[:3, :3]
        offsets = (rays * depths[:, None] - self._center) @ rotation

        channels = [(self._live, self._background, self._blended, self._tolerance, True)]
        if self._colors is not None:
            live, background, blended = (image.mean(axis=2) for image in self._colors)
            channels.append((live, background, blended, COLOR_TOLERANCE / 2, False))
        hessian = STEP_DAMPING * np.eye(6)
        gradient = np.zeros(6)
        for live, background, blended, tolerance, is_depth in channels:
            errors = np.where(self._is_usable, live - blended, 0)
            stack = np.array([errors, blended, background, self._alpha], np.float32)
            stack = ndimage.gaussian_filter(stack, blur, axes=(1, 2), truncate=2.5, mode="nearest")
            errors, _, _, alphas = stack[:, rows, columns]
            slopes = np.array(np.gradient(stack[1:3], axis=(2, 1)))[:, :, rows, columns]
            x_slopes, y_slopes = slopes[:, 0] - (1 - alphas) * slopes[:, 1]
            # The derivative of each pixel's value by a displacement of its surface point.
            x = -x_slopes * camera.fx / depths
            y = -y_slopes * camera.fy / depths
            z = is_depth * alphas - x * rays[:, 0] - y * rays[:, 1]
            directions = np.column_stack([x, y, z]) @ rotation
            jacobian = np.hstack([directions, np.cross(offsets, directions)])
            variances = tolerance**2 + EDGE_DEVIATION**2 * (x_slopes**2 + y_slopes**2)
            weighted = jacobian.T / (variances + (errors / (OUTLIER_DEVIATIONS * blur)) ** 2)
            hessian += weighted @ jacobian
            gradient += weighted @ errors

        tilt = np.cross((0, 0, 1), self.motion[2, :3])
        hessian[[3, 4], [3, 4]] += TILT_DEVIATION**-2
        gradient[3:5] += tilt[:2] * TILT_DEVIATION**-2
        step = np.linalg.solve(hessian, gradient)
        step *= min(1, MAX_STEP / (np.abs(step).max() + 1e-12))
        update = make_pose(Rotation.from_rotvec(step[3:]).as_matrix(), step[:3] * self.model.size)
        return self.motion @ update

    @cached_property
    def _highest(self) -> np.ndarray:
        """The largest expected depth within one pixel."""
        return dilate_image(np.maximum(self._blended, np.where(self._is_object, self._surface, 0)))

    @cached_property
    def _colors(self) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """The live color, the background's, and that of the object over the background."""
        if self.evidence.live.color is None or self.evidence.background.color is None:
            return None
        background = self.evidence.background.color[self.window.pixels].astype(np.float32)
        alpha = self._alpha[..., None]
        blended = self._image.colour * (alpha > 0) + (1 - alpha) * background
        return self.evidence.live.color[self.window.pixels].astype(np.float32), background, blended

    def _compute_costs(self, errors: np.ndarray) -> np.ndarray:
        return errors**2 / (errors**2 + np.float32(self._tolerance**2))


def _count_pixels(mask: np.ndarray) -> int:
    return int(np.count_nonzero(mask))
