"""These need moveit_msgs. A mock serves move_group's two services, with MoveIt's messages."""

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from geometry_msgs.msg import Vector3
from harness import RosTestHarness
from moveit_msgs.msg import CollisionObject
from moveit_msgs.srv import ApplyPlanningScene, GetPlanningScene
from placed_demo import (
    PLACEMENT_ARGUMENTS,
    get_object,
    make_pose_message,
    read_pose,
    write_placed_demo,
)

from sago_ros.geometry.camera import make_pose
from sago_ros.nodes.convert import from_xyz

BALL = "sago/objects/ball"
CAN = "sago/objects/can"
OBSTACLES = "sago/obstacles"
GRASP = make_pose(np.diag([1.0, -1, -1]), (0.33, 0.05, 0.2))


class MockMoveGroup:
    """As in MoveIt, attachments come first, and a failed one is not reported in `success`."""

    def __init__(self, node):
        self.frames = {"map"}
        self.world = {"wall": CollisionObject(id="wall")}
        self.attached = {}
        self.update_count = 0
        node.create_service(GetPlanningScene, "/get_planning_scene", self._get_scene)
        node.create_service(ApplyPlanningScene, "/apply_planning_scene", self._apply_scene)

    def _get_scene(self, _, response):
        response.scene.world.collision_objects = [CollisionObject(id=key) for key in self.world]
        response.scene.robot_state.attached_collision_objects = list(self.attached.values())
        return response

    def _apply_scene(self, request, response):
        assert request.scene.is_diff
        assert request.scene.robot_state.is_diff
        self.update_count += 1
        for each in request.scene.robot_state.attached_collision_objects:
            if each.object.operation == CollisionObject.REMOVE:
                self.world[each.object.id] = self.attached.pop(each.object.id).object
            elif each.link_name == "hand":
                self.world.pop(each.object.id, None)
                self.attached[each.object.id] = each
        response.success = True
        for each in request.scene.world.collision_objects:
            if each.operation == CollisionObject.REMOVE:
                response.success &= self.world.pop(each.id, None) is not None
            elif each.header.frame_id in self.frames:
                self.world[each.id] = each
            else:
                response.success = False
        return response


@pytest.fixture(scope="module")
def bridge(tmp_path_factory, demo):
    with RosTestHarness(directory := tmp_path_factory.mktemp("moveit")) as harness:
        path = write_placed_demo(demo, directory / "scene.ply", ("ball", "can"))
        harness.start_node("map_server", *PLACEMENT_ARGUMENTS, "-p", f"scene:={path}")
        harness.start_node(
            "moveit_bridge",
            *("-p", "workspace:=[0.1, -0.3, -0.1, 0.6, 0.3, 0.4]", "-p", "touch_links:=[finger]"),
        )
        harness.wait_until(lambda: "/get_planning_scene is not available" in harness.output)
        harness.moveit = MockMoveGroup(harness.node)
        harness.wait_until(lambda: "up to date" in harness.output)
        yield harness
        assert "Traceback" not in harness.output


def wait_for_status(bridge, level):
    statuses = []
    subscription = bridge.node.create_subscription(
        DiagnosticArray, "/diagnostics", lambda message: statuses.extend(message.status), 10
    )

    def find_status():
        matches = (s for s in statuses if (s.name, s.level) == ("/sago/moveit_bridge", level))
        return next(matches, None)

    bridge.wait_until(find_status)
    bridge.node.destroy_subscription(subscription)
    return find_status()


def test_objects_are_convex_parts_and_the_rest_is_boxes(bridge):
    world = bridge.moveit.world
    assert set(world) == {"wall", BALL, CAN, OBSTACLES}
    assert from_xyz(world[BALL].pose.position) == pytest.approx([-0.2, -0.05, 0.061], abs=0.004)
    vertices = np.array([from_xyz(v) for mesh in world[BALL].meshes for v in mesh.vertices])
    assert np.ptp(vertices, axis=0) == pytest.approx([0.12] * 3, abs=0.02)
    obstacles = world[OBSTACLES]
    tops = [
        pose.position.z + box.dimensions[2] / 2
        for pose, box in zip(obstacles.primitive_poses, obstacles.primitives, strict=True)
    ]
    assert max(tops) == pytest.approx(0.25, abs=0.03)  # the bottle, which was not kept


def test_moves_attachments_and_removals_follow_the_map(bridge):
    moveit = bridge.moveit
    bridge.edit("move", "ball", offset=Vector3(y=-0.2))
    bridge.wait_until(lambda: moveit.world[BALL].pose.position.y < -0.24)

    response = bridge.edit("attach", "can", frame_id="hand", frame_pose=make_pose_message(GRASP))
    bridge.wait_until(lambda: CAN in moveit.attached)
    attached = moveit.attached[CAN]
    assert (attached.object.header.frame_id, attached.touch_links) == ("hand", ["finger"])
    assert attached.object.pose == get_object(response, "can").pose.pose
    assert CAN not in moveit.world

    release = make_pose(np.eye(3), (0.1, -0.2, 0)) @ GRASP
    bridge.edit("detach", "can", frame_pose=make_pose_message(release))
    bridge.wait_until(lambda: not moveit.attached)
    assert read_pose(moveit.world[CAN])[:2, 3] == pytest.approx([0.43, -0.15], abs=0.003)

    bridge.edit("undo")
    bridge.wait_until(lambda: CAN in moveit.attached)
    bridge.edit("rename", "can", new_name="tin")
    bridge.wait_until(lambda: set(moveit.attached) == {"sago/objects/tin"})
    assert set(moveit.world) == {"wall", BALL, OBSTACLES}
    for _ in range(2):
        bridge.edit("undo")
    bridge.wait_until(lambda: not moveit.attached and CAN in moveit.world)


def test_rejected_updates_are_reported_and_retried(bridge):
    moveit = bridge.moveit
    bridge.edit("attach", "can", frame_id="camera", frame_pose=make_pose_message(GRASP))
    status = wait_for_status(bridge, DiagnosticStatus.WARN)
    assert f"MoveIt rejected the update of {CAN}" in status.message
    assert status.message in bridge.output
    bridge.edit("undo")
    wait_for_status(bridge, DiagnosticStatus.OK)

    moveit.frames.clear()
    bridge.edit("move", "ball", offset=Vector3(z=1.0))
    assert BALL in wait_for_status(bridge, DiagnosticStatus.WARN).message
    moveit.frames.add("map")
    bridge.wait_until(lambda: moveit.world[BALL].pose.position.z > 1)


def test_a_restarted_moveit_is_filled_again_and_an_idle_one_gets_no_update(bridge):
    moveit = bridge.moveit
    moveit.world = {"sago/objects/stale": CollisionObject()}
    bridge.wait_until(lambda: set(moveit.world) == {BALL, CAN, OBSTACLES})
    update_count = moveit.update_count
    for _ in range(5):
        wait_for_status(bridge, DiagnosticStatus.OK)
    assert moveit.update_count == update_count
