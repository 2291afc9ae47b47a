"""A scene's Gaussians as the projection kernel reads them: the original's, and then the patch's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from sago_ros.geometry.region import ConvexRegion
from sago_ros.render.cpu import project
from sago_ros.scene import Scene
from sago_ros.scene.patched import PatchedScene
from sago_ros.utils.threads import THREAD_COUNT, run_in_parallel


class PackedGaussians(NamedTuple):
    """The valid Gaussians of a scene, in the order of its spatial index."""

    rows: np.ndarray  # [V, GAUSSIAN_FLOATS]
    offsets: np.ndarray  # [N] int32, into `rows` by the Gaussian's index; -1 if it is invalid


# All edited scenes share the entry of their original.
_packed_by_scene: WeakKeyDictionary[Scene, PackedGaussians] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Layer:
    """A part of the rendered scene."""

    gaussians: Scene
    packed: PackedGaussians
    is_hidden: np.ndarray | None = None  # [V], true for the packed rows that a patch replaces
    scene_indices: np.ndarray | None = None  # of each of `gaussians`, if not its own index

    def find_candidates(self, region: ConvexRegion, margin_factor: float) -> np.ndarray:
        """Return the ascending packed offsets of the Gaussians that may reach into `region`."""
        return self._drop_hidden(self.gaussians.index.find_candidates(region, margin_factor))

    def select_candidates(self, indices: np.ndarray) -> np.ndarray:
        """Return the ascending packed offsets of the scene's `indices` that the layer renders."""
        if self.scene_indices is None:
            own_indices = indices[indices < len(self.gaussians)]
        else:
            own_indices = np.searchsorted(self.scene_indices[:-1], indices)
            own_indices = own_indices[self.scene_indices[own_indices] == indices]
        return self._drop_hidden(_get_valid_offsets(self.packed, own_indices))

    def _drop_hidden(self, offsets: np.ndarray) -> np.ndarray:
        return offsets if self.is_hidden is None else offsets[~self.is_hidden[offsets]]


def build_layers(scene: Scene) -> list[Layer]:
    """Return the layers of `scene`. Only the first call for an original scene packs all of it."""
    original = scene.original if isinstance(scene, PatchedScene) else scene
    packed = _pack_gaussians(original)
    if not (isinstance(scene, PatchedScene) and len(scene.patch)):
        return [Layer(original, packed)]
    replaced_indices = scene.patch_indices[scene.patch_indices < len(original)]
    is_hidden = np.zeros(len(packed.rows), bool)
    is_hidden[_get_valid_offsets(packed, replaced_indices)] = True
    return [
        Layer(original, packed, is_hidden=is_hidden),
        Layer(scene.patch, _pack_gaussians(scene.patch), scene_indices=scene.patch_indices),
    ]


def _get_valid_offsets(packed: PackedGaussians, indices: np.ndarray) -> np.ndarray:
    offsets = np.sort(packed.offsets[indices])
    return offsets[np.searchsorted(offsets, np.int32(0)) :]


def _pack_gaussians(scene: Scene) -> PackedGaussians:
    if packed := _packed_by_scene.get(scene):
        return packed
    indices = scene.index.indices
    offsets = np.full(len(scene), -1, np.int32)
    offsets[indices] = np.arange(len(indices), dtype=np.int32)
    rows = np.empty((len(indices), project.GAUSSIAN_FLOATS), np.float32)
    run_in_parallel(
        project.pack_gaussians,
        THREAD_COUNT,
        scene.means,
        scene.scales,
        scene.wxyz,
        scene.opacities,
        indices,
        rows,
    )
    return _packed_by_scene.setdefault(scene, PackedGaussians(rows, offsets))
