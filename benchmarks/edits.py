"""Time each kind of edit until the renderer is ready, on one and on ten million Gaussians.

usage: python benchmarks/edits.py [--sizes 1M 10M]

The scenes are those of interfaces.py in a random order, which is the worst case for the caches.
The sizes take turns, and each figure is the median of `REPETITION_COUNT` repetitions. The first
move starts from the original scene, so it includes the search for the object's remnants.
"""

import argparse

import numpy as np
from interfaces import SIZES, generate_scene, time_call

from sago_ros import Objects, View
from sago_ros.interfaces import GaussianSelection

REPETITION_COUNT = 5
EDITS = {
    "first move": lambda objects: objects.move("mug", (0.1, 0, 0)),
    "rotate": lambda objects: objects.rotate("mug", 30),
    "duplicate": lambda objects: objects.duplicate("mug", "copy", (0, 0.2, 0)),
    "remove": lambda objects: objects.remove("copy"),
    "undo": lambda objects: objects.undo(),
}


def create_objects(size):
    """Return the objects of a shuffled scene with a kept mug, and a camera."""
    demo, scene = generate_scene(*SIZES[size])
    order = np.random.default_rng(0).permutation(len(scene))
    indices = np.flatnonzero(np.isin(order, np.flatnonzero(demo.object_names == "mug")))
    objects = Objects(scene[order], "cpu")
    del scene
    objects.keep(GaussianSelection(indices, indices, up=np.array([0.0, 0, 1])), "mug")
    return objects, demo.camera


def measure_edits(objects, camera):
    """Return the seconds of each edit and of a render before and after, and revert the edits."""
    unedited_history = objects.history
    seconds = {"render, unedited": time_call(objects.renderer.render, [View(camera)])}
    for name, edit in EDITS.items():
        seconds[name] = time_call(edit, objects) + time_call(lambda: objects.renderer)
    seconds["render, edited"] = time_call(objects.renderer.render, [View(camera)])
    objects.history = unedited_history
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=["1M", "10M"])
    sizes = parser.parse_args().sizes
    scenes = [create_objects(size) for size in sizes]
    repetitions = [[measure_edits(*each) for each in scenes] for _ in range(REPETITION_COUNT)]
    print(f"{'milliseconds':20}" + "".join(f"{size:>8}" for size in sizes) + "   ratio")
    for name in repetitions[0][0]:
        medians = np.median([[seconds[name] for seconds in row] for row in repetitions], axis=0)
        cells = "".join(f"{1e3 * median:8.1f}" for median in medians)
        print(f"{name:20}{cells}{medians[-1] / medians[0]:8.2f}")


if __name__ == "__main__":
    main()
