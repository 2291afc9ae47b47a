"""The Gaussians of a scene in the current state of its edit history."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from sago_ros.objects.annotation import add_columns
from sago_ros.objects.history import History
from sago_ros.objects.state import Placement, PlacementIndex
from sago_ros.scene import Scene, columns
from sago_ros.scene.coordinates import choose_coordinate_dtype
from sago_ros.scene.editing import transform_scene
from sago_ros.scene.patched import patch_scene
from sago_ros.utils.indices import isin, setdiff

# By `Placement.get_key`: the indices, which keep their id in use, and the Gaussians at them.
type PlacedGaussians = Mapping[tuple[int, bytes], tuple[np.ndarray, Scene]]


class EditedScene:
    """Computes `scene` on first use, and transforms only what the previous one has not."""

    def __init__(
        self, original: Scene, history: History, placed: PlacedGaussians | None = None
    ) -> None:
        self._original = original
        self._state = history.current_state
        self._sources = history.sources
        self._fills = history.fills
        self._placed = placed or {}
        self.original_size = len(original)
        self.size = len(original) + len(history.sources)

    def updated(self, history: History) -> EditedScene:
        """Return the edited scene of `history`, which is this one if no Gaussian has changed."""
        state = history.current_state
        has_same_sources = history.sources is self._sources or not (
            len(history.sources) or len(self._sources)
        )
        if has_same_sources and state.has_same_gaussians(self._state):
            self._state = state
            return self
        return EditedScene(self._original, history, self._placed)

    @cached_property
    def placement_index(self) -> PlacementIndex:
        return PlacementIndex(self._state.placements)

    @cached_property
    def scene(self) -> Scene:
        if not (self._state.placements or self._state.removed or len(self._sources)):
            return self._original
        self._placed = {
            each.get_key(): self._placed.get(each.get_key())
            or (each.indices, self._apply_placement(each))
            for each in self._state.placements
        }
        return patch_scene(
            self._original,
            self.size,
            list(self._placed.values()),
            self.absent_indices,
            filled_indices=self.filled_indices,
        )

    @cached_property
    def absent_indices(self) -> np.ndarray:
        """The Gaussians that were removed, or appended by an undone edit, in no order."""
        appended = np.arange(len(self._original), self.size)
        undone = appended[~self.placement_index.is_placed(appended)]
        return np.concatenate([undone, *self._state.removed])

    @cached_property
    def filled_indices(self) -> np.ndarray:
        """The present Gaussians that were generated, or copied from such, in ascending order."""
        original = self._original
        is_filled = (self._sources >= len(original)) | isin(self._sources, original.filled_indices)
        indices = np.append(original.filled_indices, len(original) + np.flatnonzero(is_filled))
        return setdiff(indices, self.absent_indices) if len(indices) else indices

    def get_sources(self, indices: np.ndarray) -> np.ndarray:
        """Map ascending `indices` to those of their values: see `History.sources`."""
        originals, copies = np.split(indices, [np.searchsorted(indices, len(self._original))])
        return np.append(originals, self._sources[copies - len(self._original)])

    def gather(self, indices: np.ndarray) -> Scene:
        """Return `scene[indices]` for ascending `indices`, without computing `scene`."""
        if not (self._state.placements and len(indices)):
            return self._original[indices]
        groups = self.placement_index.split_indices(indices)
        table = np.concatenate([self._apply_placement(group).table for group in groups])
        order = np.concatenate([group.indices for group in groups]).argsort(kind="stable")
        return Scene(table[order], self._original.comments)

    def gather_marked(self, indices: np.ndarray) -> Scene:
        """Like `gather`, with a column that marks the filled Gaussians if there are any."""
        is_filled = isin(indices, self.filled_indices)
        if is_filled.any():
            return add_columns(self.gather(indices), {columns.FILLED: is_filled.astype(np.uint8)})
        return self.gather(indices)

    def select_present(self, mask: np.ndarray) -> np.ndarray:
        """Return the indices at which `mask` [size] is true, without `absent_indices`."""
        return setdiff(np.flatnonzero(mask), self.absent_indices)

    def _apply_placement(self, placement: Placement) -> Scene:
        sources = self.get_sources(placement.indices)
        return transform_scene(self._gather_sources(sources), placement.similarity)

    def _gather_sources(self, sources: np.ndarray) -> Scene:
        """Return the untransformed Gaussians at `sources`, with the original scene's columns."""
        original = self._original
        if sources.max(initial=-1) < len(original):
            return original[sources]
        parts = (original, *self._fills)
        starts = np.cumsum([0, *map(len, parts)])
        part_indices = np.searchsorted(starts, sources, side="right") - 1
        tables = []
        for part_index in np.unique(part_indices):
            rows = parts[part_index].table[sources[part_indices == part_index] - starts[part_index]]
            tables.append(_convert_rows(rows, original.row_dtype) if part_index else rows)
        order = part_indices.argsort(kind="stable").argsort()
        return Scene(np.concatenate(tables)[order], original.comments)


def _convert_rows(rows: np.ndarray, row_dtype: np.dtype) -> np.ndarray:
    """Return `rows` with the columns of `row_dtype`, in which those that they lack are zero."""
    stored_names = rows.dtype.names or ()
    min_dtypes = {name: np.dtype("f4") for name in stored_names}
    coordinates = np.column_stack([rows[name] for name in columns.MEAN])
    min_dtypes |= dict.fromkeys(columns.MEAN, choose_coordinate_dtype(coordinates))
    fields = [
        (name, np.promote_types(row_dtype[name], min_dtypes.get(name, row_dtype[name])))
        for name in row_dtype.names or ()
    ]
    table = np.zeros(len(rows), fields)
    for name in stored_names:
        table[name] = rows[name]
    if columns.FILLED in (row_dtype.names or ()):
        table[columns.FILLED] = 1
    return table
