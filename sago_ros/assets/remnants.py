"""The Gaussians that belong to an object but not to its selection, and show once it is gone.

Lengths are in the object's bounding radii, as in `RemovalContext`.
"""

from __future__ import annotations

import numpy as np
from scipy.spatial import KDTree

from sago_ros.assets.contact_surfaces import ContactSurface
from sago_ros.assets.ellipsoids import sample_evenly
from sago_ros.assets.local_gaussians import SAMPLE_SIGMAS, LocalGaussians
from sago_ros.assets.removal_context import RemovalContext
from sago_ros.geometry.masks import dilate

INTERIOR_DISTANCE = 0.02  # from the visual hull, within which a point is inside the object
SHELL_DISTANCE = 0.15  # the same, within which it may be part of the object's surface
EXTERIOR_DISTANCE = 0.28  # the same, up to which neighbors are considered
MIN_COMPACT_FRACTION = 0.7  # of a Gaussian's sample points that are within the shell
COLOR_WEIGHT = 0.25  # the length that corresponds to an RGB distance of 1 in a feature distance
MIN_FOREIGN_DISTANCE = 0.1  # the feature distance from the object that makes a solid a neighbor
MAX_DISTANCE_RATIO = 0.5  # of a shell Gaussian's feature distances to the object and to a neighbor
PROPAGATION_STEPS = 2  # of that distance, by which a neighbor is followed into the hull
MIN_SOLID_OPACITY = 0.15
MAX_TREE_SIZE = 15_000
SEARCH_TOLERANCE = 0.5  # the relative error that a nearest neighbor's distance may have
STAIN_MARGIN = 0.06  # around the contact area
STAIN_COLOR_DISTANCE = 0.1  # in RGB, from the colors of the surrounding surface
PALETTE_DISTANCES = 0.2, 0.6  # from the footprint, between which the surface is sampled
PALETTE_SIZE = 500
PALETTE_QUANTILE = 0.05  # the fraction of the surrounding surface that a regular color matches


def find_remnants(context: RemovalContext) -> np.ndarray:
    """Return the ascending scene indices of the stump, smoke, streaks and stains of an object.

    None of them is protected or part of the object.
    """
    distances = context.hull.compute_distances(context.neighbors.centers)
    is_near = distances < EXTERIOR_DISTANCE
    nearby = context.neighbors[is_near]
    distances = distances[is_near]
    is_protected = context.is_protected[is_near]

    points = nearby.compute_sample_points()
    is_rooted = np.zeros(len(nearby), bool)  # its center is in or behind a surface
    is_flat = np.zeros(len(nearby), bool)  # all of it is
    is_stain = np.zeros(len(nearby), bool)
    for surface in context.surfaces:
        heights = surface.grid.compute_heights(nearby.centers)
        tops = heights + SAMPLE_SIGMAS * nearby.compute_deviations(surface.grid.normal)
        is_rooted |= heights < surface.tolerance
        is_flat |= tops < surface.thickness
        is_stain |= _find_stains(nearby, surface, context.neighbors)
        # What lies behind a surface counts as inside the object if the object covers it.
        depths = (surface.tolerance - surface.grid.compute_heights(points)).clip(min=0)
        points = points + depths[..., None] * surface.grid.normal
    point_distances = context.hull.compute_distances(points)
    is_compact = (point_distances < SHELL_DISTANCE).mean(axis=1) > MIN_COMPACT_FRACTION

    # A wide Gaussian in a surface is part of it, even if it is thick.
    is_candidate = ~is_flat & (is_compact | ~is_rooted) | is_stain
    is_remnant = _classify_gaussians(
        gaussians=nearby[is_candidate],
        target=context.target,
        is_interior=((point_distances[:, 0] < INTERIOR_DISTANCE) | is_stain)[is_candidate],
        is_exterior=(is_protected | (distances >= SHELL_DISTANCE) & ~is_rooted)[is_candidate],
    )
    return nearby.indices[is_candidate][is_remnant]


