"""The user's view, zoomed on the prompt: its window, its near plane, and its SAM2 prompts."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import distance_transform_edt

from sago_ros.geometry.camera import Camera
from sago_ros.geometry.masks import (
    compute_border_fractions,
    compute_bounding_box,
    compute_box_iou,
    dilate,
    make_box_mask,
    make_point_mask,
)
from sago_ros.geometry.percentiles import compute_weighted_quantiles
from sago_ros.geometry.prompt import Prompt
from sago_ros.geometry.warp import warp_image
from sago_ros.interfaces import Renderer
from sago_ros.mff.evidence.config import CONFIG
from sago_ros.mff.evidence.observation import compute_consensus_weights
from sago_ros.render.view import View
from sago_ros.utils.resolution import scale_resolution

BORDER_FRACTION = 0.01  # a box this close to the image border is truncated by it
PROBE_SIDE = 24
MAX_PROBES = 4


@dataclass(frozen=True, eq=False)
class PromptView:
    """Its window may extend past the border of the user's image."""

    camera: Camera
    prompts: tuple[Prompt, ...]  # the user's is first
    bounds: tuple[float, ...] | None = None  # the user's box, extended where it is truncated
    prior: np.ndarray | None = None  # [S, S], the consensus of the previous prompt view

    @classmethod
    def from_prompt(cls, camera: Camera, prompt: Prompt, side: int) -> PromptView:
        """Frame `prompt`, which is in the pixels of `camera`, in `side` x `side` pixels."""
        size = np.array([camera.width, camera.height])
        pinhole = camera.to_pinhole(_compute_prompt_bounds(prompt))
        undistorted = prompt.reproject(camera, pinhole) if camera.lens else prompt
        low, high = np.reshape(_compute_prompt_bounds(undistorted), (2, 2))
        span = high - low
        prompts = [undistorted]
        if prompt.box:
            margins = CONFIG.truncated_margin * np.maximum(span, span.max() / 2)
            box = prompt.box
            low = low - margins * (box[:2] < BORDER_FRACTION * size)
            high = high + margins * (box[2:] > size - BORDER_FRACTION * size)
            if (high - low > span).any():
                prompts.append(replace(undistorted, box=(*low, *high), mask=None))
            half_side = CONFIG.box_window * (high - low).max()
        elif len(prompt.points) > 1:
            half_side = max(CONFIG.clicks_window * span.max(), CONFIG.min_clicks_window * min(size))
        else:
            half_side = CONFIG.click_window * min(size)
            side = scale_resolution(side, CONFIG.click_resolution_factor)
        zoomed = pinhole.zoomed((low + high) / 2, half_side, side)
        prompts = [each.reproject(pinhole, zoomed) for each in prompts]
        if prompt.box:
            return cls(zoomed, tuple(prompts), bounds=tuple(prompts[-1].box or ()))
        return cls(zoomed, add_click_boxes(prompts[0], side))

    def refine(self, masks: np.ndarray, qualities: np.ndarray, side: int) -> PromptView:
        """Frame the best of this view's `masks` [K, S, S], and prompt with their boxes."""
        order = [index for index in np.argsort(-qualities) if masks[index].any()]
        boxes = np.array([compute_bounding_box(masks[index]) for index in order], float)
        alternatives = [box for box in boxes if compute_box_iou(box, boxes[0]) < 0.65][:1]
        enlarged = boxes[0] + CONFIG.enlarged_box_margin * (boxes[0] - np.roll(boxes[0], 2))
        is_plausible = qualities[order] >= qualities.max() - CONFIG.plausible_iou_margin
        prompt_bounds = _compute_prompt_bounds(self.prompts[0])
        corners = np.vstack([boxes[is_plausible], prompt_bounds]).reshape(-1, 2)
        low = corners.min(axis=0)
        high = corners.max(axis=0)
        width = self.camera.width
        half_side = max(CONFIG.refined_window * (high - low).max(), width / 12)
        if compute_border_fractions(masks[order[:1]])[0] > CONFIG.max_border_fraction:
            half_side = max(1.3 * half_side, 0.9 * width)
        camera = self.camera.zoomed((low + high) / 2, half_side, side)
        prompts = [
            replace(self.prompts[0], box=box) for box in (None, boxes[0], enlarged, *alternatives)
        ]
        consensus = np.einsum("k,khw->hw", compute_consensus_weights(qualities), masks)
        return PromptView(
            camera,
            tuple(prompt.reproject(self.camera, camera) for prompt in prompts),
            prior=warp_image(consensus, self.camera, camera),
        )

    def compute_allowed_region(self, mask: np.ndarray) -> np.ndarray:
        """Return the pixels [S, S] that the user has not excluded, given the chosen `mask`."""
        prompt = self.prompts[0]
        side = self.camera.width
        if prompt.mask is not None:
            return dilate(mask, side // 64)
        allowed = make_box_mask(side, self.bounds or (0, 0, side, side))
        if prompt.negative_points:  # each excludes the pixels that are nearer to it than to `mask`
            excluded = make_point_mask(side, prompt.negative_points, 1)
            allowed &= distance_transform_edt(~mask) <= distance_transform_edt(~excluded)
        return allowed


def has_margin(mask: np.ndarray) -> bool:
    """Whether `mask` [S, S] is far enough from the border for attached parts to be in view."""
    x0, y0, x1, y1 = np.array(compute_bounding_box(mask)) / len(mask)
    return bool(min(x0, y0, 1 - x1, 1 - y1) > CONFIG.min_mask_margin)


def add_click_boxes(prompt: Prompt, side: int) -> tuple[Prompt, ...]:
    """Return `prompt`, and copies with boxes that suggest sizes: clicks alone often give a part."""
    margins = CONFIG.click_boxes if len(prompt.points) == 1 else CONFIG.click_boxes[:2]
    boxes = np.array(_compute_prompt_bounds(prompt)) + side * np.outer(margins, (-1, -1, 1, 1))
    return prompt, *(replace(prompt, box=box) for box in boxes)


def find_near_plane(renderer: Renderer, view: PromptView) -> float:
    """Return a depth between the floaters in front of the camera and the prompted surface."""
    camera = view.camera.resized(PROBE_SIDE, PROBE_SIDE)
    near = 0.0
    prompt_box = np.array(_compute_prompt_bounds(view.prompts[0])) * PROBE_SIDE / view.camera.width
    region = make_box_mask(PROBE_SIDE, prompt_box, 1)
    for _ in range(MAX_PROBES):
        lift = renderer.lift([View(camera, near=near)], [region[None]])[0]
        depths = camera.project(lift.means)[1]
        weights = lift.get_inside_weights(0)
        is_floater = lift.max_scales > CONFIG.floater_angle * depths
        surface_weights = weights * ~is_floater
        if surface_weights.sum() > 0.1 * weights.sum():
            (depth,) = compute_weighted_quantiles(depths, surface_weights, 0.1)
            return max(near, CONFIG.near_fraction * depth)
        if not weights.any():
            break
        near = 1.01 * compute_weighted_quantiles(depths, weights, 0.5)[0]
    return 0.0


def _compute_prompt_bounds(prompt: Prompt) -> tuple[float, ...]:
    """Return the bounding box of the positive clicks and the box of `prompt`."""
    pixels = replace(prompt, negative_points=()).marked_pixels
    return (*pixels.min(axis=0), *pixels.max(axis=0))
