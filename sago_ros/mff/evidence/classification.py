"""Each cluster's foreground probability, given all observations so far."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sago_ros.geometry.camera import Camera
from sago_ros.geometry.enclosure import find_enclosed_points
from sago_ros.geometry.percentiles import compute_weighted_quantiles
from sago_ros.mff.evidence.cluster_features import (
    PromptType,
    compress_length,
    compute_cluster_features,
)
from sago_ros.mff.evidence.components import find_unclicked_objects
from sago_ros.mff.evidence.config import CONFIG
from sago_ros.mff.evidence.graph import ClusterGraph, ObjectFrame
from sago_ros.mff.evidence.models import Models
from sago_ros.mff.evidence.observation import Observation
from sago_ros.mff.evidence.votes import END_SIGMAS, Votes, sample_frustum


@dataclass(frozen=True, eq=False)
class Evidence:
    """The observations of a request. The first is of the prompt view."""

    observations: tuple[Observation, ...]
    prompt_type: PromptType
    bound_distances: np.ndarray  # [H, W], signed, in pixels to the region that the prompt allows
    click_points: np.ndarray  # [P, 3], in the scene; empty if the prompt has a box

    def with_observation(self, observation: Observation) -> Evidence:
        return replace(self, observations=(*self.observations, observation))


@dataclass(frozen=True, eq=False)
class Classification:
    graph: ClusterGraph
    evidence: Evidence
    votes: tuple[Votes, ...]  # one for each observation
    probabilities: np.ndarray  # [C]

    @cached_property
    def selected(self) -> np.ndarray:
        """[C] bool, with at least one cluster."""
        return self.probabilities >= min(CONFIG.foreground_probability, self.probabilities.max())

    @cached_property
    def filled(self) -> np.ndarray:
        """[C] bool: the selected clusters, and those that they enclose."""
        graph = self.graph
        axes = self.graph.major_axes
        # An upright Gaussian can extend into the object from a center in its support.
        is_upright = np.abs(axes[:, 2:]) > 0.8 * graph.scales[:, :1]
        tops = graph.positions + END_SIGMAS * axes * np.sign(axes[:, 2:]) * is_upright
        return self.selected | find_enclosed_points(graph.positions[self.selected], tops)

    @cached_property
    def possible(self) -> np.ndarray:
        """[C] bool: the selected clusters, and those that may also belong to the object."""
        return self.selected | (self.probabilities > CONFIG.possible_probability)

    @property
    def is_cropped(self) -> bool:
        """Whether the object may extend beyond the graph's crop."""
        extents = np.abs(self.graph.positions).max(axis=1)
        weights = self.graph.masses * self.probabilities * self.possible + 1e-12
        (extent,) = compute_weighted_quantiles(extents, weights, 0.99)
        return bool(extent > CONFIG.max_crop_fraction * CONFIG.crop_extent)

    def project_clicks(self, camera: Camera) -> np.ndarray:
        """Return the pixels [P, 2] of the selected clusters that are nearest to the clicks."""
        points = self.graph.frame.to_world(self.graph.positions[self.selected])
        nearest = [
            ((points - click) ** 2).sum(axis=1).argmin() for click in self.evidence.click_points
        ]
        return np.nan_to_num(camera.project(points[nearest])[0]).clip(0, camera.width - 1)

    def fit_frame(self, clusters: np.ndarray) -> ObjectFrame:
        """Return the frame of the bounding sphere of `clusters` [C] bool, without outliers."""
        graph = self.graph
        points = graph.positions[clusters]
        weights = (graph.masses * self.probabilities)[clusters] + 1e-12
        center = compute_weighted_quantiles(points, weights, 0.005, 0.995).mean(axis=0)
        distances = np.linalg.norm(points - center, axis=1) + graph.scales[clusters, 1]
        (radius,) = compute_weighted_quantiles(distances, weights, 0.99)
        radius = np.clip(radius, 1 / CONFIG.crop_extent, CONFIG.crop_extent) * graph.frame.radius
        return ObjectFrame(graph.frame.to_world(center), float(radius), graph.frame.axes)


def classify_clusters(
    graph: ClusterGraph, evidence: Evidence, models: Models, cached_votes: tuple[Votes, ...] = ()
) -> Classification:
    """`cached_votes` are those of the first observations on this graph."""
    new_observations = evidence.observations[len(cached_votes) :]
    votes = cached_votes + tuple(Votes.from_observation(graph, each) for each in new_observations)
    bound_distances = sample_frustum(graph, evidence.observations[0], evidence.bound_distances)[0]
    features = compute_cluster_features(
        graph=graph,
        votes=votes,
        bound_distances=bound_distances,
        prompt_type=evidence.prompt_type,
        click_points=evidence.click_points,
    )
    probabilities = models.cluster.predict(features)[:, 0]
    is_excluded = _find_excluded_clusters(votes)
    selected = (probabilities > CONFIG.foreground_probability) & ~is_excluded
    is_excluded |= find_unclicked_objects(graph, selected, evidence.click_points)
    return Classification(graph, evidence, votes, np.where(is_excluded, 1e-6, probabilities))


def _find_excluded_clusters(votes: tuple[Votes, ...]) -> np.ndarray:
    """Return the clusters [C] that the masks exclude, regardless of the classifier.

    Those are visible far outside the prompt view's mask, or outside some mask and inside none.
    """
    min_distance, far_distance = compress_length(
        np.array([CONFIG.mask_margin, CONFIG.max_overhang])
    )
    is_outside = []
    is_inside = []
    for vote in votes:
        is_visible = vote.visibility > CONFIG.min_visibility
        is_outside.append(is_visible & (vote.inside < 0.1) & (vote.distance > min_distance))
        is_inside.append(is_visible & (vote.inside > 0.5))
    is_far = is_outside[0] & (votes[0].distance > far_distance)
    return is_far | (np.any(is_outside, axis=0) & ~np.any(is_inside, axis=0))
