"""Ask for an object by a point on it, and add its hull to MoveIt's planning scene.

usage: python collision_object.py NAME X Y Z    (in the frame `map`)
"""

import sys

import rclpy
from geometry_msgs.msg import Point, Pose
from moveit_msgs.msg import CollisionObject
from rclpy.action import ActionClient
from rclpy.duration import Duration
from sago_msgs.action import Segment
from shape_msgs.msg import Mesh


def build_collision_object(name, shape):
    """MoveIt moves and attaches an object by its pose, so that is put at its center."""
    center = shape.box_pose.position
    vertices = [
        Point(x=v.x - center.x, y=v.y - center.y, z=v.z - center.z) for v in shape.hull.vertices
    ]
    return CollisionObject(
        header=shape.header,
        id=name,
        pose=Pose(position=center),
        meshes=[Mesh(vertices=vertices, triangles=shape.hull.triangles)],
        mesh_poses=[Pose()],
        operation=CollisionObject.ADD,
    )


rclpy.init()
node = rclpy.create_node("collision_object_client")
planning_scene = node.create_publisher(CollisionObject, "/collision_object", 10)
client = ActionClient(node, Segment, "/sago/segment")
if not client.wait_for_server(timeout_sec=120):
    sys.exit("The nodes are not running.")

goal = Segment.Goal(omit_indices=True)
goal.point.header.frame_id = "map"
goal.point.point.x, goal.point.point.y, goal.point.point.z = map(float, sys.argv[2:5])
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
if not planning_scene.get_subscription_count():
    sys.exit("Nothing listens on /collision_object: start move_group first.")
planning_scene.publish(build_collision_object(sys.argv[1], result.shape))
planning_scene.wait_for_all_acked(Duration(seconds=5))
rclpy.shutdown()
