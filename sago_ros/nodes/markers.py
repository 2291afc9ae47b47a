"""The drones' orbits and frusta, and the objects' boxes, as RViz markers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
from sago_msgs.msg import ObjectShape
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from sago_ros.geometry.camera import Camera
from sago_ros.geometry.orbit import Orbit
from sago_ros.nodes.convert import from_xyz, pose_from_message, to_xyz
from sago_ros.sheet import DRONE_COLORS

ORBIT_COLORS = [ColorRGBA(r=r / 255, g=g / 255, b=b / 255, a=1.0) for r, g, b in DRONE_COLORS]
BOX_COLOR = ColorRGBA(g=0.9, b=0.6, a=0.25)
LABEL_COLOR = ColorRGBA(r=1.0, g=1.0, b=1.0, a=1.0)
# Fractions of the distance to the object:
FRUSTUM_DEPTH = 0.15
LINE_WIDTH = 0.005
ARC_POINT_COUNT = 16


def make_orbit_markers(
    header: Header,
    drone_cameras: Sequence[Sequence[Camera]],
    center: np.ndarray | None,
    up: np.ndarray,
) -> MarkerArray:
    """Replace all markers by each drone's path around `center`, or by none without one."""
    markers = [Marker(header=header, action=Marker.DELETEALL)]
    if center is None:
        return MarkerArray(markers=markers)
    for drone, cameras in enumerate(drone_cameras):
        distance = float(np.linalg.norm(cameras[0].position - center))
        polylines = {
            "orbits": [_sample_arc(start, end, center, up) for start, end in pairwise(cameras)],
            "frusta": [_trace_frustum(camera, FRUSTUM_DEPTH * distance) for camera in cameras],
        }
        for namespace, paths in polylines.items():
            if paths:
                marker = Marker(header=header, ns=namespace, id=drone, type=Marker.LINE_LIST)
                segments = (segment for path in paths for segment in pairwise(path))
                marker.points = [to_xyz(end) for segment in segments for end in segment]
                marker.color = ORBIT_COLORS[drone]
                marker.scale.x = LINE_WIDTH * distance
                markers.append(marker)
    return MarkerArray(markers=markers)


def make_box_markers(header: Header, shapes: Mapping[str, ObjectShape]) -> MarkerArray:
    """Replace all markers by a box for each shape, with a label unless its name is empty.

    A shape in another frame than that of `header` moves with its frame.
    """
    markers = [Marker(header=header, action=Marker.DELETEALL)]
    for index, (name, shape) in enumerate(shapes.items()):
        is_attached = shape.header.frame_id != header.frame_id
        create_marker = partial(
            Marker,
            header=Header(frame_id=shape.header.frame_id) if is_attached else header,
            id=index,
            frame_locked=is_attached,
        )
        box = create_marker(ns="boxes", type=Marker.CUBE, color=BOX_COLOR)
        box.pose = shape.box_pose
        box.scale = shape.box_size
        markers.append(box)
        if name:
            label = create_marker(ns="names", type=Marker.TEXT_VIEW_FACING, color=LABEL_COLOR)
            label.text = name
            label.scale.z = float(from_xyz(shape.box_size).max() / 5)
            height = box.scale.z / 2 + label.scale.z
            box_pose = pose_from_message(shape.box_pose, "The box's pose")
            label.pose.position = to_xyz(box_pose[:3] @ (0, 0, height, 1))
            markers.append(label)
    return MarkerArray(markers=markers)


def _sample_arc(start: Camera, end: Camera, center: np.ndarray, up: np.ndarray) -> np.ndarray:
    orbit = Orbit.from_eye(start.position, center, up)
    offsets = start.position - center, end.position - center
    ends = np.array([(np.linalg.norm(o), orbit.get_yaw(o), orbit.get_pitch(o)) for o in offsets])
    steps = np.linspace(ends[0], ends[1], ARC_POINT_COUNT)
    return center + [distance * orbit.get_direction(yaw, pitch) for distance, yaw, pitch in steps]


def _trace_frustum(camera: Camera, depth: float) -> np.ndarray:
    """Return a polyline [10, 3] along every edge."""
    camera = camera.to_pinhole()
    corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * (camera.width, camera.height)
    points = np.vstack([camera.back_project(corners, np.full(4, depth)), camera.position])
    return points[[0, 1, 2, 3, 0, 4, 1, 2, 4, 3]]
