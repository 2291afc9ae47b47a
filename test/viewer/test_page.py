"""The page in Chromium: on a local scene, and attached to nodes on another host."""

import os
import pty
import shutil
import subprocess
from contextlib import ExitStack, nullcontext
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from browser import PANEL_WIDTH, launch_chromium, open_page, run_viewer, wait_until
from helpers import make_selection
from mock_hub import serve_mock_hub
from namespaces import can_create_hosts, create_remote_host, enter_network_namespace
from ros_client import create_ros_client

from sago_ros import Objects, load_scene, save_scene
from sago_ros.geometry.similarity import Similarity
from sago_ros.nodes.demo_client import make_goal
from sago_ros.scene.demo import (
    DemoObject,
    build_demo,
    compute_wood_colors,
    make_band_texture,
    make_cuboid,
    make_torus,
)
from sago_ros.scene.editing import transform_scene
from sago_ros.settings import Settings
from sago_ros.sheet import MASK_COLOR
from sago_ros.text import detector, embedder
from sago_ros.utils.hub import find_weights
from sago_ros.viewer.backend import ViewerResult
from sago_ros.viewer.gui import ViewerGui
from sago_ros.viewer.local import LocalBackend
from sago_ros.viewer.server import SameOriginServer
from sago_ros.viewer.session import ViewerSession

RED = (255, 0, 0)
BLUE = (0, 0, 255)
GIZMO_Z_COLOR = (32, 128, 255)
MARKUP_NAME = "<img src=x onerror=alert(1)>/../ball"
READY = "Click an object"
PLACEMENT = Similarity.from_parts(np.eye(3), (0, 0, 0), 2)  # of the nodes' scene
HAS_TWO_HOSTS = can_create_hosts()


def create_ball(name, position, color):
    paint = make_band_texture(lambda x, y, z: 0 * x, color)
    return DemoObject(name, [make_torus(0, 0.06, 0.06, 0.5)], paint, position, 0, 0.007)


@pytest.fixture(scope="module")
def balls():
    """A scene with few Gaussians, since Chromium may have to render it without a GPU."""
    table = DemoObject(
        "", make_cuboid(0.9, 0.9, 0.01)[5:], compute_wood_colors, (0, 0, -0.01), spacing=0.022
    )
    red = create_ball("red", (-0.12, 0, 0), (1, 0, 0))
    return build_demo([table, red, create_ball("blue", (0.12, 0, 0), (0, 0, 1))])


@pytest.fixture(scope="module")
def ball_size(balls):
    return (balls.object_names == "red").sum()


@pytest.fixture
def scene_path(balls, tmp_path):
    save_scene(balls.scene, tmp_path / "balls.ply")
    return tmp_path / "balls.ply"


@pytest.fixture(scope="module")
def chromium():
    """The module's tests run in their own network namespace, where the machine allows it."""
    find_weights(Settings().hub_name)  # which could not be downloaded from within it
    find_weights(Settings().detector, *detector.TOKENIZER_FILES)
    find_weights(Settings().embedder, *embedder.TOKENIZER_FILES)
    with (
        enter_network_namespace() if HAS_TWO_HOSTS else nullcontext(),
        launch_chromium() as browser,
    ):
        yield browser


def assert_is_ball(path, balls, name, to_file=Similarity()):  # noqa: B008  (it is immutable)
    table = load_scene(path).table
    is_ball = balls.object_names == name
    means = to_file.inverted().transform_points(np.column_stack([table[axis] for axis in "xyz"]))
    assert len(means) == pytest.approx(is_ball.sum(), rel=0.06)
    distances = np.linalg.norm(means[:, None] - balls.scene.means[is_ball], axis=2).min(axis=1)
    assert (distances < 1e-4).mean() > 0.97


