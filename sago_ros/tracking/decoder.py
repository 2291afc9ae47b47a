"""SAM 2.1's prompt encoder and mask decoder, for a batch of prompts of different lengths."""

from __future__ import annotations

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import gelu, scaled_dot_product_attention

from sago_ros.tracking.layers import Layer, Weights, make_linear
from sago_ros.tracking.network import ABSENT_LABEL, DecoderOutput, ImageFeatures

HEAD_COUNT = 8
BLOCK_COUNT = 2
MASK_COUNT = 4
TRANSFORMER_EPS = 1e-5  # of layer normalization
UPSCALING_EPS = 1e-6


class MaskDecoder:
    """Only the transformer has the type of `weights`: bfloat16 would move a click by pixels."""

    def __init__(self, weights: Weights) -> None:
        transformer = weights.select_scope("mask_decoder.transformer")
        self._dtype = weights.dtype
        self._blocks = [
            _TwoWayBlock(transformer.select_scope(f"layers.{index}"), is_first=index == 0)
            for index in range(BLOCK_COUNT)
        ]
        self._final_attention = _Attention(transformer.select_scope("final_attn_token_to_image"))
        self._final_norm = transformer.make_layer_norm("layer_norm_final_attn", TRANSFORMER_EPS)

        exact = weights.with_dtype(torch.float32)
        self._frequencies = 2 * math.pi * exact["shared_image_embedding.positional_embedding"]
        self._get_image_positions = cache(self._compute_image_positions)
        self._no_mask_embedding = exact["prompt_encoder.no_mask_embed.weight"]
        self._padding_embedding = exact["prompt_encoder.not_a_point_embed.weight"]
        self._label_embeddings = exact["prompt_encoder.point_embed.weight"]

        decoder = exact.select_scope("mask_decoder")
        self._output_tokens = torch.cat(
            [decoder[f"{name}.weight"] for name in ("obj_score_token", "iou_token", "mask_tokens")]
        )
        self._upscale_to_medium = _make_upscaling(decoder.select_scope("upscale_conv1"))
        self._upscaling_norm = decoder.make_layer_norm("upscale_layer_norm", UPSCALING_EPS)
        self._upscale_to_fine = _make_upscaling(decoder.select_scope("upscale_conv2"))
        self._filter_heads = [
            decoder.make_mlp(f"output_hypernetworks_mlps.{index}") for index in range(MASK_COUNT)
        ]
        self._iou_head = decoder.make_mlp("iou_prediction_head")
        self._object_head = decoder.make_mlp("pred_obj_score_head")

    def __call__(self, features: ImageFeatures, points: Tensor, labels: Tensor) -> DecoderOutput:
        """See `Network.decode_masks`."""
        fine, medium, coarse = (level.permute(0, 2, 3, 1) for level in features)
        batch_size = len(points)
        output_tokens = self._output_tokens.expand(batch_size, -1, -1)
        prompt = torch.cat([output_tokens, self._embed_points(points, labels)], dim=1)
        is_present = torch.cat(
            [labels.new_ones(output_tokens.shape[:2], dtype=torch.bool), labels != ABSENT_LABEL], 1
        )
        tokens, image = self._run_transformer(prompt, is_present[:, None, None], coarse)

        image = image.view(batch_size, *coarse.shape[1:])
        image = gelu(self._upscaling_norm(self._upscale_to_medium(image).add_(medium)))
        image = gelu(self._upscale_to_fine(image).add_(fine))
        object_token, iou_token, *mask_tokens = tokens.transpose(0, 1)[
            : 2 + MASK_COUNT
        ].contiguous()
        filters = [head(token) for head, token in zip(self._filter_heads, mask_tokens, strict=True)]
        logits = torch.stack(filters, dim=1) @ image.flatten(1, 2).transpose(1, 2)
        return DecoderOutput(
            logits=logits.unflatten(2, fine.shape[1:3]),
            scores=self._iou_head(iou_token).sigmoid(),
            tokens=torch.stack(mask_tokens, dim=1),
            object_logit=self._object_head(object_token)[:, 0],
        )

    def _run_transformer(
        self, prompt: Tensor, is_present: Tensor, coarse: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the updated `prompt` [B, T, 256] and the image's tokens [B, H * W, 256]."""
        prompt = prompt.to(self._dtype)
        image = (coarse.flatten(1, 2) + self._no_mask_embedding).to(self._dtype).contiguous()
        positions = self._get_image_positions(coarse.shape[1])
        tokens = prompt
        for block in self._blocks:
            tokens, image = block(tokens, prompt, is_present, image, positions)
        tokens = tokens + self._final_attention(tokens + prompt, image + positions, image)
        return self._final_norm(tokens).float(), image.float()

    def _embed_points(self, points: Tensor, labels: Tensor) -> Tensor:
        embeddings = self._encode_positions(points) + self._label_embeddings[labels.clamp(min=0)]
        return torch.where(labels[..., None] < 0, self._padding_embedding, embeddings)

    def _encode_positions(self, points: Tensor) -> Tensor:
        """Return the Fourier features [..., 256] of `points` [..., 2] in the unit square."""
        angles = (2 * points - 1) @ self._frequencies
        return torch.cat([angles.sin(), angles.cos()], dim=-1)

    def _compute_image_positions(self, size: int) -> Tensor:
        centers = (torch.arange(size, device=self._frequencies.device) + 0.5) / size
        grid = torch.stack(torch.meshgrid(centers, centers, indexing="xy"), dim=-1)
        return self._encode_positions(grid).flatten(0, 1).to(self._dtype)


class _Attention:
    def __init__(self, weights: Weights) -> None:
        self._input_projections = [weights.make_linear(f"{name}_proj") for name in "qkv"]
        self._project_output = weights.make_linear("o_proj")

    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, key_mask: Tensor | None = None
    ) -> Tensor:
        """Inputs are [B, T, 256]. One with a batch size of 1 is projected once for the batch."""
        batch_size = max(len(query), len(key))
        query, key, value = (
            _split_heads(project(tokens)).expand(batch_size, -1, -1, -1)
            for project, tokens in zip(self._input_projections, (query, key, value), strict=True)
        )
        output = scaled_dot_product_attention(query, key, value, key_mask)
        return self._project_output(output.transpose(1, 2).flatten(2).contiguous())


