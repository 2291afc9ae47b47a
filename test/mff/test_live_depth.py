"""The scene against simulated depth images of a changed world."""

import numpy as np
import pytest
from helpers import make_selection

from sago_ros import Objects, Prompt, Scene, View
from sago_ros.errors import DepthError, SceneMismatchError
from sago_ros.mff.live_depth import LiveDepth

UP = np.array([0.0, 0, 1])
TRANSLATION_ANGLES = np.radians(np.arange(0, 360, 45))


def simulate_depth(renderer, camera, indices=None, seed=0):
    """Simulate a sensor with half the resolution, 0.5% noise and 15% dropouts."""
    camera = camera.resized(camera.width // 2, camera.height // 2)
    depth = renderer.render([View(camera, indices)])[0].depth
    rng = np.random.default_rng(seed)
    noisy = depth * rng.normal(1, 0.005, depth.shape)
    return np.where(rng.random(depth.shape) < 0.15, np.nan, noisy)


@pytest.fixture(scope="module", params=["mug", "ball", "bottle", "book"])
def target(request, demo):
    """`Objects` with one object, named "target". The book is the carton, flattened to 2 cm."""
    table = demo.scene.table.copy()
    mask = demo.object_names == request.param.replace("book", "carton")
    if request.param == "book":
        table["z"][mask] *= 0.02 / table["z"][mask].max()
    objects = Objects(Scene(table), "cpu")
    objects.keep(make_selection(mask), "target")
    return objects


def check_target(objects, camera, depth):
    indices = objects["target"].indices
    points = objects.scene.means[indices]
    LiveDepth(camera, depth).check_object(objects.renderer, indices, points, UP, near=0)


def simulate_move(objects, camera, offset):
    world = Objects(objects.original, "cpu")
    world.history = objects.history
    world.move("target", offset)
    return simulate_depth(world.renderer, camera)


def test_translation_by_a_fifth_of_the_width_raises_mismatch(target, demo):
    width = target.shape(target["target"]).box_size[0]
    for angle in TRANSLATION_ANGLES:
        offset = width / 5 * np.array([np.cos(angle), np.sin(angle), 0])
        with pytest.raises(SceneMismatchError):
            check_target(target, demo.camera, simulate_move(target, demo.camera, offset))


@pytest.mark.parametrize("bias", [0.98, 1, 1.02])
def test_noise_bias_and_registration_error_are_tolerated(target, demo, bias):
    depth = bias * simulate_depth(target.renderer, demo.camera)
    check_target(target, demo.camera, np.roll(depth, (1, 1), axis=(0, 1)))


def test_depth_that_misses_the_object_raises_depth_error(demo, segmenter):
    depth = simulate_depth(segmenter.renderer, demo.camera)
    prompt = demo.make_box_prompt("mug")
    with pytest.raises(DepthError, match="no measured pixel"):
        segmenter.segment(demo.camera, prompt, depth=depth * 0)
    depth[:, round(np.mean(prompt.box[::2]) / 2) :] = 0
    with pytest.raises(DepthError, match=r"measures [3-6]\d% of the object"):
        segmenter.segment(demo.camera, prompt, depth=depth)


def test_segment_checks_scene_against_depth(demo, segmenter, mug):
    def segment_with_depth(prompt, indices=None, offset=0, refines=None):
        depth = simulate_depth(segmenter.renderer, demo.camera, indices) + offset
        return segmenter.segment(demo.camera, prompt, depth=depth, refines=refines)

    prompt = demo.make_box_prompt("mug")
    without_mug = np.flatnonzero(demo.object_names != "mug")
    assert (
        segment_with_depth(prompt, np.flatnonzero(demo.object_names != "can")).mask == mug.mask
    ).all()
    with pytest.raises(SceneMismatchError, match="is gone"):
        segment_with_depth(prompt, without_mug)
    with pytest.raises(SceneMismatchError, match="is gone"):
        segment_with_depth(Prompt(negative_points=[(253, 327)]), without_mug, refines=mug)
    with pytest.raises(SceneMismatchError, match="something new"):
        segment_with_depth(Prompt([(460, 500)]), offset=-0.1)
