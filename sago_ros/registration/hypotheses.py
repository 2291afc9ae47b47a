"""Global search for an object on its support: Hough voting, then template matching.

A hypothesis is x, y, z and yaw in the model's frame. Lengths are in object sizes.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from sago_ros.geometry.camera import make_pose
from sago_ros.registration.evidence import Evidence
from sago_ros.registration.model import ObjectModel
from sago_ros.registration.templates import Templates, render_templates
from sago_ros.utils.threads import THREAD_COUNT, inlined, kernel, run_in_parallel

YAW_COUNT = 24
CELL_SIDE = 0.125  # of the accumulator
VOXEL_SIDE = 0.08  # one live point in each voxel votes
MAX_VOTERS = 2000
MIN_VOTERS = 5
HEIGHT_TOLERANCE = 0.06  # between a live point and a template's
SLOPE_TOLERANCE = 0.02  # added to it for each unit of distance, for an error of the support plane
MIN_PEAK_FRACTION = 0.15  # of the most votes at the same yaw
MAX_PEAKS = 600
MAX_REFINED_PEAKS = 32
SEARCH_STEPS = (0.08, 0.04, 0.02)  # of the pattern search; a yaw's step is twice that in radians
MAX_MOVES = 4  # at each step size
MATCH_TOLERANCE = 0.06  # of a depth, in addition to the noise
COLOR_TOLERANCE = 45.0
OCCLUDER_GAP = 0.3
PROTRUSION_COST = 0.3  # relative to a point that the sensor sees through
LEAK_GAP = 0.15
LEAK_COST = 0.7  # of a surface that continues across the whole border
SCORE_MARGIN = 0.25  # below the best hypothesis
BLEND_TOLERANCE = 0.5  # of the depth by which the background shows through a translucent point
MIN_SEPARATION = 0.2  # between two hypotheses, in sizes, or twice that in radians


class _LiveImages(NamedTuple):
    projection: np.ndarray  # [3, 4], from the model's frame to homogeneous pixels
    eye: np.ndarray  # [3], in the model's frame
    inverse_size: float
    noise: float
    depth: np.ndarray
    nearest_depth: np.ndarray
    background: np.ndarray
    is_changed: np.ndarray
    color: np.ndarray  # empty without a color image


def find_hypotheses(
    model: ObjectModel, evidence: Evidence, max_distance: float, max_count: int, height: float = 0.0
) -> list[np.ndarray]:
    """Return distinct motions [4, 4] that put the object on changed pixels, best first.

    They translate it by at most `max_distance` along its support, and about `height` above it.
    """
    camera = evidence.live.camera
    to_camera = model.get_transform_to(camera, np.eye(4))
    to_camera[:3, 3] /= model.size
    voters = _select_voters(model, evidence, to_camera, max_distance, height)
    if len(voters) < MIN_VOTERS:
        return []
    eye = -to_camera[:3, 3] @ to_camera[:3, :3]
    templates = render_templates(model, (eye - np.median(voters, axis=0)) * model.size)
    intrinsics = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
    images = _LiveImages(
        projection=intrinsics @ to_camera[:3],
        eye=eye,
        inverse_size=1 / model.size,
        noise=evidence.noise,
        depth=evidence.live.depth,
        nearest_depth=evidence.nearest_depth,
        background=evidence.background.depth,
        is_changed=evidence.is_changed,
        color=np.empty((0, 0, 3), np.uint8) if evidence.live.color is None else evidence.live.color,
    )

    peaks, votes = _find_peaks(voters, templates.points, eye, height)
    peaks = peaks[np.argsort(-votes, kind="stable")[:MAX_PEAKS]]
    scores = np.empty(len(peaks))
    run_in_parallel(_refine_peaks, THREAD_COUNT, peaks, templates, images, 0, scores)
    peaks = _select_distinct(peaks, scores, MAX_REFINED_PEAKS, -np.inf)
    scores = np.empty(len(peaks))
    run_in_parallel(_refine_peaks, THREAD_COUNT, peaks, templates, images, MAX_MOVES, scores)
    min_score = scores.max(initial=-np.inf) - SCORE_MARGIN
    return [
        make_pose(Rotation.from_rotvec((0, 0, peak[3])).as_matrix(), peak[:3] * model.size)
        for peak in _select_distinct(peaks, scores, max_count, min_score)
    ]


def _select_voters(
    model: ObjectModel,
    evidence: Evidence,
    to_camera: np.ndarray,
    max_distance: float,
    height: float,
) -> np.ndarray:
    """Return the changed live points [N, 3] that could be on the object, in the model's frame."""
    points = (evidence.changed_points / model.size - to_camera[:3, 3]) @ to_camera[:3, :3]
    distances = np.hypot(points[:, 0], points[:, 1])
    max_height = model.points[:, 2].max() / model.size + HEIGHT_TOLERANCE
    is_in_range = np.abs(points[:, 2] - height) < max_height + SLOPE_TOLERANCE * distances
    points = points[is_in_range & (distances < max_distance + 1)]
    keys = np.floor(points / VOXEL_SIDE).astype(np.int64) @ (1, 1 << 16, 1 << 32)
    points = points[np.unique(keys, return_index=True)[1]]
    if len(points) > MAX_VOTERS:
        points = points[np.random.default_rng(0).choice(len(points), MAX_VOTERS, replace=False)]
    return points


