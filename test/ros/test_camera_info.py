"""Each case projects points as the message's definition says, with nothing of the product's."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import CameraInfo, RegionOfInterest

from sago_ros.errors import CameraError
from sago_ros.nodes.camera_info import camera_from_message, camera_to_message

POINTS = np.random.default_rng(0).uniform((-0.5, -0.5, 1), (0.5, 0.5, 2), (20, 3))
K = np.array([[500, 0, 322], [0, 510, 236], [0, 0, 1.0]])
P = np.array([[480, 0, 315, -48], [0, 480, 242, 0], [0, 0, 1.0, 0]])
R = Rotation.from_rotvec((0.01, -0.03, 0.02)).as_matrix()
D = [-0.2, 0.05, 0.002, -0.001, 0.01]


def build_info(**fields):
    stereo = {
        "k": K.ravel(),
        "p": P.ravel(),
        "r": R.ravel(),
        "d": D,
        "distortion_model": "plumb_bob",
    }
    return CameraInfo(width=640, height=480, **stereo | fields)


def project(message, rectified=False):
    return camera_from_message(message, np.eye(4), rectified).project(POINTS)[0] - 0.5


def project_raw():
    x, y = POINTS.T[:2] / POINTS[:, 2]
    r2 = x * x + y * y
    (k1, k2, p1, p2, k3) = D
    gain = 1 + k1 * r2 + k2 * r2**2 + k3 * r2**3
    u = x * gain + 2 * p1 * x * y + p2 * (r2 + 2 * x * x)
    v = y * gain + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y
    return np.column_stack([u, v, 1 + 0 * u]) @ K[:2].T


def test_raw_pixels():
    np.testing.assert_allclose(project(build_info()), project_raw())
    np.testing.assert_allclose(
        project(camera_to_message(camera_from_message(build_info(), np.eye(4)))), project_raw()
    )


def test_fisheye_distorts_with_zero_coefficients():
    radii = np.hypot(*POINTS.T[:2])
    distorted = POINTS[:, :2] * (np.arctan(radii / POINTS[:, 2]) / radii)[:, None]
    actual = project(build_info(distortion_model="equidistant", d=[0.0] * 4))
    np.testing.assert_allclose(actual, distorted * K.diagonal()[:2] + K[:2, 2])


def test_rectified_pixels_are_projected_by_p_alone():
    projected = np.column_stack([POINTS, np.ones(20)]) @ P.T
    np.testing.assert_allclose(project(build_info(), True), projected[:, :2] / projected[:, 2:])


def test_binning_within_a_region_of_interest():
    message = build_info(
        binning_x=2,
        binning_y=4,
        roi=RegionOfInterest(x_offset=100, y_offset=40, width=301, height=200),
    )
    camera = camera_from_message(message, np.eye(4))
    assert (camera.width, camera.height) == (150, 50)
    np.testing.assert_allclose(project(message), (project_raw() - (100, 40) + 0.5) / (2, 4) - 0.5)


def test_roi_is_rectified_only_with_do_rectify():
    plain = {
        "d": [],
        "r": np.eye(3).ravel(),
        "p": np.column_stack([K * [[2], [2], [1]], np.zeros(3)]).ravel(),
    }
    full = project(build_info(**plain), True)
    for do_rectify, offset in ((False, (50, 20)), (True, (100, 40))):
        roi = RegionOfInterest(x_offset=50, y_offset=20, width=99, height=99, do_rectify=do_rectify)
        np.testing.assert_allclose(project(build_info(roi=roi, **plain), True), full - offset)


def test_roi_corners_are_rectified_by_r():
    roi = RegionOfInterest(x_offset=50, y_offset=20, width=99, height=99, do_rectify=True)
    corners = np.array([(x, y, 1) for x in (50, 149) for y in (20, 119)])
    rectified = corners @ (P[:, :3] @ R @ np.linalg.inv(K)).T
    offset = np.ceil((rectified[:, :2] / rectified[:, 2:]).min(axis=0))
    pose = np.eye(4)[[1, 2, 0, 3]]
    camera = camera_from_message(build_info(roi=roi, d=[]), pose, rectified=True)
    assert (camera.cx, camera.cy) == pytest.approx(P[:2, 2] + 0.5 - offset)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"distortion_model": "double_sphere"}, "double_sphere"),
        ({"roi": RegionOfInterest(x_offset=600, width=99, height=9)}, "reaches past"),
        ({"binning_x": 999}, "whole number of pixels"),
    ],
)
def test_unsupported_camera_info_is_refused(fields, cause):
    with pytest.raises(CameraError, match=cause):
        project(build_info(**fields))
