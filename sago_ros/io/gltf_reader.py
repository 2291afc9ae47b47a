"""Reading the `KHR_gaussian_splatting` primitives of a .glb or .gltf file."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from scipy.spatial.transform import Rotation

from sago_ros.errors import SceneError
from sago_ros.io import gltf_schema as schema
from sago_ros.io import unpacking
from sago_ros.io.gltf_document import Document
from sago_ros.scene.columns import (
    DEGREE_BY_REST_COLUMNS,
    SH0,
    RawGaussians,
    colors_to_harmonics,
    logit,
)
from sago_ros.scene.comments import ANTIALIASED_COMMENT
from sago_ros.scene.gaussians import Scene
from sago_ros.scene.rotation import rotate_harmonics, rotate_quaternions

MAX_PRIMITIVES = 10_000  # counted once for each node that uses them
# Materials, textures and lights have no effect on Gaussians.
SUPPORTED_EXTENSION = re.compile(
    rf"{schema.EXTENSION}|KHR_mesh_quantization|[A-Z]+_(materials|texture|lights)_\w+"
)


def read(file: BinaryIO) -> Scene:
    document = Document(file)
    for name in document.root.get("extensionsRequired", []):
        if not SUPPORTED_EXTENSION.fullmatch(name):
            raise SceneError(
                f"it requires the unsupported extension {name:.80} "
                "(export it without that extension or compression)"
            )
    chunks: list[unpacking.EncodedChunk] = []
    for primitive, matrix in _iterate_primitives(document):
        if len(chunks) == MAX_PRIMITIVES:
            raise SceneError(f"it has more than the limit of {MAX_PRIMITIVES:,} primitives")
        chunks.append(_read_primitive(document, primitive, matrix))
    if not chunks:
        raise SceneError(
            f"its scene has no {schema.EXTENSION} primitive "
            "(a point cloud or mesh must first be trained into a splat)"
        )
    extras = document.root["asset"].get("extras")
    antialiased = isinstance(extras, dict) and extras.get(schema.ANTIALIASED_KEY) is True
    comments = [ANTIALIASED_COMMENT] if antialiased else []
    return unpacking.assemble_scene(chunks, document.compute_digest(), comments, exact_means=True)


def _iterate_primitives(document: Document) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    """Yield the default scene's Gaussian primitives depth first, each with its matrix [4, 4]."""
    roots = document.get_item("scenes", document.root.get("scene", 0)).get("nodes", [])
    stack = [(index, np.diag([*schema.AXIS_SIGNS, 1])) for index in reversed(roots)]
    visited = set()
    primitives_by_mesh = dict[int, list[dict[str, Any]]]()
    while stack:
        index, parent_matrix = stack.pop()
        node = document.get_item("nodes", index)
        if index in visited:
            raise SceneError(f"its node {index} is in a cycle or has several parents")
        visited.add(index)
        matrix = parent_matrix @ _compute_local_matrix(node)
        stack += [(child, matrix) for child in reversed(node.get("children", []))]
        if "mesh" not in node:
            continue
        mesh = document.get_item("meshes", node["mesh"])
        if node["mesh"] not in primitives_by_mesh:
            primitives_by_mesh[node["mesh"]] = [
                primitive
                for primitive in mesh["primitives"]
                if schema.EXTENSION in primitive.get("extensions", {})
            ]
        for primitive in primitives_by_mesh[node["mesh"]]:
            is_deformed = "skin" in node or any(node.get("weights", mesh.get("weights", [])))
            if is_deformed or "EXT_mesh_gpu_instancing" in node.get("extensions", {}):
                raise SceneError(
                    f"its node {index} has a skin, morph weights or GPU instances, "
                    "which are unsupported"
                )
            yield primitive, matrix


def _compute_local_matrix(node: dict[str, Any]) -> np.ndarray:
    if "matrix" in node:
        return np.array(node["matrix"], float).reshape(4, 4).T
    matrix = np.diag([*map(float, node.get("scale", (1, 1, 1))), 1])
    if "rotation" in node:
        matrix[:3] = Rotation.from_quat(node["rotation"]).as_matrix() @ matrix[:3]
    matrix[:3, 3] = node.get("translation", 0)
    return matrix


