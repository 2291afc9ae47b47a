"""The paper's two ablations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from sago_ros.geometry.camera import Camera, normalize
from sago_ros.geometry.region import ConvexRegion
from sago_ros.interfaces import ObjectEstimate, Planner, Renderer, SegmentationRequest, ViewPlan
from sago_ros.mff import make_filter
from sago_ros.mff.frustum import FrustumFilter
from sago_ros.pipeline import PipelineComponents
from sago_ros.render import GaussianSubset, MaskWeights, RenderedImage, View
from sago_ros.scene.gaussians import get_max_scale
from sago_ros.segmenter import Segmenter
from sago_ros.utils.indices import IndexArray

FOOTPRINT_SIGMAS = 3  # standard deviations
FRAMED_RADII = 2  # the half side of a capture view, in radii of the estimate


class OverlapFilter(FrustumFilter):
    """Keeps every Gaussian whose splat touches the mask."""

    def _is_in_mask(
        self, gaussians: GaussianSubset, camera: Camera, mask: np.ndarray
    ) -> np.ndarray:
        pixels, depths = camera.project(gaussians.means)
        nearest = np.nan_to_num(pixels).clip(0, (camera.width - 1, camera.height - 1))
        x, y = nearest.astype(int).T
        distances = ndimage.distance_transform_edt(~mask)[y, x] + np.hypot(*(pixels - nearest).T)
        radii = FOOTPRINT_SIGMAS * get_max_scale(gaussians.scales) * camera.fx / depths
        return (depths > 0) & (distances <= radii) & mask.any()


class SplatOverlapSegmenter(Segmenter):
    def create_components(self, request: SegmentationRequest) -> PipelineComponents:
        return replace(
            super().create_components(request),
            filter=OverlapFilter(self.renderer),
        )


class CaptureViewSegmenter(Segmenter):
    """Replaces each drone view by the nearest capture camera, which renders the full scene."""

    cameras: Sequence[Camera] = ()

    def create_components(self, request: SegmentationRequest) -> PipelineComponents:
        components = super().create_components(request)
        planner = _CaptureViewPlanner(components.planner, self.cameras, request.resolution)
        renderer = _FullSceneRenderer(components.renderer, planner)
        mff = make_filter(request, renderer)
        return replace(components, renderer=renderer, planner=planner, filter=mff)


class _CaptureViewPlanner:
    def __init__(self, planner: Planner, cameras: Sequence[Camera], resolution: int) -> None:
        self.planned_cameras: list[Camera] = []  # of the last plan
        self._planner = planner
        self._cameras = cameras
        self._resolution = resolution

    def start(self, request: SegmentationRequest) -> None:
        self.planned_cameras = []
        self._planner.start(request)

    def plan_views(self, estimate: ObjectEstimate) -> ViewPlan:
        plan = self._planner.plan_views(estimate)
        viewpoints = tuple(
            replace(each, camera=self._find_nearest_view(each.camera, estimate))
            for each in plan.viewpoints
        )
        self.planned_cameras = [viewpoint.camera for viewpoint in viewpoints]
        return replace(plan, viewpoints=viewpoints)

    def _find_nearest_view(self, requested: Camera, estimate: ObjectEstimate) -> Camera:
        center = estimate.center
        requested_direction = normalize(requested.position - center)

        def rank_camera(camera: Camera) -> tuple[bool, float]:
            (pixel,), (depth,) = camera.project(center[None])
            is_in_image = ((pixel >= 0) & (pixel < (camera.width, camera.height))).all()
            cosine = normalize(camera.position - center) @ requested_direction
            return bool(depth > 0 and is_in_image), cosine

        nearest = max(self._cameras, key=rank_camera)
        distance = np.linalg.norm(nearest.position - center)
        half_angle = np.arctan2(FRAMED_RADII * estimate.radius, distance)
        return Camera.from_look_at(
            eye=nearest.position,
            target=center,
            up=-nearest.rotation[:, 1],
            fov_degrees=2 * np.degrees(half_angle),
            width=self._resolution,
            height=self._resolution,
        )


class _FullSceneRenderer:
    """Renders the full scene, in place of a subset, for the cameras that `planner` has planned."""

    def __init__(self, renderer: Renderer, planner: _CaptureViewPlanner) -> None:
        self._renderer = renderer
        self._planner = planner

    def crop(self, region: ConvexRegion) -> GaussianSubset:
        return self._renderer.crop(region)

    def gather(self, indices: IndexArray) -> GaussianSubset:
        return self._renderer.gather(indices)

    def render(self, views: Sequence[View]) -> Sequence[RenderedImage]:
        return self._renderer.render(self._expand_views(views))

    def lift(self, views: Sequence[View], masks: Sequence[np.ndarray]) -> Sequence[MaskWeights]:
        return self._renderer.lift(self._expand_views(views), masks)

    def _expand_views(self, views: Sequence[View]) -> list[View]:
        return [
            View(view.camera) if view.camera in self._planner.planned_cameras else view
            for view in views
        ]


SEGMENTERS = {
    "none": Segmenter,
    "capture-views": CaptureViewSegmenter,
    "splat-overlap": SplatOverlapSegmenter,
}
