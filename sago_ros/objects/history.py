"""The undo history of a scene's objects, as an immutable value."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from sago_ros.objects.state import State
from sago_ros.scene import Scene

MAX_UNDO_STEPS = 100


@dataclass(frozen=True, eq=False)
class History:
    """Undo preserves `sources`, `fills` and `revision`, so no index or revision is reused.

    Attributes:
        states: Oldest first.
        current_index: Into `states`. Later ones have been undone.
        sources: For each appended Gaussian, the index of its values in the concatenation of the
            original scene and `fills`.
        fills: The Gaussians that were generated to close each hole.
        revision: Increases with each edit, undo and redo.
        object_revisions: For each object of the current state, `revision` at its last change.
    """

    states: tuple[State, ...]
    current_index: int = 0
    sources: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    fills: tuple[Scene, ...] = ()
    revision: int = 0
    object_revisions: Mapping[str, int] = field(default_factory=dict)

    @property
    def current_state(self) -> State:
        return self.states[self.current_index]

    def with_state(self, state: State) -> History:
        """Append `state` as a new undo step, which discards the undone ones."""
        states = self.list_states_with(state)
        return self._advance_revision(states, len(states) - 1)

    def with_current_index(self, current_index: int) -> History:
        return self._advance_revision(self.states, current_index)

    def with_copies(self, sources: np.ndarray) -> History:
        """Append Gaussians whose values are at the indices `sources`."""
        return replace(self, sources=np.append(self.sources, sources))

    def with_fill(self, gaussians: Scene, original_size: int) -> History:
        """Append generated `gaussians` to a scene that was loaded with `original_size`."""
        sources = original_size + sum(map(len, self.fills)) + np.arange(len(gaussians))
        return replace(self.with_copies(sources), fills=(*self.fills, gaussians))

    def list_states_with(self, state: State) -> tuple[State, ...]:
        """Return the states that undo can reach after an edit that leads to `state`."""
        return *self.states[: self.current_index + 1][-MAX_UNDO_STEPS:], state

    def _advance_revision(self, states: tuple[State, ...], current_index: int) -> History:
        revision = self.revision + 1
        previous_objects = self.current_state.objects
        object_revisions = {
            name: self.object_revisions[name] if previous_objects.get(name) is each else revision
            for name, each in states[current_index].objects.items()
        }
        return replace(
            self,
            states=states,
            current_index=current_index,
            revision=revision,
            object_revisions=object_revisions,
        )
