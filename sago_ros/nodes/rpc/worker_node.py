"""The serving end of the internal services."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Mapping

from std_srvs.srv import Trigger

from sago_ros.errors import SagoError, WorkerError
from sago_ros.nodes.base import SagoNode
from sago_ros.nodes.rpc.client import get_internal_name
from sago_ros.nodes.rpc.messages import RequestContext, decode_context
from sago_ros.nodes.rpc.transport import BlockingServiceServer, Message, ServiceType


class WorkerNode(SagoNode):
    """A node that handles one request at a time on its worker thread, and pings on its executor."""

    def __init__(self, overrides: Mapping[str, object]) -> None:
        super().__init__(overrides)
        self.goal_context = RequestContext()
        self._server = BlockingServiceServer(self)

    def create_services(self) -> None:
        """A subclass adds its own services first."""
        response = Trigger.Response(success=True, message=secrets.token_hex(8))  # the instance id
        self.create_service(Trigger, get_internal_name(self.NAME, "ping"), lambda *_: response)
        self.start_task(self._server.serve)
        self.status_message = ""
        self.get_logger().info("Ready.")

    def stop_services(self) -> None:
        self._server.close()

    def add_internal_service(
        self, service_type: ServiceType, name: str, handler: Callable[[Message], Message]
    ) -> None:
        """A `SagoError` of `handler` is raised again by the client."""

        def handle(request: Message) -> Message:
            try:
                return self.run_job(name, lambda: handler(request))
            except SagoError as error:
                return service_type.Response(error_type=type(error).__name__, error_msg=str(error))

        self._server.add_service(service_type, get_internal_name(self.NAME, name), handle)

    def begin_goal(self, request: Message) -> None:
        self.goal_context = decode_context(request.context)

    def check_goal(self, request: Message) -> None:
        """Refuse a request that does not belong to the goal that the node has begun."""
        if decode_context(request.context) != self.goal_context:
            raise WorkerError(f"{self.NAME} has lost this goal; it may have been restarted.")
