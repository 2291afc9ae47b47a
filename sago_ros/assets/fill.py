"""Closing the hole that an object leaves in its support and in the walls behind it.

Flat Gaussians with the colors of the repaired surface image cover the hole. Recolored copies
replace the shadowed Gaussians around it, which preserves their relief. Lengths are in the object's
bounding radii, as in `RemovalContext`.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.lib import recfunctions
from scipy.spatial.transform import Rotation

from sago_ros.assets.contact_surfaces import ContactSurface
from sago_ros.assets.local_gaussians import LocalGaussians
from sago_ros.assets.plane_grid import PlaneGrid
from sago_ros.assets.removal_context import RemovalContext
from sago_ros.assets.surface_image import (
    HOLE_MARGIN,
    MAX_SURFACE_DEPTH,
    RepairedImage,
    SurfaceMasks,
    repair_surface_image,
)
from sago_ros.scene import Scene
from sago_ros.scene.columns import COLOR, SH0, colors_to_harmonics
from sago_ros.utils.indices import isin

MAX_CONTACT_GAP = 0.2  # between an object and a wall that it touches
MIN_VISIBLE_WEIGHT = 0.1  # in pixels, of a Gaussian behind the surface that is recolored
SURFEL_SCALES = 0.8, 0.8, 0.1  # in pixels
SURFEL_OPACITY = 0.99
RECOLOR_ITERATIONS = 4
SAMPLE_WEIGHTS = 4, 1, 1, 1, 1, 1, 1  # of a Gaussian's sample points, in its color error
MIN_RECOLORED_ALPHA = 0.05  # a fainter pixel's color is too coarsely quantized
MIN_COLOR_CHANGE = 0.015  # a Gaussian with less is not replaced


@dataclass(frozen=True, eq=False)
class Fill:
    """The change that closes a hole."""

    gaussians: Scene  # to append; they have the columns of the scene's table, and may be none
    replaced_indices: np.ndarray  # ascending, of the scene's Gaussians to hide


def compute_fill(context: RemovalContext, remnant_indices: np.ndarray) -> Fill:
    """Close the holes that an object and its remnants leave, and lift its contact shadow.

    The fill is empty if no planar surface is next to the object. Protected Gaussians are neither
    replaced nor sampled.
    """
    is_present = ~isin(context.neighbors.indices, remnant_indices)
    tables = [np.empty(0, context.scene.row_dtype)]
    replaced = [np.empty(0, np.int64)]
    for surface in context.surfaces:
        if fill := _fill_surface(context, surface, is_present):
            tables.append(fill.gaussians.table)
            replaced.append(fill.replaced_indices)
            is_present &= ~isin(context.neighbors.indices, fill.replaced_indices)
    gaussians = Scene(np.concatenate(tables), context.scene.comments)
    return Fill(gaussians, np.sort(np.concatenate(replaced)))


def _fill_surface(
    context: RemovalContext, surface: ContactSurface, is_present: np.ndarray
) -> Fill | None:
    """Return the fill of one surface, made from the context's neighbors at which `is_present`."""
    is_above = surface.grid.compute_heights(context.neighbors.centers) > surface.thickness
    layer = context.neighbors[is_present & ~is_above & ~context.is_protected]
    is_support = context.has_support and surface is context.surfaces[0]
    masks = SurfaceMasks.from_surface(
        surface=surface,
        is_behind=surface.find_pixels_behind(context.surfaces),
        obstacles=context.neighbors[is_present & is_above],
        protected=context.neighbors[context.is_protected],
        is_support=is_support,
    )
    image = repair_surface_image(
        masks, layer, is_touched=is_support or surface.gap < MAX_CONTACT_GAP
    )
    if image is None:
        return None

    grid = masks.grid
    weights = grid.compute_weights(layer, image.is_known)
    heights = grid.compute_heights(layer.centers)
    is_shallow = heights > -2 * surface.tolerance
    is_visible = (weights > MIN_VISIBLE_WEIGHT) & (heights > -MAX_SURFACE_DEPTH)
    is_editable = (masks.is_free | (masks.distances < -HOLE_MARGIN)) & (
        image.is_hole | image.is_shadow
    )
    is_selected = (is_shallow | is_visible) & grid.sample_image(is_editable, layer.centers)
    is_hidden = is_selected & is_shallow
    hidden_points = layer[is_hidden].compute_sample_points()
    is_hidden[is_hidden] = grid.sample_image(image.is_hole, hidden_points).all(axis=1)

    remaining = layer[~is_hidden]
    changes = _fit_color_changes(grid, image, remaining, is_selected[~is_hidden])
    is_recolored = np.abs(changes).max(axis=1) > MIN_COLOR_CHANGE
    copies = context.scene.gather_column("table", remaining.indices[is_recolored])
    for name, change in zip(COLOR, changes[is_recolored].T, strict=True):
        copies[name] += change / SH0

    known_harmonics = context.scene.gather_column("harmonics", layer.indices[weights > 0])
    mean_harmonics = np.average(known_harmonics, axis=0, weights=weights[weights > 0])
    surfels = _make_surfels(context, masks, image, mean_harmonics)
    return Fill(
        gaussians=Scene(np.concatenate([surfels, copies]), context.scene.comments),
        replaced_indices=np.union1d(layer.indices[is_hidden], remaining.indices[is_recolored]),
    )


def _fit_color_changes(
    grid: PlaneGrid, image: RepairedImage, layer: LocalGaussians, is_selected: np.ndarray
) -> np.ndarray:
    """Return the changes [N, 3] of the selected Gaussians with which `layer` renders as `image`."""
    colors = layer.colors.copy()
    points = layer[is_selected].compute_sample_points()
    for _ in range(RECOLOR_ITERATIONS if len(points) else 0):
        rendered, alpha = grid.render_colors(replace(layer, colors=colors))
        is_valid = (alpha > MIN_RECOLORED_ALPHA) & (image.is_known | image.is_hole)
        errors = grid.sample_image((image.colors - rendered) * is_valid[..., None], points)
        steps = np.average(errors, axis=1, weights=SAMPLE_WEIGHTS)
        colors[is_selected] = (colors[is_selected] + steps).clip(0, 1)
    return colors - layer.colors


def _make_surfels(
    context: RemovalContext, masks: SurfaceMasks, image: RepairedImage, mean_harmonics: np.ndarray
) -> np.ndarray:
    """Return the table rows of one flat Gaussian for each covered pixel of `image`.

    They share the view-dependent terms of `mean_harmonics` [K, 3], those of the surface around.
    """
    grid = masks.grid
    is_covered = image.coverage > 0
    count = int(is_covered.sum())
    harmonics = np.tile(mean_harmonics, (count, 1, 1))
    harmonics[:, 0] = colors_to_harmonics(image.colors[is_covered])
    surfels = Scene.from_arrays(
        means=context.center + context.radius * grid.compute_points(masks.heights)[is_covered],
        scales=np.tile(np.multiply(SURFEL_SCALES, grid.pixel_size * context.radius), (count, 1)),
        wxyz=np.tile(Rotation.from_matrix(grid.axes.T).as_quat()[[3, 0, 1, 2]], (count, 1)),
        opacities=SURFEL_OPACITY * image.coverage[is_covered],
        harmonics=harmonics,
    )
    return recfunctions.require_fields(surfels.table, context.scene.row_dtype)