def _select_distinct(
    peaks: np.ndarray, scores: np.ndarray, max_count: int, min_score: float
) -> np.ndarray:
    """Return the best of `peaks` [N, 4] after non-maximum suppression."""
    peaks = peaks[np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > min_score)]]
    selected: list[np.ndarray] = []
    while len(peaks) and len(selected) < max_count:
        selected.append(peaks[0])
        offsets = peaks - peaks[0]
        offsets[:, 3] = np.sin(offsets[:, 3] / 2)
        peaks = peaks[np.linalg.norm(offsets, axis=1) > MIN_SEPARATION]
    return np.reshape(selected, (-1, 4))


@inlined
def _get_view_index(azimuth: float, yaw: float, view_count: int) -> int:
    return round((azimuth - yaw) * view_count / (2 * math.pi)) % view_count


@kernel
def _find_peaks(
    voters: np.ndarray, points: np.ndarray, eye: np.ndarray, height: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the local maxima [M, 4] of the votes for translations at each yaw, and their votes."""
    margin = 2 * np.abs(points).max() + 2 * CELL_SIDE
    low_x = voters[:, 0].min() - margin
    low_y = voters[:, 1].min() - margin
    row_count = int((voters[:, 0].max() + margin - low_x) / CELL_SIDE) + 1
    column_count = int((voters[:, 1].max() + margin - low_y) / CELL_SIDE) + 1
    votes = np.empty((row_count, column_count), np.int32)
    last_voters = np.empty((row_count, column_count), np.int32)
    azimuths = np.arctan2(eye[1] - voters[:, 1], eye[0] - voters[:, 0])
    tolerances = HEIGHT_TOLERANCE + SLOPE_TOLERANCE * np.hypot(voters[:, 0], voters[:, 1])
    heights = points[:, :, 2] + height
    peaks = np.empty((YAW_COUNT * (row_count // 2 + 1) * (column_count // 2 + 1), 4))
    peak_votes = np.empty(len(peaks), np.int32)
    count = 0
    for yaw_index in range(YAW_COUNT):
        yaw = 2 * math.pi * yaw_index / YAW_COUNT
        xs = (math.cos(yaw) * points[:, :, 0] - math.sin(yaw) * points[:, :, 1]) / CELL_SIDE
        ys = (math.sin(yaw) * points[:, :, 0] + math.cos(yaw) * points[:, :, 1]) / CELL_SIDE
        votes[:] = 0
        last_voters[:] = -1
        for voter in range(len(voters)):
            view = _get_view_index(azimuths[voter], yaw, len(points))
            x = (voters[voter, 0] - low_x) / CELL_SIDE
            y = (voters[voter, 1] - low_y) / CELL_SIDE
            first = np.searchsorted(heights[view], voters[voter, 2] - tolerances[voter])
            for point in range(first, heights.shape[1]):
                if heights[view, point] > voters[voter, 2] + tolerances[voter]:
                    break
                row = int(x - xs[view, point])
                column = int(y - ys[view, point])
                votes[row, column] += last_voters[row, column] != voter
                last_voters[row, column] = voter
        min_votes = MIN_PEAK_FRACTION * votes.max()
        for row in range(1, row_count - 1):
            for column in range(1, column_count - 1):
                value = votes[row, column]
                if value <= min_votes:
                    continue
                is_peak = True
                for offset in range(4):  # ties go to the first cell in row-major order
                    row_offset = offset // 3 - 1
                    column_offset = offset % 3 - 1
                    is_peak &= value > votes[row + row_offset, column + column_offset]
                    is_peak &= value >= votes[row - row_offset, column - column_offset]
                if is_peak:
                    peaks[count, 0] = low_x + (row + 0.5) * CELL_SIDE
                    peaks[count, 1] = low_y + (column + 0.5) * CELL_SIDE
                    peaks[count, 2] = height
                    peaks[count, 3] = yaw
                    peak_votes[count] = value
                    count += 1
    return peaks[:count], peak_votes[:count]


@kernel
def _refine_peaks(
    chunk: int,
    chunk_count: int,
    peaks: np.ndarray,
    templates: Templates,
    images: _LiveImages,
    max_moves: int,
    scores: np.ndarray,
) -> None:
    """Maximize the score of each of `peaks` in place, by a pattern search."""
    for index in range(chunk, len(peaks), chunk_count):
        peak = peaks[index]
        best = _score_hypothesis(peak, templates, images)
        for step in SEARCH_STEPS:
            for _ in range(max_moves):
                previous = best
                for axis in range(4):
                    start = peak[axis]
                    for direction in (1, -1):
                        peak[axis] = start + direction * step * (1.0, 1.0, 0.5, 2.0)[axis]
                        score = _score_hypothesis(peak, templates, images)
                        if score > best:
                            best = score
                            break
                        peak[axis] = start
                if best == previous:
                    break
        scores[index] = best


@inlined
def _project_point(
    points: np.ndarray, index: int, matrix: np.ndarray, shape: tuple[int, int]
) -> tuple[int, int, float]:
    """Return the row, the column and the depth, which is 0 outside an image of `shape`."""
    x = points[index, 0]
    y = points[index, 1]
    z = points[index, 2]
    depth = matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z + matrix[2, 3]
    column = (matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z + matrix[0, 3]) / depth
    row = (matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z + matrix[1, 3]) / depth
    if depth > 0 and 0 <= row < shape[0] and 0 <= column < shape[1]:
        return int(row), int(column), depth
    return 0, 0, 0.0


@kernel
def _score_hypothesis(peak: np.ndarray, templates: Templates, images: _LiveImages) -> float:
    """Return the fraction of a template that matches changed pixels, less its contradictions."""
    azimuth = math.atan2(images.eye[1] - peak[1], images.eye[0] - peak[0])
    view = _get_view_index(azimuth, peak[3], len(templates.points))
    cosine = math.cos(peak[3])
    sine = math.sin(peak[3])
    matrix = images.projection.copy()
    for row in range(3):
        x = matrix[row, 0]
        y = matrix[row, 1]
        matrix[row, 0] = cosine * x + sine * y
        matrix[row, 1] = cosine * y - sine * x
        matrix[row, 3] += x * peak[0] + y * peak[1] + matrix[row, 2] * peak[2]

    total = 0.0
    points = templates.points[view]
    for index in range(len(points)):
        row, column, depth = _project_point(points, index, matrix, images.depth.shape)
        alpha = templates.alphas[view, index]
        background = images.background[row, column] * images.inverse_size
        live = images.depth[row, column] * images.inverse_size
        if depth == 0 or alpha == 0 or background < depth - OCCLUDER_GAP:
            continue
        if math.isnan(live):
            total -= math.isinf(background)
            continue
        blend = 0.0 if math.isinf(background) else (1 - alpha) * max(background - depth, 0.0)
        error = live - depth - min(max(live - depth, 0.0), blend)
        variance = MATCH_TOLERANCE**2 + (2 * images.noise * depth) ** 2
        match = 1 / (1 + error**2 / variance)
        if error > 0:
            nearest = images.nearest_depth[row, column] * images.inverse_size
            gap = max(nearest - depth - (1 + BLEND_TOLERANCE) * blend, 0.0)
            total -= alpha * gap**2 / (gap**2 + variance)
        elif error > -OCCLUDER_GAP:
            total -= PROTRUSION_COST * (1 - match)
        if images.is_changed[row, column]:
            if len(images.color):
                color_error = 0.0
                for channel in range(3):
                    expected = templates.colors[view, index, channel]
                    color_error += (images.color[row, column, channel] - expected) ** 2 / 3
                match *= 0.5 + 0.5 / (1 + color_error / COLOR_TOLERANCE**2)
            total += match

    leak_count = 0
    border_points = templates.border_points[view]
    for index in range(len(border_points)):
        row, column, depth = _project_point(border_points, index, matrix, images.depth.shape)
        if depth > 0 and images.is_changed[row, column]:
            leak_count += abs(images.depth[row, column] * images.inverse_size - depth) < LEAK_GAP
    return total / len(points) - LEAK_COST * leak_count / len(border_points)
