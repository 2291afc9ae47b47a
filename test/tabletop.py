"""A small tabletop with kept objects, and a simulated depth camera."""

from dataclasses import replace
from functools import cache

import numpy as np
from helpers import make_selection
from scipy.spatial.transform import Rotation

from sago_ros import Objects, View
from sago_ros.scene.demo import build_demo, build_tabletop_objects

NAMES = ("mug", "ball", "carton", "bottle", "can", "book")


@cache
def build_tabletop():
    """The demo with coarser Gaussians. Its table is 1.3 m by 0.9 m, at z = 0."""
    parts = [each for each in build_tabletop_objects() if each.name in ("", *NAMES)]
    demo = build_demo([replace(each, spacing=1.7 * each.spacing) for each in parts])
    return replace(demo, camera=demo.camera.resized(400, 250))


def keep_objects(names=NAMES, scene=None):
    demo = build_tabletop()
    objects = Objects(demo.scene if scene is None else scene, "cpu")
    for name in names:
        objects.keep(make_selection(demo.object_names == name), name)
    return objects


def move_object(objects, name, offset, yaw_degrees=0.0):
    pose = objects.get_pose(name)
    pose[:3, :3] = Rotation.from_euler("z", yaw_degrees, degrees=True).as_matrix() @ pose[:3, :3]
    pose[:3, 3] += offset
    objects.set_pose(name, pose)


def capture_images(objects, camera, seed=0):
    """Return the depth with 0.3% noise and 10% dropouts, and the color."""
    rng = np.random.default_rng(seed)
    image = objects.renderer.render([View(camera)])[0]
    depth = image.depth * rng.normal(1, 0.003, image.depth.shape)
    return depth * (image.alpha > 0.5) * (rng.random(depth.shape) > 0.1), image.colour
