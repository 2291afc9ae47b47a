"""A simulated depth camera: a render of the scene with noise, dropouts and an occluder."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from sago_ros import View
from sago_ros.geometry.camera import make_pose, normalize

NOISE = 0.003  # of the depth
DROPOUT_FRACTION = 0.1
COLOR_NOISE = 4.0  # of 255
EXPOSURE_RANGE = (0.8, 1.2)
OCCLUDED_FRACTION = 0.2  # of the target's pixels
OCCLUDER_DEPTH = 0.7  # of the target's nearest depth
ROTATION_ERROR_DEGREES = 0.5
POSITION_ERROR = 0.01  # of the distance to the target


def capture_images(renderer, camera, rng, target_points=None):
    """Return the depth and the color. A bar like an arm covers one side of `target_points`."""
    image = renderer.render([View(camera)])[0]
    depth = np.where(image.alpha > 0.5, image.depth, 0)
    color = image.colour * rng.uniform(*EXPOSURE_RANGE)
    if target_points is not None:
        pixels, depths = camera.project(target_points)
        angle = rng.uniform(0, 2 * np.pi)
        axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        across, along = axes @ pixels.T
        edge = np.quantile(across, OCCLUDED_FRACTION)
        width = np.ptp(np.percentile(pixels, (1, 99), axis=0), axis=0).max()
        x, y = np.tensordot(axes, np.indices(depth.shape)[::-1] + 0.5, 1)
        is_covered = (x < edge) & (x > edge - width / 2) & (y < np.median(along) + width)
        occluder_depth = OCCLUDER_DEPTH * np.percentile(depths, 1)
        is_covered &= (depth == 0) | (depth > occluder_depth)
        depth[is_covered] = occluder_depth
        color[is_covered] = (200, 150, 130)
    depth *= 1 + NOISE * rng.standard_normal(depth.shape, np.float32)
    depth[rng.random(depth.shape) < DROPOUT_FRACTION] = 0
    color += COLOR_NOISE * rng.standard_normal(color.shape, np.float32)
    return depth, color.clip(0, 255).astype(np.uint8)


def make_random_rotation(degrees, rng):
    return Rotation.from_rotvec(np.radians(degrees) * normalize(rng.normal(size=3))).as_matrix()


def perturb_camera(camera, distance, rng):
    """Return the camera as a robot with a calibration error reports it."""
    rotation = make_random_rotation(ROTATION_ERROR_DEGREES, rng)
    error = make_pose(rotation, POSITION_ERROR * distance * normalize(rng.normal(size=3)))
    return replace(camera, camera_to_world=camera.camera_to_world @ error)
