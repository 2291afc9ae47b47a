"""These need launch and launch_ros. They inspect the command lines, and start no process."""

import runpy
from pathlib import Path

import pytest
import rclpy
from launch import LaunchContext
from launch.actions import DeclareLaunchArgument
from launch.utilities import perform_substitutions

LAUNCH_FILE = runpy.run_path(str(Path(__file__).parents[2] / "launch/segment.launch.py"))
PARAMETERS = """
/**:
  ros__parameters: {use_sim_time: true}
/**/map_server:
  ros__parameters: {frame: table, scene: a.ply}
/**/segmentation_server:
  ros__parameters: {up: z}
"""


@pytest.fixture
def create_node(tmp_path):
    """Return a function that gives a plain node the ROS arguments that launch gives a process."""
    (tmp_path / "params.yaml").write_text(PARAMETERS)
    ros_context = rclpy.Context()
    ros_context.init(domain_id=101)

    def create(executable, **arguments):
        context = LaunchContext()
        context.launch_configurations.update(arguments, params_file=str(tmp_path / "params.yaml"))
        for entity in LAUNCH_FILE["generate_launch_description"]().entities:
            if isinstance(entity, DeclareLaunchArgument):
                entity.execute(context)
        actions = LAUNCH_FILE["create_actions"](context)
        (action,) = (action for action in actions if action.node_executable == executable)
        action._perform_substitutions(context)
        namespace_rule = f"__ns:={action.expanded_node_namespace}"
        context.extend_locals({"ros_specific_arguments": {"ns": namespace_rule}})
        command = [perform_substitutions(context, word) for word in action.cmd[1:]]
        node = rclpy.create_node(
            executable,
            context=ros_context,
            cli_args=command,
            automatically_declare_parameters_from_overrides=True,
        )
        return node, command

    yield create
    ros_context.shutdown()


def test_arguments_override_the_parameter_file(create_node):
    arguments = {"scene": 'b "é".ply', "frame": "1", "folder": "out", "use_sim_time": "false"}
    node, _ = create_node("map_server", **arguments)
    values = {name: node.get_parameter(name).value for name in arguments}
    assert values == arguments | {"use_sim_time": False}
    assert create_node("segmentation_server", up="y")[0].get_parameter("up").value == "y"
    assert create_node("map_server")[0].get_parameter("frame").value == "table"


@pytest.mark.parametrize(
    ("arguments", "namespace", "click_topic", "frame"),
    [
        ({}, "/sago", "/clicked_point", "table"),
        ({"namespace": "arm", "frame": "base"}, "/arm", "/arm/clicked_point", "base"),
        ({"ros_namespace": "/robot"}, "/robot/sago", "/robot/sago/clicked_point", "table"),
    ],
)
def test_rviz_follows_the_nodes(create_node, arguments, namespace, click_topic, frame):
    node, command = create_node("rviz2", rviz="true", **arguments)
    assert (node.get_namespace(), command[command.index("-f") + 1]) == (namespace, frame)
    assert node.get_parameter("use_sim_time").value is True
    assert node.resolve_topic_name("/sago/views/prompt") == f"{namespace}/views/prompt"
    assert node.resolve_topic_name("/clicked_point") == click_topic