def _classify_gaussians(
    gaussians: LocalGaussians,
    target: LocalGaussians,
    is_interior: np.ndarray,
    is_exterior: np.ndarray,
) -> np.ndarray:
    """Return which `gaussians` belong to `target`, and not to a neighbor that touches it.

    Those that are neither `is_interior` nor `is_exterior` must resemble `target` clearly more than
    any neighbor. Interior ones are spared only if they continue a neighbor.
    """
    candidates = gaussians[~is_exterior]
    is_interior = is_interior[~is_exterior]
    target_distances = _measure_distances(candidates, target)
    is_foreign = is_exterior.copy()
    is_foreign[~is_exterior] = ~is_interior & (target_distances > MIN_FOREIGN_DISTANCE)
    neighbors = gaussians[is_foreign & (gaussians.opacities > MIN_SOLID_OPACITY)]
    neighbor_distances = _measure_distances(candidates, neighbors)
    # A neighbor's face that touches the object is inside the hull, so the search follows it.
    is_unlike = is_interior & (target_distances > MIN_FOREIGN_DISTANCE)
    for _ in range(PROPAGATION_STEPS):
        is_reached = is_unlike & (neighbor_distances < MIN_FOREIGN_DISTANCE)
        is_unlike &= ~is_reached
        reached_distances = _measure_distances(candidates[is_unlike], candidates[is_reached])
        neighbor_distances[is_unlike] = np.minimum(neighbor_distances[is_unlike], reached_distances)
    is_remnant = np.zeros(len(gaussians), bool)
    is_remnant[~is_exterior] = np.where(
        is_interior,
        neighbor_distances > target_distances.clip(max=MIN_FOREIGN_DISTANCE),
        target_distances < (MAX_DISTANCE_RATIO * neighbor_distances).clip(max=SHELL_DISTANCE),
    )
    return is_remnant


def _measure_distances(queries: LocalGaussians, references: LocalGaussians) -> np.ndarray:
    """Return each query's feature distance [N] to the nearest reference, in position and color."""

    def get_features(gaussians: LocalGaussians) -> np.ndarray:
        return np.hstack([gaussians.centers, COLOR_WEIGHT * gaussians.colors])

    tree = KDTree(sample_evenly(get_features(references), MAX_TREE_SIZE))
    max_distance = SHELL_DISTANCE / MAX_DISTANCE_RATIO
    return tree.query(
        get_features(queries), eps=SEARCH_TOLERANCE, distance_upper_bound=max_distance
    )[0]


def _find_stains(
    gaussians: LocalGaussians, surface: ContactSurface, neighbors: LocalGaussians
) -> np.ndarray:
    """Return which `gaussians` are in the contact area and unlike the surface around it."""
    grid = surface.grid
    in_plane = neighbors[np.abs(grid.compute_heights(neighbors.centers)) < 2 * surface.tolerance]
    distances = grid.sample_image(surface.distances, in_plane.centers)
    ring = in_plane[(distances > PALETTE_DISTANCES[0]) & (distances < PALETTE_DISTANCES[1])]
    is_stain = np.abs(grid.compute_heights(gaussians.centers)) < 2 * surface.tolerance
    if not len(ring):
        return np.zeros_like(is_stain)
    contact_area = dilate(surface.is_contact, round(STAIN_MARGIN / grid.pixel_size))
    is_covered = grid.sample_image(contact_area, gaussians.compute_sample_points())
    is_stain &= is_covered[:, 0] & (is_covered.mean(axis=1) > MIN_COMPACT_FRACTION)
    palette = KDTree(sample_evenly(ring.colors, PALETTE_SIZE))
    rank = 1 + int(PALETTE_QUANTILE * palette.n)
    color_distances = palette.query(gaussians.colors[is_stain], k=[rank])[0][:, 0]
    is_stain[is_stain] = color_distances > STAIN_COLOR_DISTANCE
    return is_stain
