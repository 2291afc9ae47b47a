"""Refining the hypotheses for one object, and selecting the best."""

from __future__ import annotations

import numpy as np
from scipy.spatial.transform import Rotation

from sago_ros.geometry.camera import make_pose
from sago_ros.registration.comparison import Comparison
from sago_ros.registration.evidence import Evidence
from sago_ros.registration.model import ObjectModel

# For each Gauss-Newton step: the blur in pixels, the most hypotheses that take it, their least
# objective relative to the best, and whether the result is rendered precisely.
STEPS = (
    (1.5, 4, 0.4, False),
    (1.5, 3, 0.7, False),
    (1.0, 2, 0.85, True),
    (0.8, 1, 1.0, True),
)
MAX_EXTRA_STEPS = 8
EXTRA_BLUR = 2.0
CONVERGED_GAIN = 0.75  # for each explained pixel; above it no extra step is taken
MIN_COARSE_SCORE = 0.7  # of the required score, for the refinement to continue
# A nearly symmetric shape has local minima in yaw, which these offsets leave.
YAW_OFFSETS = [
    make_pose(Rotation.from_euler("z", degrees, degrees=True).as_matrix(), (0, 0, 0))
    for degrees in (-12, 12)
]
MAX_YAW_JUMPS = 3
DISPLACEMENT_COST = 0.004  # of the objective per size, so that the smallest of equal motions wins


def refine_hypotheses(
    model: ObjectModel, evidence: Evidence, motions: list[np.ndarray], min_score: float
) -> Comparison | None:
    """Return the best refinement of `motions`, or None if none is likely to reach `min_score`."""

    def compare_motions(motions: list[np.ndarray], is_precise: bool) -> list[Comparison]:
        results = (Comparison.from_motion(model, evidence, each, is_precise) for each in motions)
        return sorted(filter(None, results), key=compute_objective, reverse=True)

    candidates = compare_motions(motions, is_precise=False)
    for blur, max_count, min_fraction, is_precise in STEPS:
        if not candidates:
            return None
        best_objective = compute_objective(candidates[0])
        min_objective = min_fraction * best_objective if best_objective > 0 else -np.inf
        selected = [
            each for each in candidates[:max_count] if compute_objective(each) >= min_objective
        ]
        candidates = compare_motions([each.refine_motion(blur) for each in selected], is_precise)
        if all(each.counts.score < MIN_COARSE_SCORE * min_score for each in candidates):
            return None

    best = candidates[0]
    for _ in range(MAX_EXTRA_STEPS):  # a translucent object starts far from its pose
        if best.gain > CONVERGED_GAIN * best.counts.explained:
            break
        refined = compare_motions([best.refine_motion(EXTRA_BLUR)], is_precise=True)
        if not refined or compute_objective(refined[0]) <= compute_objective(best):
            break
        best = refined[0]
    for _ in range(MAX_YAW_JUMPS):
        jumps = compare_motions([best.motion @ offset for offset in YAW_OFFSETS], is_precise=True)
        if not jumps or compute_objective(jumps[0]) <= compute_objective(best):
            break
        refined = compare_motions([jumps[0].refine_motion(1.0)], is_precise=True)
        best = max(jumps[0], *refined, best, key=compute_objective)
    return best


def compute_objective(move: Comparison) -> float:
    """Rank the poses of one object, and the objects that compete for the same pixels."""
    counts = move.counts
    quality = counts.score**2 * (1 - counts.leaking)
    quality *= 1 - DISPLACEMENT_COST * move.model.measure_displacement(move.motion)
    return move.gain * quality if move.gain > 0 else move.gain
