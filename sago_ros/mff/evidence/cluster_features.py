"""The inputs of the cluster classifier: each cluster's shape, votes and neighborhood."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sago_ros.geometry.percentiles import compute_weighted_quantiles
from sago_ros.mff.evidence.config import CONFIG
from sago_ros.mff.evidence.graph import ClusterGraph, compute_path_costs, diffuse_values
from sago_ros.mff.evidence.votes import END_SIGMAS, HALF_LENGTH, Votes, compute_seed_labels
from sago_ros.utils.threads import inlined, kernel

COLOR_LEVELS = 6  # of each channel
HEIGHT_BINS = 120
SILHOUETTE_SIDE = 80  # pixels along the crop
# The image axes of three horizontal orthographic views and of one from above.
SILHOUETTE_BASES = np.array(
    [[(np.cos(yaw), np.sin(yaw), 0), (0, 0, 1)] for yaw in np.radians([0, 60, 120])]
    + [[(1, 0, 0), (0, 1, 0)]]
)


class PromptType(NamedTuple):
    has_box: bool  # or a mask: the prompt bounds the object
    is_single_click: bool


def compress_length(lengths: np.ndarray) -> np.ndarray:
    """Map signed lengths to -1 to 1, as `Votes` does."""
    return lengths / (np.abs(lengths) + np.float32(HALF_LENGTH))


def compute_cluster_features(
    graph: ClusterGraph,
    votes: Sequence[Votes],
    bound_distances: np.ndarray,
    prompt_type: PromptType,
    click_points: np.ndarray,
) -> np.ndarray:
    """Return [C, F]. `bound_distances` [C] are to the frustum of the prompt's allowed region.

    No feature describes the request as a whole, such as a mask's quality: with so few labeled
    objects, the classifier would learn to recognize them by it.
    """
    foreground, background = compute_seed_labels(votes)
    masses = np.array([foreground, background]) * graph.masses + np.float32(1e-9)
    features = [
        *_compute_shape_features(graph),
        bound_distances,
        *(np.full(len(graph), flag) for flag in prompt_type),
        *_compute_vote_features(votes),
        foreground,
        background,
        *_compute_graph_features(graph, foreground, background),
        *_compute_silhouette_features(graph, foreground),
        *_compute_relative_scales(graph, masses[0]),
        compute_color_log_odds(graph, masses),
        *_compute_height_features(graph, masses),
        *_compute_click_features(graph, click_points),
    ]
    return np.array(features, "f4").T


def _compute_shape_features(graph: ClusterGraph) -> list[np.ndarray]:
    return [
        *np.log(graph.scales.T + 1e-3),
        np.log(graph.areas + 1e-5),
        np.log(graph.counts),
        graph.opacities,
        np.abs(graph.normals[:, 2]),
        np.linalg.norm(graph.positions, axis=1),
        graph.positions[:, 0],
        graph.positions[:, 2],
        np.log(graph.edge_costs.mean(axis=1) + 1e-3),
    ]


def _compute_vote_features(votes: Sequence[Votes]) -> list[np.ndarray]:
    """Return the vote of the prompt view, and aggregates of the drones' votes."""
    prompt_vote, *drone_votes = votes
    features = [
        prompt_vote.visibility,
        np.sqrt(prompt_vote.visibility) * (2 * prompt_vote.inside - 1),
        np.sqrt(prompt_vote.visibility) * (2 * prompt_vote.consensus - 1),
        prompt_vote.distance,
        prompt_vote.end_distance,
        prompt_vote.depth_offset,
    ]
    if not drone_votes:
        return features + [np.zeros_like(prompt_vote.visibility)] * 11
    qualities = np.array([[vote.quality] for vote in drone_votes], "f4") ** 2 + 1e-3
    visibility = np.array([vote.visibility for vote in drone_votes])
    inside = np.array([vote.inside for vote in drone_votes])
    consensus = np.array([vote.consensus for vote in drone_votes])
    distance = np.array([vote.distance for vote in drone_votes])
    end_distance = np.array([vote.end_distance for vote in drone_votes])
    depth_offset = np.array([vote.depth_offset for vote in drone_votes])
    outside = np.array([vote.outside for vote in drone_votes])
    weights = qualities * visibility
    fractions = qualities / qualities.sum()
    total = weights.sum(axis=0)
    return [
        *features,
        np.sqrt(total),
        (weights * (2 * inside - 1)).sum(axis=0) / (total + 0.03),
        (weights * (2 * consensus - 1)).sum(axis=0) / (total + 0.03),
        (weights * inside).max(axis=0),
        (weights * (1 - inside)).max(axis=0),
        (fractions * distance).sum(axis=0),
        distance.max(axis=0),
        distance.min(axis=0),
        (fractions * end_distance).sum(axis=0),
        depth_offset.min(axis=0),
        (qualities * outside).max(axis=0),
    ]


