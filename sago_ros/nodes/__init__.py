"""The ROS 2 nodes, as thin shells around the library. No other package imports ROS."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from importlib import import_module

from sago_ros.errors import SagoError, SettingsError, summarize_error

NODES = ("map_server", "drone_planner", "sam2_tracker", "mff", "segmentation_server")
BRIDGE_NODE = "moveit_bridge"  # optional
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def require_ros() -> None:
    try:
        for module in ("rclpy", "sago_msgs.action", "tf2_msgs.msg"):
            import_module(module)
    except ImportError as error:
        raise SettingsError(
            f"ROS 2 and sago_msgs are needed ({summarize_error(error)}): run 'make setup', then "
            "source .venv/bin/activate and install/setup.bash."
        ) from error


def run_nodes(
    names: Sequence[str], parameters: Mapping[str, object], ros_arguments: Sequence[str]
) -> None:
    """Run some of the nodes in this process until it is interrupted."""
    for signal_number in STOP_SIGNALS:  # the imports take seconds, and need no cleanup
        signal.signal(signal_number, lambda *_: os._exit(0))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # more would spin while another node works
    require_ros()
    from sago_ros.nodes.process import spin_nodes

    spin_nodes(names, parameters, ros_arguments)


def _run_single_node(name: str) -> None:
    try:
        run_nodes([name], {}, sys.argv)
    except SagoError as error:
        sys.exit(f"Error: {error}")


run_map_server, run_drone_planner, run_sam2_tracker, run_mff, run_segmentation_server = (
    partial(_run_single_node, name) for name in NODES
)
run_moveit_bridge = partial(_run_single_node, BRIDGE_NODE)
