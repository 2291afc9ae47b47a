"""A gripper and a depth camera at the demo table, for `clear_table.py`.

It has its own copy of the scene, which stands for the real world: the nodes learn of it only from
the depth images. Poses are [4, 4] matrices in the frame `map`.
"""

import numpy as np
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage

from sago_ros import Camera, Objects, View
from sago_ros.interfaces import GaussianSelection
from sago_ros.nodes import convert
from sago_ros.nodes.demo_client import make_camera_messages
from sago_ros.scene.demo import build_demo

UP = np.array([0.0, 0.0, 1.0])
CAMERA = Camera.from_look_at(eye=(0.05, -0.65, 0.75), target=(0, 0.05, 0), up=UP)
DEPTH_NOISE = 0.002  # relative to the depth
GRASP_TOLERANCE = 0.02  # between the gripper and an object's center, in meters
FLOOR_HEIGHT = -0.7
MAX_FLOOR_GAP = 0.01


class SimulatedRobot:
    """After the first put-down, a person moves the carton or the book."""

    gripper_frame = "gripper"

    def __init__(self, node):
        self._node = node
        self._tf_publisher = node.create_publisher(TFMessage, "/tf", 100)
        self._rng = np.random.default_rng(0)
        self._gripper_pose = np.eye(4)
        self._released_names = []
        self._held_name = None
        demo = build_demo()
        self._world = Objects(demo.scene, device="cpu")
        for name in filter(None, np.unique(demo.object_names).tolist()):
            indices = np.flatnonzero(demo.object_names == name)
            self._world.keep(GaussianSelection(indices, indices, UP), name)

    def capture_depth(self):
        """Return the `CameraInfo`, the optical frame's `PoseStamped` and the depth `Image`."""
        (image,) = self._world.renderer.render([View(CAMERA)])
        depth = image.depth * self._rng.normal(1, DEPTH_NOISE, image.depth.shape)
        header = Header(stamp=self._node.get_clock().now().to_msg())
        depth_image = convert.image_to_message(header, depth.astype(np.float32), "32FC1")
        return *make_camera_messages(CAMERA), depth_image

    def move_gripper(self, pose):
        self._gripper_pose = pose
        header = Header(stamp=self._node.get_clock().now().to_msg(), frame_id="map")
        transform = convert.pose_to_transform(
            header, self.gripper_frame, convert.pose_to_message(pose)
        )
        self._tf_publisher.publish(TFMessage(transforms=[transform]))

    def close_gripper(self):
        for name in self._world:
            offset = self._world.get_pose(name)[:3, 3] - self._gripper_pose[:3, 3]
            if np.linalg.norm(offset) < GRASP_TOLERANCE:
                self._world.attach(name, self.gripper_frame, self._gripper_pose)
                self._held_name = name
                return
        raise RuntimeError(f"There is no object at the gripper, {self._gripper_pose[:3, 3]}.")

    def open_gripper(self):
        name = self._held_name
        self._world.detach(name, self._gripper_pose)
        gap = self._world.get_gaussians(name).means[:, 2].min() - FLOOR_HEIGHT
        if abs(gap) > MAX_FLOOR_GAP:
            raise RuntimeError(f"The {name} was released {gap:.3f} m above the floor.")
        self._released_names.append(name)
        if len(self._released_names) == 1:
            self._simulate_person("book" if name == "carton" else "carton")

    def _simulate_person(self, name):
        print(f"(A person moves the {name}.)")
        self._world.rotate(name, 30)
        self._world.move(name, (0, 0.1, 0))
