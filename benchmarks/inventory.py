"""Segment whole scenes with no prompt, and match the results to the labeled objects.

usage: python benchmarks/inventory.py OUTPUT_DIRECTORY SCENE_DIRECTORY... [--no-cameras]

By default there is one camera for each labeled object. For each scene, OUTPUT_DIRECTORY gets an
image with every result in its context and alone, from which the results that are no object can be
counted.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from cases import MIN_SUCCESS_IOU, compute_silhouette_iou, read_scene_cases
from PIL import Image

from sago_ros import Segmenter, View

MIN_FOUND_IOU = 0.5
TILE_SIDE = 112
COLUMN_COUNT = 7


def select_object_cases(cases):
    """Return the last case with a box prompt of each labeled object."""
    return list({id(case.truth): case for case in cases if case.style == "box"}.values())


def score_case(segmenter, case, results):
    """Return the silhouette IoU of the result whose Gaussians overlap the object's best."""
    overlaps = np.array([case.truth[result.indices].sum() for result in results])
    if not overlaps.any():
        return 0.0
    unions = [len(result.indices) for result in results] + case.truth.sum() - overlaps
    mask = case.drop_ambiguous(results[np.argmax(overlaps / unions)].mask)
    return compute_silhouette_iou(segmenter.renderer, segmenter.scene, case.truth, mask, case.up)


def draw_results(renderer, results):
    row_count = len(results) // COLUMN_COUNT + 1
    sheet = Image.new("RGB", (2 * TILE_SIDE * COLUMN_COUNT, TILE_SIDE * row_count))
    for index, result in enumerate(results):
        view = View(result.prompted.camera, result.indices, background=0.5)
        pair = np.hstack([result.prompted.picture, renderer.render([view])[0].colour])
        row, column = divmod(index, COLUMN_COUNT)
        tile = Image.fromarray(pair).resize((2 * TILE_SIDE, TILE_SIDE))
        sheet.paste(tile, (2 * TILE_SIDE * column, TILE_SIDE * row))
    return sheet


def measure_scene(directory, output_directory, use_cameras):
    """Print the times of one scene, and return the silhouette IoU of each labeled object."""
    scene, cases = read_scene_cases(directory)
    cases = select_object_cases(cases)
    segmenter = Segmenter(scene)
    start_time = time.perf_counter()
    start_cpu_time = time.process_time()
    results = segmenter.segment_scene([case.camera for case in cases] if use_cameras else None)
    print(
        f"{directory.name}: {len(results)} results in {time.perf_counter() - start_time:.1f} s, "
        f"{time.process_time() - start_cpu_time:.1f} s of CPU time"
    )
    draw_results(segmenter.renderer, results).save(output_directory / f"{directory.name}.png")
    ious = [score_case(segmenter, case, results) for case in cases]
    for case, iou in zip(cases, ious, strict=True):
        print(f"  {case.name:40}{100 * iou:6.1f}")
    return ious


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("scene_directories", type=Path, nargs="+")
    parser.add_argument("--no-cameras", action="store_true")
    arguments = parser.parse_args()
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    ious = np.concatenate(
        [
            measure_scene(directory, arguments.output_directory, not arguments.no_cameras)
            for directory in arguments.scene_directories
        ]
    )
    found_count = (ious >= MIN_FOUND_IOU).sum()
    print(f"of {len(ious)}: {found_count} found, {(ious >= MIN_SUCCESS_IOU).sum()} found well")
