"""The demo in a file with its own origin, axes and unit, and messages in the frame `map`."""

import numpy as np
from geometry_msgs.msg import PoseStamped
from helpers import transform_scene_and_camera
from scipy.spatial.transform import Rotation
from std_msgs.msg import Header

from sago_ros import Box, Objects, save_scene
from sago_ros.interfaces import GaussianSelection
from sago_ros.nodes import convert

ROTATION = Rotation.from_euler("xz", (70, 30), degrees=True)
SCALE = 8.0
TRANSLATION = np.array([3, -1, 2.0])
PLACEMENT = {  # the parameters that put the file back where the demo scene is
    "position": (ROTATION.inv().apply(-TRANSLATION) / SCALE).tolist(),
    "orientation": ROTATION.inv().as_quat().tolist(),
    "scale": 1 / SCALE,
}
PLACEMENT_ARGUMENTS = [
    word for pair in PLACEMENT.items() for word in ("-p", "{}:={}".format(*pair))
]


def write_placed_demo(demo, path, kept_names=()):
    save_scene(
        transform_scene_and_camera(demo.scene, demo.camera, ROTATION, SCALE, TRANSLATION)[0], path
    )
    if kept_names:
        objects = Objects.open(path)
        keep_demo_objects(objects, demo, kept_names, up=ROTATION.apply([0, 0, 1]))
        objects.save()
    return path


def keep_demo_objects(objects, demo, names, up=(0.0, 0.0, 1.0)):
    for name in names:
        indices = np.flatnonzero(demo.object_names == name)
        objects.keep(GaussianSelection(indices, indices, np.array(up), confidence=0.75), name)


def make_pose_message(pose, frame="map"):
    return PoseStamped(header=Header(frame_id=frame), pose=convert.pose_to_message(pose))


def make_region(low, high, frame=""):
    return convert.box_to_message(Header(frame_id=frame), Box.from_corners(low, high))


def read_pose(message):
    """Return the matrix of a `Pose`, a `PoseStamped` or a `Transform`."""
    return convert.pose_from_message(getattr(message, "pose", message), "The pose")


def get_object(response, name):
    assert not getattr(response, "error_code", 0), response.error_msg
    return next(each for each in response.objects if each.name == name)
