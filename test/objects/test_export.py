import numpy as np
import pytest
from helpers import assert_scenes_close, compute_iou, make_selection
from PIL import Image

from sago_ros import Camera, Objects, View, load_scene


@pytest.fixture
def objects(demo):
    """The demo with the object "mug", and without the ball."""
    objects = Objects(demo.scene)
    for name in ("mug", "ball"):
        objects.keep(make_selection(demo.object_names == name), name)
    objects.remove("ball")
    return objects


@pytest.fixture
def export_file(objects, tmp_path):
    def export_and_get_path(file_name, name, **options):
        objects.export(tmp_path / file_name, name, **options)
        return tmp_path / file_name

    return export_and_get_path


def test_ply_holds_the_object_its_complement_or_the_edited_scene(demo, export_file):
    mug = demo.object_names == "mug"
    ball = demo.object_names == "ball"
    for path, expected in [
        (export_file("mug.ply", "mug"), mug),
        (export_file("rest.ply", "mug", rest=True), ~mug & ~ball),
        (export_file("scene.ply", None), ~ball),
    ]:
        assert load_scene(path).table.tobytes() == demo.scene[expected].table.tobytes()


def test_suffix_selects_the_format(demo, export_file):
    mug = demo.object_names == "mug"
    assert_scenes_close(load_scene(export_file("a.spz", "mug")), demo.scene[mug], 0.04)
    assert np.load(export_file("a.npy", "mug")).tolist() == np.flatnonzero(mug).tolist()
    assert np.loadtxt(export_file("a.txt", "mug")).tolist() == np.flatnonzero(mug).tolist()
    assert Image.open(export_file("a.gif", "mug")).n_frames == 36


def test_result_is_exported_without_removed_gaussians(demo, export_file):
    path = export_file("result.npy", make_selection(np.isin(demo.object_names, ["mug", "ball"])))
    assert np.load(path).tolist() == np.flatnonzero(demo.object_names == "mug").tolist()


def test_upright_centers_and_aligns_a_rotated_object(demo, objects, export_file):
    height = np.ptp(demo.scene.means[demo.object_names == "mug", 2])
    objects.rotate("mug", 50, "x")
    y = load_scene(export_file("upright.ply", "mug", upright="-y")).means[:, 1]
    assert (y.min(), y.max()) == pytest.approx((-height / 2, height / 2), abs=2e-3)


def test_mask_excludes_occluded_pixels(demo, objects, export_file):
    bottle = objects.keep(make_selection(demo.object_names == "bottle"), "bottle")
    camera = Camera.from_look_at((-0.3, -0.45, 0.12), (0.17, 0.16, 0.1), (0, 0, 1), 50, 320, 240)
    mask = np.array(Image.open(export_file("a.png", "bottle", camera=camera))) == 255
    full, isolated = objects.renderer.render([View(camera), View(camera, bottle.indices)])
    silhouette = isolated.alpha > 0.5
    assert compute_iou(mask, silhouette & (np.abs(full.depth - isolated.depth) < 0.04)) > 0.88
    assert mask.sum() < 0.75 * silhouette.sum()
