"""A filter's result."""

from __future__ import annotations

import numpy as np

from sago_ros.interfaces import Addition, GaussianSelection
from sago_ros.render.subset import GaussianSubset
from sago_ros.utils.indices import IndexArray, isin


def build_selection(
    gaussians: GaussianSubset,
    prompted_indices: IndexArray,
    up: np.ndarray,
    confidence: float,
    additions: tuple[Addition, ...] = (),
) -> tuple[GaussianSelection, np.ndarray]:
    """Return the result of `PromptFilter.finish`. `prompted_indices` may exceed `gaussians`."""
    indices = gaussians.indices
    selection = GaussianSelection(
        indices=indices,
        prompted_indices=prompted_indices[isin(prompted_indices, indices)],
        up=up,
        confidence=confidence,
        additions=additions,
    )
    return selection, gaussians.compute_centroid()
