"""The quick test of an object against the render of the whole map, which most objects pass."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sago_ros.registration.evidence import compute_tolerance
from sago_ros.registration.images import MIN_SURFACE_ALPHA, dilate_image, erode_image
from sago_ros.registration.map_view import MapView
from sago_ros.registration.model import ObjectModel

OCCLUDER_GAP = 0.25  # of the object's size; a surface that is farther in front is another object
MIN_PIXEL_COUNT = 8
MIN_VISIBLE_FRACTION = 0.15  # of an object's silhouette, for any decision
MIN_UNCHANGED_SCORE = 0.985
MIN_UNCHANGED_FRACTION = 0.2  # of the silhouette that must agree
MIN_COLOR_CORRELATION = 0.8


@dataclass(frozen=True)
class Presence:
    """The evidence for an object at its pose in the map."""

    score: float = 0.0  # the fraction of the compared pixels that agree
    visible_fraction: float = 0.0  # of the silhouette that is compared
    color_correlation: float = 1.0


def is_unchanged(presence: Presence) -> bool:
    return (
        presence.score >= MIN_UNCHANGED_SCORE
        and presence.visible_fraction >= MIN_UNCHANGED_FRACTION
        and presence.color_correlation >= MIN_COLOR_CORRELATION
    )


def check_presence(model: ObjectModel, view: MapView) -> Presence:
    window = model.find_window(view.live.camera, np.eye(4))
    if window is None:
        return Presence()
    image = model.render_moved(window, np.eye(4), is_precise=False)
    silhouette = image.alpha > MIN_SURFACE_ALPHA
    expected = view.expected.depth[window.pixels]
    live = view.live.depth[window.pixels]
    is_shown = silhouette & (expected > image.depth - OCCLUDER_GAP * model.size)
    nearest = erode_image(np.where(is_shown, np.minimum(expected, image.depth), expected))
    is_compared = is_shown & (live > nearest - OCCLUDER_GAP * model.size)
    compared_count = np.count_nonzero(is_compared)
    if compared_count < MIN_PIXEL_COUNT:
        return Presence()

    tolerance = compute_tolerance(view.noise, float(image.depth[is_compared].mean()), model.size)
    is_behind = is_compared & (live > dilate_image(expected) + tolerance)
    agrees = is_compared & ~is_behind & (live > nearest - tolerance)
    correlation = 1.0
    interior = agrees & erode_image(silhouette)
    if view.live.color is not None and np.count_nonzero(interior) >= MIN_PIXEL_COUNT:
        colors = image.colour[interior] / image.alpha[interior, None]
        correlation = _correlate_colors(view.live.color[window.pixels][interior], colors)
    return Presence(
        score=np.count_nonzero(agrees) / compared_count,
        visible_fraction=window.visible_fraction * compared_count / np.count_nonzero(silhouette),
        color_correlation=correlation,
    )


def _correlate_colors(colors: np.ndarray, others: np.ndarray) -> float:
    """Return the normalized cross-correlation of two lists of colors [N, 3]."""
    colors = colors - colors.mean(axis=0)
    others = others - others.mean(axis=0)
    return float((colors * others).sum() / (np.linalg.norm(colors) * np.linalg.norm(others) + 1))
