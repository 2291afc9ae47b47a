"""Transform lookup with tf2_ros."""

from __future__ import annotations

import time
from collections.abc import Callable

from geometry_msgs.msg import TransformStamped
from rclpy.node import Node
from rclpy.time import Time
from std_msgs.msg import Header

from sago_ros.errors import FrameError, summarize_error
from sago_ros.geometry.similarity import Similarity
from sago_ros.nodes.convert import pose_from_message

try:
    import tf2_ros
except ImportError:  # the community wheels of ROS lack it
    tf2_ros = None
else:

    class _Buffer(tf2_ros.Buffer):
        """A buffer that follows the node's clock, and keeps its static transforms when cleared.

        The base class clears itself when that clock jumps back, as on a simulator reset. Lyrical's
        also drops the static transforms, which are not published again.
        """

        def __init__(self, node: Node) -> None:
            self._static_transforms: dict[str, tuple[TransformStamped, str]] = {}
            super().__init__(node=node)
            node.destroy_service(self.srv)  # tf2_frames, which is not part of our interface

        def set_transform_static(self, transform: TransformStamped, authority: str) -> None:
            self._static_transforms[transform.child_frame_id] = transform, authority
            super().set_transform_static(transform, authority)

        def clear(self) -> None:
            super().clear()
            for transform, authority in list(self._static_transforms.values()):
                super().set_transform_static(transform, authority)


POLL_INTERVAL_S = 0.01


class TfLookup:
    def __init__(self, node: Node) -> None:
        if tf2_ros:
            self._buffer = _Buffer(node)
            self._listener = tf2_ros.TransformListener(self._buffer, node)

    def wait_for_transform(
        self,
        target: str,
        source: Header,
        timeout: float,
        check_cancelled: Callable[[], None] = lambda: None,
    ) -> Similarity:
        """Wait for the transform from `source`'s frame at its stamp; zero means the latest."""
        target = target.lstrip("/")
        frame = source.frame_id.lstrip("/")
        if frame == target:
            return Similarity()
        problem = f"The frame {frame!r} cannot be placed in {target!r}"
        if not tf2_ros:
            raise FrameError(f"{problem}, since tf2_ros is not installed.")
        deadline = time.monotonic() + timeout  # wall time, as simulated time can pause
        while True:
            try:
                stamped = self._buffer.lookup_transform(target, frame, Time.from_msg(source.stamp))
            except (tf2_ros.TransformException, ValueError) as error:
                if time.monotonic() > deadline:
                    raise FrameError(f"{problem}: {summarize_error(error)}.") from error
                check_cancelled()
                time.sleep(POLL_INTERVAL_S)
            else:
                return Similarity(pose_from_message(stamped.transform, f"The frame {frame!r}"))
