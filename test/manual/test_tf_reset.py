"""This needs tf2_ros."""

import numpy as np
import pytest
from builtin_interfaces.msg import Time
from harness import RosTestHarness, make_transform
from rclpy.parameter import Parameter
from rosgraph_msgs.msg import Clock
from std_msgs.msg import Header
from tf2_ros import StaticTransformBroadcaster, TransformBroadcaster

from sago_ros.errors import FrameError
from sago_ros.geometry.camera import make_pose
from sago_ros.nodes.tf_lookup import TfLookup


def test_simulator_reset_drops_dynamic_transforms_and_keeps_static_ones(tmp_path):
    with RosTestHarness(tmp_path) as harness:
        node = harness.node
        node.set_parameters([Parameter("use_sim_time", value=True)])
        frames = TfLookup(node)
        clock = node.create_publisher(Clock, "/clock", 1)
        static = StaticTransformBroadcaster(node)
        dynamic = TransformBroadcaster(node)

        def get_x(frame):
            try:
                return frames.wait_for_transform(
                    "map", Header(frame_id=frame), 0, lambda: None
                ).translation[0]
            except FrameError:
                return None

        def set_time(seconds):
            clock.publish(Clock(clock=Time(sec=seconds)))
            return node.get_clock().now().to_msg().sec == seconds

        def send_transform(broadcaster, frame, seconds, x):
            header = Header(frame_id="map", stamp=Time(sec=seconds))
            pose = make_pose(np.eye(3), (x, 0, 0))
            broadcaster.sendTransform(make_transform(header, frame, pose))
            harness.wait_until(lambda: get_x(frame) == pytest.approx(x), 10)

        harness.wait_until(lambda: set_time(100), 10)
        send_transform(static, "table", 0, 1.0)
        send_transform(dynamic, "wrist", 100, 2.0)
        harness.wait_until(lambda: set_time(1), 10)
        assert (get_x("table"), get_x("wrist")) == (1, None)
        send_transform(dynamic, "wrist", 1, 3.0)
