import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sago_ros.geometry.orbit import Orbit
from sago_ros.geometry.up import parse_up

SEEDS = st.integers(0, 2**32 - 1)


@given(SEEDS, st.floats(-179, 179), st.floats(-89, 89))
def test_orbit_camera_is_upright_and_faces_the_center(seed, yaw, pitch):
    eye, center, up = np.random.default_rng(seed).normal(size=(3, 3))
    orbit = Orbit.from_eye(eye, center, parse_up(up))
    camera = orbit.make_camera(center, 2.0, yaw, pitch, 50, 100)
    pixels, depth = camera.project(np.array([center, center + 0.1 * orbit.up]))
    np.testing.assert_allclose([*pixels[0], pixels[1, 0], depth[0]], [50, 50, 50, 2], atol=1e-6)
    assert pixels[1, 1] < 50
    offset = camera.position - center
    assert (orbit.get_yaw(offset), orbit.get_pitch(offset)) == pytest.approx((yaw, pitch), abs=1e-5)


def test_orbit_accepts_an_eye_on_the_up_axis():
    up = np.array([0.0, 0, 1])
    camera = Orbit.from_eye(up, np.zeros(3), up).make_camera(np.zeros(3), 1, 0, 90, 50, 10)
    np.testing.assert_allclose(camera.position, up, atol=1e-9)
