"""The inputs of the model that predicts whether a result is correct."""

from __future__ import annotations

import numpy as np

from sago_ros.mff.evidence.classification import Classification


def compute_agreements(classification: Classification) -> np.ndarray:
    """Return the IoU [V] of the selected clusters with each observation's mask."""
    selected = np.append(classification.selected, False)
    agreements = []
    observations = classification.evidence.observations
    for observation, votes in zip(observations, classification.votes, strict=True):
        weights = observation.weights * selected[votes.clusters]
        overlap = weights @ observation.inside
        mask_area = observation.weights @ observation.inside
        agreements.append(overlap / (mask_area + weights.sum() - overlap + 1e-6))
    return np.array(agreements)


def compute_expected_iou(classification: Classification) -> float:
    """Return the IoU of the selected area with the object's that the probabilities imply."""
    areas = classification.graph.areas.clip(max=0.1)
    probabilities = classification.probabilities
    selected = classification.selected
    return float(areas @ (probabilities * selected) / (areas @ np.maximum(probabilities, selected)))


def compute_confidence_features(classification: Classification) -> np.ndarray:
    """Return [F]: the masks' predicted IoUs, and their agreement with the result."""
    graph = classification.graph
    evidence = classification.evidence
    qualities = np.array([observation.quality for observation in evidence.observations])
    agreements = compute_agreements(classification)
    areas = graph.areas.clip(max=0.3) * classification.selected
    outside_distances = np.max([vote.end_distance.clip(0) for vote in classification.votes], axis=0)
    scores = [
        qualities[0],
        qualities[-1],
        qualities.mean(),
        agreements[0],
        agreements.min(),
        agreements.mean(),
        compute_expected_iou(classification),
    ]
    return np.array(
        [
            *np.log(1.02 - np.array(scores)),
            np.log(np.count_nonzero(classification.selected)),
            np.log(graph.scales[classification.selected, 0].mean() + 1e-3),
            *evidence.prompt_type,
            areas @ outside_distances / areas.sum(),
        ],
        "f4",
    )
