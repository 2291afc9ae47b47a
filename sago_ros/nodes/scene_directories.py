"""Confining the paths that any ROS peer can pass to `load_scene`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sago_ros.errors import SceneError
from sago_ros.io import resolve_scene_file


def get_default_scene_directories(first_scene: str, output_directory: Path) -> list[Path]:
    """A first scene that is a symlink allows its own directory and its target's."""
    if not first_scene:
        return [output_directory]
    path = Path(first_scene).expanduser().absolute()
    return [output_directory, path.parent, path.resolve().parent]


def check_scene_path(path: str, directories: Sequence[Path]) -> None:
    """Refuse a path outside `directories`, without telling whether it exists."""
    real_directories = dict.fromkeys(directory.resolve() for directory in directories)
    with suppress(ValueError, RuntimeError):  # a null character, or an unknown ~user
        real_path = Path(os.path.realpath(resolve_scene_file(path)))
        if any(directory in real_path.parents for directory in real_directories):
            return
    raise SceneError(
        f"Scenes are loaded only from {', '.join(map(str, real_directories))}, not from "
        f"{path!r:.200}: see the parameter `scene_directories`."
    )
