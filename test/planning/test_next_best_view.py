"""The default planner, on synthetic estimates."""

import numpy as np

from sago_ros import Camera, Prompt
from sago_ros.geometry.camera import normalize
from sago_ros.interfaces import ObjectEstimate, SegmentationRequest
from sago_ros.planning import make_planner

UP = np.array([0.0, 0, 1])
SPHERE = np.array([normalize(vector) for vector in np.random.default_rng(0).normal(size=(1500, 3))])
NO_POINTS = np.empty((0, 3))


def plan_directions(
    uncertain_points, background_points=NO_POINTS, expected_iou=0.5, confidence=0.5
):
    """Return the direction from a ball to each drone view. The user looks from +x."""
    planner = make_planner("evidence")
    directions = []
    camera = Camera.from_look_at((5, 0, 1), (0, 0, 0), UP)
    planner.start(SegmentationRequest(camera, Prompt([(1, 1)]), "evidence", 256, UP))
    estimate = ObjectEstimate(
        center=np.zeros(3),
        radius=1,
        count=9,
        confidence=confidence,
        points=0.5 * SPHERE,
        uncertain_points=uncertain_points,
        background_points=background_points,
        expected_iou=expected_iou,
    )
    while (plan := planner.plan_views(estimate)).viewpoints:
        directions.append(normalize(plan.viewpoints[0].camera.position))
    assert 0 < plan.coverage <= 1
    return np.array(directions)


def test_first_view_separates_uncertain_points_from_the_silhouette():
    behind = 0.1 * SPHERE + (-0.65, 0, 0)
    below = 0.1 * SPHERE + (0, 0, -0.6)
    assert abs(plan_directions(behind)[0, 0]) < 0.55
    assert plan_directions(below)[0, 2] < 0.2


def test_views_do_not_pass_through_a_wall():
    grid = np.mgrid[-2:2:50j, -2:2:50j].reshape(2, -1).T
    for side in (-1, 1):
        wall = np.insert(grid, 1, 0.6 * side, axis=1)
        assert (side * plan_directions(0.6 * SPHERE, wall)[:, 1] < 0.1).all()


def test_lower_expected_iou_adds_view_from_another_direction():
    assert len(plan_directions(0.6 * SPHERE, expected_iou=1)) == 1
    first, second = plan_directions(0.6 * SPHERE, expected_iou=0.9)
    assert first @ second < 0.7


def test_view_count_depends_on_confidence_and_expected_iou():
    assert len(plan_directions(0.6 * SPHERE, expected_iou=0.9, confidence=1)) == 1
    assert len(plan_directions(0.6 * SPHERE, expected_iou=0.5, confidence=1)) == 3
