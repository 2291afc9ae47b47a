"""The version guard on torch's private oneDNN operators."""

import platform

import pytest
import torch

from sago_ros.tracking.layers import MAX_PACKING_TORCH_VERSION, is_packing_supported, make_linear

MAX_MAJOR, MAX_MINOR = MAX_PACKING_TORCH_VERSION


@pytest.mark.skipif(not is_packing_supported(), reason="this torch version or CPU has no packing")
@pytest.mark.parametrize("activation", ["none", "relu", "gelu"])
def test_packed_layer_matches_unpacked_layer(monkeypatch, activation):
    torch.manual_seed(0)
    weight = torch.randn(16, 32)
    bias = torch.randn(16)
    tokens = torch.randn(1, 5, 7, 32) / 4
    packed_layer = make_linear(weight, bias, activation)
    monkeypatch.setattr(torch, "__version__", f"{MAX_MAJOR + 1}.0.0")
    monkeypatch.setattr(torch.ops, "mkldnn", None)  # an unsupported version must not use it
    torch.testing.assert_close(packed_layer(tokens), make_linear(weight, bias, activation)(tokens))


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("2.4.1", False),
        ("2.5.0a0+872d972e41.nv24.08", True),
        (f"{MAX_MAJOR}.{MAX_MINOR}.9+cpu", True),
        (f"{MAX_MAJOR}.{MAX_MINOR + 1}.0.dev20270101", False),
        (f"{MAX_MAJOR + 1}.0.0", False),
    ],
)
def test_packing_is_limited_to_version_range(monkeypatch, version, expected):
    monkeypatch.setattr(torch, "__version__", version)
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    assert is_packing_supported() == expected
