"""Choosing between CUDA and the CPU, without loading torch where there is no driver."""

from __future__ import annotations

import ctypes
import logging
import sys

from sago_ros.errors import SettingsError
from sago_ros.settings import Settings

log = logging.getLogger(__name__)


def choose_device(requested: str) -> str:
    """Resolve the `device` setting to "cuda" or "cpu"."""
    if Settings(device=requested).device != "cpu" and _has_cuda():
        return "cuda"
    if requested == "cuda":
        raise SettingsError("`device` is 'cuda', but torch finds no CUDA GPU.")
    return "cpu"


def report_cuda_failure(requested: str, problem: str, error: Exception | None) -> None:
    """Raise `SettingsError` if CUDA was `requested` explicitly, and otherwise log a warning."""
    if requested == "cuda":
        raise SettingsError(f"`device` is 'cuda', but {problem}.") from error
    log.warning("There is a GPU, but %s. Using the CPU in its place.", problem)


def _has_cuda() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    import torch

    return torch.cuda.is_available()
