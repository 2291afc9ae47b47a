"""The interface between the viewer and a scene that is loaded locally or served by the nodes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from sago_ros.geometry.camera import Camera
from sago_ros.geometry.prompt import Prompt
from sago_ros.interfaces import GaussianSelection, Renderer

type ProgressCallback = Callable[[str, float], None]  # stage, completed fraction; it may raise
type ResultLoader = Callable[[], ViewerResult | None]
type Reply = str | Question  # a status message, or a decision that the user has to make


@dataclass(frozen=True)
class Question:
    text: str
    options: Mapping[str, Callable[[], Reply]]  # by button label


@dataclass(frozen=True, eq=False)
class SceneSnapshot:
    """The edited scene and its objects, in the scene file's coordinates."""

    scene_id: object  # changes when another scene is loaded
    revision: object  # changes when Gaussians are moved, copied or removed
    renderer: Renderer
    size: int
    up: np.ndarray  # [3]
    objects: dict[str, GaussianSelection]
    poses: dict[str, np.ndarray] = field(default_factory=dict)  # [4, 4], by the object's name

    def is_equivalent(self, other: SceneSnapshot) -> bool:
        return (
            self.revision == other.revision
            and self.objects.keys() == other.objects.keys()
            and all(
                np.array_equal(selection.indices, other.objects[name].indices)
                for name, selection in self.objects.items()
            )
        )


@dataclass(frozen=True, eq=False)
class ViewerResult:
    """Selected Gaussians, and the views from which they were segmented."""

    gaussians: GaussianSelection
    object_name: str = ""  # of the kept object that they are, if any
    seconds: float = 0.0
    drone_poses: Sequence[Sequence[np.ndarray]] = ()  # for each drone, its poses [4, 4]
    images: Sequence[np.ndarray] = ()  # [H, W, 3]: the rows of the contact sheet
    text_score: float | None = None  # as in `Result`


class ViewerBackend(Protocol):
    def get_snapshot(self) -> SceneSnapshot: ...

    def subscribe(self, on_change: Callable[[ResultLoader | None], None]) -> None:
        """Call `on_change`, on any thread, with None for an edit or with a loader for a result.

        The loader returns None for an expired result, and for one that `segment` has returned.
        """

    def load_models(self, on_progress: ProgressCallback) -> None: ...

    def segment(
        self,
        camera: Camera,
        prompt: Prompt,
        refines: GaussianSelection | None,
        on_progress: ProgressCallback,
    ) -> ViewerResult: ...

    def segment_scene(self, camera: Camera, on_progress: ProgressCallback) -> list[ViewerResult]:
        """Return every object that `camera` shows."""

    def find_objects(self, text: str, on_progress: ProgressCallback) -> list[ViewerResult]:
        """Return the best match of `text` in the whole scene, and possibly further ones."""

    def keep_all(self, selections: Sequence[GaussianSelection], name: str) -> None:
        """Create objects with numbered names, as one undo step."""

    def keep(
        self,
        gaussians: GaussianSelection,
        name: str,
        replaced: GaussianSelection | None,
        take_overlaps: bool,
    ) -> None:
        """Create the object `name`, or replace it if it still equals `replaced`."""

    def edit(self, action: str, **arguments: Any) -> str:
        """Call the method `action` of `Objects`. Undo and redo return the edit's description."""

    def export(
        self, source: str | GaussianSelection | None, suffix: str, trim: bool = False
    ) -> bytes:
        """Encode an object by its name, some Gaussians, or the edited scene for None."""

    def export_model(self, name: str | None, suffix: str, scale: float) -> bytes:
        """Return a ZIP archive with the model of an object, or of the scene for None."""

    def save(self) -> Reply: ...

    def offer_recovery(self) -> Question | None:
        """Ask about the unsaved edits of an earlier run, if there are any."""

    def close(self) -> None: ...
