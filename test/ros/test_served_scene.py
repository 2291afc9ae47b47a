"""Which file holds the objects of a served scene."""

import shutil

import numpy as np
import pytest
from helpers import make_random_scene, make_selection

from sago_ros import load_scene, save_scene
from sago_ros.nodes.served_scene import ServedScene


@pytest.mark.parametrize("output_name", ["output", "."])
def test_objects_follow_a_renamed_scene_file(tmp_path, output_name):
    def serve(name):
        return ServedScene(load_scene(tmp_path / name), "cpu", None, tmp_path / output_name)

    save_scene(make_random_scene(), tmp_path / "a.ply")
    first = serve("a.ply")
    first.edit_and_save(lambda: first.objects.keep(make_selection(np.arange(300) < 50), "mug"))
    shutil.move(tmp_path / "a.ply", tmp_path / "b.ply")
    second = serve("b.ply")
    second.edit_and_save(lambda: second.objects.rename("mug", "cup"))
    shutil.move(tmp_path / "b.ply", tmp_path / "a.ply")
    assert list(serve("a.ply").objects) == ["cup"]

    save_scene(make_random_scene(seed=1), tmp_path / "c.ply")
    assert list(serve("c.ply").objects) == []
