"""The named objects of one scene, and their edits."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from sago_ros.errors import ConflictError, ObjectError, OverlapError
from sago_ros.geometry.camera import Camera, make_pose
from sago_ros.geometry.shape import Shape
from sago_ros.geometry.similarity import Similarity
from sago_ros.geometry.up import parse_up
from sago_ros.interfaces import Selection
from sago_ros.io import load_scene, resolve_scene_file
from sago_ros.io.unpacking import MAX_GAUSSIANS
from sago_ros.mff.interior import find_interior_indices
from sago_ros.objects import store
from sago_ros.objects.edited_scene import EditedScene
from sago_ros.objects.export import ExportSource, render_mask
from sago_ros.objects.history_file import HistoryFile, PathLike, resolve_output_path
from sago_ros.objects.measure import compute_box_center, measure_shape, select_valid_indices
from sago_ros.objects.state import History, Placement, SceneObject, State, normalize_name
from sago_ros.render import LocalRenderer, make_renderer
from sago_ros.render.view import validate_indices
from sago_ros.scene import Scene
from sago_ros.utils.indices import isin, setdiff, union

MAX_UNDO_STEPS = 100
MIN_SCALE = 1e-6  # of an object, relative to its original size
MAX_SCALE = 1e6
MAX_MAGNITUDE = 1e15  # of an offset, an angle or a factor
MAX_OVERLAP = 0.1  # the fraction of another object that `keep` may take by default
MAX_SAVE_ATTEMPTS = 20  # of `edit_and_save`, while other programs write the same file


class Objects:
    """The named objects of a scene, with edits, undo, saving and export.

    A Gaussian belongs to at most one object. An edit that raises an error changes nothing.
    Iteration yields the names; `objects[name]` is a `SceneObject`.

    Args:
        scene: The scene. It is never modified.
        device: Where to render: "auto", "cpu" or "cuda".

    Attributes:
        original: The scene without edits.
        device: As the argument.
        up: [3], the scene's up axis, or None if it is to be estimated.
        history: The states that `undo` and `redo` move between.
    """

    def __init__(self, scene: Scene, device: str = "auto") -> None:
        self.original = scene
        self.device = device
        self.up: np.ndarray | None = None
        self.history = History((State(),))
        self._file = HistoryFile(scene, self.history)
        self._edited_cache = EditedScene(scene, self.history)
        self._renderer_cache: tuple[Scene, str, LocalRenderer] | None = None

    @classmethod
    def open(
        cls, scene_path: PathLike, device: str = "auto", spz_axes: str | None = None
    ) -> Objects:
        """Load a scene, and its sidecar file `<scene_path>.sago` if that exists.

        Args:
            scene_path: The scene file.
            device: Where to render: "auto", "cpu" or "cuda".
            spz_axes: The axes of an SPZ file, such as "RDF".

        Returns:
            The objects, with `path` set to the sidecar file.

        Raises:
            SceneError: The scene cannot be read.
            ObjectError: The sidecar file is damaged, or belongs to another scene.
        """
        objects = cls(load_scene(scene_path, spz_axes), device)
        objects.path = store.get_sidecar_path(resolve_scene_file(scene_path).absolute())
        if os.path.lexists(objects.path):
            objects.load(objects.path)
        return objects

    @property
    def path(self) -> Path | None:
        """The file that `save` writes by default."""
        return self._file.path

    @path.setter
    def path(self, path: Path | None) -> None:
        self._file.path = path

    @property
    def unsaved(self) -> bool:
        """Whether `history` has changed since it was last loaded or saved."""
        return self.history is not self._file.saved_history

    def load(self, path: PathLike) -> None:
        """Replace the objects, the edits and their history by those of a file.

        Args:
            path: A file that `save` wrote. It becomes `self.path`.

        Raises:
            ObjectError: The file is unreadable or damaged, or belongs to another scene.
        """
        self.history = self._file.load_history(path)

    def reload(self) -> bool:
        """Load `path` if another program has written it and there are no unsaved changes.

        Returns:
            Whether the file was loaded.

        Raises:
            ObjectError: As in `load`.
        """
        if self.path and not self.unsaved and self._file.has_changed_on_disk(self.path):
            self.load(self.path)
            return True
        return False

    def restore(self, path: PathLike) -> None:
        """Load a file as unsaved changes, and leave `self.path` unchanged.

        Args:
            path: A file that `save_copy` wrote.

        Raises:
            ObjectError: As in `load`.
        """
        self.history = self._file.read_copy(path)

    def save(self, path: PathLike | None = None, overwrite: bool = False) -> Path:
        """Write the objects, the edits and their history atomically.

        Args:
            path: The file, which becomes `self.path`. The default is `self.path`, or else the
                scene's sidecar file.
            overwrite: Whether to replace a file that holds another program's data.

        Returns:
            The absolute path of the file.

        Raises:
            ConflictError: Another program has written the file since it was loaded or saved.
            OutputError: The file exists and was never loaded, is the scene itself, or cannot be
                written; or there is no default for `path`.
        """
        return self._file.save_history(self.history, path, overwrite)

    def save_copy(self, path: PathLike) -> None:
        """Write a file like `save`, but change neither `self.path` nor `unsaved`.

        Args:
            path: A file that does not exist yet.

        Raises:
            OutputError: The file exists or cannot be written.
        """
        self._file.write_copy(self.history, path)

    def edit_and_save[T](self, edit: Callable[[], T]) -> T:
        """Call `edit` and `save` as one transaction, which any error rolls back.

        Args:
            edit: Edits these objects. If another program saves first, its file is loaded and
                `edit` is called again, so that both edits persist.

        Returns:
            The result of `edit`.

        Raises:
            ConflictError: Another program has saved, and there were unsaved changes before the
                call or `MAX_SAVE_ATTEMPTS` attempts failed.
            OutputError: As in `save`.
        """
        for attempt in itertools.count(1):
            self.reload()
            previous_history = self.history
            previous_cache = self._edited_cache
            try:
                result = edit()
                self.save()
                break
            except BaseException as error:
                self.history = previous_history
                self._edited_cache = previous_cache
                can_retry = isinstance(error, ConflictError) and not self.unsaved
                if not can_retry or attempt == MAX_SAVE_ATTEMPTS:
                    raise
        return result

    def __getitem__(self, name: str) -> SceneObject:
        """Return the object `name`, or raise `ObjectError` if there is none."""
        name = normalize_name(name)
        if name not in self._state.objects:
            raise ObjectError(f"There is no object named {name!r}.")
        return self._state.objects[name]

    def __contains__(self, name: object) -> bool:
        return name in self._state.objects

    def __iter__(self) -> Iterator[str]:
        return iter(self._state.objects)

    def __len__(self) -> int:
        return len(self._state.objects)

    @property
    def scene(self) -> Scene:
        """The edited scene. Indices are stable: removal invalidates, and duplication appends."""
        return self._edited.scene

    @property
    def renderer(self) -> LocalRenderer:
        """The renderer of the edited scene, on `device`."""
        if self._renderer_cache is None or self._renderer_cache[:2] != (self.scene, self.device):
            self._renderer_cache = None  # two renderers of a large scene may not fit in memory
            self._renderer_cache = self.scene, self.device, make_renderer(self.scene, self.device)
        return self._renderer_cache[2]

    def get_gaussians(self, name: str) -> Scene:
        """Return the Gaussians of the object `name` in their current pose, as a scene.

        Raises:
            ObjectError: There is no such object.
        """
        return self._edited.gather(self[name].indices)

    def compute_center(self, name: str) -> np.ndarray:
        """Return the center [3] of the axis-aligned bounding box of the object `name`.

        The box excludes outliers, and is in the scene's coordinates.

        Raises:
            ObjectError: There is no such object.
        """
        return compute_box_center(self.get_gaussians(name).means.astype(float))

    def shape(self, result: Selection) -> Shape:
        """Measure a result or an object in the edited scene.

        Args:
            result: A `Result` or a `SceneObject`.

        Returns:
            Its oriented box, convex hull, surface samples and support plane, in the scene's
            coordinates.

        Raises:
            ObjectError: All its Gaussians have been removed.
            SceneError: Its indices are outside the scene.
        """
        return measure_shape(self.scene, validate_indices(result.indices, self.scene), result.up)

    def check_unused_name(self, name: str) -> str:
        """Return the normalized `name`.

        Raises:
            ObjectError: `name` is invalid, or an object has it.
        """
        if normalize_name(name) in self:
            raise ObjectError(f"There is already an object named {name!r}.")
        return normalize_name(name)

    def make_unique_name(self, name: str) -> str:
        """Return the normalized `name`, with a number appended if an object has it: "mug 2".

        Raises:
            ObjectError: `name` is invalid.
        """
        name = normalize_name(name)
        numbered_names = (f"{name[:190]} {number}" for number in itertools.count(2))
        return next(each for each in itertools.chain([name], numbered_names) if each not in self)

    def find_overlaps(self, indices: np.ndarray) -> dict[str, float]:
        """Find the objects that have Gaussians in a selection.

        Args:
            indices: [N], into the edited scene.

        Returns:
            The fraction of each such object that is in `indices`, by name, largest first.
        """
        is_selected = np.zeros(self._edited.size, bool)
        is_selected[indices] = True
        fractions = {
            name: float(is_selected[each.indices].mean())
            for name, each in self._state.objects.items()
        }
        largest_first = sorted(fractions.items(), key=lambda item: -item[1])
        return {name: fraction for name, fraction in largest_first if fraction}

    def keep(
        self, result: Selection, name: str, if_taken: str = "refuse", take_overlaps: bool = False
    ) -> SceneObject:
        """Make an object of a result, and of the unowned Gaussians that it encloses.

        Other objects lose the Gaussians that they have in common with it.

        Args:
            result: A `Result` or a `SceneObject`.
            name: One line of up to 200 characters.
            if_taken: If an object has that name: "refuse" it, "replace" that object, or "number"
                the name.
            take_overlaps: Whether it may take more than 10% of another object.

        Returns:
            The new object.

        Raises:
            OverlapError: It would take more than 10% of another object.
            ObjectError: `name` or `if_taken` is refused, or all its Gaussians have been removed.
            SceneError: Its indices are outside the scene.
        """
        name = self._resolve_name(name, if_taken)
        indices = select_valid_indices(self.scene, validate_indices(result.indices, self.scene))
        if not take_overlaps:
            self._check_overlaps(name, indices)
        up = parse_up(result.up)
        # A correction has filled its parts, and anything more could not be reverted with them.
        interior = (
            indices[:0] if result.additions else find_interior_indices(self.renderer, indices, up)
        )
        for other in self._state.objects.values():
            if other.name != name:
                interior = setdiff(interior, other.indices)
        new_object = SceneObject(
            name=name,
            indices=union(indices, interior),
            prompted_indices=result.prompted_indices[isin(result.prompted_indices, indices)],
            up=up,
            confidence=result.confidence,
            additions=result.additions,
        )
        self._commit_state(f"keep {name}", self._state.with_object(new_object))
        return new_object

    def rename(self, name: str, new_name: str) -> None:
        """Give the object `name` the name `new_name`.

        Raises:
            ObjectError: There is no such object, or `new_name` is invalid or another object's.
        """
        old = self[name]
        is_same_name = normalize_name(new_name) == old.name
        new = replace(old, name=old.name if is_same_name else self.check_unused_name(new_name))
        renamed = (new if each is old else each for each in self._state.objects.values())
        objects = {each.name: each for each in renamed}
        self._commit_state(f"rename {old.name}", replace(self._state, objects=objects))

    def merge(self, name: str, *others: str) -> None:
        """Add the Gaussians of the objects `others` to the object `name`, and delete `others`.

        Raises:
            ObjectError: One of the objects does not exist.
        """
        parts = [self[each] for each in (name, *others)]
        merged = replace(
            parts[0],
            indices=union(*(part.indices for part in parts)),
            prompted_indices=union(*(part.prompted_indices for part in parts)),
        )
        self._commit_state(f"merge {name}", self._state.with_object(merged))

    def delete(self, name: str) -> None:
        """Delete the object `name`, and leave its Gaussians in the scene.

        Raises:
            ObjectError: There is no such object.
        """
        self._commit_state(f"delete {name}", self._state.without_object(self[name].name))

    def remove(self, name: str) -> None:
        """Delete the object `name`, and remove its Gaussians from the scene.

        Raises:
            ObjectError: There is no such object.
        """
        state = self._state.without_object(self[name].name)
        removed = (*state.removed, self[name].indices)
        self._commit_state(f"remove {name}", replace(state, removed=removed))

    def move(self, name: str, offset: ArrayLike) -> None:
        """Translate an object.

        Args:
            name: The object.
            offset: [3], in the scene's axes and unit.

        Raises:
            ObjectError: There is no such object, or `offset` is not three finite numbers.
        """
        self._transform_object("move", name, _parse_translation(offset))

    def rotate(self, name: str, degrees: float, axis: str | ArrayLike | None = None) -> None:
        """Rotate an object, with its harmonics, about an axis through its center.

        Args:
            name: The object.
            degrees: The angle, counterclockwise.
            axis: A name such as "z" or "-y", or a vector [3]. The default is the object's up.

        Raises:
            ObjectError: There is no such object, or `degrees` is not a finite number.
            SettingsError: `axis` is invalid.
        """
        axis = self[name].up if axis is None else parse_up(axis, "`axis`")
        rotation = Rotation.from_rotvec(axis * _parse_numbers(degrees, "degrees"), degrees=True)
        self._transform_about_center("rotate", name, rotation.as_matrix())

    def scale(self, name: str, factor: float) -> None:
        """Scale an object uniformly about its center.

        Args:
            name: The object.
            factor: The ratio of the new size to the current one.

        Raises:
            ObjectError: There is no such object, `factor` is not a finite number, or the total
                scale would be outside `MIN_SCALE` to `MAX_SCALE`.
        """
        self._transform_about_center("scale", name, np.eye(3) * _parse_numbers(factor, "factor"))

    def duplicate(
        self, name: str, new_name: str = "", offset: ArrayLike = (0, 0, 0)
    ) -> SceneObject:
        """Append a copy of an object's Gaussians to the scene, as a new object.

        Args:
            name: The object.
            new_name: The copy's name. The default is `name` with a number.
            offset: [3], the copy's translation in the scene's axes and unit.

        Returns:
            The copy.

        Raises:
            ObjectError: There is no such object, `new_name` or `offset` is refused, or the scene
                would have too many Gaussians.
        """
        source = self[name]
        translation = _parse_translation(offset)
        new_name = (
            self.check_unused_name(new_name) if new_name else self.make_unique_name(source.name)
        )
        edited = self._edited
        if edited.size + len(source.indices) > MAX_GAUSSIANS:
            raise ObjectError(
                f"A copy of {source.name!r} would exceed the limit of {MAX_GAUSSIANS:,} Gaussians."
            )
        placements = self._compose_placements(source, translation)
        self._commit_state(
            f"duplicate {source.name}",
            self._state.with_copy(source, new_name, edited.size, placements),
            sources=np.append(self.history.sources, edited.get_sources(source.indices)),
        )
        return self[new_name]

    def undo(self) -> str:
        """Revert the last edit. The history holds the last `MAX_UNDO_STEPS` edits.

        Returns:
            The edit's description, such as "move mug".

        Raises:
            ObjectError: There is nothing to undo.
        """
        if not self.history.current_index:
            raise ObjectError("There is nothing to undo.")
        description = self._state.description
        self.history = replace(self.history, current_index=self.history.current_index - 1)
        return description

    def redo(self) -> str:
        """Repeat the last undone edit.

        Returns:
            The edit's description, such as "move mug".

        Raises:
            ObjectError: There is nothing to redo.
        """
        if self.history.current_index + 1 == len(self.history.states):
            raise ObjectError("There is nothing to redo.")
        self.history = replace(self.history, current_index=self.history.current_index + 1)
        return self._state.description

    def mask(self, camera: Camera, name: str) -> np.ndarray:
        """Render the mask of an object in the edited scene.

        Args:
            camera: The view, in the scene's coordinates.
            name: The object.

        Returns:
            [H, W] bool: the pixels in which the object is not occluded.

        Raises:
            ObjectError: There is no such object.
        """
        return render_mask(self.renderer, camera, self[name].indices)

    def export(
        self,
        path: PathLike,
        name: str | Selection | None = None,
        *,
        rest: bool = False,
        upright: str | ArrayLike | None = None,
        camera: Camera | None = None,
        placement: Similarity | None = None,
        overwrite: bool = False,
        spz_axes: str | None = None,
    ) -> None:
        """Write an object, a result or the edited scene to a file.

        Args:
            path: Its suffix selects the format: .ply, .spz or .glb for the Gaussians, .npy or
                .txt for their indices, .png for a mask, or .gif for a turntable animation.
            name: An object's name, or a result. The default is the edited scene.
            rest: Write the complement of `name` instead, or of all objects if `name` is None.
            upright: An axis such as "z" or "-y", or a vector [3]. The Gaussians are centered on
                the origin, and rotated so that their up is along it.
            camera: The view of a .png. Other formats take none.
            placement: A transform into another frame and unit, applied before `upright`.
            overwrite: Whether to replace an existing file.
            spz_axes: The axes of an .spz file, such as "RDF".

        Raises:
            ObjectError: There is no such object, or the result is of another scene.
            OutputError: An option does not fit the format, no Gaussian is selected, or the file
                exists, is the scene itself or cannot be written.
            SettingsError: `upright` or `spz_axes` is invalid.
        """
        upright = None if upright is None else parse_up(upright)
        source = self._create_export_source(name, rest)
        if placement:
            source = source.transformed(placement)
        source.write_file(
            resolve_output_path(path, self.original),
            upright=upright,
            camera=camera,
            overwrite=overwrite,
            spz_axes=spz_axes,
        )

    @property
    def _state(self) -> State:
        return self.history.current_state

    @property
    def _edited(self) -> EditedScene:
        self._edited_cache = self._edited_cache.updated(self.history)
        return self._edited_cache

    def _commit_state(
        self, description: str, state: State, sources: np.ndarray | None = None
    ) -> None:
        past = self.history.states[: self.history.current_index + 1][-MAX_UNDO_STEPS:]
        self.history = History(
            states=(*past, replace(state, description=description)),
            current_index=len(past),
            sources=self.history.sources if sources is None else sources,
        )

    def _resolve_name(self, name: str, if_taken: str) -> str:
        if if_taken == "refuse":
            return self.check_unused_name(name)
        if if_taken == "replace":
            return normalize_name(name)
        if if_taken == "number":
            return self.make_unique_name(name)
        raise ObjectError(
            f"`if_taken` must be one of refuse, replace, number, but is {if_taken!r:.40}."
        )

    def _check_overlaps(self, name: str, indices: np.ndarray) -> None:
        overlaps = [
            f"{fraction:.0%} of {other!r}"
            for other, fraction in self.find_overlaps(indices).items()
            if other != name and fraction > MAX_OVERLAP
        ]
        if overlaps:
            raise OverlapError(
                f"Keeping {name!r} would take {' and '.join(overlaps[:5])}: correct the result, "
                "or set `take_overlaps`."
            )

    def _transform_about_center(self, action_name: str, name: str, linear: np.ndarray) -> None:
        similarity = make_pose(linear, (np.eye(3) - linear) @ self.compute_center(name))
        self._transform_object(action_name, name, similarity)

    def _transform_object(self, action_name: str, name: str, similarity: np.ndarray) -> None:
        target = self[name]
        placements = self._compose_placements(target, similarity)
        state = self._state.with_moved(target, placements, up=similarity[:3, :3] @ target.up)
        self._commit_state(f"{action_name} {name}", state)

    def _compose_placements(self, target: SceneObject, similarity: np.ndarray) -> list[Placement]:
        """Return the placements of `target` after `similarity` [4, 4]."""
        placements = [
            Placement(placement.indices, similarity @ placement.similarity)
            for placement in self._edited.placement_index.split_indices(target.indices)
        ]
        for placement in placements:
            scale = np.cbrt(np.linalg.det(placement.similarity[:3, :3]))
            if not MIN_SCALE <= scale <= MAX_SCALE:
                raise ObjectError(
                    f"The scale of {target.name!r} must stay between {MIN_SCALE:g} and "
                    f"{MAX_SCALE:g}, but would be {scale:g}."
                )
        return placements

    def _create_export_source(self, name: str | Selection | None, rest: bool) -> ExportSource:
        edited = self._edited
        selection = self[name] if isinstance(name, str) else name
        is_selected = np.full(edited.size, selection is None and not rest)
        if selection is not None:
            max_index = selection.indices.max(initial=0)
            if max_index >= edited.size:
                raise ObjectError(
                    f"The result is of another scene: it has the index {max_index}, and this "
                    f"scene has {edited.size} Gaussians."
                )
            is_selected[selection.indices] = True
        elif rest:
            for each in self._state.objects.values():
                is_selected[each.indices] = True
        indices = np.flatnonzero((is_selected != rest) & edited.compute_presence_mask())
        if selection is not None and not rest:
            up = selection.up
        else:
            up = self.original.planes.up if self.up is None else self.up
        return ExportSource(
            indices=indices,
            up=up,
            get_gaussians=lambda: edited.gather(indices),
            get_renderer=lambda: self.renderer,
        )


def _parse_translation(offset: ArrayLike) -> np.ndarray:
    """Return the transform [4, 4] that translates by `offset`."""
    return make_pose(np.eye(3), _parse_numbers(offset, "offset", shape=(3,)))


def _parse_numbers(values: ArrayLike, parameter: str, shape: tuple[int, ...] = ()) -> np.ndarray:
    try:
        numbers = np.array(values, float).reshape(shape)
        if (np.abs(numbers) < MAX_MAGNITUDE).all():
            return numbers
    except (TypeError, ValueError, OverflowError):
        pass
    expected = "three finite numbers" if shape else "a finite number"
    raise ObjectError(f"`{parameter}` must be {expected}, but is {values!r:.60}.")
