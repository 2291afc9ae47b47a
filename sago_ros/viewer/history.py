"""One undo history for the selection's changes and the backend's edits."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

from sago_ros.viewer.backend import ViewerResult

MAX_STEP_COUNT = 100


@dataclass(frozen=True)
class Step:
    description: str  # empty for the backend's own description
    is_edit: bool  # whether the backend's history has a step for it too
    selection: ViewerResult | None  # on the other side of the step


class UndoHistory:
    def __init__(self, edit: Callable[[str], str]) -> None:
        """`edit` runs "undo" or "redo" in the backend, and returns the edit's description."""
        self._edit = edit
        self._undo_steps = deque[Step](maxlen=MAX_STEP_COUNT)
        self._redo_steps = deque[Step](maxlen=MAX_STEP_COUNT)

    def record(self, step: Step) -> None:
        self._undo_steps.append(step)
        self._redo_steps.clear()

    def apply(self, action: str, selection: ViewerResult | None) -> Step:
        """Run `action`, "undo" or "redo", and return the step with the selection to restore."""
        source = self._undo_steps
        target = self._redo_steps
        if action == "redo":
            source, target = target, source
        # The backend also has the edits of earlier runs and of other clients.
        step = source[-1] if source else Step("", True, selection)
        description = self._edit(action) if step.is_edit else ""
        if source:
            source.pop()
        target.append(replace(step, selection=selection))
        return replace(step, description=step.description or description)

    def discard_edits(self) -> None:
        """Drop the steps from the latest edit back, which no longer match the backend's history."""
        for steps in (self._undo_steps, self._redo_steps):
            while any(step.is_edit for step in steps):
                steps.popleft()
