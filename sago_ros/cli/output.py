"""What subcommands print."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

import click


def print_report(report: Mapping[str, object], text: str, as_json: bool) -> None:
    """Print `report` as JSON if `as_json`, and otherwise `text`."""
    click.echo(json.dumps(report, default=str) if as_json else text)


def format_vector(vector: Sequence[float]) -> str:
    return " ".join(f"{value:.4g}" if abs(value) < 100 else f"{value:.3f}" for value in vector)
