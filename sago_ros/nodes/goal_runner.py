"""Running the actions' goals on clients of the other four nodes."""

from __future__ import annotations

import itertools
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Protocol

from sago_msgs.action import Segment, SegmentScene
from sago_msgs.msg import OtherMatch, ResultSummary

from sago_ros.dispatch import iterate_results
from sago_ros.errors import NotFoundError, SagoError
from sago_ros.geometry.shape import measure_size
from sago_ros.interfaces import GaussianSelection
from sago_ros.inventory import iterate_objects
from sago_ros.nodes import goal_result
from sago_ros.nodes.base import LATCHED, SagoNode
from sago_ros.nodes.debug_images import DebugImagePublisher
from sago_ros.nodes.goal import GoalParser, ResultFrame, SearchRequest, is_search_goal
from sago_ros.nodes.rpc.client import get_internal_name
from sago_ros.nodes.rpc.clients import FilterClient, PlannerClient, TrackerClient
from sago_ros.nodes.rpc.map_client import KeptObjects, MapClient, SceneInfo
from sago_ros.nodes.rpc.messages import RequestContext
from sago_ros.nodes.rpc.transport import Message
from sago_ros.nodes.scene_frame import SceneFrame
from sago_ros.nodes.tf_lookup import TfLookup
from sago_ros.objects.state import normalize_name
from sago_ros.pipeline import PipelineComponents, SegmentationPipeline
from sago_ros.recorder import ProgressCallback, RunRecorder
from sago_ros.result import Progress, Result
from sago_ros.search import ObjectSearch

LAST_RESULT_TOPIC = get_internal_name("segmentation_server", "last_result")


class GoalControl(Protocol):
    """Each method raises `CancelledError` if the client has canceled the goal."""

    def check_cancelled(self) -> None: ...

    def publish_feedback(self, feedback: Message) -> None: ...

    def commit(self) -> None:
        """Reject any later cancel request."""


