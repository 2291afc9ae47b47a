"""The file that an edit history is saved in, and the detection of other programs' writes to it."""

from __future__ import annotations

import os
from pathlib import Path

from sago_ros.errors import ConflictError, OutputError
from sago_ros.objects import store
from sago_ros.objects.history import History
from sago_ros.scene import Scene
from sago_ros.utils.files import check_not_scene, write_atomically

PathLike = str | os.PathLike[str]


class HistoryFile:
    """Loads and saves the histories of `scene`, and tracks which one is on disk."""

    def __init__(self, scene: Scene, initial_history: History) -> None:
        self.path: Path | None = None
        self.saved_history = initial_history
        self._scene = scene
        self._known_contents: dict[Path, bytes] = {}  # as last read or written, by real path

    def load_history(self, path: PathLike) -> History:
        """Return the history at `path`, which becomes `self.path`."""
        path = Path(path).expanduser().absolute()
        content = store.read_content(path)
        history = store.decode_history(content, self._scene, path)
        self._mark_saved(history, path, content)
        return history

    def save_history(self, history: History, path: PathLike | None, overwrite: bool) -> Path:
        """Write `history` to `path`, which becomes `self.path`, and return its absolute form."""
        target = resolve_output_path(path or self._get_default_path(), self._scene)

        def check_unchanged() -> None:
            if self.has_changed_on_disk(target):
                raise ConflictError(f"Another program has changed {target}: open it again.")

        content = store.encode_history(history, self._scene)
        is_own_file = target == self.path or _get_real_path(target) in self._known_contents
        precondition = None if overwrite else check_unchanged
        with write_atomically(target, overwrite or is_own_file, precondition) as file:
            file.write(content)
        self._mark_saved(history, target, content)
        return target

    def read_copy(self, path: PathLike) -> History:
        """Return the history at `path`, without tracking that file."""
        path = Path(path).expanduser()
        return store.decode_history(store.read_content(path), self._scene, path)

    def write_copy(self, history: History, path: PathLike) -> None:
        """Write `history` to a new file, without tracking that file."""
        with write_atomically(path, overwrite=False) as file:
            file.write(store.encode_history(history, self._scene))

    def has_changed_on_disk(self, path: Path) -> bool:
        """Return whether `path` is a file whose content was not last read or written here."""
        known_content = self._known_contents.get(_get_real_path(path))
        return os.path.isfile(path) and store.read_content(path) != known_content

    def _get_default_path(self) -> Path:
        if self.path:
            return self.path
        if self._scene.file:
            return store.get_sidecar_path(self._scene.file)
        raise OutputError("`path` is required, because the scene was not loaded from a file.")

    def _mark_saved(self, history: History, path: Path, content: bytes) -> None:
        self.path = path
        self.saved_history = history
        self._known_contents[_get_real_path(path)] = content


def resolve_output_path(path: PathLike, scene: Scene) -> Path:
    """Return the absolute `path`, or raise `OutputError` if it is a file of `scene`."""
    path = Path(path).expanduser().absolute()
    check_not_scene(path, scene.file)
    return path


def _get_real_path(path: Path) -> Path:
    return Path(os.path.realpath(path))
