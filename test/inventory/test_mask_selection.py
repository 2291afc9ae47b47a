import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from sago_ros.geometry.masks import make_box_mask
from sago_ros.inventory.mask_selection import find_enclosed_masks, score_masks, select_masks
from sago_ros.inventory.structure import is_bounding_plane

SIDE = 100


def make_masks(*boxes):
    return np.array([make_box_mask(SIDE, box) for box in boxes])


def test_object_suppresses_its_part_but_not_its_neighbor():
    masks = make_masks((20, 20, 50, 50), (25, 25, 35, 35), (50, 20, 70, 50))
    assert select_masks(masks, np.array([-3.0, -4, -5])) == [0, 2]


def test_part_is_preferred_only_if_it_scores_much_higher():
    masks = make_masks((20, 20, 50, 50), (25, 25, 45, 48))
    assert select_masks(masks, np.array([-5.0, -4])) == [0]
    assert select_masks(masks, np.array([-7.0, -4])) == [1]


def test_group_is_replaced_by_its_objects():
    masks = make_masks((10, 10, 60, 40), (10, 10, 35, 40), (35, 10, 60, 40))
    assert select_masks(masks, np.array([-5.0, -4, -4.5])) == [1, 2]
    assert select_masks(masks, np.array([-4.0, -5, -6])) == [0]
    masks[:, :, 33:37] = False
    assert select_masks(masks, np.array([-4.0, -5, -6])) == [1, 2]


def test_truncated_table_does_not_suppress_an_object_on_it():
    masks = make_masks((0, 60, 50, 90), (20, 65, 30, 75), (70, 10, 80, 20))
    assert select_masks(masks, np.array([-3.0, -5, -np.inf])) == [0, 1]
    assert find_enclosed_masks(masks[0], masks).tolist() == [False, True, False]


def test_empty_transparent_and_background_masks_are_excluded():
    boxes = [(10, 10, 40, 40), (0, 10, 30, 40), (5, 5, 5, 5), (60, 60, 90, 90), (0, 0, 100, 50)]
    alpha = 1.0 - make_box_mask(SIDE, boxes[3])
    scores = score_masks(make_masks(*boxes), np.ones(5), np.array(boxes), np.full(5, 0.1), alpha)
    assert np.isfinite(scores).tolist() == [True, True, False, False, False]
    assert scores[1] < scores[0]


@given(st.integers(0, 1000))
def test_floor_bounds_the_scene_and_table_and_ball_do_not_in_any_frame(seed):
    rng = np.random.default_rng(seed)
    floor = rng.uniform((-2, -2, 0), (2, 2, 0.02), (2000, 3))
    table = rng.uniform((-0.6, -0.4, 0.7), (0.6, 0.4, 0.72), (500, 3))
    ball = Rotation.from_rotvec(rng.normal(0, 3, (500, 3))).apply((0.2, 0, 0)) + np.array(
        [1.5, 1.5, 0.2]
    )
    matrix = Rotation.from_rotvec(rng.normal(size=3)).as_matrix() * 10 ** rng.uniform(-3, 3)
    scene_points = np.vstack([floor, table, ball]) @ matrix
    eye = np.array([0, -2, 1.5]) @ matrix
    outcomes = [
        is_bounding_plane(points @ matrix, np.ones(len(points)), eye, scene_points)
        for points in (floor, table, ball)
    ]
    assert outcomes == [True, False, False]
