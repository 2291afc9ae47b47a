"""SAM 2.1 with its memory bank. torch is imported on first use."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from llvmlite.binding import get_host_cpu_features

from sago_ros.errors import ModelError, summarize_error
from sago_ros.settings import Settings
from sago_ros.tracking.self_check import check_tracker, warm_up_tracker
from sago_ros.utils.device import choose_device, report_cuda_failure

if TYPE_CHECKING:
    from sago_ros.tracking.network import Network
    from sago_ros.tracking.sam2 import Sam2Tracker

__all__ = ["make_tracker"]

log = logging.getLogger(__name__)


def make_tracker(settings: Settings) -> Sam2Tracker:
    """Load SAM2 as `settings` specifies, and warm it up. On CUDA, it must pass a check."""
    if choose_device(settings.device) == "cuda":
        try:
            tracker = _create_tracker(settings, "cuda")
            check_tracker(tracker, settings.resolution)
        except ModelError:
            raise
        except Exception as error:  # CUDA can raise anything
            problem = f"SAM2 does not work on it ({summarize_error(error)})"
            report_cuda_failure(settings.device, problem, error)
        else:
            return tracker
    return _create_tracker(settings, "cpu")


def _create_tracker(settings: Settings, device: str) -> Sam2Tracker:
    from sago_ros.tracking.sam2 import Sam2Tracker

    use_bfloat16 = settings.precision == "auto" and _has_fast_bfloat16(device)
    network = _load_network(settings, device, use_bfloat16)
    tracker = Sam2Tracker(network, settings, device, use_bfloat16)
    warm_up_tracker(tracker, settings)
    log.info(
        "Running %s on %s in %s.",
        settings.hub_name,
        "CUDA" if device == "cuda" else "the CPU",
        "bfloat16" if use_bfloat16 else "float32",
    )
    return tracker


def _load_network(settings: Settings, device: str, use_bfloat16: bool) -> Network:
    path = Path(settings.model).expanduser()
    if path.suffix.lower() in (".pt", ".pth"):
        from sago_ros.tracking.checkpoint import CheckpointNetwork

        return CheckpointNetwork(path, settings.resolution, device, use_bfloat16)
    from sago_ros.tracking.hub import HubNetwork

    return HubNetwork(settings.hub_name, settings.resolution, device, use_bfloat16)


def _has_fast_bfloat16(device: str) -> bool:
    if device == "cuda":
        import torch

        return torch.cuda.get_device_capability() >= (8, 0)
    return get_host_cpu_features().get("avx512bf16", False)
