"""numpy's percentiles, in a tenth of the time for a few thousand values."""

from __future__ import annotations

import numpy as np


def compute_percentiles(values: np.ndarray, *percents: float) -> np.ndarray:
    """Return the percentiles [len(percents), ...] of finite `values` [N, ...] along axis 0."""
    sorted_values = np.sort(values.T).T
    last_index = len(values) - 1
    percentiles = []
    for percent in percents:
        index, fraction = divmod(percent / 100 * last_index, 1)
        lower = sorted_values[int(index)]
        upper = sorted_values[min(int(index) + 1, last_index)]
        percentiles.append((1 - fraction) * lower + fraction * upper)
    return np.array(percentiles, float)


def compute_weighted_quantiles(
    values: np.ndarray, weights: np.ndarray, *fractions: float
) -> np.ndarray:
    """Return [len(fractions), ...] for `values` [N, ...], from a stratified sample by `weights`."""
    percents = 100 * np.array(fractions)
    return compute_percentiles(values[sample_by_weight(weights, 2000)], *percents)


def sample_by_weight(weights: np.ndarray, count: int) -> np.ndarray:
    """Return `count` ascending indices, each repeated in proportion to its entry of `weights`."""
    cumulative = weights.cumsum(dtype=float)
    return np.searchsorted(cumulative, (np.arange(count) + 0.5) * (cumulative[-1] / count))
