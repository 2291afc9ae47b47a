"""The default method with SAM2 and the fitted models, on generated scenes."""

from dataclasses import replace
from functools import cache

import hard_cases
import numpy as np
import pytest
from cases import compute_silhouette_iou
from helpers import compute_iou, make_selection

from sago_ros import Camera, Prompt, Scene, Segmenter
from sago_ros.errors import NotFoundError, SettingsError
from sago_ros.scene.demo import (
    DemoObject,
    build_demo,
    compute_wood_colors,
    make_band_texture,
    make_cuboid,
    make_surface_of_revolution,
    make_torus,
)

pytestmark = pytest.mark.usefixtures("cached_trackers")

UP = np.array([0.0, 0, 1])


@cache
def load_generated_scene(scene_name):
    scene, cases = hard_cases.generate_cases(getattr(hard_cases, f"build_{scene_name}"), 0)
    return Segmenter(scene), {case.name: case for case in cases}


def segment_case(name):
    """Return the case "<scene>/<case>", its result, and the result's silhouette IoU."""
    scene_name, case_name = name.split("/")
    segmenter, cases = load_generated_scene(scene_name)
    case = cases[case_name]
    result = segmenter.segment(case.camera, case.prompt)
    iou = compute_silhouette_iou(segmenter.renderer, segmenter.scene, case.truth, result.mask, UP)
    return case, result, iou


@pytest.mark.parametrize(
    "name",
    [
        "wall/carton_click",
        "wall/frame_box",
        "wall/frame_click",
        "shelf/tin_click",
        "shelf/book1_box",
        "shelf/book1_click",  # its sides touch other books
        "flat/notebook_box",
        "flat/coaster_click",
        "stack/cup_click",
        "part/lid_box",
        "part/handle_box",
    ],
)
def test_objects_in_contact_flat_objects_and_parts_are_segmented(name):
    _, _, iou = segment_case(name)
    assert iou > 0.88


def test_click_on_crate_excludes_its_shelf():
    case, result, iou = segment_case("shelf/crate_click")
    assert result.mask[~case.truth].sum() <= 500
    assert iou > 0.95  # requires the faces that touch the boards


def test_result_contains_part_outside_the_image(demo, segmenter):
    x0, y0, x1, y1 = demo.make_box_prompt("ball").box
    camera = replace(demo.camera, width=int(0.35 * x0 + 0.65 * x1))
    result = segmenter.segment(camera, Prompt(box=(x0, y0, camera.width, y1)))
    assert compute_iou(result.mask, demo.object_names == "ball") > 0.95


def test_click_segments_object_that_fills_the_image(demo, segmenter):
    truth = demo.object_names == "ball"
    center = demo.scene.means[truth].mean(axis=0)
    side = np.ptp(demo.scene.means[truth, 0])
    eye = center + side * np.array([0.76, -0.33, 0.43])
    camera = Camera.from_look_at(eye, center, UP, 70, 600, 600)
    result = segmenter.segment(camera, Prompt([(300, 330)]))
    assert compute_iou(result.mask, truth) > 0.95


def test_result_contains_occluded_part(demo, segmenter):
    truth = demo.object_names == "bottle"
    camera = Camera.from_look_at((-0.3, -0.45, 0.12), (0.17, 0.16, 0.1), UP, 50, 640, 480)
    visible_mask = hard_cases.render_visible_mask(demo.scene, truth, camera)
    assert (
        visible_mask.sum()
        < 0.75 * hard_cases.render_visible_mask(demo.scene[truth], truth[truth], camera).sum()
    )
    result = segmenter.segment(camera, hard_cases.make_prompt(visible_mask, "box"))
    assert compute_iou(result.mask, truth) > 0.95


@pytest.fixture(scope="module")
def snowman():
    def make_ball(name, radius, position, color):
        return DemoObject(
            name,
            [make_torus(0, radius, 0, 0.5)],
            make_band_texture(lambda x, y, z: 0 * x, color),
            position,
        )

    return build_demo(
        [
            DemoObject(
                "", make_cuboid(1, 1, 0.02), compute_wood_colors, (0, 0, -0.02), spacing=0.008
            ),
            make_ball("snowman", 0.07, (0, 0, 0.07), (0.2, 0.4, 0.9)),
            make_ball("snowman", 0.05, (0, 0, 0.165), (0.95, 0.9, 0.3)),
            make_ball("neighbor", 0.06, (0.129, 0, 0.06), (0.2, 0.7, 0.3)),
        ]
    )


@pytest.mark.parametrize("click_points", [[(0, -0.07, 0.07)], [(0, -0.05, 0.18), (0, -0.07, 0.07)]])
def test_clicks_select_whole_object_without_its_neighbor(snowman, click_points):
    pixels = snowman.camera.project(np.array(click_points))[0]
    result = Segmenter(snowman.scene).segment(snowman.camera, Prompt(pixels))
    assert compute_iou(result.mask, snowman.object_names == "snowman") > 0.95


