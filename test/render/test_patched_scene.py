"""An edited scene and its renderers, against a scene that is built from the edited table."""

import gc
import weakref

import numpy as np
import pytest
import torch
from helpers import make_random_scene
from scipy.spatial.transform import Rotation
from simulated_gpu import rasterize_with_cpu_renderer

from sago_ros import Camera, Scene, View, make_renderer
from sago_ros.geometry.camera import make_pose
from sago_ros.geometry.region import ConvexRegion
from sago_ros.render import device_columns
from sago_ros.render.cuda import CudaRenderer
from sago_ros.scene.editing import transform_scene
from sago_ros.scene.patched import DECODED_COLUMNS, patch_scene

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CAMERA = Camera.from_look_at((0.5, -2.5, 1), (0, 0, 0), (0, 0, 1), 60, 70, 50)
REGION = ConvexRegion.from_cube(np.array([0.2, 0, 0]), 0.7, np.eye(3))
WHOLE_SCENE_PROPERTIES = {*DECODED_COLUMNS, "table", "valid", "removed", "index"}


@pytest.fixture(params=["cpu", "tensors"])
def create_renderer(request, monkeypatch):
    if request.param == "cpu":
        return lambda scene: make_renderer(scene, "cpu")
    if DEVICE == "cpu":
        monkeypatch.setattr("gsplat.rasterization", rasterize_with_cpu_renderer)
    monkeypatch.setattr(device_columns, "UPLOAD_ROW_COUNT", 100)
    return lambda scene: CudaRenderer(scene, DEVICE)


def make_original():
    scene = make_random_scene(700, degree=1)
    scene.table["x"][::97] = np.nan
    return scene


def edit_randomly(original, rng):
    """Return a patched scene with moves, copies and removals, and the equivalent plain scene."""
    size = len(original) + rng.choice([0, 30, 400])
    table = np.zeros(size, original.row_dtype)
    table[: len(original)] = original.table
    is_removed = rng.random(size) < rng.choice([0, 0.2])
    is_present = np.arange(size) < len(original)
    if original.removed is not None:
        is_removed[: len(original)] |= original.removed
    labels = rng.integers(8, size=size)
    changes = []
    for label in range(rng.integers(4)):
        indices = np.flatnonzero(labels == label)
        rotation = Rotation.random(random_state=rng).as_matrix()
        similarity = make_pose(rng.uniform(0.5, 1.5) * rotation, rng.normal(0, 0.3, 3))
        changed = transform_scene(Scene(original.table[indices % len(original)]), similarity)
        changes.append((indices, changed))
        table[indices] = changed.table
        is_present[indices] = True
    is_removed |= ~is_present
    removed = rng.permutation(np.flatnonzero(is_removed))
    return patch_scene(original, size, changes, removed), Scene(table, removed=is_removed)


def compute_outputs(renderer, size):
    """Return the arrays of each of the renderer's methods."""
    subset = np.arange(size)[::-3]
    views = [View(CAMERA), View(CAMERA, subset), View(CAMERA, marked_indices=np.sort(subset))]
    masks = np.random.default_rng(0).random((2, CAMERA.height, CAMERA.width)) < 0.5
    results = [
        renderer.crop(REGION),
        renderer.gather(subset),
        *renderer.render(views),
        *renderer.lift(views[:2], [masks, masks]),
    ]
    return [array for result in results for array in vars(result).values()]


@pytest.mark.parametrize("seed", range(12))
def test_patched_scene_equals_plain_scene(seed):
    rng = np.random.default_rng(seed)
    original = make_original()
    if seed % 3 == 0:
        original, _ = edit_randomly(original, rng)
    patched, plain = edit_randomly(original, rng)
    indices = rng.integers(len(plain), size=200)
    names = *DECODED_COLUMNS, "valid"
    is_valid = plain.valid[indices]  # the decoded values of an undone copy are arbitrary

    for name in names:
        rows = patched.gather_column(name, indices)
        np.testing.assert_array_equal(rows[is_valid], getattr(plain, name)[indices][is_valid])
    assert patched[indices].table.tobytes() == plain[indices].table.tobytes()
    np.testing.assert_array_equal(patched.invalid_indices, np.flatnonzero(~plain.valid))
    np.testing.assert_array_equal(patched.find_indices_in(REGION), plain.find_indices_in(REGION))
    nearby_indices = patched.find_indices_near(REGION)
    assert plain.valid[nearby_indices].all()
    assert set(plain.find_indices_in(REGION)) <= set(nearby_indices)
    expected_sample = np.random.default_rng(0).choice(np.flatnonzero(plain.valid), 50, False)
    np.testing.assert_array_equal(patched.sample_indices(50), np.sort(expected_sample))
    assert WHOLE_SCENE_PROPERTIES.isdisjoint(vars(patched))

    for name in names:
        expected = getattr(plain, name)[plain.valid]
        np.testing.assert_array_equal(getattr(patched, name)[patched.valid], expected)
    assert patched.digest == plain.digest
    assert patched.without_removed().digest == plain.without_removed().digest
    for selection in (slice(5, None, 2), plain.valid, np.array([-1, 0]), indices[:0]):
        assert patched[selection].digest == plain[selection].digest
        np.testing.assert_array_equal(patched[selection].removed, plain[selection].removed)


def test_interleaved_renderers_of_edits_equal_those_of_plain_scenes(create_renderer):
    rng = np.random.default_rng(0)
    original = make_original()
    pairs = [(original, make_original()), *(edit_randomly(original, rng) for _ in range(8))]
    renderers = [create_renderer(scene) for scene, _ in pairs]
    expected = [compute_outputs(create_renderer(plain), len(plain)) for _, plain in pairs]
    for index in [*range(len(pairs)), *rng.permutation(len(pairs))]:
        scene, _ = pairs[index]
        outputs = compute_outputs(renderers[index], len(scene))
        for output, expected_output in zip(outputs, expected[index], strict=True):
            np.testing.assert_array_equal(output, expected_output, strict=True)
        assert scene is original or WHOLE_SCENE_PROPERTIES.isdisjoint(vars(scene))


def test_distant_move_widens_coordinates_only_in_its_scene(create_renderer):
    original = make_random_scene()
    renderer = create_renderer(original)
    indices = np.arange(50)
    moved = transform_scene(original[indices], make_pose(np.eye(3), (5e6, 0, 0)))
    patched = patch_scene(original, len(original), [(indices, moved)], indices[:0])
    means = create_renderer(patched).gather(np.arange(100)).means
    expected = np.vstack([moved.means, original.means[50:100]])
    assert expected.dtype == np.float64
    np.testing.assert_array_equal(means, expected, strict=True)
    np.testing.assert_array_equal(renderer.gather(indices).means, original.means[:50], strict=True)


def test_shared_renderer_data_does_not_keep_a_scene_alive(create_renderer):
    original = make_original()
    patched, _ = edit_randomly(original, np.random.default_rng(1))
    create_renderer(patched).crop(REGION)
    references = weakref.ref(original), weakref.ref(patched.patch)
    del original, patched
    gc.collect()
    assert [reference() for reference in references] == [None, None]
