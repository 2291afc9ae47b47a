"""The default camera of a scene."""

import pytest
from helpers import transform_scene_and_camera
from scipy.spatial.transform import Rotation

from sago_ros import make_renderer
from sago_ros.planning.overview import find_overview_camera


@pytest.mark.parametrize("seed", range(3))
def test_overview_is_upright_and_contains_objects(demo, seed):
    rotation = Rotation.random(random_state=seed)
    scene, _ = transform_scene_and_camera(demo.scene, demo.camera, rotation, 30.0**seed, 5.0)
    assert scene.planes.up @ rotation.apply([0, 0, 1]) > 0.99
    camera = find_overview_camera(scene, make_renderer(scene, "cpu"))
    pixels, _ = camera.project(scene.means[demo.object_names != ""])
    assert ((pixels > 0) & (pixels < (1280, 720))).all(axis=1).mean() > 0.9
