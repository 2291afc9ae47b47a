"""Services and clients that a thread waits on directly, without an executor.

A goal makes about 20 calls, and an executor with its thread handoffs was measured to add 3 ms to
each. That needs rclpy's private wait set, so package.xml bounds rclpy's version.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from rclpy.callback_groups import CallbackGroup
from rclpy.client import Client
from rclpy.guard_condition import GuardCondition
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node
from rclpy.service import Service

# ROS generates a class for each service, request and response, with no common base.
type ServiceType = Any
type Message = Any

WAIT_TIMEOUT_S = 0.5


class _UnexecutedGroup(CallbackGroup):
    """Hides its entities from every executor."""

    def can_execute(self, entity: object) -> bool:
        return False


class BlockingServiceServer:
    """Serves a node's services one request at a time, on the thread that calls `serve`."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._group = _UnexecutedGroup()
        self._services: list[Service] = []
        self._close_guard = node.create_guard_condition(lambda: None, self._group)
        self._is_closed = False
        self._handle_lock = threading.Lock()

    def add_service(
        self, service_type: ServiceType, name: str, handler: Callable[[Message], Message]
    ) -> None:
        service = self._node.create_service(service_type, name, handler, callback_group=self._group)
        self._services.append(service)

    def serve(self) -> None:
        """Block until `close` is called."""
        while True:
            with self._handle_lock:
                if self._is_closed:
                    return
                requests = self._take_requests()
            for service, request, header in requests:
                response = service.callback(request)
                with self._handle_lock:
                    if not self._is_closed:
                        service.send_response(response, header)

    def close(self) -> None:
        """Afterwards the node can be destroyed, even while a handler is running."""
        self._is_closed = True
        self._close_guard.trigger()
        with self._handle_lock:
            pass

    def _take_requests(self) -> list[tuple[Service, Message, Message]]:
        ready = _wait(self._node, WAIT_TIMEOUT_S, [self._close_guard], services=self._services)
        taken = ((each, *each.handle.service_take_request(each.srv_type.Request)) for each in ready)
        return [(service, request, header) for service, request, header in taken if header]


class BlockingServiceClient:
    def __init__(self, node: Node, service_type: ServiceType, name: str) -> None:
        self._node = node
        self._client = node.create_client(service_type, name, callback_group=_UnexecutedGroup())
        self._sequence_number: int | None = None

    def is_ready(self) -> bool:
        return self._client.service_is_ready()

    def send(self, request: Message) -> None:
        with self._client.handle:
            self._sequence_number = self._client.handle.send_request(request)

    def receive(self, timeout: float) -> Message | None:
        """Return the response to the last request, or None after `timeout` seconds."""
        deadline = time.monotonic() + timeout
        while (remaining := deadline - time.monotonic()) > 0:
            _wait(self._node, remaining, clients=[self._client])
            with self._client.handle:
                header, response = self._client.handle.take_response(self._client.srv_type.Response)
            if header and header.request_id.sequence_number == self._sequence_number:
                return response
        return None


def _wait(
    node: Node,
    timeout: float,
    guards: Sequence[GuardCondition] = (),
    clients: Sequence[Client] = (),
    services: Sequence[Service] = (),
) -> list[Service]:
    """Block until one of the entities is ready, and return the services that are."""
    with ExitStack() as used_handles:
        wait_set = rclpy_implementation.WaitSet(
            0, len(guards), 0, len(clients), len(services), 0, node.context.handle
        )
        wait_set.clear_entities()
        for add, entities in (
            (wait_set.add_guard_condition, guards),
            (wait_set.add_client, clients),
            (wait_set.add_service, services),
        ):
            for entity in entities:
                used_handles.enter_context(entity.handle)
                add(entity.handle)
        wait_set.wait(round(timeout * 1e9))
        ready_pointers = wait_set.get_ready_entities("service")
        return [service for service in services if service.handle.pointer in ready_pointers]
