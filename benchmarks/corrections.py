"""Correct each failed case with simulated clicks, and score it after each.

usage: python benchmarks/corrections.py CASES... [--weights DIRECTORY] [--scores SCORE.JSON]

Each click is at the center of the largest error region in the prompt view and six other views.
With the benchmark's score.json, only the cases that failed there are run.
"""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np
from cases import MIN_SUCCESS_IOU, make_orbit_cameras, make_scorer
from held_out import create_parser, load_segmenter, map_scenes
from scipy import ndimage

from sago_ros import Prompt, SagoError
from sago_ros.objects.export import render_mask

CLICK_COUNT = 2


def choose_click(segmenter, case, result):
    """Return a camera and a prompt, or None if no view shows an error."""
    orbit_cameras = make_orbit_cameras(segmenter.scene, case.truth, case.up, 6)
    errors_by_field = {
        "points": case.truth & ~result.mask,
        "negative_points": case.drop_ambiguous(result.mask) & ~case.truth,
    }
    max_distance = 0
    best_click = None
    for camera in (case.camera.fitted(480), *orbit_cameras):
        for field, errors in errors_by_field.items():
            error_mask = render_mask(segmenter.renderer, camera, np.flatnonzero(errors))
            distances = ndimage.distance_transform_edt(np.pad(error_mask, 1))
            if distances.max() > max_distance:
                max_distance = distances.max()
                y, x = np.unravel_index(distances.argmax(), distances.shape)
                best_click = camera, Prompt(**{field: [(x - 0.5, y - 0.5)]})
    return best_click


def correct_scene(directory, arguments):
    """Return the IoUs of each failed case, before and after each click."""
    segmenter, cases = load_segmenter(directory, arguments)
    if arguments.scores:
        records = json.loads(arguments.scores.read_text())
        failed_names = {record["name"] for record in records if record["alone"] < MIN_SUCCESS_IOU}
        cases = [case for case in cases if case.name in failed_names]
    ious_by_case = []
    for case in cases:
        try:
            result = segmenter.segment(case.camera, case.prompt)
        except SagoError:
            continue
        score_mask = make_scorer(segmenter.renderer, segmenter.scene, case.truth, case.up)
        ious = [score_mask(case.drop_ambiguous(result.mask))]
        if ious[0] >= MIN_SUCCESS_IOU:
            continue
        signs = ""
        for _ in range(CLICK_COUNT):
            if click := choose_click(segmenter, case, result):
                camera, prompt = click
                signs += "+" if prompt.points else "-"
                with suppress(SagoError):
                    result = segmenter.segment(camera, prompt, refines=result)
            ious.append(score_mask(case.drop_ambiguous(result.mask)))
        ious_by_case.append(ious)
        print(f"{case.name:42}{signs:3}", *(f"{100 * iou:6.1f}" for iou in ious), flush=True)
    return ious_by_case


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--scores", type=Path, help="the benchmark's score.json")
    arguments = parser.parse_args()
    scene_results = map_scenes(correct_scene, arguments.cases, arguments)
    ious_by_case = [ious for scene_result in scene_results for ious in scene_result]
    print("clicks    IoU  failed")
    for click_count, ious in enumerate(np.transpose(ious_by_case)):
        print(f"{click_count:6}{100 * ious.mean():7.1f}{(ious < MIN_SUCCESS_IOU).sum():8}")


if __name__ == "__main__":
    main()
