"""The file in which `sago segment` stores a result for later commands."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from sago_ros.errors import ObjectError
from sago_ros.utils.files import write_atomically

if TYPE_CHECKING:
    from sago_ros import Objects
    from sago_ros.interfaces import Selection

RESULT_FILE_NAME = "result.sago"


def write_result(objects: Objects, result: Selection, path: Path, overwrite: bool) -> None:
    from sago_ros.objects import store

    with write_atomically(path, overwrite) as file:
        file.write(store.encode_result(result, objects.original, len(objects.scene)))


def resolve_selection(objects: Objects, argument: str) -> Selection:
    """Return the object that `argument` names, or the result in that directory.

    If both exist, they must have the same Gaussians, and the object is returned.
    """
    from sago_ros.objects import store

    path = Path(os.path.expanduser(argument), RESULT_FILE_NAME)
    if not os.path.isfile(path):
        if argument in objects:
            return objects[argument]
        raise ObjectError(
            f"{argument!r} is neither an object nor a directory with a {RESULT_FILE_NAME}."
        )
    result = store.decode_result(store.read_content(path), objects.original, path)
    if argument not in objects:
        return result
    if result.indices.tolist() != objects[argument].indices.tolist():
        raise ObjectError(
            f"{argument!r} is both an object and a directory: write {os.path.join('.', argument)}/ "
            "for the directory, or use --refine-object for the object."
        )
    return objects[argument]
