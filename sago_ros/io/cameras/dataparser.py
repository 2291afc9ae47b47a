"""nerfstudio's dataparser transform, from a capture's coordinates to its exported scene's."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sago_ros.errors import CameraError
from sago_ros.geometry.camera import check_rigid
from sago_ros.geometry.similarity import Similarity
from sago_ros.io.cameras.json_file import read_json

FILE_NAME = "dataparser_transforms.json"
# What nerfstudio assumes if transforms.json lacks `applied_transform` beside a COLMAP model.
LEGACY_APPLIED_TRANSFORM = [[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0]]
MODEL_DIRECTORY = re.compile(r"\d+|sparse|colmap")


def find_file(directory: Path) -> Path | None:
    """Search `directory` and, if it is part of a COLMAP model's path, up to the capture's root."""
    directory = Path(os.path.abspath(directory))
    for candidate in (directory, *directory.parents):
        if os.path.lexists(candidate / FILE_NAME):
            return candidate / FILE_NAME
        if not MODEL_DIRECTORY.fullmatch(candidate.name):
            break
    return None


def read_transform(path: Path) -> Similarity:
    """Return the transform from the original coordinates, which are those of the COLMAP model."""
    values = read_json(path)
    try:
        transform = to_homogeneous(values["transform"])
        scale = float(values["scale"])
    except (LookupError, TypeError, ValueError) as error:
        raise CameraError(f"{path} must have a 3 x 4 `transform` and a `scale`.") from error
    if not 0 < scale < np.inf:
        raise CameraError(f"`scale` of {path} must be positive and finite, but is {scale}.")
    check_rigid(transform, f"`transform` of {path}")
    return Similarity.from_parts(transform[:3, :3], scale * transform[:3, 3], scale)


def undo_applied_transform(transform: Similarity, values: dict[str, Any], path: Path) -> Similarity:
    """Rebase `transform` on the coordinates of `values`, the transforms.json at `path`."""
    is_legacy = (path.parent / "colmap/sparse/0").exists()
    applied = values.get("applied_transform", LEGACY_APPLIED_TRANSFORM if is_legacy else np.eye(4))
    matrix = transform.matrix @ np.linalg.inv(to_homogeneous(applied))
    matrix[:3] /= float(values.get("applied_scale", 1))
    return Similarity(matrix)


def to_homogeneous(rows: ArrayLike) -> np.ndarray:
    """Return a 3 x 4 or 4 x 4 matrix as [4, 4]."""
    matrix = np.array(rows, float)
    if matrix.shape not in ((3, 4), (4, 4)):
        raise ValueError(f"a transform must be 3 x 4 or 4 x 4, but has the shape {matrix.shape}")
    return np.vstack([matrix, (0, 0, 0, 1)])[:4]
