"""The Gaussians under a user's clicks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sago_ros.geometry.camera import Camera
from sago_ros.geometry.prompt import Pixels, Prompt
from sago_ros.interfaces import Renderer
from sago_ros.mff.evidence.config import CONFIG
from sago_ros.mff.evidence.prompt_view import PromptView, find_near_plane
from sago_ros.render.view import View
from sago_ros.utils.indices import IndexArray, isin

PROBE_SIDE = 4  # pixels


@dataclass(frozen=True, eq=False)
class LiftedClick:
    indices: IndexArray  # [M], the visible Gaussians
    weights: np.ndarray  # [M], their blending weights, normalized to a sum of 1

    def compute_fraction_on(self, indices: IndexArray) -> float:
        """Return the fraction of the click's weight that belongs to the Gaussians at `indices`."""
        return self.weights @ isin(self.indices, indices)


def lift_clicks(renderer: Renderer, camera: Camera, points: Pixels) -> list[LiftedClick]:
    clicks = []
    half_side = CONFIG.click_radius * min(camera.width, camera.height)
    center_prompt = Prompt([(PROBE_SIDE / 2, PROBE_SIDE / 2)])
    no_masks = np.zeros((0, PROBE_SIDE, PROBE_SIDE), bool)
    for x, y in points:
        pinhole = camera.to_pinhole((x - 1, y - 1, x + 1, y + 1))
        (pixel,) = Prompt([(x, y)]).reproject(camera, pinhole).points
        probe = pinhole.zoomed(np.array(pixel), half_side, PROBE_SIDE)
        near = find_near_plane(renderer, PromptView(probe, prompts=(center_prompt,)))
        lift = renderer.lift([View(probe, near=near)], [no_masks])[0]
        weights = lift.total_weights / (lift.total_weights.sum() + 1e-9)
        clicks.append(LiftedClick(lift.indices, weights))
    return clicks
