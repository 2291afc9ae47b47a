"""What a live depth image shows of each kept object."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from sago_ros.registration.obstacles import Obstacle

ObjectState = Literal["present", "moved", "missing", "not_visible"]


@dataclass(frozen=True, eq=False)
class ObjectStatus:
    """The state of one object.

    Attributes:
        state: "present" at its pose in the map; "moved" to `pose`; "missing" from its pose and not
            found elsewhere; or "not_visible", if it is occluded, unmeasured or out of view.
        pose: [4, 4] rigid transform from the object to the scene. It differs from
            `Objects.get_pose` only if the object has moved.
        score: The fraction of the object's measured, unoccluded pixels at `pose` that agree with
            the depth image. It is 0 if the object is not visible.
    """

    state: ObjectState
    pose: np.ndarray
    score: float


class ObjectStatuses(dict[str, ObjectStatus]):
    """The status of each kept object, by name.

    Attributes:
        obstacles: The measured surfaces that neither the map nor a moved object explains, largest
            first.
    """

    def __init__(
        self, statuses: Mapping[str, ObjectStatus], obstacles: Sequence[Obstacle] = ()
    ) -> None:
        super().__init__(statuses)
        self.obstacles = tuple(obstacles)

    @property
    def moved_poses(self) -> dict[str, np.ndarray]:
        """The new pose of each moved object, as `Objects.set_poses` takes them."""
        return {name: status.pose for name, status in self.items() if status.state == "moved"}
