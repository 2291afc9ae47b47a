"""PlayCanvas's SOG, versions 1 to 3: images and a manifest, zipped, unbundled or streamed."""

from __future__ import annotations

import hashlib
import io
import json
import zipfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import IO, Any, BinaryIO

import numpy as np
from PIL import Image

from sago_ros.errors import SceneError
from sago_ros.io import unpacking
from sago_ros.scene.columns import DEGREE_BY_REST_COLUMNS, RawGaussians, logit
from sago_ros.scene.comments import ANTIALIASED_COMMENT
from sago_ros.scene.gaussians import Scene
from sago_ros.utils.progress import show_progress

MANIFEST = "meta.json"
MANIFEST_NAMES = ("lod-meta.json", MANIFEST)
MAX_PALETTE_PIXELS = 1 << 23
ENTRIES_PER_ROW = 64  # in the palette of harmonics
LEVELS = np.arange(256, dtype=np.float32)


class _SceneFiles:
    """The files of one scene, by their names in it."""

    def __init__(self, open_file: Callable[[str], IO[bytes]]) -> None:
        self._open = open_file
        self.digest = hashlib.sha256()

    def read_bytes(self, name: PurePosixPath, max_bytes: int) -> bytes:
        unpacking.check_relative_path(name)
        try:
            with self._open(str(name)) as file:
                content = file.read(max_bytes + 1)
        except (KeyError, FileNotFoundError) as error:
            raise SceneError(f"its file {str(name)!r} is missing") from error
        if len(content) > max_bytes:
            raise SceneError(f"its file {str(name)!r} is larger than its Gaussians can need")
        return content

    def read_manifest(self, name: PurePosixPath) -> dict[str, Any]:
        manifest = json.loads(self.read_bytes(name, unpacking.MAX_JSON_BYTES))
        if not isinstance(manifest, dict) or not {"tree", "means"} & manifest.keys():
            raise SceneError(f"{name} is not the manifest of a SOG")
        return manifest

    def read_image(self, name: PurePosixPath, max_pixels: int) -> np.ndarray:
        content = self.read_bytes(name, 8 * max_pixels)
        self.digest.update(content)
        image = Image.open(io.BytesIO(content), formats=("WEBP", "PNG"))
        if image.width * image.height > max_pixels:
            raise SceneError(f"its image {str(name)!r} is larger than its Gaussians can need")
        return np.asarray(image.convert("RGBA"))


def read_bundle(file: BinaryIO) -> Scene:
    with zipfile.ZipFile(file) as bundle:
        names = sorted(map(PurePosixPath, bundle.namelist()), key=lambda name: len(name.parts))
        manifests = (name for name in names if name.name in MANIFEST_NAMES)
        return _read_scene(_SceneFiles(bundle.open), next(manifests, PurePosixPath(MANIFEST)))


def read_unbundled(file: BinaryIO) -> Scene:
    path = Path(file.name)
    return _read_scene(
        _SceneFiles(lambda name: (path.parent / name).open("rb")), PurePosixPath(path.name)
    )


def _read_scene(files: _SceneFiles, name: PurePosixPath) -> Scene:
    manifest = files.read_manifest(name)
    names = (
        [name.parent / chunk_name for chunk_name in _list_finest_manifests(manifest)]
        if "tree" in manifest
        else [name]
    )
    manifests = [files.read_manifest(chunk_name) for chunk_name in names]
    unpacking.check_size(sum(map(_get_count, manifests)))
    pairs = list(zip(names, manifests, strict=True))
    chunks = [
        _read_chunk(files, chunk_name.parent, meta)
        for chunk_name, meta in show_progress(pairs, "Reading")
    ]
    # A streamed scene's model overrides those of its files.
    model = manifest.get("model", manifests[0].get("model"))
    comments = [ANTIALIASED_COMMENT] if model == "antialiased" else []
    return unpacking.assemble_scene(chunks, files.digest.hexdigest(), comments)


