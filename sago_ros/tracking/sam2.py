"""Prompting and tracking with SAM 2.1."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import interpolate

from sago_ros.geometry.masks import dilate
from sago_ros.geometry.prompt import Prompt
from sago_ros.interfaces import (
    CANDIDATE_COUNT,
    USER_CAMERA,
    MaskChoice,
    MaskPrediction,
    ViewRequest,
)
from sago_ros.settings import RESOLUTIONS, Settings
from sago_ros.text.matcher import TextMatcher
from sago_ros.tracking.memory import FrameMemory, MemoryBank
from sago_ros.tracking.network import (
    ABSENT_LABEL,
    BOX_CORNER_LABELS,
    NEGATIVE_LABEL,
    PADDING_LABEL,
    POSITIVE_LABEL,
    DecoderOutput,
    ImageFeatures,
    Network,
    flatten_to_tokens,
)

PIXEL_MEAN = (0.485, 0.456, 0.406)
PIXEL_STD = (0.229, 0.224, 0.225)
NO_OBJECT_LOGIT = -1024.0
# A mask's stability is the ratio of its areas at the logit thresholds +margin and -margin.
STABILITY_MARGIN = 0.05
MIN_STABILITY = 0.98

MAX_BATCH_SIZE = 8  # prompts; a larger batch is no faster, and needs more memory
POINT_COUNT_STEP = 4  # a batch is padded to a multiple of it, which limits the CUDA graphs


class _DecodedView(NamedTuple):
    request: ViewRequest
    coarse: Tensor  # the image's features, before memory attention
    outputs: list[DecoderOutput]  # for each prompt, in the order of the prediction's masks


class Sam2Tracker(TextMatcher):
    """Implements `interfaces.Tracker`."""

    def __init__(
        self, network: Network, settings: Settings, device: str, use_bfloat16: bool
    ) -> None:
        super().__init__(settings, device)
        self._network = network
        self._resolution = settings.resolution
        self._use_bfloat16 = use_bfloat16
        self._banks = {USER_CAMERA: MemoryBank()}
        self._last_views: list[_DecodedView] = []

    def predict_masks(
        self,
        views: Sequence[ViewRequest],
        images: Sequence[np.ndarray],
        previous: MaskChoice | None,
    ) -> Sequence[MaskPrediction]:
        if any(view.drone == USER_CAMERA for view in views):
            self._banks = {USER_CAMERA: MemoryBank()}
        elif previous:
            self.add_to_memory(previous)
        with torch.inference_mode():
            self._last_views = [
                self._decode_view(view, image) for view, image in zip(views, images, strict=True)
            ]
            return [
                _build_prediction(view, image)
                for view, image in zip(self._last_views, images, strict=True)
            ]

    def add_to_memory(self, choice: MaskChoice) -> None:
        """Add a mask of the last prediction to its drone's bank, if that view uses the memory."""
        view = self._last_views[choice.view_index]
        if view.request.use_memory:
            with self._enable_autocast():
                memory = self._encode_memory(view, choice.mask_index)
            drone = view.request.drone
            self._banks[drone] = self._get_bank(drone).with_memory(memory)

    @contextmanager
    def _enable_autocast(self) -> Iterator[None]:
        autocast = torch.autocast(self.device, torch.bfloat16, enabled=self._use_bfloat16)
        with torch.inference_mode(), autocast:
            yield

    def _get_bank(self, drone: int) -> MemoryBank:
        """A drone starts with the bank of the prompt view."""
        return self._banks.get(drone, self._banks[USER_CAMERA])

    def _decode_view(self, request: ViewRequest, image: np.ndarray) -> _DecodedView:
        with self._enable_autocast():
            pixels = self._preprocess_image(image, request.use_memory)
            features = self._network.encode_image(pixels)
            conditioned = features._replace(coarse=self._condition_on_memory(features, request))
        # Decoding has no autocast, since bfloat16 would move a click by several pixels.
        conditioned = ImageFeatures._make(tensor.float() for tensor in conditioned)
        outputs = []
        for prompts in itertools.batched(request.prompts or (None,), MAX_BATCH_SIZE):
            points, labels = _build_points(prompts, image)
            batch = self._network.decode_masks(
                conditioned,
                torch.tensor(points, device=self.device),
                torch.tensor(labels, device=self.device),
            )
            outputs += [
                _finish_output(DecoderOutput._make(fields), prompt, image, request.use_memory)
                for prompt, *fields in zip(prompts, *batch, strict=True)
            ]
        return _DecodedView(request, features.coarse, outputs)

    def _preprocess_image(self, image: np.ndarray, use_memory: bool) -> Tensor:
        """Resize and normalize a uint8 `image` [H, W, 3] to [1, 3, S, S]."""
        size = len(image)
        if use_memory or size not in RESOLUTIONS:  # the memory bank has a fixed resolution
            size = self._resolution
        pixels = torch.asarray(image, device=self.device, copy=True).permute(2, 0, 1)[None] / 255
        if image.shape[:2] != (size, size):
            pixels = interpolate(pixels, size, mode="bilinear", antialias=True)
        mean, std = pixels.new_tensor([PIXEL_MEAN, PIXEL_STD])[:, :, None, None]
        return (pixels - mean) / std

    def _condition_on_memory(self, features: ImageFeatures, request: ViewRequest) -> Tensor:
        """Return `features.coarse` after attention to the drone's memory bank, if it is used."""
        embeddings = self._network.embeddings
        bank = self._get_bank(request.drone)
        if not (request.use_memory and bank.memories):
            return features.coarse + embeddings.no_memory.view(1, -1, 1, 1)
        memory, memory_position, pointer_token_count = bank.build_tokens(embeddings)
        tokens = self._network.attend_to_memory(
            coarse=features.coarse,
            memory=memory,
            memory_position=memory_position,
            pointer_token_count=pointer_token_count,
        )
        return tokens.flatten(0, -2).T.reshape(features.coarse.shape)

    def _encode_memory(self, view: _DecodedView, mask_index: int) -> FrameMemory:
        embeddings = self._network.embeddings
        prompt_index, candidate_index = divmod(mask_index, CANDIDATE_COUNT)
        output = view.outputs[prompt_index]
        logits = output.logits[candidate_index][None, None]
        logits = interpolate(logits, self._resolution, mode="bilinear")
        probabilities = (logits > 0).float() if view.request.prompts else logits.sigmoid()
        features, position = self._network.encode_memory(view.coarse, 20 * probabilities - 10)
        if output.object_logit > 0:
            pointer = embeddings.pointer_projection(output.tokens[candidate_index])
        else:
            pointer = embeddings.no_object_pointer[0]
            features = features + embeddings.no_object_memory[..., None, None]
        return FrameMemory(flatten_to_tokens(features), flatten_to_tokens(position), pointer)


