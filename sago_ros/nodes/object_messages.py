"""The messages that describe kept objects."""

from __future__ import annotations

from geometry_msgs.msg import PoseStamped, PoseWithCovariance
from sago_msgs.msg import NamedObject, ObjectList
from std_msgs.msg import Header

from sago_ros.geometry.camera import make_pose
from sago_ros.geometry.similarity import Similarity
from sago_ros.nodes import convert
from sago_ros.nodes.served_scene import ServedScene

try:
    import vision_msgs.msg as vision_msgs
except ImportError:  # it is optional
    vision_msgs = None


def build_object_pose(served: ServedScene, name: str, header: Header) -> PoseStamped:
    """Return the pose in the frame that the object is attached to, or else in that of `header`."""
    scene_object = served.objects[name]
    if attachment := scene_object.attachment:
        header = Header(stamp=header.stamp, frame_id=attachment.frame)
        pose = make_pose(attachment.pose[:3, :3], attachment.pose[:3, 3] * served.placement.scale)
    else:
        pose = served.placement.transform_pose(scene_object.pose)
    return PoseStamped(header=header, pose=convert.pose_to_message(pose))


def build_named_object(
    served: ServedScene, name: str, frame_id: str, header: Header, brief: bool
) -> NamedObject:
    """`frame_id` is the object's own TF frame, and `header` has the scene's."""
    scene_object = served.objects[name]
    pose = build_object_pose(served, name, header)
    shape = served.compute_shape(name)
    if scene_object.attachment:
        to_attachment = Similarity(convert.pose_from_message(pose.pose, "The object's pose"))
        to_object = Similarity(served.placement.transform_pose(scene_object.pose)).inverted()
        shape = shape.transformed(to_attachment @ to_object)
    return NamedObject(
        name=name,
        frame_id=frame_id,
        gaussians=len(scene_object.indices),
        shape=convert.shape_to_message(pose.header, shape, brief),
        pose=pose,
        attached_to=pose.header.frame_id if scene_object.attachment else "",
        confidence=float(scene_object.confidence),
        revision=served.objects.get_revision(name),
    )


def build_detections(object_list: ObjectList) -> vision_msgs.Detection3DArray:
    detections = [
        vision_msgs.Detection3D(
            header=each.pose.header,
            id=each.name,
            bbox=vision_msgs.BoundingBox3D(center=each.shape.box_pose, size=each.shape.box_size),
            results=[
                vision_msgs.ObjectHypothesisWithPose(
                    hypothesis=vision_msgs.ObjectHypothesis(
                        class_id=each.name, score=each.confidence
                    ),
                    pose=PoseWithCovariance(pose=each.pose.pose),
                )
            ],
        )
        for each in object_list.objects
    ]
    return vision_msgs.Detection3DArray(header=object_list.header, detections=detections)
