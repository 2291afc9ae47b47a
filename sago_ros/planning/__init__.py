"""View planning: the drones' viewpoints, and cameras for requests that have none."""

from __future__ import annotations

from sago_ros.interfaces import Planner
from sago_ros.planning.next_best_view import NextBestViewPlanner
from sago_ros.planning.paper import PaperPlanner

__all__ = ["make_planner"]


def make_planner(method: str) -> Planner:
    return PaperPlanner() if method == "paper" else NextBestViewPlanner()
