"""Blocking calls to one node, which notice if it dies, freezes or restarts."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from rclpy.node import Node
from std_srvs.srv import Trigger

from sago_ros import errors
from sago_ros.errors import SagoError, WorkerError
from sago_ros.nodes.rpc.messages import RequestContext, encode_context
from sago_ros.nodes.rpc.transport import BlockingServiceClient, Message, ServiceType

PING_INTERVAL_S = 1.0
POLL_INTERVAL_S = 0.1


def get_internal_name(node_name: str, name: str) -> str:
    """Return a service or topic name that the `ros2` command hides, due to its underscore."""
    return f"{node_name}/_{name}"


class RpcClient:
    """The base of the typed clients. Calls block, so they belong on a worker thread.

    A busy node still answers pings, so a dead or frozen one is noticed long before the timeout.

    Args:
        node: The calling node.
        server_name: The node that is called.
        get_timeouts: Returns the seconds that a call may take, and that pings may go unanswered.
    """

    def __init__(
        self, node: Node, server_name: str, get_timeouts: Callable[[], tuple[float, float]]
    ) -> None:
        self.server_name = server_name
        self.context = RequestContext()
        self._node = node
        self._get_timeouts = get_timeouts
        self._check_cancelled: Callable[[], None] = lambda: None
        self._instance_id = ""
        self._lock = threading.Lock()
        self._services: list[BlockingServiceClient] = []
        self._ping = self._create_service_client(Trigger, "ping")

    def is_ready(self) -> bool:
        return all(service.is_ready() for service in self._services)

    def begin_goal(
        self, context: RequestContext, check_cancelled: Callable[[], None] = lambda: None
    ) -> None:
        """Begin a goal's calls. `check_cancelled` runs while they wait, and may raise."""
        self.context = context
        self._check_cancelled = check_cancelled
        with self._lock:
            self._ping.send(Trigger.Request())
            self._instance_id = ""

    def _create_service_client(self, service_type: ServiceType, name: str) -> BlockingServiceClient:
        name = get_internal_name(self.server_name, name)
        self._services.append(BlockingServiceClient(self._node, service_type, name))
        return self._services[-1]

    def get_instance_id(self) -> str:
        """Return an id that changes when the node restarts."""
        self._instance_id = self._instance_id or self._wait_for_ping()
        return self._instance_id

    def _send(self, service: BlockingServiceClient, request: Message) -> None:
        request.context = encode_context(self.context)
        self.get_instance_id()
        service.send(request)

    def _call(
        self, service: BlockingServiceClient, request: Message, min_timeout: float = 0
    ) -> Message:
        with self._lock:
            self._send(service, request)
            response = self._wait_for_response(service, min_timeout)
        if response.error_type:
            raise getattr(errors, response.error_type, SagoError)(response.error_msg)
        return response

    def _wait_for_response(self, service: BlockingServiceClient, min_timeout: float = 0) -> Message:
        timeout = max(self._get_timeouts()[0], min_timeout)
        deadline = time.monotonic() + timeout
        while not (response := self._poll(service)):
            self._ping.send(Trigger.Request())
            if self._wait_for_ping() != self._instance_id:
                raise WorkerError(f"{self.server_name} was restarted during the goal.")
            if time.monotonic() > deadline:
                raise WorkerError(f"{self.server_name} did not respond within {timeout:g} s.")
        return response

    def _wait_for_ping(self) -> str:
        """Return the instance id. Pings repeat, as they are lost while DDS finds a new node."""
        timeout = min(self._get_timeouts())
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            if (response := self._poll(self._ping)) and self.is_ready():
                return response.message
            time.sleep(POLL_INTERVAL_S)
            self._ping.send(Trigger.Request())
        raise WorkerError(f"{self.server_name} has answered no ping for {timeout:g} s.")

    def _poll(self, service: BlockingServiceClient) -> Message | None:
        for _ in range(round(PING_INTERVAL_S / POLL_INTERVAL_S)):
            if response := service.receive(POLL_INTERVAL_S):
                return response
            self._check_cancelled()
        return None
