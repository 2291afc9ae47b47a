import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from sago_ros import Box
from sago_ros.errors import SettingsError
from sago_ros.geometry.box import parse_box
from sago_ros.geometry.similarity import Similarity


@given(st.integers(0, 1000))
def test_transformed_box_and_its_region_contain_the_transformed_points(seed):
    rng = np.random.default_rng(seed)
    low = rng.uniform(-1, -0.1, 3)
    high = rng.uniform(0.1, 1, 3)
    points = rng.uniform(-1, 1, (200, 3))
    expected = ((points > low) & (points < high)).all(axis=1)
    rotation = Rotation.from_rotvec(rng.normal(size=3)).as_matrix()
    transform = Similarity.from_parts(rotation, rng.normal(size=3), rng.uniform(0.01, 100))
    box = parse_box([low, high]).transformed(transform)
    points = transform.transform_points(points)
    region = box.to_region()
    assert np.array_equal(box.contains(points), expected)
    assert np.array_equal((points @ region.normals.T >= region.offsets).all(axis=1), expected)


def test_six_numbers_are_two_corners():
    box = parse_box((0, 0, 0, 2, 4, 6))
    assert box.center.tolist() == [1, 2, 3]
    assert box.size.tolist() == [2, 4, 6]


@pytest.mark.parametrize(
    "corners",
    ["table", (0, 0, 1, 1), (0, 0, 0, 1, 1, 0), (0, 0, 0, 1, 1, np.inf), [(0, 0), (1, 1, 1)]],
)
def test_invalid_corners_are_rejected(corners):
    with pytest.raises(SettingsError, match="box"):
        parse_box(corners)


@pytest.mark.parametrize(
    ("pose", "size", "field_name"),
    [
        (2 * np.eye(4), (1, 1, 1), "pose"),
        (np.eye(4), (1, 1), "size"),
        (np.eye(4), (1, 0, 1), "size"),
    ],
)
def test_invalid_pose_or_size_is_rejected(pose, size, field_name):
    with pytest.raises(SettingsError, match=field_name):
        Box(pose, size)
