"""The page's widgets. They pass events to a `ViewerSession`, and show its state."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import viser
from PIL import Image

from sago_ros.geometry.prompt import Prompt
from sago_ros.sheet import stack_rows
from sago_ros.viewer.backend import Reply, ResultLoader
from sago_ros.viewer.events import in_order
from sago_ros.viewer.found import FoundObject
from sago_ros.viewer.gallery import Gallery
from sago_ros.viewer.messages import READY, describe_pose, describe_selection
from sago_ros.viewer.runner import Command, CommandRunner
from sago_ros.viewer.scene_view import SceneView
from sago_ros.viewer.session import Mode, ViewerSession

GAUSSIAN_FORMATS = {"PLY": ".ply", "SPZ": ".spz", "GLB": ".glb"}
MODEL_FORMATS = {
    "OBJ mesh": ".obj",
    "STL mesh": ".stl",
    "GLB mesh": ".glb",
    "MJCF": ".xml",
    "URDF": ".urdf",
    "SDF": ".sdf",
}


class ViewerGui:
    """All state is in this process, so it survives a reload and is the same on every page."""

    def __init__(self, server: viser.ViserServer, session: ViewerSession, title: str) -> None:
        self._gui = server.gui
        self._session = session
        self._view = SceneView(server, session.snapshot, self._on_drag_end)
        self._keep_count = -1
        self._shown_images: Sequence[np.ndarray] = ()
        self._gui.configure_theme(
            control_layout="fixed", dark_mode=True, show_logo=False, show_share_button=False
        )
        self._gui.set_panel_label(title)
        self._runner = CommandRunner(self._gui, self._update, session.answer)
        self._add_selection_widgets()
        self._add_object_widgets()
        self._add_option_widgets()
        self._image = self._gui.add_image(
            np.zeros((1, 1, 3), np.uint8), format="jpeg", visible=False
        )
        self._gallery = Gallery(self._gui, self._on_gallery_press)
        for modifier, mode in ((None, None), ("shift", Mode.ADD), ("alt", Mode.SUBTRACT)):
            server.scene.on_click(modifier=modifier)(in_order(partial(self._on_click, mode)))
        server.scene.on_rect_select(modifier="cmd/ctrl")(in_order(self._on_box))
        self._runner.submit("Loading the scene", session.backend.offer_recovery)
        self._runner.submit("Loading the model", self._start)

    def close(self) -> None:
        self._runner.close()
        self._session.backend.close()

    def _start(self) -> str:
        self._session.backend.load_models(self._runner.report_progress)
        self._session.backend.subscribe(self._on_external_change)
        return READY

    def _add_selection_widgets(self) -> None:
        self._add_buttons("Changes", "Undo", "Redo", "Save")
        self._mode = self._gui.add_dropdown(
            "Mode", [mode.value for mode in Mode], hint="What a click, a box or words do"
        )
        self._text = self._add_text_field("Words", "Find")
        self._name = self._add_text_field("Name", "Keep")
        self._name.on_update(in_order(self._on_name_typed))
        self._add_buttons("Selection", "Find", "Keep", "Clear")
        self._add_buttons("Everything", "Find all", "Search", "Stop")

    def _add_object_widgets(self) -> None:
        gui = self._gui
        self._object = gui.add_dropdown("Object", [""])
        self._new_name = self._add_text_field("New name", "Rename")
        self._add_buttons("Edit", "Select", "Rename", "Duplicate", "Remove")
        self._add_buttons("Download", "Selection", "Object", "Scene")
        self._format = gui.add_dropdown("Format", [*GAUSSIAN_FORMATS, *MODEL_FORMATS])
        self._isolate, self._hide, self._transform = (
            gui.add_checkbox(label, False) for label in ("Show alone", "Hide", "Move and rotate")
        )
        for widget in (self._object, self._isolate, self._hide, self._transform):
            widget.on_update(in_order(self._on_display_change))

    def _add_option_widgets(self) -> None:
        gui = self._gui
        self._fill = gui.add_checkbox(
            "Fill holes", True, hint="Close the hole that a moved or removed object leaves"
        )
        self._trim = gui.add_checkbox(
            "Trim edges", False, hint="Trim streaks and floaters from a downloaded object"
        )
        self._scale = gui.add_number(
            "Meters per unit", 1.0, step=1e-4, hint="Of a downloaded mesh or model"
        )
        self._pose = gui.add_html("")

    def _add_text_field(self, label: str, button: str) -> Any:
        """Enter in the field has the effect of `button`."""
        with self._gui.add_form(None) as form:
            field = self._gui.add_text(label, "")
        form.on_submit(in_order(lambda event: self._on_press(button, event.client)))
        return field

    def _add_buttons(self, label: str, *buttons: str) -> None:
        group = self._gui.add_button_group(label, buttons)
        group.on_click(in_order(lambda event: self._on_press(group.value, event.client)))

    def _on_press(self, button: str, client: viser.ClientHandle) -> None:
        """Read the widgets now, since they can change before the command runs."""
        if button == "Stop":
            self._runner.stop_command()
            return
        session = self._session
        name = self._object.value
        text = self._text.value
        mode = Mode(self._mode.value)
        on_progress = self._runner.report_progress
        commands: dict[str, Command] = {
            "Undo": partial(session.step_history, "undo"),
            "Redo": partial(session.step_history, "redo"),
            "Save": session.backend.save,
            "Keep": partial(session.keep, self._name.value),
            "Clear": session.clear_selection,
            "Select": partial(session.select_object, name),
            "Rename": partial(session.edit_object, "rename", name, new_name=self._new_name.value),
            "Duplicate": partial(self._duplicate, name, client),
            "Remove": partial(session.edit_object, "remove", name, fill=self._fill.value),
            "Search": self._add_camera_animation(
                partial(session.search_scene, text, on_progress), client
            ),
        }
        for scope in ("Selection", "Object", "Scene"):
            commands[scope] = self._create_download_command(scope.lower(), name, client)
        if button in ("Find", "Find all"):
            camera = self._view.get_camera(client)
            find = partial(session.find_text, camera, text, mode, on_progress)
            commands["Find"] = (
                self._add_camera_animation(find, client) if mode is Mode.REPLACE else find
            )
            commands["Find all"] = partial(session.find_all, camera, on_progress)
        arguments = text, self._format.value, self._new_name.value if button == "Rename" else ""
        key = None if button in ("Undo", "Redo") else (button, arguments)
        self._runner.submit_press(key, "Working", commands[button])

    def _on_gallery_press(
        self, button: str, found: FoundObject | None, client: viser.ClientHandle
    ) -> None:
        session = self._session
        command: Command = session.keep_found if button == "Keep all" else session.clear_found
        if found:
            command = self._add_camera_animation(partial(session.select_found, found), client)
        self._runner.submit_press(button, "Working", command)

    def _add_camera_animation(self, select: Command, client: viser.ClientHandle) -> Command:
        """Return a command that runs `select`, and then moves the camera to the selection."""

        def select_and_animate() -> Reply | None:
            reply = select()
            self._update()
            if selection := self._session.selection:
                self._view.animate_camera_to(client, self._session.snapshot, selection.gaussians)
            return reply

        return select_and_animate

    def _on_click(self, mode: Mode | None, event: viser.SceneClickEvent) -> None:
        command = self._create_prompt_command(
            event.client, lambda size: Prompt([(size * event.screen_pos).tolist()]), mode
        )
        self._runner.submit_press(("click", mode, event.screen_pos), "render", command)

    def _on_box(self, event: viser.SceneRectSelectEvent) -> None:
        corners = np.array([event.screen_min, event.screen_max])
        command = self._create_prompt_command(
            event.client, lambda size: Prompt(box=tuple((size * corners).ravel()))
        )
        self._runner.submit_press(None, "render", command)

    def _create_prompt_command(
        self,
        client: viser.ClientHandle,
        create_prompt: Callable[[np.ndarray], Prompt],
        mode: Mode | None = None,
    ) -> Command:
        """`create_prompt` takes the image's size. The camera and the mode are those of now."""
        camera = self._view.get_camera(client)
        mode = mode or Mode(self._mode.value)
        size = np.array([camera.width, camera.height])
        on_progress = self._runner.report_progress
        return lambda: self._session.apply_prompt(camera, create_prompt(size), mode, on_progress)

    def _on_name_typed(self, _: viser.GuiEvent) -> None:
        self._runner.submit_press(None, "", self._session.claim_selection)

    def _on_display_change(self, event: viser.GuiEvent) -> None:
        session = self._session
        widget = event.target
        value = event.target.value

        def apply_change() -> str:
            if widget is self._object:
                session.choose_object(value)
            elif widget is self._hide:
                session.set_hidden(session.current_name, value)
            elif widget is self._isolate:
                session.is_isolated = value
            selection = session.selection
            return describe_selection(selection, session.snapshot) if selection else READY

        self._runner.submit_press(None, "", apply_change)

    def _on_drag_end(self, action: str, name: str, arguments: dict[str, Any]) -> None:
        command = partial(
            self._session.edit_object, action, name, fill=self._fill.value, **arguments
        )
        self._runner.submit_press(None, "Working", command)

    def _on_external_change(self, load_result: ResultLoader | None) -> None:
        session = self._session
        self._runner.submit(
            "",
            partial(session.show_external_result, load_result) if load_result else session.refresh,
        )

    def _duplicate(self, name: str, client: viser.ClientHandle) -> Reply:
        """The copy is placed to the right of the object, as `client` sees it."""
        right = self._view.get_camera(client).rotation[:, 0]
        offset = right * 2 * self._view.get_radius(name)
        return self._session.edit_object("duplicate", name, offset=offset)

    def _create_download_command(
        self, scope: str, name: str, client: viser.ClientHandle
    ) -> Command:
        label = self._format.value
        session = self._session
        if label in MODEL_FORMATS:
            export = partial(
                session.export_model, scope, name, MODEL_FORMATS[label], self._scale.value
            )
        else:
            export = partial(session.export, scope, name, GAUSSIAN_FORMATS[label], self._trim.value)

        def download() -> str:
            file_name, content = export()
            client.send_file_download(file_name, content, save_immediately=True)
            return f"Sent {file_name}."

        return download

    def _update(self) -> None:
        """Make the widgets and the 3D view show the session's state."""
        session = self._session
        name = session.current_name
        names = tuple(session.snapshot.objects)
        if self._object.options != (options := names if name else ("", *names)):
            self._object.options = options
        self._object.value = name
        self._hide.value = name in session.hidden_names
        if self._keep_count != session.keep_count:
            self._keep_count = session.keep_count
            numbered = (f"object {number}" for number in itertools.count(len(names) + 1))
            self._name.value = next(each for each in numbered if each not in names)
        pose = session.snapshot.poses.get(name)
        self._pose.content = "" if pose is None else _format_pose(pose)
        self._gallery.show(session.found)
        self._view.show(
            session.snapshot, session.get_invisible_names(), session.selection, session.found
        )
        self._view.show_gizmo(name if self._transform.value else "")
        images = session.selection.images if session.selection else ()
        if images and images is not self._shown_images:
            self._image.image = np.asarray(
                stack_rows([("", Image.fromarray(row)) for row in images])
            )
        self._shown_images = images
        self._image.visible = bool(images)


def _format_pose(pose: np.ndarray) -> str:
    style = "margin: 0 1em 0.6em; font-size: 0.75em; white-space: pre-wrap; opacity: 0.8"
    return f'<div aria-label="Pose" style="{style}">Pose: {describe_pose(pose)}</div>'