def test_georeferenced_scene_from_a_click_to_a_download(chromium, balls, ball_size, tmp_path):
    to_utm = Similarity.from_parts(np.eye(3), (431250, 5270140, 310))
    save_scene(transform_scene(balls.scene, to_utm.matrix), tmp_path / "utm.ply")
    with (
        run_viewer(tmp_path / "utm.ply") as viewer,
        open_page(chromium, viewer.url, 720, 600, pixel_ratio=1.5) as page,
    ):
        listening = f"0100007F:{urlsplit(viewer.url).port:04X} 00000000:0000 0A"
        assert listening in Path(f"/proc/{viewer.pid}/net/tcp").read_text()
        page.wait_for_message(READY)
        red = page.wait_for_pixels(RED)
        page.click(0.3 * red.mean(axis=0) + 0.7 * red[red[:, 0].argmin()])  # near its edge
        page.wait_for_count(ball_size)
        assert np.abs(page.wait_for_pixels(MASK_COLOR).mean(axis=0) - red.mean(axis=0)).max() < 15
        assert_is_ball(page.download("Selection", tmp_path), balls, "red", to_utm)
        page.press("Clear", READY)
        page.wait_for_no_pixels(MASK_COLOR)


@pytest.mark.timeout(600)
def test_editing_in_a_small_window_and_recovery_after_a_hangup(
    chromium, balls, ball_size, scene_path, tmp_path
):
    terminal, device = pty.openpty()
    with (
        run_viewer(scene_path, prefix=["setsid", "--ctty"], stdin=device, stderr=device) as viewer,
        open_page(chromium, viewer.url, 860, 520) as page,
    ):
        os.close(device)
        dialogs = []
        page.page.on("dialog", lambda dialog: (dialogs.append(dialog), dialog.dismiss()))
        page.wait_for_message(READY)
        red = page.wait_for_pixels(RED)
        blue = page.wait_for_pixels(BLUE)

        page.click(red.mean(axis=0))
        page.wait_for_count(ball_size)
        page.click(blue.mean(axis=0), "Shift")
        page.wait_for_count(2 * ball_size)
        buttons = page.page.locator("button:visible:not(.mantine-NumberInput-control)")
        boxes = [button.bounding_box() for button in buttons.all()]
        boxes.append(page.get_input("Format").bounding_box())
        assert max(box["y"] + box["height"] for box in boxes) <= 520
        page.click(red.mean(axis=0), "Alt")
        page.wait_for_count(ball_size)
        page.press("Undo", "Undone: take away from the selection.")
        page.choose("Mode", "takes away (Alt)")
        page.drag(red.min(axis=0) - 5, red.max(axis=0) + 5, "Control")
        page.wait_for_count(ball_size)
        page.choose("Mode", "selects")
        page.fill("Name", MARKUP_NAME)
        page.press("Keep", f"Kept {MARKUP_NAME}")
        page.load(viewer.url)
        page.wait_for_message(f"Kept {MARKUP_NAME}")
        assert_is_ball(path := page.download("Object", tmp_path), balls, "blue")
        assert (path.name, dialogs) == ("img_src_x_onerror_alert_1_ball.ply", [])

        page.get_input("Show alone").check()
        page.wait_for_no_pixels(RED)
        page.click(red.mean(axis=0))
        page.wait_for_message("Something hidden is in the way", "alert")
        page.get_input("Show alone").uncheck()
        page.wait_for_message(READY)

        page.get_input("Move and rotate").check()
        arrow = page.wait_for_pixels(GIZMO_Z_COLOR, min_count=8)
        tip = arrow[arrow[:, 1].argmin()] + np.array([0, 4])
        page.drag(tip, tip - np.array([0, 40]))
        page.wait_for_message("Moved")
        page.get_input("Move and rotate").uncheck()
        page.press("Duplicate", "Duplicated")
        page.choose("Object", MARKUP_NAME)
        page.fill("New name", f"{MARKUP_NAME} 2")
        page.press("Rename", "already an object", "alert")
        page.fill("New name", "ball")
        page.press("Rename", f"Renamed {MARKUP_NAME} to ball.")
        page.press("Save", "Saved in")

        page.get_button("Remove").dblclick(delay=80)
        wait_until(lambda: page.get_input("Object").input_value() == "")
        assert len(load_scene(page.download("Scene", tmp_path))) == len(balls.scene)
        os.close(terminal)
        assert viewer.wait(30) == 0

    objects = Objects.open(scene_path)
    assert list(objects) == ["ball", f"{MARKUP_NAME} 2"]
    offset = objects.compute_center("ball") - balls.scene.means[balls.object_names == "blue"].mean(
        axis=0
    )
    assert offset[2] > 0.02
    assert np.abs(offset[:2]).max() < 0.005
    with run_viewer(scene_path) as viewer, open_page(chromium, viewer.url) as page:
        page.press("Restore", "Restored")
        page.press("Save", "Saved in")
    assert list(Objects.open(scene_path)) == [f"{MARKUP_NAME} 2"]


