"""Running SAM2 on synthetic images: to warm it up, and before a GPU is trusted with it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from sago_ros.geometry.camera import Camera
from sago_ros.geometry.prompt import Prompt
from sago_ros.interfaces import MaskChoice, Tracker, ViewRequest
from sago_ros.render.view import View
from sago_ros.settings import Settings

if TYPE_CHECKING:
    from sago_ros.tracking.sam2 import Sam2Tracker

MIN_IOU = 0.8
# Fractions of the image's side. A CUDA graph that ignored its input would miss one of the disks.
DISK_CENTERS = ((0.3, 0.35), (0.7, 0.6))
DISK_RADIUS = 0.2


def warm_up_tracker(tracker: Sam2Tracker, settings: Settings) -> None:
    """Initialize what would delay the first request noticeably: the memory bank's layers."""
    if settings.method == "paper":
        side = settings.resolution
        request = ViewRequest(_make_view(side), (Prompt([(1, 1)]),))
        tracker.predict_masks([request], [np.zeros((side, side, 3), np.uint8)], previous=None)
        tracker.add_to_memory(MaskChoice(view_index=0))


def check_tracker(tracker: Tracker, resolution: int) -> None:
    """Raise `RuntimeError` unless a box around a disk gives that disk's mask."""
    rows, columns = np.indices((resolution, resolution)) + 0.5
    radius = DISK_RADIUS * resolution
    for x, y in np.multiply(DISK_CENTERS, resolution):
        expected = np.hypot(columns - x, rows - y) < radius
        image = np.where(expected[..., None], (220, 60, 40), (40, 70, 110)).astype(np.uint8)
        prompt = Prompt(box=(x - radius, y - radius, x + radius, y + radius))
        request = ViewRequest(_make_view(resolution), (prompt,), use_memory=False)
        mask = tracker.predict_masks([request], [image], previous=None)[0].masks[0]
        if (iou := (mask & expected).sum() / (mask | expected).sum()) < MIN_IOU:
            raise RuntimeError(f"its mask of a test image has an IoU of {iou:.2f}")


def _make_view(side: int) -> View:
    return View(Camera(side, side, fx=1, fy=1, cx=0, cy=0, camera_to_world=np.eye(4)))
