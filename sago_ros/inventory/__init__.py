"""Segmentation of every object of a scene, with no prompt."""

from sago_ros.inventory.loop import iterate_objects
from sago_ros.inventory.request import InventoryRequest

__all__ = ["InventoryRequest", "iterate_objects"]
