"""The layout and the protocol of each published data set, as a list of tasks."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from sago_ros.errors import DatasetError, summarize_error
from sago_ros.evaluate.scores import resize_mask
from sago_ros.geometry.camera import Camera
from sago_ros.geometry.masks import find_inner_points
from sago_ros.geometry.prompt import MAX_POINTS_FROM_SCRIBBLES, Prompt
from sago_ros.io import READERS
from sago_ros.io.cameras import find_camera_file, list_cameras
from sago_ros.io.cameras.listing import build_unique_dict

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg")
UNANNOTATED_ORCHIDS_INDEX = 14  # the image of that SPIn-NeRF scene that has no mask


@dataclass(frozen=True, eq=False)
class TrainedScene:
    """A trainer's output for one scene."""

    name: str
    path: Path
    cameras: dict[str, Camera]  # by the stem of each image's name, in order

    @classmethod
    def from_name(cls, name: str, data_directory: Path, scenes_directory: Path) -> TrainedScene:
        directory = _find_directory(scenes_directory, name)
        path = _find_scene_file(directory)
        source = find_camera_file(directory) or find_camera_file(data_directory / name) or directory
        cameras = list_cameras(source, run_directory=directory)
        pairs = ((_get_stem(image), cameras[image]) for image in sorted(cameras))
        return cls(name, path, build_unique_dict(pairs, "image name", source))

    def get_camera(self, image: str) -> Camera:
        if image not in self.cameras:
            raise DatasetError(f"The cameras of {self.name} lack the image {image}.")
        return self.cameras[image]


class AnnotatedView(NamedTuple):
    camera: Camera
    mask_path: Path  # the ground truth


@dataclass(frozen=True, eq=False)
class Task:
    """One object: its prompt, and the views in which it is scored."""

    group: str  # a row of the table, whose tasks are averaged first
    name: str
    scene: TrainedScene
    camera: Camera  # of the prompt
    build_prompt: Callable[[], Prompt]
    views: list[AnnotatedView]


@dataclass(frozen=True)
class Dataset:
    groups: tuple[str, ...]
    list_tasks: Callable[[Path, Path, str], Iterator[Task]]  # data and scenes directories, group
    published_ious: dict[str, float]  # SAGO's, by ablation
    best_known_iou: float
    is_semantic: bool = False  # a group's tasks are classes, and each pixel gets exactly one

    def read_true_mask(self, path: Path) -> np.ndarray:
        """3D-OVS, the semantic data set, counts only white pixels."""
        return _read_gray(path, keep_indices=False) == 255 if self.is_semantic else _read_mask(path)


def _read_gray(path: Path, keep_indices: bool) -> np.ndarray:
    try:
        with Image.open(path) as image:
            return np.asarray(image if keep_indices and image.mode == "P" else image.convert("L"))
    except (OSError, Image.DecompressionBombError) as error:
        raise DatasetError(f"Cannot read the mask {path} ({summarize_error(error)}).") from error


def _read_mask(path: Path) -> np.ndarray:
    values = _read_gray(path, keep_indices=True)
    return values > values.max() / 2  # the maximum is 1 in some data sets, and 255 in others


def _get_stem(name: str) -> str:
    return re.sub(r"\.(png|jpe?g)$", "", name.rpartition("/")[2], flags=re.IGNORECASE)


def _require_path(path: Path) -> Path:
    if not path.exists():
        raise DatasetError(f"{path} is missing.")
    return path


def _find_directory(parent: Path, name: str) -> Path:
    """SPIn-NeRF's directories have longer names, such as `Truck (Tanks & Temples)`."""
    pattern = re.compile(f"{name}(?![a-z])", re.IGNORECASE)
    children = _require_path(parent).glob("*/")
    candidates = [path for path in children if pattern.match(path.name) and path.is_dir()]
    return _require_path(min(candidates, key=lambda path: len(path.name), default=parent / name))


