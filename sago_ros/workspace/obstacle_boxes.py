"""Everything in a region that is not a kept object, as boxes for collision checking."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from sago_ros.geometry.box import Box, parse_box
from sago_ros.objects import Objects
from sago_ros.utils.threads import kernel
from sago_ros.workspace.density import MIN_OCCUPIED_DENSITY
from sago_ros.workspace.region import collect_kept_indices, make_region_grid, resolve_up
from sago_ros.workspace.surfaces import PLANE_TOLERANCE, Patch, find_patches

DEFAULT_GRID_SIDE = 64  # voxels along the region's longest side
# Lengths below are in voxels.
SUPPORT_GAP = 0.1  # between a support plane and the top of its boxes
MIN_THICKNESS = 0.5  # of those boxes
EDGE_WIDTH = 2  # around a support surface, of the columns that it may cover in part
EDGE_TOLERANCE = 0.15  # above its plane, of the mean height in a voxel of those columns
FREE = 0
OCCUPIED = 1
FIRST_PATCH = 2  # the label of the voxels that the first support surface crosses


def compute_obstacle_boxes(
    objects: Objects,
    region: Box | ArrayLike,
    voxel_size: float | None = None,
    *,
    up: ArrayLike | None = None,
) -> list[Box]:
    """Cover everything in a region that is not a kept object with disjoint, level boxes.

    The boxes of a support surface end at its plane, so that they do not collide with the objects
    on it. Space that the capture did not see is free. Moving a kept object changes nothing.

    Args:
        objects: The scene and its kept objects.
        region: A `Box`, or its lowest and highest corner.
        voxel_size: The resolution, at least 1/256 of the region's longest side. The default is
            1/64 of it.
        up: The scene's up axis. The default is `objects.up`, or else an estimate.

    Returns:
        The boxes, in the scene's coordinates and unit.

    Raises:
        SettingsError: `region`, `voxel_size` or `up` is invalid.
    """
    region = parse_box(region)
    if voxel_size is None:
        voxel_size = region.size.max() / DEFAULT_GRID_SIDE
    grid = make_region_grid(region, resolve_up(objects, up), voxel_size)
    kept = collect_kept_indices(objects)
    scene = objects.scene
    densities, moments = grid.accumulate_density(scene, grid.find_indices_near(scene, kept))
    patches = find_patches(densities, moments, grid, region)

    # What a segmentation leaves behind in an object's own voxels would collide with it.
    captured = kept[kept < len(objects.original)]
    kept_densities, _ = grid.accumulate_density(objects.original, captured)
    voxels = np.argwhere((densities > MIN_OCCUPIED_DENSITY) & (densities > kept_densities))
    reach = Box(region.pose, region.size + np.linalg.norm(grid.voxel_size))
    voxels = voxels[reach.contains(grid.to_scene(voxels + 0.5))]
    labels = np.full(grid.shape, FREE, np.int32)
    labels[tuple(voxels.T)] = OCCUPIED
    for patch_label, patch in enumerate(patches, FIRST_PATCH):
        _label_patch(labels, patch, patch_label)
        _label_patch_edge(labels, patch, patch_label, densities, moments)

    boxes = []
    for label, *bounds in _merge_voxels(labels):
        low, high = np.array(bounds, float).reshape(2, 3)
        if label >= FIRST_PATCH:
            corners = np.array([low[:2], high[:2], (low[0], high[1]), (high[0], low[1])])
            high[2] = patches[label - FIRST_PATCH].compute_heights(corners).min() - SUPPORT_GAP
            low[2] = min(low[2], high[2] - MIN_THICKNESS)
        boxes.append(grid.make_box(low, high))
    return boxes


def _label_patch(labels: np.ndarray, patch: Patch, label: int) -> None:
    """Label the voxels on the plane of `patch`, and free those that its roughness occupies."""
    cells = np.argwhere(patch.is_enclosed)
    rows, columns = cells.T
    heights = patch.compute_heights(cells + 0.5)
    last_layer = labels.shape[2] - 1
    is_exposed = patch.is_observed[rows, columns]
    for offset in (0, PLANE_TOLERANCE, 2 * PLANE_TOLERANCE):
        layers = (heights + offset).astype(int).clip(0, last_layer)
        labels[rows[is_exposed], columns[is_exposed], layers[is_exposed]] = FREE
    labels[rows, columns, (heights - SUPPORT_GAP).astype(int).clip(0, last_layer)] = label


def _label_patch_edge(
    labels: np.ndarray, patch: Patch, label: int, densities: np.ndarray, moments: np.ndarray
) -> None:
    """Label the occupied voxels around `patch` whose content does not rise above its plane."""
    is_edge = ndimage.maximum_filter(patch.is_enclosed, 2 * EDGE_WIDTH + 1) & ~patch.is_enclosed
    voxels = np.argwhere(is_edge[..., None] & (labels == OCCUPIED))
    index = tuple(voxels.T)
    heights = patch.compute_heights(voxels[:, :2] + 0.5)
    layers = (heights - SUPPORT_GAP).astype(int).clip(0, labels.shape[2] - 1)
    is_flat = moments[index] < (heights + EDGE_TOLERANCE) * densities[index]
    is_flat &= voxels[:, 2] >= layers
    rows, columns, flat_layers = voxels[is_flat].T
    labels[rows, columns, flat_layers] = FREE
    labels[rows, columns, layers[is_flat]] = label


@kernel
def _merge_voxels(labels: np.ndarray) -> list[tuple[np.int64, int, int, int, int, int, int]]:
    """Greedily cover each label with boxes: the label, then the low and the high corner.

    This overwrites `labels`.
    """
    boxes = []
    for z in range(labels.shape[2]):
        for x in range(labels.shape[0]):
            for y in range(labels.shape[1]):
                label = np.int64(labels[x, y, z])
                if label == FREE:
                    continue
                x_stop = x + 1
                y_stop = y + 1
                z_stop = z + 1
                while y_stop < labels.shape[1] and labels[x, y_stop, z] == label:
                    y_stop += 1
                while x_stop < labels.shape[0] and (labels[x_stop, y:y_stop, z] == label).all():
                    x_stop += 1
                while (
                    z_stop < labels.shape[2] and (labels[x:x_stop, y:y_stop, z_stop] == label).all()
                ):
                    z_stop += 1
                labels[x:x_stop, y:y_stop, z:z_stop] = FREE
                boxes.append((label, x, y, z, x_stop, y_stop, z_stop))
    return boxes
