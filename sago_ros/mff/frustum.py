"""The published filter: a Gaussian is removed permanently if its center is outside a mask."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sago_ros.errors import NotFoundError
from sago_ros.geometry.camera import Camera
from sago_ros.geometry.masks import compute_bounding_box, dilate, is_in_frustum
from sago_ros.geometry.region import ConvexRegion
from sago_ros.interfaces import (
    GaussianSelection,
    MaskChoice,
    MaskPrediction,
    ObjectEstimate,
    Renderer,
    SegmentationRequest,
    Viewpoint,
    ViewRequest,
)
from sago_ros.mff.prompt_check import MIN_DRAWN_ALPHA, NOT_FOUND_MESSAGE
from sago_ros.mff.selection import build_selection
from sago_ros.render.subset import GaussianSubset
from sago_ros.render.view import RenderedImage, View

MIN_COVERAGE = 0.8  # the paper's sigma: the fraction of the first mask that must remain covered
DILATION_RADIUS = 2  # pixels
FULL_ORBIT_VIEW_COUNT = 4  # the minimum number of drone views that cover 360 degrees


class FrustumFilter:
    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer
        # Set by `start`:
        self._request: SegmentationRequest
        self._prompt_camera: Camera
        self._prompt_image: RenderedImage
        # Set by `initialize`:
        self._foreground: GaussianSubset
        self._center: np.ndarray
        self._radius: float
        self._background: float  # the gray level of the drone views
        self._check_camera: Camera  # the prompt view, cropped to the first mask
        self._check_mask: np.ndarray
        self._mask_scores: list[float] = []  # of the applied masks
        # Set by `build_views`:
        self._drone_cameras: list[Camera] = []

    def start(self, request: SegmentationRequest) -> ViewRequest:
        camera = request.camera.to_pinhole().fitted(2 * request.resolution)
        prompt = request.prompt.reproject(request.camera, camera)
        self._request = request
        self._prompt_camera = camera
        (self._prompt_image,) = self._renderer.render([View(camera)])
        return ViewRequest(View(camera), prompts=(prompt,))

    def initialize(self, prediction: MaskPrediction) -> ObjectEstimate:
        camera = self._prompt_camera
        mask = prediction.masks[0] & (self._prompt_image.alpha > MIN_DRAWN_ALPHA)
        if not mask.any():
            raise NotFoundError(NOT_FOUND_MESSAGE)
        dilated_mask = dilate(mask, DILATION_RADIUS)
        frustum = ConvexRegion.from_frustum(camera, compute_bounding_box(dilated_mask))
        gaussians = self._renderer.crop(frustum)
        self._foreground = gaussians[self._is_in_mask(gaussians, camera, dilated_mask)]
        if not len(self._foreground):
            raise NotFoundError(NOT_FOUND_MESSAGE)
        box = compute_bounding_box(mask)
        x0, y0, x1, y1 = box
        self._check_camera = camera.cropped(box)
        self._check_mask = mask[y0:y1, x0:x1]

        image = self._prompt_image
        self._background = float(image.colour[mask].mean() < 128)
        # Medians, because outline pixels blend the depths of the object and the background.
        self._center = np.median(camera.back_project_depth(image.depth, mask), axis=0)
        depth = np.median(image.depth[mask])
        self._radius = float(depth * np.hypot((x1 - x0) / camera.fx, (y1 - y0) / camera.fy) / 2)
        self._mask_scores = [prediction.scores[0]]
        return self._compute_estimate(MaskChoice(view_index=0))

    def build_views(self, viewpoints: Sequence[Viewpoint]) -> Sequence[ViewRequest]:
        self._drone_cameras = [viewpoint.camera for viewpoint in viewpoints]
        return [
            ViewRequest(
                View(each.camera, self._foreground.indices, self._background), drone=each.drone
            )
            for each in viewpoints
        ]

    def update(self, predictions: Sequence[MaskPrediction]) -> ObjectEstimate:
        """Apply the view that removes the most Gaussians, among those that pass the self-check."""
        candidate_sets = [
            self._is_in_mask(self._foreground, camera, dilate(prediction.masks[0], DILATION_RADIUS))
            for camera, prediction in zip(self._drone_cameras, predictions, strict=True)
        ]
        coverages = self._measure_coverage(candidate_sets)
        accepted_indices = np.flatnonzero(coverages >= MIN_COVERAGE).tolist()
        if not accepted_indices:
            return self._compute_estimate(choice=None)
        view_index = min(accepted_indices, key=lambda index: int(candidate_sets[index].sum()))
        self._mask_scores.append(predictions[view_index].scores[0])
        self._foreground = self._foreground[candidate_sets[view_index]]
        self._center = self._foreground.compute_centroid()
        return self._compute_estimate(MaskChoice(view_index))

    def finish(self) -> tuple[GaussianSelection, np.ndarray]:
        return build_selection(
            self._foreground,
            prompted_indices=np.empty(0, np.int64),
            up=self._request.up,
            confidence=self._compute_confidence(),
        )

    def get_foreground(self) -> GaussianSubset:
        return self._foreground

    def _measure_coverage(self, candidate_sets: Sequence[np.ndarray]) -> np.ndarray:
        """Return the fraction of the first mask that each set, [N] bool, covers by itself."""
        views = [
            View(self._check_camera, self._foreground.indices[each]) for each in candidate_sets
        ]
        silhouettes = [image.alpha > MIN_DRAWN_ALPHA for image in self._renderer.render(views)]
        mask = self._check_mask
        return np.array([np.count_nonzero(each & mask) for each in silhouettes]) / mask.sum()

    def _is_in_mask(
        self, gaussians: GaussianSubset, camera: Camera, mask: np.ndarray
    ) -> np.ndarray:
        return is_in_frustum(gaussians.means, camera, mask)

    def _compute_confidence(self) -> float:
        """Return SAM2's mean predicted IoU, scaled by the fraction of the orbit that is covered."""
        orbit_fraction = min(1, (len(self._mask_scores) - 1) / FULL_ORBIT_VIEW_COUNT)
        return float(np.mean(self._mask_scores)) * orbit_fraction

    def _compute_estimate(self, choice: MaskChoice | None) -> ObjectEstimate:
        return ObjectEstimate(
            center=self._center,
            radius=self._radius,
            count=len(self._foreground),
            confidence=self._compute_confidence(),
            points=self._foreground.sample_means(),
            choice=choice,
        )
