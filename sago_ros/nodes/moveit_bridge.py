"""The optional node that keeps MoveIt's planning scene equal to the map's objects."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from functools import partial

from moveit_msgs.msg import PlanningScene, PlanningSceneComponents
from moveit_msgs.srv import ApplyPlanningScene, GetPlanningScene
from sago_msgs.msg import ObjectList
from sago_msgs.srv import GetCollisionGeometry
from std_msgs.msg import Header

from sago_ros.errors import SagoError, WorkerError
from sago_ros.nodes import convert, planning_scene
from sago_ros.nodes.base import LATCHED, SagoNode
from sago_ros.nodes.planning_scene import Body
from sago_ros.nodes.rpc.transport import Message, ServiceType

CHECK_INTERVAL_S = 2.0  # between comparisons without an edit, which notice a restart of MoveIt
POLL_INTERVAL_S = 0.1


class MoveItBridgeNode(SagoNode):
    """Sends the differences between the expected planning scene and the one that MoveIt reports.

    MoveIt's response does not tell whether it has attached an object, so each update is read back.
    """

    NAME = "moveit_bridge"

    def __init__(self, overrides: Mapping[str, object]) -> None:
        super().__init__(overrides)
        self._service_clients = {
            service_type: self.create_client(service_type, name)
            for service_type, name in (
                (GetCollisionGeometry, "get_collision_geometry"),
                (GetPlanningScene, "/get_planning_scene"),
                (ApplyPlanningScene, "/apply_planning_scene"),
            )
        }
        self._object_list: ObjectList | None = None
        self._converted_list: ObjectList | None = None  # the one that `_expected` was built from
        self._expected: dict[str, Body] = {}  # by MoveIt's id
        self._applied: dict[str, Body] = {}
        self._geometry_problems: list[str] = []
        self._wake_event = threading.Event()
        self._is_stopped = False

    def create_services(self) -> None:
        self.status_message = "Waiting for map_server."
        self.create_subscription(ObjectList, "object_list", self._store_object_list, LATCHED)
        self.start_task(self._update_until_stopped)

    def stop_services(self) -> None:
        self._is_stopped = True

    def _store_object_list(self, message: ObjectList) -> None:
        self._object_list = message
        self._wake_event.set()

    def _update_until_stopped(self) -> None:
        while not self._is_stopped:
            self._wake_event.wait(CHECK_INTERVAL_S)
            self._wake_event.clear()
            if not (object_list := self._object_list):
                continue
            try:
                self.run_job("update", partial(self._update_moveit, object_list))
                problem = " ".join(self._geometry_problems)
            except SagoError as error:
                problem = str(error)
            if object_list is self._object_list:  # otherwise it may concern a deleted object
                self._report_status(problem)

    def _report_status(self, problem: str) -> None:
        """Log each change once. `/diagnostics` repeats it."""
        if problem != self.status_message and not self._is_stopped:
            if problem:
                self.get_logger().error(problem)
            else:
                self.get_logger().info("The planning scene is up to date.")
        self.status_message = problem

    def _update_moveit(self, object_list: ObjectList) -> None:
        if object_list is not self._converted_list:
            self._expected = self._build_bodies(object_list)
            self._converted_list = object_list
        actual = self._read_links()
        stale = {
            body_id: body
            for body_id, body in self._expected.items()
            if body != self._applied.get(body_id) or actual.get(body_id) != body.link_name
        }
        removed = actual.keys() - self._expected.keys()
        if not (stale or removed):
            return

        diff = planning_scene.build_diff(
            stale, removed, actual, touch_links=self.parameter_values["touch_links"]
        )
        self._applied = {key: body for key, body in self._expected.items() if key not in stale}
        is_accepted = self._call(ApplyPlanningScene, scene=diff).success
        actual = self._read_links()
        rejected = [key for key, body in stale.items() if actual.get(key) != body.link_name]
        rejected += removed & actual.keys()
        if rejected or not is_accepted:
            raise WorkerError(
                f"MoveIt rejected the update of {', '.join(rejected or [*stale, *removed])}: it "
                f"must know the frame {object_list.header.frame_id!r}, and an object must be "
                "attached to a link of the robot. Its log has the cause."
            )
        self._applied = self._expected

    def _read_links(self) -> dict[str, str]:
        """Return the link of each of this node's bodies in MoveIt; it is empty in the world."""
        components = PlanningSceneComponents(
            components=PlanningSceneComponents.WORLD_OBJECT_NAMES
            | PlanningSceneComponents.ROBOT_STATE_ATTACHED_OBJECTS
        )
        scene: PlanningScene = self._call(GetPlanningScene, components=components).scene
        return {
            body_id: link_name
            for body_id, link_name in planning_scene.get_links(scene).items()
            if body_id == self.make_frame_id("obstacles")
            or body_id.startswith(self.make_frame_id("objects/"))
        }

    def _build_bodies(self, object_list: ObjectList) -> dict[str, Body]:
        values = self.parameter_values
        bodies = {}
        problems = []
        for each in object_list.objects:
            previous = self._expected.get(each.frame_id)
            if previous and previous.key == planning_scene.get_object_key(each):
                bodies[each.frame_id] = previous
                continue
            response = self._call(GetCollisionGeometry, name=each.name, padding=values["padding"])
            if response.error_code:
                problems.append(f"{each.name!r} is only a box: {response.error_msg}")
            bodies[each.frame_id] = Body.from_object(each, response.parts, values["padding"])

        if values["workspace"]:
            response = self._call(
                GetCollisionGeometry,
                region=convert.box_to_message(Header(), values["workspace"]),
                voxel_size=values["voxel_size"],
            )
            if response.error_code:
                problems.append(f"The workspace has no obstacles: {response.error_msg}")
            if response.obstacles:
                bodies[self.make_frame_id("obstacles")] = Body.from_boxes(response.obstacles)
        self._geometry_problems = problems
        return bodies

    def _call(self, service_type: ServiceType, **fields: object) -> Message:
        client = self._service_clients[service_type]
        if not client.wait_for_service(CHECK_INTERVAL_S):
            raise WorkerError(f"The service {client.srv_name} is not available.")
        future = client.call_async(service_type.Request(**fields))
        done = threading.Event()
        future.add_done_callback(lambda _: done.set())
        for _ in range(round(self.parameter_values["timeout"] / POLL_INTERVAL_S)):
            if done.wait(POLL_INTERVAL_S):
                return future.result()
            if not client.service_is_ready():
                break
        client.remove_pending_request(future)
        raise WorkerError(f"The service {client.srv_name} did not respond.")
