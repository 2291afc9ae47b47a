"""Repeating poses on TF, which keeps nothing for late subscribers."""

from __future__ import annotations

import threading
from typing import NamedTuple

from geometry_msgs.msg import Pose
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage

from sago_ros.nodes.base import SagoNode
from sago_ros.nodes.convert import pose_to_transform

QUEUE_DEPTH = 100  # as in tf2_ros's broadcaster


class FramePose(NamedTuple):
    parent_frame: str
    pose: Pose


class PeriodicTfBroadcaster:
    """Publishes at the node's parameter `tf_rate`, since RViz hides frames that are not updated."""

    def __init__(self, node: SagoNode) -> None:
        self._node = node
        self._publisher = node.create_publisher(TFMessage, "/tf", QUEUE_DEPTH)
        self._poses: dict[str, FramePose] = {}
        self._lock = threading.Lock()  # so that an old pose never has a newer stamp than a new one
        self._timer = node.create_timer(1 / node.parameter_values["tf_rate"], self._repeat_poses)

    def set_poses(self, poses: dict[str, FramePose]) -> None:
        """Replace all poses, which are keyed by their child frames."""
        self._poses = poses
        self._publish_poses()

    def _repeat_poses(self) -> None:
        self._timer.timer_period_ns = round(1e9 / self._node.parameter_values["tf_rate"])
        self._publish_poses()

    def _publish_poses(self) -> None:
        with self._lock:
            poses = self._poses
            if poses and self._publisher.get_subscription_count():
                stamp = self._node.get_clock().now().to_msg()
                transforms = [
                    pose_to_transform(Header(stamp=stamp, frame_id=parent_frame), frame, pose)
                    for frame, (parent_frame, pose) in poses.items()
                ]
                self._publisher.publish(TFMessage(transforms=transforms))