def _build_points(
    prompts: Sequence[Prompt | None], image: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the points [B, P, 2] and labels [B, P] that `Network.decode_masks` takes."""
    max_count = max(_count_points(prompt) for prompt in prompts) + 1
    shape = len(prompts), -(-max_count // POINT_COUNT_STEP) * POINT_COUNT_STEP
    points = np.zeros((*shape, 2), "f4")
    labels = np.full(shape, ABSENT_LABEL)
    for index, prompt in enumerate(prompts):
        count = _count_points(prompt)
        labels[index, : count + 1] = PADDING_LABEL
        if prompt:
            corners = np.reshape(prompt.box or (), (-1, 2))
            pixels = np.reshape([*corners, *prompt.points, *prompt.negative_points], (-1, 2))
            points[index, :count] = pixels / image.shape[1::-1]
            labels[index, :count] = [
                *BOX_CORNER_LABELS[: len(corners)],
                *[POSITIVE_LABEL] * len(prompt.points),
                *[NEGATIVE_LABEL] * len(prompt.negative_points),
            ]
    return points, labels


def _count_points(prompt: Prompt | None) -> int:
    """A view without a prompt has one padding point in its place."""
    if prompt is None:
        return 1
    return 2 * bool(prompt.box) + len(prompt.points) + len(prompt.negative_points)


def _finish_output(
    output: DecoderOutput, prompt: Prompt | None, image: np.ndarray, use_memory: bool
) -> DecoderOutput:
    if use_memory and output.object_logit <= 0:
        output = output._replace(logits=torch.full_like(output.logits, NO_OBJECT_LOGIT))
    output = _rank_masks(output, is_ambiguous=_count_points(prompt) <= 1)
    if prompt and len(prompt.points) == 1 and not use_memory:
        output = _keep_clicked_components(output, prompt.points[0], image)
    if prompt and prompt.mask is not None:
        output = _replace_first_mask(output, prompt.mask)
    return output


def _rank_masks(output: DecoderOutput, is_ambiguous: bool) -> DecoderOutput:
    """Sort the masks in SAM2's order of preference."""
    multimask_order = (output.scores[1:].argsort(descending=True) + 1).tolist()
    inner_area = (output.logits[0] > STABILITY_MARGIN).sum()
    outer_area = (output.logits[0] > -STABILITY_MARGIN).sum()
    is_stable = inner_area >= MIN_STABILITY * outer_area
    order = [0, *multimask_order] if is_stable and not is_ambiguous else [*multimask_order, 0]
    return output._replace(
        logits=output.logits[order],
        scores=output.scores[order],
        tokens=output.tokens[order if is_ambiguous else [0] * CANDIDATE_COUNT],
    )


def _keep_clicked_components(
    output: DecoderOutput, point: Sequence[float], image: np.ndarray
) -> DecoderOutput:
    """Remove each mask's components that do not contain `point`, which are similar objects."""
    masks = (output.logits > 0).cpu().numpy()
    scale = masks.shape[-1] / len(image)
    x, y = np.multiply(point, scale).astype(int).clip(0, masks.shape[-1] - 1)
    labels = np.array([ndimage.label(dilate(mask, 1))[0] for mask in masks])
    clicked_labels = labels[:, y, x, None, None]
    is_removed = masks & (labels != clicked_labels) & (clicked_labels > 0)
    fill_mask = torch.tensor(is_removed, device=output.logits.device)
    return output._replace(logits=output.logits.masked_fill(fill_mask, -1))


def _replace_first_mask(output: DecoderOutput, mask: np.ndarray) -> DecoderOutput:
    """Replace SAM2's preferred mask by the `mask` of the prompt."""
    logits = output.logits.clone()
    scores = output.scores.clone()
    coverage = interpolate(logits.new_tensor(mask)[None, None], logits.shape[1:], mode="area")
    logits[0] = 20 * coverage[0, 0] - 10
    scores[0] = 1
    return output._replace(logits=logits, scores=scores, object_logit=output.object_logit.abs())


def _build_prediction(view: _DecodedView, image: np.ndarray) -> MaskPrediction:
    logits = torch.cat([output.logits for output in view.outputs])
    scores = torch.cat([output.scores for output in view.outputs])
    masks = interpolate(logits[None], image.shape[:2], mode="bilinear")[0] > 0
    return MaskPrediction(
        masks=masks.cpu().numpy(),
        scores=scores.cpu().numpy(),
    )