class GoalRunner:
    """Runs one goal at a time. Its methods block, so they belong on the node's worker thread."""

    def __init__(self, node: SagoNode) -> None:
        self._node = node
        self._map = MapClient(node, node.get_timeouts)
        self._tracker = TrackerClient(node, node.get_timeouts)
        planner = PlannerClient(node, node.get_timeouts)
        mff = FilterClient(node, node.get_timeouts)
        self._workers = (self._map, self._tracker, planner, mff)
        self._components = PipelineComponents(
            renderer=self._map,
            tracker=self._tracker,
            planner=planner,
            filter=mff,
            removal_filter=mff,
        )
        self._tf_lookup = TfLookup(node)
        self._debug_images = DebugImagePublisher(node)
        self._summary_publisher = node.create_publisher(ResultSummary, LAST_RESULT_TOPIC, LATCHED)
        self._search = ObjectSearch()
        self._search_key = "", ""  # the ids of the scene and the tracker that it has used

    def list_missing_workers(self) -> list[str]:
        return [worker.server_name for worker in self._workers if not worker.is_ready()]

    def segment(self, goal: Segment.Goal, control: GoalControl) -> Segment.Result:
        def publish_progress(progress: Progress) -> None:
            control.publish_feedback(Segment.Feedback(**vars(progress)))

        parser = self._begin_goal(control)
        scene = parser.scene
        refines = None
        with self._debug_images.publish_goal() as on_view:
            if is_search_goal(goal):
                search = parser.parse_search(goal)
                frame = search.result_frame
                matches = self._search_scene(search.request, scene, publish_progress)
            else:
                parsed = parser.parse_segment(goal)
                frame = parsed.result_frame
                refines = parsed.request.refines
                recorder = RunRecorder(scene.size, on_progress=publish_progress, on_view=on_view)
                pipeline = SegmentationPipeline(self._components, recorder, parsed.live_depth)
                matches = iterate_results(pipeline, parsed.request, KeptObjects(self._map, scene))
            results = list(itertools.islice(matches, None if goal.all_matches else 1))
        with self._commit_goal(control):
            return self._record_results(results, goal, frame, refines, scene.revision)

    def segment_scene(self, goal: SegmentScene.Goal, control: GoalControl) -> SegmentScene.Result:
        parser = self._begin_goal(control)
        parsed = parser.parse_segment_scene(goal)
        name = goal.keep_as and normalize_name(goal.keep_as)  # refused now, and not at the end
        results: list[Result] = []
        matches: list[OtherMatch] = []
        feedback = SegmentScene.Feedback()

        def publish_progress(progress: Progress) -> None:
            feedback.stage = progress.stage
            feedback.view = progress.view
            feedback.coverage = progress.coverage
            control.publish_feedback(feedback)

        with self._debug_images.publish_goal() as on_view:
            for result in iterate_objects(
                self._components, parsed.request, publish_progress, on_view
            ):
                (match,) = self._map.record_results(
                    [GaussianSelection.from_selection(result)],
                    shape_transform=parsed.result_frame.transform,
                    brief=goal.brief,
                )
                goal_result.complete_match(match, result, parsed.result_frame, goal)
                results.append(result)
                matches.append(match)
                feedback.object_count = len(matches)
                feedback.found = [goal_result.abbreviate_match(match)]
                control.publish_feedback(feedback)
                feedback.found = []
        self._search.add_results(results, parsed.request)

        with self._commit_goal(control):
            if name:
                selections = list(map(GaussianSelection.from_selection, results))
                names = self._map.keep_all(selections, name)
                for match, kept_name in zip(matches, names, strict=True):
                    match.name = kept_name
            self._node.get_logger().info(f"Goal succeeded with {len(matches)} objects.")
            return SegmentScene.Result(objects=matches, revision=parser.scene.revision)

    def _begin_goal(self, control: GoalControl) -> GoalParser:
        for worker in self._workers:
            worker.begin_goal(RequestContext(), control.check_cancelled)
        scene = self._map.describe_scene()
        context = RequestContext(
            goal_id=secrets.token_hex(8),
            revision=scene.revision,
            frame_id=scene.frame_id,
            placement=scene.placement,
        )
        for worker in self._workers:
            worker.context = context
        # A restarted tracker may have another embedder.
        if (key := (scene.scene_id, self._tracker.get_instance_id())) != self._search_key:
            self._search = ObjectSearch()
            self._search_key = key
        look_up_transform = partial(
            self._tf_lookup.wait_for_transform,
            timeout=self._node.parameter_values["tf_timeout"],
            check_cancelled=control.check_cancelled,
        )
        return GoalParser(
            scene=scene,
            frame=SceneFrame(scene.frame_id, scene.placement, look_up_transform),
            map_client=self._map,
            parameters=self._node.parameter_values,
            resolution=self._tracker.get_resolution(),
            now=self._node.get_clock().now().to_msg(),
        )

    @contextmanager
    def _commit_goal(self, control: GoalControl) -> Iterator[None]:
        """If the block fails, revert what it has kept."""
        control.commit()
        try:
            yield
        except Exception:
            with suppress(SagoError):
                self._map.revert_results()
            raise

    def _search_scene(
        self, request: SearchRequest, scene: SceneInfo, on_progress: ProgressCallback
    ) -> Iterator[Result]:
        has_match = False
        start_time = time.perf_counter()
        for result in self._search.iterate_matches(
            text=request.text,
            components=self._components,
            request=request.inventory,
            kept_objects=KeptObjects(self._map, scene),
            on_progress=on_progress,
        ):
            max_size = request.max_size
            if not max_size or measure_size(self._map.gather(result.indices).means) <= max_size:
                has_match = True
                total = time.perf_counter() - start_time  # with the inventory of a first search
                yield replace(result, seconds=result.seconds | {"total": total})
        if not has_match:
            raise NotFoundError(f"Every match of {request.text!r} exceeds `max_size`.")

    def _record_results(
        self,
        results: list[Result],
        goal: Segment.Goal,
        frame: ResultFrame,
        refines: GaussianSelection | None,
        revision: int,
    ) -> Segment.Result:
        """Record `results` in the map, and return the action's result."""
        is_replacing = bool(goal.keep_as) and goal.keep_as == goal.refines
        matches = self._map.record_results(
            list(map(GaussianSelection.from_selection, results)),
            name=goal.keep_as,
            if_taken="replace" if is_replacing else "number" if goal.all_matches else "refuse",
            take_overlaps=goal.take_overlaps,
            replaced=refines if is_replacing else None,
            shape_transform=frame.transform,
            brief=goal.brief,
        )
        message = goal_result.build_action_result(results, matches, goal, frame, revision)
        self._debug_images.flush(self._node.parameter_values["timeout"])  # viewers need them first
        self._summary_publisher.publish(goal_result.build_result_summary(results[0], message))
        self._node.get_logger().info(goal_result.describe_result(results[0], message))
        return message
