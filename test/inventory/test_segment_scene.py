import copy
from types import SimpleNamespace

import numpy as np
import pytest

from sago_ros import Camera
from sago_ros.errors import CameraError, CancelledError, SettingsError
from sago_ros.inventory.request import MAX_CAMERAS
from sago_ros.search import ObjectSearch

OBJECT_NAMES = ("mug", "ball", "carton", "bottle", "doughnut", "can", "book")


def compute_iou(first, second):
    return (first & second).sum() / (first | second).sum()


@pytest.fixture(scope="module")
def inventory(demo, segmenter):
    """The results of two equal cameras, with the reports and results of the callbacks."""
    segmenter = copy.copy(segmenter)
    segmenter._search = ObjectSearch()  # other tests share the original's
    events = []
    results = segmenter.segment_scene(
        [demo.camera, demo.camera], on_progress=events.append, on_result=events.append
    )
    reports = [event for event in events if event not in results]
    return SimpleNamespace(results=results, events=events, reports=reports)


@pytest.mark.parametrize("name", OBJECT_NAMES)
def test_each_object_is_found_with_its_shape_and_support(demo, inventory, name):
    expected = demo.object_names == name
    result = max(inventory.results, key=lambda each: compute_iou(each.mask, expected))
    assert compute_iou(result.mask, expected) > 0.7
    assert result.shape.support == pytest.approx((0, 0, 1, 0), abs=0.05)
    assert result.centroid == pytest.approx(demo.scene.means[result.indices].mean(0), abs=1e-4)


def test_results_are_disjoint_and_exclude_the_floor(demo, inventory):
    counts = sum(result.mask.astype(int) for result in inventory.results)
    assert counts.max() == 1
    assert counts[demo.scene.means[:, 2] < -0.69].mean() < 0.05
    assert len(inventory.results) <= len(OBJECT_NAMES) + 2


def test_results_are_reported_as_they_are_found(inventory):
    events = inventory.events
    assert [event for event in events if event in inventory.results] == inventory.results
    assert events[events.index(inventory.results[0]) + 1].coverage < 0.5


def test_progress_increases_and_ends_once(inventory):
    reports = inventory.reports
    values = np.array([(each.coverage, each.view, each.gaussians) for each in reports])
    assert (np.diff(values, axis=0) >= 0).all()
    assert [each.stage for each in reports].index("done") == len(reports) - 1
    assert reports[-1].coverage == 1
    assert reports[-1].gaussians == sum(len(result.indices) for result in inventory.results)


def test_exception_from_a_callback_cancels_and_releases_the_segmenter(demo, segmenter):
    def cancel(progress):
        raise CancelledError("Canceled.")

    for cameras in ([demo.camera], None):
        with pytest.raises(CancelledError):
            segmenter.segment_scene(cameras, on_progress=cancel)


def test_empty_view_and_empty_region_have_no_results(editable_segmenter):
    camera = Camera.from_look_at(eye=(0, 0, 5), target=(0, 1, 6), up=(0, 0, 1))
    assert editable_segmenter.segment_scene([camera]) == []
    assert editable_segmenter.segment_scene(region=[(10, 10, 10), (11, 11, 11)]) == []


def test_invalid_cameras_and_region_are_rejected(demo, segmenter):
    for cameras in ([], [demo.camera, "front"], 3, [demo.camera] * (MAX_CAMERAS + 1)):
        with pytest.raises(CameraError, match="cameras"):
            segmenter.segment_scene(cameras)
    with pytest.raises(SettingsError, match="corners"):
        segmenter.segment_scene(region=(1, 1, 1, 0, 0, 0))
