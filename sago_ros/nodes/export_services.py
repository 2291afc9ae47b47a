"""Applying the requests to export and download objects."""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np
from sago_msgs.srv import Download, Export

from sago_ros.assets.model import DEFAULT_DENSITY, MODEL_SUFFIXES
from sago_ros.errors import BusyError, OutputError
from sago_ros.io import WRITERS
from sago_ros.nodes.scene_frame import SceneFrame
from sago_ros.nodes.served_scene import ServedScene

DOWNLOAD_CHUNK_BYTES = 1 << 20
GAUSSIAN_FIELDS = ("rest", "upright", "scene_coordinates", "camera_info", "spz_axes", "trim")
MODEL_FIELDS = ("density", "padding")


def export(served: ServedScene, request: Export.Request, frame: SceneFrame) -> Export.Response:
    path = served.resolve_output_path(request.path)
    suffix = path.suffix.lower()
    if request.model or (suffix in MODEL_SUFFIXES and suffix not in WRITERS):
        _check_unused(request, GAUSSIAN_FIELDS, "does not apply to a model")
        _, *mesh_paths = served.objects.export_model(
            path,
            request.name or None,
            density=request.density or DEFAULT_DENSITY,
            padding=request.padding,
            placement=served.placement if served.is_placed else None,
            overwrite=request.overwrite,
        )
        return Export.Response(path=str(path), mesh_paths=list(map(str, mesh_paths)))

    _check_unused(request, MODEL_FIELDS, "applies only to a model")
    camera = None
    if request.camera_info.width:
        camera = frame.parse_camera(request.camera_info, request.camera_pose, request.rectified)
    served.objects.export(
        path,
        request.name or None,
        rest=request.rest,
        upright=request.upright or None,
        camera=camera,
        placement=None if request.scene_coordinates else served.placement,
        overwrite=request.overwrite,
        spz_axes=request.spz_axes,
        trim=request.trim,
    )
    return Export.Response(path=str(path))


def _check_unused(request: Export.Request, field_names: tuple[str, ...], reason: str) -> None:
    empty = Export.Request()
    for name in field_names:
        if getattr(request, name) != getattr(empty, name):
            raise OutputError(f"`{name}` {reason}.")


class ChunkedDownload:
    """Holds one encoded export in memory, until its last chunk has been read."""

    def __init__(self) -> None:
        self._goal_id: str | None = None
        self._content = np.empty(0, np.uint8)

    def read_chunk(self, served: ServedScene, request: Download.Request) -> np.ndarray:
        if request.offset == 0:
            self._content = (_encode_model if request.model else _encode_gaussians)(served, request)
            self._goal_id = request.context.goal_id
        if request.context.goal_id != self._goal_id:
            raise BusyError("Another download has replaced this one: try again.")
        chunk = self._content[request.offset : request.offset + DOWNLOAD_CHUNK_BYTES]
        if not len(chunk):
            self._goal_id = None
            self._content = np.empty(0, np.uint8)
        return chunk


def _encode_model(served: ServedScene, request: Download.Request) -> np.ndarray:
    archive = served.objects.encode_model(
        request.key or None,
        request.suffix,
        scale=request.scale,
        placement=served.placement if served.is_placed else None,
    )
    return np.frombuffer(archive, np.uint8)


def _encode_gaussians(served: ServedScene, request: Download.Request) -> np.ndarray:
    suffix = request.suffix
    if suffix not in WRITERS:
        raise OutputError(f"`suffix` must be one of {', '.join(WRITERS)}, not {suffix!r:.40}.")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"download{suffix}")
        source = served.recall(request.key) if request.key else None
        served.objects.export(path, source, placement=served.placement, trim=request.trim)
        return np.fromfile(path, np.uint8)
