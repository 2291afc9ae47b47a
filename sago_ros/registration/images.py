"""Measured and rendered depth images, in a pinhole camera of bounded resolution."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from sago_ros.errors import DepthError
from sago_ros.geometry.camera import MAX_IMAGE_SIDE, Camera, has_same_aspect_ratio
from sago_ros.geometry.warp import warp_image
from sago_ros.mff.live_depth import LiveDepth
from sago_ros.render.view import RenderedImage
from sago_ros.utils.threads import THREAD_COUNT, get_chunk_range, kernel, run_in_parallel

MIN_SURFACE_ALPHA = 0.5
SAME_SURFACE_TOLERANCE = 0.015  # of a block's median depth, for a sample to enter its mean


@dataclass(frozen=True, eq=False)
class DepthImage:
    camera: Camera  # without distortion
    depth: np.ndarray  # [H, W] float32; NaN where unmeasured, infinite where a render is empty
    color: np.ndarray | None = None  # [H, W, 3] uint8

    @classmethod
    def from_render(cls, camera: Camera, image: RenderedImage) -> DepthImage:
        depth = np.where(image.alpha > MIN_SURFACE_ALPHA, image.depth, np.float32(np.inf))
        return cls(camera, depth, image.colour)

    @classmethod
    def from_sensor(
        cls, camera: Camera, depth: ArrayLike, color: ArrayLike | None, target_side: int
    ) -> DepthImage:
        """Validate, denoise and undistort a sensor's images, and reduce them to about that side."""
        samples = LiveDepth(camera, _parse_image(depth, "depth")).depth
        camera = camera.resized(*samples.shape[::-1])
        block_side = min(max(round(max(samples.shape) / target_side), 1), min(samples.shape))
        height, width = np.array(samples.shape) // block_side
        reduced = np.empty((height, width), np.float32)
        with np.errstate(over="ignore"):
            samples = np.ascontiguousarray(samples, np.float32)
        run_in_parallel(_reduce_blocks, THREAD_COUNT, samples, block_side, reduced)
        covered_size = np.array([width, height]) * block_side
        colors = None
        if color is not None:
            colors = _reduce_color(color, camera, covered_size, (int(width), int(height)))
        camera = camera.cropped((0, 0, covered_size[0], covered_size[1])).resized(width, height)
        return cls(camera, reduced, colors)._remove_distortion(target_side)

    def with_pose(self, camera_to_world: np.ndarray) -> DepthImage:
        return replace(self, camera=replace(self.camera, camera_to_world=camera_to_world))

    def compute_local_points(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the points [..., 3] of these pixels in the camera's optical frame."""
        return compute_local_rays(self.camera, rows, columns) * self.depth[rows, columns, None]

    def _remove_distortion(self, target_side: int) -> DepthImage:
        if not self.camera.lens:
            return self
        pinhole = self.camera.to_pinhole()
        pinhole = pinhole.fitted(min(target_side, max(pinhole.width, pinhole.height)))
        is_measured = np.isfinite(self.depth)
        depth = np.zeros_like(self.depth)
        points = self.camera.back_project_depth(self.depth, is_measured)
        depth[is_measured] = np.nan_to_num(pinhole.project(points)[1])
        depth = warp_image(depth, self.camera, pinhole)
        color = None if self.color is None else warp_image(self.color, self.camera, pinhole)
        return DepthImage(pinhole, np.where(depth > 0, depth, np.float32(np.nan)), color)


def compute_local_rays(camera: Camera, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the rays [..., 3] of a pinhole's pixels in its optical frame, with z = 1."""
    x = (columns + 0.5 - camera.cx) / camera.fx
    y = (rows + 0.5 - camera.cy) / camera.fy
    return np.stack([x, y, np.ones_like(x)], axis=-1)


def dilate_image(image: np.ndarray, radius: int = 1) -> np.ndarray:
    """Return the maximum of `image` [H, W] within `radius` pixels along each axis."""
    for _ in range(radius):
        rows = image.copy()
        np.maximum(rows[1:], image[:-1], out=rows[1:])
        np.maximum(rows[:-1], image[1:], out=rows[:-1])
        image = rows.copy()
        np.maximum(image[:, 1:], rows[:, :-1], out=image[:, 1:])
        np.maximum(image[:, :-1], rows[:, 1:], out=image[:, :-1])
    return image


def erode_image(image: np.ndarray, radius: int = 1) -> np.ndarray:
    """Return the minimum of `image` [H, W] within `radius` pixels along each axis."""
    return ~dilate_image(~image, radius) if image.dtype == bool else -dilate_image(-image, radius)


def _parse_image(image: ArrayLike, name: str) -> np.ndarray:
    try:
        return np.asarray(image)
    except (TypeError, ValueError) as error:
        raise DepthError(f"`{name}` must be a rectangular array of numbers.") from error


def _reduce_color(
    color: ArrayLike, camera: Camera, covered_size: np.ndarray, size: tuple[int, int]
) -> np.ndarray:
    """Resample to `size` the part of `color` that is the first `covered_size` of `camera`."""
    color = _parse_image(color, "color")
    if (
        color.dtype != np.uint8
        or color.shape[2:] != (3,)
        or not 0 < min(color.shape) <= max(color.shape) <= MAX_IMAGE_SIDE
        or not has_same_aspect_ratio(color.shape[1::-1], (camera.width, camera.height))
    ):
        raise DepthError(
            f"`color` must be a [height, width, 3] uint8 array with the aspect ratio of the "
            f"{camera.width} x {camera.height} depth image, but has shape {color.shape} and "
            f"dtype {color.dtype}."
        )
    right, bottom = covered_size / (camera.width, camera.height) * color.shape[1::-1]
    return np.array(
        Image.fromarray(color).resize(size, Image.Resampling.BOX, (0, 0, right, bottom))
    )


@kernel
def _reduce_blocks(
    chunk: int, chunk_count: int, depth: np.ndarray, block_side: int, reduced: np.ndarray
) -> None:
    """Average the samples of each block that are near its median, which preserves edges.

    A block of one pixel is extended to 3 x 3, and one of more than 4 x 4 is subsampled.
    """
    margin = 1 if block_side == 1 else 0
    stride = (block_side + 3) // 4
    samples = np.empty(16, np.float32)
    start, stop = get_chunk_range(chunk, chunk_count, len(reduced))
    for row in range(start, stop):
        top = max(row * block_side - margin, 0) + (stride - 1) // 2
        bottom = min((row + 1) * block_side + margin, depth.shape[0])
        for column in range(reduced.shape[1]):
            left = max(column * block_side - margin, 0) + (stride - 1) // 2
            right = min((column + 1) * block_side + margin, depth.shape[1])
            count = 0
            for y in range(top, bottom, stride):
                for x in range(left, right, stride):
                    value = depth[y, x]
                    if 0 < value < np.inf:
                        for slot in range(count):  # an insertion sort without branches
                            smaller = min(samples[slot], value)
                            value = max(samples[slot], value)
                            samples[slot] = smaller
                        samples[count] = value
                        count += 1
            if count <= 3 * margin:
                reduced[row, column] = np.nan
                continue
            median = samples[(count - 1) // 2]
            total = 0.0
            inlier_count = 0
            for slot in range(count):
                if abs(samples[slot] - median) <= SAME_SURFACE_TOLERANCE * median:
                    total += samples[slot]
                    inlier_count += 1
            reduced[row, column] = total / inlier_count
