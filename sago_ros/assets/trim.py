"""Trimming the Gaussians that straddle an object's surface, and dropping its floaters.

The object's own silhouettes, thresholded in views from all sides, are the target. Gradient descent
shrinks each Gaussian within its original extent, so that alpha outside them vanishes and alpha
inside them remains. Lengths are in pixels of those views.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.lib import recfunctions
from scipy import ndimage

from sago_ros.assets.ellipsoids import Ellipsoids, sample_evenly
from sago_ros.assets.silhouettes import MAX_ALPHA, attenuate_transmittance, compute_gradients
from sago_ros.geometry.masks import dilate
from sago_ros.geometry.orbit import Orbit
from sago_ros.render.subset import MAX_SAMPLE_COUNT, GaussianSubset
from sago_ros.scene import Scene
from sago_ros.scene.columns import FILTER_3D
from sago_ros.scene.gaussians import get_max_scale

PIXELS_PER_RADIUS = 56  # of the object's bounding sphere
MAX_DISTANCE = 2.5 * PIXELS_PER_RADIUS  # from the center, beyond which a Gaussian is a floater
IMAGE_MARGIN = 20  # around the centers
VIEW_COUNT = 30
PITCH_RANGE = -5, 65  # in degrees; opposite views have the same silhouette
YAW_STEP_DEGREES = 137.5  # the golden angle, which spreads any number of views evenly
SILHOUETTE_LEVEL = 0.61  # of the alpha of the object's opaque parts
MIN_COMPONENT_FRACTION = 0.01  # of a silhouette's area; a smaller separate part is a floater
MIN_FLOATER_GAP = 2  # half of the distance by which a part is separate
MIN_FLOATER_VIEWS = 6  # in which all of a Gaussian must be outside the silhouette to be dropped
MIN_OPTIMIZED_SCALE = 0.5  # smaller Gaussians are kept or dropped, but not changed
EPOCH_COUNT = 3
INSIDE_WEIGHT = 3.0  # the cost of lost alpha inside a silhouette, relative to alpha outside it
INSIDE_RAMP = 0.1  # the lost alpha at which a pixel's cost reaches that slope
LEARNING_RATES = np.repeat([0.06, 0.04, 0.06], [3, 3, 1])  # translation, log scale, log opacity
MOMENT_DECAYS = 0.7, 0.95  # Adam's betas
MIN_GRADIENT = 0.003  # Adam's epsilon, which keeps Gaussians without a real gradient in place
PARAMETER_PENALTY = 0.004  # reverts the changes that no view needs, since they alter the colors
EXTENT_SIGMAS = 2.0  # at which a changed Gaussian must lie within the original
MAX_OPACITY_GAIN = 2.0
MIN_OPACITY = 0.02  # a Gaussian that was faded below it is dropped
MIN_CHANGE = 0.02  # of any parameter; a Gaussian with less keeps its stored values


@dataclass(frozen=True, eq=False)
class _TargetView:
    """The object's silhouette under a parallel projection."""

    axes: np.ndarray  # [3, 2], the directions of the rows and the columns
    origin: np.ndarray  # [2], the coordinates of the pixel (0, 0) along `axes`
    fixed_transmittance: np.ndarray  # [H, W], of the Gaussians that are not optimized
    alpha: np.ndarray  # [H, W], before trimming
    is_inside: np.ndarray  # [H, W] bool

    def compute_distances(self, points: np.ndarray) -> np.ndarray:
        """Return the distances [N] of `points` [N, 3] from the silhouette."""
        rows, columns = np.rint(points @ self.axes - self.origin).astype(int).T
        return ndimage.distance_transform_edt(~self.is_inside)[rows, columns]

    def compute_loss_gradients(self, ellipsoids: Ellipsoids) -> np.ndarray:
        """Return the gradients [N, 7] of the optimized `ellipsoids`, as `compute_gradients`."""
        splats = _project_ellipsoids(ellipsoids, self.axes, self.origin)
        transmittance = self.fixed_transmittance.copy()
        attenuate_transmittance(*splats, transmittance)
        lost = ((self.alpha - (1 - transmittance)) / INSIDE_RAMP).clip(0, 1)
        slopes = np.where(self.is_inside, -INSIDE_WEIGHT * lost, 1) * transmittance
        return compute_gradients(*splats, np.where(np.abs(slopes) > 1e-3, slopes, 0))


