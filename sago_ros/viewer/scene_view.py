"""The page's 3D view: splats, the objects' frames, the selection, the drones and the gizmo.

The page's coordinates are the scene's, centered, z-up and at a scale that suits float16.
"""

from __future__ import annotations

import time
import uuid
import zlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import viser
from scipy.spatial.transform import Rotation

from sago_ros.geometry.camera import Camera, make_pose
from sago_ros.geometry.similarity import Similarity
from sago_ros.interfaces import GaussianSelection
from sago_ros.objects.overview import get_object_color
from sago_ros.planning.overview import find_overview_camera
from sago_ros.render import GaussianSubset
from sago_ros.scene import Scene
from sago_ros.scene.gaussians import get_max_scale
from sago_ros.sheet import DRONE_COLORS, MASK_COLOR
from sago_ros.utils.indices import setdiff, union
from sago_ros.viewer.backend import SceneSnapshot, ViewerResult
from sago_ros.viewer.found import FoundObject
from sago_ros.viewer.framing import find_framing_view
from sago_ros.viewer.session import BACKGROUND

# Gaussians
MAX_SHOWN_COUNT = 1_000_000
MAX_HIGHLIGHTED_COUNT = 40_000
SAMPLE_COUNT = 100_000
# of a Gaussian on the page, whose covariances are float16
MEDIAN_SCALE = 0.05
MAX_SCALE = 140
# of the camera of prompts, in pixels and degrees
IMAGE_HEIGHT = 900
VERTICAL_FOV = 50
LINE_STYLE = {"thickness": 2, "thickness_units": "screen"}
MIN_TINT_BRIGHTNESS = 0.4  # of a found object's color on a black Gaussian, from 0 to 1
# [3, 2, 3]: the ends of the axes of an object's frame, in the object's radii, and their colors
AXIS_SEGMENTS = np.stack([np.zeros((3, 3)), 1.4 * np.eye(3)], axis=1)
AXIS_COLORS = np.array([[(255, 35, 35)] * 2, [(50, 190, 20)] * 2, [(45, 80, 255)] * 2], np.uint8)
ANIMATION_DURATION_S = 0.6
ANIMATION_STEP_COUNT = 18


@dataclass(frozen=True)
class _Group:
    """The splats of an object or of the background, and their bounding sphere on the page."""

    checksum: int
    handle: Any
    center: np.ndarray
    radius: float


