"""The messages that report a goal's results."""

from __future__ import annotations

import array
import copy
from collections.abc import Sequence

import numpy as np
from geometry_msgs.msg import PointStamped, Vector3
from sago_msgs.action import Segment, SegmentScene
from sago_msgs.msg import DroneReport, OtherMatch, ResultSummary, StageTime
from sensor_msgs.msg import PointCloud2
from shape_msgs.msg import Mesh

from sago_ros.geometry.similarity import Similarity
from sago_ros.nodes import convert
from sago_ros.nodes.goal import ResultFrame
from sago_ros.result import DroneResult, Result


def complete_match(
    match: OtherMatch, result: Result, frame: ResultFrame, goal: Segment.Goal | SegmentScene.Goal
) -> None:
    """Fill in the fields that the map's record of `result` lacks."""
    centroid = convert.to_xyz(frame.transform.transform_points(result.centroid))
    match.name = match.name or result.object_name
    match.centroid = PointStamped(header=frame.header, point=centroid)
    match.confidence = float(result.confidence)
    match.text_score = float(result.text_score or 0)
    match.shape.header = frame.header
    match.shape.surface.header = frame.header
    if not (goal.omit_indices or goal.brief):
        match.indices = array.array("I", result.indices.astype(np.uint32).tobytes())


def abbreviate_match(match: OtherMatch) -> OtherMatch:
    """Return a copy without the indices, the hull and the surface."""
    brief = copy.copy(match)
    brief.indices = []
    brief.shape = copy.copy(match.shape)
    brief.shape.hull = Mesh()
    brief.shape.surface = PointCloud2()
    return brief


def build_action_result(
    results: Sequence[Result],
    matches: Sequence[OtherMatch],
    goal: Segment.Goal,
    frame: ResultFrame,
    revision: int,
) -> Segment.Result:
    """`matches` are the map's records of `results`, best first, and are completed in place."""
    transform = frame.transform
    for result, match in zip(results, matches, strict=True):
        complete_match(match, result, frame, goal)
    best_result = results[0]
    best_match = matches[0]
    return Segment.Result(
        id=best_match.id,
        name=best_match.name,
        indices=best_match.indices,
        confidence=best_match.confidence,
        text_score=best_match.text_score,
        centroid=best_match.centroid,
        shape=best_match.shape,
        overlaps=best_match.overlaps,
        up=convert.to_xyz(transform.rotate_directions(best_result.up), Vector3),
        drones=[_build_drone_report(each, transform, goal.brief) for each in best_result.drones],
        times=[StageTime(stage=stage, seconds=time) for stage, time in best_result.seconds.items()],
        revision=revision,
        unchanged=best_result.unchanged,
        others=matches[1:],
    )


def build_result_summary(result: Result, message: Segment.Result) -> ResultSummary:
    drones = [_build_drone_report(each, Similarity(), brief=False) for each in result.drones]
    return ResultSummary(id=message.id, name=message.name, drones=drones, times=message.times)


def describe_result(result: Result, message: Segment.Result) -> str:
    """Return a line for the log."""
    others = f" and {len(message.others)} further matches" if message.others else ""
    return (
        f"Goal succeeded in {result.seconds['total']:.2f} s: {message.id} with "
        f"{len(result.indices):,} Gaussians, confidence {result.confidence:.2f}{others}."
    )


def _build_drone_report(drone: DroneResult, transform: Similarity, brief: bool) -> DroneReport:
    poses = (transform.transform_pose(view.camera.camera_to_world) for view in drone.views)
    return DroneReport(
        name=drone.name,
        poses=[] if brief else list(map(convert.pose_to_message, poses)),
        stopped=drone.stopped,
    )