def trim_gaussians(gaussians: Scene, up: np.ndarray) -> Scene:
    """Return an object with clean edges.

    Args:
        gaussians: The object's Gaussians alone.
        up: [3] unit vector.

    Returns:
        The Gaussians in their order and with their columns, without floaters and invalid ones.
        Only centers, scales and opacities change.
    """
    gaussians = gaussians[gaussians.valid]
    if not len(gaussians):
        return gaussians
    indices = np.arange(len(gaussians))
    sample = GaussianSubset.from_scene(gaussians, sample_evenly(indices, MAX_SAMPLE_COUNT))
    center, radius = sample.compute_bounding_sphere()
    pixel_size = (radius or 1.0) / PIXELS_PER_RADIUS
    gaussians = gaussians[
        np.linalg.norm(gaussians.means - center, axis=1) < MAX_DISTANCE * pixel_size
    ]
    max_scales = get_max_scale(gaussians.scales) / pixel_size
    is_large = max_scales > MIN_OPTIMIZED_SCALE
    ellipsoids = Ellipsoids.from_scene(gaussians, np.arange(len(gaussians)))
    centers = (ellipsoids.centers - center) / pixel_size
    large, small = (
        Ellipsoids(
            centers=centers[mask],
            semi_axes=ellipsoids.semi_axes[mask] / pixel_size,
            opacities=ellipsoids.opacities[mask],
        )
        for mask in (is_large, ~is_large)
    )
    views = _render_target_views(large, small, up)
    parameters = np.zeros((len(gaussians), 7))
    parameters[is_large] = _optimize_parameters(large, views)

    trimmed = _apply_parameters(ellipsoids, parameters)
    is_changed = np.abs(parameters).max(axis=1) > MIN_CHANGE
    is_dropped = is_changed & (trimmed.opacities < MIN_OPACITY)
    radii = 1 + EXTENT_SIGMAS * max_scales
    outside_counts = sum(view.compute_distances(centers) > radii for view in views)
    is_dropped |= outside_counts >= MIN_FLOATER_VIEWS
    if is_dropped.all():  # the object has no opaque part to trim to
        return gaussians
    changed = Scene.from_arrays(
        means=trimmed.centers[is_changed],
        scales=(gaussians.scales * np.exp(parameters[:, 3:6]))[is_changed].clip(min=1e-30),
        wxyz=gaussians.wxyz[is_changed],
        opacities=trimmed.opacities[is_changed].clip(1e-6, MAX_ALPHA),
        harmonics=gaussians.harmonics[is_changed],
    )
    table = gaussians.table.copy()
    rows = table[is_changed]
    recfunctions.assign_fields_by_name(rows, changed.table, zero_unassigned=False)
    if FILTER_3D in (rows.dtype.names or ()):  # the new scales and opacities include it
        rows[FILTER_3D] = 0
    table[is_changed] = rows
    return Scene(table[~is_dropped], gaussians.comments)


