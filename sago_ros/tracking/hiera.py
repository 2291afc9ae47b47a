"""SAM 2.1's image encoder, for small images.

At small resolutions the original spends much of its time on padding and on constants. Here padding
is never projected, positional encodings are cached, and the neck's linear layers are fused.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import TypedDict

import torch
from torch import Tensor
from torch.nn.functional import conv2d, interpolate, linear, scaled_dot_product_attention

from sago_ros.tracking.layers import Layer, Weights, make_linear
from sago_ros.tracking.network import ImageFeatures

LAYER_NORM_EPS = 1e-6
PATCH_STRIDE = 4
PATCH_PADDING = 3


class BackboneConfig(TypedDict):
    """The part of a model's config.json that describes the encoder."""

    blocks_per_stage: Sequence[int]
    num_attention_heads_per_stage: Sequence[int]
    window_size_per_stage: Sequence[int]
    global_attention_blocks: Sequence[int]


class Hiera:
    """Tokens have the shape [N, H, W, C]: one whole grid, or its N windows.

    The first blocks all attend within the same windows, so their tokens are partitioned only once.
    """

    def __init__(self, weights: Weights, config: BackboneConfig) -> None:
        backbone = weights.select_scope("vision_encoder.backbone")
        self._dtype = weights.dtype
        self._patch_weight = backbone["patch_embed.projection.weight"].contiguous(
            memory_format=torch.channels_last
        )
        self._patch_bias = backbone["patch_embed.projection.bias"]
        self._global_positions = backbone.with_dtype(torch.float32)["pos_embed"]
        self._window_positions = backbone.with_dtype(torch.float32)["pos_embed_window"]
        self._get_positions = cache(self._compute_positions)
        self._first_window_size = config["window_size_per_stage"][0]
        self._stages = _build_stages(backbone, config)
        self._neck = [
            _fuse_convolutions(weights, "vision_encoder.neck.convs.3", "mask_decoder.conv_s0"),
            _fuse_convolutions(weights, "vision_encoder.neck.convs.2", "mask_decoder.conv_s1"),
            _fuse_convolutions(weights, "vision_encoder.neck.convs.1"),
            _fuse_convolutions(weights, "vision_encoder.neck.convs.0"),
        ]

    def __call__(self, pixels: Tensor) -> ImageFeatures:
        pixels = pixels.to(self._dtype, memory_format=torch.channels_last)
        patches = conv2d(pixels, self._patch_weight, self._patch_bias, PATCH_STRIDE, PATCH_PADDING)
        tokens = patches.permute(0, 2, 3, 1) + self._get_positions(patches.shape[-1])
        tokens = _split_windows(tokens, self._first_window_size)
        levels = []
        for blocks, neck in zip(self._stages, self._neck, strict=True):
            for block in blocks:
                if block.window_size != tokens.shape[1]:
                    tokens = _merge_windows(tokens)
                tokens = block(tokens)
            levels.append(_merge_windows(neck(tokens)).float().permute(0, 3, 1, 2))
        fine, medium, coarse, coarsest = levels
        return ImageFeatures(fine, medium, coarse + interpolate(coarsest, scale_factor=2))

    def _compute_positions(self, grid_size: int) -> Tensor:
        window_count = grid_size // self._window_positions.shape[-1]
        positions = interpolate(self._global_positions, grid_size, mode="bicubic")
        positions += self._window_positions.tile(1, 1, window_count, window_count)
        return positions.permute(0, 2, 3, 1).to(self._dtype).contiguous()


