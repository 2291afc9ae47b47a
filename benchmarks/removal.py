"""What a removal leaves: the opacity of the footprint, remnants, and damage to neighbors.

RESULTS is the output directory of ../shared/bench/run.py. Each object's first box prompt is used.
A composite's labels give the true scene without the object, and so the image error as well.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from cases import iterate_scenes, make_orbit_cameras
from scipy.spatial import KDTree

from sago_ros import Objects, Scene, View
from sago_ros.geometry.masks import dilate
from sago_ros.geometry.orbit import Orbit
from sago_ros.geometry.region import ConvexRegion
from sago_ros.interfaces import GaussianSelection
from sago_ros.render import GaussianSubset, make_renderer
from sago_ros.scene.columns import COLOR, SH0, colors_to_harmonics

OPAQUE_ALPHA = 0.9
MIN_CLOSED_FRACTION = 0.97
SLAB_HEIGHTS = -0.3, 0.15  # from the object's bottom, in bounding radii like the next three
BASE_HEIGHT = 0.2  # of the part of the object whose outline from above is its footprint
HOLE_MARGIN = 0.04
SHADOW_WIDTH = 0.25
SHADOW_SHADING = 0.6  # at the edge of the hole
# These hang, or rest on other objects. They have no footprint on a plane.
UNSUPPORTED_NAMES = (
    "black_pad",
    "handle",
    "picture",
    "towel",
    "apple",
    "faucet",
    "fork",
    "hanging_bag",
)


def iterate_object_results(cases, results_directory):
    """Yield each object's first case with a box prompt and a result, and the result's indices."""
    seen = set()
    for case in cases:
        key = case.truth.argmax()
        if case.style == "box" and key not in seen:
            indices = np.flatnonzero(np.load(results_directory / f"{case.name}.npy"))
            if len(indices):
                seen.add(key)
                yield case, indices


class Footprint:
    """The labelled object's base, from above."""

    def __init__(self, scene, case):
        indices = np.flatnonzero(case.truth & scene.valid)
        center, self.radius = GaussianSubset.from_scene(scene, indices).compute_bounding_sphere()
        heights = (scene.means[indices] - center) @ case.up
        bottom = np.percentile(heights, 1)
        self.base_indices = indices[heights < bottom + BASE_HEIGHT * self.radius]
        orbit = Orbit.from_eye(center + 1, center, case.up)
        low, high = bottom + self.radius * np.array(SLAB_HEIGHTS)
        slab_center = center + case.up * (low + high) / 2
        half_sides = np.array([3 * self.radius, 3 * self.radius, (high - low) / 2])
        self.slab = ConvexRegion.from_cube(slab_center, half_sides, orbit.axes)
        self.camera = orbit.make_camera(slab_center, 25 * self.radius, 0, 90, 5.5, 128)

    def render_alpha(self, renderer, indices):
        return renderer.render([View(self.camera, indices)])[0].alpha


def remove_object(scene, indices, up, fill):
    """Return the `Objects` after the removal, the kept indices, and the removal's CPU time."""
    objects = Objects(scene)
    kept = objects.keep(GaussianSelection(indices, indices, up), "target")
    start = time.process_time()
    objects.remove("target", fill=fill)
    return objects, kept.indices, time.process_time() - start


