"""Finding the points that a surface encloses."""

import numpy as np

from sago_ros.geometry.enclosure import find_enclosed_points


def test_dome_encloses_points_and_bowl_does_not():
    directions = np.random.default_rng(0).normal(size=(20_000, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    dome = directions[directions[:, 2] > 0]
    flip = np.array([1, 1, -1])
    points = np.array([(0, 0, 0.5), (0.5, 0, 0.1), (0.8, 0.8, 0.5), (0, 0, -0.05)])
    assert find_enclosed_points(dome, points).tolist() == [True, True, False, False]
    assert not find_enclosed_points(dome * flip, points * flip).any()
