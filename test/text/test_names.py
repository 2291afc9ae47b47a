"""Text that names a kept object."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import make_selection
from hypothesis import given
from hypothesis import strategies as st

from sago_ros import Camera, Prompt, View
from sago_ros.errors import NotFoundError, SceneMismatchError
from sago_ros.text.names import find_matching_names


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("mug", ["mug", "Mug", "mug 2"]),
        ("the MUG", ["Mug", "mug", "mug 2"]),
        ("mug 2", ["mug 2"]),
        ("red mug", ["red_mug"]),
        ("mu.", []),
        ("red", []),
    ],
)
def test_names_match_by_normalized_equality(text, expected):
    assert find_matching_names(text, ["mug 2", "Mug", "red_mug", "mug"]) == expected


@given(st.lists(st.text(min_size=1), min_size=1, unique=True))
def test_every_name_matches_itself_first(names):
    assert find_matching_names(names[-1], names)[0] == names[-1]


@pytest.fixture
def kept_mug(demo, editable_segmenter, monkeypatch):
    """The mug, kept as "sample", in a segmenter whose detector finds nothing."""
    monkeypatch.setattr(editable_segmenter._tracker, "detect", lambda image, text: [])
    selection = replace(make_selection(demo.object_names == "mug"), confidence=0.75)
    return editable_segmenter.objects.keep(selection, "sample")


def test_name_gives_exactly_the_kept_object(demo, editable_segmenter, kept_mug):
    result = editable_segmenter.segment(demo.camera, Prompt(text="the Sample"))
    np.testing.assert_array_equal(result.indices, kept_mug.indices)
    assert (result.object_name, result.text_score, result.confidence) == ("sample", 1, 0.75)
    x, y = result.prompted.camera.project(result.centroid[None])[0][0].astype(int)
    assert result.prompted.mask[y, x]


def test_name_matches_neither_outside_the_view_nor_over_max_size(
    demo, editable_segmenter, kept_mug
):
    away = Camera.from_look_at((0, 0, 9), (0, 1, 99), (0, 0, 1))
    for camera, max_size in ((away, None), (demo.camera, 0.01)):
        with pytest.raises(NotFoundError, match="sample"):
            editable_segmenter.segment(camera, Prompt(text="sample"), max_size=max_size)


def test_named_object_is_checked_against_the_live_depth(demo, editable_segmenter, kept_mug):
    view = View(demo.camera, np.flatnonzero(demo.object_names != "mug"))
    (without_mug,) = editable_segmenter.renderer.render([view])
    with pytest.raises(SceneMismatchError):
        editable_segmenter.segment(demo.camera, Prompt(text="sample"), depth=without_mug.depth)
