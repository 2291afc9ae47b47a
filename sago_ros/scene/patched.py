"""An edited scene, stored as its original and a patch, so that an edit copies no whole column."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from sago_ros.geometry.region import ConvexRegion
from sago_ros.geometry.up import DominantPlanes
from sago_ros.scene.gaussians import ColumnName, RowReader, Scene
from sago_ros.utils.indices import setdiff

DECODED_COLUMNS: tuple[ColumnName, ...] = ("means", "scales", "wxyz", "opacities", "harmonics")


def _define_merged_column(name: ColumnName) -> cached_property[np.ndarray]:
    def merge_column(scene: PatchedScene) -> np.ndarray:
        original_rows = getattr(scene.original, name)
        patch_rows = getattr(scene.patch, name)
        rows = np.empty((len(scene), *patch_rows.shape[1:]), patch_rows.dtype)
        rows[: len(original_rows)] = original_rows
        rows[scene.patch_indices] = patch_rows
        return rows

    return cached_property(merge_column)


class PatchedScene(Scene):
    """The result of `patch_scene`. Its `center`, `extent` and `planes` are the original's.

    A whole column, such as `means`, is assembled on first use. The methods use none.

    Attributes:
        original: The scene without the patch.
        patch: The Gaussians that were replaced, appended or removed, with the widest dtypes.
        patch_indices: The ascending index of each Gaussian of `patch`.
    """

    original: Scene
    patch: Scene
    patch_indices: np.ndarray

    table = _define_merged_column("table")
    means = _define_merged_column("means")
    scales = _define_merged_column("scales")
    wxyz = _define_merged_column("wxyz")
    opacities = _define_merged_column("opacities")
    harmonics = _define_merged_column("harmonics")
    valid = _define_merged_column("valid")

    def __init__(
        self, original: Scene, patch: Scene, patch_indices: np.ndarray, is_patched: np.ndarray
    ) -> None:
        object.__setattr__(self, "comments", original.comments)
        self.original = original
        self.patch = patch
        self.patch_indices = patch_indices
        self._is_patched = is_patched  # [N] bool

    def __len__(self) -> int:
        return len(self._is_patched)

    def __getitem__(self, selection: np.ndarray | slice) -> Scene:
        is_index_array = isinstance(selection, np.ndarray) and selection.dtype.kind == "i"
        if isinstance(selection, np.ndarray) and is_index_array and (selection >= 0).all():
            indices = selection
        else:
            indices = np.arange(len(self))[selection]
        table, removed = self.read_rows(_read_stored_rows, indices)
        return Scene(table, self.comments, removed)

    def read_rows(self, reader: RowReader, indices: np.ndarray) -> Sequence[np.ndarray]:
        offsets = np.flatnonzero(self._is_patched[indices])
        patch_columns = reader(self.patch, np.searchsorted(self.patch_indices, indices[offsets]))
        if len(offsets) == len(indices):
            return patch_columns
        # The row that is read in place of an appended Gaussian's is overwritten.
        original_columns = self.original.read_rows(reader, indices.clip(max=len(self.original) - 1))
        columns = []
        for original_rows, patch_rows in zip(original_columns, patch_columns, strict=True):
            rows = original_rows.astype(patch_rows.dtype, copy=False)
            rows[offsets] = patch_rows
            columns.append(rows)
        return columns

    @cached_property
    def removed(self) -> np.ndarray:
        removed = np.zeros(len(self), bool)
        if self.original.removed is not None:
            removed[: len(self.original)] = self.original.removed
        removed[self.patch_indices] = self.patch.removed
        return removed

    @cached_property
    def merged(self) -> Scene:
        """The same Gaussians as a plain scene, with all columns assembled."""
        scene = Scene(self.table, self.comments, self.removed)
        names = *DECODED_COLUMNS, "valid", "filled_indices", "center", "extent", "planes"
        vars(scene).update({name: getattr(self, name) for name in names})
        return scene

    @property
    def row_dtype(self) -> np.dtype:
        return self.patch.row_dtype

    @property
    def coordinate_dtype(self) -> np.dtype:
        return self.patch.coordinate_dtype

    @cached_property
    def invalid_indices(self) -> np.ndarray:
        unpatched_indices = setdiff(self.original.invalid_indices, self.patch_indices)
        return np.sort(np.append(unpatched_indices, self.patch_indices[~self.patch.valid]))

    @cached_property
    def extent(self) -> float:
        return self.original.extent

    @cached_property
    def center(self) -> np.ndarray:
        return self.original.center

    @cached_property
    def planes(self) -> DominantPlanes:
        return self.original.planes

    def find_indices_in(self, region: ConvexRegion) -> np.ndarray:
        indices = self._merge_indices(
            self.original.find_indices_in(region), self.patch.find_indices_in(region)
        )
        return np.sort(indices, kind="stable")  # which merges the two ascending runs

    def find_indices_near(self, region: ConvexRegion, margin_factor: float = 1.0) -> np.ndarray:
        return self._merge_indices(
            self.original.find_indices_near(region, margin_factor),
            self.patch.find_indices_near(region, margin_factor),
        )

    def _merge_indices(self, original_indices: np.ndarray, patch_offsets: np.ndarray) -> np.ndarray:
        unpatched_indices = original_indices[~self._is_patched[original_indices]]
        return np.append(unpatched_indices, self.patch_indices[patch_offsets])


def patch_scene(
    scene: Scene,
    size: int,
    changes: Sequence[tuple[np.ndarray, Scene]],
    removed: np.ndarray,
    filled_indices: np.ndarray | None = None,
) -> PatchedScene:
    """Return an edited scene, in time that is proportional to the changed and removed Gaussians.

    Args:
        scene: The original scene, which provides the first Gaussians.
        size: The number of Gaussians, including appended ones.
        changes: Pairs of indices and the Gaussians that are stored at them.
        removed: The indices of the Gaussians that become invalid, in any order.
        filled_indices: The result's `filled_indices`. The default is those of `scene`.
    """
    if isinstance(scene, PatchedScene):  # renderers expect an original without a patch
        scene = scene.merged
    is_patched = np.zeros(size, bool)
    is_patched[len(scene) :] = True
    is_patched[removed] = True
    for indices, _ in changes:
        is_patched[indices] = True
    patch_indices = np.flatnonzero(is_patched)

    # Each part is a pair of offsets in the patch and the Gaussians that are stored at them.
    parts = [(np.searchsorted(patch_indices, indices), changed) for indices, changed in changes]
    is_unchanged = patch_indices < len(scene)
    for offsets, _ in parts:
        is_unchanged[offsets] = False
    unchanged_offsets = np.flatnonzero(is_unchanged)

    def build_column(name: ColumnName) -> np.ndarray:
        unchanged_rows = scene.gather_column(name, patch_indices[unchanged_offsets])
        dtypes = {unchanged_rows.dtype, *(getattr(changed, name).dtype for _, changed in parts)}
        rows = np.zeros((len(patch_indices), *unchanged_rows.shape[1:]), np.result_type(*dtypes))
        rows[unchanged_offsets] = unchanged_rows
        for offsets, changed in parts:
            rows[offsets] = getattr(changed, name)
        return rows

    is_removed = np.zeros(len(patch_indices), bool)
    is_removed[np.searchsorted(patch_indices, removed)] = True
    patch = Scene(build_column("table"), scene.comments, is_removed)
    vars(patch).update(
        {name: build_column(name) for name in DECODED_COLUMNS},
        valid=build_column("valid") & ~is_removed,
        center=scene.center,
        extent=scene.extent,
    )
    patched = PatchedScene(scene, patch, patch_indices, is_patched)
    vars(patched)["filled_indices"] = (
        scene.filled_indices if filled_indices is None else filled_indices
    )
    return patched


def _read_stored_rows(scene: Scene, indices: np.ndarray) -> list[np.ndarray]:
    removed = np.zeros(len(indices), bool) if scene.removed is None else scene.removed[indices]
    return [scene.table.take(indices), removed]
