"""`sago view`"""

from __future__ import annotations

import os
import signal
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sago_ros.cli import options
from sago_ros.errors import SettingsError

if TYPE_CHECKING:
    from sago_ros.viewer.backend import ViewerBackend

SIGNAL_POLL_INTERVAL_S = 0.2


@click.command()
@click.argument("scene_path", metavar="[SCENE]", type=options.PATH, required=False)
@click.option("--attach", is_flag=True, help="Show the scene of running nodes, and use them.")
@click.option("--namespace", default="/sago", help="Of those nodes.")
@click.option("--host", default="127.0.0.1", help="Whoever can reach it can edit the scene.")
@click.option("--port", type=click.IntRange(0, 65535), default=8080, help="Or the next free one.")
@options.up_option
@options.spz_axes_option
@options.setting_options()
def view(
    scene_path: Path | None,
    attach: bool,
    namespace: str,
    host: str,
    port: int,
    up: str | None,
    spz_axes: str | None,
    **settings: Any,
) -> None:
    """Select, edit and download objects in a browser. With no scene, show the demo scene."""
    if attach and (scene_path or up or spz_axes):
        raise click.UsageError("--attach shows the nodes' scene: omit SCENE, --up and --spz-axes.")
    try:
        from sago_ros.viewer.gui import ViewerGui
        from sago_ros.viewer.server import SameOriginServer
    except ImportError as error:
        raise SettingsError("The viewer is an extra: pip install '.[viewer]'.") from error
    from sago_ros.utils.progress import use_thread_lock
    from sago_ros.viewer.session import ViewerSession

    use_thread_lock()
    if attach:
        backend = _create_ros_backend(namespace)
        title = namespace
    else:
        backend = _create_local_backend(scene_path, up, spz_axes, settings)
        title = scene_path.name if scene_path else "demo"
    session = ViewerSession(backend)
    server = SameOriginServer(host, port)
    gui = ViewerGui(server, session, title)

    # The handlers stay installed, so that a second signal cannot interrupt storing the edits.
    received: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as it is under nohup
            signal.signal(number, lambda number, _: received.append(number))
    address = f"[{host}]" if ":" in host else host
    click.echo(f"Open http://{address}:{server.get_port()} in a browser. Ctrl-C ends it.")
    while not received:
        time.sleep(SIGNAL_POLL_INTERVAL_S)
    gui.close()
    os._exit(0)  # a normal exit would wait for viser's and ROS's threads


def _create_ros_backend(namespace: str) -> ViewerBackend:
    from sago_ros.nodes import require_ros

    require_ros()
    from sago_ros.nodes.viewer_backend import RosBackend

    return RosBackend(namespace)


def _create_local_backend(
    scene_path: Path | None, up: str | None, spz_axes: str | None, settings: dict[str, Any]
) -> ViewerBackend:
    from sago_ros import Objects, Segmenter
    from sago_ros.geometry.up import parse_up
    from sago_ros.scene.demo import build_demo
    from sago_ros.settings import Settings
    from sago_ros.viewer.local import LocalBackend

    device = Settings(**settings).device
    axis = None if up is None else parse_up(up)
    if scene_path:
        objects = Objects.open(scene_path, device, spz_axes)
    else:
        objects = Objects(build_demo().scene, device)
    return LocalBackend(objects, axis, partial(Segmenter, objects, up=axis, **settings))
