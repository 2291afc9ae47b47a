import copy
import logging
import os
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

from sago_ros import Objects, Segmenter, save_camera, save_scene
from sago_ros.cli import main
from sago_ros.scene.demo import build_demo
from sago_ros.tracking import make_tracker

os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
settings.load_profile("seeded")

make_cached_tracker = cache(make_tracker)


def get_cached_tracker(tracker_settings):
    """A tracker does not depend on the method."""
    return make_cached_tracker(replace(tracker_settings, method="evidence"))


@pytest.fixture
def cached_trackers(monkeypatch):
    """Makes each new `Segmenter` reuse the models that the session has already loaded."""
    monkeypatch.setattr("sago_ros.segmenter.make_tracker", get_cached_tracker)


@pytest.fixture(scope="session")
def shared_directory():
    """The directory next to the checkout that holds public captures and the benchmark."""
    directory = Path(__file__).parents[2] / "shared"
    if not (directory / "data").is_dir():
        pytest.skip("../shared, with its public captures and benchmark, is absent")
    return directory


@pytest.fixture(scope="session")
def demo():
    return build_demo()


@pytest.fixture(scope="session")
def demo_files(demo, tmp_path_factory):
    """The paths of the demo's scene and camera."""
    directory = tmp_path_factory.mktemp("demo")
    save_scene(demo.scene, directory / "table top.ply")
    save_camera(demo.camera, directory / "camera.json")
    return directory / "table top.ply", directory / "camera.json"


@pytest.fixture(scope="session")
def segmenter(demo):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sago_ros.segmenter.make_tracker", get_cached_tracker)
        return Segmenter(demo.scene)


@pytest.fixture(scope="session")
def mug(demo, segmenter):
    """The result of a box prompt around the demo's mug."""
    return segmenter.segment(demo.camera, demo.make_box_prompt("mug"))


@pytest.fixture
def editable_segmenter(demo, segmenter):
    """A segmenter with its own `Objects`, which shares the session's models."""
    duplicate = copy.copy(segmenter)
    duplicate.objects = Objects(demo.scene)
    return duplicate


@pytest.fixture
def sago(capsys, tmp_path, monkeypatch):
    """Runs the command in an empty directory, and returns its exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    logger = logging.getLogger("sago_ros")
    for name in ("handlers", "propagate", "level"):  # restored afterwards, since `main` sets them
        monkeypatch.setattr(logger, name, getattr(logger, name))

    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return exit_info.value.code, *capsys.readouterr()

    return run_command
