"""The initial view of a scene that comes without a camera."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from sago_ros.geometry.camera import Camera
from sago_ros.geometry.orbit import Orbit
from sago_ros.geometry.up import parse_up
from sago_ros.interfaces import Renderer
from sago_ros.render.view import MaskWeights, View
from sago_ros.scene import Scene

SAMPLE_COUNT = 20_000
INLIER_PERCENTILE = 99.8  # of the Gaussians; the others may be floaters
INLIER_MARGIN = 1.2  # on the radius at that percentile, for sparse parts such as a plain base
PROBE_SIDE = 128  # of the renders that score a pose

# Lengths are multiples of the scene's extent, and angles are degrees.
EXTERIOR_PITCH = 30
EXTERIOR_YAWS = range(0, 360, 60)
FRAME_FILL = 0.9  # the fraction of the image's width or height that a framed object spans
MAX_OBJECT_RADIUS = 5.0  # a scene with a larger radius has a background
FOREGROUND_RADIUS = 3.0
FOREGROUND_DISTANCES = (1, 0.45, 0.2)  # fractions of the distance that frames the foreground
VISIBILITY_RADIUS = 0.1
QUADRANT_YAWS = range(0, 360, 90)
INTERIOR_PITCH = -25
PANORAMA_FOV = 75.0
INTERIOR_OFFSET = 0.35  # of the interior eyes from the scene's center, horizontally
INTERIOR_HEIGHT = 0.15  # the same, vertically


def find_overview_camera(
    scene: Scene,
    renderer: Renderer,
    size: tuple[int, int] = (1280, 720),
    fov: float = 60.0,
    up: str | ArrayLike | None = None,
    eye: ArrayLike | None = None,
    target: ArrayLike | None = None,
) -> Camera:
    """Return an upright camera that is inside a room, or that shows an isolated object whole.

    Args:
        scene: The scene.
        renderer: A renderer of `scene` that returns numpy arrays.
        size: The image's width and height, in pixels.
        fov: The horizontal field of view, in degrees.
        up: An axis such as "z", or a vector [3]. By default it is estimated.
        eye: The camera's position [3]. By default it is searched for.
        target: The point [3] at the image's center. By default it is searched for.
    """
    up = scene.planes.up if up is None else parse_up(up)
    center = np.asarray(scene.center if target is None else target, float)
    width, height = size

    def make_camera(position: ArrayLike, point: ArrayLike) -> Camera:
        return Camera.from_look_at(position, point, up, fov, width, height)

    if eye is not None:
        return make_camera(eye, center)

    orbit = Orbit.from_eye(center - (0, 1, 0.1), center, up)
    reference_camera = make_camera(center + orbit.front, center)
    if len(scene.invalid_indices) == len(scene):
        return reference_camera
    poses = _list_exterior_poses(scene, orbit, reference_camera, None if target is None else center)
    cameras = [make_camera(position, point) for position, point in poses]
    lifts = [_lift_view(renderer, camera) for camera in cameras]
    details = [_measure_detail(lift) for lift in lifts]

    # A room shows detail from inside in three of four directions, and is mostly occluded from
    # outside. From inside an object, only the backs of a few Gaussians are visible.
    min_detail = np.percentile(details, 75) * _measure_visible_fraction(scene, lifts) ** 2
    interior_cameras = []
    for position in _list_interior_eyes(scene, orbit):
        targets = [
            position + scene.extent * orbit.get_direction(yaw, INTERIOR_PITCH)
            for yaw in QUADRANT_YAWS
        ]
        panorama = [Camera.from_look_at(position, point, up, PANORAMA_FOV) for point in targets]
        panorama_details = [_measure_detail(_lift_view(renderer, camera)) for camera in panorama]
        if sorted(panorama_details)[1] > min_detail:
            interior_cameras += [
                make_camera(position, point)
                for point in (targets if target is None else [center])
                if (point != position).any()
            ]
    if interior_cameras:
        return max(interior_cameras, key=lambda camera: _score_interior(renderer, camera))
    return cameras[np.argmax(details)]


def _list_exterior_poses(
    scene: Scene, orbit: Orbit, reference_camera: Camera, target: np.ndarray | None
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return (eye, target) pairs that frame an isolated object, or else the scene's foreground."""
    means = scene.gather_column("means", scene.sample_indices(SAMPLE_COUNT)).astype(float)
    radii = np.linalg.norm(means - scene.center, axis=1)
    radius = np.percentile(radii, INLIER_PERCENTILE)
    tangents = (
        np.array(
            [
                reference_camera.width / reference_camera.fx,
                reference_camera.height / reference_camera.fy,
            ]
        )
        / 2
    )
    if radius > MAX_OBJECT_RADIUS * scene.extent:
        center = scene.center.astype(float) if target is None else target
        distance = FOREGROUND_RADIUS * scene.extent / np.sin(np.arctan(tangents.min()))
        return [
            (center + fraction * distance * orbit.get_direction(yaw, EXTERIOR_PITCH), center)
            for fraction in FOREGROUND_DISTANCES
            for yaw in EXTERIOR_YAWS
        ]

    means = means[radii <= INLIER_MARGIN * radius]
    bounds = np.percentile(means @ orbit.axes.T, [0, 100], axis=0)
    center = bounds.mean(axis=0) @ orbit.axes if target is None else target
    poses = []
    for yaw in EXTERIOR_YAWS:
        backward = orbit.get_direction(yaw, EXTERIOR_PITCH)
        image_up = orbit.get_direction(yaw, EXTERIOR_PITCH + 90)
        local = (means - center) @ np.column_stack(
            [np.cross(image_up, backward), image_up, backward]
        )
        # The distance from which each Gaussian is in the image.
        distances = local[:, 2] + (abs(local[:, :2]) / (FRAME_FILL * tangents)).max(axis=1)
        distance = max(distances.max(), 2 * scene.extent)
        poses.append((center + distance * backward, center))
    return poses


