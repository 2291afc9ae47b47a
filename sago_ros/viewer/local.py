"""The viewer's backend for a scene that is loaded in this process."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from sago_ros.geometry.camera import Camera
from sago_ros.geometry.prompt import Prompt
from sago_ros.interfaces import GaussianSelection
from sago_ros.objects import Objects
from sago_ros.result import Progress, Result
from sago_ros.segmenter import Segmenter
from sago_ros.sheet import draw_views
from sago_ros.viewer.backend import (
    ProgressCallback,
    Question,
    Reply,
    ResultLoader,
    SceneSnapshot,
    ViewerResult,
)
from sago_ros.viewer.storage import ObjectStorage


class LocalBackend:
    def __init__(
        self, objects: Objects, up: np.ndarray | None, create_segmenter: Callable[[], Segmenter]
    ) -> None:
        """`create_segmenter` is called when the models are first needed, until it succeeds."""
        self._objects = objects
        self._storage = ObjectStorage(objects)
        self._up = objects.original.planes.up if up is None else up
        self._create_segmenter = create_segmenter
        self._segmenter: Segmenter | None = None

    def get_snapshot(self) -> SceneSnapshot:
        objects = self._objects
        return SceneSnapshot(
            scene_id=objects,
            revision=objects.scene,
            renderer=objects.renderer,
            size=len(objects.scene),
            up=self._up,
            objects={name: GaussianSelection.from_selection(objects[name]) for name in objects},
            poses={name: objects.get_pose(name) for name in objects},
        )

    def subscribe(self, on_change: Callable[[ResultLoader | None], None]) -> None:
        """A local scene has no other clients."""

    def load_models(self, on_progress: ProgressCallback) -> None:
        with _report_downloads(on_progress):
            self._get_segmenter()

    def segment(
        self,
        camera: Camera,
        prompt: Prompt,
        refines: GaussianSelection | None,
        on_progress: ProgressCallback,
    ) -> ViewerResult:
        with _report_downloads(on_progress):
            result = self._get_segmenter().segment(
                camera, prompt, _convert_callback(on_progress), refines=refines
            )
        return _convert_result(result)

    def segment_scene(self, camera: Camera, on_progress: ProgressCallback) -> list[ViewerResult]:
        with _report_downloads(on_progress):
            results = self._get_segmenter().segment_scene(
                [camera], on_progress=_convert_callback(on_progress)
            )
        return [ViewerResult(GaussianSelection.from_selection(result)) for result in results]

    def find_objects(self, text: str, on_progress: ProgressCallback) -> list[ViewerResult]:
        with _report_downloads(on_progress):
            results = self._get_segmenter().find_objects(
                text, _convert_callback(on_progress), max_results=1
            )
        return list(map(_convert_result, results))

    def keep_all(self, selections: Sequence[GaussianSelection], name: str) -> None:
        self._objects.keep_all(selections, name)

    def keep(
        self,
        gaussians: GaussianSelection,
        name: str,
        replaced: GaussianSelection | None,
        take_overlaps: bool,
    ) -> None:
        self._objects.keep(gaussians, name, "replace" if replaced else "refuse", take_overlaps)

    def edit(self, action: str, **arguments: Any) -> str:
        returned = getattr(self._objects, action)(**arguments)
        return returned if isinstance(returned, str) else ""

    def export(
        self, source: str | GaussianSelection | None, suffix: str, trim: bool = False
    ) -> bytes:
        with tempfile.TemporaryDirectory() as directory:
            self._objects.export(path := Path(directory, f"download{suffix}"), source, trim=trim)
            return path.read_bytes()

    def export_model(self, name: str | None, suffix: str, scale: float) -> bytes:
        return self._objects.encode_model(name, suffix, scale=scale)

    def save(self) -> Reply:
        return self._storage.save()

    def offer_recovery(self) -> Question | None:
        return self._storage.offer_recovery()

    def close(self) -> None:
        self._storage.close()

    def _get_segmenter(self) -> Segmenter:
        self._segmenter = self._segmenter or self._create_segmenter()
        return self._segmenter


def _convert_callback(on_progress: ProgressCallback) -> Callable[[Progress], None]:
    return lambda progress: on_progress(progress.stage, progress.coverage)


def _convert_result(result: Result) -> ViewerResult:
    drone_views = [drone.views for drone in result.drones]
    rows = filter(None, ([result.prompted], *drone_views))
    return ViewerResult(
        GaussianSelection.from_selection(result),
        object_name=result.object_name,
        seconds=result.seconds["total"],
        drone_poses=[[view.camera.camera_to_world for view in views] for views in drone_views],
        images=[np.asarray(draw_views(views)) for views in rows],
        text_score=result.text_score,
    )


@contextmanager
def _report_downloads(on_progress: ProgressCallback) -> Iterator[None]:
    """Forward the log record that announces a model's download, which can take minutes."""

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if (message := record.getMessage()).startswith("Downloading"):
                on_progress(message.rstrip("."), 0)

    log = logging.getLogger("sago_ros")
    handler = Handler()
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
