"""`sago segment-scene`, `sago segment --text` without a camera, and the commands for assets."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import trimesh
from helpers import compute_iou, make_selection
from PIL import Image

from sago_ros import Objects, Segmenter, load_scene
from sago_ros.objects.overview import get_object_color

pytestmark = pytest.mark.usefixtures("cached_trackers")


@pytest.fixture
def objects(sago, demo, demo_files):
    """Those of a.ply in the command's directory: the demo scene, with its ball kept."""
    objects = Objects.open(shutil.copy(demo_files[0], "a.ply"))
    objects.keep(make_selection(demo.object_names == "ball"), "ball")
    objects.save()
    return objects


def test_segment_scene_writes_its_files_and_keeps_the_new_objects(
    sago, demo, demo_files, objects, monkeypatch
):
    def segment_two_objects(segmenter, cameras, region):
        """It replaces the inventory, which is slow and has tests of its own."""
        assert region.size.tolist() == [2, 2, 1]
        (camera,) = cameras
        return [segmenter.segment(camera, demo.make_box_prompt(name)) for name in ("ball", "mug")]

    monkeypatch.setattr(Segmenter, "segment_scene", segment_two_objects)
    command = "segment-scene", "a.ply", "--camera", demo_files[1], "--region", -1, -1, 0, 1, 1, 1
    Path("out").mkdir()
    for name in ("object_099.ply", "object_mine.ply"):
        Path("out", name).write_text("existing")
    assert "object_099.ply already exists" in sago(*command, "-o", "out")[2]

    code, stdout, stderr = sago(*command, "-o", "out", "--keep", "item", "--overwrite", "--json")
    assert code == 0, stderr
    entries = json.loads(Path("out/objects.json").read_text())
    assert entries == json.loads(stdout)["objects"]
    other_names = ["labels.ply", "object_mine.ply", "objects.json", "overview.png"]
    assert sorted(os.listdir("out")) == sorted(other_names + [each["file"] for each in entries])
    labels = load_scene("out/labels.ply").table["label"]
    overview = np.array(Image.open("out/overview.png"))
    for entry in entries:
        expected = demo.scene.table[labels == entry["label"]]
        assert load_scene(f"out/{entry['file']}").table.tobytes() == expected.tobytes()
        assert (overview == get_object_color(entry["label"] - 1)).all(axis=2).any()

    def find_entry(name):
        mask = demo.object_names == name
        return next(each for each in entries if compute_iou(labels == each["label"], mask) > 0.8)

    assert "name" not in find_entry("ball")
    objects.reload()
    assert len(objects[find_entry("mug")["name"]].indices) >= find_entry("mug")["gaussians"]
    objects.undo()
    assert list(objects) == ["ball"]


@pytest.mark.parametrize(
    ("arguments", "expected_code", "message"),
    [
        (["segment-scene", "--region", 1, 1, 1, 0, 0, 0], 1, "x0 < x1"),
        (["segment-scene", "--image", "a.jpg"], 2, "exactly one --camera"),
        (["segment-scene", "--keep", " "], 1, "A name must be"),
        (["segment"], 2, "--text alone"),
        (["segment", "--text", "mug", "--point", 1, 1], 2, "--text alone"),
        (["segment", "--text", "mug", "--at", 0, 0, 0], 2, "--text alone"),
        (["segment", "--text", "ball", "--max-size", 0], 1, "must be positive"),
        (["export", "out.ply", "--trim"], 1, "for one object"),
        (["export-model", "out.fbx", "--object", "ball"], 1, "suffix"),
        (["export-model", "out.xml", "--object", "ball", "--scale", -1], 1, "`scale`"),
    ],
)
def test_invalid_arguments_write_nothing(sago, objects, arguments, expected_code, message):
    code, _, stderr = sago(arguments[0], "a.ply", *arguments[1:])
    assert (code, sorted(os.listdir())) == (expected_code, ["a.ply", "a.ply.sago"])
    assert message in stderr


def test_text_without_a_camera_searches_the_scene(sago, objects):
    code, stdout, stderr = sago("segment", "a.ply", "--text", "Ball", "--json")
    assert code == 0, stderr
    assert json.loads(stdout)["text_score"] == 1
    assert len(load_scene("segmented/object.ply")) == len(objects["ball"].indices)


def test_model_does_not_depend_on_the_pose(sago, objects):
    diameter = objects.shape(objects["ball"]).box_size[0]
    assert sago("objects", "rotate", "a.ply", "ball", "--by", 70, "--axis", "x")[0] == 0
    assert sago("export-model", "a.ply", "ball.obj", "--object", "ball", "--scale", 2)[0] == 0
    expected_bounds = diameter * np.array([(-1, -1, 0), (1, 1, 2)])
    np.testing.assert_allclose(
        trimesh.load("ball.obj").bounds, expected_bounds, atol=0.15 * diameter
    )
    assert sago("export", "a.ply", "ball.ply", "--object", "ball", "--trim")[0] == 0
    assert len(load_scene("ball.ply")) == pytest.approx(len(objects["ball"].indices), rel=0.5)


@pytest.mark.parametrize("arguments", [["remove"], ["move", "--by", 0, 0, 1]])
def test_fill_option_closes_the_hole(sago, arguments):
    objects = Objects.open(shutil.copy(Path(__file__).parents[1] / "stored/version3.ply", "a.ply"))
    objects.keep(make_selection(objects.scene.means[:, 2] > 0.0005), "block")
    objects.save()
    assert sago("objects", arguments[0], "a.ply", "block", *arguments[1:], "--fill")[0] == 0
    objects.reload()
    assert len(objects.filled_indices)