class SceneView:
    def __init__(
        self,
        server: viser.ViserServer,
        snapshot: SceneSnapshot,
        on_drag_end: Callable[[str, str, dict[str, Any]], None],
    ) -> None:
        """`on_drag_end` takes "move" or "rotate", the object's name and that edit's arguments."""
        self._server = server
        self._on_drag_end = on_drag_end
        self._groups: dict[str, _Group] = {}
        self._highlight_handles: list[Any] = []
        self._frames: dict[str, viser.LineSegmentsHandle] = {}
        self._found: Sequence[FoundObject] = ()
        self._snapshot: SceneSnapshot | None = None
        self._selection: ViewerResult | None = None
        self._gizmo: Any = None
        self._gizmo_group: _Group | None = None
        self._to_page = Similarity()
        self._fitted_scene_id: object = None
        self._fit_scene(snapshot)

    def get_camera(self, client: viser.ClientHandle) -> Camera:
        """Return a browser's camera in the scene's coordinates, at any size and pixel ratio."""
        view = client.camera
        width = max(1, round(IMAGE_HEIGHT * view.aspect))
        height = IMAGE_HEIGHT
        focal = height / 2 / np.tan(view.fov / 2)
        pose = make_pose(_to_rotation(view.wxyz).as_matrix(), view.position)
        camera = Camera(width, height, focal, focal, width / 2, height / 2, pose)
        return self._to_page.inverted().transform_camera(camera)

    def get_radius(self, name: str) -> float:
        """Return an object's radius in the scene's unit, or 0 if it is not shown."""
        return self._groups[name].radius / self._to_page.scale if name in self._groups else 0.0

    def show(
        self,
        snapshot: SceneSnapshot,
        hidden_names: Collection[str],
        selection: ViewerResult | None,
        found: Sequence[FoundObject] = (),
    ) -> None:
        """Send only what has changed since the last call."""
        is_changed = not (self._snapshot and snapshot.is_equivalent(self._snapshot))
        if is_changed and snapshot.scene_id != self._fitted_scene_id:
            self._fit_scene(snapshot)
        if is_changed or found is not self._found:
            self._show_groups(snapshot, found)
        if is_changed or selection is not self._selection:
            self._show_highlight(snapshot, selection)
        self._snapshot = snapshot
        self._selection = selection
        self._found = found
        for name, group in self._groups.items():
            group.handle.visible = name not in hidden_names
        self._show_frames(snapshot)

    def animate_camera_to(
        self, client: viser.ClientHandle, snapshot: SceneSnapshot, selection: GaussianSelection
    ) -> None:
        """Move a browser's camera to a view of `selection`. It returns when that is reached."""
        view = client.camera
        start = np.array([view.position, view.look_at])
        eye = self.get_camera(client).position
        end = self._to_page.transform_points(
            np.array(find_framing_view(snapshot.renderer, selection, eye))
        )
        for fraction in np.sin(np.linspace(0, np.pi / 2, ANIMATION_STEP_COUNT)) ** 2:
            position, look_at = start + fraction * (end - start)
            with client.atomic():
                view.position = position
                view.look_at = look_at
            time.sleep(ANIMATION_DURATION_S / ANIMATION_STEP_COUNT)

    def show_gizmo(self, name: str) -> None:
        """Attach the gizmo to an object, or remove it for an empty `name`."""
        group = self._groups.get(name) if name else None
        if group is self._gizmo_group:
            return
        if self._gizmo:
            self._gizmo.remove()
        self._gizmo = None
        self._gizmo_group = group
        if group is None:
            return

        async def on_update(event: Any) -> None:
            self._drag_group(name, group, event)

        self._gizmo = self._server.scene.add_transform_controls(
            "/gizmo",
            2.4 * group.radius,
            position=group.center,
            translation_limits=((-1e9, 1e9),) * 3,
        )
        self._gizmo.on_update(on_update)

    def _drag_group(self, name: str, group: _Group, event: Any) -> None:
        # viser assigns to these arrays in place.
        position = event.target.position.copy()
        wxyz = event.target.wxyz.copy()
        if event.phase != "end":
            group.handle.position = position
            group.handle.wxyz = wxyz
            return
        # The edit replaces the group. If it is refused, the object is shown where it still is.
        for handle in (group.handle, event.target):
            handle.position = group.center
            handle.wxyz = (1, 0, 0, 0)
        to_scene = self._to_page.inverted()
        offset = position - group.center
        rotation = to_scene.rotate_directions(_to_rotation(wxyz).as_rotvec(degrees=True))
        if degrees := float(np.linalg.norm(rotation).round(3)):
            self._on_drag_end("rotate", name, {"degrees": degrees, "axis": rotation})
        elif np.linalg.norm(offset) > 1e-4 * group.radius:
            self._on_drag_end(
                "move", name, {"offset": to_scene.rotate_directions(offset) * to_scene.scale}
            )

    def _fit_scene(self, snapshot: SceneSnapshot) -> None:
        """Choose the page's coordinates and camera, unless the scene has no Gaussian."""
        sample = snapshot.renderer.gather(_subsample(np.arange(snapshot.size), SAMPLE_COUNT))
        if not len(sample):
            return
        harmonics = np.zeros((len(sample), 1, 3))
        scene = Scene.from_arrays(
            sample.means, sample.scales, sample.wxyz, sample.opacities, harmonics
        )
        scale = MEDIAN_SCALE / max(
            float(np.median(get_max_scale(sample.scales))), 1e-5 * scene.extent
        )
        rotation = Rotation.align_vectors([(0, 0, 1)], [snapshot.up])[0].as_matrix()
        self._to_page = Similarity.from_parts(rotation, -scale * rotation @ scene.center, scale)
        self._fitted_scene_id = snapshot.scene_id
        self._remove_groups(list(self._groups))

        camera = find_overview_camera(
            scene, snapshot.renderer, fov=1.5 * VERTICAL_FOV, up=snapshot.up
        )
        eye = camera.position
        forward = camera.rotation[:, 2]
        # Inside a room, the scene's center can be behind the camera.
        pivot_depth = max((scene.center - eye) @ forward, 0.5 * scene.extent)
        clients = self._server.get_clients().values()
        for view in (self._server.initial_camera, *(client.camera for client in clients)):
            view.position = self._to_page.transform_points(eye)
            view.look_at = self._to_page.transform_points(eye + pivot_depth * forward)
            view.fov = np.radians(VERTICAL_FOV)
            view.near = 0.005 * scale * scene.extent
            view.far = 1000 * scale * scene.extent

    def _show_frames(self, snapshot: SceneSnapshot) -> None:
        """Draw the axes of each visible object's pose."""
        groups = self._groups
        names = {name for name in snapshot.poses if name in groups and groups[name].handle.visible}
        for name in self._frames.keys() - names:
            self._frames.pop(name).remove()
        for name in names:
            if name not in self._frames:
                self._frames[name] = self._server.scene.add_line_segments(
                    f"/poses/{uuid.uuid4().hex}", AXIS_SEGMENTS, AXIS_COLORS, **LINE_STYLE
                )
            pose = self._to_page.transform_pose(snapshot.poses[name])
            frame = self._frames[name]
            frame.scale = groups[name].radius
            frame.position = pose[:3, 3]
            frame.wxyz = _to_wxyz(pose)

    def _show_groups(self, snapshot: SceneSnapshot, found: Sequence[FoundObject]) -> None:
        labels = np.zeros(snapshot.size, np.int32)  # 0, or 1 + an index into `found`
        for label, each in enumerate(found, 1):
            indices = each.gaussians.indices
            labels[indices[indices < snapshot.size]] = label
        groups = {name: selection.indices for name, selection in snapshot.objects.items()}
        owned = union(np.empty(0, int), *groups.values())
        groups[BACKGROUND] = setdiff(np.arange(snapshot.size), owned)
        self._remove_groups(self._groups.keys() - groups.keys())
        for name, indices in groups.items():
            shown = _subsample(indices, max(1000, len(indices) * MAX_SHOWN_COUNT // snapshot.size))
            if len(gaussians := snapshot.renderer.gather(shown)):
                colors = _tint_colors(gaussians.colors, labels[gaussians.indices])
                self._show_group(name, replace(gaussians, colors=colors), len(indices) / len(shown))
            else:
                self._remove_groups([name])

    def _show_group(self, name: str, gaussians: GaussianSubset, subsampling: float) -> None:
        checksum = 0
        for column in (gaussians.means, gaussians.quaternions, gaussians.colors):
            checksum = zlib.crc32(column.tobytes(), checksum)
        if name in self._groups and self._groups[name].checksum == checksum:
            return
        points, center, radius = self._center_on_page(gaussians)
        # Fewer Gaussians have to be larger, or the surfaces would have holes.
        scales = gaussians.scales * self._to_page.scale * min(2, subsampling**0.5)
        rotations = self._to_page.rotation @ _to_rotation(gaussians.wxyz).as_matrix()
        axes = (rotations * scales.clip(max=MAX_SCALE)[:, None]).astype(np.float32)
        handle = self._server.scene.add_gaussian_splats(
            f"/gaussians/{uuid.uuid4().hex}",
            points,
            axes @ axes.transpose(0, 2, 1),
            gaussians.colors,
            gaussians.opacities[:, None],
            position=center,
        )
        self._remove_groups([name])
        self._groups[name] = _Group(checksum, handle, center, radius)

    def _remove_groups(self, names: Collection[str]) -> None:
        for name in self._groups.keys() & names:
            self._groups.pop(name).handle.remove()

    def _show_highlight(self, snapshot: SceneSnapshot, selection: ViewerResult | None) -> None:
        while self._highlight_handles:
            self._highlight_handles.pop().remove()
        if selection is None:
            return
        indices = _subsample(selection.gaussians.indices, MAX_HIGHLIGHTED_COUNT)
        if not len(gaussians := snapshot.renderer.gather(indices)):
            return
        points, center, radius = self._center_on_page(gaussians)
        self._highlight_handles.append(
            self._server.scene.add_point_cloud(
                "/selection",
                1.02 * points,
                MASK_COLOR,
                point_size=3 * radius / np.sqrt(len(points)),
                point_shape="circle",
                position=center,
            )
        )
        up = self._to_page.rotate_directions(selection.gaussians.up)
        yaws = Rotation.from_rotvec(np.outer(np.linspace(0, 2 * np.pi, 65), up))
        for color, poses in zip(DRONE_COLORS, selection.drone_poses, strict=False):
            for pose in map(self._to_page.transform_pose, poses):
                self._show_drone(pose, center + yaws.apply(pose[:3, 3] - center), color, radius)

    def _show_drone(
        self, pose: np.ndarray, orbit: np.ndarray, color: tuple[int, ...], radius: float
    ) -> None:
        scene = self._server.scene
        name = f"/drones/{len(self._highlight_handles)}"
        frustum = scene.add_camera_frustum(
            f"{name}/view",
            np.radians(30),
            1,
            wxyz=_to_wxyz(pose),
            position=pose[:3, 3],
            scale=0.4 * radius,
            color=color,
            **LINE_STYLE,
        )
        segments = np.stack([orbit[:-1], orbit[1:]], 1)
        lines = scene.add_line_segments(f"{name}/orbit", segments, color, **LINE_STYLE)
        self._highlight_handles += [frustum, lines]

    def _center_on_page(self, gaussians: GaussianSubset) -> tuple[np.ndarray, np.ndarray, float]:
        """Return the means relative to their center, that center and their radius, on the page."""
        center, radius = gaussians.compute_bounding_sphere()
        center = self._to_page.transform_points(center)
        return (
            self._to_page.transform_points(gaussians.means) - center,
            center,
            radius * self._to_page.scale,
        )


def _to_rotation(wxyz: np.ndarray) -> Rotation:
    return Rotation.from_quat(np.roll(wxyz, -1, axis=-1))


def _to_wxyz(pose: np.ndarray) -> np.ndarray:
    return np.roll(Rotation.from_matrix(pose[:3, :3]).as_quat(), 1)


def _tint_colors(colors: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Give `colors` [N, 3] the hues of the objects `labels` [N], where these are not 0."""
    offsets = np.flatnonzero(labels)
    if not len(offsets):
        return colors
    palette = np.array([get_object_color(index) for index in range(labels.max())])
    tinted = colors.copy()
    brightness = np.interp(colors[offsets].max(axis=1), (0, 255), (MIN_TINT_BRIGHTNESS, 1))
    tinted[offsets] = palette[labels[offsets] - 1] * brightness[:, None]
    return tinted


def _subsample(indices: np.ndarray, max_count: int) -> np.ndarray:
    """Choose by a hash of each index, so that the same ones stay whatever else changes."""
    if len(indices) <= max_count:
        return indices
    return indices[indices * 0.6180339887498949 % 1 < max_count / len(indices)]
