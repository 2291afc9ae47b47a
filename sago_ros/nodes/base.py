"""What the nodes have in common: parameters, a worker thread and diagnostics."""

from __future__ import annotations

import time
import traceback
from collections.abc import Callable, Mapping
from concurrent import futures
from typing import ClassVar

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.clock import Clock
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import Header

from sago_ros.errors import OutOfMemoryError, SagoError, summarize_error
from sago_ros.nodes.parameter_declaration import declare_parameters

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
NAMESPACE = "/sago"
DIAGNOSTICS_PERIOD_S = 1


class SagoNode(Node):
    """Slow work runs on the node's worker thread, so that the executor always responds.

    `overrides` are parameter values from the command line, which take precedence over ROS's.
    """

    NAME: ClassVar[str]

    def __init__(self, overrides: Mapping[str, object]) -> None:
        super().__init__(
            self.NAME, namespace=NAMESPACE, automatically_declare_parameters_from_overrides=True
        )
        self.parameter_values = declare_parameters(self, self.NAME, overrides)
        self.worker = futures.ThreadPoolExecutor(1, self.NAME)
        self.task = futures.Future[None]()  # the worker's long task, whose failure ends the node
        self.status_message = "loading"  # why the node is not ready; empty once it is
        self.diagnostic_values = {"device": "cpu"}
        self._diagnostics_publisher = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        # On the wall clock, since simulated time may be paused.
        self.create_timer(DIAGNOSTICS_PERIOD_S, self._publish_diagnostics, clock=Clock())

    def load(self) -> None:
        """Do the slow part of the initialization. It runs on the worker thread."""

    def create_services(self) -> None:
        """Create the node's services, after `load`."""
        raise NotImplementedError

    def stop_services(self) -> None:
        """Accept no more requests, before the node is destroyed."""

    def start_task(self, task: Callable[[], None]) -> None:
        self.task = self.worker.submit(task)
        self.task.add_done_callback(lambda _: self.executor and self.executor.wake())

    def get_timeouts(self) -> tuple[float, float]:
        """Return the timeouts of an `RpcClient`."""
        return self.parameter_values["timeout"], self.parameter_values["silence"]

    def make_header(self, frame_id: str) -> Header:
        return Header(stamp=self.get_clock().now().to_msg(), frame_id=frame_id)

    def make_frame_id(self, name: str) -> str:
        """Prefix `name` with the namespace, so that two sets of nodes do not share a TF frame."""
        return f"{self.get_namespace()}/{name}".lstrip("/")

    def run_job[T](self, name: str, job: Callable[[], T]) -> T:
        """Call `job`, record its duration, and convert any exception to a `SagoError`."""
        start_time = time.perf_counter()
        try:
            return job()
        except SagoError:
            raise
        except Exception as error:
            raise self._convert_error(error) from None
        finally:
            duration = {f"last {name}, seconds": f"{time.perf_counter() - start_time:.3f}"}
            self.diagnostic_values = self.diagnostic_values | duration  # the executor reads it

    def _convert_error(self, error: Exception) -> SagoError:
        traceback.clear_frames(error.__traceback__)  # they may hold the memory that ran out
        if isinstance(error, MemoryError) or "out of memory" in str(error).lower():
            return OutOfMemoryError(f"{self.NAME} ran out of memory ({summarize_error(error)}).")
        if self.context.ok():  # after a shutdown, a running job fails on the destroyed entities
            self.get_logger().error("".join(traceback.format_exception(error)))
        return SagoError(f"{self.NAME} failed: {summarize_error(error)}.")

    def _publish_diagnostics(self) -> None:
        if not self._diagnostics_publisher.get_subscription_count():
            return
        values = {"ready": str(not self.status_message).lower(), **self.diagnostic_values}
        status = DiagnosticStatus(
            level=DiagnosticStatus.WARN if self.status_message else DiagnosticStatus.OK,
            name=self.get_fully_qualified_name(),
            message=self.status_message or "ready",
            hardware_id=values["device"],
            values=[KeyValue(key=key, value=value) for key, value in values.items()],
        )
        message = DiagnosticArray(header=self.make_header(""), status=[status])
        self._diagnostics_publisher.publish(message)
