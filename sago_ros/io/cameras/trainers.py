"""The cameras.json of the original 3DGS trainer, and nerfstudio's transforms.json."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sago_ros.errors import CameraError
from sago_ros.geometry.camera import Camera, make_pose
from sago_ros.io.cameras.dataparser import to_homogeneous
from sago_ros.io.cameras.listing import Listing, build_unique_dict

FISHEYE_BY_MODEL = {"OPENCV_FISHEYE": True} | dict.fromkeys(
    ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "RADIAL", "SIMPLE_RADIAL"), False
)
OPENGL_TO_OPTICAL = (1, -1, -1, 1)  # a factor for each column of a pose


def parse_cameras_json(entries: list[Any], path: Path) -> Listing:
    if any(
        isinstance(entry, dict) and entry.keys() >= {"file_path", "transform"} for entry in entries
    ):
        raise CameraError(
            f"{path}, from `ns-export cameras`, has poses but no intrinsics: use the capture's "
            "transforms.json, with the run's dataparser_transforms.json beside it."
        )
    # The whole file is refused: a trainer that drops directories from names repeats most of a
    # rig's names, and the remaining ones can belong to either camera.
    cameras = ((str(entry["img_name"]), partial(_build_3dgs_camera, entry)) for entry in entries)
    return build_unique_dict(cameras, "img_name", path)


def parse_transforms_json(
    values: dict[str, Any], path: Path, size: tuple[int, int] | None
) -> Listing:
    defaults = dict(zip("wh", size or (), strict=False)) | values
    cameras = (
        (str(frame["file_path"]), partial(_build_nerfstudio_camera, defaults | frame))
        for frame in values["frames"]
    )
    return build_unique_dict(cameras, "file_path", path)


def _build_3dgs_camera(entry: dict[str, Any]) -> Camera:
    width = float(entry["width"])
    height = float(entry["height"])
    return Camera(
        width=entry["width"],
        height=entry["height"],
        fx=entry["fx"],
        fy=entry["fy"],
        cx=entry.get("cx", width / 2),
        cy=entry.get("cy", height / 2),
        camera_to_world=make_pose(entry["rotation"], entry["position"]),
    )


def _build_nerfstudio_camera(frame: dict[str, Any]) -> Camera:
    model = frame.get("camera_model", "OPENCV_FISHEYE" if frame.get("is_fisheye") else "OPENCV")
    if model not in FISHEYE_BY_MODEL:
        raise CameraError(f"The camera model {model} is not supported.")
    if not {"w", "h"} <= frame.keys():
        raise CameraError("The camera file lacks `w` and `h`: pass the image's path, or its size.")
    width = float(frame["w"])
    height = float(frame["h"])
    fisheye = FISHEYE_BY_MODEL[model]
    fx = _get_focal_length(frame, "x", width) or frame["fl_x"]
    fy = _get_focal_length(frame, "y", height) or frame.get("fl_y", fx)
    terms = ("k1", "k2", "k3", "k4", "p1", "p2")
    k1, k2, k3, k4, p1, p2 = frame.get("distortion_params") or (frame.get(t, 0) for t in terms)
    if float(k4) and not fisheye:  # where it would be a term of degree 8, unlike OpenCV's
        raise CameraError("`k4` is supported only for the camera model OPENCV_FISHEYE.")
    distortion = (k1, k2, k3, k4) if fisheye else (k1, k2, p1, p2, k3)
    pose = to_homogeneous(frame["transform_matrix"]) * OPENGL_TO_OPTICAL
    return Camera(
        width=frame["w"],
        height=frame["h"],
        fx=fx,
        fy=fy,
        cx=frame.get("cx", width / 2),
        cy=frame.get("cy", height / 2),
        camera_to_world=pose,
        distortion=distortion,
        fisheye=fisheye,
    )


def _get_focal_length(frame: dict[str, Any], axis: str, side: float) -> float | None:
    angle = frame.get(f"camera_angle_{axis}")
    return frame.get(f"fl_{axis}") or (angle and side / 2 / np.tan(float(angle) / 2))
