"""Inference layers that are built directly from a checkpoint's tensors."""

from __future__ import annotations

import platform
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

Layer = Callable[[Tensor], Tensor]
Activation = Literal["none", "relu", "gelu"]

ACTIVATIONS: dict[Activation, Layer] = {
    "none": lambda values: values,
    "relu": functional.relu,
    "gelu": functional.gelu,
}
# Packing calls two private operators of torch, which were measured to cut the time of float32
# encoding on an AVX2 CPU by 10%. setup.py sets no upper bound, since a user's own torch must not
# be replaced, so versions outside this tested range (inclusive) use the public operators.
MIN_PACKING_TORCH_VERSION = (2, 5)
MAX_PACKING_TORCH_VERSION = (2, 16)


@dataclass(frozen=True)
class Weights:
    """The tensors below one prefix of a checkpoint, and the device and type of their layers."""

    tensors: Mapping[str, Tensor]
    device: str
    dtype: torch.dtype = torch.float32
    prefix: str = ""

    def __getitem__(self, name: str) -> Tensor:
        return self.tensors[self.prefix + name].to(self.device, self.dtype)

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.tensors

    def select_scope(self, name: str) -> Weights:
        return replace(self, prefix=f"{self.prefix}{name}.")

    def with_dtype(self, dtype: torch.dtype) -> Weights:
        return replace(self, dtype=dtype)

    def make_linear(self, name: str, activation: Activation = "none") -> Layer:
        return make_linear(self[f"{name}.weight"], self[f"{name}.bias"], activation)

    def make_layer_norm(self, name: str, eps: float) -> Layer:
        weight = self[f"{name}.weight"]
        return partial(
            functional.layer_norm,
            normalized_shape=weight.shape,
            weight=weight,
            bias=self[f"{name}.bias"],
            eps=eps,
        )

    def make_mlp(self, name: str, activation: Activation = "relu") -> Layer:
        """Return a perceptron of two or three linear layers."""
        scope = self.select_scope(name)
        layers = [scope.make_linear("proj_in", activation), scope.make_linear("proj_out")]
        if "layers.0.weight" in scope:
            layers.insert(1, scope.make_linear("layers.0", activation))

        def run_layers(values: Tensor) -> Tensor:
            for layer in layers:
                values = layer(values)
            return values

        return run_layers


def make_linear(weight: Tensor, bias: Tensor, activation: Activation = "none") -> Layer:
    """Return a linear layer. Where possible, `weight` is reordered for oneDNN once."""
    if weight.is_cpu and weight.dtype == torch.float32 and is_packing_supported():
        packed_weight = torch.ops.mkldnn._reorder_linear_weight(weight)
        run_operator = torch.ops.mkldnn._linear_pointwise.default
        algorithm = "none" if activation == "gelu" else ""  # the exact GELU
        return lambda values: run_operator(values, packed_weight, bias, activation, [], algorithm)
    return lambda values: ACTIVATIONS[activation](functional.linear(values, weight, bias))


def is_packing_supported() -> bool:
    major, minor = torch.__version__.split(".")[:2]
    return (
        MIN_PACKING_TORCH_VERSION <= (int(major), int(minor)) <= MAX_PACKING_TORCH_VERSION
        and platform.machine() == "x86_64"
        and torch.backends.mkldnn.is_available()
    )


def convert_linear_layers_to_bfloat16(module: torch.nn.Module) -> None:
    """Convert the weights once, which autocast would do at every call."""
    for layer in module.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.bfloat16()