def _list_finest_manifests(manifest: dict[str, Any]) -> list[str]:
    """Return the manifest names of a streamed scene's finest level and of its environment."""
    nodes = [manifest["tree"]]
    references = set()
    for node in nodes:
        nodes += node.get("children", [])
        references |= {
            (int(level), reference["file"]) for level, reference in node.get("lods", {}).items()
        }
    finest = min(references)[0]
    names = [manifest["filenames"][file] for level, file in sorted(references) if level == finest]
    return [*dict.fromkeys(names), *filter(None, [manifest.get("environment")])]


def _get_count(meta: dict[str, Any]) -> int:
    return max(0, int(meta["count"] if "version" in meta else meta["means"]["shape"][0]))


def _read_chunk(
    files: _SceneFiles, directory: PurePosixPath, meta: dict[str, Any]
) -> unpacking.EncodedChunk:
    version = meta.get("version", 1)
    count = _get_count(meta)
    if version not in (1, 2, 3):
        raise SceneError(f"it is a SOG of version {version!r:.20}, and only 1 to 3 can be read")

    groups = [meta.get(group) for group in ("means", "scales", "quats", "sh0", "shN")]
    files.digest.update(json.dumps(groups, sort_keys=True).encode())

    def read_plane(group: str, file_index: int = 0) -> np.ndarray:
        name = directory / meta[group]["files"][file_index]
        pixels = files.read_image(name, 2 * count + (1 << 20)).reshape(-1, 4)
        unpacking.check_row_count(len(pixels), count)
        return pixels

    def dequantize(group: str, codes: np.ndarray) -> np.ndarray:
        if version == 1:
            return unpacking.interpolate(
                meta[group]["mins"], meta[group]["maxs"], codes / LEVELS[-1]
            )
        return np.array(meta[group]["codebook"], np.float32)[codes]

    low = read_plane("means")
    high = read_plane("means", 1)
    scales = read_plane("scales")
    quats = read_plane("quats")
    colors = read_plane("sh0")
    degree = 0
    palette = None
    if meta.get("shN"):
        codes = files.read_image(directory / meta["shN"]["files"][0], MAX_PALETTE_PIXELS)[..., :3]
        entries = codes.shape[1] // ENTRIES_PER_ROW
        labels = read_plane("shN", 1)
        degree = DEGREE_BY_REST_COLUMNS[3 * entries]
        palette = dequantize("shN", codes.reshape(-1, entries, 3))

    def decode_batch(batch: slice) -> RawGaussians:
        fraction = (low[batch, :3] + 256.0 * high[batch, :3]) / 65535
        logs = unpacking.interpolate(meta["means"]["mins"], meta["means"]["maxs"], fraction, "f8")
        if version == 1:
            base, logits = np.hsplit(dequantize("sh0", colors[batch]), [3])
        else:
            opacities = LEVELS / 255 if version == 2 else (LEVELS / 204) ** 2
            base = dequantize("sh0", colors[batch, :3])
            logits = logit(opacities)[colors[batch, 3:]]
        rest = None
        if palette is not None:
            rest = palette[labels[batch, :3] @ [1, 1 << 8, (version == 3) << 16]]
        means = np.sign(logs) * np.expm1(np.abs(logs))
        wxyz = _decode_wxyz(quats[batch], version)
        return RawGaussians(
            means, dequantize("scales", scales[batch, :3]), wxyz, logits[:, 0], base, rest
        )

    return unpacking.EncodedChunk(count, degree, decode_batch)


def _decode_wxyz(codes: np.ndarray, version: int) -> np.ndarray:
    if version < 3:
        components = (2 * unpacking.decode_unorm(codes[:, :3]) - 1) * 0.5**0.5
        return unpacking.decode_smallest_three(components, codes[:, 3] & 3)
    rotation_vectors = (codes[:, :3] - LEVELS[128]) / 127  # the axis times the angle, over pi
    length = np.linalg.norm(rotation_vectors, axis=1, keepdims=True)
    return np.hstack(
        [np.cos(np.pi / 2 * length), rotation_vectors * np.pi / 2 * np.sinc(length / 2)]
    )
