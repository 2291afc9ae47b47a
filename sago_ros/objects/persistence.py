"""The methods of `Objects` that load and save its history."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Self

from sago_ros.errors import ConflictError
from sago_ros.io import load_scene, resolve_scene_file
from sago_ros.objects import store
from sago_ros.objects.collection import ObjectCollection
from sago_ros.objects.history_file import HistoryFile, PathLike
from sago_ros.scene import Scene

MAX_SAVE_ATTEMPTS = 20  # of `edit_and_save`, while other programs write the same file


class PersistenceMixin(ObjectCollection):
    def __init__(self, scene: Scene, device: str = "auto") -> None:
        super().__init__(scene, device)
        self._file = HistoryFile(scene, self.history)

    @classmethod
    def open(cls, scene_path: PathLike, device: str = "auto", spz_axes: str | None = None) -> Self:
        """Load a scene, and its sidecar file `<scene_path>.sago` if that exists.

        Args:
            scene_path: The scene file.
            device: Where to render: "auto", "cpu" or "cuda".
            spz_axes: The axes of an SPZ file, such as "RDF".

        Returns:
            The objects, with `path` set to the sidecar file.

        Raises:
            SceneError: The scene cannot be read.
            ObjectError: The sidecar file is damaged, or belongs to another scene.
        """
        objects = cls(load_scene(scene_path, spz_axes), device)
        objects.path = store.get_sidecar_path(resolve_scene_file(scene_path).absolute())
        if os.path.lexists(objects.path):
            objects.load(objects.path)
        return objects

    @property
    def path(self) -> Path | None:
        """The file that `save` writes by default."""
        return self._file.path

    @path.setter
    def path(self, path: Path | None) -> None:
        self._file.path = path

    @property
    def unsaved(self) -> bool:
        """Whether `history` has changed since it was last loaded or saved."""
        return self.history is not self._file.saved_history

    def load(self, path: PathLike) -> None:
        """Replace the objects, the edits and their history by those of a file.

        Args:
            path: A file that `save` wrote. It becomes `self.path`.

        Raises:
            ObjectError: The file is unreadable or damaged, or belongs to another scene.
        """
        self.history = self._file.load_history(path)

    def reload(self) -> bool:
        """Load `path` if another program has written it and there are no unsaved changes.

        Returns:
            Whether the file was loaded.

        Raises:
            ObjectError: As in `load`.
        """
        if self.path and not self.unsaved and self._file.has_changed_on_disk(self.path):
            self.load(self.path)
            return True
        return False

    def restore(self, path: PathLike) -> None:
        """Load a file as unsaved changes, and leave `self.path` unchanged.

        Args:
            path: A file that `save_copy` wrote.

        Raises:
            ObjectError: As in `load`.
        """
        self.history = self._file.read_copy(path)

    def save(self, path: PathLike | None = None, overwrite: bool = False) -> Path:
        """Write the objects, the edits and their history atomically.

        Args:
            path: The file, which becomes `self.path`. The default is `self.path`, or else the
                scene's sidecar file.
            overwrite: Whether to replace a file that holds another program's data.

        Returns:
            The absolute path of the file.

        Raises:
            ConflictError: Another program has written the file since it was loaded or saved.
            OutputError: The file exists and was never loaded, is the scene itself, or cannot be
                written; or there is no default for `path`.
        """
        return self._file.save_history(self.history, path, overwrite)

    def save_copy(self, path: PathLike) -> None:
        """Write a file like `save`, but change neither `self.path` nor `unsaved`.

        Args:
            path: A file that does not exist yet.

        Raises:
            OutputError: The file exists or cannot be written.
        """
        self._file.write_copy(self.history, path)

    def edit_and_save[T](self, edit: Callable[[], T]) -> T:
        """Call `edit` and `save` as one transaction, which any error rolls back.

        Args:
            edit: Edits these objects. If another program saves first, its file is loaded and
                `edit` is called again, so that both edits persist.

        Returns:
            The result of `edit`.

        Raises:
            ConflictError: Another program has saved, and there were unsaved changes before the
                call or `MAX_SAVE_ATTEMPTS` attempts failed.
            OutputError: As in `save`.
        """
        for attempt in itertools.count(1):
            self.reload()
            try:
                with self._revert_on_error():
                    result = edit()
                    self.save()
                break
            except ConflictError:
                if self.unsaved or attempt == MAX_SAVE_ATTEMPTS:
                    raise
        return result
