"""Registration of the scene and its objects with a live depth image."""

from sago_ros.registration.locate import locate_objects
from sago_ros.registration.obstacles import Obstacle
from sago_ros.registration.placement import PlacementFit, refine_placement
from sago_ros.registration.status import ObjectStatus, ObjectStatuses

__all__ = [
    "ObjectStatus",
    "ObjectStatuses",
    "Obstacle",
    "PlacementFit",
    "locate_objects",
    "refine_placement",
]
