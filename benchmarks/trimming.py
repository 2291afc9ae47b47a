"""The alpha outside SAM2's mask before and after trimming, in views that trimming does not use.

RESULTS is the output directory of ../shared/bench/run.py. Each object's first box prompt is used.
"""

import argparse
import hashlib
import time
from functools import cache
from pathlib import Path

import numpy as np
from cases import iterate_scenes
from removal import iterate_object_results

from sago_ros import Prompt, View
from sago_ros.assets.trim import trim_gaussians
from sago_ros.geometry.masks import compute_bounding_box
from sago_ros.geometry.orbit import Orbit
from sago_ros.interfaces import ViewRequest
from sago_ros.mff.interior import find_interior_indices
from sago_ros.render import GaussianSubset, make_renderer
from sago_ros.settings import Settings
from sago_ros.tracking import make_tracker
from sago_ros.utils.indices import union

COLUMNS = "case, % outside before and after, % lost inside net and gross, % color change, CPU s"
IMAGE_SIDE = 512
VIEW_ANGLES = (23, 17), (131, 38), (257, 27)  # yaw from the prompt's camera and pitch, in degrees


@cache
def load_tracker():
    return make_tracker(Settings(resolution=IMAGE_SIDE))


def predict_mask(camera, image, cache_directory):
    """Return SAM2's mask for a box around the opaque pixels of `image`."""
    path = cache_directory / f"{hashlib.sha256(image.colour).hexdigest()[:16]}.npz"
    if not path.exists():
        prompt = Prompt(box=compute_bounding_box(image.alpha > 0.5))
        request = ViewRequest(View(camera), (prompt,), use_memory=False)
        (prediction,) = load_tracker().predict_masks([request], [image.colour], previous=None)
        np.savez_compressed(path, mask=prediction.masks[0])
    return np.load(path)["mask"]


def build_references(gaussians, up, eye, cache_directory):
    """Return the view, the untrimmed image and SAM2's mask for each of `VIEW_ANGLES`."""
    subset = GaussianSubset.from_scene(gaussians, gaussians.sample_indices(10_000))
    center, radius = subset.compute_bounding_sphere()
    orbit = Orbit.from_eye(eye, center, up)
    background = float(subset.colors.mean() < 110)
    renderer = make_renderer(gaussians, "cpu")
    references = []
    for yaw, pitch in VIEW_ANGLES:
        camera = orbit.make_camera(center, 3.6 * radius, yaw, pitch, 42, IMAGE_SIDE)
        view = View(camera, background=background)
        (image,) = renderer.render([view])
        references.append((view, image, predict_mask(camera, image, cache_directory)))
    return references


def measure_case(renderer, scene, case, indices, cache_directory):
    """Return the values of `COLUMNS` for the object at `indices`, averaged over the views."""
    gaussians = scene[union(indices, find_interior_indices(renderer, indices, case.up))]
    references = build_references(gaussians, case.up, case.camera.position, cache_directory)
    start = time.process_time()
    trimmed = trim_gaussians(gaussians, case.up)
    duration = time.process_time() - start
    trimmed_renderer = make_renderer(trimmed, "cpu")
    rows = []
    for view, before, mask in references:
        (after,) = trimmed_renderer.render([view])
        losses = (before.alpha - after.alpha)[mask]
        fractions = [
            before.alpha[~mask].sum() / before.alpha.sum(),
            after.alpha[~mask].sum() / after.alpha.sum(),
            losses.sum() / before.alpha[mask].sum(),
            losses.clip(min=0).sum() / before.alpha[mask].sum(),
            np.abs(before.colour[mask].astype(float) - after.colour[mask]).mean() / 255,
        ]
        rows.append([*100 * np.array(fractions), duration])
    return np.mean(rows, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--cache", type=Path, default=Path("out/masks"), help="for SAM2's masks")
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    print(COLUMNS)
    rows = []
    for scene, cases in iterate_scenes(arguments.cases):
        renderer = make_renderer(scene, "cpu")
        for case, indices in iterate_object_results(cases, arguments.results):
            rows.append(measure_case(renderer, scene, case, indices, arguments.cache))
            print(case.name, *rows[-1].round(2))
    print("mean", *np.mean(rows, axis=0).round(2))


if __name__ == "__main__":
    main()
