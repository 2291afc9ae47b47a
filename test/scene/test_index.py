"""Queries through the spatial index read fewer Gaussians, and give the results of a full scan."""

import numpy as np
import pytest
from helpers import find_indices_inside, make_random_scene
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from sago_ros import Camera, Scene, View, make_renderer
from sago_ros.geometry.region import ConvexRegion

SEEDS = st.integers(0, 2**32 - 1)
_DENSE_SCENE = make_random_scene(30_000)
SCENE = Scene.from_arrays(
    _DENSE_SCENE.means * 20,
    _DENSE_SCENE.scales,
    _DENSE_SCENE.wxyz,
    _DENSE_SCENE.opacities,
    _DENSE_SCENE.harmonics,
)


@pytest.fixture(scope="module")
def renderer():
    return make_renderer(SCENE, "cpu")


@given(SEEDS)
def test_region_query_equals_full_scan(seed):
    rng = np.random.default_rng(seed)
    axes = Rotation.random(random_state=seed).as_matrix()
    region = ConvexRegion.from_cube(rng.uniform(-20, 20, 3), rng.uniform(0.1, 8), axes)
    expected = find_indices_inside(region, SCENE.means)
    assert SCENE.find_indices_in(region).tolist() == expected.tolist()


def test_small_region_has_few_candidates():
    cubes = (ConvexRegion.from_cube(center, 1, np.eye(3)) for center in SCENE.means[:50])
    assert np.mean([len(SCENE.index.find_candidates(cube)) for cube in cubes]) < len(SCENE) / 5


@given(SEEDS)
def test_culled_image_equals_image_of_all_indices(renderer, seed):
    rng = np.random.default_rng(seed)
    eye, target = rng.uniform(-20, 20, (2, 3))
    camera = Camera.from_look_at(eye, target, (0, 0, 1), rng.uniform(5, 140), 48, 32)
    camera = camera.zoomed(rng.uniform(0, 48, 2), 20, 40)
    culled, expected = renderer.render([View(camera), View(camera, np.arange(len(SCENE)))])
    assert (culled.colour == expected.colour).all()


def test_render_cache_is_unaffected_by_mutated_arrays(renderer):
    indices = np.arange(15_000)
    view = View(Camera.from_look_at((0, -30, 0), (0, 0, 0), (0, 0, 1), 60, 64, 64), indices)
    (first,) = renderer.render([view])
    expected = first.colour.copy()
    first.colour[:] = 0
    assert (renderer.render([view])[0].colour == expected).all()
    indices += 15_000
    assert (renderer.render([view])[0].colour != expected).any()
