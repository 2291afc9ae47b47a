"""The `.sago` format: a zip archive of the manifest `objects.json`, index arrays and fills.

Each array, `rows/N`, holds the differences of consecutive indices as little-endian int32, and the
manifest refers to it by N. Each fill, `fills/N`, holds the rows of a 3DGS PLY with float64
coordinates, and the manifest's "fills" lists their harmonics' degrees. A state refers to entries of
the manifest's "objects" and "placements" by their indices, so that states share them. The keys
"rows", "anchors", "deed" and "now" hold `indices`, `prompted_indices`, `description` and
`current_index`. `migrations.py` describes the earlier versions.
"""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from sago_ros.errors import ObjectError, summarize_error
from sago_ros.geometry.camera import check_rigid
from sago_ros.interfaces import Addition, Selection
from sago_ros.io.unpacking import MAX_GAUSSIANS
from sago_ros.objects.history import History
from sago_ros.objects.migrations import JsonObject, add_poses, upgrade_manifest
from sago_ros.objects.state import Attachment, Placement, SceneObject, State, normalize_name
from sago_ros.scene import Scene, columns

FORMAT = "sago objects"
VERSION = 3
FIRST_VERSION_WITH_POSES = 3
MANIFEST_NAME = "objects.json"
SUFFIX = ".sago"
MAX_UNCOMPRESSED_BYTES = 4 << 30


def get_sidecar_path(scene_file: Path) -> Path:
    return scene_file.with_name(scene_file.name + SUFFIX)


def read_content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ObjectError(f"Cannot read {path}: {error.strerror}.") from error


def is_file_of_scene(path: Path, scene: Scene) -> bool:
    try:
        _decode_file(read_content(path), scene, path, needs_poses=False)
    except ObjectError:
        return False
    return True


