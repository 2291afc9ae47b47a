"""Comparing the scene with a live depth image."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from sago_ros.errors import DepthError, SceneMismatchError
from sago_ros.geometry.camera import MAX_IMAGE_SIDE, Camera, has_same_aspect_ratio
from sago_ros.geometry.masks import make_box_mask, make_point_mask
from sago_ros.geometry.orbit import Orbit
from sago_ros.geometry.prompt import Prompt
from sago_ros.geometry.warp import warp_image
from sago_ros.interfaces import Renderer
from sago_ros.mff.prompt_check import MIN_DRAWN_ALPHA
from sago_ros.render.view import RenderedImage, View

DEFAULT_DEPTH_TOLERANCE = 0.04  # of the depth
MAX_PROMPT_MISMATCH = 0.4  # the fraction of the prompt's measured pixels that may differ
MIN_PROMPT_COVERAGE = 0.1  # with a smaller fraction measured, only the object check decides

# The view in which the object is compared.
WINDOW_SIDE = 192  # pixels
WINDOW_MARGIN = 1.4
MAX_WINDOW_FOV = 140.0  # degrees

# A move of a fifth of the width uncovers about that fraction of the silhouette, or changes its
# depth by that much. The factors bound the tolerance for small and for flat objects.
MAX_SILHOUETTE_MISMATCH = 0.07
WIDTH_FACTOR = 3
HEIGHT_FACTOR = 12
MIN_SILHOUETTE_COVERAGE = 0.7
REGISTRATION_ERROR = 0.04  # of the silhouette's width
NOISE_FACTOR = 3  # standard deviations
MAD_TO_STANDARD_DEVIATION = 1.4826


@dataclass(frozen=True, eq=False)
class LiveDepth:
    camera: Camera
    depth: np.ndarray  # [H, W], along z in the scene's unit; 0 or not finite where unmeasured
    tolerance: float = DEFAULT_DEPTH_TOLERANCE

    def __post_init__(self) -> None:
        depth = self.depth
        if (
            depth.ndim != 2
            or depth.dtype.kind not in "iuf"
            or not 0 < max(depth.shape) <= MAX_IMAGE_SIDE
        ):
            raise DepthError(
                f"`depth` must be a [height, width] array of numbers with sides from 1 to "
                f"{MAX_IMAGE_SIDE}, but has shape {depth.shape} and dtype {depth.dtype}."
            )
        camera_size = (self.camera.width, self.camera.height)
        if not depth.size or not has_same_aspect_ratio(depth.shape[::-1], camera_size):
            raise DepthError(
                f"The depth image is {depth.shape[1]} x {len(depth)} and the camera's image "
                f"{camera_size[0]} x {camera_size[1]}: register the depth to that camera first."
            )
        if not (np.isfinite(depth) & (depth > 0)).any():
            raise DepthError("The depth image has no measured pixel.")

    def check_prompt(self, camera: Camera, image: RenderedImage, prompt: Prompt) -> None:
        """Raise `SceneMismatchError` if the scene's `image` from `camera` differs at `prompt`.

        This runs first, since the scene may have no object where the world has one.
        """
        side = max(camera.width, camera.height)
        if prompt.box:  # its border is mostly background
            low, high = np.reshape(prompt.box, (2, 2))
            region = make_box_mask(side, (*(3 * low + high) / 4, *(low + 3 * high) / 4), 1)
        else:
            region = make_point_mask(side, prompt.points, side // 100 + 1)
        region = region[: camera.height, : camera.width] if prompt.mask is None else prompt.mask
        live = self._resample_depth(camera)[region]
        measured = live > 0
        if np.count_nonzero(measured) <= MIN_PROMPT_COVERAGE * len(live):
            return
        expected = self._convert_rendered_depth(camera, image)[region][measured]
        errors = 1 - expected / live[measured]
        differs = np.abs(errors) > self.tolerance
        if differs.mean() > MAX_PROMPT_MISMATCH:
            raise _create_mismatch_error(errors[differs], "at the prompt")

    def check_object(
        self,
        renderer: Renderer,
        indices: np.ndarray,
        points: np.ndarray,
        up: np.ndarray,
        near: float,
    ) -> None:
        """Compare the whole visible silhouette of the Gaussians at `indices`.

        `points` [P, 3] are a sample of their centers, and `near` is as in `View`. Raise
        `SceneMismatchError` if the object has moved, and `DepthError` if too little is measured.
        """
        camera, size = self._frame_object(points, up)
        view = View(camera, marked_indices=indices, near=near)
        image = renderer.render([view])[0]
        in_view = warp_image(np.ones((2, 2), np.uint8), self.camera.resized(2, 2), camera) > 0
        silhouette = image.marked_mask & in_view
        if not silhouette.any():
            raise DepthError("The object is not visible in the depth image.")

        # Depth edges are compared within `radius` pixels, which is at least one live pixel.
        border_distances = ndimage.distance_transform_edt(np.pad(silhouette, 1))[1:-1, 1:-1]
        live_pixel_size = camera.fx / self.camera.fx * self.camera.width / self.depth.shape[1]
        radius = max(1.0, live_pixel_size, 2 * REGISTRATION_ERROR * border_distances.max())
        interior = border_distances > min(radius, border_distances.max() / 2)
        kernel_size = 2 * round(min(radius, WINDOW_SIDE)) + 1

        expected = self._convert_rendered_depth(camera, image)
        live = _apply_median_filter(self._resample_depth(camera), round(live_pixel_size))
        measured = interior & (live > 0)
        background = (live > 0) & np.isfinite(expected) & (image.colour[..., 0] == 0)
        distance = float(np.median(expected[interior]))
        bias, noise = _estimate_sensor_error(live[background] - expected[background])
        max_tolerance = self.tolerance * distance
        tolerance = self.tolerance * min(WIDTH_FACTOR * size[:2].max(), HEIGHT_FACTOR * size[2])
        tolerance = min(max(tolerance, NOISE_FACTOR * noise), max_tolerance)

        corrected = live - np.clip(bias, -max_tolerance, max_tolerance)
        low = ndimage.minimum_filter(expected, kernel_size)
        high = ndimage.maximum_filter(np.where(silhouette, expected, 0), kernel_size)
        errors = (corrected - np.clip(corrected, low, high))[measured]
        differs = np.abs(errors) > tolerance
        # Background that is newly covered confirms a move, but alone indicates a new neighbor.
        covered_count = np.count_nonzero(background & (corrected < low - tolerance))
        mismatch_count = differs.sum() + min(differs.sum(), covered_count)
        if mismatch_count > MAX_SILHOUETTE_MISMATCH * max(measured.sum(), interior.sum() / 2):
            raise _create_mismatch_error(errors[differs], f"on {differs.mean():.0%} of the object")
        if (coverage := measured.sum() / interior.sum()) < MIN_SILHOUETTE_COVERAGE:
            raise DepthError(
                f"The depth image measures {coverage:.0%} of the object, but "
                f"{MIN_SILHOUETTE_COVERAGE:.0%} is needed to check it."
            )

    def _frame_object(self, points: np.ndarray, up: np.ndarray) -> tuple[Camera, np.ndarray]:
        """Return a pinhole at the live camera that shows `points`, and their size [3], up last."""
        axes = Orbit.from_eye(self.camera.position, points.mean(axis=0, dtype=float), up).axes
        bounds = np.percentile(points @ axes.T, (0.5, 99.5), axis=0)
        center = bounds.mean(axis=0) @ axes
        size = bounds[1] - bounds[0]
        distance = np.linalg.norm(center - self.camera.position)
        half_angle = np.arctan2(WINDOW_MARGIN * np.linalg.norm(size) / 2, distance)
        fov = np.clip(np.degrees(2 * half_angle), 0.1, MAX_WINDOW_FOV)
        camera = Camera.from_look_at(
            self.camera.position, center, up, fov, width=WINDOW_SIDE, height=WINDOW_SIDE
        )
        return camera, size

    def _resample_depth(self, camera: Camera) -> np.ndarray:
        """Return the live depth in the pixels of `camera`, with 0 where it is unmeasured."""
        depth = np.nan_to_num(self.depth.astype("f4"), posinf=0).clip(min=0)
        return warp_image(depth, self.camera.resized(*depth.shape[::-1]), camera)

    def _convert_rendered_depth(self, camera: Camera, image: RenderedImage) -> np.ndarray:
        """Return the depth of `image` along the live camera's z, and infinity where it is empty."""
        is_drawn = image.alpha > MIN_DRAWN_ALPHA
        depth = np.full(is_drawn.shape, np.inf)
        offsets = camera.back_project_depth(image.depth, is_drawn) - self.camera.position
        depth[is_drawn] = offsets @ self.camera.rotation[:, 2]
        return depth


