import numpy as np
import pytest

from sago_ros.evaluate.scores import assign_classes, compute_scores


def encode_one_hot(labels, class_count):
    """Return the masks [K, 1, W] of one row of pixels."""
    return np.eye(class_count, dtype=bool)[labels].T[:, None]


def test_scores_of_a_translated_square():
    truth = np.zeros((60, 80), bool)
    truth[10:30, :20] = True
    (scores,) = compute_scores(np.roll(truth, 10, axis=0)[None], truth[None])
    assert scores == pytest.approx(
        {"iou": 100 / 3, "accuracy": 100 * 11 / 12, "boundary_iou": 100 * 40 / 248}
    )


@pytest.mark.parametrize(
    ("is_last_found", "expected"), [(False, [0, 1, 1, 2, 2, 2]), (True, [0, 1, 1, 1, 1, 1])]
)
def test_each_pixel_gets_exactly_one_class(is_last_found, expected):
    weights = np.array([[[255, 200, 0, 0, 0, 0]], [[0, 250, 130, 100, 0, 0]], [[0] * 6]])
    masks = assign_classes(weights, np.array([True, True, is_last_found]))
    np.testing.assert_equal(masks, encode_one_hot(expected, 3))


def test_accuracy_is_over_classes_and_two_empty_masks_score_zero():
    scores = compute_scores(encode_one_hot([0, 1, 1, 2], 4), encode_one_hot([0, 0, 1, 2], 4))
    assert [each["iou"] for each in scores] == [50, 50, 100, 0]
    assert [each["accuracy"] for each in scores] == [75] * 4
