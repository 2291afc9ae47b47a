"""Vertex colors, blended from renders of the object's Gaussians."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from sago_ros.assets.mesh import Mesh
from sago_ros.geometry.orbit import Orbit
from sago_ros.render import View
from sago_ros.render.cpu.renderer import CpuRenderer
from sago_ros.scene import Scene

VIEW_RINGS = ((12, 6), (50, 4), (88, 1), (-50, 3))  # pitch in degrees, and view count
IMAGE_SIDE = 256  # in pixels
CAMERA_DISTANCE = 4.0  # in bounding radii
FOV_DEGREES = 30
OCCLUSION_DEPTH = 0.05  # in bounding radii behind the rendered depth; it halves a view's weight
FROM_BELOW_WEIGHT = 0.05  # a capture has few views from below, so colors are unreliable there
MIN_FACING_WEIGHT = 1e-3  # of a view that a vertex does not face


def compute_vertex_colors(mesh: Mesh, gaussians: Scene, pose: np.ndarray) -> np.ndarray:
    """Return uint8 RGB [V, 3] for `mesh`. The z axis of the rigid `pose` [4, 4] is up."""
    center = (mesh.vertices.min(axis=0) + mesh.vertices.max(axis=0)) / 2
    radius = np.linalg.norm(mesh.vertices - center, axis=1).max()
    normals = mesh.compute_vertex_normals()
    orbit = Orbit(up=pose[:3, 2], front=pose[:3, 0])
    renderer = CpuRenderer(gaussians)
    sums = np.zeros((len(mesh.vertices), 4))  # of premultiplied RGB, and of alpha
    for pitch, count in VIEW_RINGS:
        for yaw in np.arange(count) * 360 / count:
            camera = orbit.make_camera(
                center, CAMERA_DISTANCE * radius, yaw, pitch, FOV_DEGREES, IMAGE_SIDE
            )
            (image,) = renderer.render([View(camera)])
            pixels, depths = camera.project(mesh.vertices)
            channels = *image.colour.transpose(2, 0, 1), image.alpha, image.alpha * image.depth
            samples = np.column_stack(
                [
                    ndimage.map_coordinates(channel, pixels.T[::-1] - 0.5, float, order=1)
                    for channel in channels
                ]
            )
            occlusions = (depths - samples[:, 4] / (samples[:, 3] + 1e-9)).clip(min=0)
            weights = (normals @ orbit.get_direction(yaw, pitch)).clip(min=0) ** 3
            weights = (weights + MIN_FACING_WEIGHT) * (FROM_BELOW_WEIGHT if pitch < 0 else 1)
            weights /= 1 + (occlusions / (OCCLUSION_DEPTH * radius)) ** 4
            sums += weights[:, None] * samples[:, :4]
    sums += 1e-9 * sums.mean(axis=0)  # a vertex that no view colors gets the mean color
    return (sums[:, :3] / sums[:, 3:].clip(min=1e-30)).round().clip(0, 255).astype(np.uint8)