def _compute_graph_features(
    graph: ClusterGraph, foreground: np.ndarray, background: np.ndarray
) -> list[np.ndarray]:
    """Return the labels of near and distant neighbors, and the path costs to each label."""
    features = []
    values = np.column_stack([foreground, background]).astype("f4")
    for step_count in (1, 3, 12):
        values = diffuse_values(graph.neighbors, graph.affinities, values, step_count)
        total = values[:, 0] + values[:, 1]
        features += [(values[:, 0] - values[:, 1]) / (total + 0.01), np.sqrt(total)]
        if step_count == 3:
            initial_costs = np.where(values.T > 0.5, np.float32(0), np.float32(6))
    to_foreground, to_background = (
        compute_path_costs(graph.neighbors, graph.edge_costs, costs) for costs in initial_costs
    )
    ratio = (to_background - to_foreground) / (to_background + to_foreground + 0.05)
    return [*features, np.log(to_foreground + 0.1), np.log(to_background + 0.1), ratio]


def _compute_silhouette_features(graph: ClusterGraph, foreground: np.ndarray) -> list[np.ndarray]:
    """Return each cluster's coverage by the foreground's silhouettes from several sides."""
    scale = np.float32(SILHOUETTE_SIDE / 2 / CONFIG.crop_extent)
    coverage = _compute_coverage(
        centers=graph.positions * scale,
        major_axes=END_SIGMAS * scale * graph.major_axes,
        median_axes=END_SIGMAS * scale * graph.median_axes,
        areas=(foreground**2 * graph.areas.clip(max=0.01) * scale**2).astype("f4"),
    )
    return list(coverage)


@kernel
def _compute_coverage(
    centers: np.ndarray, major_axes: np.ndarray, median_axes: np.ndarray, areas: np.ndarray
) -> np.ndarray:
    """Return [3, C]: the mean and the lowest coverage of the centers, and the mean of the ends."""
    coverage = np.zeros((3, len(centers)), np.float32)
    side = SILHOUETTE_SIDE
    coverage[1] = 1
    pixels = np.empty((len(centers), 5), np.uint32)
    for basis in SILHOUETTE_BASES:
        image = np.zeros(side * side, np.float32)
        for index in range(len(centers)):
            u, v = _project_vector(basis, centers[index])
            major = _project_vector(basis, major_axes[index])
            median = _project_vector(basis, median_axes[index])
            offsets = (0.0, 0.0), major, (-major[0], -major[1]), median, (-median[0], -median[1])
            for sample, (du, dv) in enumerate(offsets):
                column = int(min(max(u + du + side / 2, 0), side - 1))
                row = int(min(max(v + dv + side / 2, 0), side - 1))
                pixels[index, sample] = row * side + column
                image[pixels[index, sample]] += min(areas[index] / 5, 0.2)
        image /= image + np.float32(0.7)
        for index in range(len(centers)):
            coverage[0, index] += image[pixels[index, 0]] / len(SILHOUETTE_BASES)
            coverage[1, index] = min(coverage[1, index], image[pixels[index, 0]])
            for sample in range(1, 5):
                coverage[2, index] += image[pixels[index, sample]] / (4 * len(SILHOUETTE_BASES))
    return coverage


