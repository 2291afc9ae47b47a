"""Cameras that cover a scene or a region: a greedy selection among low-resolution probes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from sago_ros.geometry.box import Box
from sago_ros.geometry.camera import Camera
from sago_ros.geometry.orbit import Orbit
from sago_ros.geometry.percentiles import compute_weighted_quantiles, sample_by_weight
from sago_ros.interfaces import Renderer
from sago_ros.render.subset import GaussianSubset
from sago_ros.render.view import MaskWeights, View
from sago_ros.scene.gaussians import get_max_scale

REAR_PROBE_SIDE = 16  # pixels


@dataclass(frozen=True)
class ViewPlanningConfig:
    """Lengths are in extents: the median distance of the searched Gaussians from their median."""

    min_sample_count: int = 2000
    """A region that has fewer Gaussians of the scene's sample is sampled again."""
    foreground_radius: float = 4.0
    """With no region, Gaussians farther from the center are background."""
    voxels_per_extent: int = 8
    """The resolution at which coverage is counted."""
    probe_count: int = 160
    """The number of candidate cameras."""
    probe_side: int = 96
    """The side of their renders, in pixels."""
    fov: float = 60
    """Their field of view, in degrees."""
    distances: tuple[float, float] = (0.4, 3.5)
    """The range of their distances from their targets."""
    pitches: tuple[float, float] = (10, 45)
    """The range of their elevations, in degrees."""
    resolved_weight: float = 0.5
    """A Gaussian with this blending weight in a probe, in pixels, counts as fully resolved."""
    occluder_depth: float = 0.7
    """A Gaussian is an occluder if it is nearer than this fraction of a probe's median depth."""
    occluder_angle: float = 0.03
    """Its largest scale must also exceed this fraction of its depth."""
    occlusion_exponent: float = 3
    """The exponent of the fraction of a probe without occluders, which weights its coverage."""
    min_rear_alpha: float = 0.7
    """A camera is enclosed if the view opposite its own is this opaque."""
    min_interior_coverage: float = 0.25
    """The scene is a room if such cameras have this fraction of the coverage of all."""
    min_exclusive_coverage: float = 0.4
    """The others must also lack this fraction of theirs, unlike around a hollow object."""
    max_view_count: int = 20
    """The largest number of cameras that are selected."""
    min_gain: float = 0.025
    """A camera is selected only if it adds this fraction to the coverage."""


CONFIG = ViewPlanningConfig()


@dataclass(frozen=True, eq=False)
class _SearchVolume:
    center: np.ndarray  # [3]
    extent: float
    region: Box | None

    def find_voxels(self, points: np.ndarray) -> np.ndarray:
        """Return the flat voxel index [N] of `points` [N, 3], or -1 outside the volume."""
        offsets = (points - self.center) / self.extent
        if self.region:
            is_inside = self.region.contains(points)
        else:
            is_inside = np.linalg.norm(offsets, axis=1) < CONFIG.foreground_radius
        side = round(2 * CONFIG.foreground_radius * CONFIG.voxels_per_extent)
        coordinates = (offsets * CONFIG.voxels_per_extent + side / 2).clip(0, side - 1).astype(int)
        return np.where(is_inside, coordinates @ (side**2, side, 1), -1)


def plan_cameras(
    renderer: Renderer,
    scene_sample: GaussianSubset,
    up: np.ndarray,
    region: Box | None,
    on_probe: Callable[[float], None],
) -> list[Camera]:
    """Return cameras that together resolve the most Gaussians, the most useful first.

    A room is viewed only from inside: the backs of its walls can have much detail too.
    `on_probe` is called with the completed fraction before each probe.
    """
    points, typical_scale = _sample_points(renderer, scene_sample, region)
    if not len(points):
        return []
    center = np.median(points, axis=0)
    extent = float(np.median(np.linalg.norm(points - center, axis=1)) + typical_scale) or 1.0
    volume = _SearchVolume(center, extent, region)
    cameras = _list_candidates(volume, points, up)
    rows = []
    is_inside = np.zeros(len(cameras), bool)
    for index, camera in enumerate(cameras):
        on_probe(index / len(cameras))
        rows.append(_measure_coverage(renderer, volume, camera))
        is_inside[index] = _is_enclosed(renderer, camera)
    coverages = sparse.vstack(rows).tocsr()
    usable = np.flatnonzero(is_inside | (not _is_room(coverages, is_inside)))
    return [cameras[usable[row]] for row in select_covering_rows(coverages[usable])]


