"""The choice of a view that shows a selection."""

from __future__ import annotations

import numpy as np

from sago_ros.geometry.orbit import Orbit
from sago_ros.interfaces import Renderer, Selection
from sago_ros.render import View

DISTANCE = 6.0  # in bounding radii
PROBE_SIDE = 32  # pixels
PROBE_FOV_DEGREES = 20
PROBE_PITCH_DEGREES = 30
MAX_PITCH_DEGREES = 80
PROBE_YAWS_DEGREES = (0, 60, -60, 120, -120, 180)
MIN_VISIBLE_FRACTION = 0.7  # of the silhouette, for a view to be accepted without further probes


def find_framing_view(
    renderer: Renderer, selection: Selection, eye: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a position [3] that shows `selection`, near the direction of `eye`, and its center."""
    center, radius = renderer.gather(selection.indices).compute_bounding_sphere()
    orbit = Orbit.from_eye(eye, center, selection.up)
    current_pitch = np.clip(orbit.get_pitch(eye - center), -MAX_PITCH_DEGREES, MAX_PITCH_DEGREES)
    directions = [(0, current_pitch), *((yaw, PROBE_PITCH_DEGREES) for yaw in PROBE_YAWS_DEGREES)]
    candidates = []
    for yaw, pitch in directions:
        camera = orbit.make_camera(
            center, DISTANCE * radius, yaw, pitch, PROBE_FOV_DEGREES, PROBE_SIDE
        )
        visible, silhouette = renderer.render(
            [
                View(camera, indices, marked_indices=selection.indices, color_only=True)
                for indices in (None, selection.indices)
            ]
        )
        fraction = visible.marked_mask.sum() / max(1, silhouette.marked_mask.sum())
        candidates.append((fraction, camera.position))
        if fraction >= MIN_VISIBLE_FRACTION:
            break
    return max(candidates, key=lambda candidate: candidate[0])[1], center
