import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from sago_ros.geometry.masks import dilate

SEEDS = st.integers(0, 2**32 - 1)


@given(SEEDS, st.integers(0, 3))
def test_dilation_matches_scipy(seed, radius):
    mask = np.random.default_rng(seed).random((20, 30)) < 0.02
    assert (dilate(mask, radius) == ndimage.maximum_filter(mask, 2 * radius + 1)).all()
