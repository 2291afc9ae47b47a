"""Reading and writing scenes, with one module for each format."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from sago_ros.errors import OutputError, SceneError, SettingsError, summarize_error
from sago_ros.io import gltf_reader, gltf_writer, ksplat, ply, sog, splat, spz
from sago_ros.scene.gaussians import Scene
from sago_ros.utils.files import write_atomically

READERS: dict[str, Callable[..., Scene]] = {
    ".ply": ply.read,
    ".spz": spz.read,
    ".sog": sog.read_bundle,
    ".json": sog.read_unbundled,
    ".glb": gltf_reader.read,
    ".gltf": gltf_reader.read,
    ".splat": splat.read,
    ".ksplat": ksplat.read,
}
WRITERS: dict[str, Callable[..., None]] = {
    ".ply": ply.write,
    ".spz": spz.write,
    ".glb": gltf_writer.write,
}

log = logging.getLogger(__name__)


def resolve_scene_file(path: str | os.PathLike[str]) -> Path:
    """Return the scene's main file, which for a SOG directory is its manifest."""
    path = Path(path).expanduser()
    return next((path / name for name in sog.MANIFEST_NAMES if os.path.isfile(path / name)), path)


def load_scene(path: str | os.PathLike[str], spz_axes: str | None = None) -> Scene:
    """Read a scene in the format that the suffix of `path` names.

    Args:
        path: A .ply, .spz, .sog, .glb, .gltf, .splat or .ksplat file, or the directory or .json
            manifest of an unbundled SOG.
        spz_axes: The directions of an SPZ file's x, y and z, such as "RDF". By default they are
            those of the file's coordinate extension, or else "RUB".

    Returns:
        All Gaussians in file order and in the file's unit. Those that are not finite keep their
        index, and are false in `Scene.valid`.

    Raises:
        SceneError: If the file is missing, damaged, unsupported or has no valid Gaussian.
        SettingsError: If `spz_axes` is invalid, or is provided for another format.
    """
    path = resolve_scene_file(path)
    options = _get_options(path, spz_axes)
    try:
        if os.path.exists(path) and not path.is_file():
            raise SceneError(
                f"it is not a file, nor a directory with {' or '.join(sog.MANIFEST_NAMES)}"
            )
        with path.open("rb") as file, np.errstate(all="ignore"):
            if path.suffix.lower() not in READERS:
                raise SceneError(f"only 3DGS {', '.join(READERS)} files can be read")
            scene = replace(READERS[path.suffix.lower()](file, **options), file=path.absolute())
        invalid_count = np.count_nonzero(~scene.valid)
    except SceneError as error:
        raise SceneError(f"Cannot read {path}: {error}.") from error
    except MemoryError as error:
        raise SceneError(f"Cannot read {path}: there is not enough memory.") from error
    except Exception as error:  # a corrupt file can raise any exception in any decoder
        cause = getattr(error, "strerror", None) or f"it is damaged ({summarize_error(error)})"
        raise SceneError(f"Cannot read {path}: {cause}.") from error
    if invalid_count == len(scene):
        raise SceneError(f"Cannot read {path}: it holds no usable Gaussian.")
    if invalid_count:
        log.warning("%d Gaussians of %s are not finite and will be ignored.", invalid_count, path)
    return scene


def save_scene(
    scene: Scene, path: str | os.PathLike[str], overwrite: bool = False, spz_axes: str | None = None
) -> None:
    """Write a scene in the format that the suffix of `path` names. Only PLY is lossless.

    The write is atomic, and creates missing directories. Removed Gaussians are omitted.

    Args:
        scene: The Gaussians to write, such as `scene[result.mask]`.
        path: A .ply, .spz or .glb file.
        overwrite: Whether to replace an existing file.
        spz_axes: The directions of an SPZ file's x, y and z. The default is "RUB".

    Raises:
        OutputError: If the suffix is unsupported, the file exists or cannot be written, or the
            format cannot represent the scene.
        SettingsError: If `spz_axes` is invalid, or is provided for another format.
    """
    suffix = Path(path).suffix.lower()
    options = _get_options(Path(path), spz_axes)
    if suffix not in WRITERS:
        raise OutputError(f"Cannot write {path}: the suffix must be one of {', '.join(WRITERS)}.")
    with write_atomically(path, overwrite) as file, np.errstate(all="ignore"):
        WRITERS[suffix](scene.without_removed(), file, **options)


def _get_options(path: Path, spz_axes: str | None) -> dict[str, str]:
    """Validate `spz_axes`, and return the keyword arguments for the reader or writer of `path`."""
    if spz_axes is None or spz_axes == "":
        return {}
    if path.suffix.lower() != ".spz":
        raise SettingsError(f"`spz_axes` is {spz_axes!r}, but {path} is not an .spz file.")
    return {"axes": spz.parse_axes(spz_axes)}
