"""Declaring a node's parameters to ROS, and following their changes."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

from rcl_interfaces.msg import (
    FloatingPointRange,
    IntegerRange,
    ParameterDescriptor,
    SetParametersResult,
)
from rclpy.node import Node
from rclpy.parameter import Parameter

from sago_ros.errors import SettingsError
from sago_ros.nodes.parameters import PARAMETERS, ParameterSpec

ROS_PARAMETERS = ("use_sim_time", "start_type_description_service", "qos_overrides")


def declare_parameters(
    node: Node, node_name: str, overrides: Mapping[str, object]
) -> dict[str, Any]:
    """Return the parsed values by name. The dictionary is updated when a parameter is set.

    `node` must have declared ROS's own overrides automatically; `overrides` take precedence.
    """
    specs = PARAMETERS[node_name]
    initial_values = _take_ros_overrides(node, node_name) | dict(overrides)

    def parse_value(name: str, value: object) -> object:
        try:
            return specs[name].parse(value)
        except SettingsError as error:
            raise SettingsError(f"Parameter {name} of {node_name}: {error}") from error

    def parse_changes(parameters: Sequence[Parameter]) -> dict[str, object]:
        return {p.name: parse_value(p.name, p.value) for p in parameters if p.name in specs}

    def validate_changes(parameters: Sequence[Parameter]) -> SetParametersResult:
        try:
            parse_changes(parameters)
        except SettingsError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    values = {}
    for name, spec in specs.items():
        value = initial_values.get(name, spec.default)
        values[name] = parse_value(name, value)
        node.declare_parameter(name, value, _build_descriptor(spec), ignore_override=True)
    node.add_on_set_parameters_callback(validate_changes)
    node.add_post_set_parameters_callback(lambda changes: values.update(parse_changes(changes)))
    return values


def _take_ros_overrides(node: Node, node_name: str) -> dict[str, object]:
    """Undeclare and return them. The nodes may share arguments, so any node's names are valid."""
    known_names = {name for specs in PARAMETERS.values() for name in specs}
    values = {}
    for name, parameter in node.get_parameters_by_prefix("").items():
        if name in known_names:
            values[name] = parameter.value
            node.undeclare_parameter(name)
        elif name.split(".")[0] not in ROS_PARAMETERS:
            matches = difflib.get_close_matches(name, known_names, 1)
            hint = f": did you mean {matches[0]}?" if matches else "."
            raise SettingsError(f"Parameter {name!r} of {node_name} is unknown{hint}")
    return values


def _build_descriptor(spec: ParameterSpec) -> ParameterDescriptor:
    descriptor = ParameterDescriptor(
        description=spec.description,
        additional_constraints=f"One of {', '.join(spec.choices)}." if spec.choices else "",
        read_only=not spec.is_dynamic,
        dynamic_typing=True,  # or "timeout: 5" would be refused for not being "5.0"
    )
    if isinstance(spec.bounds, range):
        bounds = spec.bounds
        descriptor.integer_range = [
            IntegerRange(from_value=bounds[0], to_value=bounds[-1], step=bounds.step)
        ]
    elif spec.bounds:
        low, high = map(float, spec.bounds)
        descriptor.floating_point_range = [FloatingPointRange(from_value=low, to_value=high)]
    return descriptor
