"""The published planner: two drones, each taking the longest step that passes the self-check."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sago_ros.geometry.orbit import Orbit
from sago_ros.interfaces import ObjectEstimate, SegmentationRequest, ViewPlan, Viewpoint

# Angles are in degrees.
YAW_STEPS = (90, 60, 30)
PITCHES = (0, 30, 60)  # tried after the prompt view's own
MAX_YAW = 180
MAX_FOV = 90
FRAMED_RADII = 2.5  # the half side of a drone's image, in radii of the estimate


@dataclass
class _Drone:
    index: int
    yaw_sign: int  # -1 is clockwise
    yaw: int = 0
    min_rejected_step: int = MAX_YAW  # from the current yaw

    @property
    def step(self) -> int:
        """The next yaw step to try; 0 once the drone has reached MAX_YAW or stopped."""
        steps = (min(step, MAX_YAW - self.yaw) for step in YAW_STEPS)
        return next((step for step in steps if step < self.min_rejected_step), 0)

    @property
    def stop_reason(self) -> str:
        if self.step or self.yaw == MAX_YAW:
            return ""
        return f"no view beyond {self.yaw} degrees passed the self-check"

    def record_step(self, is_accepted: bool) -> None:
        if is_accepted:
            self.yaw += self.step
            self.min_rejected_step = MAX_YAW
        else:
            self.min_rejected_step = self.step


@dataclass(frozen=True)
class _Trajectory:
    """A fixed distance and field of view, so that the object keeps its size in the images."""

    orbit: Orbit
    prompt_pitch: float
    distance: float
    fov: float

    @classmethod
    def from_estimate(cls, request: SegmentationRequest, estimate: ObjectEstimate) -> _Trajectory:
        eye = request.camera.position
        orbit = Orbit.from_eye(eye, estimate.center, request.up)
        distance = float(np.linalg.norm(eye - estimate.center))
        fov = min(MAX_FOV, 2 * np.degrees(np.arctan(FRAMED_RADII * estimate.radius / distance)))
        prompt_pitch = orbit.get_pitch(eye - estimate.center)
        return cls(orbit=orbit, prompt_pitch=prompt_pitch, distance=distance, fov=fov)


class PaperPlanner:
    def __init__(self) -> None:
        # Set by `start`:
        self._request: SegmentationRequest
        self._drones: list[_Drone] = []
        # Set by `plan_views`:
        self._trajectory: _Trajectory | None = None
        self._current_drone: _Drone | None = None

    def start(self, request: SegmentationRequest) -> None:
        self._request = request
        self._drones = [_Drone(index=0, yaw_sign=-1), _Drone(index=1, yaw_sign=1)]
        self._trajectory = None
        self._current_drone = None

    def plan_views(self, estimate: ObjectEstimate) -> ViewPlan:
        if self._current_drone:
            self._current_drone.record_step(is_accepted=estimate.choice is not None)
        active_drones = [drone for drone in self._drones if drone.step]
        next_drone = min(active_drones, key=lambda drone: drone.yaw, default=None)
        self._current_drone = next_drone
        return ViewPlan(
            viewpoints=self._list_viewpoints(next_drone, estimate) if next_drone else (),
            coverage=sum(drone.yaw for drone in self._drones) / (2 * MAX_YAW),
            stop_reasons=tuple(drone.stop_reason for drone in self._drones),
        )

    def _list_viewpoints(self, drone: _Drone, estimate: ObjectEstimate) -> tuple[Viewpoint, ...]:
        if self._trajectory is None:
            self._trajectory = _Trajectory.from_estimate(self._request, estimate)
        trajectory = self._trajectory
        yaw = drone.yaw_sign * (drone.yaw + drone.step)
        side = self._request.resolution
        cameras = (
            trajectory.orbit.make_camera(
                estimate.center, trajectory.distance, yaw, pitch, trajectory.fov, side
            )
            for pitch in (trajectory.prompt_pitch, *PITCHES)
        )
        return tuple(Viewpoint(drone.index, camera) for camera in cameras)
