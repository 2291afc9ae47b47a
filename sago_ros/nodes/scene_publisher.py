"""The map's cloud, object list, markers and TF frames."""

from __future__ import annotations

from urllib.parse import quote

from sago_msgs.msg import NamedObject, ObjectList
from sensor_msgs.msg import PointCloud2
from visualization_msgs.msg import MarkerArray

from sago_ros.geometry.shape import Shape
from sago_ros.geometry.similarity import Similarity
from sago_ros.nodes import convert
from sago_ros.nodes.base import LATCHED, SagoNode
from sago_ros.nodes.markers import make_box_markers
from sago_ros.nodes.object_messages import build_detections, build_named_object, vision_msgs
from sago_ros.nodes.served_scene import ServedScene
from sago_ros.nodes.tf_broadcaster import FramePose, PeriodicTfBroadcaster
from sago_ros.render import GaussianSubset
from sago_ros.scene import Scene


class ScenePublisher:
    def __init__(self, node: SagoNode, frame_id: str) -> None:
        self._node = node
        self._frame_id = frame_id
        self._cloud_publisher = node.create_publisher(PointCloud2, "scene", LATCHED)
        self._marker_publisher = node.create_publisher(MarkerArray, "objects", LATCHED)
        self._list_publisher = node.create_publisher(ObjectList, "object_list", LATCHED)
        self._detection_publisher = vision_msgs and node.create_publisher(
            vision_msgs.Detection3DArray, "detections", LATCHED
        )
        self._tf_broadcaster = PeriodicTfBroadcaster(node)
        self._object_list = ObjectList()
        self._list_key: object = None  # identifies the state that `_object_list` describes

    def describe_objects(self, served: ServedScene, brief: bool) -> list[NamedObject]:
        header = self._node.make_header(self._frame_id)
        return [
            build_named_object(served, name, self._get_object_frame(name), header, brief)
            for name in served.objects
        ]

    def publish_cloud(self, scene: Scene, placement: Similarity) -> None:
        max_points = self._node.parameter_values["cloud_points"]
        gaussians = GaussianSubset.from_scene(scene, scene.sample_indices(max_points))
        header = self._node.make_header(self._frame_id)
        cloud = convert.cloud_to_message(header, gaussians, placement, max_points)
        self._cloud_publisher.publish(cloud)

    def publish_objects(
        self, served: ServedScene, revision: int, last_result: Shape | None
    ) -> None:
        """`last_result` is a result that was not kept, in the scene's frame."""
        header = self._node.make_header(self._frame_id)
        key = revision, served.objects.history
        if has_changed := key != self._list_key:
            objects = self.describe_objects(served, brief=True)
            self._object_list = ObjectList(header=header, objects=objects, revision=revision)
            self._list_key = key

        objects = self._object_list.objects
        shapes = {each.name: each.shape for each in objects}
        poses = {
            each.frame_id: FramePose(each.pose.header.frame_id, each.pose.pose) for each in objects
        }
        if last_result:
            shapes[""] = convert.shape_to_message(header, last_result, brief=True)
            poses[self._node.make_frame_id("result")] = FramePose(
                self._frame_id, shapes[""].box_pose
            )
        self._tf_broadcaster.set_poses(poses)
        self._marker_publisher.publish(make_box_markers(header, shapes))
        if has_changed:
            self._list_publisher.publish(self._object_list)
            if self._detection_publisher:
                self._detection_publisher.publish(build_detections(self._object_list))

    def _get_object_frame(self, name: str) -> str:
        return self._node.make_frame_id(f"objects/{quote(name, safe='')}")
