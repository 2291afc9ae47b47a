"""The fast functions on indices, against numpy's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sago_ros.utils.indices import gather_rows, pack_indices, unpack_indices

RANDOM_GENERATORS = st.integers(0, 2**32 - 1).map(np.random.default_rng)


@given(RANDOM_GENERATORS)
def test_packed_indices_match_packbits(rng):
    mask = rng.random(rng.integers(100)) < rng.random()
    indices = np.flatnonzero(mask)
    bits = np.packbits(mask)
    assert pack_indices(rng.permutation(indices)).tobytes() == bits.tobytes().rstrip(b"\0")
    assert unpack_indices(bits).tolist() == indices.tolist()


@given(RANDOM_GENERATORS)
def test_gather_rows_matches_indexing_and_checks_bounds(rng):
    table = rng.random((20, 5), "f4")
    indices = rng.integers(20, size=rng.integers(600))
    assert np.array_equal(gather_rows(table, indices, 3), table[indices, :3])
    with pytest.raises(IndexError):
        gather_rows(table, np.append(indices, rng.choice([-1, 20])), 3)
