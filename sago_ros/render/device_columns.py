"""A scene's columns on the GPU, which all of its edited scenes share."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from sago_ros.scene import Scene
from sago_ros.scene.gaussians import get_max_scale
from sago_ros.scene.patched import PatchedScene
from sago_ros.utils.indices import union

MAX_SH_DEGREE = 3  # as on the CPU
WIDE_SCALE = 0.05  # in scene extents; wider Gaussians may each cover a whole image
SPARE_ROW_FRACTION = 0.1  # is allocated for appended Gaussians
UPLOAD_ROW_COUNT = 1 << 18  # bounds the temporary memory of an upload
NO_INDICES = np.empty(0, np.int64)


class DeviceColumns(NamedTuple):
    """Invalid Gaussians are finite and transparent, with the identity rotation."""

    means: Tensor  # [N, 3]
    wxyz: Tensor  # [N, 4]
    scales: Tensor  # [N, 3]
    opacities: Tensor  # [N]
    harmonics: Tensor  # [N, K, 3], up to MAX_SH_DEGREE


class ColumnStore:
    """Holds an original scene with one patch at a time, and uploads only the rows that differ.

    Attributes:
        max_wide_count: An upper bound on the number of Gaussians above `WIDE_SCALE`.
    """

    @torch.inference_mode(False)
    def __init__(self, original: Scene, device: str) -> None:
        self._device = device
        self._lock = threading.Lock()
        self._columns = self._upload_rows(original, NO_INDICES)
        self._reserve_rows(len(original))
        self._write_rows(original, np.arange(len(original)))
        self._original_wide_count = _count_wide_gaussians(original)
        self.max_wide_count = self._original_wide_count
        self._patch_indices = NO_INDICES  # where the columns differ from the original

    @contextmanager
    def acquire_columns(self, scene: Scene) -> Iterator[DeviceColumns]:
        """Yield the columns of the original or of an edited `scene`, valid within the block."""
        with self._lock:
            self._apply_patch(scene)
            yield DeviceColumns._make(column[: len(scene)] for column in self._columns)

    @torch.inference_mode(False)
    def _apply_patch(self, scene: Scene) -> None:
        patch_indices = scene.patch_indices if isinstance(scene, PatchedScene) else NO_INDICES
        if patch_indices is self._patch_indices:
            return
        self._reserve_rows(len(scene))
        dtype = getattr(torch, scene.coordinate_dtype.name)  # a distant move needs float64
        # If the upload fails, the next call rewrites all of these rows.
        self._patch_indices = union(self._patch_indices, patch_indices)
        self._columns = self._columns._replace(means=self._columns.means.to(dtype))
        self._write_rows(scene, self._patch_indices[self._patch_indices < len(scene)])
        self.max_wide_count = self._original_wide_count
        if isinstance(scene, PatchedScene):
            self.max_wide_count += _count_wide_gaussians(scene.patch)
        self._patch_indices = patch_indices

    def _reserve_rows(self, row_count: int) -> None:
        def grow_column(column: Tensor) -> Tensor:
            grown = column.new_empty((int(row_count * (1 + SPARE_ROW_FRACTION)), *column.shape[1:]))
            grown[: len(column)] = column
            return grown

        if row_count > len(self._columns.means):
            self._columns = DeviceColumns._make(map(grow_column, self._columns))

    def _write_rows(self, scene: Scene, indices: np.ndarray) -> None:
        for start in range(0, len(indices), UPLOAD_ROW_COUNT):
            batch = indices[start : start + UPLOAD_ROW_COUNT]
            device_indices = torch.tensor(batch, device=self._device)
            for column, rows in zip(self._columns, self._upload_rows(scene, batch), strict=True):
                column[device_indices] = rows

    def _upload_rows(self, scene: Scene, indices: np.ndarray) -> DeviceColumns:
        means = scene.gather_column("means", indices)
        scales = scene.gather_column("scales", indices)
        valid = scene.gather_column("valid", indices)
        wxyz = scene.gather_column("wxyz", indices)
        opacities = scene.gather_column("opacities", indices)
        harmonics = scene.gather_column("harmonics", indices)[:, : (MAX_SH_DEGREE + 1) ** 2]
        columns = means, wxyz, scales, opacities, harmonics
        for column in columns:
            column[~valid] = 0
        wxyz[~valid, 0] = 1
        return DeviceColumns._make(
            torch.tensor(np.ascontiguousarray(column), device=self._device) for column in columns
        )


_stores_by_scene: WeakKeyDictionary[Scene, dict[str, ColumnStore]] = WeakKeyDictionary()


def get_column_store(scene: Scene, device: str) -> ColumnStore:
    """Return the store of the original of `scene`, which the first call uploads to `device`."""
    original = scene.original if isinstance(scene, PatchedScene) else scene
    stores = _stores_by_scene.setdefault(original, {})
    if device not in stores:
        stores[device] = ColumnStore(original, device)
    return stores[device]


def _count_wide_gaussians(scene: Scene) -> int:
    return int((get_max_scale(scene.scales) > WIDE_SCALE * scene.extent).sum())
