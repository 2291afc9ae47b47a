"""Saving a local scene's objects, such that no conflict and no exit loses anyone's edits."""

from __future__ import annotations

import itertools
import logging
import os
import re
import shutil
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from sago_ros.errors import ConflictError, OutputError
from sago_ros.objects import Objects
from sago_ros.viewer.backend import Question, Reply

# each is followed by a number
RECOVERY_SUFFIX = ".unsaved"
BACKUP_SUFFIX = ".backup"

log = logging.getLogger(__name__)


class ObjectStorage:
    def __init__(self, objects: Objects) -> None:
        """A scene without a file is saved in the user's data directory, and loaded from there."""
        data_home = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share").expanduser()
        self._objects = objects
        self._fallback_path = data_home.absolute() / f"sago/{objects.original.digest[:12]}.sago"
        self._path = objects.path or self._fallback_path
        self._restored_path: Path | None = None  # deleted once its contents are stored elsewhere
        if objects.path is None and os.path.lexists(self._path):
            objects.load(self._path)
        objects.path = self._path

    def save(self) -> Reply:
        try:
            # The file may contain edits that were saved after the restored ones were made.
            return self._write(overwrite=False, back_up=self._restored_path is not None)
        except ConflictError:
            return Question(
                f"Another program has changed {self._path}. Choose the version to continue with; "
                "the other one is stored as a copy.",
                {
                    "Save mine": partial(self._write, overwrite=True, back_up=True),
                    "Load theirs": self._reload,
                    "Cancel": lambda: "Not saved.",
                },
            )

    def offer_recovery(self) -> Question | None:
        paths = [
            path
            for base in (self._path, self._fallback_path)
            for path in base.parent.glob(f"*{RECOVERY_SUFFIX}*")
            if re.fullmatch(re.escape(base.name + RECOVERY_SUFFIX) + r"\d+", path.name)
        ]
        if not paths:
            return None
        path = max(paths, key=lambda each: each.lstat().st_mtime)
        date = time.strftime("%Y-%m-%d %H:%M", time.localtime(path.lstat().st_mtime))
        return Question(
            f"There are unsaved changes from {date}, in {path}.",
            {
                "Restore": partial(self._restore, path),
                "Discard": partial(self._discard, path),
                "Not now": lambda: "The unsaved changes will be offered again at the next start.",
            },
        )

    def close(self) -> None:
        if self._objects.unsaved:
            path = self._write_recovery_file()
            log.warning("Unsaved changes are in %s, and will be offered at the next start.", path)

    def _write(self, overwrite: bool, back_up: bool) -> str:
        backup = None
        if back_up and self._path.is_file():
            backup = _find_unused_path(self._path, BACKUP_SUFFIX)
            try:
                shutil.copy(self._path, backup)
            except OSError as error:
                raise OutputError(f"Cannot write {backup}: {error.strerror}.") from error
        self._objects.save(overwrite=overwrite)
        self._delete_restored_file()
        note = f" The previous version is {backup.name}." if backup else ""
        return f"Saved in {self._path}.{note}"

    def _reload(self) -> str:
        path = self._write_recovery_file()
        self._objects.load(self._path)
        return f"Loaded their version. Yours is {path.name}, and will be offered at the next start."

    def _restore(self, path: Path) -> str:
        self._objects.restore(path)
        self._restored_path = path
        return "Restored the unsaved changes."

    def _discard(self, path: Path) -> Reply:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise OutputError(f"Cannot delete {path}: {error.strerror}.") from error
        return self.offer_recovery() or "Discarded the unsaved changes."

    def _write_recovery_file(self) -> Path:
        try:
            self._objects.save_copy(path := _find_unused_path(self._path, RECOVERY_SUFFIX))
        except OutputError:  # the scene's directory is read-only or full
            self._objects.save_copy(path := _find_unused_path(self._fallback_path, RECOVERY_SUFFIX))
        self._delete_restored_file()
        return path

    def _delete_restored_file(self) -> None:
        if self._restored_path:
            with suppress(OSError):
                self._restored_path.unlink()
        self._restored_path = None


def _find_unused_path(base: Path, suffix: str) -> Path:
    paths = (base.with_name(f"{base.name}{suffix}{number}") for number in itertools.count(1))
    return next(path for path in paths if not os.path.lexists(path))
