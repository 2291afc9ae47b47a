"""The benchmark's case directories, and its main metric: the isolated silhouette IoU."""

import json
from dataclasses import dataclass
from functools import cache

import numpy as np

from sago_ros import Camera, Prompt, View, load_scene
from sago_ros.geometry.orbit import Orbit

MIN_SUCCESS_IOU = 0.8  # a case with a lower silhouette IoU counts as a failure


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    kind: str  # of scene
    style: str  # of prompt
    camera: Camera
    prompt: Prompt
    truth: np.ndarray  # [N] bool: the object's Gaussians
    up: np.ndarray  # [3]
    ambiguous: np.ndarray | None = None  # [N] bool: Gaussians that are not scored

    def drop_ambiguous(self, mask):
        return mask if self.ambiguous is None else mask & ~self.ambiguous


def list_scene_directories(root_directory):
    return [path.parent for path in sorted(root_directory.glob("*/cases.json"))]


def read_scene_cases(directory):
    """Return the scene of a capture or a composite, and its cases."""
    spec = json.loads((directory / "cases.json").read_text())
    scene = load_scene(directory / spec.get("scene", "scene.ply"))

    @cache
    def load_masks(label):
        """Return `Case.truth` and `Case.ambiguous` of the object `label`."""
        if "scene" not in spec:
            return np.load(directory / "labels.npy") == label, None
        indices = np.load(directory / "labels.npz")
        truth, ambiguous = np.zeros((2, len(scene)), bool)
        truth[indices[f"object_{label}"]] = True
        ambiguous[indices[f"ambiguous_{label}"]] = True
        return truth, ambiguous

    def read_case(entry):
        truth, ambiguous = load_masks(entry["object"])
        return Case(
            name=f"{directory.name}/{entry['name']}",
            kind=entry["kind"],
            style=entry["style"],
            camera=Camera(**entry["camera"]),
            prompt=Prompt(points=entry["points"], box=entry["box"]),
            truth=truth,
            up=np.array(spec["up"]),
            ambiguous=ambiguous,
        )

    return scene, [read_case(entry) for entry in spec["cases"]]


def iterate_scenes(root_directory):
    return map(read_scene_cases, list_scene_directories(root_directory))


def make_orbit_cameras(scene, truth, up, count):
    """Return `count` cameras around the Gaussians `truth`, at alternating pitches."""
    means = scene.means[truth]
    center = np.percentile(means, [0.5, 99.5], axis=0).mean(axis=0)
    distance = 3.6 * np.percentile(np.linalg.norm(means - center, axis=1), 99.5)
    orbit = Orbit.from_eye(center + 1, center, up)
    cameras = []
    for index in range(count):
        yaw = 360 * index / count + 10
        pitch = 15 if index % 2 else 45
        cameras.append(orbit.make_camera(center, distance, yaw, pitch, 55, 320))
    return cameras


def make_scorer(renderer, scene, truth, up):
    """Return a function of a mask [N]: its mean silhouette IoU with `truth` over eight views."""
    cameras = make_orbit_cameras(scene, truth, up, 8)

    def render_silhouettes(mask):
        views = [View(camera, np.flatnonzero(mask)) for camera in cameras]
        return np.array([image.alpha > 0.5 for image in renderer.render(views)])

    expected = render_silhouettes(truth)

    def score_mask(mask):
        actual = render_silhouettes(mask)
        intersections = (expected & actual).sum((1, 2))
        unions = (expected | actual).sum((1, 2))
        return float(np.mean(intersections / unions.clip(1)))

    return score_mask


def compute_silhouette_iou(renderer, scene, truth, mask, up):
    return make_scorer(renderer, scene, truth, up)(mask)
