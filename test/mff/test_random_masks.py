"""With random masks and prompts, a request ends in a valid result or in `NotFoundError`."""

import numpy as np
import pytest
from scipy import ndimage

from sago_ros import Camera, Prompt, make_renderer
from sago_ros.errors import NotFoundError
from sago_ros.interfaces import (
    CANDIDATE_COUNT,
    GaussianSelection,
    MaskPrediction,
    SegmentationRequest,
)
from sago_ros.mff import RemovalFilter, make_filter
from sago_ros.objects.measure import measure_shape
from sago_ros.pipeline import PipelineComponents, SegmentationPipeline
from sago_ros.planning import make_planner
from sago_ros.recorder import RunRecorder

UP = np.array([0.0, 0, 1])
RESOLUTION = 128
MIN_RESULT_FRACTION = 0.2


class RandomMaskTracker:
    """Predicts discs of random size, alone or intersected with noise or a color threshold."""

    def __init__(self, rng):
        self.rng = rng

    def predict_masks(self, views, images, previous):
        mask_count = CANDIDATE_COUNT * len(views[0].prompts)
        masks = [self.sample_mask(images[0]) for _ in range(mask_count)]
        return [MaskPrediction(np.array(masks), self.rng.random(mask_count))]

    def sample_mask(self, image):
        rng = self.rng
        side = len(image)
        center = rng.normal(side / 2, 8, 2)
        disc = np.hypot(*(np.indices((side, side)).T - center).T) < 10 ** rng.uniform(-0.5, 2)
        noise = ndimage.gaussian_filter(rng.normal(size=disc.shape), rng.uniform(0, 9))
        is_similar = np.abs(image - image[side // 2, side // 2].astype(int)).max(axis=2) < 40
        return disc & [True, is_similar, noise > 0][rng.integers(3)]


def run_random_requests(renderer, demo, seed):
    """Return whether a prompt, an addition and a removal each gave a result, which is checked."""
    rng = np.random.default_rng(seed)
    scene = demo.scene
    target = scene.means[rng.choice(np.flatnonzero(demo.object_names != ""))]
    eye = target + rng.normal(size=3) * scene.extent * 10 ** rng.uniform(-1.7, 0.5)
    camera = Camera.from_look_at(eye, target, UP, 60, 320, 240)
    spread = 10 ** rng.uniform(0, 2)
    points = (rng.uniform(-spread, spread, (3, 2)) + np.array([160, 120])).tolist()
    box = (*np.min(points, axis=0) - 1, *np.max(points, axis=0) + 1)
    first_prompt = [
        Prompt(points[:1]),
        Prompt(points),
        Prompt(box=box),
        Prompt(points[:1], negative_points=points[1:]),
    ][rng.integers(4)]
    tracker = RandomMaskTracker(rng)
    has_result = []
    nearby = np.flatnonzero(np.linalg.norm(scene.means - target, axis=1) < 0.05)
    previous = GaussianSelection(nearby, nearby, UP)  # used if the first prompt finds nothing
    for prompt in (first_prompt, Prompt(points[1:2]), Prompt(negative_points=points[:1])):
        refines = None if prompt is first_prompt else previous
        request = SegmentationRequest(
            camera, prompt.validate_for(camera), "evidence", RESOLUTION, UP, refines
        )
        components = PipelineComponents(
            renderer=renderer,
            tracker=tracker,
            planner=make_planner("evidence"),
            filter=make_filter(request, renderer),
            removal_filter=RemovalFilter(renderer),
        )
        try:
            result = SegmentationPipeline(components, RunRecorder(len(scene))).run(request)
        except NotFoundError:
            result = None
        has_result.append(result is not None)
        if result is not None:
            check_result(result, request, scene)
            previous = GaussianSelection(result.indices, result.prompted_indices, UP)
    return has_result


def check_result(result, request, scene):
    assert result.mask.any()
    assert 0 <= result.confidence <= 1
    expected_centroid = scene.means[result.mask].mean(axis=0, dtype=float)
    np.testing.assert_allclose(result.centroid, expected_centroid, atol=1e-6)
    assert np.isfinite(measure_shape(scene, result.indices, UP).box_pose).all()
    if request.is_removal:
        assert np.isin(result.indices, request.refines.indices).all()
    elif request.refines is not None:
        assert result.mask[request.refines.indices].all()


def check_random_requests(renderer, demo, seeds):
    """A pipeline that rejected every request of one type would leave its results unchecked."""
    result_fractions = np.mean(
        [run_random_requests(renderer, demo, seed) for seed in seeds], axis=0
    )
    assert (result_fractions >= MIN_RESULT_FRACTION).all(), result_fractions


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_random_masks_give_valid_result_or_not_found(demo):
    check_random_requests(make_renderer(demo.scene, "cpu"), demo, range(16))
