import numpy as np
import pytest
from scipy import sparse

from sago_ros import Box, Scene, View, make_renderer
from sago_ros.geometry.camera import make_pose
from sago_ros.inventory.view_planning import plan_cameras, select_covering_rows
from sago_ros.scene.editing import transform_scene


def test_selection_skips_rows_that_add_nothing():
    coverages = np.array([(1, 1, 0, 0), (2, 2, 1, 0), (0, 0, 0, 2), (2, 1, 1, 0), (0, 0, 0, 0.0)])
    assert select_covering_rows(sparse.csr_array(coverages)) == [1, 2]
    assert select_covering_rows(sparse.csr_array((3, 4))) == []


def test_few_cameras_show_the_object_in_a_region_whole(demo):
    renderer = make_renderer(demo.scene)
    cameras = plan_cameras(
        renderer=renderer,
        scene_sample=renderer.gather(demo.scene.sample_indices(2000)),
        up=np.array([0, 0, 1.0]),
        region=Box.from_corners((-0.3, -0.15, 0.005), (-0.1, 0.05, 0.15)),
        on_probe=lambda fraction: None,
    )
    indices = np.flatnonzero(demo.object_names == "ball")
    images = renderer.render([View(camera, marked_indices=indices) for camera in cameras])
    masks = [image.marked_mask for image in images]
    assert 1 <= len(cameras) <= 8
    assert any(mask.mean() > 0.02 and mask[1:-1, 1:-1].sum() == mask.sum() for mask in masks)


@pytest.mark.parametrize("has_contents", [False, True])
def test_views_are_inside_a_shell_only_if_it_hides_contents(demo, has_contents):
    ball = demo.scene[demo.object_names == "ball"]
    center = ball.means.mean(axis=0)
    tables = [transform_scene(ball, make_pose(20 * np.eye(3), -20 * center)).table]
    if has_contents:
        for offset in 0.55 * np.vstack([np.eye(3), -np.eye(3)]):
            tables.append(
                transform_scene(ball, make_pose(3 * np.eye(3), offset - 3 * center)).table[::3]
            )
    scene = Scene(np.concatenate(tables))
    renderer = make_renderer(scene)
    sample = renderer.gather(scene.sample_indices(2000))
    cameras = plan_cameras(renderer, sample, np.array([0, 0, 1.0]), None, lambda fraction: None)
    radius = np.linalg.norm(scene.means, axis=1).max()
    distances = np.array([np.linalg.norm(camera.position) for camera in cameras])
    assert (distances < radius).all() == has_contents
