"""Conversion between `Camera` and `sensor_msgs/CameraInfo`, whose pixel centers are at integers."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from sensor_msgs.msg import CameraInfo

from sago_ros.errors import CameraError
from sago_ros.geometry.camera import Camera, make_pose

HALF_PIXEL = 0.5
FISHEYE_BY_MODEL = {"plumb_bob": False, "rational_polynomial": False, "equidistant": True}


def camera_to_message(camera: Camera) -> CameraInfo:
    cx = camera.cx - HALF_PIXEL
    cy = camera.cy - HALF_PIXEL
    k = [camera.fx, 0.0, cx, 0.0, camera.fy, cy, 0.0, 0.0, 1.0]
    info = CameraInfo(width=camera.width, height=camera.height, k=k)
    if camera.lens:
        info.distortion_model = "equidistant" if camera.fisheye else "rational_polynomial"
        info.d = [*camera.distortion, *[0.0] * 8][: 4 if camera.fisheye else 8]
    return info


def camera_from_message(info: CameraInfo, pose: np.ndarray, rectified: bool = False) -> Camera:
    """Return the camera of the published pixels. `pose` [4, 4] is the optical frame's."""
    model = info.distortion_model or "plumb_bob"
    fisheye = FISHEYE_BY_MODEL.get(model.replace("fisheye", "equidistant"))
    if fisheye is None and any(info.d) and not rectified:
        raise CameraError(
            f"The distortion model {model!r:.40} is not {' or '.join(FISHEYE_BY_MODEL)}."
        )
    raw = (
        _build_pinhole(info, np.reshape(info.k, (3, 3)), pose)
        if any(info.k) or not rectified
        else None
    )
    if raw and fisheye is not None:
        raw = replace(raw, distortion=tuple(info.d), fisheye=fisheye)
    camera = _build_rectified(info, pose) if rectified or not raw else raw

    roi = info.roi
    x0 = roi.x_offset
    y0 = roi.y_offset
    box = x0, y0, x0 + (roi.width or info.width), y0 + (roi.height or info.height)
    if box[2] > info.width or box[3] > info.height:
        raise CameraError("The camera's region of interest reaches past its image.")
    if rectified and raw and roi.do_rectify and box != (0, 0, info.width, info.height):
        box = _rectify_box(box, raw, info)
    x_step = max(1, info.binning_x)
    y_step = max(1, info.binning_y)
    width = (box[2] - box[0]) // x_step
    height = (box[3] - box[1]) // y_step
    binned = box[0], box[1], box[0] + width * x_step, box[1] + height * y_step
    return camera.cropped(binned).resized(width, height)


def _build_pinhole(info: CameraInfo, k: np.ndarray, pose: np.ndarray) -> Camera:
    cx, cy = k[:2, 2] + HALF_PIXEL
    return Camera(info.width, info.height, k[0, 0], k[1, 1], cx, cy, pose)


def _build_rectified(info: CameraInfo, pose: np.ndarray) -> Camera:
    """Project by `p` alone, as image_geometry does. Its last column is a stereo baseline."""
    if not any(info.p):
        return _build_pinhole(info, np.reshape(info.k, (3, 3)), pose)
    p = np.reshape(info.p, (3, 4))
    camera = _build_pinhole(info, p, pose)
    baseline = -p[:, 3] / (camera.fx, camera.fy, np.inf)
    return replace(camera, camera_to_world=pose @ make_pose(np.eye(3), baseline))


def _rectify_box(box: tuple[int, ...], raw: Camera, info: CameraInfo) -> tuple[int, int, int, int]:
    """Return the bounding box of the rectified corners, as image_geometry's `rectifyRoi` does."""
    corners = np.array([(x, y) for x in box[::2] for y in box[1::2]]) + HALF_PIXEL
    rotation = np.reshape(info.r, (3, 3)) if any(info.r) else np.eye(3)
    rays = raw.compute_rays(corners) @ raw.rotation @ rotation.T
    corners = _build_rectified(info, np.eye(4)).project_rays(rays) - HALF_PIXEL
    if not np.isfinite(corners).all():
        raise CameraError("The camera's region of interest cannot be rectified.")
    low = np.ceil(corners.min(axis=0) - 1e-6)
    high = np.floor(corners.max(axis=0) + 1e-6)
    return int(low[0]), int(low[1]), int(high[0]), int(high[1])
