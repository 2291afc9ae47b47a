"""Image sides that SAM2 accepts."""

from __future__ import annotations

from sago_ros.settings import RESOLUTIONS


def scale_resolution(resolution: int, factor: float) -> int:
    """Return the member of `RESOLUTIONS` that is nearest to `factor` times `resolution`."""
    return min(RESOLUTIONS, key=lambda side: abs(side - factor * resolution))
