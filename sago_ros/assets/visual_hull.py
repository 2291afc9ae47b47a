"""The volume that an object occupies, carved from its silhouettes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from sago_ros.assets.ellipsoids import Ellipsoids
from sago_ros.geometry.orbit import Orbit

VOXEL_SIZE = 1 / 28  # in bounding radii, like all lengths here
GRID_MARGIN = 0.3  # around the object's centers
MAX_HALF_SIDE = 1.2  # of the box of the centers; those beyond it are outliers
IMAGE_HALF_SIDE = 1.5
SILHOUETTE_ALPHA = 0.3
# In degrees. Opposite directions have the same silhouette.
VIEW_ANGLES = (
    *((yaw, 0) for yaw in range(0, 180, 30)),
    *((yaw, 40) for yaw in range(15, 360, 60)),
    (0, 90),
)


@dataclass(frozen=True, eq=False)
class VisualHull:
    """A voxel grid around an object that is centered on the origin and has the radius 1.

    Silhouettes bound a capture's object even where no camera saw its back. Only the view from
    above also carves by depth, which excludes the contents of a container.
    """

    origin: np.ndarray  # [3], the center of the voxel (0, 0, 0)
    distances: np.ndarray  # [X, Y, Z] to the nearest occupied voxel
    points: np.ndarray  # [P, 3], the centers of the occupied voxels; at least one

    @classmethod
    def from_ellipsoids(cls, ellipsoids: Ellipsoids, up: np.ndarray) -> VisualHull:
        centers = ellipsoids.centers.clip(-MAX_HALF_SIDE, MAX_HALF_SIDE)
        origin = centers.min(axis=0) - GRID_MARGIN
        shape = ((centers.max(axis=0) + GRID_MARGIN - origin) / VOXEL_SIZE).astype(int) + 1
        voxels = np.indices(shape, np.float32).reshape(3, -1).T
        orbit = Orbit.from_eye(np.ones(3), np.zeros(3), up)
        side = round(2 * IMAGE_HALF_SIDE / VOXEL_SIZE)
        for yaw, pitch in VIEW_ANGLES:
            backward = orbit.get_direction(yaw, pitch)
            upward = orbit.get_direction(yaw, pitch + 90)
            axes = np.array([upward, np.cross(upward, backward), -backward])
            corner = -IMAGE_HALF_SIDE * axes.sum(axis=0)
            depths = ellipsoids.render_depth(
                origin=corner,
                projection=axes / VOXEL_SIZE,
                shape=(side, side),
                surface_alpha=SILHOUETTE_ALPHA,
            )
            depths = ndimage.grey_opening(depths, 3)  # closes the gaps of a sparse surface
            projected = voxels @ axes.T + axes @ (origin - corner) / VOXEL_SIZE
            rows, columns = np.rint(projected[:, :2]).astype(int).clip(0, side - 1).T
            min_depths = depths[rows, columns] - 1
            voxels = voxels[projected[:, 2] > min_depths if pitch == 90 else min_depths < np.inf]

        is_empty = np.ones(shape, bool)
        is_empty[tuple(voxels.astype(int).T)] = False
        if not len(voxels):  # the object is too thin or too translucent for a silhouette
            is_empty[tuple(np.rint((centers - origin) / VOXEL_SIZE).astype(int).T)] = False
        return cls(
            origin=origin,
            distances=ndimage.distance_transform_edt(is_empty, sampling=VOXEL_SIZE),
            points=origin + VOXEL_SIZE * np.argwhere(~is_empty),
        )

    def compute_distances(self, points: np.ndarray) -> np.ndarray:
        """Return the distances [...] of `points` [..., 3] to the hull; infinite beyond the grid."""
        coordinates = np.moveaxis((points - self.origin) / VOXEL_SIZE, -1, 0)
        return ndimage.map_coordinates(self.distances, coordinates, order=1, cval=np.inf)
