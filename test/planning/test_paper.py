"""The published planner, on a synthetic estimate."""

from dataclasses import replace

import numpy as np
import pytest

from sago_ros import Camera, Prompt
from sago_ros.geometry.orbit import Orbit
from sago_ros.interfaces import MaskChoice, ObjectEstimate, SegmentationRequest
from sago_ros.planning.paper import PaperPlanner

UP = np.array([0.0, 0, 1])


def run_planner(is_accepted, planner=None):
    """Return the signed yaw of each plan, and the last plan. `is_accepted(yaw)` is the filter."""
    camera = Camera.from_look_at((2, 0, 2), (0, 0, 0), UP)
    orbit = Orbit.from_eye(camera.position, np.zeros(3), UP)
    planner = planner or PaperPlanner()
    planner.start(SegmentationRequest(camera, Prompt([(1, 1)]), "paper", 256, UP))
    estimate = ObjectEstimate(
        center=np.zeros(3), radius=0.2, count=100, confidence=1.0, points=np.zeros((1, 3))
    )
    yaws = []
    while (plan := planner.plan_views(estimate)).viewpoints:
        eyes = [viewpoint.camera.position for viewpoint in plan.viewpoints]
        assert np.linalg.norm(eyes, axis=1) == pytest.approx(8**0.5)
        assert [orbit.get_pitch(eye) for eye in eyes] == pytest.approx([45, 0, 30, 60], abs=1e-6)
        yaw_sign = (-1, 1)[plan.viewpoints[0].drone]
        yaws.append(yaw_sign * round(abs(orbit.get_yaw(eyes[0]))))
        estimate = replace(estimate, choice=MaskChoice(2) if is_accepted(yaws[-1]) else None)
    return yaws, plan


def test_two_steps_of_each_drone_cover_the_orbit():
    yaws, plan = run_planner(lambda yaw: True)
    assert yaws == [-90, 90, -180, 180]
    assert (plan.coverage, plan.stop_reasons) == (1, ("", ""))


def test_drone_shortens_rejected_step_and_stays_within_max_yaw():
    yaws, plan = run_planner(lambda yaw: yaw != -90)
    assert [yaw for yaw in yaws if yaw < 0] == [-90, -60, -150, -180]
    assert plan.coverage == 1


def test_drone_without_accepted_view_stops_with_reason():
    yaws, plan = run_planner(lambda yaw: yaw < 0)
    assert [yaw for yaw in yaws if yaw > 0] == [90, 60, 30]
    assert plan.coverage == 0.5
    assert plan.stop_reasons == ("", "no view beyond 0 degrees passed the self-check")


def test_start_discards_state_of_previous_request():
    planner = PaperPlanner()
    run_planner(lambda yaw: False, planner)
    yaws, _ = run_planner(lambda yaw: True, planner)
    assert yaws == [-90, 90, -180, 180]
