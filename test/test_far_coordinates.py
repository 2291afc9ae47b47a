"""A scene in UTM coordinates, where float32 has steps of 0.5 m, gives the usual results."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from helpers import compute_iou, make_random_scene, transform_scene_and_camera
from scipy.spatial.transform import Rotation
from test_cuda_requests import make_tensor_renderer, transfer_checker  # noqa: F401

from sago_ros import Objects, Prompt, Scene, View, load_scene, make_renderer, save_scene
from sago_ros.geometry.camera import make_pose
from sago_ros.planning.overview import find_overview_camera
from sago_ros.scene.coordinates import choose_coordinate_dtype
from sago_ros.scene.demo import (
    DemoObject,
    build_demo,
    compute_wood_colors,
    make_band_texture,
    make_cuboid,
    make_surface_of_revolution,
)
from sago_ros.scene.editing import transform_scene
from sago_ros.scene.patched import patch_scene
from sago_ros.settings import Settings
from sago_ros.sheet import draw_object
from sago_ros.tracking.self_check import warm_up_tracker

OFFSET = np.array([612_345.0, 4_987_654.0, 250.0])
TO_UTM = make_pose(np.eye(3), OFFSET)
CAN_SIZE = 0.1, 0.1, 0.12


@pytest.fixture(scope="module")
def near_demo():
    can = make_surface_of_revolution((0, 0.002), (0.05, 0.002), (0.05, 0.12), (0, 0.12))
    stripes = make_band_texture(lambda x, y, z: z / 0.03, (0.1, 0.3, 0.8), (0.9, 0.9, 0.9))
    table = DemoObject(
        "", make_cuboid(0.8, 0.8, 0.02), compute_wood_colors, (0, 0, -0.02), spacing=0.01
    )
    return build_demo([table, DemoObject("can", [can], stripes, spacing=0.005)])


@pytest.fixture(scope="module")
def far_demo(near_demo):
    scene, camera = transform_scene_and_camera(
        near_demo.scene, near_demo.camera, Rotation.identity(), 1, OFFSET
    )
    return replace(near_demo, scene=scene, camera=camera)


@pytest.fixture(params=["cpu", "tensors"])
def far_segmenter(request, far_demo, segmenter, monkeypatch):
    """Shares the session's models."""
    far_segmenter = copy.copy(segmenter)
    far_segmenter.objects = Objects(far_demo.scene)
    if request.param == "cpu":
        yield far_segmenter
    else:
        monkeypatch.setattr("sago_ros.objects.collection.make_renderer", make_tensor_renderer)
        warm_up_tracker(segmenter._tracker, Settings(method="paper"))  # loading is on the host
        with request.getfixturevalue("transfer_checker"):
            yield far_segmenter


@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
def test_dtype_depends_on_distance_relative_to_point_spacing(unit):
    points = np.random.default_rng(0).normal(size=(10_000, 3))
    points[:100] *= 1e6  # a distant sky
    points[100] = np.nan
    assert choose_coordinate_dtype(unit * (points + 100)) == np.float32
    assert choose_coordinate_dtype(unit * (points + OFFSET)) == np.float64
    assert choose_coordinate_dtype(unit * (1000 * points + OFFSET)) == np.float64  # a city
    assert choose_coordinate_dtype(points[:0]) == np.float32


def test_means_are_float64_only_in_a_far_scene(near_demo, far_demo):
    assert near_demo.scene.means.dtype == near_demo.scene.table.dtype["x"] == np.float32
    np.testing.assert_allclose(far_demo.scene.means - OFFSET, near_demo.scene.means, atol=1e-8)
    np.testing.assert_allclose(far_demo.scene.center - OFFSET, near_demo.scene.center, atol=1e-6)
    np.testing.assert_allclose(far_demo.scene.planes.up, near_demo.scene.planes.up, atol=1e-3)
    assert far_demo.scene.extent == pytest.approx(near_demo.scene.extent)


