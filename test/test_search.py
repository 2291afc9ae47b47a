"""The search of a whole scene by text. The demo's true objects stand in for the inventory."""

from itertools import islice

import numpy as np
import pytest
from helpers import make_selection

from sago_ros import Objects, View
from sago_ros.errors import CancelledError, NotFoundError, PromptError
from sago_ros.inventory import InventoryRequest
from sago_ros.pipeline import PipelineComponents
from sago_ros.recorder import RunRecorder
from sago_ros.search import ObjectSearch
from sago_ros.text.object_views import build_known_result

NAMES = ("mug", "ball", "doughnut")


class CountingEmbedder:
    """Counts the images for the real model, and caches its embeddings for the whole module."""

    def __init__(self, tracker):
        self.image_count = 0
        self.embed_text = tracker.embed_text
        self._tracker = tracker
        self._cache = {}

    def embed_images(self, images):
        self.image_count += len(images)
        key = np.array(images).tobytes()
        if key not in self._cache:
            self._cache[key] = self._tracker.embed_images(images)
        return self._cache[key]


class SearchDriver:
    def __init__(self, demo, embedder):
        self.objects = Objects(demo.scene)
        self.embedder = embedder
        self.search = ObjectSearch()
        self.results = {
            name: build_known_result(
                self.objects.renderer,
                RunRecorder(len(demo.scene)),
                make_selection(demo.object_names == name),
                View(demo.camera),
            )
            for name in NAMES
        }
        self.search.add_results(list(self.results.values()), self.make_request())
        embedder.image_count = 0

    def make_request(self, cameras=None):
        planes = self.objects.original.planes
        return InventoryRequest(len(self.objects.scene), planes, None, 384, cameras)

    def find(self, text, on_progress=None, max_count=None):
        components = PipelineComponents(self.objects.renderer, self.embedder, None, None, None)
        matches = self.search.iterate_matches(
            text, components, self.make_request(), self.objects, on_progress
        )
        return list(islice(matches, max_count))


@pytest.fixture(scope="module")
def embedder(segmenter):
    return CountingEmbedder(segmenter._tracker)


@pytest.fixture
def driver(demo, embedder):
    return SearchDriver(demo, embedder)


def test_each_object_comes_first_and_is_embedded_once(driver):
    for name in NAMES:
        best = driver.find(name)[0]
        np.testing.assert_array_equal(best.indices, driver.results[name].indices)
        assert best.confidence == best.text_score > 0.5
    assert driver.embedder.image_count == 2 * len(NAMES)


def test_absent_text_is_an_error(driver):
    with pytest.raises(NotFoundError, match="a bicycle"):
        driver.find("a bicycle")


@pytest.mark.parametrize("text", ["", " \n", None, 3, "x" * 201])
def test_invalid_text_is_rejected(driver, text):
    with pytest.raises(PromptError, match="`text`"):
        driver.find(text)


def test_kept_name_comes_first_and_needs_no_model(driver):
    driver.objects.keep(driver.results["ball"], "mug")
    (first,) = driver.find("mug", max_count=1)
    assert (first.object_name, first.text_score, driver.embedder.image_count) == ("mug", 1, 0)
    np.testing.assert_array_equal(first.indices, driver.results["ball"].indices)
    np.testing.assert_array_equal(driver.find("mug")[1].indices, driver.results["mug"].indices)


def test_matches_follow_edits(driver):
    (before,) = driver.find("mug")
    driver.objects.keep(before, "sample")
    driver.objects.move("sample", (0, -0.1, 0))
    (moved,) = driver.find("mug")
    assert moved.object_name == "sample"
    np.testing.assert_allclose(moved.centroid - before.centroid, (0, -0.1, 0), atol=1e-4)
    driver.objects.remove("sample")
    with pytest.raises(NotFoundError):
        driver.find("mug")
    driver.objects.undo()
    assert driver.find("mug")[0].object_name == "sample"
    assert driver.embedder.image_count == 2 * len(NAMES)


def test_later_results_replace_those_that_they_overlap(demo, driver):
    driver.search.add_results([driver.results["mug"]], driver.make_request([demo.camera]))
    assert len(driver.find("mug")) == 1


def test_cancelled_search_resumes_with_monotonic_progress(driver):
    def cancel_halfway(progress):
        if progress.coverage > 0.5:
            raise CancelledError("Cancelled.")

    with pytest.raises(CancelledError):
        driver.find("mug", cancel_halfway)
    reports = []
    assert driver.find("mug", reports.append)
    assert driver.embedder.image_count == 2 * len(NAMES)
    coverages = [each.coverage for each in reports]
    assert coverages == sorted(coverages)
    assert (reports[-1].stage, coverages[-1]) == ("done", 1)
