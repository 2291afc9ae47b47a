"""SAM 2.1 through the `sam2` package, for Meta's `.pt` checkpoints and their fine-tunes."""

from __future__ import annotations

from pathlib import Path

import torch
from torch import Tensor

from sago_ros.errors import ModelError, summarize_error
from sago_ros.tracking.layers import convert_linear_layers_to_bfloat16
from sago_ros.tracking.network import (
    ABSENT_LABEL,
    DecoderOutput,
    ImageFeatures,
    MemoryEmbeddings,
    flatten_to_tokens,
)

MODEL_SIZE_BY_BLOCK_COUNT = {12: "t", 16: "s", 24: "b+", 48: "l"}


def _read_checkpoint(path: Path) -> tuple[dict[str, Tensor], str]:
    """Return the weights, and the model size as Meta's config files name it."""
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        weights = checkpoint.get("model", checkpoint)
        blocks = {
            key.split(".")[3] for key in weights if key.startswith("image_encoder.trunk.blocks")
        }
    except OSError as error:
        raise ModelError(f"Cannot read the checkpoint {path}: {error.strerror}.") from error
    except Exception as error:  # unpickling an arbitrary file can raise anything
        raise ModelError(f"{path} is damaged, or is not a weights-only checkpoint.") from error
    if len(blocks) not in MODEL_SIZE_BY_BLOCK_COUNT or "no_obj_embed_spatial" not in weights:
        raise ModelError(f"{path} is not a checkpoint of SAM 2.1.")
    return weights, MODEL_SIZE_BY_BLOCK_COUNT[len(blocks)]


class CheckpointNetwork:
    """Implements `network.Network`."""

    def __init__(self, path: Path, resolution: int, device: str, use_bfloat16: bool) -> None:
        weights, model_size = _read_checkpoint(path)
        try:
            from sam2.build_sam import build_sam2
        except ImportError as error:
            cause = summarize_error(error)
            raise ModelError(
                f"A .pt checkpoint needs the sam2 extra, which is missing ({cause})."
            ) from error
        model = build_sam2(
            f"configs/sam2.1/sam2.1_hiera_{model_size}.yaml",
            device=device,
            hydra_overrides_extra=[f"++model.image_size={resolution}"],
        ).requires_grad_(False)
        try:
            model.load_state_dict(weights)
        except RuntimeError as error:
            raise ModelError(f"The weights in {path} do not match SAM 2.1's layers.") from error
        if use_bfloat16:
            convert_linear_layers_to_bfloat16(model.image_encoder)
            convert_linear_layers_to_bfloat16(model.memory_attention)
        self._model = model
        self._resolution = resolution
        self.embeddings = MemoryEmbeddings(
            no_memory=model.no_mem_embed,
            temporal_positions=model.maskmem_tpos_enc,
            no_object_pointer=model.no_obj_ptr,
            no_object_memory=model.no_obj_embed_spatial,
            pointer_projection=model.obj_ptr_proj,
            temporal_projection=model.obj_ptr_tpos_proj,
        )

    def encode_image(self, pixels: Tensor) -> ImageFeatures:
        return ImageFeatures._make(self._model.forward_image(pixels)["backbone_fpn"])

    def attend_to_memory(
        self, coarse: Tensor, memory: Tensor, memory_position: Tensor, pointer_token_count: int
    ) -> Tensor:
        position = self._model.image_encoder.neck.position_encoding(coarse)
        return self._model.memory_attention(
            flatten_to_tokens(coarse),
            memory,
            flatten_to_tokens(position),
            memory_position,
            pointer_token_count,
        )

    def decode_masks(
        self, features: ImageFeatures, points: Tensor, labels: Tensor
    ) -> DecoderOutput:
        outputs = [
            self._decode_prompt(features, points[index, is_present], labels[index, is_present])
            for index, is_present in enumerate(labels != ABSENT_LABEL)
        ]
        return DecoderOutput._make(map(torch.stack, zip(*outputs, strict=True)))

    def encode_memory(self, coarse: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self._model.memory_encoder(coarse, mask, skip_mask_sigmoid=True)
        return outputs["vision_features"], outputs["vision_pos_enc"][0]

    def _decode_prompt(
        self, features: ImageFeatures, points: Tensor, labels: Tensor
    ) -> DecoderOutput:
        prompt_encoder = self._model.sam_prompt_encoder
        # It takes pixels with their centers at integers, and appends the padding point itself.
        pixels = points[None, :-1] * self._resolution - 0.5
        sparse, dense = prompt_encoder(points=(pixels, labels[None, :-1]), boxes=None, masks=None)
        logits, scores, tokens, object_logits = self._model.sam_mask_decoder.predict_masks(
            image_embeddings=features.coarse,
            image_pe=prompt_encoder.pe_layer(features.coarse.shape[2:])[None],
            sparse_prompt_embeddings=sparse,
            dense_prompt_embeddings=dense[..., :1, :1],  # constant, so it broadcasts to any size
            repeat_image=False,
            high_res_features=(features.fine, features.medium),
        )
        return DecoderOutput(
            logits=logits[0], scores=scores[0], tokens=tokens[0], object_logit=object_logits[0, 0]
        )
