"""An object and the Gaussians around it, in coordinates in which its bounding radius is 1."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sago_ros.assets.contact_surfaces import ContactSurface, find_contact_surfaces
from sago_ros.assets.ellipsoids import sample_evenly
from sago_ros.assets.local_gaussians import LocalGaussians
from sago_ros.assets.visual_hull import VisualHull
from sago_ros.geometry.orbit import Orbit
from sago_ros.geometry.region import ConvexRegion
from sago_ros.render.subset import MAX_SAMPLE_COUNT, GaussianSubset
from sago_ros.scene import Scene
from sago_ros.scene.gaussians import get_max_scale
from sago_ros.utils.indices import isin

CROP_RADIUS = 2.0  # in bounding radii
CROP_DEPTH = 2.5  # its extension downward, where a glossy support has much of its color
CROP_SIGMAS = 2.0  # a Gaussian outside the crop is included if it is this near to it


@dataclass(frozen=True, eq=False)
class RemovalContext:
    """A point p of the scene has the coordinates (p - center) / radius here."""

    scene: Scene
    center: np.ndarray  # [3], of the object's bounding sphere
    radius: float
    has_support: bool  # if so, it is the first of `surfaces`
    target: LocalGaussians  # the object
    neighbors: LocalGaussians  # all others
    is_protected: np.ndarray  # [len(neighbors)] bool: part of another kept object
    hull: VisualHull
    surfaces: list[ContactSurface]

    @classmethod
    def from_scene(
        cls,
        scene: Scene,
        indices: np.ndarray,
        up: np.ndarray,
        support: np.ndarray | None,
        protected_indices: np.ndarray,
    ) -> RemovalContext:
        """Crop `scene` around an object, and measure the object and the surfaces next to it.

        Args:
            scene: The scene with the object at its captured position.
            indices: The ascending indices of the object's Gaussians: valid, and at least one.
            up: [3] unit vector.
            support: [4] the plane that the object stands on, as in `Shape.support`, or None.
            protected_indices: The Gaussians of other objects, which a cleanup must not change.
        """
        indices = indices.astype(np.int64, copy=False)
        sample = GaussianSubset.from_scene(scene, sample_evenly(indices, MAX_SAMPLE_COUNT))
        center, radius = sample.compute_bounding_sphere()
        center = center.astype(float)
        radius = radius or scene.extent
        crop_indices = np.union1d(_find_nearby_indices(scene, center, radius, up), indices)
        crop = LocalGaussians.from_scene(scene, crop_indices, center, radius)
        is_target = isin(crop_indices, indices)
        target = crop[is_target]
        neighbors = crop[~is_target]
        hull = VisualHull.from_ellipsoids(target.ellipsoids, up)
        if support is not None:
            support = np.append(support[:3], (support[3] + support[:3] @ center) / radius)
        return cls(
            scene=scene,
            center=center,
            radius=radius,
            has_support=support is not None,
            target=target,
            neighbors=neighbors,
            is_protected=isin(neighbors.indices, protected_indices.astype(np.int64)),
            hull=hull,
            surfaces=find_contact_surfaces(hull, neighbors, up, support),
        )


def _find_nearby_indices(
    scene: Scene, center: np.ndarray, radius: float, up: np.ndarray
) -> np.ndarray:
    """Return the unordered indices of the Gaussians that overlap the crop, which is a capsule."""
    box = ConvexRegion.from_cube(
        center=center - CROP_DEPTH / 2 * radius * up,
        half_side=radius * (CROP_RADIUS + np.array([0, 0, CROP_DEPTH / 2])),
        axes=Orbit.from_eye(center + radius, center, up).axes,
    )
    indices = scene.find_indices_near(box)
    offsets = (scene.gather_column("means", indices) - center) / radius
    offsets -= np.outer((offsets @ up).clip(-CROP_DEPTH, 0), up)
    margins = CROP_SIGMAS / radius * get_max_scale(scene.gather_column("scales", indices))
    return indices[np.linalg.norm(offsets, axis=1) < CROP_RADIUS + margins]
