"""The image of a surface that an object leaves, and the image that the surface should have.

Lengths are in the object's bounding radii, as in `RemovalContext`.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull

from sago_ros.assets.contact_surfaces import ContactSurface
from sago_ros.assets.inpainting import blur_image, inpaint_image, interpolate_image
from sago_ros.assets.local_gaussians import LocalGaussians
from sago_ros.assets.plane_grid import PlaneGrid
from sago_ros.assets.shadows import compute_shadow_gains
from sago_ros.geometry.masks import dilate

SUBDIVISION = 2  # pixels along one pixel of a `ContactSurface`
MAX_SURFACE_DEPTH = 0.25  # behind its plane; a glossy surface has its reflections there
MIN_SUPPORTED_FRACTION = 0.75  # of the contact area, that is expected to lie within the surface
MIN_STABLE_FRACTION = 0.5  # the same, without which the object would fall off its support
OBSTACLE_HEIGHT = 0.1  # above the surface; a neighbor that comes lower stands on it
MIN_OBSERVED_ALPHA = 0.35
MIN_OPAQUE_ALPHA = 0.93
MIN_RING_PIXELS = 100  # observed around the footprint
HOLE_ALPHA_RATIO = 0.7  # to the lowest decile of the surrounding surface's alpha
HOLE_MARGIN = 0.07
MAX_HOLE_DISTANCE = 0.4  # from the footprint, of empty pixels that are connected to it
MAX_SHADOW_GAIN = 2.2  # darker pixels have too little texture left, and are inpainted
MIN_GAIN_CHANGE = 0.02
MAX_DEFECT_FRACTION = 0.05  # of the contact area; with more, no camera saw any of it
FEATHER_WIDTH = 0.07


@dataclass(frozen=True, eq=False)
class SurfaceMasks:
    """Where a surface is, at the resolution of its image."""

    grid: PlaneGrid
    distances: np.ndarray  # [H, W] from the footprint, negative inside it
    heights: np.ndarray  # [H, W] of the relief, interpolated under the object
    is_contact: np.ndarray  # [H, W] bool, like all of the following
    is_inside: np.ndarray  # within the surface's outline, and not on a protected neighbor
    is_free: np.ndarray  # no neighbor stands there

    @classmethod
    def from_surface(
        cls,
        surface: ContactSurface,
        is_behind: np.ndarray,
        obstacles: LocalGaussians,
        protected: LocalGaussians,
        is_support: bool,
    ) -> SurfaceMasks:
        """`is_behind` marks the pixels of `surface.grid` that other surfaces hide."""
        start_height = surface.thickness + OBSTACLE_HEIGHT
        is_obstacle = surface.grid.render_heights(obstacles, start_height) > -surface.tolerance
        is_protected = surface.grid.render_heights(protected, start_height) > -surface.tolerance
        is_open = ~(is_obstacle | is_protected | is_behind)
        # What a neighbor's outline encloses is its underside.
        is_blocked = ~ndimage.binary_propagation(is_open & (surface.distances < 0), mask=is_open)
        is_inside = _find_surface_extent(surface, is_behind, is_support)
        is_level = (np.abs(surface.heights) < surface.tolerance) & ~is_blocked
        is_level &= surface.distances > HOLE_MARGIN
        heights = blur_image(np.where(is_level, surface.heights, 0)[..., None], is_level, 2.0)
        grid = surface.grid.subdivided(SUBDIVISION)
        return cls(
            grid=grid,
            distances=grid.resample_image(surface.distances),
            heights=grid.resample_image(interpolate_image(heights, is_level)[..., 0]),
            is_contact=grid.resample_image(surface.is_contact),
            is_inside=grid.resample_image(is_inside & ~(is_protected & (surface.distances > 0))),
            is_free=grid.resample_image(~dilate(is_blocked, 1)),
        )


@dataclass(frozen=True, eq=False)
class RepairedImage:
    """A surface without the object's hole and shadow."""

    colors: np.ndarray  # [H, W, 3] from 0 to 1
    coverage: np.ndarray  # [H, W] from 0 to 1: the opacity that new Gaussians must add
    is_known: np.ndarray  # [H, W] bool: observed, though perhaps in shadow
    is_hole: np.ndarray  # [H, W] bool: inpainted
    is_shadow: np.ndarray  # [H, W] bool: brightened


