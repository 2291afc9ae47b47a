"""The library as users call it, with default settings and the real weights."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from helpers import compute_iou, transform_scene_and_camera
from scipy.spatial.transform import Rotation

from sago_ros import Camera, Objects, Prompt, SagoError, Segmenter

pytestmark = pytest.mark.usefixtures("cached_trackers")


def test_result_contains_all_drone_views(demo, mug):
    truth = demo.object_names == "mug"
    assert mug.mask.dtype == bool
    assert compute_iou(mug.mask, truth) > 0.97
    assert mug.confidence > 0.9
    assert np.linalg.norm(mug.centroid - demo.scene.means[truth].mean(axis=0)) < 0.015
    assert [drone.name for drone in mug.drones] == ["clockwise", "anticlockwise"]
    for view in (mug.prompted, *mug.drones[0].views, *mug.drones[1].views):
        assert view.picture.shape == (view.camera.height, view.camera.width, 3)
        pixels = view.camera.project(demo.scene.means[mug.mask])[0].astype(int)
        assert np.linalg.norm(view.estimate_points.mean(axis=0) - mug.centroid) < 0.02
        assert view.mask[pixels[:, 1], pixels[:, 0]].mean() > 0.85
    assert set(mug.seconds) == {"render", "track", "filter", "plan", "total"}
    assert sum(mug.seconds.values()) == pytest.approx(2 * mug.seconds["total"], rel=0.1)


def test_request_is_independent_of_an_interrupted_one(demo, segmenter, mug):
    def interrupt_after_first_view(progress):
        if progress.view > 0:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        segmenter.segment(demo.camera, demo.make_box_prompt("ball"), interrupt_after_first_view)
    assert (segmenter.segment(demo.camera, demo.make_box_prompt("mug")).mask == mug.mask).all()


@pytest.mark.parametrize(("seed", "scale"), [(1, 0.002), (2, 700.0)])
def test_result_is_independent_of_orientation_and_unit(demo, seed, scale):
    rotation = Rotation.random(random_state=seed)
    scene, camera = transform_scene_and_camera(demo.scene, demo.camera, rotation, scale, 9 * scale)
    result = Segmenter(scene).segment(camera, demo.make_box_prompt("bottle"))
    assert compute_iou(result.mask, demo.object_names == "bottle") > 0.97
    assert result.up @ rotation.apply([0, 0, 1]) > 0.99


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        (Prompt([(460, 310), (5, 5)]), "Point 2 .* empty space"),
        (Prompt(box=(0, 0, 60, 40)), "empty space"),
        (Prompt([(961, 5)]), "outside"),
    ],
)
def test_prompt_on_empty_space_is_an_error(demo, segmenter, prompt, message):
    with pytest.raises(SagoError, match=message):
        segmenter.segment(demo.camera, prompt)


def test_camera_that_faces_away_is_an_error(segmenter):
    with pytest.raises(SagoError, match="empty space"):
        segmenter.segment(Camera.from_look_at((0, 0, 9), (0, 1, 99), (0, 0, 1)), Prompt([(9, 9)]))


def test_device_defaults_to_that_of_the_objects(demo):
    objects = Objects(demo.scene, "cpu")
    assert (Segmenter(objects).settings.device, objects.device) == ("cpu", "cpu")


def test_next_text_match_is_tried_if_the_best_fails(demo, segmenter, monkeypatch):
    detect = segmenter._tracker.detect

    def detect_empty_space_first(image, text):
        matches = detect(image, text)
        return [replace(matches[0], box=(0, 0, 30, 20)), *matches]

    monkeypatch.setattr(segmenter._tracker, "detect", detect_empty_space_first)
    result = segmenter.segment(demo.camera, Prompt(text=" a  mug\n"))
    assert compute_iou(result.mask, demo.object_names == "mug") > 0.95


def test_imports_do_not_load_heavy_dependencies():
    code = (
        "import sys, sago_ros.cli; assert 'numpy' not in sys.modules;"
        "from sago_ros import *; assert not {'torch', 'rclpy'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
