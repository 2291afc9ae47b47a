"""The CUDA renderer, on gsplat."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

import gsplat
import numpy as np
import torch
from torch import Tensor

from sago_ros.errors import OutOfMemoryError
from sago_ros.geometry.camera import Camera
from sago_ros.render.base import LocalRenderer
from sago_ros.render.device_columns import MAX_SH_DEGREE, DeviceColumns, get_column_store
from sago_ros.render.overlaps import (
    check_overlap_count,
    compute_max_overlaps,
    estimate_overlap_count,
    get_tile_grid,
)
from sago_ros.render.view import (
    FRACTION_SCALE,
    MIN_VISIBLE_WEIGHT,
    NEAR_PLANE_FRACTION,
    MaskWeights,
    RenderedImage,
    View,
    validate_indices,
)
from sago_ros.scene import Scene

MAX_BATCH_ELEMENTS = 1 << 24  # Gaussians or pixels, times views; each needs about 100 bytes


class _Geometry(NamedTuple):
    means: Tensor  # [N, 3]
    wxyz: Tensor  # [N, 4]
    scales: Tensor  # [N, 3]
    opacities: Tensor  # [N]

    @classmethod
    def from_columns(cls, columns: DeviceColumns, indices: Tensor | None) -> _Geometry:
        geometry = cls(columns.means, columns.wxyz, columns.scales, columns.opacities)
        return geometry if indices is None else cls._make(column[indices] for column in geometry)


class CudaRenderer(LocalRenderer):
    def __init__(self, scene: Scene, device: str = "cuda") -> None:
        super().__init__(scene, "cuda")
        self._tensor_device = device
        self._sh_degree = min(scene.sh_degree, MAX_SH_DEGREE)
        self._is_float64 = scene.coordinate_dtype == np.float64
        self._store = get_column_store(scene, device)

    def lift(self, views: Sequence[View], masks: Sequence[np.ndarray]) -> Sequence[MaskWeights]:
        with self._store.acquire_columns(self._scene) as columns:
            return [
                self._lift_masks(columns, view, view_masks)
                for view, view_masks in zip(views, masks, strict=True)
            ]

    def _render_pinholes(self, views: Sequence[View]) -> list[RenderedImage]:
        with self._store.acquire_columns(self._scene) as columns:
            batches = [self._render_batch(columns, batch) for batch in self._batch_views(views)]
        return [image for images in batches for image in images]

    def _batch_views(self, views: Sequence[View]) -> Iterator[list[View]]:
        """Group consecutive views that differ only in pose and intrinsics.

        A float64 scene is translated to each view's camera, so its views are never grouped.
        """
        batch: list[View] = []
        for view in views:
            gaussian_count = len(self._scene if view.indices is None else view.indices)
            pixel_count = view.camera.width * view.camera.height
            is_full = (len(batch) + 1) * max(gaussian_count, pixel_count) > MAX_BATCH_ELEMENTS
            if batch and (self._is_float64 or is_full or not view.has_same_content(batch[0])):
                yield batch
                batch = []
            batch.append(view)
        if batch:
            yield batch

    @torch.no_grad()
    def _render_batch(self, columns: DeviceColumns, views: list[View]) -> list[RenderedImage]:
        view = views[0]
        colors = columns.harmonics
        if view.marked_indices is not None:
            colors = colors.new_zeros((len(colors), 3))
            colors[self._upload_indices(view.marked_indices)] = 1
        indices = self._get_sorted_indices(view)
        geometry = _Geometry.from_columns(columns, indices)
        if indices is not None:
            colors = colors[indices]

        if len(colors):
            rgbd, alphas = self._rasterize_views(views, geometry, colors, render_mode="RGB+ED")
        else:  # gsplat cannot launch its kernels with zero Gaussians
            shape = len(views), view.camera.height, view.camera.width
            rgbd = colors.new_zeros((*shape, 4))
            alphas = colors.new_zeros((*shape, 1))
        rgb = (rgbd[..., :3] + (1 - alphas) * view.background).clamp(0, 1) * 255 + 0.5
        return [
            RenderedImage(colour=_download(color), alpha=_download(alpha), depth=_download(depth))
            for color, alpha, depth in zip(
                rgb.byte().contiguous(),
                alphas[..., 0].contiguous(),
                rgbd[..., 3].contiguous(),
                strict=True,
            )
        ]

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _lift_masks(self, columns: DeviceColumns, view: View, masks: np.ndarray) -> MaskWeights:
        # An image is linear in the colors, so its gradient is the blending weights.
        # Channel 0 sums them over the whole image, and channel 1 + k over mask k.
        indices = self._get_sorted_indices(view)
        geometry = _Geometry.from_columns(columns, indices)
        channel_count = 1 << len(masks).bit_length()  # gsplat compiles powers of two
        colors = geometry.opacities.new_zeros(
            (len(geometry.means), channel_count), requires_grad=True
        )
        weights = colors.detach()
        if len(colors):
            mask_channels = self._upload(masks).permute(1, 2, 0).float()
            padding = 1, channel_count - 1 - len(masks)
            image_gradient = torch.nn.functional.pad(mask_channels, padding, value=1)
            images, _ = self._rasterize_views([view], geometry, colors, render_mode="RGB")
            (weights,) = torch.autograd.grad(images, colors, image_gradient[None])
        visible = (weights[:, 0] > MIN_VISIBLE_WEIGHT).nonzero()[:, 0]
        weights = weights[visible, : 1 + len(masks)]
        mask_fractions = (weights[:, 1:] * (FRACTION_SCALE / weights[:, :1]) + 0.5).byte()
        return MaskWeights(
            indices=_download(visible if indices is None else indices[visible]),
            means=_download(geometry.means[visible]),
            max_scales=_download(geometry.scales[visible].amax(dim=1)),
            total_weights=_download(weights[:, 0]),
            mask_fractions=_download(mask_fractions),
        )

    def _rasterize_views(
        self, views: list[View], geometry: _Geometry, colors: Tensor, render_mode: str
    ) -> tuple[Tensor, Tensor]:
        """Return the channels [V, H, W, C] of `render_mode`, and the alphas [V, H, W, 1]."""
        cameras = [view.camera for view in views]
        near = max(NEAR_PLANE_FRACTION * self._scene.extent, views[0].near)
        for camera in cameras:
            self._check_overlaps(camera, geometry, near)
        means = geometry.means
        poses = np.array([camera.camera_to_world for camera in cameras])
        if self._is_float64:  # gsplat is float32, so it gets coordinates relative to the camera
            means = (means - self._upload(cameras[0].position)).float()
            poses[:, :3, 3] -= cameras[0].position
        intrinsics = np.array(
            [[[each.fx, 0, each.cx], [0, each.fy, each.cy], [0, 0, 1]] for each in cameras], float
        )
        try:
            channels, alphas, _ = gsplat.rasterization(
                means=means,
                quats=geometry.wxyz,
                scales=geometry.scales,
                opacities=geometry.opacities,
                colors=colors,
                viewmats=self._upload(np.linalg.inv(poses).astype(np.float32)),
                Ks=self._upload(intrinsics.astype(np.float32)),
                width=cameras[0].width,
                height=cameras[0].height,
                near_plane=near,
                far_plane=float("inf"),
                sh_degree=self._sh_degree if colors.ndim == 3 else None,
                render_mode=render_mode,
                rasterize_mode="antialiased" if self._scene.antialiased else "classic",
                packed=False,
            )
        except torch.cuda.OutOfMemoryError as error:
            raise OutOfMemoryError(
                f"The GPU has too little free memory to render {len(means):,} Gaussians at "
                f"{cameras[0].width} x {cameras[0].height}."
            ) from error
        return channels, alphas

    def _check_overlaps(self, camera: Camera, geometry: _Geometry, near: float) -> None:
        """Counting synchronizes with the device, so it is skipped if few Gaussians are wide."""
        gaussian_count = len(geometry.means)
        wide_count = min(self._store.max_wide_count, gaussian_count)
        worst_case = wide_count * prod(get_tile_grid(camera))
        if worst_case > compute_max_overlaps(camera, gaussian_count):
            means = _download(geometry.means)
            max_scales = _download(geometry.scales.amax(dim=1))
            overlap_count = estimate_overlap_count(camera, means, max_scales, near)
            check_overlap_count(overlap_count, camera, gaussian_count)

    def _get_sorted_indices(self, view: View) -> Tensor | None:
        return None if view.indices is None else self._upload_indices(view.indices).sort().values

    def _upload_indices(self, indices: np.ndarray) -> Tensor:
        return self._upload(validate_indices(indices, self._scene))

    def _upload(self, values: np.ndarray) -> Tensor:
        return torch.tensor(np.ascontiguousarray(values), device=self._tensor_device)


def _download(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy()