def _list_interior_eyes(scene: Scene, orbit: Orbit) -> list[np.ndarray]:
    """Return several positions near the scene's center, which may itself be inside furniture."""
    center = scene.center + INTERIOR_HEIGHT * scene.extent * orbit.up
    offsets = [
        INTERIOR_OFFSET * scene.extent * orbit.get_direction(yaw, 0) for yaw in QUADRANT_YAWS
    ]
    return [center + offset for offset in offsets]


def _lift_view(renderer: Renderer, camera: Camera) -> MaskWeights:
    """Return the Gaussians that are visible in a low-resolution render."""
    camera = camera.fitted(PROBE_SIDE)
    return renderer.lift([View(camera)], [np.zeros((0, camera.height, camera.width), bool)])[0]


def _measure_detail(lift: MaskWeights) -> float:
    """Return about the square root of the number of visible Gaussians, weighted by coverage."""
    return float(np.sqrt(lift.total_weights).sum() / np.sqrt(lift.total_weights.sum() + 1))


def _measure_visible_fraction(scene: Scene, lifts: list[MaskWeights]) -> float:
    """Return the fraction of the foreground's Gaussians that are near one that is in `lifts`."""
    visible = np.concatenate([lift.means for lift in lifts])
    means = scene.gather_column("means", scene.sample_indices(SAMPLE_COUNT // 10))
    means = means[np.linalg.norm(means - scene.center, axis=1) <= FOREGROUND_RADIUS * scene.extent]
    tree = KDTree(visible[:: 1 + len(visible) // SAMPLE_COUNT])
    distances = tree.query(means, distance_upper_bound=VISIBILITY_RADIUS * scene.extent)[0]
    return float(np.isfinite(distances).sum() / max(len(distances), 1))


def _score_interior(renderer: Renderer, camera: Camera) -> float:
    """Return a score that favors a view across a furnished room to a near or plain wall."""
    (image,) = renderer.render([View(camera.fitted(PROBE_SIDE))])
    color = image.colour.astype(float)
    contrast = sum(abs(np.diff(color, axis=axis)).sum() for axis in (0, 1))
    return float(contrast * np.percentile(image.depth, 25))
