import pytest

from sago_ros import Camera
from sago_ros.evaluate.ablations import SEGMENTERS, CaptureViewSegmenter

pytestmark = pytest.mark.usefixtures("cached_trackers")

EYES = [(0, -0.62, 0.42), (0.3, -0.55, 0.45), (-0.25, -0.5, 0.5)]


@pytest.mark.parametrize("method", ["evidence", "paper"])
def test_capture_views_use_capture_camera_positions(demo, method):
    cameras = [Camera.from_look_at(eye, (0, 0, 0.05), (0, 0, 1), 50, 480, 300) for eye in EYES]
    segmenter = CaptureViewSegmenter(demo.scene, method=method, resolution=256)
    segmenter.cameras = cameras
    result = segmenter.segment(cameras[0], demo.make_box_prompt("mug", cameras[0]))
    views = [view for drone in result.drones for view in drone.views]
    assert views
    assert result.mask[demo.object_names == "mug"].mean() > 0.8
    for view in views:
        assert tuple(view.camera.position) in EYES
        assert view.picture[~view.mask].std() > 20  # the background is rendered too


def test_splat_overlap_keeps_more_than_center_filter(demo):
    def segment_mug(ablation):
        segmenter = SEGMENTERS[ablation](demo.scene, method="paper", resolution=256)
        return segmenter.segment(demo.camera, demo.make_box_prompt("mug")).mask

    mug = demo.object_names == "mug"
    overlap_mask = segment_mug("splat-overlap")
    assert overlap_mask[mug].mean() > 0.97
    assert overlap_mask[~mug].sum() > 1.2 * segment_mug("none")[~mug].sum()
