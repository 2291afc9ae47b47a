"""The tracker, with the real weights."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import compute_iou
from meta_checkpoint import convert_to_meta_weights
from transformers.models.sam2_video.modeling_sam2_video import Sam2VideoInferenceSession

from sago_ros import Prompt, View, make_renderer
from sago_ros.errors import ModelError
from sago_ros.geometry.orbit import Orbit
from sago_ros.interfaces import USER_CAMERA, MaskChoice, ViewRequest
from sago_ros.settings import Settings
from sago_ros.tracking import make_tracker
from sago_ros.tracking.hub import HubNetwork, load_model
from sago_ros.tracking.sam2 import MAX_BATCH_SIZE

RESOLUTION = 256
FLOAT32_SETTINGS = Settings(resolution=RESOLUTION, precision="float32", device="cpu")
MODEL_NAME = FLOAT32_SETTINGS.hub_name
BOX = Prompt(box=(75, 70, 200, 190))
CLICK = Prompt([(128, 150)])


@pytest.fixture(scope="module")
def images(demo):
    """Nine views around the mug, which is more than the memory bank attends to."""
    center = np.array([0, 0, 0.06])
    orbit = Orbit.from_eye(demo.camera.position, center, np.array([0.0, 0, 1]))
    cameras = [orbit.make_camera(center, 0.5, yaw, 35, 40, RESOLUTION) for yaw in range(0, 135, 15)]
    views = [View(camera) for camera in cameras]
    return [image.colour for image in make_renderer(demo.scene, "cpu").render(views)]


@pytest.fixture(scope="module")
def tracker():
    return make_tracker(FLOAT32_SETTINGS)


@pytest.fixture(scope="module")
def box_predictions(tracker, images):
    return track_object(tracker, images, BOX)


@pytest.fixture(scope="module")
def click_predictions(tracker, images):
    """Few frames, since a click differs from a box only in the prompted frame."""
    return track_object(tracker, images[:3], CLICK)


@pytest.fixture(scope="module")
def reference_model():
    return load_model(MODEL_NAME, RESOLUTION)


@pytest.fixture(scope="module")
def network():
    return HubNetwork(MODEL_NAME, RESOLUTION, "cpu", use_bfloat16=False)


def make_view_request(drone, prompts=(), use_memory=True):
    """The tracker does not read `view`."""
    return ViewRequest(view=None, prompts=prompts, drone=drone, use_memory=use_memory)


def track_object(tracker, images, prompt):
    """Prompt in the first image, track through the others, and return all predictions."""
    views = [make_view_request(USER_CAMERA, (prompt,))]
    views += [make_view_request(drone=0)] * (len(images) - 1)
    return [
        tracker.predict_masks([view], [image], previous=MaskChoice(0))[0]
        for view, image in zip(views, images, strict=True)
    ]


@pytest.mark.parametrize(
    ("fixture_name", "points", "labels"),
    [("box_predictions", BOX.box, [2, 3]), ("click_predictions", CLICK.points, [1])],
)
def test_tracking_matches_transformers_session(
    request, reference_model, images, fixture_name, points, labels
):
    session = Sam2VideoInferenceSession(
        video_height=RESOLUTION, video_width=RESOLUTION, dtype=torch.float32
    )
    inputs = {
        "point_coords": torch.tensor(points).reshape(1, 1, -1, 2) - 0.5,
        "point_labels": torch.tensor([[labels]]),
    }
    session.add_point_inputs(session.obj_id_to_idx(1), 0, inputs)
    session.obj_with_new_inputs = [1]
    for index, prediction in enumerate(request.getfixturevalue(fixture_name)):
        pixels = (images[index] / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
        frame = torch.tensor(pixels).permute(2, 0, 1).float()
        logits = reference_model(session, frame=frame).pred_masks
        logits = torch.nn.functional.interpolate(logits, RESOLUTION, mode="bilinear")
        assert compute_iou(prediction.masks[0], logits[0, 0].numpy() > 0) > 0.995


def test_checkpoint_network_matches_hub_network(
    reference_model, images, box_predictions, click_predictions, tmp_path
):
    path = tmp_path / "checkpoint.pt"
    torch.save({"model": convert_to_meta_weights(reference_model.state_dict())}, path)
    checkpoint_tracker = make_tracker(replace(FLOAT32_SETTINGS, model=path))
    for prompt, hub_predictions in (BOX, box_predictions[:3]), (CLICK, click_predictions):
        predictions = track_object(checkpoint_tracker, images[:3], prompt)
        for actual, expected in zip(predictions, hub_predictions, strict=True):
            assert expected.masks[0].sum() > 500
            assert compute_iou(actual.masks, expected.masks) > 0.995
            np.testing.assert_allclose(actual.scores, expected.scores, atol=0.005)


@pytest.mark.parametrize("resolution", [224, 288])  # only 288 needs padded attention windows
def test_encoder_matches_transformers_features(network, resolution):
    model = load_model(MODEL_NAME, resolution)
    pixels = torch.randn(1, 3, resolution, resolution, generator=torch.Generator().manual_seed(0))
    with torch.inference_mode():
        levels = network.encode_image(pixels)
        expected_levels = model.get_image_features(pixels).fpn_hidden_states
    for level, expected in zip(levels, expected_levels, strict=True):
        torch.testing.assert_close(level.flatten(2).permute(2, 0, 1), expected, atol=1e-4, rtol=0)


def test_prediction_is_independent_of_other_prompts_in_its_batch(tracker, images):
    def predict_masks(prompts):
        views = [make_view_request(0, prompts, use_memory=False)]
        return tracker.predict_masks(views, images[:1], previous=None)[0]

    clicks = Prompt([(128, 150), (120, 120), (140, 130), (130, 170)], BOX.box, [(9, 9)])
    batch = predict_masks((clicks, BOX) * (MAX_BATCH_SIZE // 2) + (CLICK,))
    for prompt, offset in (clicks, 0), (BOX, 4), (CLICK, 4 * MAX_BATCH_SIZE):
        expected = predict_masks((prompt,))
        assert compute_iou(batch.masks[offset : offset + 4], expected.masks) > 0.999
        np.testing.assert_allclose(batch.scores[offset : offset + 4], expected.scores, atol=1e-4)


def test_default_method_does_not_import_transformers():
    code = (
        "import sys; from sago_ros.settings import Settings; "
        "from sago_ros.tracking import check_tracker, make_tracker; "
        "check_tracker(make_tracker(Settings()), 128); sys.exit('transformers' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_view_without_memory_neither_reads_nor_writes_bank(tracker, images):
    def predict_scores(use_memory, previous):
        views = [make_view_request(0, (BOX,), use_memory)]
        return tracker.predict_masks(views, images[3:4], previous)[0].scores.tolist()

    track_object(tracker, images[:1], BOX)
    initial = predict_scores(use_memory=False, previous=None)
    # The previous view is not written, so the bank is still empty.
    assert predict_scores(use_memory=True, previous=MaskChoice(0)) == initial
    # Now it has one memory, which is read only with `use_memory`.
    assert predict_scores(use_memory=False, previous=MaskChoice(0)) == initial
    assert predict_scores(use_memory=True, previous=None) != initial


def test_bfloat16_masks_are_close_to_float32(images, box_predictions, monkeypatch):
    # Otherwise a CPU without fast bfloat16 would compare float32 with itself.
    monkeypatch.setattr("sago_ros.tracking._has_fast_bfloat16", lambda device: True)
    predictions = track_object(make_tracker(Settings(resolution=RESOLUTION)), images[:3], BOX)
    for actual, expected in zip(predictions, box_predictions[:3], strict=True):
        assert compute_iou(actual.masks[0], expected.masks[0]) > 0.97


def test_captured_functions_never_synchronize_with_host():
    # Reading a meta tensor's value raises.
    network = HubNetwork(MODEL_NAME, RESOLUTION, "meta", use_bfloat16=True)
    features = network.encode_image(torch.empty(1, 3, RESOLUTION, RESOLUTION, device="meta"))
    points = torch.empty(3, 4, 2, device="meta")
    labels = torch.ones(3, 4, device="meta").long()
    output = network.decode_masks(features, points, labels)
    assert output.logits.shape == (3, 4, RESOLUTION // 4, RESOLUTION // 4)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
def test_cuda_graphs_match_cpu_in_any_replay_order(tracker, images):
    cuda_tracker = make_tracker(replace(FLOAT32_SETTINGS, device="cuda"))
    combined = Prompt([(128, 150), (120, 120), (140, 130), (130, 170)], BOX.box, [(9, 9)])
    prompt_sets = [(BOX, CLICK, Prompt(box=(0, 0, 99, 99))), (combined,), (CLICK, combined, BOX)]
    views = [make_view_request(0, prompts, use_memory=False) for prompts in prompt_sets]
    cuda_predictions = cuda_tracker.predict_masks(views, images[:3], previous=None)
    cpu_predictions = tracker.predict_masks(views, images[:3], previous=None)
    for actual, expected in zip(cuda_predictions, cpu_predictions, strict=True):
        assert compute_iou(actual.masks, expected.masks) > 0.99
        np.testing.assert_allclose(actual.scores, expected.scores, atol=0.02)


def test_selected_mask_changes_only_its_drones_bank(tracker, images):
    views = [make_view_request(drone=0), make_view_request(drone=1)]

    def predict_scores(previous):
        predictions = tracker.predict_masks(views, [images[4]] * 2, previous)
        return [prediction.scores.tolist() for prediction in predictions]

    track_object(tracker, images[:1], BOX)
    before = predict_scores(previous=MaskChoice(0))
    assert before[0] == before[1]
    assert predict_scores(previous=None) == before
    tracker.predict_masks(views[::-1], images[1:3], previous=None)
    after = predict_scores(previous=MaskChoice(view_index=1))
    assert after[0] != before[0]
    assert after[1] == before[1]


def test_weights_load_from_saved_directory(reference_model, images, box_predictions, tmp_path):
    reference_model.save_pretrained(tmp_path)
    local_tracker = make_tracker(replace(FLOAT32_SETTINGS, model=tmp_path))
    (prediction,) = track_object(local_tracker, images[:1], BOX)
    assert (prediction.masks == box_predictions[0].masks).all()


@pytest.mark.parametrize(
    ("files", "model", "message"),
    [
        ({}, "absent", "no model directory"),
        ({}, ".", "lacks config.json and model.safetensors"),
        ({"config.json": "{}", "model.safetensors": "truncated"}, ".", "Cannot load"),
        ({}, "absent.pt", "No such file"),
        ({"a.pt": "not a pickle"}, "a.pt", "damaged"),
    ],
)
def test_invalid_weights_are_rejected(tmp_path, files, model, message):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(ModelError, match=message):
        make_tracker(Settings(model=tmp_path / model))


def test_offline_hub_is_reported_without_traceback(tmp_path, demo_files):
    scene_path, camera_path = demo_files
    command = [sys.executable, "-m", "sago_ros", "segment", scene_path, "--camera", camera_path]
    command += ["--point", "460", "310", "-o", tmp_path]
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 1
    assert process.stderr.splitlines()[-1].startswith("Error: Cannot get the weights")
    assert "Traceback" not in process.stderr