def measure_capture(scene, renderer, case, indices, is_labelled):
    objects, kept_indices, duration = remove_object(scene, indices, case.up, fill=True)
    edited = objects.scene
    is_left = scene.valid.copy()
    is_left[kept_indices] = False
    is_hidden = np.zeros(len(scene), bool)
    is_hidden[edited.invalid_indices] = True
    areas = scene.opacities * np.square(scene.scales).sum(axis=1)
    values = {
        "left %": 100 * areas[case.truth & is_left].sum() / areas[case.truth].sum(),
        "left after %": 100 * areas[case.truth & ~is_hidden].sum() / areas[case.truth].sum(),
        "neighbor Gaussians": (is_labelled & ~case.truth & is_left & is_hidden).sum(),
        "CPU s": duration,
    }
    if not any(name in case.name for name in UNSUPPORTED_NAMES):
        footprint = Footprint(scene, case)
        mask = footprint.render_alpha(renderer, footprint.base_indices) > 0.5
        slab_indices = scene.find_indices_in(footprint.slab)
        before = footprint.render_alpha(renderer, slab_indices[is_left[slab_indices]])
        after = footprint.render_alpha(objects.renderer, edited.find_indices_in(footprint.slab))
        values["opaque %"] = 100 * (before[mask] > OPAQUE_ALPHA).mean()
        values["opaque after %"] = 100 * (after[mask] > OPAQUE_ALPHA).mean()
        values["closed"] = float(values["opaque after %"] >= 100 * MIN_CLOSED_FRACTION)
    return values


def simulate_capture(scene, case, is_labelled):
    """Return `scene` with a hole and a shadow under the object, since composites have neither."""
    footprint = Footprint(scene, case)
    indices = scene.find_indices_in(footprint.slab)
    indices = indices[~is_labelled[indices]]
    pixels = footprint.camera.project(scene.means[indices])[0]
    base_pixels = footprint.camera.project(scene.means[footprint.base_indices])[0]
    distances = KDTree(base_pixels).query(pixels)[0] * 25 / footprint.camera.fx
    shading = np.interp(distances, (HOLE_MARGIN, SHADOW_WIDTH), (SHADOW_SHADING, 1))
    table = scene.table.copy()
    for name in COLOR:
        table[name][indices] = colors_to_harmonics((0.5 + SH0 * table[name][indices]) * shading)
    table["opacity"][indices[distances < HOLE_MARGIN]] = -np.inf
    return Scene(table, scene.comments)


def measure_composite(scene, renderer, case, indices, is_labelled):
    """Return the mean absolute errors of 255, in and around the object's silhouettes."""
    cameras = [each.fitted(160) for each in make_orbit_cameras(scene, case.truth, case.up, 4)]

    def render_images(renderer, mask=None):
        selected = None if mask is None else np.flatnonzero(mask)
        return renderer.render([View(camera, selected) for camera in cameras])

    masks = [dilate(image.alpha > 0.5, 8) for image in render_images(renderer, case.truth)]
    expected = np.array([image.colour for image in render_images(renderer, ~case.truth)], float)

    def compute_error(images):
        return np.abs(expected - [image.colour for image in images])[np.array(masks)].mean()

    values = {}
    capture = simulate_capture(scene, case, is_labelled)
    for name, source in (("intact", scene), ("with hole", capture)):
        objects, kept_indices, _ = remove_object(source, indices, case.up, fill=True)
        values[f"{name}, filled"] = compute_error(render_images(objects.renderer))
        objects.undo()
        is_left = ~np.isin(np.arange(len(scene)), kept_indices)
        values[f"{name}, hidden"] = compute_error(render_images(objects.renderer, is_left))
    return values


def print_values(name, values):
    print(name, *(f"{key} {value:.2f};" for key, value in values.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", type=Path)
    parser.add_argument("results", type=Path)
    arguments = parser.parse_args()
    rows = []
    for scene, cases in iterate_scenes(arguments.cases):
        renderer = make_renderer(scene, "cpu")
        is_labelled = np.any([case.truth for case in cases], axis=0)
        for case, indices in iterate_object_results(cases, arguments.results):
            measure_case = measure_composite if case.ambiguous is None else measure_capture
            rows.append(measure_case(scene, renderer, case, indices, is_labelled))
            print_values(case.name, rows[-1])
    keys = dict.fromkeys(key for row in rows for key in row)
    print_values("mean", {key: np.mean([row[key] for row in rows if key in row]) for key in keys})


if __name__ == "__main__":
    main()
