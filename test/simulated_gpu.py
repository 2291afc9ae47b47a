"""Runs the CUDA code path on the CPU: a device transfer check, and a replacement for gsplat."""

from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from sago_ros import Camera, Scene, View
from sago_ros.render.cpu.renderer import CpuRenderer
from sago_ros.scene.columns import colors_to_harmonics
from sago_ros.scene.comments import ANTIALIASED_COMMENT

TENSOR_FACTORIES = {torch.tensor, torch.asarray, torch.arange, torch.zeros, torch.ones, torch.full}

_is_check_suspended = ContextVar("is_check_suspended", default=False)


class DeviceTransferChecker(TorchFunctionMode):
    """Asserts that tensors never mix with numpy arrays, and become arrays only after `cpu()`."""

    def __torch_function__(self, function, _, arguments=(), keywords=None):
        keywords = keywords or {}
        if _is_check_suspended.get() or torch.cuda.is_available():  # a real GPU checks this itself
            return function(*arguments, **keywords)
        if function is torch.Tensor.cpu:
            host_copy = arguments[0].clone()
            host_copy.is_host_copy = True
            return host_copy
        operands = list(_flatten_containers((arguments, keywords)))
        is_numpy_conversion = function in (torch.Tensor.numpy, torch.Tensor.__array__)
        has_host_copy = any(hasattr(operand, "is_host_copy") for operand in operands)
        assert is_numpy_conversion == has_host_copy, function
        if function in TENSOR_FACTORIES:
            assert "device" in keywords, function
        else:
            assert not any(isinstance(operand, np.ndarray) for operand in operands), function
        return function(*arguments, **keywords)


def _flatten_containers(value):
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _flatten_containers(item)
    else:
        yield value


@contextmanager
def _suspend_transfer_check():
    token = _is_check_suspended.set(True)
    try:
        yield
    finally:
        _is_check_suspended.reset(token)


def build_cameras(*, viewmats, Ks, width, height, **_):
    """Return the cameras that the arguments of `gsplat.rasterization` describe."""
    assert viewmats.dtype == Ks.dtype == torch.float32
    poses = viewmats.double().inverse().numpy()
    return [
        Camera(width, height, fx=K[0, 0], fy=K[1, 1], cx=K[0, 2], cy=K[1, 2], camera_to_world=pose)
        for pose, K in zip(poses, Ks.numpy(), strict=True)
    ]


def build_scene(*, means, quats, scales, opacities, colors, rasterize_mode, **_):
    """Return the scene that the arguments of `gsplat.rasterization` describe."""
    assert all(column.dtype == torch.float32 for column in (means, quats, scales, opacities))
    if colors.requires_grad:  # a lift, which needs only the blending weights
        colors = torch.zeros(len(means), 3)
    harmonics = colors if colors.ndim == 3 else colors_to_harmonics(colors[:, None])
    scene = Scene.from_arrays(
        means.numpy(), (scales + 1e-12).numpy(), quats.numpy(), opacities.numpy(), harmonics.numpy()
    )
    comments = {"classic": (), "antialiased": (ANTIALIASED_COMMENT,)}[rasterize_mode]
    return Scene(scene.table, comments)


def rasterize_with_cpu_renderer(*, colors, near_plane, **arguments):
    """A replacement for `gsplat.rasterization`. For a lift, only the gradient is correct."""
    with _suspend_transfer_check():
        renderer = CpuRenderer(build_scene(colors=colors, **arguments))
        views = [View(camera, near=near_plane) for camera in build_cameras(**arguments)]
        if colors.requires_grad:
            return _BlendingWeightGradient.apply(colors, renderer, views), None, {}
        channels = [
            np.dstack([image.colour / np.float32(255), image.depth, image.alpha])
            for image in renderer.render(views)
        ]
        rgbd, alphas = torch.tensor(np.array(channels)).split(4, dim=3)
        return rgbd, alphas, {}


class _BlendingWeightGradient(torch.autograd.Function):
    """A zero image, whose gradient with respect to the colors comes from `CpuRenderer.lift`."""

    @staticmethod
    def forward(context, colors, renderer, views):
        context.color_shape = colors.shape
        context.renderer = renderer
        context.views = views
        return torch.zeros(1, views[0].camera.height, views[0].camera.width, colors.shape[1])

    @staticmethod
    def backward(context, image_gradient):
        with _suspend_transfer_check():
            masks = image_gradient.permute(0, 3, 1, 2).numpy() > 0
            (lift,) = context.renderer.lift(context.views, masks)
            weights = np.zeros(context.color_shape, "f4")
            for channel in range(weights.shape[1]):
                weights[lift.indices, channel] = lift.get_inside_weights(channel)
            return torch.tensor(weights), None, None
