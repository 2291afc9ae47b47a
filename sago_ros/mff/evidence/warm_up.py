"""Compiling or loading the method's kernels before the first request."""

from __future__ import annotations

from functools import cache

import numpy as np

from sago_ros.geometry.camera import Camera
from sago_ros.geometry.prompt import Prompt
from sago_ros.interfaces import CANDIDATE_COUNT, MaskPrediction, SegmentationRequest
from sago_ros.mff.evidence.filter import EvidenceFilter
from sago_ros.render.cpu.renderer import CpuRenderer
from sago_ros.scene import Scene

SIDE = 32  # pixels


@cache
def warm_up() -> None:
    """Run the first step of a request on three Gaussians, which calls every kernel."""
    scene = Scene.from_arrays(
        means=np.eye(3),
        scales=np.full((3, 3), 0.3),
        wxyz=np.eye(3, 4),
        opacities=np.full(3, 0.9),
        harmonics=np.zeros((3, 1, 3)),
    )
    up = np.array([0.0, 0.0, 1.0])
    camera = Camera.from_look_at(eye=(3, 3, 3), target=(0, 0, 0), up=up, width=SIDE, height=SIDE)
    prompt = Prompt(box=(8, 8, 24, 24))
    mff = EvidenceFilter(CpuRenderer(scene))
    mff.start(SegmentationRequest(camera, prompt, method="evidence", resolution=SIDE, up=up))
    masks = np.ones((CANDIDATE_COUNT, SIDE, SIDE), bool)
    mff.initialize(MaskPrediction(masks, scores=np.ones(CANDIDATE_COUNT, "f4")))
