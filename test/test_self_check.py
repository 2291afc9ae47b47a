"""The checks that a GPU must pass, on the CUDA code path with simulated faults."""

from dataclasses import replace

import gsplat
import pytest
from helpers import make_random_scene
from test_cuda_requests import make_tensor_renderer, transfer_checker  # noqa: F401

from sago_ros import Objects, Segmenter, make_renderer, render
from sago_ros.errors import SettingsError
from sago_ros.render.cuda import CudaRenderer
from sago_ros.self_check import check_pipeline
from sago_ros.settings import Settings
from sago_ros.tracking import _create_tracker, make_tracker
from sago_ros.tracking.self_check import check_tracker

pytestmark = pytest.mark.usefixtures("transfer_checker", "cached_trackers")


@pytest.fixture
def simulated_cuda(monkeypatch):
    """Makes `make_renderer` choose the CUDA renderer."""
    monkeypatch.setattr(render, "choose_device", lambda device: device.replace("auto", "cuda"))
    monkeypatch.setattr(render, "_create_cuda_renderer", make_tensor_renderer)
    monkeypatch.setattr(render, "load_kernels", lambda: None)
    render._diagnose_gsplat.cache_clear()
    yield
    render._diagnose_gsplat.cache_clear()


@pytest.mark.usefixtures("simulated_cuda")
@pytest.mark.parametrize(
    ("faulty_mode", "cause"), [(None, ""), ("RGB+ED", "colors differ"), ("RGB", "weights differ")]
)
def test_renderer_that_differs_is_replaced_or_refused(monkeypatch, caplog, faulty_mode, cause):
    original = gsplat.rasterization

    def rasterize(**arguments):
        assert arguments["colors"].shape[-1] in (2, 3, 8)  # counts that gsplat compiles
        if arguments["render_mode"] == faulty_mode:
            arguments["means"] = arguments["means"] + 0.1
        return original(**arguments)

    monkeypatch.setattr(gsplat, "rasterization", rasterize)
    assert make_renderer(make_random_scene()).device == ("cpu" if cause else "cuda")
    assert cause in caplog.text
    if cause:
        with pytest.raises(SettingsError, match=cause):
            make_renderer(make_random_scene(), "cuda")


@pytest.mark.usefixtures("simulated_cuda")
def test_failing_request_moves_rendering_to_the_cpu(monkeypatch, caplog):
    crop = CudaRenderer.crop

    def crop_half(renderer, region):
        gaussians = crop(renderer, region)
        return gaussians[gaussians.indices % 2 == 0]

    monkeypatch.setattr(CudaRenderer, "crop", crop_half)
    assert Segmenter(make_random_scene()).renderer.device == "cpu"
    assert "a test request fails" in caplog.text
    with pytest.raises(SettingsError, match="a test request fails"):
        Segmenter(Objects(make_random_scene(), "cuda"), device="cpu")


def test_tracker_that_ignores_its_input_is_replaced_or_refused(monkeypatch, caplog):
    settings = Settings(resolution=128)
    working = _create_tracker(settings, "cpu")

    class StaleTracker:
        def predict_masks(self, views, images, previous):
            vars(self).setdefault("first", working.predict_masks(views, images, previous))
            return self.first

    trackers = {"cpu": working, "cuda": StaleTracker()}
    monkeypatch.setattr("sago_ros.tracking.choose_device", lambda _: "cuda")
    monkeypatch.setattr("sago_ros.tracking._create_tracker", lambda _, device: trackers[device])
    assert make_tracker(settings) is working
    assert "SAM2 does not work" in caplog.text
    with pytest.raises(SettingsError, match="IoU"):
        make_tracker(replace(settings, device="cuda"))

    # A working tracker passes even at the lowest resolution.
    check_tracker(working, settings.resolution)
    check_pipeline(working, settings.resolution, "cpu")