class _ImageAttention:
    """Attention from many queries to few keys.

    It equals `_Attention`, with the query and output projections moved to the keys and values.
    """

    def __init__(self, weights: Weights) -> None:
        self._project_key = weights.make_linear("k_proj")
        self._project_value = weights.make_linear("v_proj")
        self._query_weight = weights["q_proj.weight"].unflatten(0, (HEAD_COUNT, -1))
        self._query_bias = weights["q_proj.bias"].view(HEAD_COUNT, -1, 1)
        self._output_weight = weights["o_proj.weight"].T.unflatten(0, (HEAD_COUNT, -1)).contiguous()
        self._output_bias = weights["o_proj.bias"]

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, key_mask: Tensor) -> Tensor:
        key = _split_heads(self._project_key(key))
        key = key / math.sqrt(key.shape[3])
        biases = torch.where(key_mask.transpose(2, 3), key @ self._query_bias, -math.inf)
        scores = (key @ self._query_weight).flatten(1, 2) @ query.transpose(1, 2)
        attention = (scores.unflatten(1, (HEAD_COUNT, -1)) + biases).softmax(dim=2)
        value = _split_heads(self._project_value(value)) @ self._output_weight
        return (attention.flatten(1, 2).transpose(1, 2) @ value.flatten(1, 2)).add_(
            self._output_bias
        )


def _split_heads(tokens: Tensor) -> Tensor:
    """Reshape [B, T, C] to [B, heads, T, C / heads]."""
    return tokens.unflatten(2, (HEAD_COUNT, -1)).transpose(1, 2)


class _TwoWayBlock:
    """The prompt's tokens attend to each other and to the image, and the image to them."""

    def __init__(self, weights: Weights, is_first: bool) -> None:
        self._is_first = is_first
        self._self_attention = _Attention(weights.select_scope("self_attn"))
        self._token_attention = _Attention(weights.select_scope("cross_attn_token_to_image"))
        self._mlp = weights.make_mlp("mlp")
        self._image_attention = _ImageAttention(weights.select_scope("cross_attn_image_to_token"))
        self._norms = [
            weights.make_layer_norm(f"layer_norm{number}", TRANSFORMER_EPS)
            for number in range(1, 5)
        ]

    def __call__(
        self, tokens: Tensor, prompt: Tensor, is_present: Tensor, image: Tensor, positions: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`prompt` is the positional encoding of `tokens`, and `positions` that of `image`."""
        if self._is_first:
            tokens = self._self_attention(tokens, tokens, tokens, is_present)
        else:
            keys = tokens + prompt
            tokens = tokens + self._self_attention(keys, keys, tokens, is_present)
        tokens = self._norms[0](tokens)
        image_keys = image + positions
        tokens = self._norms[1](tokens + self._token_attention(tokens + prompt, image_keys, image))
        tokens = self._norms[2](tokens + self._mlp(tokens))
        update = self._image_attention(image_keys, tokens + prompt, tokens, is_present)
        return tokens, self._norms[3](update.add_(image))


def _make_upscaling(weights: Weights) -> Layer:
    """Return a transposed 2 x 2 convolution from [B, H, W, C] to [B, 2 * H, 2 * W, D]."""
    weight = weights["weight"].permute(2, 3, 1, 0).flatten(0, 2).contiguous()
    project = make_linear(weight, weights["bias"].repeat(4))

    def upscale_image(image: Tensor) -> Tensor:
        batch_size, height, width, _ = image.shape
        blocks = project(image).unflatten(3, (2, -1))
        return blocks.transpose(2, 3).reshape(batch_size, 2 * height, 2 * width, -1)

    return upscale_image
