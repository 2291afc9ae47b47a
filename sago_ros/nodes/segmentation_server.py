"""The node that serves the actions, and runs the pipeline on clients of the other four."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from geometry_msgs.msg import PointStamped
from rclpy.action import ActionServer, CancelResponse
from rclpy.action.server import ServerGoalHandle
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.clock import Clock
from rclpy.task import Future
from sago_msgs.action import Segment, SegmentScene

from sago_ros.errors import BusyError, CancelledError, SagoError
from sago_ros.nodes.base import NAMESPACE, SagoNode
from sago_ros.nodes.error_codes import Code, make_error_response
from sago_ros.nodes.goal_runner import GoalControl, GoalRunner
from sago_ros.nodes.rpc.transport import Message, ServiceType

RESULT_TIMEOUT_S = 60  # how long a client can fetch a result
STARTUP_POLL_INTERVAL_S = 0.1
POLL_INTERVAL_NS = 10**9
CANCELLED_MESSAGE = "The goal was cancelled."

type GoalFunction = Callable[[Message, GoalControl], Message]


@dataclass(frozen=True)
class _HandleControl:
    """The `GoalControl` of an action's goal. A goal from a topic has no `handle`."""

    handle: ServerGoalHandle | None
    outcomes: dict[bytes, str]  # by goal id

    def check_cancelled(self) -> None:
        if self.handle and self.handle.is_cancel_requested:
            raise CancelledError(CANCELLED_MESSAGE)

    def publish_feedback(self, feedback: Message) -> None:
        self.check_cancelled()
        if self.handle:
            self.handle.publish_feedback(feedback)

    def commit(self) -> None:
        if not self.decide_outcome("commit"):
            raise CancelledError(CANCELLED_MESSAGE)

    def decide_outcome(self, outcome: str) -> bool:
        """Return whether the goal has `outcome`. The first of "cancel" and "commit" decides."""
        if not self.handle:
            return True
        return self.outcomes.setdefault(bytes(self.handle.goal_id.uuid), outcome) == outcome


class SegmentationServerNode(SagoNode):
    NAME = "segmentation_server"

    def __init__(self, overrides: Mapping[str, object]) -> None:
        super().__init__(overrides)
        self._runner = GoalRunner(self)
        self._action_servers: list[ActionServer] = []
        self._is_busy = False
        self._outcomes: dict[bytes, str] = {}
        self._poll_timer = self.create_timer(
            STARTUP_POLL_INTERVAL_S, self._poll_workers, clock=Clock()
        )

    def create_services(self) -> None:
        """`_poll_workers` creates the actions once the other nodes are ready."""

    def _poll_workers(self) -> None:
        missing = self._runner.list_missing_workers()
        self.status_message = f"Waiting for {', '.join(missing)}." if missing else ""
        if missing:
            self.get_logger().info(self.status_message, skip_first=True, throttle_duration_sec=20)
        elif not self._action_servers:
            self._poll_timer.timer_period_ns = POLL_INTERVAL_NS
            self._create_action_servers()

    def _create_action_servers(self) -> None:
        group = ReentrantCallbackGroup()  # for callbacks that await the worker thread
        self._action_servers = [
            ActionServer(
                self,
                action_type,
                name,
                partial(self._execute_goal, action_type, function),
                callback_group=group,
                cancel_callback=self._accept_cancel,
                result_timeout=RESULT_TIMEOUT_S,
            )
            for action_type, name, function in (
                (SegmentScene, "segment_scene", self._runner.segment_scene),
                (Segment, "segment", self._runner.segment),
            )
        ]
        # RViz publishes on the global topic, which nodes in another namespace must ignore.
        topic = "/clicked_point" if self.get_namespace() == NAMESPACE else "clicked_point"
        self.create_subscription(PointStamped, topic, self._segment_point, 1, callback_group=group)
        self.get_logger().info(f"Ready for goals on {self.resolve_topic_name('segment')}.")

    def _accept_cancel(self, handle: ServerGoalHandle) -> CancelResponse:
        is_accepted = _HandleControl(handle, self._outcomes).decide_outcome("cancel")
        return CancelResponse.ACCEPT if is_accepted else CancelResponse.REJECT

    async def _segment_point(self, point: PointStamped) -> None:
        await self._run_goal(Segment, self._runner.segment, Segment.Goal(point=point, brief=True))

    async def _execute_goal(
        self, action_type: ServiceType, function: GoalFunction, handle: ServerGoalHandle
    ) -> Message:
        result = await self._run_goal(action_type, function, handle.request, handle)
        self._outcomes.pop(bytes(handle.goal_id.uuid), None)
        if result.error_code == Code.CANCELLED:
            handle.canceled()
        elif result.error_code:
            handle.abort()
        else:
            handle.succeed()
        return result

    async def _run_goal(
        self,
        action_type: ServiceType,
        function: GoalFunction,
        goal: Message,
        handle: ServerGoalHandle | None = None,
    ) -> Message:
        try:
            control = _HandleControl(handle, self._outcomes)
            return await self._run_on_worker(partial(function, goal, control))
        except SagoError as error:
            result = make_error_response(action_type.Result, error)
            self.get_logger().warning(f"Goal failed: {result.error_msg}")
            return result

    async def _run_on_worker(self, job: Callable[[], Message]) -> Message:
        if self._is_busy:
            raise BusyError("Another goal is running: wait for it, or cancel it.")
        executor = self.executor
        finished = Future(executor=executor)

        def wake_executor(_: object) -> None:
            finished.set_result(True)
            executor.wake()

        self._is_busy = True
        work = self.worker.submit(self.run_job, "goal", job)
        work.add_done_callback(wake_executor)
        await finished
        self._is_busy = False
        return work.result()
