"""Obstacles from the depth that the map does not explain."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from sago_ros.geometry.box import Box
from sago_ros.geometry.camera import make_pose, orthonormalize
from sago_ros.registration.images import DepthImage, dilate_image, erode_image

MIN_PIXEL_COUNT = 12  # of an obstacle, without its border
MAX_DEPTH_STEP = 0.08  # of the depth, among 3 x 3 pixels of one surface
MAX_POINT_COUNT = 2048  # of an obstacle


@dataclass(frozen=True, eq=False)
class Obstacle:
    """A connected, measured surface that is not in the map.

    Attributes:
        box: The bounding box of the visible surface, with z up. What is behind it is unknown.
        points: [P, 3] samples of the surface in the scene's coordinates, at most 2,048.
    """

    box: Box
    points: np.ndarray


def find_obstacles(live: DepthImage, is_unexplained: np.ndarray, up: np.ndarray) -> list[Obstacle]:
    """Group the pixels `is_unexplained` [H, W] of `live` into obstacles, largest first."""
    if not is_unexplained.any():
        return []
    nearest = erode_image(np.where(is_unexplained, live.depth, np.inf))
    farthest = dilate_image(np.where(is_unexplained, live.depth, 0))
    is_smooth = is_unexplained & (farthest - nearest < MAX_DEPTH_STEP * farthest)
    labels, _ = ndimage.label(is_smooth)
    # A component without an interior pixel is the border of a surface that the map has.
    interior_counts = np.bincount(labels[erode_image(is_unexplained)], minlength=labels.max() + 1)
    windows = ndimage.find_objects(labels)
    obstacles = []
    for label in np.argsort(-interior_counts[1:], kind="stable") + 1:
        if interior_counts[label] < MIN_PIXEL_COUNT:
            break
        rows, columns = windows[label - 1]
        camera = live.camera.cropped((columns.start, rows.start, columns.stop, rows.stop))
        depth = live.depth[rows, columns]
        mask = labels[rows, columns] == label
        points = camera.back_project_depth(depth, mask)
        box = _fit_box(points, up, padding=float(depth[mask].mean()) / camera.fx)
        obstacles.append(Obstacle(box, points[:: len(points) // MAX_POINT_COUNT + 1]))
    return obstacles


def _fit_box(points: np.ndarray, up: np.ndarray, padding: float) -> Box:
    center = points.mean(axis=0)
    offsets = points - center
    horizontal = offsets - np.outer(offsets @ up, up)
    front = orthonormalize(up, np.linalg.eigh(horizontal.T @ horizontal)[1][:, 2])
    rotation = np.column_stack([front, np.cross(up, front), up])
    coordinates = rotation.T @ offsets.T
    low = coordinates.min(axis=1)
    high = coordinates.max(axis=1)
    return Box(make_pose(rotation, center + rotation @ (low + high) / 2), high - low + 2 * padding)
