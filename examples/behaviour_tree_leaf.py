"""A py_trees leaf that asks for an object by text, and says what the tree should do if that fails.

usage: python behaviour_tree_leaf.py TEXT    (it looks at the demo scene; pip install py_trees)
"""

import sys
import time

import rclpy
from geometry_msgs.msg import Point, Quaternion
from py_trees.behaviour import Behaviour
from py_trees.common import Status
from rclpy.action import ActionClient
from sago_msgs.action import Segment

Code = Segment.Result
MIN_CONFIDENCE = 0.9  # below this, try another view
MAX_ATTEMPTS = 3
RECOVERY_ACTIONS = {
    Code.BUSY: "retry",
    Code.SCENE_CHANGED: "retry",
    Code.WORKER_FAILED: "retry",  # the launch file restarts a node that has crashed
    Code.OUT_OF_MEMORY: "retry",
    Code.TF_ERROR: "take a new image",
    Code.INVALID_DEPTH: "take a new image",
    Code.NOT_FOUND: "look from elsewhere",
    Code.SCENE_MISMATCH: "capture the scene again",
    Code.CANCELLED: "stop",
    Code.INVALID_CAMERA: "fix the goal",
    Code.INVALID_PROMPT: "fix the goal",
    Code.INVALID_SETTING: "fix the goal",
    Code.INVALID_OBJECT: "fix the goal",
    Code.FILE_ERROR: "call an operator",
    Code.UNKNOWN: "call an operator",
}


class SegmentLeaf(Behaviour):
    """It never blocks. After a failure, `recovery_action` is for a fallback branch to act on."""

    def __init__(self, node, goal):
        super().__init__("segment")
        self._client = ActionClient(node, Segment, "/sago/segment")
        self._goal = goal
        self.initialise()

    def initialise(self):
        self._attempt_count = 0
        self._accepted = None
        self._finished = None
        self.result = self.recovery_action = None

    def update(self):
        if not self._accepted:
            if self._client.server_is_ready():
                self._attempt_count += 1
                self._accepted = self._client.send_goal_async(self._goal)
        elif not self._finished:
            if self._accepted.done():
                self._finished = self._accepted.result().get_result_async()
        elif self._finished.done():
            self.result = self._finished.result().result
            self._accepted = None
            self._finished = None
            return self._evaluate_result(self.result)
        return Status.RUNNING

    def terminate(self, new_status):
        if new_status == Status.INVALID and self._accepted:  # the tree has moved on
            self._accepted.add_done_callback(lambda sent: sent.result().cancel_goal_async())

    def _evaluate_result(self, result):
        if result.error_code == Code.NONE:
            self.recovery_action = (
                None if result.confidence >= MIN_CONFIDENCE else "look from elsewhere"
            )
        else:
            self.recovery_action = RECOVERY_ACTIONS.get(result.error_code, "call an operator")
        self.feedback_message = result.error_msg
        if self.recovery_action == "retry" and self._attempt_count < MAX_ATTEMPTS:
            return Status.RUNNING
        return Status.FAILURE if self.recovery_action else Status.SUCCESS


if __name__ == "__main__":
    rclpy.init()
    node = rclpy.create_node("behaviour_tree")
    goal = Segment.Goal(omit_indices=True)
    goal.camera_info.width = 640
    goal.camera_info.height = 480
    goal.camera_info.k = [600.0, 0.0, 319.5, 0.0, 600.0, 239.5, 0.0, 0.0, 1.0]
    goal.camera_pose.header.frame_id = "map"
    goal.camera_pose.pose.position = Point(y=-0.6, z=0.4)
    goal.camera_pose.pose.orientation = Quaternion(x=-0.866, w=0.5)
    goal.prompt.text = sys.argv[1]
    leaf = SegmentLeaf(node, goal)
    deadline = time.monotonic() + 300
    while leaf.status not in (Status.SUCCESS, Status.FAILURE):
        if time.monotonic() > deadline:
            sys.exit("The nodes did not answer in time.")
        leaf.tick_once()
        rclpy.spin_once(node, timeout_sec=0.5)
    print(leaf.status.name, leaf.recovery_action or leaf.result.id, leaf.feedback_message)
    rclpy.shutdown()
