"""Text in a view, with the real models."""

import pytest
from helpers import make_selection

from sago_ros import Prompt
from sago_ros.errors import ModelError, PromptError
from sago_ros.settings import Settings
from sago_ros.text.matcher import TextMatcher


def test_confidence_is_the_product_of_the_match_and_the_segmentation(demo, segmenter, mug):
    result = segmenter.segment(demo.camera, Prompt(text="Mug"))
    assert result.mask[mug.indices].mean() > 0.95
    assert mug.text_score is None
    assert 0.5 < result.text_score < 1
    assert result.confidence <= result.text_score
    assert result.confidence == pytest.approx(mug.confidence * result.text_score, abs=0.05)


def test_text_over_the_token_limit_is_rejected(segmenter):
    with pytest.raises(PromptError, match="at most 64"):
        segmenter._tracker.embed_text("1 2 " * 40)


def test_embedder_is_loaded_on_first_use_and_names_its_missing_files(tmp_path):
    matcher = TextMatcher(Settings(embedder=tmp_path), "cpu")
    with pytest.raises(ModelError, match=r"tokenizer\.json"):
        matcher.embed_text("mug")


def test_every_instance_matches(demo, editable_segmenter):
    objects = editable_segmenter.objects
    original = objects.keep(make_selection(demo.object_names == "ball"), "first")
    copy = objects.duplicate("first", offset=(0.02, -0.14, 0))
    results = editable_segmenter.segment_all(demo.camera, Prompt(text="a ball"))
    assert [result.object_name for result in results] == ["", ""]
    for indices in (original.indices, copy.indices):  # one partly occludes the other
        assert max(result.mask[indices].mean() for result in results) > 0.9
