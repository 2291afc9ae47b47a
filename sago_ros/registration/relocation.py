"""Deciding where each object that failed the quick test is, without using a pixel twice."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from sago_ros.geometry.percentiles import compute_percentiles
from sago_ros.registration.comparison import Comparison
from sago_ros.registration.evidence import Evidence
from sago_ros.registration.hypotheses import find_hypotheses
from sago_ros.registration.model import ObjectModel
from sago_ros.registration.obstacles import find_obstacles
from sago_ros.registration.presence import (
    MIN_COLOR_CORRELATION,
    MIN_PIXEL_COUNT,
    MIN_VISIBLE_FRACTION,
    Presence,
)
from sago_ros.registration.refinement import compute_objective, refine_hypotheses
from sago_ros.registration.status import ObjectState

# Lengths are in object sizes.
HYPOTHESIS_COUNT = 6
MIN_PRESENT_SCORE = 0.7
MAX_ABSENT_SCORE = 0.2  # in the quick test, of an object that a negative gain makes missing
MIN_SETTLED_SCORE = 0.85  # with which an object needs no search, unless it is seen through
MAX_SETTLED_ABSENCE = 0.01  # the fraction of its compared pixels that may be seen through
MIN_ABSENT_FRACTION = 0.3  # the same, for it to be missing
MIN_LOCAL_SCORE = 0.4  # at the pose in the map, for that to be refined as a hypothesis
MIN_DISPLACEMENT = 0.03  # RMS over the object's points, for it to have moved
MIN_GAIN_MARGIN = 0.04  # of the visible silhouette, by which a move must beat the pose in the map
MIN_EXPLAINED_FRACTION = 0.1  # of the silhouette
MAX_SHARED_FRACTION = 0.3  # of the pixels that a pose explains, with those of a better object
# The comparison of an unexplained surface's dimensions with an object's.
MAX_OBSTACLE_COUNT = 32
MAX_DIMENSION_ERROR = 0.35  # of the height and of the diagonal
LEVEL_TOLERANCE = 0.15  # between the two tops, if both are on the same support
MAX_SEARCH_COUNT = 4  # the most similar pairs


@dataclass(frozen=True)
class _Criteria:
    max_distance: float  # of the search
    min_score: float
    min_visible_fraction: float  # of the silhouette
    max_leaking: float  # times the visible fraction


NEARBY_CRITERIA = _Criteria(
    max_distance=0.7, min_score=0.8, min_visible_fraction=0.2, max_leaking=0.4
)
VACATED_CRITERIA = _Criteria(
    max_distance=16.0, min_score=0.8, min_visible_fraction=0.25, max_leaking=0.3
)
# An object that has moved toward the camera occludes its own pose.
COVERED_CRITERIA = _Criteria(
    max_distance=0.7, min_score=0.9, min_visible_fraction=0.5, max_leaking=0.2
)
# For an object that was not seen to leave its pose, is at another height, or is farther than this
# `max_distance`: a match is then more likely to be something else of its shape.
STRICT_CRITERIA = _Criteria(
    max_distance=8.0, min_score=0.92, min_visible_fraction=0.6, max_leaking=0.15
)


@dataclass(frozen=True, eq=False)
class Outcome:
    state: ObjectState
    score: float = 0.0
    motion: np.ndarray = field(default_factory=lambda: np.eye(4))


@dataclass(frozen=True, eq=False)
class _Search:
    name: str
    model: ObjectModel
    stay: Comparison | None  # at its pose in the map
    criteria: _Criteria
    height: float = 0.0  # above its support


def relocate_objects(
    models: Mapping[str, ObjectModel], presences: Mapping[str, Presence], evidence: Evidence
) -> tuple[dict[str, Outcome], Evidence]:
    """Return the outcome for each of `models`, and the evidence that none of them explains."""
    stays = {
        name: Comparison.from_motion(model, evidence, np.eye(4), is_precise=True)
        for name, model in models.items()
    }
    outcomes = {name: _classify_unmoved(stays[name], presences[name]) for name in models}

    def list_searches(state: ObjectState, criteria: _Criteria) -> list[_Search]:
        return [
            _Search(name, models[name], stays[name], criteria)
            for name, outcome in outcomes.items()
            if outcome.state == state and not _is_settled(stays[name], presences[name])
        ]

    def run_searches(searches: list[_Search], evidence: Evidence) -> Evidence:
        moves, remaining = _assign_moves(searches, evidence)
        for name, move in moves.items():
            outcomes[name] = Outcome("moved", move.counts.score, move.motion)
        return remaining

    def assign_stays(state: ObjectState, evidence: Evidence) -> Evidence:
        is_covered = np.zeros_like(evidence.is_changed)
        for name, stay in stays.items():
            if stay and outcomes[name].state == state:
                is_covered |= stay.find_covered_pixels()
        return evidence.without_pixels(is_covered & evidence.is_changed)

    evidence = run_searches(list_searches("present", NEARBY_CRITERIA), evidence)
    evidence = assign_stays("present", evidence)
    evidence = run_searches(list_searches("missing", VACATED_CRITERIA), evidence)
    covered = [each for each in list_searches("not_visible", COVERED_CRITERIA) if each.stay]
    evidence = run_searches(covered, evidence)
    elsewhere = list_searches("missing", STRICT_CRITERIA)
    evidence = run_searches(_match_dimensions(elsewhere, evidence, is_level=False), evidence)
    unseen = list_searches("not_visible", STRICT_CRITERIA)
    evidence = run_searches(_match_dimensions(unseen, evidence, is_level=True), evidence)
    return outcomes, assign_stays("not_visible", evidence)


def _classify_unmoved(stay: Comparison | None, presence: Presence) -> Outcome:
    """Return the outcome for an object that is found nowhere else."""
    if stay is None:
        return Outcome("not_visible")
    counts = stay.counts
    if counts.compared < max(MIN_PIXEL_COUNT, MIN_VISIBLE_FRACTION * counts.total):
        is_visible = presence.visible_fraction > MIN_VISIBLE_FRACTION
        if is_visible and presence.score >= MIN_PRESENT_SCORE:
            return Outcome("present", presence.score)
        return Outcome("not_visible")
    score = counts.score
    if presence.visible_fraction * counts.total > counts.compared / 2:
        score = max(score, presence.score)
        # `counts.score` accepts most depths behind a translucent object, even if it is absent.
        if score >= MIN_PRESENT_SCORE and presence.score < MAX_ABSENT_SCORE and stay.gain < 0:
            return Outcome("missing", presence.score)
    if score >= MIN_PRESENT_SCORE:
        return Outcome("present", score)
    if counts.seen_through >= MIN_ABSENT_FRACTION * counts.compared:
        return Outcome("missing", score)
    return Outcome("not_visible")


def _is_settled(stay: Comparison | None, presence: Presence) -> bool:
    """Return whether the pixels that are compared at the pose in the map exclude a move."""
    return (
        stay is not None
        and stay.counts.compared >= MIN_PIXEL_COUNT
        and stay.counts.score >= MIN_SETTLED_SCORE
        and stay.counts.seen_through <= MAX_SETTLED_ABSENCE * stay.counts.compared
        and presence.color_correlation >= MIN_COLOR_CORRELATION
    )


def _match_dimensions(searches: list[_Search], evidence: Evidence, is_level: bool) -> list[_Search]:
    """Keep the searches for which an unexplained surface has about the object's dimensions.

    With `is_level` that surface must be on the object's support, and otherwise at another height.
    """
    if not searches:
        return []
    up = searches[0].model.frame[:3, 2]
    obstacles = find_obstacles(evidence.live, evidence.is_unexplained, up)[:MAX_OBSTACLE_COUNT]
    matches = []
    for search in searches:
        model = search.model
        sides = np.ptp(model.points, axis=0) / model.size
        top = model.points[:, 2].max() / model.size
        pairs = []
        for obstacle in obstacles:
            points = (obstacle.points[::4] - model.frame[:3, 3]) @ model.frame[:3, :3] / model.size
            low, high = compute_percentiles(points, 1, 99)
            diagonal = np.linalg.norm(obstacle.box.size) / model.size
            error = max(abs(high[2] - low[2] - sides[2]), abs(diagonal - np.linalg.norm(sides)))
            height = high[2] - top
            is_near = np.linalg.norm(low + high) / 2 < search.criteria.max_distance
            is_at_height = is_level == (abs(height) < LEVEL_TOLERANCE)
            if is_near and is_at_height and error < MAX_DIMENSION_ERROR:
                pairs.append((error, 0.0 if is_level else height))
        if pairs:
            error, height = min(pairs)
            matches.append((error, replace(search, height=float(height))))
    matches.sort(key=lambda match: match[0])
    return [search for _, search in matches[:MAX_SEARCH_COUNT]]


def _assign_moves(
    searches: list[_Search], evidence: Evidence
) -> tuple[dict[str, Comparison], Evidence]:
    """Accept the best move first. A search whose pixels are then taken is repeated without them."""
    pending = {search: move for search in searches if (move := _find_move(search, evidence))}
    accepted = {}
    while pending:
        search = max(pending, key=lambda search: compute_objective(pending[search]))
        move = pending.pop(search)
        is_covered = move.find_covered_pixels() & move.evidence.is_changed
        shared_count = np.count_nonzero(is_covered & ~evidence.is_changed)
        if shared_count <= MAX_SHARED_FRACTION * np.count_nonzero(is_covered):
            accepted[search.name] = move
            evidence = evidence.without_pixels(is_covered)
        elif other := _find_move(search, evidence):
            pending[search] = other
    return accepted, evidence


def _find_move(search: _Search, evidence: Evidence) -> Comparison | None:
    """Return the object's best pose, if it meets the criteria and beats the pose in the map."""
    model = search.model
    stay = search.stay
    criteria = search.criteria
    motions = find_hypotheses(
        model, evidence, criteria.max_distance, HYPOTHESIS_COUNT, height=search.height
    )
    if stay and stay.counts.score > MIN_LOCAL_SCORE:
        motions.append(np.eye(4))
    move = refine_hypotheses(model, evidence, motions, criteria.min_score)
    if move is None or model.measure_displacement(move.motion) < MIN_DISPLACEMENT:
        return None
    if np.linalg.norm(move.motion[:3, 3]) > STRICT_CRITERIA.max_distance * model.size:
        criteria = STRICT_CRITERIA
    counts = move.counts
    is_accepted = (
        move.gain > max(stay.gain if stay else 0, 0) + MIN_GAIN_MARGIN * counts.compared
        and counts.score >= criteria.min_score
        and counts.compared >= max(MIN_PIXEL_COUNT, criteria.min_visible_fraction * counts.total)
        and counts.explained >= MIN_EXPLAINED_FRACTION * counts.total
        and counts.leaking * counts.total <= criteria.max_leaking * counts.compared
    )
    return move if is_accepted else None
