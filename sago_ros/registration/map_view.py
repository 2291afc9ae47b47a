"""The map as a live camera sees it, after the correction of that camera's pose."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sago_ros.errors import SceneMismatchError
from sago_ros.geometry.camera import Camera
from sago_ros.geometry.region import ConvexRegion
from sago_ros.geometry.similarity import Similarity
from sago_ros.mff.live_depth import DEFAULT_DEPTH_TOLERANCE, MAD_TO_STANDARD_DEVIATION
from sago_ros.objects import Objects
from sago_ros.registration.icp import SurfaceSamples, align_samples
from sago_ros.registration.images import DepthImage
from sago_ros.registration.model import ObjectModel
from sago_ros.render.view import View
from sago_ros.utils.indices import setdiff, union

# The tolerance of each ICP iteration, as a fraction of the depth.
STATIC_TOLERANCES = (0.04, 0.025, 0.015, 0.01, 0.007)
JOINT_TOLERANCES = (0.015, 0.01, 0.007, 0.005, 0.004, 0.004)
LATER_TOLERANCES = (0.008, 0.005, 0.004, 0.004)
MAX_CORRECTION_COUNT = 3
CONVERGED_SHIFT = 0.002  # of the distance: a smaller correction needs no further render
MAX_SHIFT = 0.15  # of the distance: a larger correction is not an error of the calibration
MAX_OBJECT_SHIFT = 0.02  # the same, for the part that only the kept objects determine
MOVABLE_WEIGHT = 0.2  # in the ICP, of a kept object or a filled surface relative to the rest
MIN_OVERLAP = 0.02  # the fraction of the image that must have both depths for it to be checked
MIN_AGREEMENT = 0.25  # of those pixels
MIN_NOISE = 0.001  # of the depth


@dataclass(frozen=True, eq=False)
class MapView:
    live: DepthImage  # with the corrected pose
    expected: DepthImage  # of the map
    noise: float  # the standard deviation between the two depths, as a fraction of the depth


def register_camera(objects: Objects, live: DepthImage) -> MapView:
    """Correct the pose of `live`, or raise `SceneMismatchError` if it does not show the scene."""
    attached = [objects[name].indices for name in objects if objects[name].attachment]
    movable = union(objects.scene.filled_indices, *(objects[name].indices for name in objects))
    marked = _render_map(objects, live.camera, attached, marked_indices=movable)
    assert marked.color is not None
    static_weights = 1 - marked.color[..., 0] / np.float32(255)
    weights = static_weights + MOVABLE_WEIGHT * (1 - static_weights)
    samples = SurfaceSamples.from_image(marked, static_weights)
    correction = align_samples(samples, live, STATIC_TOLERANCES, Similarity())
    # A bare table leaves three directions free. The objects fix them, unless they have moved.
    samples = SurfaceSamples.from_image(marked, weights)
    joint = align_samples(samples, live, JOINT_TOLERANCES, correction)
    if _measure_shift(samples.points, correction.inverted() @ joint) < MAX_OBJECT_SHIFT:
        correction = joint
    else:
        weights = static_weights
    for _ in range(MAX_CORRECTION_COUNT):
        if _measure_shift(samples.points, correction) > MAX_SHIFT:
            raise SceneMismatchError(
                f"`depth` is more than {MAX_SHIFT:.0%} of its distance from the scene: "
                "check its unit and the camera's pose."
            )
        live = live.with_pose(live.camera.camera_to_world @ correction.inverted().matrix)
        expected = _render_map(objects, live.camera, attached)
        samples = SurfaceSamples.from_image(expected, weights)
        correction = align_samples(samples, live, LATER_TOLERANCES, Similarity())
        if _measure_shift(samples.points, correction) < CONVERGED_SHIFT:
            break
    return MapView(live, expected, _estimate_noise(live.depth, expected.depth, weights))


def render_background(
    objects: Objects, view: MapView, models: Mapping[str, ObjectModel]
) -> DepthImage:
    """Return `view.expected` without the objects of `models`. Only their pixels are rendered."""
    camera = view.live.camera
    windows = {name: model.find_window(camera, np.eye(4)) for name, model in models.items()}
    boxes = np.array([window.box for window in windows.values() if window])
    if not len(boxes):
        return view.expected
    x0, y0 = boxes[:, :2].min(axis=0)
    x1, y1 = boxes[:, 2:].max(axis=0)
    hidden = [
        objects[name].indices for name in objects if objects[name].attachment or windows.get(name)
    ]
    # A cropped camera would project the large Gaussians beside it differently.
    image = _render_map(objects, camera, hidden, box=(x0, y0, x1, y1))
    background = copy.deepcopy(view.expected)
    assert background.color is not None
    assert image.color is not None
    background.depth[y0:y1, x0:x1] = image.depth[y0:y1, x0:x1]
    background.color[y0:y1, x0:x1] = image.color[y0:y1, x0:x1]
    return background


def _render_map(
    objects: Objects,
    camera: Camera,
    hidden: Sequence[np.ndarray],
    marked_indices: np.ndarray | None = None,
    box: tuple[int, int, int, int] | None = None,
) -> DepthImage:
    """Render the edited scene without the Gaussians at each of the `hidden` indices.

    With `box`, only those pixels are complete.
    """
    indices = None
    if hidden:
        x0, y0, x1, y1 = box or (0, 0, camera.width, camera.height)
        frustum = ConvexRegion.from_frustum(camera, (x0 - 2, y0 - 2, x1 + 2, y1 + 2))
        candidates = objects.scene.find_indices_near(frustum, margin_factor=1.5)
        indices = setdiff(candidates, np.concatenate(hidden))
    view = View(camera, indices, marked_indices=marked_indices)
    return DepthImage.from_render(camera, objects.renderer.render([view])[0])


def _measure_shift(points: np.ndarray, transform: Similarity) -> float:
    """Return the median displacement of `points` [N, 3], as a fraction of their depth."""
    shifts = np.linalg.norm(transform.transform_points(points) - points, axis=1) / points[:, 2]
    return float(np.median(shifts)) if len(shifts) else 0.0


def _estimate_noise(live: np.ndarray, expected: np.ndarray, weights: np.ndarray) -> float:
    live, expected, weights = (image[::3, ::3] for image in (live, expected, weights))
    errors = np.abs(1 - expected / live)
    is_compared = np.isfinite(errors)
    agrees = errors < DEFAULT_DEPTH_TOLERANCE
    if (weights * is_compared).mean() > MIN_OVERLAP:
        agreement = weights[agrees].sum() / weights[is_compared].sum()
        if agreement < MIN_AGREEMENT:
            ratio = np.median(live[is_compared] / expected[is_compared])
            raise SceneMismatchError(
                f"Only {agreement:.0%} of `depth` agrees with the scene, and its median is "
                f"{ratio:.3g} times the scene's: check its unit and the camera's pose."
            )
    if not agrees.any():
        return MIN_NOISE
    return max(MIN_NOISE, MAD_TO_STANDARD_DEVIATION * float(np.median(errors[agrees])))