def encode_history(history: History, scene: Scene) -> bytes:
    encoder = _HistoryEncoder()
    manifest = encoder.encode_history(history) | {
        "format": FORMAT,
        "version": VERSION,
        "scene": _identify_scene(scene),
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(MANIFEST_NAME, json.dumps(manifest))
        for number, indices in enumerate(encoder.arrays.values):
            archive.writestr(f"rows/{number}", np.diff(indices, prepend=0).astype("<i4").tobytes())
        for number, fill in enumerate(history.fills):  # floats compress slowly and by little
            rows = fill.table.astype(_get_fill_dtype(fill.sh_degree))
            archive.writestr(f"fills/{number}", rows.tobytes(), zipfile.ZIP_STORED)
    return buffer.getvalue()


def decode_history(content: bytes, scene: Scene, path: Path) -> History:
    """Raise `ObjectError`, which names `path`, unless `content` is a history of `scene`."""
    return _decode_file(content, scene, path, needs_poses=True)


def encode_result(result: Selection, scene: Scene, edited_size: int) -> bytes:
    """Encode `result` as a history with one object, in a scene of `edited_size` Gaussians."""
    result_object = SceneObject(
        name="result",
        indices=result.indices,
        prompted_indices=result.prompted_indices,
        up=result.up,
        confidence=result.confidence,
        additions=result.additions,
    )
    history = History(
        states=(State({result_object.name: result_object}),),
        sources=np.zeros(edited_size - len(scene), int),
        revision=1,
        object_revisions={result_object.name: 1},
    )
    return encode_history(history, scene)


def decode_result(content: bytes, scene: Scene, path: Path) -> Selection:
    objects = _decode_file(content, scene, path, needs_poses=False).states[0].objects
    if len(objects) != 1:
        raise ObjectError(f"{path} does not hold a result.")
    return next(iter(objects.values()))


def _decode_file(content: bytes, scene: Scene, path: Path, needs_poses: bool) -> History:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_UNCOMPRESSED_BYTES:
                raise ObjectError(
                    f"{path} decompresses to more than {MAX_UNCOMPRESSED_BYTES >> 30} GiB."
                )
            manifest = json.loads(archive.read(MANIFEST_NAME))
            if manifest["format"] != FORMAT or manifest["version"] not in range(1, VERSION + 1):
                raise ObjectError(f"{path} was written by a later release: upgrade to open it.")
            if manifest["scene"] != _identify_scene(scene):
                raise ObjectError(
                    f"{path} holds the objects of another scene, or of this one before it "
                    "changed or with other SPZ axes: move the file to start with no objects."
                )
            history = _HistoryDecoder(archive, upgrade_manifest(manifest), scene).decode_history()
        if needs_poses and manifest["version"] < FIRST_VERSION_WITH_POSES:
            return add_poses(history, scene)
        return history
    except ObjectError:
        raise
    except Exception as error:  # a damaged file can raise any type of error
        raise ObjectError(
            f"{path} is damaged, or holds no objects ({summarize_error(error)})."
        ) from error


def _identify_scene(scene: Scene) -> JsonObject:
    return {"gaussians": len(scene), "sha256": scene.digest}


def _get_fill_dtype(degree: int) -> np.dtype:
    return columns.make_empty_table(0, degree, "<f8").dtype


class _Table[T]:
    """Numbers distinct values by their identity, in the order in which they are added."""

    def __init__(self) -> None:
        self.values: list[T] = []
        self._numbers_by_id: dict[int, int] = {}

    def add_value(self, value: T) -> int:
        if id(value) not in self._numbers_by_id:
            self._numbers_by_id[id(value)] = len(self.values)
            self.values.append(value)
        return self._numbers_by_id[id(value)]

    def add_values(self, values: Iterable[T]) -> list[int]:
        return list(map(self.add_value, values))


class _HistoryEncoder:
    """Encodes a history as JSON, and collects each distinct index array once."""

    def __init__(self) -> None:
        self.arrays: _Table[np.ndarray] = _Table()

    def encode_history(self, history: History) -> JsonObject:
        objects: _Table[SceneObject] = _Table()
        placements: _Table[Placement] = _Table()
        states = [
            {
                "deed": state.description,
                "objects": objects.add_values(state.objects.values()),
                "placements": placements.add_values(state.placements),
                "removed": self.arrays.add_values(state.removed),
            }
            for state in history.states
        ]
        return {
            "sources": self.arrays.add_value(history.sources),
            "fills": [fill.sh_degree for fill in history.fills],
            "now": history.current_index,
            "revision": history.revision,
            "object_revisions": [
                history.object_revisions[name] for name in history.current_state.objects
            ],
            "states": states,
            "objects": list(map(self._encode_object, objects.values)),
            "placements": [
                {"rows": self.arrays.add_value(each.indices), "matrix": each.similarity.tolist()}
                for each in placements.values
            ],
        }

    def _encode_object(self, scene_object: SceneObject) -> JsonObject:
        attachment = scene_object.attachment
        return {
            "name": scene_object.name,
            "rows": self.arrays.add_value(scene_object.indices),
            "anchors": self.arrays.add_value(scene_object.prompted_indices),
            "up": scene_object.up.tolist(),
            "confidence": scene_object.confidence,
            "additions": [
                [
                    self.arrays.add_value(addition.indices),
                    self.arrays.add_value(addition.clicked_indices),
                    addition.previous_confidence,
                ]
                for addition in scene_object.additions
            ],
            "pose": scene_object.pose.tolist(),
            "scale": scene_object.scale,
            "support": None if scene_object.support is None else scene_object.support.tolist(),
            "attachment": attachment
            and {"frame": attachment.frame, "pose": attachment.pose.tolist()},
            "has_unfilled_hole": scene_object.has_unfilled_hole,
        }


class _HistoryDecoder:
    """Decodes a manifest of the current version. States share values in memory as on disk."""

    def __init__(self, archive: zipfile.ZipFile, manifest: JsonObject, scene: Scene) -> None:
        self._archive = archive
        self._manifest = manifest
        self._arrays: dict[int, np.ndarray] = {}
        self._fills = tuple(
            self._read_fill(number, degree, scene.sh_degree)
            for number, degree in enumerate(manifest["fills"])
        )
        source_count = len(scene) + sum(map(len, self._fills))
        self._sources = self._read_array(manifest["sources"], source_count)
        self._edited_size = min(MAX_GAUSSIANS, len(scene) + len(self._sources))

    def decode_history(self) -> History:
        manifest = self._manifest
        objects = list(map(self._decode_object, manifest["objects"]))
        placements = list(map(self._decode_placement, manifest["placements"]))
        states = tuple(
            State(
                objects={objects[number].name: objects[number] for number in entry["objects"]},
                placements=tuple(placements[number] for number in entry["placements"]),
                removed=tuple(each for each in map(self._get_array, entry["removed"]) if len(each)),
                description=str(entry["deed"]),
            )
            for entry in manifest["states"]
        )
        current_index = range(len(states))[manifest["now"]]  # raises if out of range
        object_revisions = map(int, manifest["object_revisions"])
        return History(
            states=states,
            current_index=current_index,
            sources=self._sources,
            fills=self._fills,
            revision=int(manifest["revision"]),
            object_revisions=dict(
                zip(states[current_index].objects, object_revisions, strict=True)
            ),
        )

    def _decode_placement(self, entry: JsonObject) -> Placement:
        indices = self._get_array(entry["rows"])
        if not len(indices):
            raise ValueError("a placement is empty")
        return Placement(indices, _decode_floats(entry["matrix"], (4, 4)))

    def _decode_object(self, entry: JsonObject) -> SceneObject:
        attachment = entry["attachment"]
        return SceneObject(
            name=normalize_name(entry["name"]),
            indices=self._get_array(entry["rows"]),
            prompted_indices=self._get_array(entry["anchors"]),
            up=_decode_floats(entry["up"], (3,)),
            confidence=float(_decode_floats(entry["confidence"])),
            additions=tuple(
                Addition(
                    indices=self._get_array(added),
                    clicked_indices=self._get_array(clicked),
                    previous_confidence=float(_decode_floats(confidence)),
                )
                for added, clicked, confidence in entry["additions"]
            ),
            pose=_decode_pose(entry["pose"]),
            scale=float(_decode_floats(entry["scale"])),
            support=None if entry["support"] is None else _decode_floats(entry["support"], (4,)),
            attachment=None
            if attachment is None
            else Attachment(normalize_name(attachment["frame"]), _decode_pose(attachment["pose"])),
            has_unfilled_hole=bool(entry["has_unfilled_hole"]),
        )

    def _get_array(self, number: int) -> np.ndarray:
        if number not in self._arrays:
            self._arrays[number] = self._read_array(number, self._edited_size)
        return self._arrays[number]

    def _read_array(self, number: int, scene_size: int) -> np.ndarray:
        differences = np.frombuffer(self._archive.read(f"rows/{number}"), "<i4")
        indices = differences.cumsum(dtype=np.int64)
        if len(indices) and not 0 <= indices.min() <= indices.max() < scene_size:
            raise ValueError("an index is outside the scene")
        return indices

    def _read_fill(self, number: int, degree: int, max_degree: int) -> Scene:
        if degree not in (0, max_degree):
            raise ValueError("a fill has neither degree 0 nor that of the scene")
        return Scene(np.frombuffer(self._archive.read(f"fills/{number}"), _get_fill_dtype(degree)))


def _decode_floats(values: ArrayLike, shape: tuple[int, ...] = ()) -> np.ndarray:
    return np.asarray_chkfinite(values, float).reshape(shape)


def _decode_pose(values: ArrayLike) -> np.ndarray:
    pose = _decode_floats(values, (4, 4))
    check_rigid(pose, "a pose")
    return pose
