"""Runs a data set's tasks, and caches each task's record so that a run can be resumed."""

from __future__ import annotations

import hashlib
import itertools
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
from PIL import Image

from sago_ros import __version__
from sago_ros.errors import DatasetError, NotFoundError, SettingsError
from sago_ros.evaluate.ablations import SEGMENTERS, CaptureViewSegmenter
from sago_ros.evaluate.datasets import DATASETS, AnnotatedView, Dataset, Task
from sago_ros.evaluate.report import JsonObject, draw_errors, format_caption
from sago_ros.evaluate.scores import (
    MIN_WEIGHT,
    assign_classes,
    average_scores,
    compute_scores,
    resize_mask,
)
from sago_ros.geometry.camera import Camera
from sago_ros.io import load_scene
from sago_ros.io.cameras.json_file import encode_camera
from sago_ros.render import LocalRenderer, View
from sago_ros.segmenter import Segmenter
from sago_ros.settings import Settings
from sago_ros.sheet import save_image, stack_rows
from sago_ros.utils.files import write_atomically
from sago_ros.utils.progress import show_progress

REPORT_FILE_NAME = "results.json"
WORST_TASKS_FILE_NAME = "worst.png"
TASKS_DIRECTORY_NAME = "tasks"
WORST_TASK_COUNT = 8
MAX_RENDER_SIDE = 2048  # in pixels
PREVIEW_SIDE = 640
MAX_ASPECT_ERROR = 0.05  # between a mask and its camera, as a logarithm


def evaluate_dataset(
    name: str,
    *,
    data_directory: Path,
    scenes_directory: Path,
    output_directory: Path,
    settings: Settings,
    only: Sequence[str] = (),
    ablation: str = "none",
) -> JsonObject:
    """Score the data set `name`, or its groups `only`, and write and return the report.

    Records that `output_directory` holds from a run with the same inputs are reused.
    """
    dataset = DATASETS[name]
    if unknown_groups := set(only) - set(dataset.groups):
        raise SettingsError(
            f"--only must be one of {', '.join(dataset.groups)} for {name}, "
            f"but is {min(unknown_groups)!r}."
        )
    if ablation == "splat-overlap" and settings.method != "paper":
        raise SettingsError(
            f"--ablation splat-overlap requires --method paper, but it is {settings.method!r}."
        )
    configuration = asdict(settings) | {"ablation": ablation}
    groups = sorted(set(only or dataset.groups))
    batches = [list(dataset.list_tasks(data_directory, scenes_directory, each)) for each in groups]
    if not dataset.is_semantic:
        batches = [[task] for batch in batches for task in batch]
    record_paths: dict[Task, Path] = {}
    for batch in batches:
        key = _compute_cache_key(batch, configuration)
        for index, task in enumerate(batch):
            record_paths[task] = output_directory / TASKS_DIRECTORY_NAME / f"{key}-{index}.json"

    pending = [batch for batch in batches if not all(record_paths[task].exists() for task in batch)]
    segmenter = None
    for batch in show_progress(pending, name):
        scene_path = batch[0].scene.path
        if not segmenter or segmenter.scene.file != scene_path.absolute():
            segmenter = SEGMENTERS[ablation](load_scene(scene_path), **asdict(settings))
        _run_batch(batch, dataset, segmenter, record_paths)

    records = {path: json.loads(path.read_bytes()) for path in record_paths.values()}
    by_group = itertools.groupby(records.values(), lambda record: record["group"])
    group_means = {group: average_scores(list(members)) for group, members in by_group}
    report = {
        "dataset": name,
        "settings": configuration,
        "complete": len(groups) == len(dataset.groups),
        "mean": average_scores(list(group_means.values())),
        "published": {
            "sago": dataset.published_ious[ablation],
            "best_known": dataset.best_known_iou,
        },
        "groups": group_means,
        "tasks": list(records.values()),
    }
    _write_json(report, output_directory / REPORT_FILE_NAME)
    _save_worst_tasks(records, output_directory / WORST_TASKS_FILE_NAME)
    return report


def _compute_cache_key(batch: Sequence[Task], configuration: JsonObject) -> str:
    """Hash everything that the batch's scores depend on."""
    digest = hashlib.sha256(repr((__version__, configuration)).encode())
    for task in batch:
        prompt = task.build_prompt()
        cameras = [task.camera, *(view.camera for view in task.views)]
        paths = [task.scene.path, *(view.mask_path for view in task.views)]
        file_versions = [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, paths)]
        digest.update(repr((task.group, task.name, prompt, file_versions)).encode())
        digest.update(b"" if prompt.mask is None else prompt.mask.tobytes())
        digest.update(b"".join(map(encode_camera, cameras)))
    return digest.hexdigest()[:20]


