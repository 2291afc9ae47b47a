import numpy as np
import pytest
from helpers import make_random_scene

from sago_ros import Scene


def test_stored_values_are_decoded_by_3dgs_conventions():
    table = make_random_scene(1, degree=1).table
    table[["opacity", "scale_1", "rot_0", "rot_1", "rot_2", "rot_3"]] = 0, np.log(2), 0, 3, 0, 4
    table[[f"f_rest_{index}" for index in range(9)]] = tuple(range(9))
    scene = Scene(table)
    assert (scene.opacities[0], scene.scales[0, 1]) == pytest.approx((0.5, 2))
    assert scene.wxyz[0] == pytest.approx([0, 0.6, 0, 0.8])
    assert scene.harmonics[0, 1:].tolist() == [[0, 3, 6], [1, 4, 7], [2, 5, 8]]
