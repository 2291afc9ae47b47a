"""The up axis, the default region and the grid of a workspace."""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from sago_ros.assets.ellipsoids import sample_evenly
from sago_ros.errors import SettingsError
from sago_ros.geometry.box import Box
from sago_ros.geometry.camera import make_pose, orthonormalize
from sago_ros.geometry.percentiles import compute_percentiles
from sago_ros.geometry.up import parse_up
from sago_ros.objects import Objects
from sago_ros.utils.indices import union
from sago_ros.workspace.density import Grid, list_box_corners

MAX_SAMPLES = 200  # of an object's centers
# The default region around objects, in the largest one's size.
HORIZONTAL_MARGIN = 4.0
BOTTOM_MARGIN = 0.5
TOP_MARGIN = 1.5
SCENE_MARGIN = 3.0  # around the center of a scene without objects, in its extent
MIN_ALIGNED_COSINE = np.cos(np.radians(5))  # between up and an axis of a region that replaces it
MAX_GRID_SIDE = 256  # voxels along a region's longest side


def resolve_up(objects: Objects, up: ArrayLike | None = None) -> np.ndarray:
    """Return `up`, or `objects.up`, or the up of the objects as captured, or the scene's."""
    if up is not None:
        return parse_up(up, "`up`")
    if objects.up is not None:
        return objects.up
    if not len(objects):
        return objects.scene.planes.up
    ups = np.array([_compute_captured_up(objects, name) for name in objects])
    return ups[(ups @ ups.sum(axis=0)).argmax()]


def collect_kept_indices(objects: Objects) -> np.ndarray:
    return union(np.empty(0, int), *(objects[name].indices for name in objects))


def make_level_frame(up: np.ndarray, front: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Return a pose [4, 4] whose z is `up`, and whose x is nearest to `front`."""
    front = orthonormalize(up, front)
    return make_pose(np.column_stack([front, np.cross(up, front), up]), origin)


def make_default_region(objects: Objects, names: Iterable[str], up: np.ndarray) -> Box:
    """Return the surroundings of the objects `names`, or without any, of the scene's center."""
    scene = objects.scene
    frame = make_level_frame(up, np.eye(3)[np.abs(up).argmin()], scene.center.astype(float))
    bounds = []
    for name in names:
        points = scene.gather_column("means", sample_evenly(objects[name].indices, MAX_SAMPLES))
        bounds.append(compute_percentiles((points - frame[:3, 3]) @ frame[:3, :3], 1, 99))
    if not bounds:
        return Box(frame, np.full(3, 2 * SCENE_MARGIN * scene.extent))
    size = max(np.ptp(bounds, axis=1).max(), 1e-3 * scene.extent)
    margins = np.array([HORIZONTAL_MARGIN, HORIZONTAL_MARGIN])
    low = np.min(bounds, axis=(0, 1)) - size * np.append(margins, BOTTOM_MARGIN)
    high = np.max(bounds, axis=(0, 1)) + size * np.append(margins, TOP_MARGIN)
    return Box(frame @ make_pose(np.eye(3), (low + high) / 2), high - low)


def make_region_grid(region: Box, up: np.ndarray, voxel_size: float) -> Grid:
    """Return a level grid that covers `region`, and coincides with it if that is about level."""
    min_size = region.size.max() / MAX_GRID_SIDE
    if not (isinstance(voxel_size, Real) and min_size * (1 - 1e-9) <= voxel_size < np.inf):
        raise SettingsError(
            f"`voxel_size` must be finite and at least {min_size:.3g}, which is 1/{MAX_GRID_SIDE} "
            f"of the region's longest side, but is {voxel_size!r:.40}."
        )
    axes = region.pose[:3, :3].T
    cosines = axes @ up
    vertical = np.abs(cosines).argmax()
    if abs(cosines[vertical]) > MIN_ALIGNED_COSINE:
        up = axes[vertical] * np.sign(cosines[vertical]) / np.linalg.norm(axes[vertical])
    frame = make_level_frame(up, axes[(vertical + 1) % 3], region.center)
    half_size = ((list_box_corners(region) - region.center) @ frame[:3, :3]).max(axis=0)
    return Grid.from_bounds(frame, -half_size, half_size, voxel_size)


def _compute_captured_up(objects: Objects, name: str) -> np.ndarray:
    """Undo the rotation of an object's up by its edits."""
    kept = objects[name]
    indices = sample_evenly(kept.indices, MAX_SAMPLES)
    if len(indices) < 4 or indices[-1] >= len(objects.original):  # a copy was never captured
        return kept.up
    captured = objects.original.gather_column("means", indices).astype(float)
    current = objects.scene.gather_column("means", indices).astype(float)
    covariance = (captured - captured.mean(axis=0)).T @ (current - current.mean(axis=0))
    if np.array_equal(captured, current) or np.linalg.matrix_rank(covariance) < 2:
        return kept.up
    rotation, _ = Rotation.align_vectors(covariance.T / np.abs(covariance).max(), np.eye(3))
    return rotation.as_matrix() @ kept.up
