"""Whole requests with the CUDA renderer, against the same requests on the CPU."""

import copy

import hard_cases
import numpy as np
import pytest
import torch
from cases import compute_silhouette_iou
from helpers import compute_iou
from simulated_gpu import DeviceTransferChecker, rasterize_with_cpu_renderer

from sago_ros import Objects, Prompt, Segmenter, View, make_renderer
from sago_ros.render.cuda import CudaRenderer

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def make_tensor_renderer(scene, *_):
    """A replacement for `make_renderer`. Without a GPU, the tensors are on the CPU."""
    return CudaRenderer(scene, DEVICE)


@pytest.fixture
def transfer_checker(monkeypatch):
    """A `DeviceTransferChecker`. Without a GPU, gsplat is replaced too."""
    if DEVICE == "cpu":
        monkeypatch.setattr("gsplat.rasterization", rasterize_with_cpu_renderer)
    return DeviceTransferChecker()


@pytest.fixture
def cuda_segmenter(segmenter, demo, monkeypatch):
    """A segmenter with the session's models and the CUDA renderer."""
    monkeypatch.setattr("sago_ros.objects.collection.make_renderer", make_tensor_renderer)
    cuda_segmenter = copy.copy(segmenter)
    cuda_segmenter.objects = Objects(demo.scene)
    return cuda_segmenter


def segment_with_corrections(segmenter, demo):
    """Return the results of clicking the mug, adding the ball, and removing the mug."""
    mug = np.reshape(demo.make_box_prompt("mug").box, (2, 2)).mean(axis=0)
    ball = np.reshape(demo.make_box_prompt("ball").box, (2, 2)).mean(axis=0)
    depth = segmenter.renderer.render([View(demo.camera)])[0].depth
    initial = segmenter.segment(demo.camera, Prompt([mug]), depth=depth)
    added = segmenter.segment(demo.camera, Prompt([ball]), refines=initial)
    removed = segmenter.segment(demo.camera, Prompt(negative_points=[mug]), refines=added)
    return initial, added, removed


def test_segmentation_and_corrections_match_cpu(demo, segmenter, cuda_segmenter, transfer_checker):
    with transfer_checker:
        results = segment_with_corrections(cuda_segmenter, demo)
    for result, expected in zip(results, segment_with_corrections(segmenter, demo), strict=True):
        assert compute_iou(result.mask, expected.mask) > 0.99
        assert compute_iou(result.prompted.mask, expected.prompted.mask) > 0.98
        assert result.prompted.picture.dtype == np.uint8
        np.testing.assert_allclose(result.centroid, expected.centroid, atol=1e-3)


def test_new_segmenter_selects_whole_crate_in_shelf(transfer_checker, monkeypatch):
    monkeypatch.setattr("sago_ros.objects.collection.make_renderer", make_tensor_renderer)
    monkeypatch.setattr("sago_ros.self_check.make_renderer", make_tensor_renderer)
    scene, cases = hard_cases.generate_cases(hard_cases.build_shelf, 0)
    (case,) = (case for case in cases if case.name == "crate_box")
    segmenter = Segmenter(scene)
    assert segmenter.renderer.device == "cuda"
    with transfer_checker:
        result = segmenter.segment(case.camera, case.prompt)
    renderer = make_renderer(scene, "cpu")
    assert compute_silhouette_iou(renderer, scene, case.truth, result.mask, case.up) > 0.95
