"""Connected components of clusters, which distinguish separate objects."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from sago_ros.mff.evidence.config import CONFIG
from sago_ros.mff.evidence.graph import ClusterGraph


def label_components(graph: ClusterGraph, selected: np.ndarray) -> np.ndarray:
    """Return each `selected` [C] cluster's connected component, counted from 1; others get 0."""
    positions = graph.positions[selected]
    voxel_size = CONFIG.component_voxel_size
    axes = [
        each[selected].clip(-voxel_size, voxel_size)
        for each in (graph.major_axes, graph.median_axes)
    ]
    points = np.array([positions, *(positions + sign * each for each in axes for sign in (-1, 1))])
    side = round(2 * CONFIG.crop_extent / voxel_size)
    voxels = ((points + CONFIG.crop_extent) / voxel_size).clip(0, side - 1).astype(int)
    occupied = np.zeros((side,) * 3, bool)
    labels = np.zeros(len(graph), int)
    occupied[tuple(voxels.T)] = True
    labels[selected] = ndimage.label(occupied, np.ones((3, 3, 3)))[0][tuple(voxels[0].T)]
    return labels


def find_orphaned_clusters(
    graph: ClusterGraph, removed: np.ndarray, prompted: np.ndarray
) -> np.ndarray:
    """Return the clusters [C] that deleting `removed` [C] leaves as disconnected fragments.

    The largest remaining component is kept. So is one that has `prompted` [C] clusters and at
    least the mass of `removed`.
    """
    labels_before = label_components(graph, np.ones_like(removed))
    labels_after = label_components(graph, ~removed)
    masses = np.bincount(labels_after, graph.masses)
    is_fragment = (np.bincount(labels_after, prompted) == 0) | (masses < masses[0])
    is_fragment &= masses < masses[1:].max(initial=0)
    return is_fragment[labels_after] & np.isin(labels_before, labels_before[removed]) & ~removed


def find_unclicked_objects(
    graph: ClusterGraph, selected: np.ndarray, click_points: np.ndarray
) -> np.ndarray:
    """Return the clusters [C] of the large connected components of `selected` [C] with no click.

    `click_points` [P, 3] are in the scene. Small components are kept: thin parts have gaps.
    """
    is_unclicked = np.zeros(len(graph), bool)
    if not (len(click_points) and selected.any()):
        return is_unclicked
    positions = graph.positions[selected]
    labels = label_components(graph, selected)[selected]
    masses = np.bincount(labels, graph.masses[selected])
    is_large = (masses > CONFIG.min_object_fraction * masses.sum())[labels]
    if is_large.any():
        offsets = positions[is_large, None] - graph.frame.to_local(click_points)
        clicked_labels = labels[is_large][np.linalg.norm(offsets, axis=2).argmin(axis=0)]
        is_unclicked[selected] = is_large & ~np.isin(labels, clicked_labels)
    return is_unclicked
