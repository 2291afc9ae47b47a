"""Writing a .glb file with one `KHR_gaussian_splatting` primitive."""

from __future__ import annotations

import logging
from typing import Any, BinaryIO

import numpy as np

from sago_ros.errors import OutputError
from sago_ros.io import gltf_schema as schema
from sago_ros.io import packing
from sago_ros.io.gltf_document import ACCESSOR_TYPES, write_glb_header
from sago_ros.scene.gaussians import Scene
from sago_ros.scene.rotation import rotate_harmonics, rotate_quaternions
from sago_ros.utils.progress import iterate_batches

MAX_DEGREE = 3  # of the specification; other readers refuse more
FLOAT_COMPONENT = 5126
FLOAT_BYTES = 4
VERTEX_BUFFER_TARGET = 34962
MAX_UNTRANSLATED_ERROR = 0.01  # as a fraction of a Gaussian's size

log = logging.getLogger(__name__)


def write(scene: Scene, file: BinaryIO) -> None:
    if not len(scene):
        raise OutputError("glTF cannot hold a scene with no Gaussians.")
    degree = min(scene.sh_degree, MAX_DEGREE)
    if degree < scene.sh_degree:
        log.warning(
            "glTF holds harmonics up to degree %d, so those of degree %d are omitted.",
            degree,
            scene.sh_degree,
        )
    translation, positions = _split_means(scene)
    root = _build_root(positions, translation, degree)
    if scene.antialiased:
        root["asset"]["extras"] = {schema.ANTIALIASED_KEY: True}
    write_glb_header(file, root)
    buffer_start = file.tell()
    for batch in iterate_batches(len(scene), "Writing"):
        attributes = positions[batch], *_encode_attributes(scene[batch], degree)
        for view, values in zip(root["bufferViews"], attributes, strict=True):
            element_size = FLOAT_BYTES * values.shape[1]
            file.seek(buffer_start + view["byteOffset"] + batch.start * element_size)
            file.write(values.astype("<f4").tobytes())


def _split_means(scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    """Return a float64 translation [3] and float32 offsets [N, 3] from it, in glTF's axes.

    The translation is zero unless float32 needs it, since some readers refuse node transforms.
    """
    for origin in (np.zeros(3), scene.center):
        offsets = packing.compute_offsets(scene, origin) * schema.AXIS_SIGNS
        errors = offsets.astype(np.float32) - offsets
        if packing.compute_relative_error(scene, errors) <= MAX_UNTRANSLATED_ERROR:
            break
    packing.check_position_errors(scene, errors, "glTF")
    return origin * schema.AXIS_SIGNS, offsets.astype(np.float32)


def _encode_attributes(scene: Scene, degree: int) -> list[np.ndarray]:
    """Return the values [N, width] of each attribute after POSITION."""
    scales, wxyz, opacities, harmonics = packing.FiniteGaussians.from_scene(scene)
    rotation = np.diag(schema.AXIS_SIGNS)
    xyzw = np.roll(rotate_quaternions(wxyz, rotation), -1, axis=1)
    rest = rotate_harmonics(harmonics[:, 1 : (degree + 1) ** 2], rotation)
    return [xyzw, scales, opacities[:, None], harmonics[:, 0], *rest.transpose(1, 0, 2)]


def _build_root(positions: np.ndarray, translation: np.ndarray, degree: int) -> dict[str, Any]:
    """Return the JSON, in which each attribute has its own accessor and buffer view."""
    widths = schema.get_attribute_widths(degree)
    count = len(positions)
    accessors = list[dict[str, Any]]()
    views = []
    offset = 0
    for index, width in enumerate(widths.values()):
        size = FLOAT_BYTES * width * count
        views.append(
            {"buffer": 0, "byteOffset": offset, "byteLength": size, "target": VERTEX_BUFFER_TARGET}
        )
        accessor = {"bufferView": index, "componentType": FLOAT_COMPONENT, "count": count}
        accessors.append({**accessor, "type": ACCESSOR_TYPES[width]})
        offset += size
    accessors[0] |= {"min": positions.min(axis=0).tolist(), "max": positions.max(axis=0).tolist()}
    extension = {"kernel": schema.KERNEL, "colorSpace": schema.SRGB_COLOR_SPACE}
    primitive = {
        "mode": schema.POINTS_MODE,
        "attributes": {name: index for index, name in enumerate(widths)},
        "extensions": {schema.EXTENSION: extension},
    }
    transform = {"translation": translation.tolist()} if translation.any() else {}
    return {
        "asset": {"version": "2.0", "generator": "sago_ros"},
        "extensionsUsed": [schema.EXTENSION],
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0, **transform}],
        "meshes": [{"primitives": [primitive]}],
        "accessors": accessors,
        "bufferViews": views,
        "buffers": [{"byteLength": offset}],
    }
