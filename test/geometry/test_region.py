import numpy as np
from helpers import find_indices_inside, make_random_camera
from hypothesis import given
from hypothesis import strategies as st

from sago_ros.geometry.masks import is_in_frustum
from sago_ros.geometry.region import ConvexRegion

SEEDS = st.integers(0, 2**32 - 1)


@given(SEEDS)
def test_frustum_contains_the_points_that_project_into_its_box(seed):
    rng = np.random.default_rng(seed)
    camera = make_random_camera(rng)
    points = rng.normal(0, 3, (2000, 3))
    mask = np.zeros((48, 64), bool)
    mask[5:40, 10:50] = True
    expected = np.flatnonzero(is_in_frustum(points, camera, mask))
    assert len(expected)
    region = ConvexRegion.from_frustum(camera, (10, 5, 50, 40))
    assert find_indices_inside(region, points).tolist() == expected.tolist()
