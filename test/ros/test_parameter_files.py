import subprocess
import sys
from pathlib import Path

import pytest

from sago_ros.errors import SettingsError
from sago_ros.nodes.parameter_files import (
    PARAMETER_NAMES,
    check_parameter_file,
    read_scalar_parameters,
)
from sago_ros.nodes.parameters import PARAMETERS

DEFAULTS = Path(__file__).parents[2] / "config/segment.yaml"


def write_sections(directory, *sections):
    """Each section is a node name, and optionally a space and its parameters."""
    lines = []
    for section in sections:
        name, _, values = section.partition(" ")
        lines.append(f"{name}:\n  ros__parameters: {{{values or 'scale: 2.0'}}}\n")
    (directory / "params.yaml").write_text("".join(lines))
    return directory / "params.yaml"


@pytest.mark.parametrize(
    ("namespace", "sections"),
    [
        ("sago", ["/sago/map_server"]),
        ("/", ["map_server"]),
        ("/a/sago/", ["/*/sago/map_server"]),
        ("/a/sago", ["/**"]),
        ("/robot1", ["/robot1/map_server", "/robot2/map_server", "/robot2/mff timeout: 1"]),
        ("/left", ["/left/mff timeout: 1", "/right/map_server"]),
        ("/robot_a", ["/**/map_server", "/robot_b/map_server"]),
        ("/robot1", ["/robot1/**", "/robot2/**"]),
        ("sago", ["/**/map_server", "map_server yaml_filename: a", "/**/map_saver free_thresh: 1"]),
        ("sago", ["/**/map_server", "/**/camera device: a", "/**/planner_server timeout: 1"]),
    ],
)
def test_own_and_shared_files_are_accepted(tmp_path, namespace, sections):
    check_parameter_file(write_sections(tmp_path, *sections), namespace)


@pytest.mark.parametrize("other_section", ["/** use_sim_time: true", "/**/mff timeout: 1"])
@pytest.mark.parametrize(
    "section", ["/**/map_sever", "/sago/MapServer", "map_server", "/other/map_server", "/other/**"]
)
def test_missed_section_is_refused_despite_a_matching_one(tmp_path, section, other_section):
    with pytest.raises(SettingsError, match="does not match the node /sago/map_server"):
        check_parameter_file(write_sections(tmp_path, other_section, section), "sago")


@pytest.mark.parametrize("other_section", ["/a/sago/mff timeout: 1", "/**/map_server"])
@pytest.mark.parametrize("section", ["map_server", "/a/map_server", "/a/sgao/map_server"])
def test_truncated_or_mistyped_namespace_is_not_another_robot(tmp_path, section, other_section):
    with pytest.raises(SettingsError, match="does not match the node /a/sago/map_server"):
        check_parameter_file(write_sections(tmp_path, other_section, section), "/a/sago")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("/**/map_server:\n  scale: 2.0", "ros__parameters"),
        ("/**/map_server:\n  ros_parameters:\n    scale: 2.0", "two underscores"),
        ("ros__parameters:\n  scale: 2.0", "under a node name"),
        ("", "ros__parameters"),
        ("/**/placement:\n  ros__parameters:\n    scale: 2.0", "No section"),
        ("/**/map_server:\n  ros__parameters:\n    up: z", "belongs to segmentation_server"),
        ("a: [", "Cannot read"),
        ("a: &a {b: *a}", "Cannot read"),
    ],
)
def test_malformed_file_is_refused(tmp_path, text, cause):
    (tmp_path / "params.yaml").write_text(text)
    with pytest.raises(SettingsError, match=cause):
        check_parameter_file(tmp_path / "params.yaml", "sago")


def test_later_matching_section_has_priority(tmp_path):
    path = write_sections(tmp_path, "/** frame: a", "/other/map_server frame: b")
    path.write_text(path.read_text() + "sago: {map_server: {ros__parameters: {frame: c}}}")
    frames = [
        read_scalar_parameters(path, n, "map_server")["frame"] for n in ("x", "other", "sago")
    ]
    assert frames == ["a", "b", "c"]


def test_parameter_names_equal_those_of_the_nodes():
    assert {node: set(names) for node, names in PARAMETERS.items()} == PARAMETER_NAMES
    check_parameter_file(DEFAULTS, "any")


def test_import_needs_no_package_of_the_virtual_environment():
    code = "import sys, sago_ros.nodes.parameter_files; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "click", "rclpy"} & set(modules)
