"""Comparing a GPU renderer with the CPU's, before it is trusted with a user's scene."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from sago_ros.geometry.camera import Camera
from sago_ros.render.base import LocalRenderer
from sago_ros.render.cpu.renderer import CpuRenderer
from sago_ros.render.view import View
from sago_ros.scene import Scene

GAUSSIAN_COUNT = 300
IMAGE_SIDE = 64
MASK_COUNT = 6  # with the total weight, a channel count that needs padding
MAX_RELATIVE_ERROR = 0.03  # the renderers truncate a Gaussian at slightly different radii


def check_renderer(create_renderer: Callable[[Scene], LocalRenderer]) -> None:
    """Raise `RuntimeError` if an image or a lift of a small scene differs from the CPU's."""
    rng = np.random.default_rng(0)
    scene = Scene.from_arrays(
        means=rng.uniform(-1, 1, (GAUSSIAN_COUNT, 3)),
        scales=rng.uniform(0.02, 0.15, (GAUSSIAN_COUNT, 3)),
        wxyz=rng.normal(size=(GAUSSIAN_COUNT, 4)),
        opacities=rng.uniform(0.1, 0.95, GAUSSIAN_COUNT),
        harmonics=rng.normal(0, 0.5, (GAUSSIAN_COUNT, 4, 3)),
    )
    actual_outputs = _compute_outputs(create_renderer(scene))
    for name, expected in _compute_outputs(CpuRenderer(scene)).items():
        error = np.abs(actual_outputs[name] - expected).sum() / expected.sum()
        if not error <= MAX_RELATIVE_ERROR:
            raise RuntimeError(f"its {name} differ from the CPU's by {error:.0%}")


def _compute_outputs(renderer: LocalRenderer) -> dict[str, np.ndarray]:
    camera = Camera.from_look_at((3, 1, 2), (0, 0, 0), (0, 0, 1), 50, IMAGE_SIDE, IMAGE_SIDE)
    y, x = np.indices((IMAGE_SIDE, IMAGE_SIDE)) // 8
    masks = (x + 2 * y) % MASK_COUNT == np.arange(MASK_COUNT)[:, None, None]
    (image,) = renderer.render([View(camera)])
    (lift,) = renderer.lift([View(camera)], [masks])
    weights = np.zeros((MASK_COUNT, GAUSSIAN_COUNT))
    weights[:, lift.indices] = [lift.get_inside_weights(index) for index in range(MASK_COUNT)]
    return {
        "colors": image.colour.astype(float),
        "alphas": image.alpha,
        "depths": image.depth * image.alpha,
        "lifted weights": weights,
    }