def _apply_median_filter(depth: np.ndarray, step: int) -> np.ndarray:
    """Return the median of the measured depths among 3 x 3 samples, `step` pixels apart."""
    step = int(np.clip(step, 1, WINDOW_SIDE // 16))
    padded = np.pad(np.where(depth > 0, depth, np.inf), step, constant_values=np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (2 * step + 1,) * 2)
    samples = np.sort(windows[..., ::step, ::step].reshape(*depth.shape, 9))
    counts = np.isfinite(samples).sum(axis=2, keepdims=True)
    return np.where(counts > 1, np.take_along_axis(samples, counts // 2, axis=2), 0)[..., 0]


def _estimate_sensor_error(errors: np.ndarray) -> tuple[float, float]:
    """Return the bias and the standard deviation of `errors`, robust to moved neighbors."""
    if not len(errors):
        return 0.0, 0.0
    bias = float(np.median(errors))
    return bias, MAD_TO_STANDARD_DEVIATION * float(np.median(np.abs(errors - bias)))


def _create_mismatch_error(errors: np.ndarray, location: str) -> SceneMismatchError:
    is_farther = (errors > 0).mean() > 0.5
    change = "the scene's surface is gone" if is_farther else "something new is in front of it"
    return SceneMismatchError(f"The live depth disagrees {location}: {change}.")
