"""Mask-shaped frustum filtering: selecting Gaussians by 2D masks."""

from __future__ import annotations

from sago_ros.interfaces import Renderer, SegmentationRequest
from sago_ros.mff.evidence.addition import AdditionFilter
from sago_ros.mff.evidence.filter import EvidenceFilter
from sago_ros.mff.evidence.removal import RemovalFilter
from sago_ros.mff.evidence.warm_up import warm_up
from sago_ros.mff.frustum import FrustumFilter

__all__ = ["EvidenceFilter", "RemovalFilter", "make_filter", "warm_up"]


def make_filter(request: SegmentationRequest, renderer: Renderer) -> EvidenceFilter | FrustumFilter:
    """Return the filter for the positive prompts of `request`. See also `RemovalFilter`."""
    if request.refines is not None:
        return AdditionFilter(renderer)
    return FrustumFilter(renderer) if request.method == "paper" else EvidenceFilter(renderer)
