"""Views of an object whose Gaussians are already known."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from sago_ros.geometry.masks import compute_bounding_box
from sago_ros.geometry.orbit import Orbit
from sago_ros.geometry.prompt import Prompt
from sago_ros.interfaces import (
    GaussianSelection,
    MaskChoice,
    MaskPrediction,
    ObjectEstimate,
    Renderer,
    Selection,
    ViewRequest,
)
from sago_ros.recorder import RunRecorder
from sago_ros.render.view import View
from sago_ros.result import Result
from sago_ros.text.crops import CROP_SIDE, crop_box

# Angles are in degrees, and image sides in pixels.
FOV = 45
DISTANCE_FACTOR = 2.8  # the camera's distance, in radii of the object
VIEW_SIDE = 384
PROBE_SIDE = 32
PROBE_DIRECTIONS = [(yaw, 20) for yaw in range(0, 360, 60)] + [(30, 55), (210, 55)]
MIN_VISIBLE_PIXELS = 16
ISOLATED_BACKGROUND = 0.5  # the gray level behind an object that is rendered alone


def find_unoccluded_view(renderer: Renderer, selection: Selection) -> View:
    """Return the view that shows most of an object, from the side of its prompts if it has any.

    If the object is occluded from all sides, the view contains it alone.
    """
    center, radius = renderer.gather(selection.indices).compute_bounding_sphere()
    orbit = Orbit.from_eye(center + 1, center, selection.up)
    cameras = [
        orbit.make_camera(center, DISTANCE_FACTOR * radius, yaw, pitch, FOV, PROBE_SIDE)
        for yaw, pitch in PROBE_DIRECTIONS
    ]
    marked = selection.prompted_indices if len(selection.prompted_indices) else selection.indices
    probes = renderer.render(
        [View(camera, marked_indices=marked, color_only=True) for camera in cameras]
    )
    areas = [np.count_nonzero(probe.marked_mask) for probe in probes]
    return View(
        camera=cameras[np.argmax(areas)].fitted(VIEW_SIDE),
        indices=None if max(areas) >= MIN_VISIBLE_PIXELS else selection.indices,
    )


def build_known_result(
    renderer: Renderer, recorder: RunRecorder, selection: Selection, view: View
) -> Result | None:
    """Return `selection` as a result whose prompt view is `view`, or None if that misses it."""
    with recorder.time_stage("render"):
        view = replace(view, color_only=True)
        (marked,) = renderer.render([replace(view, marked_indices=selection.indices)])
        mask = marked.marked_mask
        if np.count_nonzero(mask) < MIN_VISIBLE_PIXELS:
            return None
        images = renderer.render([view])
        gaussians = renderer.gather(selection.indices)
    center, radius = gaussians.compute_bounding_sphere()
    recorder.add_estimate(
        ObjectEstimate(
            center=center,
            radius=radius,
            count=len(gaussians),
            confidence=selection.confidence,
            points=gaussians.sample_means(),
            choice=MaskChoice(view_index=0),
        ),
        [ViewRequest(view, prompts=(Prompt(box=compute_bounding_box(mask)),))],
        images,
        [MaskPrediction(masks=mask[None], scores=np.ones(1))],
    )
    return recorder.build_result(
        GaussianSelection.from_selection(selection), gaussians.compute_centroid()
    )


def render_crops(renderer: Renderer, result: Result) -> list[np.ndarray]:
    """Return two images of a result: in its prompt view, and alone from the same direction."""
    view = result.prompted
    center, radius = renderer.gather(result.indices).compute_bounding_sphere()
    direction = view.camera.position - view.estimate_points.mean(axis=0)
    orbit = Orbit.from_eye(center + direction, center, result.up)
    camera = orbit.make_camera(
        center, DISTANCE_FACTOR * radius, 0, orbit.get_pitch(direction), FOV, CROP_SIDE
    )
    (isolated,) = renderer.render(
        [View(camera, result.indices, background=ISOLATED_BACKGROUND, color_only=True)]
    )
    return [crop_box(view.picture, compute_bounding_box(view.mask)), isolated.colour]
