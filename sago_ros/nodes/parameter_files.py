"""Finding the sections of a ROS parameter file that miss the nodes, which ROS ignores silently.

The launch file imports this under the system's Python, so it can import only PyYAML and the
standard library.
"""

from __future__ import annotations

import difflib
import os
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import yaml

from sago_ros.errors import SettingsError

PARAMETERS_KEY = "ros__parameters"
MIN_NAME_SIMILARITY = 0.6
# The names in `parameters.PARAMETERS`. They distinguish our sections from, say, Nav2's map_server.
PARAMETER_NAMES = {
    "map_server": {
        *("scene", "spz_axes", "scene_directories", "frame", "position", "orientation", "scale"),
        *("folder", "tf_rate", "device", "cloud_points", "tf_timeout", "depth_max_age"),
    },
    "drone_planner": {"tf_rate"},
    "sam2_tracker": {"model", "detector", "embedder", "resolution", "precision", "device"},
    "mff": {"cloud_points", "timeout", "silence"},
    "segmentation_server": {
        *("method", "up", "timeout", "silence", "tf_timeout", "depth_tolerance", "depth_max_age")
    },
    "moveit_bridge": {"workspace", "voxel_size", "padding", "touch_links", "timeout"},
}


class _Section(NamedTuple):
    pattern: str  # an absolute node name, in which /* is one token and /** is any number of them
    values: dict[str, yaml.Node]

    @property
    def namespace(self) -> str:
        return self.pattern.rpartition("/")[0]

    @property
    def node(self) -> str:
        return self.pattern.rpartition("/")[2]


def check_parameter_file(path: str | os.PathLike[str], namespace: str) -> None:
    """Raise `SettingsError` if a section that is meant for the nodes in `namespace` misses them.

    Sections for other packages' nodes, and for other robots beside ours, are accepted.
    """
    namespace = _normalize_name(namespace)
    sections = _read_sections(path)
    own_sections = [
        section
        for section in sections
        if any(_matches(section.pattern, f"{namespace}/{node}") for node in PARAMETER_NAMES)
    ]
    for section in sections:
        node = section not in own_sections and _find_intended_node(section, own_sections, namespace)
        if node:
            raise SettingsError(
                f"The section {section.pattern} of {path} does not match the node "
                f"{namespace}/{node}: name it that or /**/{node}, or, if it is for another robot, "
                f"add a section for {namespace}/{node}."
            )
    for section in (own for own in own_sections if own.node in PARAMETER_NAMES):
        for node, names in PARAMETER_NAMES.items():
            if misplaced := section.values.keys() & names - PARAMETER_NAMES[section.node]:
                raise SettingsError(
                    f"The parameter {min(misplaced)} is in the section {section.pattern} of "
                    f"{path}, but belongs to {node}."
                )
    if not own_sections:
        raise SettingsError(
            f"No section of {path} matches a node in the namespace {namespace or '/'}: "
            f"name them as in /**/map_server. The nodes are {', '.join(PARAMETER_NAMES)}."
        )


def read_scalar_parameters(
    path: str | os.PathLike[str], namespace: str, node: str
) -> dict[str, str]:
    """Return the scalar values that the file gives `node`, as strings."""
    return {
        name: value.value
        for section in _read_sections(path)
        if _matches(section.pattern, f"{_normalize_name(namespace)}/{node}")
        for name, value in section.values.items()
        if isinstance(value, yaml.ScalarNode)
    }


def _find_intended_node(
    section: _Section, own_sections: list[_Section], namespace: str
) -> str | None:
    """Return the node for which an unmatched section is evidently meant, if any."""
    names = section.values.keys() - {"use_sim_time"}
    candidates = [node for node, known in PARAMETER_NAMES.items() if names & known]
    if section.node in ("*", "**"):
        candidates = [node for node in candidates if names <= PARAMETER_NAMES[node]]
        node = next(iter(candidates), None)
    else:
        similar = difflib.get_close_matches(
            section.node.lower(), candidates, 1, MIN_NAME_SIMILARITY
        )
        node = next(iter(similar), None)
    if not node or _matches(section.namespace, namespace):
        return node

    # The namespace differs, so the section is either a mistake or another robot's.
    explicit_nodes = {own.node for own in own_sections if own.namespace.strip("/*")}
    if explicit_nodes & {node, section.node}:
        return None
    is_shared_file = explicit_nodes or any(own.node == node for own in own_sections)
    return None if is_shared_file and not _is_near_miss(section.namespace, namespace) else node


def _is_near_miss(actual: str, expected: str) -> bool:
    """Return whether a namespace is truncated or has one typo, other than in a robot's number."""
    if expected.startswith(f"{actual}/"):
        return True
    actual, expected = (re.sub(r"_?\d+|_[a-z]\b", "", name) for name in (actual, expected))
    extra = Counter(actual) - Counter(expected)
    missing = Counter(expected) - Counter(actual)
    return actual != expected and max(extra.total(), missing.total()) <= 1


def _normalize_name(name: str) -> str:
    """Return an absolute name without a trailing slash; the root namespace is empty."""
    return f"/{name.strip('/')}".rstrip("/")


def _matches(pattern: str, name: str) -> bool:
    expression = re.escape(pattern).replace(r"/\*\*", r"(/\w+)*").replace(r"/\*", r"/\w+")
    return bool(re.fullmatch(expression, name))


def _read_sections(path: str | os.PathLike[str]) -> list[_Section]:
    """Return them in the order in which ROS applies them, with repeated ones merged as it does."""
    merged: dict[str, dict[str, yaml.Node]] = {}
    try:
        with open(os.path.expanduser(path), "rb") as file:
            root = yaml.compose(file, yaml.BaseLoader)
        for name, values in _walk_names(root, (), path):
            merged.setdefault(name, {}).update(values)
    except FileNotFoundError as error:
        raise SettingsError(f"There is no parameter file {path}.") from error
    except (OSError, yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise SettingsError(f"Cannot read the parameter file {path}: {cause}.") from error
    return [_Section(_normalize_name(name), values) for name, values in merged.items()]


def _walk_names(
    tree: yaml.Node | None, keys: tuple[str, ...], path: str | os.PathLike[str]
) -> Iterator[tuple[str, dict[str, yaml.Node]]]:
    """Yield each node name, which can be nested over several keys, and its parameters."""
    if not isinstance(tree, yaml.MappingNode):
        raise SettingsError(
            f"{'/'.join(keys) or 'The content'} of {path} is not a parameter under a node name "
            f"and '{PARAMETERS_KEY}:', with two underscores."
        )
    for key, child in tree.value:
        if key.value == PARAMETERS_KEY and keys and isinstance(child, yaml.MappingNode):
            yield "/".join(keys), {str(name.value): value for name, value in child.value}
        else:
            yield from _walk_names(child, (*keys, str(key.value)), path)
