"""The result of a segmentation, and its progress reports."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sago_ros.geometry.camera import Camera
from sago_ros.geometry.prompt import Prompt
from sago_ros.geometry.shape import Shape
from sago_ros.interfaces import Addition

MIN_RELIABLE_CONFIDENCE = 0.9  # below this confidence, a client should retry from another view
UNCHANGED_MESSAGE = "The correction changed nothing."


@dataclass(frozen=True, eq=False)
class ViewResult:
    """A view whose mask was applied to the estimate.

    Attributes:
        camera: The pinhole camera of the view, in the scene's frame. For the prompt view it is at
            the user's camera, but may have another field of view and resolution.
        picture: The rendered RGB image, [H, W, 3] uint8.
        candidates: SAM2's candidate masks, [K, H, W] bool.
        mask_index: The index in `candidates` of the mask that was applied.
        prompt: The prompt that gave this mask, in the pixels of `picture`. None if SAM2 tracked
            the object from its memory bank alone.
        estimate_points: A sample [P, 3] of the object's estimate after this view, in the scene's
            frame and unit.
    """

    camera: Camera
    picture: np.ndarray
    candidates: np.ndarray
    mask_index: int
    prompt: Prompt | None
    estimate_points: np.ndarray

    @property
    def mask(self) -> np.ndarray:
        """The mask that was applied, [H, W] bool."""
        return self.candidates[self.mask_index]


@dataclass(frozen=True, eq=False)
class DroneResult:
    """The views of one drone.

    Attributes:
        name: "clockwise" or "anticlockwise".
        views: The views that were applied, in order. Empty if the drone was not needed, or if
            all its views were rejected.
        stopped: The reason why the drone stopped early. Empty if it did not.
    """

    name: str
    views: tuple[ViewResult, ...]
    stopped: str


@dataclass(frozen=True, eq=False)
class Result:
    """A segmented object. It has at least one Gaussian.

    Attributes:
        indices: The ascending indices of the object's Gaussians in the scene.
        scene_size: The number of Gaussians in the scene.
        prompted_indices: The indices [M] of the object's Gaussians that were visible in the user's
            prompts. A correction avoids removing them. Empty for the method `paper`.
        centroid: The mean [3] of the centers of the object's Gaussians, in the scene's frame and
            unit.
        confidence: From 0 to 1. For the method `evidence`, the estimated probability that the
            result is correct; for `paper`, SAM2's mean predicted IoU times the covered fraction
            of the orbit. For text, it is multiplied by `text_score`.
        up: The unit vector [3] that was used as up, whether provided or estimated.
        prompted: The view of the user's prompt.
        drones: The clockwise drone and the anticlockwise drone.
        seconds: The wall time of "render", "track", "filter" and "plan", and the "total".
        additions: What corrections have added, oldest first. A negative click can revert each.
        unchanged: Whether this is a correction that neither added nor removed a Gaussian.
        overlaps: The names of the kept objects that have Gaussians in common with this result,
            largest fraction first.
        shape: The object's bounds and support, from `segment_scene` and `find_objects`. Otherwise
            it is None, and `Objects.shape` measures it.
        text_score: From 0 to 1, the estimated probability that the object is what the text
            describes. It is 1 for a kept object's name, and None without text.
        object_name: The name of the kept object that a text has matched, if any. The result then
            has exactly that object's Gaussians, and no drone views.
    """

    indices: np.ndarray
    scene_size: int
    prompted_indices: np.ndarray
    centroid: np.ndarray
    confidence: float
    up: np.ndarray
    prompted: ViewResult
    drones: tuple[DroneResult, ...]
    seconds: dict[str, float]
    additions: tuple[Addition, ...] = ()
    unchanged: bool = False
    overlaps: tuple[str, ...] = ()
    shape: Shape | None = None
    text_score: float | None = None
    object_name: str = ""

    @property
    def mask(self) -> np.ndarray:
        """A new array [scene_size] bool, true for the object's Gaussians."""
        mask = np.zeros(self.scene_size, bool)
        mask[self.indices] = True
        return mask

    def with_text_score(self, score: float) -> Result:
        """Return a copy with the `text_score` `score`, and `confidence` multiplied by it."""
        return replace(self, text_score=score, confidence=self.confidence * score)


@dataclass(frozen=True, eq=False)
class Progress:
    """The state of a running segmentation, which `on_progress` receives before each stage.

    Attributes:
        stage: The stage that is about to run: "render", "track", "filter" or "plan". The last
            report has "done".
        view: The number of views that SAM2 has processed, including rejected ones.
        coverage: The completed fraction of the planned drone views, from 0 to 1. In
            `segment_scene` and `find_objects`, it is that of the whole call.
        gaussians: The number of Gaussians in the foreground set. Before the first mask, it is
            that of the scene. In `segment_scene`, it is the number in the results so far.
    """

    stage: str
    view: int
    coverage: float
    gaussians: int
