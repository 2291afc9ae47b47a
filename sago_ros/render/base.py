"""What the renderers of all devices have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from sago_ros.geometry.region import ConvexRegion
from sago_ros.render.distortion import render_with_distortion
from sago_ros.render.subset import GaussianSubset
from sago_ros.render.view import MaskWeights, RenderedImage, View, validate_indices
from sago_ros.scene import Scene
from sago_ros.utils.indices import IndexArray


class LocalRenderer(ABC):
    """Implements `interfaces.Renderer`. All inputs and outputs are numpy arrays."""

    def __init__(self, scene: Scene, device: str) -> None:
        self._scene = scene
        self.device = device

    def crop(self, region: ConvexRegion) -> GaussianSubset:
        return GaussianSubset.from_scene(self._scene, self._scene.find_indices_in(region))

    def gather(self, indices: IndexArray) -> GaussianSubset:
        indices = validate_indices(indices, self._scene)
        is_valid = self._scene.gather_column("valid", indices)
        return GaussianSubset.from_scene(self._scene, indices[is_valid])

    def render(self, views: Sequence[View]) -> Sequence[RenderedImage]:
        """Return the image of each view. `make_renderer` lists the errors."""
        return render_with_distortion(self._render_pinholes, views)

    @abstractmethod
    def lift(self, views: Sequence[View], masks: Sequence[np.ndarray]) -> Sequence[MaskWeights]:
        """See `interfaces.Renderer`."""

    @abstractmethod
    def _render_pinholes(self, views: Sequence[View]) -> list[RenderedImage]:
        """Return images that the caller may modify."""
