"""The inputs and outputs of a renderer."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sago_ros.errors import SceneError
from sago_ros.geometry.camera import Camera
from sago_ros.scene.gaussians import Scene
from sago_ros.utils.indices import IndexArray

NEAR_PLANE_FRACTION = 1e-4  # of the scene's extent
MIN_VISIBLE_WEIGHT = 0.02  # a Gaussian's blending weight, summed over pixels
FRACTION_SCALE = 255  # the uint8 value of the fraction 1


@dataclass(frozen=True, eq=False)
class View:
    """The camera and the options of one image to render.

    Attributes:
        camera: The pose, intrinsics, distortion and image size.
        indices: The indices [N] of the Gaussians to render, or None for all. Invalid Gaussians
            are skipped. An index outside the scene makes `render` raise `SceneError`.
        background: The gray level behind the Gaussians, from 0 (black) to 1 (white).
        marked_indices: If not None, the Gaussians with these indices [M] are rendered white and
            all others black, which gives a mask with occlusion.
        color_only: If true, the image's `alpha` and `depth` have the shape [0, 0].
        near: Gaussians whose centers have a smaller depth are skipped. It is in the scene's unit,
            and is raised to at least 1e-4 of the scene's extent.
    """

    camera: Camera
    indices: IndexArray | None = None
    background: float = 0.0
    marked_indices: IndexArray | None = None
    color_only: bool = False
    near: float = 0.0

    def has_same_content(self, other: View) -> bool:
        """Return whether `other` has the same Gaussians, colors, near plane and image size."""
        return (
            self.camera.width == other.camera.width
            and self.camera.height == other.camera.height
            and self.background == other.background
            and self.near == other.near
            and _is_equal(self.indices, other.indices)
            and _is_equal(self.marked_indices, other.marked_indices)
        )

    def is_equivalent(self, other: View) -> bool:
        """Return whether `other` has the same camera and the same content."""
        is_same_camera = all(
            map(_is_equal, vars(self.camera).values(), vars(other.camera).values())
        )
        return is_same_camera and self.has_same_content(other)


def _is_equal(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    if first is second:
        return True
    if first is None or second is None:
        return False
    return np.array_equal(first, second)


@dataclass(frozen=True, eq=False)
class RenderedImage:
    """The result of rendering a `View`, whose camera has the height H and the width W.

    Attributes:
        colour: RGB [H, W, 3] uint8, composited over `View.background`.
        alpha: The accumulated opacity [H, W] float32, from 0 to 1.
        depth: The mean z in the camera's optical frame under the blending weights, [H, W] float32,
            in the scene's unit. It is 0 where `alpha` is 0.

    With `View.color_only`, `alpha` and `depth` have the shape [0, 0].
    """

    colour: np.ndarray
    alpha: np.ndarray
    depth: np.ndarray

    @property
    def marked_mask(self) -> np.ndarray:
        """[H, W] bool: the pixels that mostly show the view's `marked_indices`."""
        return self.colour[..., 0] > 127


@dataclass(frozen=True, eq=False)
class MaskWeights:
    """The Gaussians that are visible in a view, with their blending weights summed over pixels."""

    indices: IndexArray
    means: np.ndarray  # [N, 3]
    max_scales: np.ndarray  # [N], the largest standard deviations
    total_weights: np.ndarray  # [N], over the whole image
    mask_fractions: np.ndarray  # [N, K] uint8, the fraction inside each mask times FRACTION_SCALE

    def get_inside_weights(self, mask_index: int) -> np.ndarray:
        """Return the weights [N] summed over the pixels of one mask."""
        fractions = self.mask_fractions[:, mask_index] * np.float32(1 / FRACTION_SCALE)
        return self.total_weights * fractions


def validate_indices(indices: np.ndarray, scene: Scene) -> np.ndarray:
    """Return `indices` as int64, after the bounds check that the kernels omit."""
    indices = np.asarray(indices)
    if indices.size and indices.dtype.kind not in "iu":
        raise SceneError(f"`indices` must be integers, but have the type {indices.dtype}.")
    if indices.size and (indices.min() < 0 or indices.max() >= len(scene)):
        raise SceneError(
            f"`indices` must refer to the scene's {len(scene):,} Gaussians, but range from "
            f"{indices.min():,} to {indices.max():,}."
        )
    return np.ascontiguousarray(indices, np.int64)
