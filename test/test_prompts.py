"""Each type of prompt, and corrections, with the real weights."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hard_cases import make_prompt, render_visible_mask
from helpers import compute_iou, make_selection

from sago_ros import Camera, Prompt
from sago_ros.errors import NotFoundError, PromptError
from sago_ros.objects import store


def find_click_points(demo, truth, camera=None):
    return make_prompt(
        render_visible_mask(demo.scene, truth, camera or demo.camera), "click"
    ).points


def test_scribble_prompt(demo, segmenter):
    bottle = demo.object_names == "bottle"
    ((x, y),) = find_click_points(demo, bottle)
    prompt = Prompt(scribbles=[[(x, y - 30), (x + 4, y), (x, y + 30)]])
    assert compute_iou(segmenter.segment(demo.camera, prompt).mask, bottle) > 0.95


def test_mask_prompt_at_another_resolution(demo, segmenter):
    bottle = demo.object_names == "bottle"
    mask = render_visible_mask(demo.scene, bottle, demo.camera.resized(320, 200))
    result = segmenter.segment(demo.camera, Prompt(mask=mask * np.uint8(255)))
    assert compute_iou(result.mask, bottle) > 0.95


@pytest.mark.parametrize(("target_name", "neighbor_name"), [("mug", "ball"), ("ball", "mug")])
def test_negative_click_excludes_a_neighbor_in_the_box(demo, segmenter, target_name, neighbor_name):
    target = demo.object_names == target_name
    boxes = np.array([demo.make_box_prompt(name).box for name in (target_name, neighbor_name)])
    prompt = Prompt(
        points=find_click_points(demo, target),
        box=(*boxes[:, :2].min(axis=0), *boxes[:, 2:].max(axis=0)),
        negative_points=find_click_points(demo, demo.object_names == neighbor_name),
    )
    assert compute_iou(segmenter.segment(demo.camera, prompt).mask, target) > 0.9


def test_text_without_a_match_is_an_error(demo, segmenter):
    with pytest.raises(NotFoundError, match="a bicycle"):
        segmenter.segment(demo.camera, Prompt(text="a bicycle"))


def test_text_gives_all_matches_in_the_edited_scene(demo, editable_segmenter):
    ball = editable_segmenter.objects.keep(make_selection(demo.object_names == "ball"), "ball")
    copy = editable_segmenter.objects.duplicate("ball", offset=(0.02, -0.14, 0))
    results = editable_segmenter.segment_all(demo.camera, Prompt(text="a ball"))
    assert len(results) == 2
    for indices in (ball.indices, copy.indices):  # one partly occludes the other
        assert max(result.mask[indices].mean() for result in results) > 0.9


def test_corrections_remove_and_add_from_any_view(demo, segmenter):
    mug = demo.object_names == "mug"
    ball = demo.object_names == "ball"
    horizontal_offsets = (demo.scene.means - demo.scene.means[mug].mean(0))[:, :2]
    mug_body = mug & (np.linalg.norm(horizontal_offsets, axis=1) < 0.06)
    camera = Camera.from_look_at((0.3, -0.6, 0.35), (0, 0, 0.05), (0, 0, 1))
    negative = Prompt(negative_points=find_click_points(demo, ball, camera))
    reduced = segmenter.segment(camera, negative, refines=make_selection(mug | ball, mug_body))
    assert compute_iou(reduced.mask, mug) > 0.98
    assert not any(drone.views for drone in reduced.drones)
    assert not reduced.unchanged

    repeated = segmenter.segment(camera, negative, refines=reduced)
    assert (repeated.mask == reduced.mask).all()
    assert repeated.unchanged

    positive = Prompt(find_click_points(demo, ball))
    extended = segmenter.segment(demo.camera, positive, refines=reduced)
    assert compute_iou(extended.mask, mug | ball) > 0.97


@pytest.mark.parametrize(("name", "confidence"), [("ball", 0.2), ("carton", 1), ("doughnut", 1)])
def test_negative_click_at_the_same_pixel_reverts_an_addition(
    demo, segmenter, mug, name, confidence
):
    added = demo.object_names == name
    points = find_click_points(demo, added)
    previous = replace(mug, confidence=confidence)
    extended = segmenter.segment(demo.camera, Prompt(points), refines=previous)
    assert compute_iou(extended.mask, mug.mask | added) > 0.95
    # The confidence is the minimum over the previous result and the added object.
    assert extended.confidence == confidence if confidence < 1 else extended.confidence < 1

    content = store.encode_result(extended, demo.scene, len(demo.scene))
    for refines in (extended, store.decode_result(content, demo.scene, Path("result.sago"))):
        reverted = segmenter.segment(demo.camera, Prompt(negative_points=points), refines=refines)
        assert np.array_equal(reverted.indices, mug.indices)
        assert reverted.confidence == confidence


def test_one_correction_can_add_and_remove(demo, segmenter):
    mug, ball, can = (demo.object_names == name for name in ("mug", "ball", "can"))
    prompt = Prompt(find_click_points(demo, can), negative_points=find_click_points(demo, ball))
    result = segmenter.segment(demo.camera, prompt, refines=make_selection(mug | ball, mug))
    assert compute_iou(result.mask, mug | can) > 0.97


def test_negative_click_alone_requires_a_result_to_correct(demo, segmenter):
    with pytest.raises(PromptError, match="earlier result"):
        segmenter.segment(demo.camera, Prompt(negative_points=[(5, 5)]))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"text": "mug", "points": [(1, 1)]}, "`text` cannot be combined with `points`"),
        ({"text": "mug " * 99}, "at most 200"),
        ({"text": "  "}, "empty"),
        ({"mask": np.zeros((54, 96))}, "mask is empty"),
        ({"mask": np.ones((54, 54))}, "54 x 54, unlike"),
        ({"scribbles": [(1, 2), (3, 4)]}, "pairs"),
        ({"scribbles": [[(-9, 2), (-3, 4)]]}, "outside"),
        ({"points": [(1, 1)], "negative_points": [(1, 999)]}, "Negative point 1"),
    ],
)
def test_invalid_prompt_is_an_error(demo, fields, message):
    with pytest.raises(PromptError, match=message):
        Prompt(**fields).validate_for(demo.camera)


def test_3d_point_needs_no_camera(demo, segmenter):
    carton = demo.object_names == "carton"
    means = demo.scene.means[carton]
    rear_point = means[np.linalg.norm(means - means.mean(axis=0) - (0, 0.1, 0), axis=1).argmin()]
    assert compute_iou(segmenter.segment_at(rear_point).mask, carton) > 0.95
    with pytest.raises(NotFoundError, match="nothing at the point"):
        segmenter.segment_at((0, 0, 0.6))