def test_found_objects_are_listed_kept_and_framed(chromium, balls):
    class LabelBackend(LocalBackend):
        """It finds the true objects, since the inventory has tests of its own."""

        def segment_scene(self, camera, on_progress):
            masks = (balls.object_names == name for name in ("red", "blue"))
            return [ViewerResult(make_selection(mask)) for mask in masks]

    with ExitStack() as stack:
        server = SameOriginServer("127.0.0.1", 0)
        stack.callback(server.stop)
        ViewerGui(server, ViewerSession(LabelBackend(Objects(balls.scene), None, object)), "balls")
        page = stack.enter_context(open_page(chromium, f"http://127.0.0.1:{server.get_port()}"))
        page.wait_for_message(READY)
        page.press("Find all", "Objects found: 2")
        page.page.get_by_alt_text("Object 2").wait_for()
        page.press("Keep all", "Objects kept: 2")
        assert "xyz 0.120 0.000" in page.page.get_by_label("Pose", exact=True).inner_text()
        page.press("Select 1", "Corrections change the object")
        page.press("Close", READY)
        view_center = np.array([860 - PANEL_WIDTH, 520]) / 2
        wait_until(
            lambda: np.abs(page.wait_for_pixels(MASK_COLOR).mean(0) - view_center).max() < 30
        )


def test_first_download_of_each_model(chromium, ball_size, scene_path, tmp_path):
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, tmp_path / "hub", ignore_errors=True)
        hub = stack.enter_context(serve_mock_hub())
        environment = {key: value for key, value in os.environ.items() if key[:3] != "HF_"}
        environment |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "hub")}
        environment |= {"no_proxy": "127.0.0.1", "HF_HUB_DOWNLOAD_TIMEOUT": "120"}
        # The embedder is large, and is downloaded like the detector.
        weights = find_weights(Settings().embedder, *embedder.TOKENIZER_FILES)
        viewer = stack.enter_context(run_viewer(scene_path, "--embedder", weights, env=environment))
        page = stack.enter_context(open_page(chromium, viewer.url))
        page.wait_for_message("Cannot get the weights", "alert")

        hub.is_available = True
        page.click(page.wait_for_pixels(RED).mean(axis=0))
        page.wait_for_message(f"Downloading {Settings().hub_name}")
        hub.may_send.set()
        page.wait_for_count(ball_size)

        hub.may_send.clear()
        page.fill("Words", "a bicycle")
        page.press("Find", f"Downloading {Settings().detector}")
        hub.may_send.set()
        page.wait_for_message("Nothing in this view looks like 'a bicycle'", "alert")


