"""Runs the page's commands one at a time, and shows their progress, messages and questions."""

from __future__ import annotations

import html
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any

import viser

from sago_ros.errors import CancelledError, SagoError
from sago_ros.viewer.backend import Question, Reply
from sago_ros.viewer.messages import STAGE_LABELS, describe_error

DOUBLE_CLICK_INTERVAL_S = 0.5
SHUTDOWN_TIMEOUT_S = 3.0  # for the running command, which can be a model's download

type Command = Callable[[], Reply | None]  # "" or None leaves the status message as it is

log = logging.getLogger(__name__)


class CommandRunner:
    def __init__(
        self,
        gui: viser.GuiApi,
        update_page: Callable[[], None],
        answer: Callable[[Callable[[], Reply]], Reply],
    ) -> None:
        """`update_page` runs after each command, and `answer` runs the option that is chosen."""
        self._gui = gui
        self._update_page = update_page
        self._answer = answer
        self._executor = ThreadPoolExecutor(1, "viewer")
        self._status = gui.add_html(_format_status(""))
        self._modal: Any = None
        self._stop_requested = threading.Event()
        self._futures: list[Future[None]] = []
        self._last_press: tuple[object, float, Future[None]] | None = None

    def submit(self, label: str, command: Command) -> Future[None]:
        """Queue `command`. While it runs, the page shows `label` unless that is empty."""
        future = self._executor.submit(self._run, label, command)
        self._futures = [*(each for each in self._futures if not each.done()), future]
        return future

    def submit_press(self, key: object, label: str, command: Command) -> None:
        """Like `submit`, but ignore a double click: an immediate repeat of `key`, unless None."""
        now = time.monotonic()
        if self._last_press and key is not None:
            last_key, last_time, future = self._last_press
            if key == last_key and (now - last_time < DOUBLE_CLICK_INTERVAL_S or not future.done()):
                return
        self._last_press = key, now, self.submit(label, command)

    def stop_command(self) -> None:
        """Make the running command fail at its next `report_progress`."""
        self._stop_requested.set()

    def report_progress(self, stage: str, fraction: float) -> None:
        if self._stop_requested.is_set():
            raise CancelledError("The command was stopped.")
        self._show_progress(stage, fraction)

    def close(self) -> None:
        wait(self._futures, SHUTDOWN_TIMEOUT_S)
        self._executor.shutdown(wait=False, cancel_futures=True)

    def _show_progress(self, stage: str, fraction: float) -> None:
        text = f"{STAGE_LABELS.get(stage, stage)}\N{HORIZONTAL ELLIPSIS}"
        self._status.content = _format_status(text, percentage=15 + 85 * fraction)

    def _run(self, label: str, command: Command) -> None:
        status = self._status.content
        self._stop_requested.clear()
        if label:
            self._show_progress(label, 0)
        try:
            try:
                reply = command()
            finally:
                self._update_page()
            if isinstance(reply, Question):
                self._ask(reply)
                reply = "Waiting for your choice."
            status = _format_status(reply) if reply else status
        except Exception as error:
            if not isinstance(error, SagoError):
                log.exception("The command %r failed.", label)
            status = _format_status(describe_error(error), "alert")
        self._status.content = status

    def _ask(self, question: Question) -> None:
        def choose(option: Callable[[], Reply]) -> Reply | None:
            if modal.closed:  # by a double click, or from another page
                return None
            modal.close()
            return self._answer(option)

        if self._modal and not self._modal.closed:
            self._modal.close()
        with self._gui.add_modal("") as modal:
            style = "margin: 0 0.6em 1em; overflow-wrap: anywhere"
            self._gui.add_html(f'<p style="{style}">{html.escape(question.text)}</p>')
            for label, option in question.options.items():
                command = partial(choose, option)
                self._gui.add_button(label).on_click(
                    lambda _, command=command: self.submit_press(None, "Working", command)
                )
        self._modal = modal


def _format_status(text: str, role: str = "status", percentage: float = 0) -> str:
    """The height is constant, so that no control moves between the clicks of a double click."""
    color = "#ff8787" if role == "alert" else "inherit"
    style = (
        "margin: 0 0.8em; height: 3.9em; line-height: 1.3; font-size: 0.8em; overflow-y: auto; "
        f"overflow-wrap: anywhere; color: {color}"
    )
    bar_style = f"height: 3px; margin: 2px 0 4px; width: {percentage:.0f}%; background: #228be6"
    return (
        f'<p role="{role}" style="{style}">{html.escape(text)}</p><div style="{bar_style}"></div>'
    )
