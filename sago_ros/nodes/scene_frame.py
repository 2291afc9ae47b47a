"""Converting a request's geometry from any TF frame, in meters, to the scene file's coordinates."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import PointStamped, PoseStamped
from sago_msgs.msg import OrientedBox
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header

from sago_ros.errors import DepthError, FrameError, ObjectError, SettingsError
from sago_ros.geometry.box import Box
from sago_ros.geometry.camera import Camera
from sago_ros.geometry.similarity import Similarity
from sago_ros.nodes import convert
from sago_ros.nodes.camera_info import camera_from_message

MAX_IMAGE_SKEW_S = 1.0  # between the stamps of a live image and of its camera


@dataclass(frozen=True, eq=False)
class SceneFrame:
    """The frame that a scene is placed in. Each method returns the scene file's coordinates."""

    frame_id: str
    placement: Similarity  # from the scene file into that frame
    look_up_transform: Callable[[str, Header], Similarity]  # into a frame, from a header's

    def look_up_source(self, source: Header) -> Similarity:
        """Return the transform from the frame of `source`, by default the scene's, to the file."""
        to_file = self.placement.inverted()
        if not source.frame_id:
            return to_file
        return to_file @ self.look_up_transform(self.frame_id, source)

    def parse_point(self, message: PointStamped) -> np.ndarray:
        point = convert.from_xyz(message.point)
        return self.look_up_source(message.header).transform_points(point)

    def parse_pose(self, message: PoseStamped, field_name: str) -> np.ndarray:
        pose = convert.pose_from_message(message.pose, f"`{field_name}`", ObjectError)
        return self.look_up_source(message.header).transform_pose(pose)

    def parse_box(self, message: OrientedBox, field_name: str) -> Box:
        pose = convert.pose_from_message(message.pose, f"The pose of `{field_name}`", SettingsError)
        box = Box(pose, convert.from_xyz(message.size))
        return box.transformed(self.look_up_source(message.header))

    def parse_region(self, message: OrientedBox) -> Box | None:
        """Return None for a field that was left empty."""
        return None if message == OrientedBox() else self.parse_box(message, "region")

    def parse_camera(self, info: CameraInfo, pose: PoseStamped, rectified: bool) -> Camera:
        matrix = np.eye(4)
        if pose.header.frame_id:
            matrix = convert.pose_from_message(pose.pose, "The camera's pose")
        camera = camera_from_message(info, matrix, rectified)
        source = get_camera_header(info, pose)
        if not source.frame_id:
            raise FrameError("camera_pose names no frame, and neither does camera_info.")
        return self.look_up_source(source).transform_camera(camera)


def get_camera_header(info: CameraInfo, pose: PoseStamped) -> Header:
    """Return the frame that the camera's pose is given in, and the time of its image."""
    if not pose.header.frame_id:
        return info.header
    is_stamped = pose.header.stamp != Time()
    return Header(frame_id=pose.header.frame_id, stamp=(pose if is_stamped else info).header.stamp)


def check_live_image(
    image: Image, label: str, info: CameraInfo, pose: PoseStamped, now: Time, max_age: float
) -> None:
    """Refuse an image of another camera or time. An empty field is not compared."""
    header = image.header
    camera_frame = info.header.frame_id
    if header.frame_id and header.frame_id.lstrip("/") != camera_frame.lstrip("/"):
        raise DepthError(
            f"The {label} image is in the frame {header.frame_id!r:.60}, but camera_info is in "
            f"{camera_frame!r:.60}: register the {label} to that camera first."
        )
    image_time, camera_time, current_time = (
        stamp.sec + 1e-9 * stamp.nanosec
        for stamp in (header.stamp, get_camera_header(info, pose).stamp, now)
    )
    if camera_time and abs(skew := image_time - camera_time) > MAX_IMAGE_SKEW_S:
        raise DepthError(
            f"The {label} image's stamp differs from the camera's by {skew:.1f} s, but at most "
            f"{MAX_IMAGE_SKEW_S:g} s is allowed."
        )
    if image_time and abs(age := current_time - image_time) > max_age:
        raise DepthError(
            f"The {label} image is {age:.1f} s old, but `depth_max_age` is {max_age:g}."
        )
