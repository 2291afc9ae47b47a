"""The published filter, with ground-truth masks and with SAM2."""

import numpy as np
from helpers import compute_iou

from sago_ros import Segmenter, View, make_renderer
from sago_ros.geometry.orbit import Orbit
from sago_ros.interfaces import MaskChoice, MaskPrediction, SegmentationRequest, Viewpoint
from sago_ros.mff.frustum import FrustumFilter

UP = np.array([0.0, 0, 1])


def test_filter_removes_by_center_and_rejects_view_that_fails_self_check(demo):
    renderer = make_renderer(demo.scene, "cpu")
    ball = np.flatnonzero(demo.object_names == "ball")

    def render_true_mask(camera):
        return MaskPrediction(
            renderer.render([View(camera, ball)])[0].alpha[None] > 0.5, np.ones(1)
        )

    mff = FrustumFilter(renderer)
    prompt_view = mff.start(
        SegmentationRequest(demo.camera, demo.make_box_prompt("ball"), "paper", 256, UP)
    )
    initial = mff.initialize(render_true_mask(prompt_view.view.camera))
    center = demo.scene.means[ball].mean(axis=0)
    assert np.linalg.norm(initial.center - center) < 0.06

    side_camera = Orbit.from_eye(demo.camera.position, center, UP).make_camera(
        center, 0.8, 90, 0, 20, 256
    )
    mff.build_views([Viewpoint(0, side_camera)] * 3)
    correct = render_true_mask(side_camera)
    lower_half = MaskPrediction(correct.masks & (np.arange(256) > 128)[:, None], correct.scores)
    full_image = MaskPrediction(np.ones_like(correct.masks), correct.scores)
    rejected = mff.update([lower_half] * 3)
    assert (rejected.choice, rejected.count) == (None, initial.count)

    estimate = mff.update([lower_half, full_image, correct])
    assert estimate.choice == MaskChoice(2)
    assert estimate.count == len(mff.get_foreground()) < initial.count
    assert np.isin(ball, mff.get_foreground().indices).all()
    assert np.linalg.norm(estimate.center - center) < 0.005


def test_paper_method_segments_the_mug(demo):
    segmenter = Segmenter(demo.scene, method="paper", up="z", resolution=256)
    result = segmenter.segment(demo.camera, demo.make_box_prompt("mug"))
    assert compute_iou(result.mask, demo.object_names == "mug") > 0.8
    assert result.up.tolist() == [0, 0, 1]
    assert all(len(drone.views) >= 2 and not drone.stopped for drone in result.drones)
