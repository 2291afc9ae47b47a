"""A scene as the map serves it: placed in a frame, with its objects saved and its results held."""

from __future__ import annotations

import os
import secrets
from collections import ChainMap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from sago_ros.assets.mesh import Mesh
from sago_ros.errors import ObjectError, OutputError, SceneChangedError
from sago_ros.geometry.shape import Shape
from sago_ros.geometry.similarity import Similarity
from sago_ros.interfaces import GaussianSelection
from sago_ros.io import READERS
from sago_ros.objects import Objects, SceneObject, store
from sago_ros.objects.history import History
from sago_ros.objects.measure import measure_shape
from sago_ros.objects.membership import select_new_parts
from sago_ros.objects.state import normalize_name
from sago_ros.scene import Scene

MAX_GOALS = 32  # whose results are remembered
RIGID_TOLERANCE = 1e-3  # of an object's size: more than a move's rounding displaces a Gaussian
SCENE_CHANGED_MESSAGE = "The scene was edited or replaced during the goal: ask again."


class _KeepRecord(NamedTuple):
    goal_id: str
    history_before: History
    history_after: History


class _ResultRecord(NamedTuple):
    result: GaussianSelection
    copy_sources: np.ndarray


class _LocalParts(NamedTuple):
    """An object's convex parts, and what they were computed from, in its own frame in meters."""

    means: np.ndarray
    padding: float
    parts: list[Mesh]