def _run_batch(
    batch: Sequence[Task], dataset: Dataset, segmenter: Segmenter, record_paths: dict[Task, Path]
) -> None:
    """Score tasks that have the same cameras, and write each one's record and error image."""
    selections, records = zip(*(_segment_task(task, segmenter) for task in batch), strict=True)

    def compute_masks(view_index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the predicted and the true masks [K, H, W] of the batch."""
        views = [task.views[view_index] for task in batch]
        truth = _read_true_masks(dataset, views)
        _, height, width = truth.shape
        camera = views[0].camera.resized(width, height)
        camera = camera.fitted(min(MAX_RENDER_SIDE, max(width, height)))
        masks = _render_masks(segmenter.renderer, camera, selections, dataset.is_semantic)
        return np.array([resize_mask(mask, width, height) for mask in masks]), truth

    scores_by_view = [compute_scores(*compute_masks(index)) for index in range(len(batch[0].views))]
    for task_index, (task, record) in enumerate(zip(batch, records, strict=True)):
        scores = [view_scores[task_index] for view_scores in scores_by_view]
        worst_index = int(np.argmin([each["iou"] for each in scores]))
        preview_camera = task.views[worst_index].camera.fitted(PREVIEW_SIDE)
        (image,) = segmenter.renderer.render([View(preview_camera)])
        predicted, truth = compute_masks(worst_index)
        preview = draw_errors(image.colour, predicted[task_index], truth[task_index])
        save_image(preview, record_paths[task].with_suffix(".png"), overwrite=True)
        view_records = [
            {**each, "mask": str(view.mask_path)}
            for each, view in zip(scores, task.views, strict=True)
        ]
        _write_json({**record, **average_scores(scores), "views": view_records}, record_paths[task])


def _segment_task(task: Task, segmenter: Segmenter) -> tuple[np.ndarray, JsonObject]:
    """Return the indices of all matches, and the task's record without its scores."""
    if isinstance(segmenter, CaptureViewSegmenter):
        segmenter.cameras = list(task.scene.cameras.values())
    results = []
    error_message = ""
    try:
        results = segmenter.segment_all(task.camera, task.build_prompt())
    except NotFoundError as error:
        error_message = str(error)
    indices = np.unique(np.concatenate([np.empty(0, int), *(each.indices for each in results)]))
    record = {
        "group": task.group,
        "name": task.name,
        "seconds": sum(result.seconds["total"] for result in results),
        "problem": error_message,
    }
    return indices, record


def _read_true_masks(dataset: Dataset, views: Sequence[AnnotatedView]) -> np.ndarray:
    """Return the masks [K, H, W] of `views`, which have the same camera."""
    masks = [dataset.read_true_mask(view.mask_path) for view in views]
    camera = views[0].camera
    height, width = masks[0].shape
    aspect_error = abs(np.log(width * camera.height / (height * camera.width)))
    for view, mask in zip(views, masks, strict=True):
        if aspect_error > MAX_ASPECT_ERROR or mask.shape != (height, width):
            raise DatasetError(
                f"{view.mask_path} is {mask.shape[1]} x {mask.shape[0]}, but must have the aspect "
                f"ratio of its camera, {camera.width} x {camera.height}, and the size of the "
                "view's other masks."
            )
    return np.array(masks)


def _render_masks(
    renderer: LocalRenderer, camera: Camera, selections: Sequence[np.ndarray], is_semantic: bool
) -> np.ndarray:
    """Return a mask [K, H, W] for each array of indices in `selections`."""
    images = (renderer.render([View(camera, marked_indices=each)])[0] for each in selections)
    weights = np.array([image.colour[..., 0] for image in images])
    if not is_semantic:
        return weights > MIN_WEIGHT
    return assign_classes(weights, is_found=np.array([len(each) > 0 for each in selections]))


def _save_worst_tasks(records: dict[Path, JsonObject], image_path: Path) -> None:
    worst_paths = sorted(records, key=lambda path: records[path]["iou"])[:WORST_TASK_COUNT]
    rows = [
        (format_caption(records[path]), Image.open(path.with_suffix(".png")))
        for path in worst_paths
    ]
    save_image(stack_rows(rows), image_path, overwrite=True)


def _write_json(values: JsonObject, path: Path) -> None:
    with write_atomically(path, overwrite=True) as file:
        file.write(json.dumps(values, indent=1).encode())
