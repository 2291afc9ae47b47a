"""Move every object on the demo table to the floor. Start `sago serve` first.

Before each pick, a depth image updates the map, so an object that a person has moved is grasped
where it now is. For a real cell, replace `SimulatedRobot` and the two boxes.
"""

import sys

import numpy as np
import rclpy
from geometry_msgs.msg import Point, Pose, PoseStamped, Vector3
from rclpy.action import ActionClient
from sago_msgs.action import SegmentScene
from sago_msgs.msg import ObjectStatus, OrientedBox
from sago_msgs.srv import EditObjects, FindPutDownPoses, LocateObjects
from simulated_robot import SimulatedRobot
from std_msgs.msg import Header

from sago_ros.nodes.convert import pose_from_message, pose_to_message

MAP = Header(frame_id="map")
TABLE_TOP = OrientedBox(
    header=MAP, pose=Pose(position=Point(z=0.2)), size=Vector3(x=1.3, y=0.9, z=0.4)
)
DESTINATION = OrientedBox(
    header=MAP, pose=Pose(position=Point(x=1.2, z=-0.55)), size=Vector3(x=0.8, y=1.2, z=0.4)
)
GRASP = np.diag([1.0, -1.0, -1.0, 1.0])  # in the object's frame: at its center, pointing down
TIMEOUT_S = 600


class MapClient:
    """Blocking calls to the nodes. Any error ends the program."""

    def __init__(self, node):
        self._node = node
        self._action = ActionClient(node, SegmentScene, "/sago/segment_scene")
        self._services = {
            EditObjects: node.create_client(EditObjects, "/sago/edit_objects"),
            LocateObjects: node.create_client(LocateObjects, "/sago/locate_objects"),
            FindPutDownPoses: node.create_client(FindPutDownPoses, "/sago/find_put_down_poses"),
        }

    def call(self, service_type, **fields):
        client = self._services[service_type]
        if not client.wait_for_service(TIMEOUT_S):
            sys.exit("The nodes are not running.")
        return check_response(self._wait_for(client.call_async(service_type.Request(**fields))))

    def segment_scene(self, **fields):
        if not self._action.wait_for_server(TIMEOUT_S):
            sys.exit("The nodes are not running.")
        handle = self._wait_for(self._action.send_goal_async(SegmentScene.Goal(**fields)))
        return check_response(self._wait_for(handle.get_result_async()).result)

    def _wait_for(self, future):
        rclpy.spin_until_future_complete(self._node, future, timeout_sec=TIMEOUT_S)
        if not future.done():
            sys.exit("No response came in time.")
        return future.result()


def check_response(response):
    if response.error_code:
        sys.exit(response.error_msg)
    return response


def list_object_names(sago):
    return [each.name for each in sago.call(EditObjects, action="list", brief=True).objects]


def update_map(sago, robot):
    """Return each object's status by name, and the boxes of anything unknown."""
    info, pose, depth = robot.capture_depth()
    response = sago.call(
        LocateObjects, camera_info=info, camera_pose=pose, depth=depth, apply=True, fill=True
    )
    for status in response.objects:
        if status.state == ObjectStatus.MOVED:
            print(f"{status.name} has been moved.")
    return {status.name: status for status in response.objects}, response.obstacles


def transfer_object(sago, robot, status, obstacles):
    def move_gripper(object_pose):
        """Without this pose in a request, the nodes would look the gripper up on TF."""
        pose = pose_from_message(object_pose.pose, status.name) @ GRASP
        robot.move_gripper(pose)
        return PoseStamped(header=MAP, pose=pose_to_message(pose))

    name = status.name
    gripper_pose = move_gripper(status.pose)
    robot.close_gripper()
    sago.call(
        EditObjects,
        action="attach",
        name=name,
        frame_id=robot.gripper_frame,
        frame_pose=gripper_pose,
        expected_revision=status.revision,
        brief=True,
    )
    (target,) = sago.call(
        FindPutDownPoses, name=name, region=DESTINATION, obstacles=obstacles, max_count=1
    ).poses
    gripper_pose = move_gripper(target)
    position = target.pose.position
    print(f"Putting {name} down at {position.x:.2f} {position.y:.2f} {position.z:.2f}.")
    robot.open_gripper()
    sago.call(
        EditObjects, action="detach", name=name, frame_pose=gripper_pose, fill=True, brief=True
    )


def main():
    rclpy.init()
    node = rclpy.create_node("clear_table")
    sago = MapClient(node)
    robot = SimulatedRobot(node)
    if not list_object_names(sago):
        info, pose, _ = robot.capture_depth()
        sago.segment_scene(
            region=TABLE_TOP, camera_infos=[info], camera_poses=[pose], keep_as="item", brief=True
        )
    names = list_object_names(sago)
    print(f"Objects: {', '.join(names)}.")
    for name in names:
        statuses, obstacles = update_map(sago, robot)
        if statuses[name].state in (ObjectStatus.PRESENT, ObjectStatus.MOVED):
            transfer_object(sago, robot, statuses[name], obstacles)
        else:
            print(f"Skipping {name}, which is {statuses[name].state}.")
    rclpy.shutdown()


if __name__ == "__main__":
    main()
