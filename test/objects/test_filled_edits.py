"""Edits with `fill`. The quality of a fill is tested with `assets`."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import make_selection

from sago_ros import Camera, Objects, Scene, View, load_scene
from sago_ros.errors import ObjectError, OutputError
from sago_ros.scene.demo import (
    DemoObject,
    build_demo,
    compute_wood_colors,
    make_band_texture,
    make_cuboid,
)

CAMERA = Camera.from_look_at((0, 0, 0.5), (0, 0, 0), (0, 1, 0), 8, 16, 16)  # sees only the hole


def build_table_with_hole():
    """Return a scene of degree 1 whose table is absent under a block, and each Gaussian's name."""
    paint = make_band_texture(lambda x, y, z: 0 * x, (1, 0, 0))
    top = make_cuboid(0.5, 0.5, 0.01)[5:]
    demo = build_demo(
        [
            DemoObject("table", top, compute_wood_colors, (0, 0, -0.01), spacing=0.012),
            DemoObject("block", make_cuboid(0.1, 0.1, 0.1), paint, (0, 0, 0), spacing=0.01),
        ]
    )
    is_hole = (np.abs(demo.scene.means[:, :2]) < 0.05).all(axis=1) & (demo.object_names != "block")
    scene = demo.scene[~is_hole]
    harmonics = np.pad(scene.harmonics, [(0, 0), (0, 3), (0, 0)])
    scene = Scene.from_arrays(scene.means, scene.scales, scene.wxyz, scene.opacities, harmonics)
    return scene, demo.object_names[~is_hole]


@pytest.fixture(scope="module")
def table():
    return build_table_with_hole()


@pytest.fixture
def objects(table):
    scene, names = table
    objects = Objects(scene)
    objects.keep(make_selection(names == "block"), "block")
    return objects


def measure_hole_opacity(objects):
    return objects.renderer.render([View(CAMERA)])[0].alpha.mean()


def test_fill_is_marked_stored_and_undone_with_its_edit(objects, tmp_path):
    assert objects["block"].support == pytest.approx([0, 0, 1, 0], abs=0.02)
    objects.remove("block", fill=True)
    filled = objects.filled_indices
    assert filled.tolist() == list(range(len(objects.original), len(objects.scene)))
    assert measure_hole_opacity(objects) > 0.9

    reopened = Objects(objects.original)
    reopened.load(objects.save(tmp_path / "objects.sago"))
    assert reopened.scene.filled_indices.tolist() == filled.tolist()
    assert reopened.scene.table.tobytes() == objects.scene.table.tobytes()
    assert reopened.undo() == "remove block"
    assert not len(reopened.filled_indices)
    assert np.flatnonzero(reopened.scene.valid).tolist() == list(range(len(objects.original)))

    objects.export(tmp_path / "scene.ply")
    exported = load_scene(tmp_path / "scene.ply")
    assert (exported.means[exported.filled_indices] == objects.scene.means[filled]).all()


def test_later_edit_fills_the_hole_at_the_captured_position_once(objects):
    objects.move("block", (0.15, 0, 0))
    objects.duplicate("block", "copy", (0, 0.15, 0))
    objects.remove("copy", fill=True)
    assert measure_hole_opacity(objects) < 0.3
    objects.move("block", (0, -0.15, 0), fill=True)
    assert measure_hole_opacity(objects) > 0.9
    size = len(objects.scene)
    objects.remove("block", fill=True)
    assert len(objects.scene) == size


def test_fill_moves_with_a_kept_table_and_is_no_part_of_its_shape(objects, table):
    objects.keep(make_selection(table[1] == "table"), "table")
    objects.remove("block", fill=True)
    filled = objects.filled_indices
    assert measure_hole_opacity(objects) > 0.9
    assert np.isin(filled, objects["table"].indices).all()
    surface_points = objects.shape(objects["table"]).surface_points
    assert np.abs(surface_points[:, :2]).max(axis=1).min() > 0.04
    with pytest.raises(ObjectError, match="never observed"):
        objects.keep(replace(objects["table"], indices=filled), "patch", take_overlaps=True)
    objects.duplicate("table", offset=(0, 0, -1))
    assert len(objects.filled_indices) == 2 * len(filled)
    objects.remove("table 2")
    objects.move("table", (2, 0, 0))
    assert measure_hole_opacity(objects) < 0.1


def test_lifted_object_has_its_box_and_no_support(objects):
    box_size = objects.shape(objects["block"]).box_size
    objects.move("block", (0, 0, 0.2))
    shape = objects.shape(objects["block"])
    assert shape.support is None
    assert shape.box_size == pytest.approx(box_size, rel=0.03)


@pytest.mark.parametrize("options", [{}, {"name": "block", "rest": True}])
def test_only_one_object_can_be_trimmed(objects, tmp_path, options):
    with pytest.raises(OutputError, match="`trim` is for one object"):
        objects.export(tmp_path / "out.ply", trim=True, **options)
