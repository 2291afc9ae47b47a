"""The viewer's state and commands, independent of the browser. It is not thread-safe."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import StrEnum
from functools import partial
from typing import Any

import numpy as np

from sago_ros.errors import NotFoundError, ObjectError, OverlapError, PromptError
from sago_ros.geometry.camera import Camera
from sago_ros.geometry.prompt import Prompt
from sago_ros.interfaces import GaussianSelection
from sago_ros.objects.export import render_mask
from sago_ros.objects.membership import select_new_parts
from sago_ros.objects.overview import render_thumbnail
from sago_ros.objects.state import normalize_name
from sago_ros.utils.indices import isin
from sago_ros.viewer import messages
from sago_ros.viewer.backend import (
    ProgressCallback,
    Question,
    Reply,
    ResultLoader,
    ViewerBackend,
    ViewerResult,
)
from sago_ros.viewer.found import THUMBNAIL_SIDE, FoundObject
from sago_ros.viewer.history import Step, UndoHistory
from sago_ros.viewer.selection import restrict_selection, subtract_prompt, unite_selections

BACKGROUND = ""  # in place of an object's name: the Gaussians that belong to no object


class Mode(StrEnum):
    """How a prompt combines with the selection. The values are the page's labels."""

    REPLACE = "selects"
    ADD = "adds (Shift)"
    SUBTRACT = "takes away (Alt)"