def _project_ellipsoids(
    ellipsoids: Ellipsoids, axes: np.ndarray, origin: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the centers [N, 2], semi-axes [N, 3, 2] and opacities [N] in an image."""
    semi_axes = (ellipsoids.semi_axes.reshape(-1, 3) @ axes).reshape(-1, 3, 2)
    return ellipsoids.centers @ axes - origin, semi_axes, ellipsoids.opacities


def _render_target_views(large: Ellipsoids, small: Ellipsoids, up: np.ndarray) -> list[_TargetView]:
    orbit = Orbit.from_eye(np.ones(3), np.zeros(3), up)
    centers = np.vstack([large.centers, small.centers])
    views = []
    for index, pitch in enumerate(np.linspace(*PITCH_RANGE, VIEW_COUNT)):
        yaw = index * YAW_STEP_DEGREES
        axes = np.column_stack(
            [orbit.get_direction(yaw, pitch + 90), orbit.get_direction(yaw + 90, pitch=0)]
        )
        positions = axes.T @ centers.T
        origin = positions.min(axis=1) - IMAGE_MARGIN
        fixed_transmittance = np.ones((positions.max(axis=1) + IMAGE_MARGIN - origin).astype(int))
        attenuate_transmittance(*_project_ellipsoids(small, axes, origin), fixed_transmittance)
        transmittance = fixed_transmittance.copy()
        attenuate_transmittance(*_project_ellipsoids(large, axes, origin), transmittance)
        alpha = 1 - transmittance
        views.append(_TargetView(axes, origin, fixed_transmittance, alpha, _find_silhouette(alpha)))
    return views


def _find_silhouette(alpha: np.ndarray) -> np.ndarray:
    """Return the mask [H, W] of the object, with its translucent interior and without floaters."""
    opaque_level = np.percentile(alpha[alpha >= 0.1 * alpha.max()], 80)
    mask = alpha >= SILHOUETTE_LEVEL * opaque_level
    labels = ndimage.label(dilate(mask, MIN_FLOATER_GAP))[0]
    areas = np.bincount(labels[mask], minlength=labels.max() + 1)
    mask &= (areas >= min(MIN_COMPONENT_FRACTION * areas.sum(), areas.max()))[labels]
    # Enclosed pixels that are nearly empty are a true opening, as in a handle.
    return mask | ndimage.binary_fill_holes(mask) & (alpha > 0.4 * SILHOUETTE_LEVEL * opaque_level)


def _apply_parameters(ellipsoids: Ellipsoids, parameters: np.ndarray) -> Ellipsoids:
    """Return `ellipsoids` changed by `parameters` [N, 7], in the order of `compute_gradients`."""
    translations = np.einsum("nk,nkj->nj", parameters[:, :3], ellipsoids.semi_axes)
    return Ellipsoids(
        centers=ellipsoids.centers + translations,
        semi_axes=ellipsoids.semi_axes * np.exp(parameters[:, 3:6, None]),
        opacities=(ellipsoids.opacities * np.exp(parameters[:, 6])).clip(max=1),
    )


def _optimize_parameters(ellipsoids: Ellipsoids, views: list[_TargetView]) -> np.ndarray:
    """Return the parameters [N, 7] that fit `ellipsoids` to `views`, by projected Adam steps."""
    parameters = np.zeros((len(ellipsoids.opacities), 7))
    first_moments = np.zeros_like(parameters)
    second_moments = np.zeros_like(parameters)
    max_log_gains = -np.log(ellipsoids.opacities.clip(min=1 / MAX_OPACITY_GAIN))
    rng = np.random.default_rng(0)
    order = np.concatenate([rng.permutation(len(views)) for _ in range(EPOCH_COUNT)])
    for step, view_index in enumerate(order, start=1):
        current = _apply_parameters(ellipsoids, parameters)
        gradients = views[view_index].compute_loss_gradients(current)
        gradients += PARAMETER_PENALTY * parameters
        first_moments += (1 - MOMENT_DECAYS[0]) * (gradients - first_moments)
        second_moments += (1 - MOMENT_DECAYS[1]) * (gradients**2 - second_moments)
        magnitudes = np.sqrt(second_moments / (1 - MOMENT_DECAYS[1] ** step)) + MIN_GRADIENT
        decay = min(1, 2 * (1 - step / len(order)) + 0.1)
        parameters -= decay * LEARNING_RATES * first_moments / magnitudes

        parameters[:, 3:6] = parameters[:, 3:6].clip(max=0)
        parameters[:, 6] = parameters[:, 6].clip(max=max_log_gains)
        max_translations = EXTENT_SIGMAS * (1 - np.exp(parameters[:, 3:6]))
        parameters[:, :3] = parameters[:, :3].clip(-max_translations, max_translations)
    return parameters
