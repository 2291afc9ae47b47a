"""Segment an object of a 3D Gaussian Splatting scene from a prompt in one view.

Each name loads its module on first use, so that importing the package is fast.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sago_ros.errors import SagoError

if TYPE_CHECKING:
    from sago_ros.assets.mesh import Mesh
    from sago_ros.geometry.box import Box
    from sago_ros.geometry.camera import Camera
    from sago_ros.geometry.prompt import Prompt
    from sago_ros.io import load_scene, save_scene
    from sago_ros.io.cameras import load_camera, save_camera
    from sago_ros.objects import Objects
    from sago_ros.registration import ObjectStatus, locate_objects, refine_placement
    from sago_ros.render import View, make_renderer
    from sago_ros.result import Result
    from sago_ros.scene import Scene
    from sago_ros.segmenter import Segmenter
    from sago_ros.workspace import (
        SupportSurface,
        compute_obstacle_boxes,
        find_put_down_poses,
        find_support_surfaces,
    )

__version__ = "0.7.0"
__all__ = [
    "Box",
    "Camera",
    "Mesh",
    "ObjectStatus",
    "Objects",
    "Prompt",
    "Result",
    "SagoError",
    "Scene",
    "Segmenter",
    "SupportSurface",
    "View",
    "compute_obstacle_boxes",
    "find_put_down_poses",
    "find_support_surfaces",
    "load_camera",
    "load_scene",
    "locate_objects",
    "make_renderer",
    "refine_placement",
    "save_camera",
    "save_scene",
]

_NAMES_BY_MODULE = {
    "assets.mesh": ("Mesh",),
    "geometry.box": ("Box",),
    "geometry.camera": ("Camera",),
    "geometry.prompt": ("Prompt",),
    "io": ("load_scene", "save_scene"),
    "io.cameras": ("load_camera", "save_camera"),
    "objects": ("Objects",),
    "registration": ("ObjectStatus", "locate_objects", "refine_placement"),
    "render": ("View", "make_renderer"),
    "result": ("Result",),
    "scene": ("Scene",),
    "segmenter": ("Segmenter",),
    "workspace": (
        "SupportSurface",
        "compute_obstacle_boxes",
        "find_put_down_poses",
        "find_support_surfaces",
    ),
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
