"""The selection and the scores of matching boxes and objects."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sago_ros.text.crops import CROP_SIDE, crop_box
from sago_ros.text.ranking import CONFIG, rank_boxes, rank_objects

BOXES = np.array([(20.0 * index, 0, 20 * index + 10, 10) for index in range(50)])


def rank(detector_logits, similarities, boxes=BOXES):
    """Return the indices of the matching boxes, and those that were embedded."""
    embedded_indices = []

    def get_similarity(index):
        embedded_indices.append(index)
        return similarities[index]

    boxes = boxes[: len(similarities)]
    detections = rank_boxes(boxes, np.array(detector_logits, float), get_similarity)
    return [boxes.tolist().index(list(each.box)) for each in detections], embedded_indices


def test_similarity_overrides_the_detectors_order():
    assert rank([-1, -1.5, -2], [0.09, 0.05, 0.16])[0] == [2]


def test_confident_match_stops_the_embedding():
    assert rank([-1, -2, -3, -4], [0.16, 0.05, 0.05, 0.05]) == ([0], [0, 1])
    assert rank([-1, -1.1, -1.2, -1.3], [0.16, 0.05, 0.05, 0.05]) == ([0], [0, 1, 2])


def test_absent_text_embeds_a_bounded_number_of_boxes():
    matches, embedded_indices = rank([-2] * 50, [0.07] * 50)
    assert (matches, len(embedded_indices)) == ([], CONFIG.max_rejected_count)


def test_many_instances_all_match_up_to_the_limit():
    assert len(rank([-1] * 12 + [-6] * 8, [0.14] * 20)[0]) == 12
    assert len(rank([-1] * 50, [0.14] * 50)[0]) == CONFIG.max_match_count


def test_part_of_a_better_match_and_empty_box_are_dropped():
    boxes = np.array([(0.0, 0, 100, 100), (10, 10, 50, 50), (200, 0, 200, 50)])
    assert rank([-1, -1, 0], [0.15, 0.14, 0.2], boxes)[0] == [0]


@given(st.lists(st.lists(st.floats(-1, 1), min_size=1, max_size=2), max_size=8))
def test_object_scores_are_descending_and_bounded(similarities):
    matches = rank_objects(list(map(np.array, similarities)))
    scores = [score for _, score in matches]
    assert scores == sorted(scores, reverse=True)
    assert all(0.5 <= score <= 1 for score in scores)
    means = list(map(np.mean, similarities))
    if max(means, default=0) > 0.2:
        assert np.isclose(means[matches[0][0]], max(means))


@given(st.integers(1, 800), st.integers(1, 800), st.lists(st.floats(0, 1), min_size=4, max_size=4))
def test_crop_of_any_box_is_square_and_shows_the_image(width, height, fractions):
    box = np.sort(np.reshape(fractions, (2, 2)), axis=0) * (width, height)
    crop = crop_box(np.full((height, width, 3), 255, np.uint8), box)
    assert crop.shape == (CROP_SIDE, CROP_SIDE, 3)
    assert crop.max() == 255
