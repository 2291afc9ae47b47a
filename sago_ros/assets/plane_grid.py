"""Images on a plane near an object, rendered along the plane's normal.

Lengths are in the object's bounding radii, as in `RemovalContext`.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from sago_ros.assets.local_gaussians import LocalGaussians
from sago_ros.geometry.camera import Camera, make_pose
from sago_ros.geometry.orbit import Orbit
from sago_ros.render.cpu.renderer import CpuRenderer
from sago_ros.render.view import View

IMAGE_MARGIN = 0.65  # around the object's footprint
SURFACE_ALPHA = 0.3  # at which a ray ends
CAMERA_DISTANCE = 200.0  # large, so that the projection is nearly parallel


@dataclass(frozen=True, eq=False)
class PlaneGrid:
    """The pixels of an image on a plane."""

    origin: np.ndarray  # [3], the center of the pixel (0, 0)
    axes: np.ndarray  # [3, 3], right-handed: the directions of increasing row, column and height
    pixel_size: float
    shape: tuple[int, int]

    @classmethod
    def from_points(cls, plane: np.ndarray, points: np.ndarray, pixel_size: float) -> PlaneGrid:
        """Return the grid on `plane` [4] that covers `points` [N, 3], with a margin."""
        axes = Orbit.from_eye(np.ones(3), np.zeros(3), plane[:3]).axes
        positions = points @ axes[:2].T
        low = positions.min(axis=0) - IMAGE_MARGIN
        rows, columns = (positions.max(axis=0) + IMAGE_MARGIN - low) / pixel_size
        return cls(np.append(low, -plane[3]) @ axes, axes, pixel_size, (int(rows), int(columns)))

    @property
    def normal(self) -> np.ndarray:
        return self.axes[2]

    def subdivided(self, factor: int) -> PlaneGrid:
        """Return the grid of the same area with `factor` times the resolution."""
        rows, columns = (factor * (side - 1) + 1 for side in self.shape)
        return replace(self, pixel_size=self.pixel_size / factor, shape=(rows, columns))

    def resample_image(self, image: np.ndarray) -> np.ndarray:
        """Resample a float or bool `image` of the same area to the shape of this grid."""
        zoom = np.divide(self.shape, image.shape)
        resampled = ndimage.zoom(image.astype(np.float32), zoom, order=1, mode="nearest")
        return resampled > 0.5 if image.dtype == bool else resampled

    def compute_heights(self, points: np.ndarray) -> np.ndarray:
        return (points - self.origin) @ self.normal

    def compute_pixels(self, points: np.ndarray) -> np.ndarray:
        """Return the fractional rows and columns [..., 2] under `points` [..., 3]."""
        return (points - self.origin) @ self.axes[:2].T / self.pixel_size

    def compute_points(self, heights: np.ndarray) -> np.ndarray:
        """Return the points [H, W, 3] at `heights` [H, W] above the pixels."""
        rows, columns = np.indices(self.shape) * self.pixel_size
        return self.origin + np.stack([rows, columns, heights], axis=-1) @ self.axes

    def sample_image(self, image: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return the pixels of `image` [H, W, ...] that are nearest to `points` [..., 3]."""
        pixels = np.rint(self.compute_pixels(points)).clip(0, np.subtract(self.shape, 1))
        rows, columns = np.moveaxis(pixels.astype(int), -1, 0)
        return image[rows, columns]

    def rasterize_points(self, points: np.ndarray) -> np.ndarray:
        """Return the mask [H, W] of the pixels under the voxels at `points` [N, 3]."""
        mask = np.zeros(self.shape, bool)
        mask[tuple(np.rint(self.compute_pixels(points)).astype(int).T)] = True
        return ndimage.binary_closing(mask, np.ones((3, 3)))

    def compute_distances(self, mask: np.ndarray) -> np.ndarray:
        """Return the distances [H, W] from `mask`, which are negative inside it."""
        if not mask.any():
            return np.full(self.shape, np.inf)
        pixel_counts = ndimage.distance_transform_edt(~mask) - ndimage.distance_transform_edt(mask)
        return self.pixel_size * pixel_counts

    def render_heights(self, gaussians: LocalGaussians, start_height: float) -> np.ndarray:
        """Return the heights [H, W] at which rays down from `start_height` end, or -inf."""
        if not len(gaussians):
            return np.full(self.shape, -np.inf)
        return start_height - gaussians.ellipsoids.render_depth(
            origin=self.origin + start_height * self.normal,
            projection=self.axes / np.array([[self.pixel_size], [self.pixel_size], [-1]]),
            shape=self.shape,
            surface_alpha=SURFACE_ALPHA,
        )

    def render_colors(self, gaussians: LocalGaussians) -> tuple[np.ndarray, np.ndarray]:
        """Return the colors [H, W, 3] from 0 to 1, not premultiplied, and alpha [H, W]."""
        (image,) = CpuRenderer(gaussians.to_scene()).render([self._make_view()])
        return image.colour / (255 * image.alpha.clip(min=0.01)[..., None]), image.alpha

    def compute_weights(self, gaussians: LocalGaussians, mask: np.ndarray) -> np.ndarray:
        """Return the blending weights [N] of `gaussians`, summed over the pixels of `mask`."""
        (lifted,) = CpuRenderer(gaussians.to_scene()).lift([self._make_view()], [mask[None]])
        weights = np.zeros(len(gaussians))
        weights[lifted.indices] = lifted.get_inside_weights(0)
        return weights

    def _make_view(self) -> View:
        downward, rightward, normal = self.axes
        camera = Camera(
            width=self.shape[1],
            height=self.shape[0],
            fx=CAMERA_DISTANCE / self.pixel_size,
            fy=CAMERA_DISTANCE / self.pixel_size,
            cx=0.5,
            cy=0.5,
            camera_to_world=make_pose(
                rotation=np.column_stack([rightward, downward, -normal]),
                position=self.origin + CAMERA_DISTANCE * normal,
            ),
        )
        return View(camera)
