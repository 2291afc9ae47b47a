"""Running a whole request with a known answer, before a GPU is trusted with a user's."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from sago_ros.interfaces import SegmentationRequest, Tracker
from sago_ros.pipeline import PipelineComponents, SegmentationPipeline
from sago_ros.recorder import RunRecorder
from sago_ros.render import make_renderer
from sago_ros.scene.demo import build_demo, build_tabletop_objects

SPACING_FACTOR = 2  # a quarter of the demo scene's Gaussians
MIN_IOU = 0.8


def check_pipeline(tracker: Tracker, resolution: int, device: str) -> None:
    """Raise `RuntimeError` unless the default method finds the demo scene's ball on `device`.

    This also loads every CUDA kernel, which would otherwise delay the first request.
    """
    objects = build_tabletop_objects()
    demo = build_demo([replace(each, spacing=SPACING_FACTOR * each.spacing) for each in objects])
    renderer = make_renderer(demo.scene, device)
    request = SegmentationRequest(
        camera=demo.camera,
        prompt=demo.make_box_prompt("ball"),
        method="evidence",
        resolution=resolution,
        up=np.array([0.0, 0, 1]),
    )
    components = PipelineComponents.from_local(renderer, tracker, request)
    mask = SegmentationPipeline(components, RunRecorder(len(demo.scene))).run(request).mask
    expected = demo.object_names == "ball"
    if (iou := (mask & expected).sum() / (mask | expected).sum()) < MIN_IOU:
        raise RuntimeError(f"a test object is segmented with an IoU of {iou:.2f}")
