"""A scene without valid Gaussians renders as its background, and segmenting it finds nothing."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import make_random_scene, make_selection
from simulated_gpu import rasterize_with_cpu_renderer

from sago_ros import Camera, Objects, Prompt, Scene, View, make_renderer
from sago_ros.errors import NotFoundError
from sago_ros.geometry.region import ConvexRegion
from sago_ros.planning.overview import find_overview_camera
from sago_ros.render.cuda import CudaRenderer

CAMERA = Camera.from_look_at((0.5, -2.5, 1), (0, 0, 0), (0, 0, 1), width=101, height=70)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(params=["empty", "invalid", "removed"])
def empty_scene(request):
    table = make_random_scene(0 if request.param == "empty" else 5, degree=1).table
    if request.param == "removed":
        return Scene(table, removed=np.ones(len(table), bool))
    table["x"] = np.nan
    return Scene(table)


@pytest.fixture(params=["cpu", "tensors", "cuda"])
def renderer(request, empty_scene, monkeypatch):
    """With "tensors", the CUDA renderer runs on the CPU, with gsplat replaced."""
    if request.param == "tensors":
        monkeypatch.setattr("gsplat.rasterization", rasterize_with_cpu_renderer)
        return CudaRenderer(empty_scene, "cpu")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no CUDA GPU")
    return make_renderer(empty_scene, request.param)


def test_empty_scene_renders_as_background(empty_scene, renderer):
    camera = find_overview_camera(empty_scene, renderer, (40, 30))
    (image,) = renderer.render([View(camera, background=1.0)])
    assert (image.colour == 255).all()
    assert not image.alpha.any()
    assert not len(renderer.lift([View(camera)], [np.ones((1, 30, 40), bool)])[0].indices)
    assert not len(renderer.crop(ConvexRegion.from_cube(np.zeros(3), 9, np.eye(3))))


@pytest.mark.parametrize("method", ["evidence", "paper"])
def test_segmenting_an_empty_scene_finds_nothing(empty_scene, segmenter, method):
    empty_segmenter = copy.copy(segmenter)
    empty_segmenter.objects = Objects(empty_scene)
    empty_segmenter.settings = replace(empty_segmenter.settings, method=method)
    for prompt in (Prompt([(50, 35)]), Prompt(box=(20, 20, 80, 50))):
        with pytest.raises(NotFoundError, match="empty space"):
            empty_segmenter.segment(CAMERA, prompt)
    with pytest.raises(NotFoundError, match="nothing at the point"):
        empty_segmenter.segment_at((0, 0, 0))


def test_removing_everything_renders_and_can_be_undone():
    objects = Objects(make_random_scene())
    (expected,) = objects.renderer.render([View(CAMERA)])
    objects.keep(make_selection(np.ones(len(objects.scene), bool)), "everything")
    objects.remove("everything")
    camera = find_overview_camera(objects.scene, objects.renderer, (40, 30))
    assert not objects.renderer.render([View(camera)])[0].alpha.any()
    objects.undo()
    np.testing.assert_equal(vars(objects.renderer.render([View(CAMERA)])[0]), vars(expected))