class _Block:
    """Attention within windows, and a perceptron. A block that pools halves the grid's side."""

    def __init__(self, weights: Weights, head_count: int, window_size: int, pools: bool) -> None:
        self._head_count = head_count
        self.window_size = window_size  # 0 for global attention
        self._project_shortcut = weights.make_linear("proj") if pools else None
        self._attention_norm = weights.make_layer_norm("layer_norm1", LAYER_NORM_EPS)
        self._project_qkv = weights.make_linear("attn.qkv")
        self._padding_qkv = weights["attn.qkv.bias"]  # the projection of a zero token
        self._project_output = weights.make_linear("attn.proj")
        self._mlp_norm = weights.make_layer_norm("layer_norm2", LAYER_NORM_EPS)
        self._mlp = weights.make_mlp("mlp", "gelu")

    def __call__(self, tokens: Tensor) -> Tensor:
        """`tokens` may be overwritten."""
        normalized = self._attention_norm(tokens)
        if self._project_shortcut:
            tokens = _max_pool_tokens(self._project_shortcut(normalized))
        tokens += self._compute_attention(normalized)
        tokens += self._mlp(self._mlp_norm(tokens))
        return tokens

    def _compute_attention(self, tokens: Tensor) -> Tensor:
        grid_size = tokens.shape[1]
        window_size = self.window_size or grid_size
        qkv = self._project_qkv(tokens)
        if grid_size == window_size:
            return self._project_output(self._attend_in_windows(qkv))
        padded_size = math.ceil(grid_size / window_size) * window_size
        padded = self._padding_qkv.repeat(1, padded_size, padded_size, 1)
        padded[:, :grid_size, :grid_size] = qkv
        output = _merge_windows(self._attend_in_windows(_split_windows(padded, window_size)))
        output_size = grid_size // 2 if self._project_shortcut else grid_size
        # For a non-contiguous input, torch would copy the weights once for each row.
        return self._project_output(output[:, :output_size, :output_size].contiguous())

    def _attend_in_windows(self, qkv: Tensor) -> Tensor:
        query, key, value = qkv.chunk(3, dim=3)
        if self._project_shortcut:
            query = _max_pool_tokens(query)
        heads = [
            each.flatten(1, 2).unflatten(2, (self._head_count, -1)).transpose(1, 2)
            for each in (query, key, value)
        ]
        return scaled_dot_product_attention(*heads).transpose(1, 2).reshape(query.shape)


def _split_windows(grid: Tensor, window_size: int) -> Tensor:
    windows = grid[0].unflatten(1, (-1, window_size)).unflatten(0, (-1, window_size))
    return windows.transpose(1, 2).flatten(0, 1)


def _merge_windows(windows: Tensor) -> Tensor:
    count = math.isqrt(len(windows))  # along each axis
    grid_size = count * windows.shape[1]
    return windows.unflatten(0, (count, count)).transpose(1, 2).reshape(1, grid_size, grid_size, -1)


def _build_stages(backbone: Weights, config: BackboneConfig) -> list[list[_Block]]:
    stages = []
    first_index = 0
    for stage, block_count in enumerate(config["blocks_per_stage"]):
        blocks = []
        for index in range(first_index, first_index + block_count):
            pools = stage > 0 and index == first_index  # and still has the previous stage's window
            window_size = config["window_size_per_stage"][stage - pools]
            block = _Block(
                backbone.select_scope(f"blocks.{index}"),
                head_count=config["num_attention_heads_per_stage"][stage],
                window_size=0 if index in config["global_attention_blocks"] else window_size,
                pools=pools,
            )
            blocks.append(block)
        stages.append(blocks)
        first_index += block_count
    return stages


def _fuse_convolutions(weights: Weights, first_name: str, *other_names: str) -> Layer:
    """Return the linear layer that equals a chain of 1 x 1 convolutions with biases."""
    exact = weights.with_dtype(torch.float32)
    weight = exact[f"{first_name}.weight"].flatten(1)
    bias = exact[f"{first_name}.bias"]
    for name in other_names:
        matrix = exact[f"{name}.weight"].flatten(1)
        weight = matrix @ weight
        bias = linear(bias, matrix, exact[f"{name}.bias"])
    return make_linear(weight.to(weights.dtype), bias.to(weights.dtype))


def _max_pool_tokens(tokens: Tensor) -> Tensor:
    """Return the maximum of each 2 x 2 tokens."""
    rows = torch.maximum(tokens[:, ::2], tokens[:, 1::2])
    return torch.maximum(rows[:, :, ::2], rows[:, :, 1::2])