class ServedScene:
    """`placement` is None for a scene that is served in its file's own coordinates."""

    def __init__(
        self, scene: Scene, device: str, placement: Similarity | None, output_directory: Path
    ) -> None:
        self.placement = placement or Similarity()
        self.is_placed = placement is not None
        self.scene_id = secrets.token_hex(8)
        self.objects = Objects(scene, device)
        self.objects.up = placement.rotation[2] if placement else None  # the frame's +z
        self._output_directory = output_directory
        self._results: dict[str, dict[str, _ResultRecord]] = {}  # by goal id, then by result id
        self._shapes: WeakKeyDictionary[SceneObject, Shape] = WeakKeyDictionary()
        self._local_parts: dict[str, _LocalParts] = {}
        self._last_keep: _KeepRecord | None = None
        self.loaded_path, save_path = _find_object_files(scene, output_directory)
        if self.loaded_path:
            self.objects.load(self.loaded_path)
        self.objects.path = save_path
        self._compute_shapes()
        self.objects.renderer  # noqa: B018  (created now, and not during a goal)
        if len(indices := scene.sample_indices(1)):  # likewise the planes, and a shape's kernels
            measure_shape(scene, indices, scene.planes.up)

    def edit_and_save[T](self, edit: Callable[[], T]) -> T:
        """Like `Objects.edit_and_save`. What the map publishes is computed before the save."""

        def edit_and_measure() -> T:
            result = edit()
            self._compute_shapes()
            return result

        return self.objects.edit_and_save(edit_and_measure)

    def keep_results(
        self,
        results: Sequence[GaussianSelection],
        *,
        goal_id: str,
        name: str,
        if_taken: str,
        take_overlaps: bool,
        replaced: GaussianSelection | None,
    ) -> list[str]:
        """Keep all `results` or none, and return their names: see `MapClient.record_results`."""
        objects = self.objects

        def keep() -> list[str]:
            if replaced and not (
                normalize_name(name) in objects
                and np.array_equal(objects[name].indices, replaced.indices)
            ):
                raise SceneChangedError(f"{name!r} was edited during its correction: ask again.")
            if if_taken == "number" and len(results) > 1:
                return [each.name for each in objects.keep_all(results, name, take_overlaps)]
            return [objects.keep(result, name, if_taken, take_overlaps).name for result in results]

        return self._keep_for_goal(goal_id, keep)

    def keep_new_results(
        self, results: Sequence[GaussianSelection], *, goal_id: str, name: str
    ) -> list[str]:
        """Keep the disjoint `results` that are no object yet: see `MapClient.keep_all`."""
        objects = self.objects

        def keep() -> list[str]:
            parts = select_new_parts(results, [objects[each] for each in objects], objects.renderer)
            kept = dict(zip(parts, objects.keep_all(list(parts.values()), name), strict=True))
            return [kept[index].name if index in kept else "" for index in range(len(results))]

        return self._keep_for_goal(goal_id, keep)

    def revert_keep(self, goal_id: str) -> None:
        """Revert the `keep_results` of a goal that then failed, unless another edit followed it."""
        record = self._last_keep
        if not record or record.goal_id != goal_id:
            return

        def restore_history() -> None:
            if self.objects.history is record.history_after:
                self.objects.history = record.history_before

        self.edit_and_save(restore_history)

    def remember(self, result: GaussianSelection, goal_id: str) -> str:
        """Return an id for `recall`."""
        key = f"result-{secrets.token_hex(6)}"
        record = _ResultRecord(result, self._get_copy_sources(result))
        self._results.setdefault(goal_id, {})[key] = record
        if len(self._results) > MAX_GOALS:
            del self._results[next(iter(self._results))]
        return key

    def recall(self, key: str) -> GaussianSelection:
        """Return a result by its id, or an object by its name."""
        if record := ChainMap(*self._results.values()).get(key):
            if np.array_equal(record.copy_sources, self._get_copy_sources(record.result)):
                return record.result
            raise ObjectError(f"Another program has replaced the copies in {key}: ask again.")
        try:
            return GaussianSelection.from_selection(self.objects[key])
        except ObjectError:
            raise ObjectError(
                f"{key!r:.60} is neither an object nor a result of the scene's last {MAX_GOALS} "
                "goals."
            ) from None

    def compute_shape(self, name: str) -> Shape:
        """Return the shape of an object in the frame."""
        scene_object = self.objects[name]
        if scene_object not in self._shapes:
            shape = self.objects.shape(scene_object)
            self._shapes[scene_object] = shape.transformed(self.placement)
        return self._shapes[scene_object]

    def compute_local_parts(self, name: str, padding: float) -> list[Mesh]:
        """Return an object's convex parts in its own frame, in meters, which no move changes."""
        objects = self.objects
        scale = self.placement.scale
        to_local = Similarity.from_parts(np.eye(3), np.zeros(3), scale)
        to_local @= Similarity(objects.get_pose(name)).inverted()
        means = to_local.transform_points(objects.get_gaussians(name).means)
        cached = self._local_parts.get(name)
        if not (
            cached
            and (cached.padding, cached.means.shape) == (padding, means.shape)
            and np.abs(cached.means - means).max() <= RIGID_TOLERANCE * np.ptp(means)
        ):
            parts = objects.compute_convex_parts(name, padding=padding / scale)
            cached = _LocalParts(means, padding, [part.transformed(to_local) for part in parts])
            current = {key: each for key, each in self._local_parts.items() if key in objects}
            self._local_parts = current | {name: cached}
        return cached.parts

    def resolve_output_path(self, relative_path: str) -> Path:
        directory = self._output_directory
        path = Path(os.path.realpath(directory / relative_path.replace("\0", "")))
        if "\0" in relative_path or directory.resolve() not in path.parents:
            raise OutputError(f"Files are written only under {directory}, not {relative_path!r}.")
        return path

    def _compute_shapes(self) -> None:
        self.objects.scene  # noqa: B018  (it may not fit into memory)
        for name in self.objects:
            self.compute_shape(name)

    def _keep_for_goal(self, goal_id: str, keep: Callable[[], list[str]]) -> list[str]:
        """Call `keep` and save, in a way that `revert_keep` can revert."""
        objects = self.objects
        segmented_scene = objects.scene

        def check_and_keep() -> tuple[History, list[str]]:
            if objects.scene is not segmented_scene:  # another program's save was just loaded
                raise SceneChangedError(SCENE_CHANGED_MESSAGE)
            return objects.history, keep()

        history_before, names = self.edit_and_save(check_and_keep)
        self._last_keep = _KeepRecord(goal_id, history_before, objects.history)
        return names

    def _get_copy_sources(self, result: GaussianSelection) -> np.ndarray:
        """Return the originals of the copies in `result`, which a reloaded file can change."""
        offsets = result.indices - len(self.objects.original)
        sources = self.objects.history.sources
        return sources[offsets[(offsets >= 0) & (offsets < len(sources))]]


def _find_object_files(scene: Scene, output_directory: Path) -> tuple[Path | None, Path]:
    """Return the file to load the objects of `scene` from, if any, and the file to save them to."""
    sidecar = store.get_sidecar_path(scene.file or Path("/demo"))
    # Many scenes are called point_cloud.ply, so in a common directory the content names the file.
    suffix = f".{scene.digest[:12]}{store.SUFFIX}"
    save_path = output_directory / (sidecar.stem + suffix)
    if scene.file and sidecar.parent.resolve().is_relative_to(output_directory.resolve()):
        save_path = sidecar
    if os.path.lexists(save_path):
        return save_path, save_path

    # The scene may have been renamed since its objects were saved.
    renamed = [*output_directory.glob(f"*{suffix}")]
    orphans = [
        path
        for path in sidecar.parent.glob(f"*{store.SUFFIX}")
        if Path(path.stem).suffix.lower() in READERS
        and not os.path.lexists(path.with_suffix(""))
        and store.is_file_of_scene(path, scene)
    ]
    candidates = [path for path in (*renamed, sidecar, *orphans) if os.path.lexists(path)]
    newest = max(candidates, key=lambda path: path.lstat().st_mtime_ns, default=None)
    is_writable = newest in renamed or (newest and save_path == sidecar)
    return newest, newest if newest and is_writable else save_path
