"""Publishing the rows of a goal's contact sheet."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
from sensor_msgs.msg import Image

from sago_ros.interfaces import DRONE_NAMES, USER_CAMERA
from sago_ros.nodes.base import LATCHED, SagoNode
from sago_ros.nodes.convert import image_to_message
from sago_ros.recorder import ViewCallback
from sago_ros.result import ViewResult
from sago_ros.sheet import draw_views

VIEW_TOPICS = {
    USER_CAMERA: "views/prompt",
    **{index: f"views/{name}" for index, name in enumerate(DRONE_NAMES)},
}


class DebugImagePublisher:
    """Draws on its own thread. A row without subscribers is drawn only at the goal's end."""

    def __init__(self, node: SagoNode) -> None:
        self._node = node
        self._thread = ThreadPoolExecutor(1, "views")
        self._publishers = {
            drone: node.create_publisher(Image, topic, LATCHED)
            for drone, topic in VIEW_TOPICS.items()
        }

    @contextmanager
    def publish_goal(self) -> Iterator[ViewCallback]:
        """Clear every row, and yield the callback that updates one."""
        pending: dict[int, Sequence[ViewResult]] = {}

        def update_row(drone: int, views: Sequence[ViewResult]) -> None:
            pending[drone] = tuple(views)
            if self._publishers[drone].get_subscription_count():
                self._thread.submit(self._publish_row, drone, pending.pop(drone))

        for drone in VIEW_TOPICS:
            update_row(drone, ())
        try:
            yield update_row
        finally:
            for drone, views in pending.items():
                self._thread.submit(self._publish_row, drone, views)

    def flush(self, timeout: float) -> None:
        self._thread.submit(lambda: None).result(timeout)

    def _publish_row(self, drone: int, views: Sequence[ViewResult]) -> None:
        frame_id = "" if drone == USER_CAMERA else self._node.make_frame_id(DRONE_NAMES[drone])
        pixels = np.asarray(draw_views(views))
        image = image_to_message(self._node.make_header(frame_id), pixels, "rgb8")
        self._publishers[drone].publish(image)
