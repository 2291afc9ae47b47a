"""Start the five nodes, and on request RViz and the MoveIt bridge."""

import atexit
import json
import os
import re
from pathlib import Path
from tempfile import NamedTemporaryFile

import yaml
from ament_index_python import get_package_share_path
from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch.conditions import IfCondition
from launch_ros.actions import Node
from launch_ros.utilities import make_namespace_absolute, prefix_namespace

from sago_ros.nodes import BRIDGE_NODE, NODES
from sago_ros.nodes.parameter_files import (
    PARAMETER_NAMES,
    check_parameter_file,
    read_scalar_parameters,
)

MAX_RESTARTS = 5
CONFIG = get_package_share_path("sago_ros") / "config"
# Each of these arguments, unless it is empty, overrides the parameter of its name.
OVERRIDES = {
    "scene": "The scene file; by default the demo scene.",
    "frame": "The scene's TF frame, and RViz's fixed frame.",
    "folder": "The directory for objects and exports.",
    "up": "The up axis in that frame: z, -y or a vector.",
    "use_sim_time": "Follow /clock.",
}


def create_actions(context):
    arguments = context.launch_configurations
    namespace = prefix_namespace(arguments.get("ros_namespace"), arguments["namespace"])
    namespace = make_namespace_absolute(namespace)
    params_file = Path(arguments["params_file"]).expanduser()
    check_parameter_file(params_file, namespace)

    overrides = {name: arguments[name] for name in OVERRIDES if arguments[name]}
    if "use_sim_time" in overrides:
        overrides["use_sim_time"] = IfCondition(overrides["use_sim_time"]).evaluate(context)
    actions = []
    has_bridge = IfCondition(arguments["moveit"]).evaluate(context)
    for node in (*NODES, BRIDGE_NODE) if has_bridge else NODES:
        names = overrides.keys() & {"use_sim_time", *PARAMETER_NAMES[node]}
        files = [write_overrides({name: overrides[name] for name in names})] if names else []
        actions.append(create_node(node, namespace, [params_file, *files], MAX_RESTARTS))
    if IfCondition(arguments["rviz"]).evaluate(context):
        values = read_scalar_parameters(params_file, namespace, "map_server") | overrides
        actions.append(create_rviz(namespace, values))
    return actions


def write_overrides(values):
    """Return a parameter file that has priority over `params_file`.

    ROS merges equally named sections of all files, and applies them in order of first appearance.
    launch's own section name, /**, would thus lose whenever `params_file` starts with it.
    """
    with NamedTemporaryFile(
        "w", encoding="utf-8", prefix="sago_", suffix=".yaml", delete=False
    ) as file:
        atexit.register(os.unlink, file.name)
        # ROS infers the type of an unquoted value, so that `up:=y` would be a boolean.
        file.write(f'"/**/**": {{ros__parameters: {json.dumps(values, ensure_ascii=False)}}}\n')
    return Path(file.name)


def create_node(name, namespace, parameters, restart_count):
    """A node that crashes is restarted, but not one that refuses its parameters."""

    def on_exit(event, context):
        if context.is_shutdown:
            return None
        if event.returncode < 0 and restart_count:
            return [create_node(name, namespace, parameters, restart_count - 1)]
        if event.returncode:  # only an exception makes launch itself fail
            raise RuntimeError(f"{name} has stopped, for the reason above.")
        return [Shutdown(reason=f"{name} has stopped")]

    return Node(
        package="sago_ros",
        executable=name,
        namespace=namespace,
        parameters=parameters,
        output="screen",
        on_exit=on_exit,
    )


def create_rviz(namespace, map_server_values):
    """Its configuration names the topics of the default namespace, so they are remapped."""
    config_path = CONFIG / "segment.rviz"
    topics = re.findall(r"Value: (/sago)?(/\S+)", config_path.read_text())
    remappings = [(prefix + topic, namespace.rstrip("/") + topic) for prefix, topic in topics]
    frame = map_server_values.get("frame", "map").lstrip("/")
    use_sim_time = yaml.safe_load(str(map_server_values.get("use_sim_time"))) is True
    return Node(
        package="rviz2",
        executable="rviz2",
        namespace=namespace,
        arguments=["-d", str(config_path), "-f", frame],
        parameters=[{"use_sim_time": use_sim_time}],
        remappings=[] if namespace == "/sago" else remappings,
    )


def generate_launch_description():
    return LaunchDescription(
        [
            *(
                DeclareLaunchArgument(name, default_value="", description=description)
                for name, description in OVERRIDES.items()
            ),
            DeclareLaunchArgument("namespace", default_value="sago", description="Of the nodes."),
            DeclareLaunchArgument("rviz", default_value="false", description="Also start RViz."),
            DeclareLaunchArgument(
                "moveit", default_value="false", description="Also start the MoveIt bridge."
            ),
            DeclareLaunchArgument(
                "params_file",
                default_value=str(CONFIG / "segment.yaml"),
                description="The nodes' parameters.",
            ),
            OpaqueFunction(function=create_actions),
        ]
    )
