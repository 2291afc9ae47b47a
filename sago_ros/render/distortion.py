"""Lens distortion, applied to the pinhole images that the renderers produce."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from sago_ros.geometry.camera import Camera
from sago_ros.geometry.warp import warp_image
from sago_ros.render.view import RenderedImage, View


def render_with_distortion(
    render_pinholes: Callable[[Sequence[View]], Sequence[RenderedImage]], views: Sequence[View]
) -> list[RenderedImage]:
    """Render `views` with any camera model, and apply `View.color_only`."""
    pinhole_views = [replace(view, camera=view.camera.to_pinhole()) for view in views]
    pinhole_images = render_pinholes(pinhole_views)
    empty = np.empty((0, 0), np.float32)
    images = []
    for view, pinhole_view, image in zip(views, pinhole_views, pinhole_images, strict=True):
        if view.camera.lens:
            image = _distort_image(image, pinhole_view.camera, view.camera)
        if view.color_only:
            image = replace(image, alpha=empty, depth=empty)
        images.append(image)
    return images


def _distort_image(image: RenderedImage, pinhole: Camera, camera: Camera) -> RenderedImage:
    """Resample `image` from `pinhole` to `camera`. This overwrites `image.depth`."""
    is_covered = image.alpha > 0
    points = pinhole.back_project_depth(image.depth, is_covered)
    image.depth[is_covered] = camera.project(points)[1]
    return RenderedImage(
        colour=warp_image(image.colour, pinhole, camera, smooth=True),
        alpha=warp_image(image.alpha, pinhole, camera, smooth=True),
        depth=warp_image(image.depth, pinhole, camera),  # not interpolated across edges
    )
