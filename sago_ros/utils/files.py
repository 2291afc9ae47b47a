"""Atomic, durable file writes."""

from __future__ import annotations

import os
import stat
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from sago_ros.errors import OutputError

LOCK_TIMEOUT_S = 10
LOCK_POLL_INTERVAL_S = 0.005

_temporary_paths: set[Path] = set()


def remove_temporary_files() -> None:
    """Call this before `os._exit`, which skips the cleanup of a thread that is still writing."""
    for path in list(_temporary_paths):
        path.unlink(missing_ok=True)


def check_writable(path: Path, overwrite: bool) -> None:
    """Raise `OutputError` if `write_atomically(path, overwrite)` would be refused."""
    if os.path.lexists(path) and not overwrite and not os.path.isdir(path):
        raise OutputError(f"{path} already exists: choose another name, or ask to overwrite it.")
    target = Path(os.path.realpath(path))
    if os.path.lexists(target) and not target.is_file():
        file_type = "a directory" if target.is_dir() else "not a regular file"
        raise OutputError(f"Cannot write {path}: it is {file_type}.")
    if os.path.exists(target) and not os.access(target, os.W_OK):
        raise OutputError(f"Cannot write {path}: it is read-only.")
    directory = next(parent for parent in target.parents if os.path.exists(parent))
    if not (directory.is_dir() and os.access(directory, os.W_OK)):
        raise OutputError(f"Cannot write {path}: {directory} is not a writable directory.")


def check_not_scene(path: Path, scene_path: Path | None) -> None:
    """Raise `OutputError` if `path` is the scene file, or one of the files of an unbundled SOG."""
    if not (scene_path and os.path.exists(path) and os.path.exists(scene_path)):
        return
    if path.samefile(scene_path) or _is_sog_component(path, scene_path):
        raise OutputError(f"{path} is the scene itself: choose another output.")


def _is_sog_component(path: Path, scene_path: Path) -> bool:
    if scene_path.is_dir():
        directory = scene_path
    elif scene_path.suffix.lower() == ".json":
        directory = scene_path.parent
    else:
        return False
    is_inside = directory.resolve() in path.resolve().parents
    return is_inside and path.name.lower().endswith((".webp", "meta.json"))


@contextmanager
def write_atomically(
    path: str | os.PathLike[str], overwrite: bool, precondition: Callable[[], None] | None = None
) -> Iterator[BinaryIO]:
    """Open a file that appears at `path` only once it is complete and on disk.

    A symlink is followed, and a replaced file keeps its mode and owner. `precondition` may raise
    to abandon the write. No other writer can replace the file between that call and the rename.
    """
    path = Path(path).expanduser()
    check_writable(path, overwrite)
    target = Path(os.path.realpath(path))
    temporary_path = target.with_name(f".{uuid.uuid4().hex}.part")
    _temporary_paths.add(temporary_path)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with _open_temporary_file(temporary_path) as file:
            _copy_permissions(target, file.fileno())
            yield file
            file.flush()
            os.fsync(file.fileno())
            with _modify_directory(target.parent):
                check_writable(path, overwrite)
                if precondition:
                    precondition()
                if not temporary_path.exists():  # any `src_dir_fd` makes link follow the symlink
                    descriptor = file.fileno()
                    os.link(f"/proc/self/fd/{descriptor}", temporary_path, src_dir_fd=descriptor)
                file.close()
                temporary_path.replace(target)
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()
        _temporary_paths.discard(temporary_path)


def _open_temporary_file(path: Path) -> BinaryIO:
    """Prefer an unnamed file in the directory of `path`, which no signal can leave behind."""
    try:
        return os.fdopen(os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    except (AttributeError, OSError):  # O_TMPFILE needs Linux, and neither NFS nor FAT
        return path.open("xb")


def _copy_permissions(source: Path, descriptor: int) -> None:
    if source.exists() and sys.platform != "win32":
        status = source.stat()
        with suppress(PermissionError):  # only root can set the owner; FAT has no modes
            os.fchmod(descriptor, stat.S_IMODE(status.st_mode))
            os.fchown(descriptor, -1, status.st_gid)
            os.fchown(descriptor, status.st_uid, -1)


@contextmanager
def _modify_directory(directory: Path) -> Iterator[None]:
    """Lock `directory` against other writers, which needs no lock file, and flush it afterwards."""
    if sys.platform == "win32":  # it cannot open a directory
        yield
        return
    import fcntl

    descriptor = os.open(directory, os.O_RDONLY)
    deadline = time.monotonic() + LOCK_TIMEOUT_S
    try:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise OutputError(f"Another program has locked {directory} for {LOCK_TIMEOUT_S} s.")
            time.sleep(LOCK_POLL_INTERVAL_S)
        yield
        with suppress(OSError):  # the change is visible, so it must not be reported as failed
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