def _find_scene_file(directory: Path) -> Path:
    """Return the last checkpoint in `directory`, or else its only scene file."""
    if checkpoints := list(directory.glob("point_cloud/iteration_*/point_cloud.ply")):
        return max(checkpoints, key=lambda path: (len(path.parent.name), path))
    suffixes = READERS.keys() - {".json"}
    paths = [path for path in directory.iterdir() if path.suffix.lower() in suffixes]
    if len(paths) != 1:
        raise DatasetError(
            f"{directory} needs point_cloud/iteration_N or one scene file, but has {len(paths)}."
        )
    return paths[0]


def _list_images(directory: Path, pattern: str = "*") -> list[Path]:
    images = sorted(
        path
        for path in _require_path(directory).glob(pattern)
        if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")
    )
    if not images:
        raise DatasetError(f"{directory / pattern} is missing.")
    return images


def _list_view_directories(directory: Path) -> list[Path]:
    children = [path for path in _require_path(directory).glob("[!.]*") if path.is_dir()]
    if not children:
        raise DatasetError(f"{directory} has no directories of views.")
    return sorted(children, key=lambda path: (len(path.name), path))


def _sample_clicks(scribble_path: Path, camera: Camera) -> list[list[float]]:
    """Sample click points from a scribble image, in the pixels of `camera`."""
    strokes = _read_mask(scribble_path)
    if not strokes.any():
        raise DatasetError(f"{scribble_path} is empty.")
    step = max(1, len(strokes) // 500)
    downsampled = ndimage.maximum_filter(strokes, step)[::step, ::step]
    points = find_inner_points(downsampled, MAX_POINTS_FROM_SCRIBBLES)
    size = np.array([camera.width, camera.height])
    return (points * step * size / strokes.shape[::-1]).clip(0, size).tolist()


def _list_nvos_tasks(data_directory: Path, scenes_directory: Path, group: str) -> Iterator[Task]:
    scene = TrainedScene.from_name(group.partition("_")[0], data_directory, scenes_directory)
    camera = scene.get_camera(_list_images(data_directory / "reference_image" / group)[0].stem)
    positive_path = _list_images(data_directory / "scribbles" / group, "*pos*")[0]
    negative_path = _list_images(data_directory / "scribbles" / group, "*neg*")[0]
    mask_path = _list_images(data_directory / "masks" / group, "*_mask.*")[0]
    view = AnnotatedView(scene.get_camera(mask_path.stem.removesuffix("_mask")), mask_path)

    def build_prompt() -> Prompt:
        return Prompt(
            points=_sample_clicks(positive_path, camera),
            negative_points=_sample_clicks(negative_path, camera),
        )

    yield Task(
        group=group, name=group, scene=scene, camera=camera, build_prompt=build_prompt, views=[view]
    )


def _list_spin_nerf_tasks(
    data_directory: Path, scenes_directory: Path, group: str
) -> Iterator[Task]:
    scene = TrainedScene.from_name(group, data_directory, scenes_directory)
    directory = _find_directory(data_directory, group)
    paths = _list_images(directory)
    for path in paths:  # a derived image without its mask reveals an incomplete download
        _require_path(path.with_stem(re.sub("_(cutout|pseudo)$", "", path.stem)))
    mask_paths = [path for path in paths if not path.stem.endswith(("_cutout", "_pseudo"))]
    images = [
        path.stem if path.stem in scene.cameras else re.sub(r"^\d_", "", path.stem)
        for path in mask_paths
    ]
    if not set(images) <= set(scene.cameras):  # the masks of the LLFF scenes are only numbered
        images = list(scene.cameras)
        if group == "orchids" and len(images) == len(mask_paths) + 1:
            del images[UNANNOTATED_ORCHIDS_INDEX]
    if len(images) != len(mask_paths) or len(mask_paths) < 2:
        raise DatasetError(f"{directory} has {len(mask_paths)} masks for {len(images)} images.")
    prompt_view, *views = map(AnnotatedView, map(scene.get_camera, images), mask_paths)
    camera = prompt_view.camera

    def build_prompt() -> Prompt:
        mask = _read_mask(prompt_view.mask_path)
        return Prompt(mask=resize_mask(mask, camera.width, camera.height))

    yield Task(
        group=group, name=group, scene=scene, camera=camera, build_prompt=build_prompt, views=views
    )


def _list_text_tasks(
    scene: TrainedScene, views_by_text: dict[str, list[AnnotatedView]], prompt_camera: Camera
) -> Iterator[Task]:
    for text, views in views_by_text.items():
        yield Task(
            group=scene.name,
            name=text,
            scene=scene,
            camera=prompt_camera,
            build_prompt=partial(Prompt, text=text),
            views=views,
        )


def _list_lerf_mask_tasks(
    data_directory: Path, scenes_directory: Path, group: str
) -> Iterator[Task]:
    scene = TrainedScene.from_name(group, data_directory, scenes_directory)
    training_images = {path.stem for path in _list_images(data_directory / group / "images_train")}
    cameras = [camera for image, camera in scene.cameras.items() if image not in training_images]
    directory = data_directory / group / "test_mask"
    if len(_list_view_directories(directory)) > len(cameras):
        raise DatasetError(f"The cameras of {group} lack those of its test views.")
    views_by_text: dict[str, list[AnnotatedView]] = {}
    for index, camera in enumerate(cameras):
        for mask_path in _list_images(directory / str(index)):
            views_by_text.setdefault(mask_path.stem, []).append(AnnotatedView(camera, mask_path))
    return _list_text_tasks(scene, views_by_text, cameras[0])


def _read_classes(path: Path) -> list[str]:
    try:
        lines = _require_path(path).read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise DatasetError(f"Cannot read {path} ({summarize_error(error)}).") from error
    classes = sorted(line.strip() for line in lines if line.strip())
    if not classes:
        raise DatasetError(f"{path} is empty.")
    return classes


def _list_ovs_tasks(data_directory: Path, scenes_directory: Path, group: str) -> Iterator[Task]:
    scene = TrainedScene.from_name(group, data_directory, scenes_directory)
    classes = _read_classes(data_directory / group / "segmentations/classes.txt")
    images = _list_images(data_directory / group / "images")
    cameras = {}
    for directory in _list_view_directories(data_directory / group / "segmentations"):
        if not (directory.name.isdecimal() and int(directory.name) < len(images)):
            raise DatasetError(f"{directory} must be named by an image index below {len(images)}.")
        cameras[directory] = scene.get_camera(images[int(directory.name)].stem)
    views_by_text = {
        text: [
            AnnotatedView(camera, _require_path(directory / f"{text}.png"))
            for directory, camera in cameras.items()
        ]
        for text in classes
    }
    return _list_text_tasks(scene, views_by_text, next(iter(cameras.values())))


_LLFF_SCENES = "fern", "fortress", "leaves", "orchids"
DATASETS = {
    "nvos": Dataset(
        groups=(*_LLFF_SCENES, "flower", "horns_center", "horns_left", "trex"),
        list_tasks=_list_nvos_tasks,
        published_ious={"none": 92.7, "capture-views": 89.1, "splat-overlap": 92.5},
        best_known_iou=94.1,
    ),
    "spin-nerf": Dataset(
        groups=(*_LLFF_SCENES, "horns", "room", "fork", "pinecone", "truck", "lego"),
        list_tasks=_list_spin_nerf_tasks,
        published_ious={"none": 92.5, "capture-views": 90.1, "splat-overlap": 91.1},
        best_known_iou=95.2,
    ),
    "lerf-mask": Dataset(
        groups=("figurines", "ramen", "teatime"),
        list_tasks=_list_lerf_mask_tasks,
        published_ious={"none": 91.0, "capture-views": 36.7, "splat-overlap": 90.4},
        best_known_iou=91.0,
    ),
    "3d-ovs": Dataset(
        groups=("bed", "bench", "room", "sofa", "lawn"),
        list_tasks=_list_ovs_tasks,
        published_ious={"none": 96.2, "capture-views": 91.6, "splat-overlap": 96.0},
        best_known_iou=96.2,
        is_semantic=True,
    ),
}
