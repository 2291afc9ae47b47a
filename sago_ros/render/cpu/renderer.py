"""The renderer for machines without CUDA."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sago_ros.geometry.camera import Camera
from sago_ros.geometry.region import ConvexRegion
from sago_ros.render.base import LocalRenderer
from sago_ros.render.cpu import blend, project
from sago_ros.render.cpu.layers import build_layers
from sago_ros.render.overlaps import check_overlap_count, compute_max_overlaps, get_tile_grid
from sago_ros.render.view import (
    MIN_VISIBLE_WEIGHT,
    NEAR_PLANE_FRACTION,
    MaskWeights,
    RenderedImage,
    View,
    validate_indices,
)
from sago_ros.scene import Scene
from sago_ros.scene.gaussians import get_max_scale
from sago_ros.utils.indices import gather_rows, isin
from sago_ros.utils.threads import THREAD_COUNT, run_in_parallel

# More chunks than threads, since tiles differ in cost. An odd count interleaves the tile columns.
BLEND_CHUNK_COUNT = 4 * THREAD_COUNT - 1
MAX_WEIGHT_COUNT = 1 << 26  # overlaps times masks that one pass of a lift holds in memory


class _ProjectedSplats(NamedTuple):
    splats: np.ndarray  # [N, SPLAT_FLOATS]; only the slots in `slot_ranges` are filled
    splat_indices: np.ndarray  # [N], the scene index of each splat
    slot_ranges: np.ndarray  # [chunks, 2], the start and stop of each chunk's splats
    tile_counts: np.ndarray  # [chunks, tile rows, tile columns], the overlaps of each chunk


class _TiledSplats(NamedTuple):
    splats: np.ndarray  # [N, SPLAT_FLOATS]
    keys: np.ndarray  # one for each splat-tile overlap, sorted by tile and then by depth
    tile_starts: np.ndarray  # [tiles + 1], offsets in `keys`
    splat_indices: np.ndarray  # [N], the scene index of each splat


class _RenderCache(NamedTuple):
    view: View
    tiles: _TiledSplats
    image: RenderedImage


class CpuRenderer(LocalRenderer):
    def __init__(self, scene: Scene) -> None:
        super().__init__(scene, "cpu")
        self._layers = build_layers(scene)
        self._min_near = NEAR_PLANE_FRACTION * scene.extent
        self._cache: _RenderCache | None = None  # a lift usually follows a render of its view

    def lift(self, views: Sequence[View], masks: Sequence[np.ndarray]) -> Sequence[MaskWeights]:
        return [
            self._lift_masks(view, view_masks)
            for view, view_masks in zip(views, masks, strict=True)
        ]

    def _render_pinholes(self, views: Sequence[View]) -> list[RenderedImage]:
        """Return copies, so that a caller cannot modify the cache."""
        return [copy.deepcopy(self._rasterize_view(view)) for view in views]

    def _get_cache_entry(self, view: View) -> _RenderCache | None:
        entry = self._cache
        return entry if entry and entry.view.is_equivalent(view) else None

    def _rasterize_view(self, view: View) -> RenderedImage:
        if entry := self._get_cache_entry(view):
            return entry.image
        self._cache = None  # frees its memory before the next allocation
        tiles = self._build_tiles(view)
        shape = view.camera.height, view.camera.width
        image = RenderedImage(
            colour=np.empty((*shape, 3), np.uint8),
            alpha=np.empty(shape, np.float32),
            depth=np.empty(shape, np.float32),
        )
        run_in_parallel(
            blend.rasterize_tiles,
            BLEND_CHUNK_COUNT,
            tiles.splats,
            tiles.keys,
            tiles.tile_starts,
            float(view.background),
            image.colour,
            image.alpha,
            image.depth,
        )
        self._cache = _RenderCache(copy.deepcopy(view), tiles, image)
        return image

    def _lift_masks(self, view: View, masks: np.ndarray) -> MaskWeights:
        entry = self._get_cache_entry(view)
        tiles = entry.tiles if entry else self._build_tiles(view)
        masks_per_pass = max(1, MAX_WEIGHT_COUNT // (len(tiles.keys) + 1))
        indices, weights = _accumulate_weights(tiles, masks[:masks_per_pass])
        for start in range(masks_per_pass, len(masks), masks_per_pass):
            _, pass_weights = _accumulate_weights(tiles, masks[start : start + masks_per_pass])
            weights = np.hstack([weights, pass_weights[:, 1:]])

        visible = np.flatnonzero(weights[:, 0] > MIN_VISIBLE_WEIGHT)
        # Sorting (scene index, offset) pairs as int64 is faster than argsort.
        pairs = np.sort(indices[visible].astype(np.int64) << 32 | visible)
        indices = pairs >> 32
        total_weights, mask_fractions = blend.compute_mask_fractions(weights, pairs & 0xFFFFFFFF)
        means, max_scales = self._scene.read_rows(_read_means_and_max_scales, indices)
        return MaskWeights(
            indices=indices,
            means=means,
            max_scales=max_scales,
            total_weights=total_weights,
            mask_fractions=mask_fractions,
        )

    def _find_candidates(self, view: View) -> list[np.ndarray]:
        """Return, for each layer, the packed offsets of the Gaussians that may be visible."""
        if view.indices is None:
            frustum, radius_factor = _compute_culling_frustum(view.camera)
            return [layer.find_candidates(frustum, radius_factor) for layer in self._layers]
        indices = validate_indices(view.indices, self._scene)
        return [layer.select_candidates(indices) for layer in self._layers]

    def _project_view(self, view: View) -> _ProjectedSplats:
        camera = view.camera
        pose = camera.camera_to_world.astype(np.float32, order="C")
        position_residual = (camera.position - pose[:3, 3]).astype(np.float32)
        if self._scene.coordinate_dtype == np.float32:  # the means are no more precise than `pose`
            position_residual[:] = 0
        near = max(self._min_near, view.near)
        intrinsics = np.array([camera.fx, camera.fy, camera.cx, camera.cy, near], np.float32)

        candidates = self._find_candidates(view)
        candidate_count = sum(map(len, candidates))
        chunk_count = len(self._layers) * THREAD_COUNT
        projected = _ProjectedSplats(
            splats=np.empty((candidate_count, project.SPLAT_FLOATS), np.float32),
            splat_indices=np.zeros(candidate_count, np.int32),
            slot_ranges=np.empty((chunk_count, 2), np.int64),
            tile_counts=np.zeros((chunk_count, *get_tile_grid(camera)), np.int64),
        )
        slots = slice(0, 0)
        for layer_index, layer in enumerate(self._layers):
            slots = slice(slots.stop, slots.stop + len(candidates[layer_index]))
            chunks = slice(layer_index * THREAD_COUNT, (layer_index + 1) * THREAD_COUNT)
            run_in_parallel(
                project.project_gaussians,
                THREAD_COUNT,
                layer.packed.rows,
                layer.gaussians.harmonics,
                layer.gaussians.index.indices,
                candidates[layer_index],
                pose,
                position_residual,
                intrinsics,
                camera.width,
                camera.height,
                self._scene.antialiased,
                compute_max_overlaps(camera, candidate_count),
                projected.splats[slots],
                projected.splat_indices[slots],
                projected.slot_ranges[chunks],
                projected.tile_counts[chunks],
            )
            projected.slot_ranges[chunks] += slots.start
            if layer.scene_indices is not None:
                projected.splat_indices[slots] = layer.scene_indices[projected.splat_indices[slots]]
        check_overlap_count(int(projected.tile_counts.sum()), camera, candidate_count)
        return projected

    def _build_tiles(self, view: View) -> _TiledSplats:
        splats, splat_indices, slot_ranges, tile_counts = self._project_view(view)
        if view.marked_indices is not None:
            is_marked = isin(splat_indices, view.marked_indices)
            splats[:, project.RED : project.BLUE + 1] = is_marked[:, None]

        tile_starts = np.append(0, tile_counts.sum(axis=0).cumsum())
        cursors = tile_counts.cumsum(axis=0) - tile_counts
        cursors += tile_starts[:-1].reshape(cursors.shape[1:])
        keys = np.empty(tile_starts[-1], np.int64)
        run_in_parallel(
            project.bin_splats,
            len(slot_ranges),
            splats,
            slot_ranges,
            view.camera.width,
            view.camera.height,
            cursors,
            keys,
        )
        run_in_parallel(blend.sort_tiles, BLEND_CHUNK_COUNT, keys, tile_starts)
        return _TiledSplats(splats, keys, tile_starts, splat_indices)


def _read_means_and_max_scales(scene: Scene, indices: np.ndarray) -> list[np.ndarray]:
    max_scales = get_max_scale(gather_rows(scene.scales, indices, 3))
    return [gather_rows(scene.means, indices, 3), max_scales]


def _accumulate_weights(tiles: _TiledSplats, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return indices [N], and weights [N, 1 + K] in the image and in `masks` [K, H, W]."""
    masks = np.concatenate([np.ones((1, *masks.shape[1:]), bool), masks])
    weights = np.zeros((len(tiles.keys), len(masks)), np.float32)
    run_in_parallel(
        blend.accumulate_weights,
        BLEND_CHUNK_COUNT,
        tiles.splats,
        tiles.keys,
        tiles.tile_starts,
        masks,
        weights,
    )
    return blend.sum_weights_by_gaussian(tiles.keys, weights, tiles.splat_indices)


def _compute_culling_frustum(camera: Camera) -> tuple[ConvexRegion, float]:
    """Return the padded frustum, and the largest factor by which perspective widens a Gaussian."""
    size = np.array([camera.width, camera.height])
    focal_lengths = np.array([camera.fx, camera.fy])
    slopes = (np.outer([-0.15, 1.15], size) - (camera.cx, camera.cy)) / focal_lengths
    frustum = ConvexRegion.from_frustum(camera, (-2, -2, *size + 2))
    return frustum, float(np.hypot(1, slopes).max())