def test_export_into_a_far_frame_keeps_precision(tmp_path):
    scene = make_random_scene()
    save_scene(transform_scene(scene, TO_UTM), tmp_path / "far.ply")
    saved = load_scene(tmp_path / "far.ply")
    np.testing.assert_allclose(saved.means - OFFSET, scene.means, atol=1e-8)
    assert transform_scene(scene, make_pose(np.eye(3), (9, 9, 9))).table.dtype == scene.table.dtype


def test_one_object_that_is_moved_far_keeps_its_shape(near_demo, far_demo):
    can = np.flatnonzero(near_demo.object_names == "can")
    changes = [(can, transform_scene(near_demo.scene[can], TO_UTM))]
    edited = patch_scene(near_demo.scene, len(near_demo.scene), changes, can[:0])
    (expected,) = make_renderer(near_demo.scene).render([View(near_demo.camera, can)])
    for scene in (edited, Scene(edited.table)):  # the second is decoded again, as from a file
        np.testing.assert_allclose(scene.means[can] - OFFSET, near_demo.scene.means[can], atol=1e-8)
        (image,) = make_renderer(scene).render([View(far_demo.camera)])
        np.testing.assert_allclose(image.alpha, expected.alpha, atol=0.01)


def test_overview_and_contact_sheet_do_not_depend_on_the_offset(near_demo, far_demo):
    def render_outputs(demo):
        renderer = make_renderer(demo.scene)
        can = np.flatnonzero(demo.object_names == "can")
        _, image = draw_object(demo.scene, renderer, can, demo.camera, np.eye(3)[2], 1.0)
        return find_overview_camera(demo.scene, renderer).position, np.array(image, float)

    position, image = render_outputs(far_demo)
    expected_position, expected_image = render_outputs(near_demo)
    np.testing.assert_allclose(position - OFFSET, expected_position, atol=1e-3)
    assert abs(image - expected_image).mean() < 0.05


def test_point_prompt_corrections_and_shape(far_demo, far_segmenter):
    can = far_demo.object_names == "can"
    result = far_segmenter.segment_at(OFFSET + np.array([0, -0.05, 0.06]))
    assert compute_iou(result.mask, can) > 0.97
    expected_centroid = far_demo.scene.means[can].mean(axis=0)
    np.testing.assert_allclose(result.centroid - expected_centroid, 0, atol=0.002)

    shape = far_segmenter.objects.shape(result)
    assert shape.box_size == pytest.approx(CAN_SIZE, abs=0.006)
    assert shape.box_pose[:3, 3] - OFFSET == pytest.approx([0, 0, 0.06], abs=0.003)
    assert np.ptp(shape.hull_vertices, axis=0) == pytest.approx(CAN_SIZE, abs=0.006)
    assert shape.support[:3] == pytest.approx([0, 0, 1], abs=0.01)
    assert shape.support @ np.append(OFFSET, 1) == pytest.approx(0, abs=0.002)

    pixels = far_demo.camera.project(OFFSET + np.array([[0, 0, 0.12]]))[0]
    reduced = far_segmenter.segment(far_demo.camera, Prompt(negative_points=pixels), refines=result)
    assert 0 < reduced.mask.sum() < result.mask.sum()
    restored = far_segmenter.segment(far_demo.camera, Prompt(pixels), refines=reduced)
    assert compute_iou(restored.mask, can) > 0.97


@pytest.mark.parametrize(
    ("far_segmenter", "method", "min_iou"),
    [("cpu", "evidence", 0.97), ("tensors", "paper", 0.85)],
    indirect=["far_segmenter"],
)
def test_box_prompt(far_demo, far_segmenter, method, min_iou):
    far_segmenter.settings = replace(far_segmenter.settings, method=method, resolution=256)
    result = far_segmenter.segment(far_demo.camera, far_demo.make_box_prompt("can"))
    assert compute_iou(result.mask, far_demo.object_names == "can") > min_iou
