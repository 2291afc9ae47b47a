"""Ask for what lies at a pixel of a wrist camera, and get it in the robot's base frame.

usage: python wrist_camera.py X Y [--ros-args -r camera_info:=TOPIC -r depth:=TOPIC -p base:=FRAME]

The server looks the camera up on TF. The depth image, which must be registered to that camera,
lets it notice that the object has been moved since the scene was captured.
"""

import sys

import rclpy
from geometry_msgs.msg import Point
from rclpy.action import ActionClient
from rclpy.qos import qos_profile_sensor_data
from rclpy.wait_for_message import wait_for_message
from sago_msgs.action import Segment
from sensor_msgs.msg import CameraInfo, Image

rclpy.init()
node = rclpy.create_node("wrist_camera_client")
client = ActionClient(node, Segment, "/sago/segment")
if not client.wait_for_server(timeout_sec=120):
    sys.exit("The nodes are not running.")

goal = Segment.Goal(result_frame=node.declare_parameter("base", "base_link").value)
goal.omit_indices = True
goal.prompt.points = [Point(x=float(sys.argv[1]), y=float(sys.argv[2]))]
options = {"qos_profile": qos_profile_sensor_data}
has_info, info = wait_for_message(CameraInfo, node, "camera_info", time_to_wait=30, **options)
if not has_info:
    sys.exit("No camera_info came in time.")
goal.camera_info = info
has_depth, depth = wait_for_message(Image, node, "depth", time_to_wait=1, **options)
if has_depth:
    goal.depth = depth
    goal.camera_info.header.stamp = depth.header.stamp
else:
    print("No depth image came, so the scene is not checked against the world.", file=sys.stderr)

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
center = result.shape.box_pose.position
size = result.shape.box_size
print(f"In {result.shape.header.frame_id}: {center.x:.3f} {center.y:.3f} {center.z:.3f}")
print(f"It measures {size.x:.3f} x {size.y:.3f} x {size.z:.3f} m.")
rclpy.shutdown()
