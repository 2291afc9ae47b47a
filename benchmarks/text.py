"""Time text prompts in a view, or measure the search of a whole scene by text.

usage: python benchmarks/text.py time CASE_DIRECTORY [--count N]
       python benchmarks/text.py search CASE_DIRECTORY... [--labels]

The texts are the model-labelled names in a capture's cases.json. The accuracy of text in a view is
measured by the shared benchmark's `run.py --mode text`.
"""

import argparse
import itertools
import json
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
from cases import compute_silhouette_iou, read_scene_cases

from sago_ros import Prompt, Segmenter
from sago_ros.errors import NotFoundError
from sago_ros.interfaces import GaussianSelection
from sago_ros.inventory import InventoryRequest

ABSENT_TEXTS = ("giraffe", "motorcycle", "traffic cone", "violin", "pineapple", "skateboard")
MIN_CORRECT_IOU = 0.5


def read_text_cases(directory):
    """Return the scene, and one (text, box case) for each object. The text may be None."""
    scene, cases = read_scene_cases(directory)
    entries = json.loads((directory / "cases.json").read_text())["cases"]
    by_object = {
        entry["object"]: (entry.get("text"), case)
        for entry, case in zip(entries, cases, strict=True)
        if case.style == "box"
    }
    return scene, list(by_object.values())


def time_call(function, *arguments):
    start_time = time.perf_counter()
    with suppress(NotFoundError):
        function(*arguments)
    return time.perf_counter() - start_time


def time_views(directory, count):
    """Further text names another object in the same view, so its crops are new as well."""
    scene, cases = read_text_cases(directory)
    named_cases = [(text, case) for text, case in cases if text]
    segmenter = Segmenter(scene)
    load_seconds = time_call(segmenter.segment, named_cases[-1][1].camera, Prompt(text="object"))
    print(f"first text, with the loading of both models: {load_seconds:.2f} s")
    seconds = defaultdict(list)
    for text, case in named_cases[:count]:
        prompts = {
            "text in a new view": Prompt(text=text),
            "the same text again": Prompt(text=text),
            "box": case.prompt,
        }
        if other_text := find_other_visible_text(scene, case, named_cases):
            prompts["further text"] = Prompt(text=other_text)
        for name, prompt in prompts.items():
            seconds[name].append(time_call(segmenter.segment, case.camera, prompt))
    for name, values in seconds.items():
        print(f"{name}: median {np.median(values):.2f} s of {len(values)}")


def find_other_visible_text(scene, case, named_cases):
    """Return the text of another object whose center is in the frustum of `case`, or None."""
    size = (case.camera.width, case.camera.height)
    for text, other in named_cases:
        pixels, depths = case.camera.project(scene.means[other.truth].mean(axis=0, keepdims=True))
        if other is not case and depths[0] > 0 and ((pixels > 0) & (pixels < size)).all():
            return text
    return None


def keep_labelled_objects(segmenter, cases):
    """Make the labelled objects the only ones to search, under names that match no text."""
    for index, (_, case) in enumerate(cases):
        indices = np.flatnonzero(case.truth)
        selection = GaussianSelection(indices, prompted_indices=indices[:0], up=case.up)
        segmenter.objects.keep(selection, f"label {index}", take_overlaps=True)
    scene = segmenter.scene
    request = InventoryRequest(len(scene), scene.planes, None, segmenter.settings.resolution)
    segmenter._search.add_results([], request)


def find_best_match(segmenter, text):
    with suppress(NotFoundError):
        return segmenter.find_objects(text)[0]
    return None


def measure_search(directory, use_labels):
    """Return the number of texts with each outcome."""
    scene, cases = read_text_cases(directory)
    segmenter = Segmenter(scene)
    if use_labels:
        keep_labelled_objects(segmenter, cases)
    first_seconds = time_call(segmenter.find_objects, "object")
    seconds = []
    outcomes = Counter()
    absent_cases = zip(ABSENT_TEXTS, itertools.repeat(None))
    for text, case in itertools.chain(filter(lambda each: each[0], cases), absent_cases):
        start_time = time.perf_counter()
        match = find_best_match(segmenter, text)
        seconds.append(time.perf_counter() - start_time)
        if case is None:
            outcomes["absent, found" if match else "absent, rejected"] += 1
        elif match is None:
            outcomes["no match"] += 1
        else:
            mask = case.drop_ambiguous(match.mask)
            iou = compute_silhouette_iou(segmenter.renderer, scene, case.truth, mask, case.up)
            outcomes["first" if iou >= MIN_CORRECT_IOU else "another object first"] += 1
    print(
        f"{directory.name}: {dict(outcomes)}; first query {first_seconds:.1f} s, "
        f"then a median of {np.median(seconds):.2f} s"
    )
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("mode", choices=("time", "search"))
    parser.add_argument("directories", type=Path, nargs="+")
    parser.add_argument("--count", type=int, default=8, help="the number of views to time")
    parser.add_argument("--labels", action="store_true", help="search the labelled objects alone")
    arguments = parser.parse_args()
    if arguments.mode == "time":
        for directory in arguments.directories:
            time_views(directory, arguments.count)
    else:
        outcomes = (measure_search(each, arguments.labels) for each in arguments.directories)
        print(f"all: {dict(sum(outcomes, Counter()))}")


if __name__ == "__main__":
    main()
