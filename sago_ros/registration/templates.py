"""Sparse views of an object from all sides, for the search over positions and yaws."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from sago_ros.geometry.camera import Camera
from sago_ros.registration.images import MIN_SURFACE_ALPHA, dilate_image
from sago_ros.registration.model import ObjectModel

VIEW_COUNT = 12
IMAGE_SIDE = 48  # pixels
IMAGE_MARGIN = 1.25  # around the bounding sphere
SURFACE_POINT_COUNT = 160
BORDER_POINT_COUNT = 48
MIN_DISTANCE = 2.0  # of the cameras, in object sizes
MIN_PIXEL_COUNT = 4


class Templates(NamedTuple):
    """View k is from the azimuth 2 pi k / K in the model's frame. Lengths are in object sizes."""

    points: np.ndarray  # [K, P, 3] on the visible surface, by ascending z
    alphas: np.ndarray  # [K, P]; 0 if the view shows nothing
    colors: np.ndarray  # [K, P, 3]
    border_points: np.ndarray  # [K, B, 3] just outside the silhouette, at the depth of its edge


def render_templates(model: ObjectModel, eye: np.ndarray) -> Templates:
    """Render `model` around its z axis, at the pitch and distance of `eye` [3] in its frame."""
    distance = max(float(np.linalg.norm(eye)), MIN_DISTANCE * model.size)
    pitch = np.arctan2(eye[2], np.hypot(*eye[:2]))
    radius = max(float(np.linalg.norm(model.points, axis=1).max()), model.size / 2)
    fov = np.degrees(2 * np.arctan(IMAGE_MARGIN * radius / distance))
    cameras = [
        Camera.from_look_at(
            eye=distance
            * np.append(np.cos(pitch) * np.array([np.cos(a), np.sin(a)]), np.sin(pitch)),
            target=(0, 0, 0),
            up=(0, 0, 1),
            fov_degrees=fov,
            width=IMAGE_SIDE,
            height=IMAGE_SIDE,
        )
        for a in np.arange(VIEW_COUNT) * 2 * np.pi / VIEW_COUNT
    ]
    images = model.render_coarse(
        [replace(each, camera_to_world=model.frame @ each.camera_to_world) for each in cameras]
    )
    templates = Templates(
        points=np.zeros((VIEW_COUNT, SURFACE_POINT_COUNT, 3)),
        alphas=np.zeros((VIEW_COUNT, SURFACE_POINT_COUNT)),
        colors=np.zeros((VIEW_COUNT, SURFACE_POINT_COUNT, 3)),
        border_points=np.zeros((VIEW_COUNT, BORDER_POINT_COUNT, 3)),
    )
    for index, (camera, image) in enumerate(zip(cameras, images, strict=True)):
        mask = image.alpha > MIN_SURFACE_ALPHA
        border = dilate_image(mask, 2) & ~dilate_image(mask)
        if np.count_nonzero(mask) < MIN_PIXEL_COUNT or not border.any():
            continue
        pixels = _sample_pixels(mask, SURFACE_POINT_COUNT)
        points = camera.back_project(pixels[:, ::-1] + 0.5, image.depth[tuple(pixels.T)])
        order = points[:, 2].argsort()
        rows, columns = pixels[order].T
        templates.points[index] = points[order] / model.size
        templates.alphas[index] = image.alpha[rows, columns]
        templates.colors[index] = image.colour[rows, columns] / image.alpha[rows, columns, None]

        nearest = ndimage.distance_transform_edt(~mask, return_distances=False, return_indices=True)
        pixels = _sample_pixels(border, BORDER_POINT_COUNT)
        depths = image.depth[tuple(nearest[:, pixels[:, 0], pixels[:, 1]])]
        points = camera.back_project(pixels[:, ::-1] + 0.5, depths)
        templates.border_points[index] = points / model.size
    return templates


def _sample_pixels(mask: np.ndarray, count: int) -> np.ndarray:
    """Return the rows and columns [count, 2] of pixels in `mask`, repeated if there are fewer."""
    pixels = np.argwhere(mask)
    return pixels[np.linspace(0, len(pixels) - 1, count).astype(int)]
