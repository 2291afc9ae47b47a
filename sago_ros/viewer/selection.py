"""Set operations on selections, for the corrections that the pipeline has no prompt for."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import ndimage

from sago_ros.geometry.camera import Camera
from sago_ros.geometry.prompt import Prompt
from sago_ros.interfaces import GaussianSelection, Renderer
from sago_ros.render import GaussianSubset
from sago_ros.utils.indices import isin, setdiff, union

MIN_BOXED_FRACTION = 0.8  # of an object's Gaussians, for a box to mean the whole object
MAX_FRAGMENT_FRACTION = 0.1  # of the subtracted Gaussians' count
FRAGMENT_EXTENT = 1.5  # of the search for fragments, in radii of the subtracted Gaussians
FRAGMENT_GRID_SIDE = 32  # voxels


def unite_selections(selection: GaussianSelection, other: GaussianSelection) -> GaussianSelection:
    return replace(
        selection,
        indices=union(selection.indices, other.indices),
        prompted_indices=union(selection.prompted_indices, other.prompted_indices),
        confidence=min(selection.confidence, other.confidence),
    )


def restrict_selection(
    selection: GaussianSelection, indices: np.ndarray
) -> GaussianSelection | None:
    """Return the part of `selection` that is `indices`, or None if that is empty."""
    if len(indices) == len(selection.indices):
        return selection
    anchors = selection.prompted_indices[isin(selection.prompted_indices, indices)]
    additions = tuple(each for each in selection.additions if isin(each.indices, indices).any())
    restricted = replace(selection, indices=indices, prompted_indices=anchors, additions=additions)
    return restricted if len(indices) else None


def subtract_prompt(
    renderer: Renderer,
    selection: GaussianSelection,
    camera: Camera,
    prompt: Prompt,
    found: GaussianSelection | None,
) -> GaussianSelection | None:
    """Return `selection` without `found`, the object at `prompt`, or None if nothing remains.

    A box that contains no whole object subtracts the Gaussians whose centers project into it.
    """
    selected = renderer.gather(selection.indices)
    is_subtracted = isin(selected.indices, found.indices if found else selected.indices[:0])
    if prompt.box:
        box = np.reshape(prompt.box, (2, 2))
        is_whole_object = found and (
            _test_in_box(renderer.gather(found.indices), camera, box).mean() >= MIN_BOXED_FRACTION
        )
        if not (is_whole_object and is_subtracted.any()):
            is_subtracted = _test_in_box(selected, camera, box)
    remaining = selected[~is_subtracted]
    if not is_subtracted.any():
        return selection
    fragments = _find_fragments(remaining, selected[is_subtracted])
    return restrict_selection(selection, setdiff(remaining.indices, fragments))


def _test_in_box(gaussians: GaussianSubset, camera: Camera, box: np.ndarray) -> np.ndarray:
    pixels, depths = camera.project(gaussians.means)
    return (depths > 0) & ((pixels >= box[0]) & (pixels <= box[1])).all(axis=1)


def _find_fragments(remaining: GaussianSubset, subtracted: GaussianSubset) -> np.ndarray:
    """Return the indices of the small connected components that remain next to `subtracted`.

    Two segmentations of one object differ slightly, so their difference is not empty.
    """
    center, radius = subtracted.compute_bounding_sphere()
    offsets = (remaining.means - center) / (FRAGMENT_EXTENT * radius)
    voxels = tuple(((offsets.clip(-1, 1) + 1) / 2 * (FRAGMENT_GRID_SIDE - 1)).round().astype(int).T)
    occupancy = np.zeros((FRAGMENT_GRID_SIDE,) * 3, bool)
    occupancy[voxels] = True
    labels = ndimage.label(occupancy, np.ones((3, 3, 3)))[0][voxels]
    is_small = np.bincount(labels)[labels] < MAX_FRAGMENT_FRACTION * len(subtracted)
    return remaining.indices[is_small & (np.abs(offsets) < 1).all(axis=1)]