def test_several_clicks_on_statue_exclude_its_plinth():
    stone = make_band_texture(
        lambda x, y, z: np.sin(70 * x) * np.sin(70 * z), (0.7,) * 3, (0.65,) * 3
    )
    figure = make_surface_of_revolution(
        (0.05, 0), (0.03, 0.04), (0.035, 0.09), (0.012, 0.12), (0.025, 0.14), (0, 0.16)
    )
    demo = build_demo(
        [
            DemoObject(
                "", make_cuboid(1, 1, 0.02), compute_wood_colors, (0, 0, -0.02), spacing=0.008
            ),
            DemoObject(
                "",
                make_cuboid(0.12, 0.12, 0.1),
                make_band_texture(lambda x, y, z: 0 * x, (0.6, 0.55, 0.55)),
            ),
            DemoObject("statue", [figure], stone, (0, 0, 0.1)),
        ]
    )
    clicks = demo.camera.project(np.array([(0, -0.02, z) for z in (0.115, 0.18, 0.245)]))[0]
    result = Segmenter(demo.scene).segment(demo.camera, Prompt(clicks))
    assert compute_iou(result.mask, demo.object_names == "statue") > 0.8


def test_object_of_few_large_gaussians_is_segmented():
    coarse = DemoObject(
        "ball", [make_torus(0, 0.06, 0.09, 0.5)], lambda p: p * 0 + (1, 0, 0), spacing=0.03
    )
    demo = build_demo(
        [
            DemoObject(
                "", make_cuboid(1, 1, 0.01), compute_wood_colors, (0, 0, -0.01), spacing=0.01
            ),
            coarse,
        ]
    )
    result = Segmenter(demo.scene).segment(demo.camera, demo.make_box_prompt("ball"))
    assert compute_iou(result.mask, demo.object_names == "ball") > 0.85


def add_gaussians(scene, means, scales, opacity=0.95):
    """Return `scene` with gray, axis-aligned Gaussians appended."""
    count = len(means)
    added = Scene.from_arrays(
        means=np.array(means),
        scales=np.tile(scales, (count, 1)),
        wxyz=np.tile([1.0, 0, 0, 0], (count, 1)),
        opacities=np.full(count, opacity),
        harmonics=np.zeros((count, 1, 3)),
    )
    return Scene(np.concatenate([scene.table, added.table]))


def test_result_contains_interior_and_upright_gaussians_centered_in_the_support(demo):
    rng = np.random.default_rng(0)
    can = demo.object_names == "can"
    offsets = rng.uniform(-0.018, 0.018, (120, 2)) + np.array([0.33, 0.05])
    scene = add_gaussians(
        demo.scene, np.column_stack([offsets[:100], rng.uniform(0.02, 0.09, 100)]), [0.003] * 3
    )
    scene = add_gaussians(
        scene, np.column_stack([offsets[100:], rng.uniform(0, 0.01, 20)]), (0.004, 0.004, 0.025)
    )
    mask = Segmenter(scene).segment(demo.camera, demo.make_box_prompt("can")).mask
    assert mask[-120:].all()
    assert compute_iou(mask[:-120], can) > 0.97


@pytest.mark.parametrize("opacity", [0.5, 0.999])
def test_floater_in_front_of_the_camera_is_ignored(demo, opacity):
    center = demo.camera.position + 0.02 * demo.camera.rotation[:, 2]
    scene = add_gaussians(demo.scene, [center] * 3, [0.2] * 3, opacity)
    mask = Segmenter(scene).segment(demo.camera, demo.make_box_prompt("mug")).mask
    assert compute_iou(mask, np.append(demo.object_names == "mug", [False] * 3)) > 0.95


@pytest.mark.parametrize("point", [(0, -0.075, 0), (-0.2, -0.13, 0), (0.3, -0.2, 0), (0.1, 0, 0)])
def test_click_on_table_raises_not_found(demo, segmenter, point):
    pixels = demo.camera.project(np.array([point]))[0]
    with pytest.raises(NotFoundError, match="table"):
        segmenter.segment(demo.camera, Prompt(pixels))


def test_click_on_removed_object_raises_not_found(demo, editable_segmenter):
    editable_segmenter.objects.keep(make_selection(demo.object_names == "ball"), "ball")
    editable_segmenter.objects.remove("ball")
    pixels = demo.camera.project(np.array([(-0.2, -0.05, 0.03)]))[0]
    with pytest.raises(NotFoundError, match="table"):
        editable_segmenter.segment(demo.camera, Prompt(pixels))


def test_max_size_accepts_smaller_objects_and_rejects_larger_ones(demo, segmenter):
    prompt = demo.make_box_prompt("ball")  # 0.12 in diameter
    result = segmenter.segment(demo.camera, prompt, max_size=0.15)
    assert compute_iou(result.mask, demo.object_names == "ball") > 0.95
    with pytest.raises(NotFoundError, match="max_size"):
        segmenter.segment(demo.camera, prompt, max_size=0.01)
    for invalid in (0, -1, np.nan, "1"):
        with pytest.raises(SettingsError, match="max_size"):
            segmenter.segment(demo.camera, prompt, max_size=invalid)
