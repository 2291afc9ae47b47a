"""Starting and ending a process of nodes."""

from __future__ import annotations

import logging
import os
import signal
import sys
import traceback
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from itertools import pairwise

import numpy as np
import rclpy
from rclpy.executors import ExternalShutdownException, SingleThreadedExecutor
from rclpy.logging import get_logger
from rclpy.signals import SignalHandlerOptions

from sago_ros.errors import SagoError, SettingsError, summarize_error
from sago_ros.nodes import BRIDGE_NODE, STOP_SIGNALS, tuning
from sago_ros.nodes.base import SagoNode
from sago_ros.nodes.drone_planner import DronePlannerNode
from sago_ros.nodes.map_server import MapServerNode
from sago_ros.nodes.mff import MffNode
from sago_ros.nodes.parameter_files import check_parameter_file
from sago_ros.nodes.sam2_tracker import Sam2TrackerNode
from sago_ros.nodes.segmentation_server import SegmentationServerNode
from sago_ros.utils.files import remove_temporary_files
from sago_ros.utils.indices import pack_indices, unpack_indices
from sago_ros.utils.progress import use_thread_lock

NODE_CLASSES = {
    node.NAME: node
    for node in (MapServerNode, DronePlannerNode, Sam2TrackerNode, MffNode, SegmentationServerNode)
}


class _RosLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            get_logger("sago").warning(record.getMessage())
        else:
            get_logger("sago").info(record.getMessage())


def spin_nodes(
    names: Sequence[str], parameters: Mapping[str, object], ros_arguments: Sequence[str]
) -> None:
    log = logging.getLogger("sago_ros")
    log.handlers = [_RosLogHandler()]
    log.propagate = False
    log.setLevel(logging.INFO)
    use_thread_lock()
    tuning.reuse_freed_memory()
    unpack_indices(pack_indices(np.arange(1)))  # compiled now, and not during a goal
    # Nodes within one process need no transport.
    tuning.configure_fast_dds(len(names) == 1, quick_repair=SegmentationServerNode.NAME in names)
    try:
        rclpy.init(args=list(ros_arguments), signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise SettingsError(
            f"The ROS arguments cannot be used ({summarize_error(error)})."
        ) from error
    # Every parameter is checked before anything slow is loaded.
    nodes = [_get_node_class(name)(parameters) for name in names]
    failure = ""
    try:
        for option, path in pairwise(ros_arguments):
            if option == "--params-file":
                check_parameter_file(path, nodes[0].get_namespace())
        _spin_until_signal(nodes)
    except SagoError as error:
        failure = f"Error: {error}\n"
    except Exception:
        failure = traceback.format_exc()
    # A normal exit would wait for a worker thread that may be running SAM2.
    logging.disable()
    for node in nodes:
        node.stop_services()
    rclpy.try_shutdown()
    for node in nodes:  # so that the others see them leave at once
        node.destroy_node()
    remove_temporary_files()
    print(failure, end="", file=sys.stderr, flush=True)
    os._exit(bool(failure))


def _get_node_class(name: str) -> type[SagoNode]:
    if name != BRIDGE_NODE:
        return NODE_CLASSES[name]
    if not find_spec("moveit_msgs"):
        raise SettingsError(f"{name} needs moveit_msgs: install MoveIt 2, and source it.")
    from sago_ros.nodes.moveit_bridge import MoveItBridgeNode

    return MoveItBridgeNode


def _spin_until_signal(nodes: Sequence[SagoNode]) -> None:
    """The nodes load one by one, and publish diagnostics meanwhile."""
    signals: list[int] = []
    executor = SingleThreadedExecutor()
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, lambda number, _: signals.append(number))
    for node in nodes:
        executor.add_node(node)
    try:
        for node in nodes:
            node.start_task(node.load)
            while not node.task.done():
                executor.spin_once(timeout_sec=0.5)
                if signals:
                    return
            node.task.result()
            node.create_services()
        while not signals:  # Python handles a signal only between waits
            executor.spin_once(timeout_sec=0.5)
            for node in nodes:
                if node.task.done():
                    node.task.result()
    except ExternalShutdownException:
        pass
