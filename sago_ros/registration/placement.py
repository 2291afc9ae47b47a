"""Refining the placement of a scene in a robot's frame, with scale, from one depth image."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from sago_ros.errors import DepthError, SceneMismatchError, SettingsError
from sago_ros.geometry.camera import Camera
from sago_ros.geometry.similarity import Similarity
from sago_ros.registration.icp import (
    SurfaceSamples,
    align_samples,
    find_correspondences,
)
from sago_ros.registration.images import DepthImage
from sago_ros.render import LocalRenderer, View, make_renderer
from sago_ros.scene import Scene

IMAGE_SIDE = 640  # pixels
WIDE_ZOOM = 0.6  # the focal length of the first render, relative to the sensor's
WIDE_SAMPLE_COUNT = 3000
START_ANGLES = np.radians([-12, 0, 12])  # about each axis
FINALIST_COUNT = 3
# The tolerance of each ICP iteration, as a fraction of the depth.
START_TOLERANCES = np.geomspace(0.2, 0.02, 14)
ROUND_TOLERANCES = (
    np.geomspace(0.06, 0.015, 12),
    np.geomspace(0.03, 0.008, 12),
    np.geomspace(0.015, 0.006, 10),
    np.geomspace(0.008, 0.005, 8),
)
INLIER_TOLERANCE = 0.015  # of the depth, along the ray
MIN_INLIER_FRACTION = 0.6  # of the measured pixels in which the scene has a surface
MIN_OVERLAP = 0.3  # the fraction of the measured pixels in which it must have one
MIN_CONSTRAINT = 0.005  # see `Correspondences.measure_constraint`


@dataclass(frozen=True, eq=False)
class PlacementFit:
    """A placement that a depth image confirms.

    Attributes:
        placement: The transform from the scene to the robot's frame.
        inlier_fraction: The fraction of the pixels with both depths in which they differ by less
            than 1.5%.
        residual: The RMS depth error of those pixels, in the robot's unit.
    """

    placement: Similarity
    inlier_fraction: float
    residual: float


@dataclass(frozen=True, eq=False)
class _Candidate:
    to_camera: Similarity  # from the scene to the sensor's optical frame
    samples: SurfaceSamples  # in that frame
    errors: np.ndarray  # [H, W], the live depth less the scene's


def refine_placement(
    scene: Scene,
    camera: Camera,
    depth: ArrayLike,
    placement: Similarity | ArrayLike,
    device: str = "auto",
) -> PlacementFit:
    """Refine the rotation, translation and scale of a rough placement from one depth image.

    Args:
        scene: The scene.
        camera: The sensor, with its pose in the robot's frame.
        depth: [H, W] along the camera's z in the robot's unit, 0 or not finite where unmeasured.
        placement: The rough transform from the scene to the robot's frame, or its matrix [4, 4].
        device: Where to render: "auto", "cpu" or "cuda".

    Returns:
        The refined placement, and how well it fits.

    Raises:
        SettingsError: `placement` is not a rotation, a uniform scale and a translation.
        DepthError: `depth` is unusable, or its surfaces do not determine the placement.
        SceneMismatchError: No placement near `placement` agrees with `depth`.
    """
    live = DepthImage.from_sensor(camera, depth, None, IMAGE_SIDE)
    to_robot = Similarity(live.camera.camera_to_world)
    start = to_robot.inverted() @ _parse_placement(placement)
    renderer = make_renderer(scene, device)

    candidates = [
        _render_candidate(renderer, live, each) for each in _find_starts(renderer, live, start)
    ]
    for round_index, tolerances in enumerate(ROUND_TOLERANCES):
        refined = [
            align_samples(each.samples, live, tolerances, Similarity(), True) @ each.to_camera
            for each in candidates
        ]
        candidates = [_render_candidate(renderer, live, each) for each in refined]
        if round_index:
            candidates = [max(candidates, key=lambda each: _find_inliers(each, live).sum())]

    best = candidates[0]
    is_inlier = _find_inliers(best, live)
    compared_count = max(
        np.isfinite(best.errors).sum(), MIN_OVERLAP * np.isfinite(live.depth).sum()
    )
    inlier_fraction = float(is_inlier.sum() / max(compared_count, 1))
    pairs = find_correspondences(best.samples, live, Similarity())
    if pairs is None or inlier_fraction < MIN_INLIER_FRACTION:
        raise SceneMismatchError(
            f"At best {inlier_fraction:.0%} of the depth image agrees with the scene, but "
            f"{MIN_INLIER_FRACTION:.0%} must: check the rough placement, the camera's pose and "
            "the unit of the depth."
        )
    if pairs.measure_constraint(INLIER_TOLERANCE) < MIN_CONSTRAINT:
        raise DepthError(
            "The surfaces in the depth image do not determine the position and the scale: "
            "take one that shows several objects, or improve the rough placement."
        )
    residual = float(np.sqrt(np.mean(best.errors[is_inlier] ** 2)))
    return PlacementFit(to_robot @ best.to_camera, inlier_fraction, residual)


def _parse_placement(placement: Similarity | ArrayLike) -> Similarity:
    message = "`placement` must be a finite 4 x 4 rotation, uniform scale and translation"
    try:
        matrix = np.array(
            placement.matrix if isinstance(placement, Similarity) else placement, float
        )
    except (TypeError, ValueError) as error:
        raise SettingsError(f"{message}, but is {placement!r:.80}.") from error
    parsed = Similarity(matrix)
    if not (
        matrix.shape == (4, 4)
        and np.isfinite(matrix).all()
        and np.linalg.det(matrix[:3, :3]) > 0
        and np.allclose(matrix[3], (0, 0, 0, 1))
        and np.allclose(parsed.rotation.T @ parsed.rotation, np.eye(3), atol=2e-3)
    ):
        raise SettingsError(f"{message}, but is {matrix.tolist()!s:.200}.")
    rotation = Rotation.from_matrix(parsed.rotation).as_matrix()
    return Similarity.from_parts(rotation, parsed.translation, parsed.scale)


def _render_depth(renderer: LocalRenderer, camera: Camera, to_camera: Similarity) -> DepthImage:
    """Return the scene's depth in the robot's unit. The pose of `camera` is ignored."""
    camera = replace(camera, camera_to_world=to_camera.inverted().transform_pose(np.eye(4)))
    image = DepthImage.from_render(camera, renderer.render([View(camera)])[0])
    return DepthImage(camera, image.depth * np.float32(to_camera.scale))


def _render_candidate(
    renderer: LocalRenderer, live: DepthImage, to_camera: Similarity
) -> _Candidate:
    image = _render_depth(renderer, live.camera, to_camera)
    return _Candidate(to_camera, SurfaceSamples.from_image(image), live.depth - image.depth)


def _find_inliers(candidate: _Candidate, live: DepthImage) -> np.ndarray:
    return np.abs(candidate.errors) < INLIER_TOLERANCE * live.depth


def _find_starts(renderer: LocalRenderer, live: DepthImage, start: Similarity) -> list[Similarity]:
    """Align one wide render from several rotations of `start`, and return the best results."""
    camera = replace(live.camera, fx=WIDE_ZOOM * live.camera.fx, fy=WIDE_ZOOM * live.camera.fy)
    image = _render_depth(renderer, camera, start)
    samples = SurfaceSamples.from_image(image, max_count=WIDE_SAMPLE_COUNT)
    results = []
    for angles in itertools.product(START_ANGLES, repeat=3):
        rotation = Rotation.from_rotvec(angles).as_matrix()
        pairs = find_correspondences(samples, live, Similarity.from_parts(rotation, (0, 0, 0)))
        if pairs is None:
            continue
        # A sample's residual over its derivative by scale is the ratio of the two depths, less 1.
        scale = 1 + float(np.median(pairs.residuals / pairs.jacobian[:, 6]))
        transform = Similarity.from_parts(rotation, (0, 0, 0), scale)
        transform = align_samples(samples, live, START_TOLERANCES, transform, estimate_scale=True)
        if pairs := find_correspondences(samples, live, transform):
            # A sum would favor a shrunken scene, which has more samples in view.
            results.append((pairs.compute_weights(INLIER_TOLERANCE).mean(), transform @ start))
    results.sort(key=lambda result: -result[0])
    return [start, *(transform for _, transform in results[:FINALIST_COUNT])]
