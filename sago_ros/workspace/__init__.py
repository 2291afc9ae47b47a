"""The static scene for a motion planner: support surfaces, free poses and obstacles."""

from sago_ros.workspace.obstacle_boxes import compute_obstacle_boxes
from sago_ros.workspace.put_down import find_put_down_poses
from sago_ros.workspace.surfaces import SupportSurface, find_support_surfaces

__all__ = [
    "SupportSurface",
    "compute_obstacle_boxes",
    "find_put_down_poses",
    "find_support_surfaces",
]
