"""What to search for objects."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from sago_ros.errors import CameraError
from sago_ros.geometry.box import Box
from sago_ros.geometry.camera import Camera
from sago_ros.geometry.up import DominantPlanes

MAX_CAMERAS = 1000


@dataclass(frozen=True, eq=False)
class InventoryRequest:
    """Raises `CameraError` unless `cameras` is None, or has 1 to `MAX_CAMERAS` cameras."""

    scene_size: int
    planes: DominantPlanes
    up: np.ndarray | None  # [3]; None estimates it from `planes`
    resolution: int  # the side of a drone's image, in pixels
    cameras: Sequence[Camera] | None = None  # None plans the views
    region: Box | None = None

    def __post_init__(self) -> None:
        if self.cameras is not None:
            object.__setattr__(self, "cameras", _parse_cameras(self.cameras))

    def get_up(self, camera: Camera) -> np.ndarray:
        """Return the up axis [3] for the objects in a view. A planned camera is no evidence."""
        if self.up is not None:
            return self.up
        return self.planes.up if self.cameras is None else self.planes.estimate_up(camera)


def _parse_cameras(values: object) -> tuple[Camera, ...]:
    cameras = tuple(islice(values, MAX_CAMERAS + 1)) if isinstance(values, Iterable) else (values,)
    if not cameras:
        raise CameraError("`cameras` is empty: provide a camera, or None to plan the views.")
    if len(cameras) > MAX_CAMERAS:
        raise CameraError(f"`cameras` must have at most {MAX_CAMERAS:,} cameras.")
    for index, camera in enumerate(cameras):
        if not isinstance(camera, Camera):
            raise CameraError(f"`cameras[{index}]` must be a `Camera`, but is {camera!r:.80}.")
    return cameras
