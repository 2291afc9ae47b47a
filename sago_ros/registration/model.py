"""A kept object, rendered alone at a hypothetical pose."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sago_ros.assets.ellipsoids import sample_evenly
from sago_ros.geometry.camera import Camera, make_pose, orthonormalize
from sago_ros.geometry.percentiles import compute_percentiles
from sago_ros.objects import Objects
from sago_ros.render import LocalRenderer, make_renderer
from sago_ros.render.view import RenderedImage, View
from sago_ros.scene import Scene

MAX_COARSE_GAUSSIANS = 20_000  # more are subsampled in a render that is not precise
MAX_ADDED_SCALE = 0.01  # of the object's size, by which a Gaussian of that sample is enlarged
MAX_OUTLINE_POINTS = 500
WINDOW_SIDE = 64  # pixels; a larger window is subsampled
WINDOW_MARGIN = 0.12  # of the object's extent in the image
MIN_WINDOW_MARGIN = 5  # pixels
MIN_DEPTH = 0.05  # of the object's size


@dataclass(frozen=True, eq=False)
class Window:
    """Every `stride`-th pixel of a rectangle in the live image."""

    live_camera: Camera
    box: tuple[int, int, int, int]  # x0, y0, x1, y1
    stride: int
    visible_fraction: float  # of the object's centers that are in the live image

    @property
    def pixels(self) -> tuple[slice, slice]:
        x0, y0, x1, y1 = self.box
        return slice(y0, y1, self.stride), slice(x0, x1, self.stride)

    @cached_property
    def camera(self) -> Camera:
        x0, y0, x1, y1 = self.box
        live = self.live_camera
        return Camera(
            width=len(range(x0, x1, self.stride)),
            height=len(range(y0, y1, self.stride)),
            fx=live.fx / self.stride,
            fy=live.fy / self.stride,
            cx=(live.cx - x0 - 0.5) / self.stride + 0.5,
            cy=(live.cy - y0 - 0.5) / self.stride + 0.5,
            camera_to_world=live.camera_to_world,
        )


@dataclass(frozen=True, eq=False)
class ObjectModel:
    """A hypothesis is a `motion` [4, 4]: a rigid transform of the object within its `frame`."""

    scene: Scene
    renderer: LocalRenderer
    indices: np.ndarray
    frame: np.ndarray  # [4, 4] to the scene; its origin is the center, and z the support's normal
    points: np.ndarray  # [P, 3], a sample of the centers without outliers, in `frame`
    size: float  # the longest side of the bounding box

    @classmethod
    def from_object(cls, objects: Objects, name: str) -> ObjectModel:
        kept = objects[name]
        up = kept.up if kept.support is None else kept.support[:3]
        front = orthonormalize(up, kept.pose[:3, 0])
        rotation = np.column_stack([front, np.cross(up, front), up])
        sample = sample_evenly(kept.indices, MAX_OUTLINE_POINTS)
        points = objects.scene.gather_column("means", sample).astype(float) @ rotation
        low, high = compute_percentiles(points, 0.5, 99.5)
        center = (low + high) / 2
        typical_scale = np.median(objects.scene.gather_column("scales", sample).max(axis=1))
        return cls(
            scene=objects.scene,
            renderer=objects.renderer,
            indices=kept.indices,
            frame=make_pose(rotation, rotation @ center),
            points=points.clip(low, high) - center,
            size=float((high - low).max() + 2 * typical_scale),
        )

    def get_transform_to(self, camera: Camera, motion: np.ndarray) -> np.ndarray:
        """Return the transform [4, 4] from the moved object's frame to the optical frame."""
        return np.linalg.solve(camera.camera_to_world, self.frame @ motion)

    def move_pose(self, pose: np.ndarray, motion: np.ndarray) -> np.ndarray:
        """Return where `motion` takes a `pose` [4, 4] in the scene."""
        return self.frame @ motion @ np.linalg.solve(self.frame, pose)

    def measure_displacement(self, motion: np.ndarray) -> float:
        """Return the RMS distance by which `motion` moves the object's points, in sizes."""
        offsets = self.points @ motion[:3, :3].T + motion[:3, 3] - self.points
        return float(np.linalg.norm(offsets) / len(offsets) ** 0.5) / self.size

    def find_window(self, camera: Camera, motion: np.ndarray) -> Window | None:
        """Return the pixels around the moved object, or None if it is out of view."""
        pose = self.frame @ motion
        pixels, depths = camera.project(self.points @ pose[:3, :3].T + pose[:3, 3])
        image_size = np.array([camera.width, camera.height])
        is_visible = (depths > MIN_DEPTH * self.size) & ((pixels > 0) & (pixels < image_size)).all(
            1
        )
        if not is_visible.any():
            return None
        low = pixels[is_visible].min(axis=0)
        high = pixels[is_visible].max(axis=0)
        margin = max(MIN_WINDOW_MARGIN, WINDOW_MARGIN * (high - low).max())
        low = (low - margin).clip(min=0).astype(int)
        high = np.minimum(high + margin + 1, image_size).astype(int)
        stride = max(1, round(np.prod(high - low) ** 0.5 / WINDOW_SIDE))
        if (high - low).min() < 3 * stride:
            return None
        x0, y0, x1, y1 = np.append(low, high).tolist()
        return Window(camera, (x0, y0, x1, y1), stride, float(is_visible.mean()))

    def render_moved(self, window: Window, motion: np.ndarray, is_precise: bool) -> RenderedImage:
        """Render the object alone after `motion`, by the inverse motion of the camera.

        A renderer widens each Gaussian by half a pixel, which biases the depth of a coarse image.
        With `is_precise`, the image is rendered at the live resolution and then subsampled.
        """
        camera = window.live_camera.cropped(window.box) if is_precise else window.camera
        pose = self.move_pose(camera.camera_to_world, np.linalg.inv(motion))
        camera = replace(camera, camera_to_world=pose)
        if is_precise:
            image = self.renderer.render([View(camera, self.indices)])[0]
        else:
            image = self.render_coarse([camera])[0]
        stride = window.stride if is_precise else 1
        return RenderedImage(
            colour=image.colour[::stride, ::stride],
            alpha=image.alpha[::stride, ::stride],
            depth=image.depth[::stride, ::stride],
        )

    def render_coarse(self, cameras: Sequence[Camera]) -> Sequence[RenderedImage]:
        """Render the object alone, with at most `MAX_COARSE_GAUSSIANS` Gaussians."""
        if len(self.indices) > MAX_COARSE_GAUSSIANS:
            return self._sample_renderer.render([View(camera) for camera in cameras])
        return self.renderer.render([View(camera, self.indices) for camera in cameras])

    @cached_property
    def _sample_renderer(self) -> LocalRenderer:
        """The renderer of a sample of the Gaussians, enlarged so that the surface stays opaque."""
        sample = self.scene[sample_evenly(self.indices, MAX_COARSE_GAUSSIANS)]
        factor = (len(self.indices) / len(sample)) ** 0.5
        scales = np.minimum(factor * sample.scales, sample.scales + MAX_ADDED_SCALE * self.size)
        enlarged = Scene.from_arrays(
            sample.means, scales, sample.wxyz, sample.opacities, sample.harmonics
        )
        return make_renderer(Scene(enlarged.table, self.scene.comments), "cpu")
