"""Applying a request to edit objects."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from geometry_msgs.msg import PoseStamped
from sago_msgs.srv import EditObjects
from std_msgs.msg import Header

from sago_ros.errors import FrameError, ObjectError, SettingsError
from sago_ros.nodes import convert
from sago_ros.nodes.scene_frame import SceneFrame
from sago_ros.nodes.served_scene import ServedScene


def edit(
    served: ServedScene, request: EditObjects.Request, frame: SceneFrame, object_prefix: str
) -> str:
    """Apply the edit. For undo and redo, return the description of the edit that they affect.

    `object_prefix` begins the objects' own TF frames.
    """
    objects = served.objects
    name = request.name
    fill = request.fill
    into_scene = served.placement.inverted()
    offset = into_scene.rotate_directions(convert.from_xyz(request.offset)) * into_scene.scale
    axis = into_scene.rotate_directions(convert.from_xyz(request.axis))
    actions: dict[str, Callable[[], object]] = {
        "keep": lambda: objects.keep(
            served.recall(request.result_id), name, take_overlaps=request.take_overlaps
        ),
        "rename": lambda: objects.rename(name, request.new_name),
        "merge": lambda: objects.merge(name, *request.others),
        "delete": lambda: objects.delete(name),
        "remove": lambda: objects.remove(name, fill=fill),
        "move": lambda: objects.move(name, offset, fill=fill),
        "rotate": lambda: objects.rotate(
            name, request.degrees, axis if axis.any() else None, fill=fill
        ),
        "scale": lambda: objects.scale(name, request.factor, fill=fill),
        "duplicate": lambda: objects.duplicate(name, request.new_name, offset),
        "set_pose": lambda: objects.set_pose(name, _parse_target_pose(request, frame), fill=fill),
        "attach": lambda: _attach_object(served, request, frame, object_prefix),
        "detach": lambda: _detach_object(served, request, frame),
        "undo": objects.undo,
        "redo": objects.redo,
    }
    if request.action not in actions:
        raise SettingsError(
            f"`action` must be one of list, {', '.join(actions)}, not {request.action!r:.40}."
        )
    if request.expected_revision:
        objects.check_revision(name, request.expected_revision)
    result = actions[request.action]()
    return result if isinstance(result, str) else ""


def _parse_target_pose(request: EditObjects.Request, frame: SceneFrame) -> np.ndarray:
    if request.pose == PoseStamped():
        raise ObjectError("`pose` is empty. For the origin of a frame, name that frame in it.")
    return frame.parse_pose(request.pose, "pose")


def _attach_object(
    served: ServedScene, request: EditObjects.Request, frame: SceneFrame, object_prefix: str
) -> None:
    name = served.objects[request.name].name  # checked before waiting for TF
    frame_id = request.frame_id.strip().lstrip("/")
    if not frame_id or frame_id.startswith(object_prefix):  # TF must remain a tree
        raise FrameError(
            f"`frame_id` must name a TF frame that is not an object's, but is {frame_id!r:.60}."
        )
    served.objects.attach(name, frame_id, _get_frame_pose(frame_id, request.frame_pose, frame))


def _detach_object(served: ServedScene, request: EditObjects.Request, frame: SceneFrame) -> None:
    attachment = served.objects[request.name].attachment
    pose = _get_frame_pose(attachment.frame, request.frame_pose, frame) if attachment else None
    served.objects.detach(request.name, pose, fill=request.fill)


def _get_frame_pose(frame_id: str, provided: PoseStamped, frame: SceneFrame) -> np.ndarray:
    """Return the `provided` pose, or if that names no frame, the one on TF at its stamp."""
    if not provided.header.frame_id:
        provided = PoseStamped(header=Header(frame_id=frame_id, stamp=provided.header.stamp))
    return frame.parse_pose(provided, "frame_pose")
