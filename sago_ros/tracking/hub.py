"""SAM 2.1 in the format of `transformers`, by its name on the model hub or from a directory.

Importing a model of `transformers` takes several times as long as a request, so it is loaded only
for the memory bank, which the default method does not use.
"""

from __future__ import annotations

import json
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from sago_ros.errors import ModelError, summarize_error
from sago_ros.tracking.cuda_graphs import wrap_in_cuda_graphs
from sago_ros.tracking.decoder import MaskDecoder
from sago_ros.tracking.hiera import Hiera
from sago_ros.tracking.layers import Weights, convert_linear_layers_to_bfloat16
from sago_ros.tracking.network import (
    DecoderOutput,
    ImageFeatures,
    MemoryEmbeddings,
    flatten_to_tokens,
)
from sago_ros.utils.hub import find_weights, suppress_logging

if TYPE_CHECKING:
    from transformers import Sam2VideoModel


def load_model(name: str, resolution: int) -> Sam2VideoModel:
    """Load the unmodified model, configured for images of `resolution` x `resolution` pixels."""
    from transformers import Sam2VideoConfig, Sam2VideoModel

    directory = find_weights(name)
    try:
        with suppress_logging():
            config = Sam2VideoConfig.from_pretrained(directory)
            config.image_size = resolution
            config.prompt_encoder_config.image_size = resolution
            config.memory_attention_rope_feat_sizes = [resolution // 16] * 2
            config.vision_config.backbone_config.image_size = [resolution] * 2
            config.vision_config.backbone_feature_sizes = [
                [resolution // stride] * 2 for stride in (4, 8, 16)
            ]
            model, loading_info = Sam2VideoModel.from_pretrained(
                directory, config=config, dtype=torch.float32, output_loading_info=True
            )
    except Exception as error:  # a corrupt file or another model can raise anything
        raise _make_loading_error(name, error) from error
    if loading_info["missing_keys"]:
        raise ModelError(f"{name} does not contain the weights of a SAM 2.1 video model.")
    return model.eval().requires_grad_(False)


class HubNetwork:
    """Implements `network.Network`."""

    def __init__(self, name: str, resolution: int, device: str, use_bfloat16: bool) -> None:
        self._name = name
        self._resolution = resolution
        self._device = device
        self._use_bfloat16 = use_bfloat16
        directory = find_weights(name)
        try:
            config = json.loads((directory / "config.json").read_bytes())
            exact = Weights(load_file(directory / "model.safetensors"), device)
            weights = exact.with_dtype(torch.bfloat16) if use_bfloat16 else exact
            encoder = Hiera(weights, config["vision_config"]["backbone_config"])
            self._decoder = MaskDecoder(weights)
            self.embeddings = MemoryEmbeddings(
                no_memory=exact["no_memory_embedding"],
                temporal_positions=exact["memory_temporal_positional_encoding"],
                no_object_pointer=exact["no_object_pointer"],
                no_object_memory=exact["occlusion_spatial_embedding_parameter"],
                pointer_projection=exact.make_mlp("object_pointer_proj"),
                temporal_projection=exact.make_linear(
                    "temporal_positional_encoding_projection_layer"
                ),
            )
        except (OSError, SafetensorError, ValueError, LookupError, TypeError) as error:
            raise _make_loading_error(name, error) from error
        self._run_encoder = wrap_in_cuda_graphs(encoder, device)
        self._run_decoder = wrap_in_cuda_graphs(self._compute_decoder_output, device)

    def encode_image(self, pixels: Tensor) -> ImageFeatures:
        return ImageFeatures._make(self._run_encoder(pixels))

    def attend_to_memory(
        self, coarse: Tensor, memory: Tensor, memory_position: Tensor, pointer_token_count: int
    ) -> Tensor:
        model = self._memory_model
        position = model.vision_encoder.neck.position_encoding(
            coarse.shape, coarse.device, torch.float32
        )
        return model.memory_attention(
            flatten_to_tokens(coarse),
            memory,
            flatten_to_tokens(position),
            memory_position,
            pointer_token_count,
        )

    def decode_masks(
        self, features: ImageFeatures, points: Tensor, labels: Tensor
    ) -> DecoderOutput:
        return DecoderOutput._make(self._run_decoder(*features, points, labels))

    def encode_memory(self, coarse: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        return self._memory_model.memory_encoder(coarse, mask)

    @cached_property
    def _memory_model(self) -> Sam2VideoModel:
        model = load_model(self._name, self._resolution)
        del model.vision_encoder.backbone, model.mask_decoder
        if self._use_bfloat16:
            convert_linear_layers_to_bfloat16(model.memory_attention)
        return model.to(self._device)

    def _compute_decoder_output(
        self, fine: Tensor, medium: Tensor, coarse: Tensor, points: Tensor, labels: Tensor
    ) -> DecoderOutput:
        return self._decoder(ImageFeatures(fine, medium, coarse), points, labels)


def _make_loading_error(name: str, error: Exception) -> ModelError:
    return ModelError(f"Cannot load {name} as a SAM 2.1 video model ({summarize_error(error)}).")
