"""Rendering Gaussians: with gsplat on CUDA, and with numba on the CPU."""

from __future__ import annotations

import logging
from functools import cache

import numpy as np

from sago_ros.errors import summarize_error
from sago_ros.geometry.camera import Camera
from sago_ros.geometry.region import ConvexRegion
from sago_ros.render.base import LocalRenderer
from sago_ros.render.cpu.renderer import CpuRenderer
from sago_ros.render.gsplat_kernels import load_kernels
from sago_ros.render.self_check import check_renderer
from sago_ros.render.subset import GaussianSubset
from sago_ros.render.view import MaskWeights, RenderedImage, View
from sago_ros.scene import Scene
from sago_ros.utils.device import choose_device, report_cuda_failure

__all__ = [
    "GaussianSubset",
    "LocalRenderer",
    "MaskWeights",
    "RenderedImage",
    "View",
    "make_renderer",
]

WARM_UP_GAUSSIAN_COUNT = 100

log = logging.getLogger(__name__)


def make_renderer(scene: Scene, device: str = "auto") -> LocalRenderer:
    """Create a renderer for `scene`, and compile or load its kernels.

    Args:
        scene: The Gaussians to render.
        device: "cpu" for numba, "cuda" for gsplat, or "auto" for gsplat if there is a CUDA GPU.
            If gsplat fails or differs from numba, "auto" logs a warning and uses the CPU.

    Returns:
        A renderer whose `render(views)` takes a sequence of `View` and returns one
        `RenderedImage` of numpy arrays for each. `render` raises `SceneError` if `View.indices`
        is out of range or too many Gaussians cover much of the image, and `OutOfMemoryError` if
        the GPU has too little free memory.

    Raises:
        SettingsError: `device` is unknown, or is "cuda" without a GPU or a working gsplat.
    """
    renderer: LocalRenderer
    if choose_device(device) == "cuda":
        cause = _diagnose_gsplat()
        if cause is None:
            try:
                renderer = _create_cuda_renderer(scene)
                _warm_up(renderer, scene)
            except Exception as error:  # gsplat and CUDA can raise anything
                report_cuda_failure(device, f"rendering fails ({summarize_error(error)})", error)
            else:
                log.info("Rendering on CUDA with gsplat.")
                return renderer
        else:
            report_cuda_failure(device, f"gsplat does not work here ({cause})", None)
    renderer = CpuRenderer(scene)
    _warm_up(renderer, scene)
    log.info("Rendering on the CPU.")
    return renderer


def _create_cuda_renderer(scene: Scene) -> LocalRenderer:
    from sago_ros.render.cuda import CudaRenderer

    return CudaRenderer(scene)


@cache
def _diagnose_gsplat() -> str | None:
    """Return why gsplat is unusable, or None. It is cached, since every edit makes a renderer."""
    try:
        load_kernels()
        check_renderer(_create_cuda_renderer)
    except ModuleNotFoundError as error:
        return f"{error}: install the cuda extra"
    except ImportError as error:
        return str(error)
    except Exception as error:  # gsplat and CUDA can raise anything
        return summarize_error(error)
    return None


def _warm_up(renderer: LocalRenderer, scene: Scene) -> None:
    """Call each method once, so that the first request does not wait for its kernels."""
    indices = scene.sample_indices(WARM_UP_GAUSSIAN_COUNT)
    center = scene.center.astype(float)
    cube = ConvexRegion.from_cube(center, 0.01 * scene.extent, np.eye(3))
    renderer.gather(renderer.crop(cube).indices)
    camera = Camera.from_look_at(center + scene.extent, center, (0, 0, 1), 60, width=8, height=8)
    view = View(camera, indices)
    renderer.render([view])
    renderer.lift([view], [np.ones((1, camera.height, camera.width), bool)])