def repair_surface_image(
    masks: SurfaceMasks, layer: LocalGaussians, is_touched: bool
) -> RepairedImage | None:
    """Render a surface, lift its shadow and inpaint its hole.

    Args:
        masks: Of the surface.
        layer: The Gaussians in and behind the surface.
        is_touched: Whether the object touched the surface. If not, only true holes are closed.

    Returns:
        None if too little of the surface was observed.
    """
    grid = masks.grid
    colors, alpha = grid.render_colors(layer)
    is_observed = masks.is_free & masks.is_inside & (alpha > MIN_OBSERVED_ALPHA)
    is_ring = is_observed & (masks.distances > 2 * HOLE_MARGIN + FEATHER_WIDTH)
    if is_ring.sum() < MIN_RING_PIXELS:
        return None

    # What is far behind the surface contributes to its color, but does not close a hole.
    shallow = layer[grid.compute_heights(layer.centers) > -MAX_SURFACE_DEPTH]
    surface_alpha = grid.render_colors(shallow)[1]
    is_covered = masks.distances < HOLE_MARGIN
    is_empty = (alpha <= MIN_OBSERVED_ALPHA) & (masks.distances < MAX_HOLE_DISTANCE)
    is_defect = ndimage.binary_propagation(is_empty & is_covered, mask=is_empty & masks.is_inside)
    min_alpha = HOLE_ALPHA_RATIO * np.percentile(surface_alpha[is_ring], 10)
    is_defect |= is_covered & (surface_alpha < min_alpha)
    is_translucent = is_covered & (surface_alpha < MIN_OPAQUE_ALPHA) & is_touched
    gains = np.ones_like(colors)
    if is_touched:
        gains = compute_shadow_gains(colors, is_observed, masks.distances)
        is_defect |= is_covered & (gains.mean(axis=2) > MAX_SHADOW_GAIN)
        defect_count = (is_defect | is_translucent)[masks.is_contact].sum()
        if defect_count > MAX_DEFECT_FRACTION * masks.is_contact.sum():
            is_defect |= masks.is_contact

    is_hole = (grid.compute_distances(is_defect) < HOLE_MARGIN) & masks.is_inside
    is_known = is_observed & ~is_hole
    if not is_known.any():
        return None
    patch_distances = grid.compute_distances(is_hole | is_translucent & masks.is_inside)
    coverage = (1 - patch_distances / FEATHER_WIDTH).clip(0, 1) ** 2 * masks.is_inside
    colors = inpaint_image(
        image=colors * gains.clip(max=MAX_SHADOW_GAIN),
        is_known=is_known,
        is_missing=(coverage > 0) & ~is_known,
    )
    return RepairedImage(
        colors=colors.clip(0, 1),
        coverage=coverage,
        is_known=is_known,
        is_hole=is_hole,
        is_shadow=np.abs(gains - 1).max(axis=2) > MIN_GAIN_CHANGE,
    )


def _find_surface_extent(
    surface: ContactSurface, is_behind: np.ndarray, is_support: bool
) -> np.ndarray:
    """Return the mask [H, W] of the surface with its holes, up to an edge like a table's."""
    contact_count = surface.is_contact.sum()
    # A glossy surface has little in its plane, so the search goes deeper if it has to.
    for depth in (2 * surface.tolerance, MAX_SURFACE_DEPTH):
        is_solid = ((surface.heights > -depth) | is_behind) & (surface.distances > 0)
        is_inside = _fill_convex_hull(ndimage.binary_opening(is_solid, np.ones((2, 2))))
        supported_count = is_inside[surface.is_contact].sum()
        if supported_count >= MIN_SUPPORTED_FRACTION * contact_count:
            break
    # A black or glossy support may have no Gaussians near its plane, and so a false edge.
    is_unstable = supported_count < MIN_STABLE_FRACTION * contact_count
    has_reflection = surface.penetration > MAX_SURFACE_DEPTH
    if is_support and is_inside.any() and (is_unstable or has_reflection):
        is_inside = _fill_convex_hull(is_inside | (surface.distances < HOLE_MARGIN))
    return is_inside & ~is_behind


def _fill_convex_hull(mask: np.ndarray) -> np.ndarray:
    """Return the convex hull [H, W] of `mask`, which is empty or contains a 2 x 2 block."""
    if not mask.any():
        return mask
    edges = ConvexHull(np.argwhere(mask)).equations
    pixels = np.moveaxis(np.indices(mask.shape), 0, -1)
    return (pixels @ edges[:, :2].T + edges[:, 2] < 0.5).all(axis=-1)
