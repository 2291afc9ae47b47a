"""The time of `locate_objects` with ten objects in view, and of the workspace functions."""

import statistics
import time
from dataclasses import replace

import numpy as np
from depth_sensor import capture_images, perturb_camera

from sago_ros import Objects
from sago_ros.interfaces import GaussianSelection
from sago_ros.registration import locate_objects
from sago_ros.scene.demo import build_demo, build_tabletop_objects
from sago_ros.workspace import compute_obstacle_boxes, find_put_down_poses, find_support_surfaces

COPY_POSITIONS = {"mug": (-0.05, -0.22, 0), "can": (-0.35, -0.12, 0), "ball": (0.45, 0.3, 0)}
REGION = (-0.8, -0.6, -0.2, 0.8, 0.6, 0.5)
REPEAT_COUNT = 3


def time_call(function, *arguments):
    """Return the result, and the median seconds after one call that loads the kernels."""
    seconds = []
    for _ in range(REPEAT_COUNT + 1):
        start = time.perf_counter()
        result = function(*arguments)
        seconds.append(time.perf_counter() - start)
    return result, statistics.median(seconds[1:])


def build_ten_objects():
    parts = build_tabletop_objects()
    parts += [
        replace(each, name=f"{each.name} 2", position=COPY_POSITIONS[each.name])
        for each in parts
        if each.name in COPY_POSITIONS
    ]
    demo = build_demo(parts)
    objects = Objects(demo.scene, "cpu")
    for name in filter(None, (each.name for each in parts)):
        indices = np.flatnonzero(demo.object_names == name)
        objects.keep(GaussianSelection(indices, indices, np.array([0.0, 0, 1])), name)
    return objects, demo.camera.fitted(1280)


def main():
    objects, camera = build_ten_objects()
    rng = np.random.default_rng(0)
    for moved_count in (0, 1, 3, 10):
        world = Objects(objects.original, "cpu")
        world.history = objects.history
        for name in list(objects)[:moved_count]:
            world.move(name, (0.05, 0.03, 0))
        depth, _ = capture_images(world.renderer, camera, rng)
        reported = perturb_camera(camera, np.linalg.norm(camera.position), rng)
        statuses, seconds = time_call(locate_objects, objects, reported, depth)
        print(
            f"locate_objects, {len(statuses.moved_poses)} of {moved_count} moves: {seconds:.3f} s"
        )
    for function, arguments in (
        (find_support_surfaces, ()),
        (find_put_down_poses, ("mug",)),
        (compute_obstacle_boxes, (REGION,)),
    ):
        print(f"{function.__name__}: {time_call(function, objects, *arguments)[1]:.3f} s")


if __name__ == "__main__":
    main()