@inlined
def _project_vector(basis: np.ndarray, vector: np.ndarray) -> tuple[float, float]:
    x = np.float64(vector[0])
    y = np.float64(vector[1])
    z = np.float64(vector[2])
    return (
        basis[0, 0] * x + basis[0, 1] * y + basis[0, 2] * z,
        basis[1, 0] * x + basis[1, 1] * y + basis[1, 2] * z,
    )


def _compute_relative_scales(graph: ClusterGraph, masses: np.ndarray) -> np.ndarray:
    """Return [2, C]: the two larger scales over the foreground's, as logarithms."""
    logarithms = np.log(graph.scales[:, :2] + 1e-3)
    return (logarithms - masses @ logarithms / masses.sum()).T


def _compute_click_features(graph: ClusterGraph, click_points: np.ndarray) -> np.ndarray:
    """Return [2, C]: the path cost and the horizontal distance to the nearest click, or zeros."""
    if not len(click_points):
        return np.zeros((2, len(graph)))
    local_points = graph.frame.to_local(click_points).astype("f4")
    distances, horizontal_distances = _compute_click_distances(graph.positions, local_points)
    initial_costs = np.where(distances < distances.min() + 0.15, np.float32(0), np.float32(6))
    costs = compute_path_costs(graph.neighbors, graph.edge_costs, initial_costs)
    return np.array([np.log1p(costs), horizontal_distances.clip(max=2)])


@kernel
def _compute_click_distances(positions: np.ndarray, clicks: np.ndarray) -> np.ndarray:
    """Return [2, C]: the distance and the horizontal distance to the nearest of `clicks` [P, 3]."""
    squares = np.full((2, len(positions)), np.inf, np.float32)
    for index, position in enumerate(positions):
        for click in clicks:
            horizontal = (position[0] - click[0]) ** 2 + (position[1] - click[1]) ** 2
            squares[0, index] = min(squares[0, index], horizontal + (position[2] - click[2]) ** 2)
            squares[1, index] = min(squares[1, index], horizontal)
    return np.sqrt(squares)


def compute_color_log_odds(graph: ClusterGraph, masses: np.ndarray) -> np.ndarray:
    """Return [C]: the log odds of each cluster's color between the two `masses` [2, C]."""
    red, green, blue = (np.sqrt(graph.colors) * (COLOR_LEVELS - 0.01)).astype(np.int32).T
    bins = (red * COLOR_LEVELS + green) * COLOR_LEVELS + blue
    foreground, background = (np.bincount(bins, mass) / mass.sum() + 2e-3 for mass in masses)
    return np.log(foreground / background)[bins]


def _compute_height_features(graph: ClusterGraph, masses: np.ndarray) -> list[np.ndarray]:
    """Return the height relative to the foreground, and the background mass near that height."""
    heights = graph.positions[:, 2]
    bottom, top = compute_weighted_quantiles(heights, masses[0], 0.02, 0.98)
    scaled = (heights + CONFIG.crop_extent) * (HEIGHT_BINS / 2 / CONFIG.crop_extent)
    bins = scaled.clip(0, HEIGHT_BINS - 1).astype(np.int32)
    is_near = np.hypot(graph.positions[:, 0], graph.positions[:, 1]) < CONFIG.fine_extent
    histogram = np.bincount(bins, masses[1] * is_near, HEIGHT_BINS) / CONFIG.voxels_per_radius**2
    profile = np.pad(np.log(histogram + 0.05), 3, "edge")
    return [
        compress_length(heights - bottom),
        compress_length(heights - top),
        *(profile[3 + offset :][bins] for offset in (-3, -1, 0, 1, 3)),
    ]