def _read_primitive(
    document: Document, primitive: dict[str, Any], matrix: np.ndarray
) -> unpacking.EncodedChunk:
    degree = _validate_primitive(primitive)
    attributes = primitive["attributes"]
    if not (np.isfinite(matrix).all() and np.linalg.det(matrix[:3, :3])):
        raise SceneError("the transform of one of its nodes is singular or not finite")
    accessors = [
        document.read_accessor(attributes[name], name, width)
        for name, width in schema.get_attribute_widths(degree).items()
    ]
    count = len(accessors[0].components)
    indices = None
    if any(len(accessor.components) != count for accessor in accessors):
        raise SceneError("the attributes of one of its primitives differ in count")
    if "indices" in primitive:
        indices = document.read_accessor(primitive["indices"], "indices", 1).components[:, 0]
    is_linear = primitive["extensions"][schema.EXTENSION].get("colorSpace") == (
        schema.LINEAR_COLOR_SPACE
    )

    def decode_batch(batch: slice) -> RawGaussians:
        selection = batch if indices is None else indices[batch]
        means, xyzw, scales, opacities, *coefficients = (
            accessor.decode(selection) for accessor in accessors
        )
        harmonics = np.stack(coefficients, axis=1)
        if is_linear:
            harmonics = _convert_to_srgb(harmonics)
        left, singular_values, right = np.linalg.svd(matrix[:3, :3])
        rotation = left @ right
        if np.allclose(singular_values, singular_values[0], rtol=1e-6, atol=0):
            scales = scales * singular_values[0]
            wxyz = rotate_quaternions(np.roll(xyzw, 1, axis=1), rotation)
        else:
            scales, wxyz = _transform_covariances(scales, xyzw, matrix[:3, :3])
        return RawGaussians(
            means=means @ matrix[:3, :3].T + matrix[:3, 3],
            log_scales=unpacking.compute_log_scales(scales),
            wxyz=wxyz,
            logits=logit(opacities[:, 0]),
            base=harmonics[:, 0],
            rest=rotate_harmonics(harmonics[:, 1:], rotation) if degree else None,
        )

    return unpacking.EncodedChunk(count if indices is None else len(indices), degree, decode_batch)


def _validate_primitive(primitive: dict[str, Any]) -> int:
    """Refuse what cannot be drawn as 3D Gaussians, and return the degree of the harmonics."""
    extension = primitive["extensions"][schema.EXTENSION]
    attributes = primitive["attributes"]
    if primitive.get("mode") != schema.POINTS_MODE:
        raise SceneError("the mode of one of its Gaussian primitives is not POINTS")
    for key, supported in {
        "kernel": [schema.KERNEL],
        "colorSpace": [schema.SRGB_COLOR_SPACE, schema.LINEAR_COLOR_SPACE],
        "projection": ["perspective"],
    }.items():
        if (value := extension.get(key, supported[0])) not in supported:
            raise SceneError(f"its {key} is {value!r:.40}, not {' or '.join(supported)}")
    count = sum(name.startswith(schema.HARMONICS_PREFIX) for name in attributes)
    degree = DEGREE_BY_REST_COLUMNS.get(3 * max(0, count - 1))
    if degree is None:
        raise SceneError(f"its {count} SH attributes are not harmonics of degree 0 to 4")
    if missing := [name for name in schema.get_attribute_widths(degree) if name not in attributes]:
        raise SceneError(f"one of its primitives lacks the attribute {missing[0]}")
    return degree


def _transform_covariances(
    scales: np.ndarray, xyzw: np.ndarray, linear_map: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scales and wxyz after a `linear_map` [3, 3] that does not preserve angles."""
    valid = np.isfinite(np.hstack([scales, xyzw])).all(axis=1) & xyzw.any(axis=1)
    rotations = Rotation.from_quat(np.where(valid[:, None], xyzw, 0.5)).as_matrix()
    factors = linear_map @ (rotations * np.where(valid[:, None], scales, 1)[:, None, :])
    axes, new_scales, _ = np.linalg.svd(factors)
    new_xyzw = Rotation.from_matrix(axes * np.linalg.det(axes)[:, None, None]).as_quat()
    return np.where(valid[:, None], new_scales, np.nan), np.roll(new_xyzw, 1, axis=1)


def _convert_to_srgb(harmonics: np.ndarray) -> np.ndarray:
    """Convert linear `harmonics` [N, K, 3]: degree 0 exactly, and the others to first order."""
    linear = SH0 * harmonics[:, 0] + 0.5
    is_dark = linear <= 0.0031308
    power = 1.055 * linear ** (1 / 2.4)
    converted = harmonics * np.where(is_dark, 12.92, power / (2.4 * linear))[:, None]
    converted[:, 0] = colors_to_harmonics(np.where(is_dark, 12.92 * linear, power - 0.055))
    return converted
