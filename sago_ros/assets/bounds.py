"""The box, the hull and the surface samples of a set of Gaussians."""

from __future__ import annotations

import numpy as np

from sago_ros.assets.ellipsoids import Ellipsoids, sample_evenly
from sago_ros.geometry.percentiles import compute_percentiles
from sago_ros.geometry.shape import Shape
from sago_ros.scene.gaussians import Scene, get_max_scale

MAX_SAMPLES = 12_000
VISIBLE_SIGMAS = 1.2  # the radius of an opaque Gaussian
MAX_RADIUS_FRACTION = 0.08  # of the object's size, so that a streak does not enlarge the hull
MIN_SCALE_FRACTION = 1e-4  # of the object's size; it bounds the hull's aspect ratio


def fit_shape(
    scene: Scene, indices: np.ndarray, up: np.ndarray, support: np.ndarray | None
) -> Shape:
    """Return the shape of the valid Gaussians at `indices`, which stand on the plane `support`.

    The result does not depend on the other Gaussians of `scene`.
    """
    indices = sample_evenly(indices, MAX_SAMPLES).astype(np.int64)
    sample = Ellipsoids.from_scene(scene, indices)
    scales = scene.gather_column("scales", indices).astype(float)
    max_scales = get_max_scale(scales)
    size = float(np.linalg.norm(np.ptp(compute_percentiles(sample.centers, 1, 99), axis=0)))
    min_scale = MIN_SCALE_FRACTION * size + 1e-12 * np.abs(sample.centers[0]).max() + 1e-20
    typical_scale = max(compute_percentiles(max_scales, 50)[0], min_scale)
    max_radius = MAX_RADIUS_FRACTION * (size + typical_scale)
    sigmas = np.minimum(
        VISIBLE_SIGMAS * np.sqrt(sample.opacities)[:, None], max_radius / (scales + 1e-30)
    )
    return Shape.from_points(
        points=sample.centers,
        # One large Gaussian must not outweigh a whole part.
        areas=sample.opacities * max_scales.clip(max=3 * typical_scale) ** 2 + 1e-60,
        typical_scale=typical_scale,
        up=up,
        semi_axes=sample.semi_axes * sigmas[:, :, None],
        support=support,
    )