class ViewerSession:
    def __init__(self, backend: ViewerBackend) -> None:
        self.backend = backend
        self.snapshot = backend.get_snapshot()
        self.selection: ViewerResult | None = None
        self.current_name = next(reversed(self.snapshot.objects), "")  # in the list of objects
        self.hidden_names: set[str] = set()
        self.is_isolated = False  # whether only the current object is shown
        self.found: Sequence[FoundObject] = ()  # by `find_all`
        self.keep_count = 0
        self._is_selection_claimed = False  # if so, other clients' results do not replace it
        self._history = UndoHistory(backend.edit)

    # The selection

    def apply_prompt(
        self, camera: Camera, prompt: Prompt, mode: Mode, on_progress: ProgressCallback
    ) -> Reply:
        self.refresh()  # another client may just have kept the selection
        self._check_not_hidden(camera, prompt)
        segment = partial(self.backend.segment, camera, on_progress=on_progress)
        if self.selection is None and mode is Mode.SUBTRACT:
            raise PromptError("Nothing is selected, so there is nothing to take away from.")
        if self.selection is None or mode is Mode.REPLACE:
            try:
                return self._select(self._reconcile(segment(prompt, None), []), "select")
            except NotFoundError:
                self.clear_selection()  # or its highlight would look like the prompt's result
                raise
        self.claim_selection()
        previous = self.selection.gaussians
        name = self.selection.object_name
        if mode is Mode.ADD:
            result = self._add(segment, prompt, previous)
        else:
            result = self._subtract(segment, camera, prompt, previous)
        if np.array_equal(result.gaussians.indices, previous.indices):
            return "The selection is unchanged."
        if name:
            return self._store(replace(result, object_name=name), name, previous)
        verb = "add to" if mode is Mode.ADD else "take away from"
        return self._select(result, f"{verb} the selection")

    def find_text(
        self, camera: Camera, text: str, mode: Mode, on_progress: ProgressCallback
    ) -> Reply:
        """Select the object that is named `text`, wherever it is, or else a match in the view."""
        self.refresh()
        names = [
            name for name in self.snapshot.objects if name.casefold() == text.strip().casefold()
        ]
        if names and mode is Mode.REPLACE:
            return self.select_object(names[0])
        try:
            return self.apply_prompt(camera, _parse_text(text), mode, on_progress)
        except NotFoundError as error:
            if mode is not Mode.REPLACE:
                raise
            raise NotFoundError(f"{error} {messages.SEARCH_HINT}") from error

    def search_scene(self, text: str, on_progress: ProgressCallback) -> str:
        """Select the best match of `text` in the whole scene."""
        self.refresh()
        best = self.backend.find_objects(_parse_text(text).text, on_progress)[0]
        return self._select(self._reconcile(best, []), "select")

    def select_object(self, name: str) -> str:
        return self._select(ViewerResult(self._get_object(name), name), f"select {name}")

    def clear_selection(self) -> str:
        return self._select(None, "clear the selection") if self.selection else messages.READY

    def claim_selection(self) -> None:
        self._is_selection_claimed = self.selection is not None

    def keep(self, name: str) -> Reply:
        self.refresh()
        result = self._get_selection()
        if result.object_name:
            raise ObjectError(f"The selection is already kept as {result.object_name}.")
        self.claim_selection()
        if (name := normalize_name(name)) not in self.snapshot.objects:
            return self._store(result, name, None)
        store = partial(self._store, result, name, self.snapshot.objects[name])
        return _confirm(f"There is already an object named {name}.", "Replace it", store)

    # The objects that were found without a prompt

    def find_all(self, camera: Camera, on_progress: ProgressCallback) -> str:
        self.refresh()
        results = self.backend.segment_scene(camera, on_progress)
        renderer = self.snapshot.renderer
        self.found = [
            FoundObject(
                result.gaussians,
                render_thumbnail(renderer, result.gaussians, camera.position, THUMBNAIL_SIDE),
            )
            for result in results
        ]
        if not results:
            raise NotFoundError("No object was found in this view.")
        return f"Objects found: {len(results)}. Select one in the list, or Keep all."

    def select_found(self, found: FoundObject) -> str:
        self.refresh()
        result = self._reconcile(ViewerResult(found.gaussians), list(self.snapshot.objects))
        if result is None:
            raise ObjectError("That object has been removed.")
        self.choose_object(result.object_name or self.current_name)
        return self._select(result, "select")

    def keep_found(self) -> str:
        """Keep those that are not objects yet, as one undo step."""
        self.refresh()
        found = [each.gaussians for each in self.found]
        kept = list(self.snapshot.objects.values())
        if not (selections := list(select_new_parts(found, kept, self.snapshot.renderer).values())):
            raise ObjectError("All found objects have been kept or removed already.")
        self.backend.keep_all(selections, "object")
        self._history.record(Step("", True, self.selection))
        self._load_snapshot()
        self.keep_count += 1
        return f"Objects kept: {len(selections)}. Choose one to rename, edit or download it."

    def clear_found(self) -> str:
        self.found = ()
        return messages.READY

    # The objects

    def choose_object(self, name: str) -> None:
        self.current_name = name if name in self.snapshot.objects else ""

    def set_hidden(self, name: str, is_hidden: bool) -> None:
        self._get_object(name)
        self.hidden_names = self.hidden_names | {name} if is_hidden else self.hidden_names - {name}

    def get_invisible_names(self) -> set[str]:
        if self.is_isolated and self.current_name:
            return {BACKGROUND, *self.snapshot.objects} - {self.current_name}
        return self.hidden_names

    def edit_object(self, action: str, name: str, **arguments: Any) -> str:
        """`action` is rename, move, rotate, duplicate or remove."""
        self._get_object(name)
        was_hidden = name in self.hidden_names
        self.backend.edit(action, name=name, **arguments)
        self._history.record(Step("", True, self.selection))
        self._load_snapshot()
        if action != "rename":
            return f"{action.capitalize()}d {name}."
        self.set_hidden(new_name := normalize_name(arguments["new_name"]), was_hidden)
        return f"Renamed {name} to {new_name}."

    def step_history(self, action: str) -> str:
        """`action` is undo or redo."""
        self.refresh()
        step = self._history.apply(action, self.selection)
        self.selection = step.selection
        self._load_snapshot()
        self.claim_selection()
        return f"{action.capitalize()}ne: {step.description}."

    def export(self, scope: str, name: str, suffix: str, trim: bool = False) -> tuple[str, bytes]:
        """Return the file name and content of the "selection", the "object" or the "scene"."""
        source: str | GaussianSelection | None = None
        if scope == "selection":
            source = self._get_selection().gaussians
        elif scope == "object":
            self._get_object(source := name)
        content = self.backend.export(source, suffix, trim and scope != "scene")
        return _get_file_stem(scope, name) + suffix, content

    def export_model(self, scope: str, name: str, suffix: str, scale: float) -> tuple[str, bytes]:
        """Like `export`, for a ZIP archive of a mesh or a simulator's model."""
        if scope == "selection" and not (name := self._get_selection().object_name):
            raise ObjectError("Only a kept object has a mesh: keep the selection first.")
        if scope != "scene":
            self._get_object(name)
        content = self.backend.export_model(None if scope == "scene" else name, suffix, scale)
        return f"{_get_file_stem(scope, name)}{suffix}.zip", content

    # Changes from outside

    def answer(self, option: Callable[[], Reply]) -> Reply:
        """Run an option of a `Question`, which may load other objects."""
        reply = option()
        self.refresh()
        return reply

    def refresh(self) -> str:
        """Load what another client has changed. Return a message, or "" if there is no change."""
        previous = self.snapshot
        current_name = self.current_name
        self._load_snapshot()
        if self.snapshot.is_equivalent(previous):
            return ""
        self._history.discard_edits()
        if current_name:  # the list must not change under the user's next command
            self.choose_object(current_name)
        return "Another client has changed the scene or its objects."

    def show_external_result(self, load_result: ResultLoader) -> str:
        """Select another client's result, unless the user is working on a selection."""
        message = self.refresh()
        if not (result := load_result()):
            return message
        if self.selection and self._is_selection_claimed:
            return "Another client has a new result. Your selection is unchanged."
        self.selection = self._reconcile(result, list(self.snapshot.objects))
        self._is_selection_claimed = False
        if self.selection is None:
            return message
        return f"From another client. {messages.describe_selection(self.selection, self.snapshot)}"

    def _add(
        self, segment: Callable[..., ViewerResult], prompt: Prompt, previous: GaussianSelection
    ) -> ViewerResult:
        if not prompt.text:
            return segment(prompt, previous)
        result = segment(prompt, None)
        return replace(result, gaussians=unite_selections(previous, result.gaussians))

    def _subtract(
        self,
        segment: Callable[..., ViewerResult],
        camera: Camera,
        prompt: Prompt,
        previous: GaussianSelection,
    ) -> ViewerResult:
        if prompt.points:
            return segment(Prompt(negative_points=prompt.points), previous)
        try:
            found = segment(prompt, None).gaussians
        except NotFoundError:
            if prompt.text:
                raise
            found = None
        remaining = subtract_prompt(self.snapshot.renderer, previous, camera, prompt, found)
        if remaining is None:
            raise NotFoundError("That would take away the whole selection: use Clear or Remove.")
        return ViewerResult(remaining)

    def _select(self, result: ViewerResult | None, description: str) -> str:
        self._history.record(Step(description, False, self.selection))
        self.selection = result
        self.claim_selection()
        return messages.describe_selection(result, self.snapshot) if result else messages.READY

    def _store(
        self,
        result: ViewerResult,
        name: str,
        replaced: GaussianSelection | None,
        take_overlaps: bool = False,
    ) -> Reply:
        """Keep `result` as `name`. It stays selected if it is a correction of that object."""
        try:
            self.backend.keep(result.gaussians, name, replaced, take_overlaps)
        except OverlapError:
            self.refresh()
            overlaps = messages.describe_overlaps(replace(result, object_name=name), self.snapshot)
            return _confirm(
                f"The selection includes {overlaps}. A Gaussian belongs to one object only, and "
                "an object that loses all of them is deleted.",
                "Take them",
                partial(self._store, result, name, replaced, True),
            )
        is_correction = bool(result.object_name)
        self._history.record(Step(f"correct {name}" if is_correction else "", True, self.selection))
        self.selection = result if is_correction else None
        self._load_snapshot()
        self.choose_object(name)
        if is_correction:
            return f"Corrected {name}: it has {len(self._get_object(name).indices):,} Gaussians."
        self.keep_count += 1
        return f"Kept {name}. Edit or download it below, or click another object."

    def _load_snapshot(self) -> None:
        previous = self.snapshot
        self.snapshot = self.backend.get_snapshot()
        if self.snapshot.scene_id != previous.scene_id:
            self.selection = None
            self.found = ()
            self._history = UndoHistory(self.backend.edit)
        new_names = [name for name in self.snapshot.objects if name not in previous.objects]
        # After a removal no object is current, so that a repeated command has no target.
        self.choose_object(new_names[-1] if new_names else self.current_name)
        self.hidden_names &= self.snapshot.objects.keys()
        if self.selection and self.snapshot.revision != previous.revision:
            self.selection = replace(self.selection, drone_poses=(), images=())
        self.selection = self.selection and self._reconcile(self.selection, new_names)

    def _reconcile(self, result: ViewerResult, new_names: list[str]) -> ViewerResult | None:
        """Return `result` as it is in the snapshot, or None if it no longer exists.

        It may have been kept as, or renamed to, one of `new_names`.
        """
        objects = self.snapshot.objects
        indices = result.gaussians.indices
        for name in (result.object_name, *new_names):
            if name in objects and (
                name == result.object_name or _is_kept_as(indices, objects[name])
            ):
                return replace(result, gaussians=objects[name], object_name=name)
        if result.object_name:
            return None
        valid = restrict_selection(result.gaussians, self.snapshot.renderer.gather(indices).indices)
        return replace(result, gaussians=valid) if valid else None

    def _check_not_hidden(self, camera: Camera, prompt: Prompt) -> None:
        """The pipeline renders the whole scene, so a hidden object must not occlude the prompt."""
        if prompt.text or not (names := self.get_invisible_names()):
            return
        is_hidden = np.full(self.snapshot.size, BACKGROUND in names)
        for name, selection in self.snapshot.objects.items():
            is_hidden[selection.indices] = name in names
        x, y = prompt.marked_pixels.mean(axis=0).astype(int)
        pixel = camera.cropped((x, y, x + 1, y + 1))
        if render_mask(self.snapshot.renderer, pixel, np.flatnonzero(is_hidden)).any():
            raise PromptError("Something hidden is in the way there: show it, or turn the view.")

    def _get_selection(self) -> ViewerResult:
        if self.selection is None:
            raise ObjectError("Nothing is selected: click an object first.")
        return self.selection

    def _get_object(self, name: str) -> GaussianSelection:
        if name not in self.snapshot.objects:
            raise ObjectError("Choose an object in the list first.")
        return self.snapshot.objects[name]


def _parse_text(text: str) -> Prompt:
    if not text.strip():
        raise PromptError("Type some words first, such as red mug.")
    return Prompt(text=text)


def _get_file_stem(scope: str, name: str) -> str:
    return (scope == "object" and re.sub(r"\W+", "_", name).strip("_")[:60]) or scope


def _is_kept_as(indices: np.ndarray, kept: GaussianSelection) -> bool:
    """`Objects.keep` adds the enclosed Gaussians, so the object can be a superset."""
    return 2 * len(indices) > len(kept.indices) and bool(isin(indices, kept.indices).all())


def _confirm(text: str, label: str, command: Callable[[], Reply]) -> Question:
    return Question(text, {label: command, "Cancel": lambda: "Nothing was changed."})
