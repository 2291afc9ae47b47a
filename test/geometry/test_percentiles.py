"""The fast percentile functions, against numpy's."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sago_ros.geometry.percentiles import compute_percentiles, compute_weighted_quantiles

RANDOM_GENERATORS = st.integers(0, 2**32 - 1).map(np.random.default_rng)


@given(RANDOM_GENERATORS)
def test_percentiles_match_numpy(rng):
    table = rng.normal(size=(rng.integers(1, 50), 3))
    percents = [0, 100, *rng.uniform(0, 100, 3)]
    for values in table, table[:, 0]:
        expected = np.percentile(values, percents, axis=0)
        np.testing.assert_allclose(compute_percentiles(values, *percents), expected, atol=1e-12)


@given(RANDOM_GENERATORS)
def test_weighted_quantiles_match_quantiles_of_repeated_values(rng):
    values = rng.normal(size=400)
    # The counts depend on the values, so that ignoring them exceeds the tolerance.
    counts = rng.integers(1, 3, 400) + 3 * (values > 0)
    expected = np.quantile(np.repeat(values, counts), (0.2, 0.5, 0.8))
    actual = compute_weighted_quantiles(values, counts, 0.2, 0.5, 0.8)
    np.testing.assert_allclose(actual, expected, atol=0.15)
