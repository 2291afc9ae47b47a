"""Ask for the mug in the demo scene, and read its cloud. Start `sago serve` first."""

import sys

import rclpy
from geometry_msgs.msg import Point, Quaternion
from rclpy.action import ActionClient
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.wait_for_message import wait_for_message
from sago_msgs.action import Segment
from sensor_msgs.msg import PointCloud2
from sensor_msgs_py import point_cloud2

rclpy.init()
node = rclpy.create_node("segment_client")

goal = Segment.Goal()
goal.camera_info.width = 640
goal.camera_info.height = 480
goal.camera_info.k = [600.0, 0.0, 319.5, 0.0, 600.0, 239.5, 0.0, 0.0, 1.0]
goal.camera_pose.header.frame_id = "map"
goal.camera_pose.pose.position = Point(x=0.0, y=-0.6, z=0.4)
goal.camera_pose.pose.orientation = Quaternion(x=-0.866, y=0.0, z=0.0, w=0.5)
goal.prompt.box = [268.0, 165.0, 400.0, 304.0]

client = ActionClient(node, Segment, "/sago/segment")
if not client.wait_for_server(timeout_sec=120):
    sys.exit("The nodes are not running.")
accepted = client.send_goal_async(goal)
rclpy.spin_until_future_complete(node, accepted, timeout_sec=10)
if not accepted.done():
    sys.exit("The goal was not accepted in time.")
finished = accepted.result().get_result_async()
rclpy.spin_until_future_complete(node, finished, timeout_sec=120)
if not finished.done():
    sys.exit("No result came in time.")
result = finished.result().result
if result.error_code != Segment.Result.NONE:
    sys.exit(result.error_msg)

# The cloud stays until the next goal, so it can be fetched after the result.
latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
_, cloud = wait_for_message(
    PointCloud2, node, "/sago/foreground", qos_profile=latched, time_to_wait=10
)
if cloud is None:
    sys.exit("No cloud came in time.")
points = point_cloud2.read_points_numpy(cloud, ["x", "y", "z"])
print(f"{len(result.indices)} Gaussians, from {points.min(axis=0)} to {points.max(axis=0)}")
rclpy.shutdown()
