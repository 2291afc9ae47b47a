"""The planar surfaces that an object touches or hides: its support and the walls behind it.

Lengths are in the object's bounding radii, as in `RemovalContext`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sago_ros.assets.ellipsoids import sample_evenly
from sago_ros.assets.local_gaussians import LocalGaussians
from sago_ros.assets.plane_grid import PlaneGrid
from sago_ros.assets.visual_hull import VOXEL_SIZE, VisualHull
from sago_ros.geometry.orbit import Orbit
from sago_ros.geometry.up import fit_plane

SEARCH_STEP_DEGREES = 45  # between the directions in which a wall is sought
MIN_TILT_COSINE = np.cos(np.radians(32))  # between such a direction and a wall's normal
MAX_CANDIDATE_COUNT = 4  # of those directions, that are refined
HYPOTHESIS_COUNT = 200  # RANSAC's planes in each direction
MAX_POINT_COUNT = 1500  # of the visual hull
BACK_PERCENTILE = 4  # of the heights of those points, which ignores a strap or a streak
MAX_FLAT_DEVIATION = 0.12  # the RMS distance of a flat object's points from their plane
MAX_WALL_GAP = 0.4  # between a wall and the object
MAX_PENETRATION = 0.25  # of the object's Gaussians into a wall
MAX_PLANE_COSINE = 0.6  # between the normals of two surfaces
RING_DISTANCES = 0.05, 0.35  # from the footprint, between which a surface is measured
WALL_TOLERANCE = 0.06  # of the ring's points from a wall
MIN_FIRST_SCORE = 0.4  # of the surface that holds an object without a known support
MIN_WALL_SCORE = 0.55  # of each further surface
MAX_SEARCH_GAUSSIANS = 30_000
MIN_WALL_PIXELS = 30
MAX_OPEN_DEGREES = 120  # of the ring, without a point on the wall
RAY_START = 0.2  # above the plane
TOLERANCE_RANGE = 0.035, 0.12  # of heights that count as on the surface
CONTACT_HEIGHT = 0.15  # above the object's lowest point


@dataclass(frozen=True, eq=False)
class ContactSurface:
    """A plane next to an object, whose normal points to the object."""

    grid: PlaneGrid
    heights: np.ndarray  # [H, W] of the surroundings, as seen along the normal; -inf if none
    tolerance: float  # of `heights` on the surface, which is larger if it is rough
    distances: np.ndarray  # [H, W] from the object's footprint, negative inside it
    is_contact: np.ndarray  # [H, W] bool: the part of the footprint that the object touches
    gap: float  # between the plane and the object
    penetration: float  # of the object's Gaussians behind the plane; negative if there is a gap

    @classmethod
    def from_plane(
        cls, plane: np.ndarray, points: np.ndarray, exterior: LocalGaussians
    ) -> ContactSurface:
        """Measure the surroundings `exterior` of an object with the voxels `points` [N, 3]."""
        grid = PlaneGrid.from_points(plane, points, pixel_size=VOXEL_SIZE)
        point_heights = grid.compute_heights(points)
        gap = max(float(np.percentile(point_heights, 1)), 0.0)
        distances = grid.compute_distances(grid.rasterize_points(points))
        heights = grid.render_heights(exterior, RAY_START)
        residuals = np.abs(heights[_is_in_ring(distances)])
        residuals = residuals[residuals < TOLERANCE_RANGE[1]]
        tolerance = np.clip(3 * np.median(residuals) if len(residuals) else 0, *TOLERANCE_RANGE)
        return cls(
            grid=grid,
            heights=heights,
            tolerance=float(tolerance),
            distances=distances,
            is_contact=grid.rasterize_points(points[point_heights < gap + CONTACT_HEIGHT]),
            gap=gap,
            penetration=-float(np.percentile(point_heights, BACK_PERCENTILE)),
        )

    @property
    def thickness(self) -> float:
        """The height up to which a Gaussian is part of the surface."""
        return 1.5 * self.tolerance

    def find_pixels_behind(self, others: list[ContactSurface]) -> np.ndarray:
        """Return the mask [H, W] of the pixels that are behind one of `others`."""
        points = self.grid.compute_points(np.zeros(self.grid.shape))
        return _find_points_behind(points, [each for each in others if each is not self], margin=1)


def find_contact_surfaces(
    hull: VisualHull, neighbors: LocalGaussians, up: np.ndarray, support: np.ndarray | None
) -> list[ContactSurface]:
    """Return the surface of the plane `support` [4], if there is one, followed by the walls."""
    exterior = neighbors[hull.compute_distances(neighbors.centers) > VOXEL_SIZE / 2]
    points = sample_evenly(hull.points, MAX_POINT_COUNT)
    orbit = Orbit.from_eye(np.ones(3), np.zeros(3), up)
    normals = [orbit.get_direction(yaw, pitch=0) for yaw in range(0, 360, SEARCH_STEP_DEGREES)]
    surfaces = []
    if support is None:
        normals.append(up)
        midplane = fit_plane(points)
        if midplane[4] < MAX_FLAT_DEVIATION:  # a flat object may lie on any slope
            normals += [midplane[:3], -midplane[:3]]
    else:
        surfaces.append(ContactSurface.from_plane(support, hull.points, exterior))

    sample = exterior.select_largest(MAX_SEARCH_GAUSSIANS)
    candidates = [_fit_wall(normal, points, sample, surfaces) for normal in normals]
    for candidate in sorted(candidates, key=lambda each: -each.score)[:MAX_CANDIDATE_COUNT]:
        cosines = [abs(candidate.plane[:3] @ surface.grid.normal) for surface in surfaces]
        if candidate.score and max(cosines, default=0) < MAX_PLANE_COSINE:
            wall = _fit_wall(candidate.plane[:3], points, exterior, surfaces)
            if wall.score > (MIN_WALL_SCORE if surfaces else MIN_FIRST_SCORE):
                surfaces.append(ContactSurface.from_plane(wall.plane, hull.points, exterior))
    return surfaces


class _Wall(NamedTuple):
    plane: np.ndarray  # [4]
    score: float  # the fraction of the ring on the plane; 0 unless that surrounds the footprint


def _is_in_ring(distances: np.ndarray) -> np.ndarray:
    return (distances > RING_DISTANCES[0]) & (distances < RING_DISTANCES[1])


def _fit_wall(
    normal: np.ndarray, points: np.ndarray, exterior: LocalGaussians, known: list[ContactSurface]
) -> _Wall:
    """Fit a plane to what is visible around the object's `points` [N, 3] along `-normal`."""
    back, median = np.percentile(points @ normal, (BACK_PERCENTILE, 50))
    no_wall = _Wall(np.append(normal, -back), score=0.0)
    grid = PlaneGrid.from_points(no_wall.plane, points, pixel_size=2 * VOXEL_SIZE)
    is_ring = _is_in_ring(grid.compute_distances(grid.rasterize_points(points)))
    start_height = min(median - back, RAY_START) + 2 * RAY_START
    ring = grid.compute_points(grid.render_heights(exterior, start_height).clip(min=-2))[is_ring]
    # A wall does not continue behind a known surface.
    is_open = ~_find_points_behind(ring, known, margin=-1)
    is_hit = is_open & (grid.compute_heights(ring) > -MAX_WALL_GAP - RAY_START)
    hits = ring[is_hit]
    if len(hits) < MIN_WALL_PIXELS:
        return no_wall

    triples = hits[np.random.default_rng(0).integers(len(hits), size=(HYPOTHESIS_COUNT, 3))]
    planes = fit_plane(triples, np.ones((HYPOTHESIS_COUNT, 3)))[:, :4]
    planes *= np.sign(planes[:, :3] @ normal)[:, None]
    backs, medians = np.percentile(
        points @ planes[:, :3].T - planes[:, 3], (BACK_PERCENTILE, 50), axis=0
    )
    is_plausible = (planes[:, :3] @ normal > MIN_TILT_COSINE) & (backs < MAX_WALL_GAP)
    is_plausible &= (backs > -MAX_PENETRATION) & (medians > -WALL_TOLERANCE)
    residuals = np.abs(hits @ planes[:, :3].T - planes[:, 3])
    votes = (1 - residuals / WALL_TOLERANCE).clip(min=0).sum(axis=0) * is_plausible
    is_inlier = residuals[:, votes.argmax()] < WALL_TOLERANCE
    if not votes.any() or is_inlier.sum() < MIN_WALL_PIXELS:
        return no_wall

    surrounding = np.vstack([hits[is_inlier], ring[~is_open]]) - points.mean(axis=0)
    angles = np.sort(np.arctan2(*grid.axes[:2] @ surrounding.T))
    if np.degrees(np.diff(angles, append=angles[0] + 2 * np.pi).max()) > MAX_OPEN_DEGREES:
        return no_wall
    plane = fit_plane(hits[is_inlier])[:4]
    plane *= np.sign(plane[:3] @ normal)
    return _Wall(plane * (1, 1, 1, -1), score=is_inlier.sum() / is_open.sum())


def _find_points_behind(
    points: np.ndarray, surfaces: list[ContactSurface], margin: float
) -> np.ndarray:
    """Return which `points` [..., 3] are more than `margin` tolerances behind any surface."""
    is_behind = np.zeros(points.shape[:-1], bool)
    for surface in surfaces:
        is_behind |= surface.grid.compute_heights(points) < -margin * surface.tolerance
    return is_behind
