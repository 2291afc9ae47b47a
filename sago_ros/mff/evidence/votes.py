"""Mask-shaped frustum filtering of clusters: one observation's vote on each of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sago_ros.mff.evidence.graph import ClusterGraph
from sago_ros.mff.evidence.observation import Observation
from sago_ros.utils.threads import inlined, kernel

HALF_LENGTH = 0.1  # in radii: the length that is compressed to 0.5
END_SIGMAS = 1.5  # where the ends of a Gaussian's axes lie, in standard deviations

Intrinsics = tuple[float, float, float, float]  # fx, fy, cx, cy


class Votes(NamedTuple):
    """Arrays are [C]. Lengths are compressed to -1 to 1."""

    visibility: np.ndarray  # the fraction of the cluster's area that is drawn
    inside: np.ndarray  # the fraction of that in the mask
    consensus: np.ndarray  # the same for the mean of the candidate masks
    distance: np.ndarray  # from the center to the mask's frustum; negative inside
    end_distance: np.ndarray  # the same for the farthest end of the two longest axes
    depth_offset: np.ndarray  # how far the center is behind the rendered surface
    outside: np.ndarray  # from 0 to 1: the center is outside the frustum, and not occluded
    quality: float
    clusters: np.ndarray  # [M], of the observation's Gaussians

    @classmethod
    def from_observation(cls, graph: ClusterGraph, observation: Observation) -> Votes:
        clusters = graph.find_clusters(observation.indices)
        weights, inside, consensus = (
            graph.sum_by_cluster(clusters, observation.weights * fraction)
            for fraction in (1, observation.inside, observation.consensus)
        )
        distance, end_distance, depth_offset, pixel_areas = sample_frustum(
            graph, observation, observation.distances
        )
        exposure = 1 - 0.8 * (2 * depth_offset - 0.5).clip(0, 1)
        return cls(
            visibility=np.minimum(2 * weights * pixel_areas / graph.areas, 1),
            inside=inside / (weights + 1e-9),
            consensus=consensus / (weights + 1e-9),
            distance=distance,
            end_distance=end_distance,
            depth_offset=depth_offset,
            outside=(2 * distance).clip(0, 1) * exposure,
            quality=observation.quality,
            clusters=clusters,
        )


def compute_seed_labels(votes: Sequence[Votes]) -> tuple[np.ndarray, np.ndarray]:
    """Return how much the views support foreground and background [C]; both 0 if occluded."""
    support = sum(vote.quality * np.sqrt(vote.visibility) * vote.inside for vote in votes)
    opposition = sum(
        vote.quality * np.maximum(np.sqrt(vote.visibility) * (1 - vote.inside), vote.outside)
        for vote in votes
    )
    scale = np.minimum(2 * (support + opposition), 1) / (support**2 + opposition**2 + 1e-9)
    return support**2 * scale, opposition**2 * scale


def sample_frustum(
    graph: ClusterGraph, observation: Observation, distances: np.ndarray
) -> np.ndarray:
    """Return [4, C]: the three lengths of `Votes` for the image `distances`, and a pixel's area."""
    camera = observation.camera
    frame = graph.frame
    return _sample_frustum(
        positions=graph.positions,
        major_axes=graph.major_axes,
        median_axes=graph.median_axes,
        eye=frame.to_local(camera.position),
        rotation=camera.rotation.T @ frame.axes.T,
        intrinsics=(camera.fx, camera.fy, camera.cx, camera.cy),
        distances=distances,
        depths=observation.depths / np.float32(frame.radius),
    )


@inlined
def _compress_length(length: float) -> float:
    return length / (abs(length) + HALF_LENGTH)


@inlined
def _rotate_vector(
    rotation: np.ndarray, x: float, y: float, z: float
) -> tuple[float, float, float]:
    return (
        rotation[0, 0] * x + rotation[0, 1] * y + rotation[0, 2] * z,
        rotation[1, 0] * x + rotation[1, 1] * y + rotation[1, 2] * z,
        rotation[2, 0] * x + rotation[2, 1] * y + rotation[2, 2] * z,
    )


@inlined
def _sample_distance(
    distances: np.ndarray, intrinsics: Intrinsics, x: float, y: float, z: float
) -> tuple[float, int, int]:
    """Return a camera-space point's distance to the frustum, and its nearest row and column."""
    fx, fy, cx, cy = intrinsics
    z = max(z, 1e-3)
    u = fx * x / z + cx
    v = fy * y / z + cy
    column = min(max(u, 0), distances.shape[1] - 1)
    row = min(max(v, 0), distances.shape[0] - 1)
    pixel_distance = distances[int(row), int(column)]
    if pixel_distance > 0:  # a mask that reaches the border may continue beyond it
        pixel_distance += abs(u - column) + abs(v - row)
    return pixel_distance * z / fx, int(row), int(column)


@kernel
def _sample_frustum(
    positions: np.ndarray,
    major_axes: np.ndarray,
    median_axes: np.ndarray,
    eye: np.ndarray,
    rotation: np.ndarray,  # from the object frame to the camera's
    intrinsics: Intrinsics,
    distances: np.ndarray,
    depths: np.ndarray,
) -> np.ndarray:
    samples = np.empty((4, len(positions)), np.float32)
    for index, position in enumerate(positions):
        x, y, z = _rotate_vector(
            rotation, position[0] - eye[0], position[1] - eye[1], position[2] - eye[2]
        )
        distance, row, column = _sample_distance(distances, intrinsics, x, y, z)
        end_distance = distance
        for axis in (major_axes[index], median_axes[index]):
            dx, dy, dz = _rotate_vector(rotation, axis[0], axis[1], axis[2])
            for step in (-END_SIGMAS, END_SIGMAS):
                end = x + step * dx, y + step * dy, z + step * dz
                end_sample = _sample_distance(distances, intrinsics, end[0], end[1], end[2])
                end_distance = max(end_distance, end_sample[0])
        samples[0, index] = _compress_length(distance)
        samples[1, index] = _compress_length(end_distance)
        samples[2, index] = _compress_length(max(z - depths[row, column], -1e3))
        samples[3, index] = z * z / (intrinsics[0] * intrinsics[1])
    return samples
