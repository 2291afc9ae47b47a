"""Time the CPU renderer against the benchmark's reference, on the benchmark's own views.

usage: python benchmarks/renderer.py BENCH CASES
"""

import argparse
import json
import sys
import timeit
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sago_ros.geometry.camera import Camera
from sago_ros.io import load_scene
from sago_ros.render.cpu.renderer import CpuRenderer
from sago_ros.render.view import View

# Rendering this evicts the previous view from the renderer's cache.
EMPTY_VIEW = View(Camera.from_look_at((0, 0, 0), (1, 0, 0), (0, 0, 1)), indices=np.empty(0, int))


class Measurement(NamedTuple):
    reference_seconds: float
    renderer_seconds: float
    color_error: float
    alpha_error: float


def measure_view(render_reference, renderer, camera):
    """Return the minimum times of two runs, and the mean absolute errors."""
    color, alpha, _ = render_reference(camera)
    (image,) = renderer.render([View(camera)])
    reference_times = timeit.repeat(lambda: render_reference(camera), repeat=2, number=1)
    renderer_times = timeit.repeat(
        lambda: renderer.render([View(camera)]),
        setup=lambda: renderer.render([EMPTY_VIEW]),
        repeat=2,
        number=1,
    )
    return Measurement(
        reference_seconds=min(reference_times),
        renderer_seconds=min(renderer_times),
        color_error=np.abs(image.colour / 255 - color.clip(0, 1)).mean(),
        alpha_error=np.abs(image.alpha - alpha).mean(),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bench", type=Path, help="the directory that contains reference.py")
    parser.add_argument("cases", type=Path, help="the output directory of build.py")
    args = parser.parse_args()
    sys.path.insert(0, str(args.bench))
    import reference

    print("scene        reference ms   ours ms   ratio   lowest    color error   alpha error")
    for cases_path in sorted(args.cases.glob("*/cases.json")):
        scene_path = cases_path.with_name("scene.ply")
        render_reference = partial(reference.render, reference.Gaussians.read_ply(scene_path))
        renderer = CpuRenderer(load_scene(scene_path))
        measurements = [
            measure_view(render_reference, renderer, Camera(**case["camera"]))
            for case in json.loads(cases_path.read_text())["cases"]
        ]
        mean = Measurement._make(np.mean(measurements, axis=0))
        min_ratio = min(each.reference_seconds / each.renderer_seconds for each in measurements)
        print(
            f"{cases_path.parent.name:12}{mean.reference_seconds * 1e3:13.0f}"
            f"{mean.renderer_seconds * 1e3:10.0f}"
            f"{mean.reference_seconds / mean.renderer_seconds:8.1f}{min_ratio:9.1f}"
            f"{mean.color_error:15.1e}{mean.alpha_error:14.1e}"
        )


if __name__ == "__main__":
    main()