def _is_room(coverages: sparse.csr_array, is_inside: np.ndarray) -> bool:
    if is_inside.all() or not is_inside.any():
        return False  # there is no choice to make
    interior, exterior = (
        coverages[np.flatnonzero(mask)].max(axis=0).toarray() for mask in (is_inside, ~is_inside)
    )
    return bool(
        interior.sum() > CONFIG.min_interior_coverage * np.maximum(interior, exterior).sum()
        and (interior - exterior).clip(0).sum() > CONFIG.min_exclusive_coverage * interior.sum()
    )


def select_covering_rows(coverages: sparse.csr_array) -> list[int]:
    """Return rows of `coverages` [cameras, voxels] that greedily maximize the columns' maxima."""
    covered = np.zeros(coverages.shape[1])
    improvements = coverages.copy()
    selected: list[int] = []
    while len(selected) < CONFIG.max_view_count:
        improvements.data = (coverages.data - covered[coverages.indices]).clip(0)
        gains = improvements.sum(axis=1)
        row = int(gains.argmax())
        if gains[row] <= CONFIG.min_gain * covered.sum():
            break
        selected.append(row)
        covered += improvements[[row]].toarray()[0]
    return selected


def _sample_points(
    renderer: Renderer, gaussians: GaussianSubset, region: Box | None
) -> tuple[np.ndarray, float]:
    """Return centers [P, 3] in `region` and their median scale, given the scene's sample."""
    if region:
        gaussians = gaussians[region.contains(gaussians.means)]
        if len(gaussians) < CONFIG.min_sample_count:  # a small region, whose crop is cheap
            gaussians = renderer.crop(region.to_region())
    if not len(gaussians):
        return np.empty((0, 3)), 0.0
    return gaussians.sample_means().astype(float), float(np.median(get_max_scale(gaussians.scales)))


def _list_candidates(volume: _SearchVolume, points: np.ndarray, up: np.ndarray) -> list[Camera]:
    """Return upright cameras that face some of `points` [P, 3] from random directions."""
    voxels = volume.find_voxels(points)
    order = np.argsort(voxels, kind="stable")
    weights = (voxels >= 0) / np.sqrt(np.bincount(voxels + 1)[voxels + 1]) + 1e-9
    targets = points[order[sample_by_weight(weights[order], CONFIG.probe_count)]]
    orbit = Orbit.from_eye(volume.center + volume.extent, volume.center, up)
    rng = np.random.default_rng(0)
    return [
        orbit.make_camera(
            center=target,
            distance=volume.extent * np.exp(rng.uniform(*np.log(CONFIG.distances))),
            yaw=rng.uniform(0, 360),
            pitch=rng.uniform(*CONFIG.pitches),
            fov=CONFIG.fov,
            side=CONFIG.probe_side,
        )
        for target in targets
    ]


def _is_enclosed(renderer: Renderer, camera: Camera) -> bool:
    rear_pose = camera.camera_to_world * (-1, 1, -1, 1)
    rear_camera = replace(camera.fitted(REAR_PROBE_SIDE), camera_to_world=rear_pose)
    return bool(renderer.render([View(rear_camera)])[0].alpha.mean() > CONFIG.min_rear_alpha)


def _measure_coverage(
    renderer: Renderer, volume: _SearchVolume, camera: Camera
) -> sparse.csr_array:
    """Return [1, voxels]: the square root of the number of Gaussians that `camera` resolves."""
    no_masks = np.zeros((0, camera.height, camera.width), bool)
    lift = renderer.lift([View(camera)], [no_masks])[0]
    resolved = (lift.total_weights / CONFIG.resolved_weight).clip(max=1)
    voxel_count = round(2 * CONFIG.foreground_radius * CONFIG.voxels_per_extent) ** 3
    counts = np.bincount(volume.find_voxels(lift.means) + 1, resolved, voxel_count + 1)[1:]
    visibility = 1 - _measure_occlusion(camera, lift, resolved) if counts.any() else 0
    return sparse.csr_array(visibility**CONFIG.occlusion_exponent * np.sqrt(counts)[None])


def _measure_occlusion(camera: Camera, lift: MaskWeights, resolved: np.ndarray) -> float:
    """Return the image's fraction of large, near Gaussians, as of a ceiling seen from above."""
    depths = camera.project(lift.means)[1]
    (median_depth,) = compute_weighted_quantiles(depths, resolved, 0.5)
    is_occluder = depths < CONFIG.occluder_depth * median_depth
    is_occluder &= lift.max_scales > CONFIG.occluder_angle * depths
    return float(lift.total_weights[is_occluder].sum() / lift.total_weights.sum())
