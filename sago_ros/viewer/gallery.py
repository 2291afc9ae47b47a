"""The panel that lists the found objects with their thumbnails."""

from __future__ import annotations

import base64
import io
from collections.abc import Callable, Mapping, Sequence

import viser
from PIL import Image

from sago_ros.objects.overview import get_object_color
from sago_ros.viewer.events import in_order
from sago_ros.viewer.found import FoundObject

PANEL_WIDTH = 260  # pixels


class Gallery:
    def __init__(
        self,
        gui: viser.GuiApi,
        on_press: Callable[[str, FoundObject | None, viser.ClientHandle], None],
    ) -> None:
        """`on_press` takes a button's label, its object unless it is "Keep all" or "Close"."""
        self._gui = gui
        self._on_press = on_press
        self._panel: viser.PanelHandle | None = None
        self._shown: Sequence[FoundObject] = ()

    def show(self, found: Sequence[FoundObject]) -> None:
        """List `found`, or close the panel if that is empty."""
        if found is self._shown:
            return
        self._shown = found
        if self._panel:
            self._panel.remove()
        self._panel = self._create_panel(found) if found else None

    def _create_panel(self, found: Sequence[FoundObject]) -> viser.PanelHandle:
        panel = self._gui.add_panel()
        with panel.add_tab(f"Found: {len(found)}"):
            self._add_buttons({"Keep all": None, "Close": None})
            for index, each in enumerate(found):
                self._gui.add_html(_format_entry(index, each))
                self._add_buttons({f"Select {index + 1}": each})
        panel.dock_left()
        panel.set_width(PANEL_WIDTH)
        return panel

    def _add_buttons(self, buttons: Mapping[str, FoundObject | None]) -> None:
        group = self._gui.add_button_group("", list(buttons))
        group.on_click(
            in_order(lambda event: self._on_press(group.value, buttons[group.value], event.client))
        )


def _format_entry(index: int, found: FoundObject) -> str:
    """The thumbnail overflows into the empty label of the button that follows it."""
    file = io.BytesIO()
    Image.fromarray(found.thumbnail).save(file, "JPEG", quality=85)
    source = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
    image_style = (
        "width: 4.2em; height: 4.2em; border-radius: 4px; "
        f"border: 2px solid rgb{get_object_color(index)}"
    )
    text = (
        f"{len(found.gaussians.indices):,} Gaussians<br>confidence {found.gaussians.confidence:.2f}"
    )
    return (
        '<div style="display: flex; gap: 2.9em; height: 2.9em; margin: 0 0.75em">'
        f'<img alt="Object {index + 1}" src="{source}" style="{image_style}">'
        f'<span style="font-size: 0.75em">{text}</span></div>'
    )
