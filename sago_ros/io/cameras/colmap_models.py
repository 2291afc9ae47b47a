"""COLMAP's camera models, as a `Camera`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sago_ros.errors import CameraError
from sago_ros.geometry.camera import Camera

MAX_FIT_ERROR = 0.1  # pixels
UNSUPPORTED = "COLMAP's camera model {} is not supported: undistort the images first."


def _unproject_fov(radii: np.ndarray, omega: float) -> np.ndarray:
    sines = radii * np.sinc(radii * omega / np.pi)  # in this form, omega can be 0
    tangent = np.sinc(omega / 2 / np.pi) / np.cos(omega / 2)
    return np.arctan2(sines, tangent * np.cos(radii * omega))


def _unproject_division(radii: np.ndarray, k: float) -> np.ndarray:
    return np.arctan2(radii, 1 + k * radii**2)


def _unproject_eucm(radii: np.ndarray, alpha: float, beta: float) -> np.ndarray:
    root = np.sqrt(1 - (2 * alpha - 1) * beta * radii**2)
    return np.arctan2(radii, (1 - beta * (alpha * radii) ** 2) / (alpha * root + 1 - alpha))


class Model(NamedTuple):
    parameter_count: int
    focal_count: int = 0  # 0 if `Camera` cannot represent the model
    # For a radial model that is not OpenCV's: from radii in focal lengths to angles off the axis.
    unproject: Callable[..., np.ndarray] | None = None


MODELS = {  # in the order of their ids
    "SIMPLE_PINHOLE": Model(3, 1),
    "PINHOLE": Model(4, 2),
    "SIMPLE_RADIAL": Model(4, 1),
    "RADIAL": Model(5, 1),
    "OPENCV": Model(8, 2),
    "OPENCV_FISHEYE": Model(8, 2),
    "FULL_OPENCV": Model(12, 2),
    "FOV": Model(5, 2, _unproject_fov),
    "SIMPLE_RADIAL_FISHEYE": Model(4, 1),
    "RADIAL_FISHEYE": Model(5, 1),
    "THIN_PRISM_FISHEYE": Model(12),
    "RAD_TAN_THIN_PRISM_FISHEYE": Model(16),
    "SIMPLE_DIVISION": Model(4, 1, _unproject_division),
    "DIVISION": Model(5, 2, _unproject_division),
    "SIMPLE_FISHEYE": Model(3, 1),
    "FISHEYE": Model(4, 2),
    "EUCM": Model(6, 2, _unproject_eucm),
    "EQUIRECTANGULAR": Model(2),
    "SKEWED_PINHOLE": Model(5),
}


def build_camera(
    name: str, width: int, height: int, parameters: Sequence[float], pose: np.ndarray
) -> Camera:
    """Return the camera of the model `name`. `pose` [4, 4] is camera to world."""
    count, focal_count, unproject = MODELS.get(name, Model(0))
    if not focal_count:
        raise CameraError(UNSUPPORTED.format(name))
    if len(parameters) != count:
        raise ValueError(f"the model {name} has {count} parameters, not {len(parameters)}")
    cx, cy, *distortion = parameters[focal_count:]
    camera = Camera(
        width=width,
        height=height,
        fx=parameters[0],
        fy=parameters[focal_count - 1],
        cx=cx,
        cy=cy,
        camera_to_world=pose,
        distortion=tuple(distortion),
        fisheye="FISHEYE" in name,
    )
    return _fit_fisheye(camera, name, lambda r: unproject(r, *distortion)) if unproject else camera


@np.errstate(all="ignore")
def _fit_fisheye(
    camera: Camera, name: str, unproject: Callable[[np.ndarray], np.ndarray]
) -> Camera:
    """Fit the equidistant model to `unproject`, out to the image's farthest corner."""
    center = np.array([camera.cx, camera.cy])
    focal = np.array([camera.fx, camera.fy])
    corner = np.maximum(center, (camera.width, camera.height) - center) / focal
    # Samples are denser toward the corner, which brings the fit close to the minimax one.
    radii = np.hypot(*corner) * np.sin(np.linspace(0, np.pi / 2, 256))
    angles = unproject(radii)
    is_in_image_circle = np.isfinite(angles)
    radii = radii[is_in_image_circle]
    angles = angles[is_in_image_circle]
    powers = angles[:, None] ** np.arange(1, 10, 2)
    terms = np.linalg.lstsq(powers, radii, rcond=None)[0]
    error = abs(powers @ terms - radii).max() * focal.max()
    if not error <= MAX_FIT_ERROR:
        raise CameraError(
            f"This {name} camera can be approximated only to {error:.2g} pixels, above the limit "
            f"of {MAX_FIT_ERROR}: undistort the images first."
        )
    fx, fy = focal * terms[0]
    return replace(camera, fx=fx, fy=fy, distortion=tuple(terms[1:] / terms[0]), fisheye=True)