class TestAttached:
    @pytest.fixture(scope="class")
    @classmethod
    def nodes(cls, chromium, balls, tmp_path_factory):
        """The nodes, on another host where the machine allows it."""
        directory = tmp_path_factory.mktemp("attached")
        save_scene(balls.scene, directory / "balls.ply")
        (directory / "sago").mkdir()
        with ExitStack() as stack:
            prefix = []
            if HAS_TWO_HOSTS:
                prefix = stack.enter_context(create_remote_host(directory / "sago"))
                monkeypatch = stack.enter_context(pytest.MonkeyPatch.context())
                monkeypatch.setenv("ROS_AUTOMATIC_DISCOVERY_RANGE", "SUBNET")
            client = stack.enter_context(create_ros_client(directory))
            scale = f"scale:={PLACEMENT.scale}"
            client.environment = client.start_server(
                *prefix, "sago", "serve", directory / "balls.ply", "--ros-args", "-p", scale
            )
            client.remote_prefix = prefix
            client.map_directory = directory / "sago"
            yield client

    @pytest.fixture(scope="class")
    @classmethod
    def shared_page(cls, chromium, nodes):
        with (
            run_viewer("--attach", env=nodes.environment) as viewer,
            open_page(chromium, viewer.url) as page,
        ):
            page.wait_for_message(READY)
            page.red, page.blue = (page.wait_for_pixels(c).mean(axis=0) for c in (RED, BLUE))
            yield page

    @pytest.fixture
    def page(self, shared_page, nodes):
        yield shared_page
        shared_page.press("Clear", READY)
        for each in nodes.edit("list").objects:
            nodes.edit("delete", each.name)

    @pytest.fixture
    def send_goal(self, nodes, balls):
        def send(name, **fields):
            goal = make_goal(
                PLACEMENT.transform_camera(balls.camera), balls.make_box_prompt(name), **fields
            )
            result = nodes.send_goal_and_wait(goal)
            assert not result.error_code, result.error_msg
            return result

        return send

    def test_keep_stores_my_selection_despite_another_goal(self, page, nodes, send_goal, ball_size):
        page.click(page.red)
        page.wait_for_count(ball_size)
        page.fill("Name", "mine")
        send_goal("blue", keep_as="theirs")
        page.wait_for_message("Your selection is unchanged")
        page.press("Keep", "Kept mine")
        positions = {o.name: o.shape.box_pose.position.x for o in nodes.edit("list").objects}
        assert positions == pytest.approx({"mine": -0.24, "theirs": 0.24}, abs=0.02)
        page.press("Undo", "Undone: keep mine.")

    def test_correction_changes_an_object_kept_by_the_service(
        self, page, nodes, send_goal, ball_size
    ):
        def get_size():
            return nodes.edit("list").objects[0].gaussians / ball_size

        result = send_goal("red")
        page.wait_for_message("From another client")
        nodes.edit("keep", "ball", result_id=result.id)
        page.click(page.blue, "Shift")
        page.wait_for_message("Corrected ball")
        assert get_size() == pytest.approx(2, rel=0.06)
        page.drag(page.red - 45, page.red + 45, "Control")
        page.wait_for_message("It includes")
        page.press("Keep", "Waiting for your choice")
        page.press("Cancel", "Nothing was changed")
        page.press("Select", "Corrections change the object")
        page.click(page.red, "Alt")
        wait_until(lambda: get_size() == pytest.approx(1, rel=0.06))
        page.wait_for_pixels(MASK_COLOR)
        nodes.edit("remove", "ball")
        page.wait_for_no_pixels(MASK_COLOR)
        page.press("Undo", "Undone")

    @pytest.mark.skipif(not HAS_TWO_HOSTS, reason="network and mount namespaces are not permitted")
    def test_downloads_from_another_host(self, page, nodes, send_goal, balls, ball_size, tmp_path):
        send_goal("red", keep_as="red")
        page.wait_for_count(ball_size)
        page.choose("Object", "red")
        assert_is_ball(page.download("Object", tmp_path), balls, "red", PLACEMENT)
        page.click(page.blue)
        page.wait_for_message("confidence")
        assert_is_ball(page.download("Selection", tmp_path), balls, "blue", PLACEMENT)
        expected_count = len(load_scene(page.download("Scene", tmp_path)))
        expected_count -= nodes.edit("list").objects[0].gaussians
        page.press("Remove", "Removed red")
        page.choose("Format", "SPZ")
        assert len(load_scene(page.download("Scene", tmp_path))) == expected_count
        page.press("Undo", "Undone: remove red.")

        command = [*nodes.remote_prefix, "find", nodes.map_directory, "-type", "f"]
        remote_files = subprocess.check_output(command, text=True, timeout=30).splitlines()
        assert {Path(path).suffix for path in remote_files} == {".sago"}
        assert not list(nodes.map_directory.iterdir())
