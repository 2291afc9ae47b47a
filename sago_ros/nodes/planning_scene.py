"""Building MoveIt's planning scene messages."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from geometry_msgs.msg import Pose
from moveit_msgs.msg import AttachedCollisionObject, CollisionObject, PlanningScene
from sago_msgs.msg import NamedObject, OrientedBox
from shape_msgs.msg import Mesh, SolidPrimitive
from std_msgs.msg import Header

from sago_ros.nodes import convert


@dataclass(frozen=True)
class Body:
    """A collision object. Two are equal if they were built from equal messages."""

    key: object
    geometry: CollisionObject = field(compare=False)
    link_name: str = ""  # of the robot's link that it is attached to

    @classmethod
    def from_object(cls, message: NamedObject, parts: Sequence[Mesh], padding: float) -> Body:
        """Without `parts`, its geometry is the object's bounding box plus `padding`."""
        geometry = CollisionObject(
            header=Header(frame_id=message.pose.header.frame_id),
            pose=message.pose.pose,
            meshes=parts,
            mesh_poses=[Pose()] * len(parts),
        )
        if not parts:
            pose = convert.pose_from_message(message.pose.pose, "The object's pose")
            box_pose = convert.pose_from_message(message.shape.box_pose, "The box's pose")
            size = convert.from_xyz(message.shape.box_size) + 2 * padding
            geometry.primitives = [_build_box(size)]
            geometry.primitive_poses = [convert.pose_to_message(np.linalg.solve(pose, box_pose))]
        return cls(get_object_key(message), geometry, message.attached_to)

    @classmethod
    def from_boxes(cls, boxes: Sequence[OrientedBox]) -> Body:
        geometry = CollisionObject(
            header=Header(frame_id=boxes[0].header.frame_id),
            primitives=[_build_box(convert.from_xyz(box.size)) for box in boxes],
            primitive_poses=[box.pose for box in boxes],
        )
        return cls([(box.pose, box.size) for box in boxes], geometry)


def get_object_key(message: NamedObject) -> object:
    """Return what identifies an object's state. Another scene's objects repeat the revisions."""
    return message.revision, message.gaussians, message.pose.pose, message.shape.box_size


def get_links(scene: PlanningScene) -> dict[str, str]:
    """Return the link that each collision object is attached to, or "", by its id."""
    attached = scene.robot_state.attached_collision_objects
    in_world = {each.id: "" for each in scene.world.collision_objects}
    return in_world | {each.object.id: each.link_name for each in attached}


def build_diff(
    bodies: Mapping[str, Body],
    removed_ids: Collection[str],
    links: Mapping[str, str],
    touch_links: Sequence[str],
) -> PlanningScene:
    """Return the update that adds or replaces `bodies`, given the current `links`.

    MoveIt applies the attached objects first. Attaching removes an object from the world, and
    detaching returns it there.
    """
    diff = PlanningScene(is_diff=True)
    diff.robot_state.is_diff = True
    attached = diff.robot_state.attached_collision_objects
    for body_id in removed_ids:
        removal = CollisionObject(id=body_id, operation=CollisionObject.REMOVE)
        if links[body_id]:
            attached.append(AttachedCollisionObject(object=removal))
        diff.world.collision_objects.append(removal)
    for body_id, body in bodies.items():
        body.geometry.id = body_id
        if body.link_name:
            attached.append(
                AttachedCollisionObject(
                    link_name=body.link_name, object=body.geometry, touch_links=touch_links
                )
            )
            continue
        if links.get(body_id):
            removal = CollisionObject(id=body_id, operation=CollisionObject.REMOVE)
            attached.append(AttachedCollisionObject(object=removal))
        diff.world.collision_objects.append(body.geometry)
    return diff


def _build_box(size: np.ndarray) -> SolidPrimitive:
    return SolidPrimitive(type=SolidPrimitive.BOX, dimensions=size.tolist())
