"""Finding the kept objects in a live depth image."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from sago_ros.geometry.camera import Camera
from sago_ros.objects import Objects
from sago_ros.registration.evidence import Evidence
from sago_ros.registration.images import DepthImage
from sago_ros.registration.map_view import register_camera, render_background
from sago_ros.registration.model import ObjectModel
from sago_ros.registration.obstacles import find_obstacles
from sago_ros.registration.presence import check_presence, is_unchanged
from sago_ros.registration.relocation import relocate_objects
from sago_ros.registration.status import ObjectStatus, ObjectStatuses
from sago_ros.workspace.region import resolve_up

IMAGE_SIDE = 640  # pixels; a larger image is reduced to about this, by a whole factor
SUPPORT_TOLERANCE = 0.05  # of an object's size, above the support that its absence uncovers


def locate_objects(
    objects: Objects, camera: Camera, depth: ArrayLike, color: ArrayLike | None = None
) -> ObjectStatuses:
    """Compare a live depth image with the map, and find the kept objects that have moved.

    Nothing is changed: `objects.set_poses(statuses.moved_poses)` applies the moves.

    Args:
        objects: The scene and its kept objects.
        camera: The sensor, in the scene's coordinates. A small error of its pose is corrected.
        depth: [H, W] along the camera's z in the scene's unit, 0 or not finite where unmeasured.
            It may have any resolution with the camera's aspect ratio.
        color: [H, W, 3] uint8 RGB from the same camera, likewise at any resolution. It
            distinguishes the poses and the objects that have the same depth.

    Returns:
        The status of each kept object by name, and the obstacles. An attached object is
        "not_visible".

    Raises:
        DepthError: `depth` or `color` has a wrong type or shape, or nothing is measured.
        SceneMismatchError: `depth` does not show this scene from about the camera's pose.
    """
    view = register_camera(objects, DepthImage.from_sensor(camera, depth, color, IMAGE_SIDE))
    live = view.live
    statuses = {name: ObjectStatus("not_visible", objects.get_pose(name), 0.0) for name in objects}
    models = {
        name: ObjectModel.from_object(objects, name)
        for name in objects
        if objects[name].attachment is None
    }
    presences = {name: check_presence(model, view) for name, model in models.items()}
    for name, presence in presences.items():
        if is_unchanged(presence):
            statuses[name] = ObjectStatus("present", statuses[name].pose, presence.score)
            del models[name]

    evidence = Evidence.from_images(live, render_background(objects, view, models), view.noise)
    outcomes, evidence = relocate_objects(models, presences, evidence)
    is_unexplained = evidence.is_unexplained
    for name, outcome in outcomes.items():
        pose = statuses[name].pose
        if outcome.state == "moved":
            pose = models[name].move_pose(pose, outcome.motion)
        statuses[name] = ObjectStatus(outcome.state, pose, outcome.score)
        support = objects[name].support
        if outcome.state in ("moved", "missing") and support is not None:
            is_unexplained = _remove_support(is_unexplained, live, models[name], support)
    return ObjectStatuses(statuses, find_obstacles(live, is_unexplained, resolve_up(objects)))


def _remove_support(
    is_unexplained: np.ndarray, live: DepthImage, model: ObjectModel, support: np.ndarray
) -> np.ndarray:
    """Clear the pixels that show the `support` [4] under an object, where the map has a hole."""
    points = live.camera.back_project_depth(live.depth, is_unexplained)
    is_on_plane = np.abs(points @ support[:3] + support[3]) < SUPPORT_TOLERANCE * model.size
    is_near = np.linalg.norm(points - model.frame[:3, 3], axis=1) < model.size
    remaining = is_unexplained.copy()
    remaining[is_unexplained] = ~(is_on_plane & is_near)
    return remaining
