"""The methods of `Objects` that compute meshes and export simulator models."""

from __future__ import annotations

import io
import zipfile
from pathlib import Path

import numpy as np

from sago_ros.assets.body import MAX_PARTS, MAX_TRIANGLES, Body
from sago_ros.assets.mesh import Mesh
from sago_ros.assets.model import DEFAULT_DENSITY, Environment, build_model_files, write_model
from sago_ros.geometry.camera import make_pose, orthonormalize
from sago_ros.geometry.similarity import Similarity
from sago_ros.objects.collection import ObjectCollection
from sago_ros.objects.history_file import PathLike, resolve_output_path
from sago_ros.objects.state import SceneObject
from sago_ros.scene import Scene


class ModelMixin(ObjectCollection):
    def __init__(self, scene: Scene, device: str = "auto") -> None:
        super().__init__(scene, device)
        self._bodies: dict[SceneObject, Body] = {}

    def compute_mesh(self, name: str, max_triangles: int = MAX_TRIANGLES) -> Mesh:
        """Fuse rendered depth into a closed, colored mesh, with a flat base where the object stood.

        Args:
            name: The object.
            max_triangles: The upper limit of the mesh's triangle count.

        Returns:
            The mesh, at the object's pose in the scene's coordinates.

        Raises:
            ObjectError: There is no such object, or its Gaussians render no surface.
            SettingsError: `max_triangles` is invalid, or the extra `assets` is not installed.
        """
        return self.create_body(name).compute_mesh(max_triangles)

    def compute_convex_parts(
        self, name: str, padding: float = 0.0, max_parts: int = MAX_PARTS
    ) -> list[Mesh]:
        """Decompose an object into convex parts that enclose its surface, for collision checks.

        Args:
            name: The object.
            padding: The distance by which each part is enlarged, in the scene's unit.
            max_parts: The upper limit of the number of parts.

        Returns:
            The parts, at the object's pose in the scene's coordinates.

        Raises:
            ObjectError, SettingsError: As in `compute_mesh`.
        """
        return self.create_body(name).compute_convex_parts(padding, max_parts)

    def export_model(
        self,
        path: PathLike,
        name: str | None = None,
        scale: float = 1.0,
        *,
        density: float = DEFAULT_DENSITY,
        padding: float = 0.0,
        placement: Similarity | None = None,
        overwrite: bool = False,
    ) -> list[Path]:
        """Write a mesh or a simulator's model, z-up and in meters, with its mesh files beside it.

        Args:
            path: Its suffix selects the format: .obj, .stl or .glb for a mesh, .xml for MJCF,
                .urdf or .sdf.
            name: The object, whose model has its origin under it on the plane that it stood on.
                The default is all objects at their poses, with the rest of the scene as static
                collision geometry.
            scale: Meters for each scene unit.
            density: In kilograms per cubic meter, for the mass and the inertia.
            padding: The distance by which the collision parts are enlarged, in meters.
            placement: The transform of a placed scene into its z-up frame in meters. It
                supersedes `scale`.
            overwrite: Whether to replace existing files.

        Returns:
            The absolute paths of the files, with `path` first.

        Raises:
            OutputError: The suffix is unknown, or a file exists, is the scene itself or cannot be
                written.
            ObjectError: As in `compute_mesh`.
            SettingsError: A number is invalid, or the extra `assets` is not installed.
        """
        return write_model(
            resolve_output_path(path, self.original),
            self.create_model_source(name, placement),
            scale=placement.scale if placement else scale,
            density=density,
            padding=padding,
            overwrite=overwrite,
        )

    def encode_model(
        self,
        name: str | None,
        suffix: str,
        scale: float = 1.0,
        placement: Similarity | None = None,
    ) -> bytes:
        """Return a ZIP archive of the files of `export_model`, for the path `model<suffix>`."""
        source = self.create_model_source(name, placement)
        files = build_model_files(f"model{suffix}", source, placement.scale if placement else scale)
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for file_name, content in files.items():
                archive.writestr(file_name, content)
        return buffer.getvalue()

    def create_body(self, name: str) -> Body:
        """Return a copy of the object `name` for meshing, which later edits do not affect.

        It is reused, with its fused surface, until the object changes.

        Raises:
            ObjectError: There is no such object.
        """
        target = self[name]
        self._bodies = {
            each: self._bodies[each]
            for each in self._state.objects.values()
            if each in self._bodies
        }
        if target not in self._bodies:
            self._bodies[target] = Body(
                name=target.name,
                gaussians=self.get_gaussians(name),
                up=target.up,
                support=target.support,
                pose=_compute_model_pose(target),
            )
        return self._bodies[target]

    def create_model_source(
        self, name: str | None, placement: Similarity | None = None
    ) -> Body | Environment:
        """Return what `export_model` writes for these arguments, unaffected by later edits.

        Raises:
            ObjectError: There is no such object.
        """
        if name is not None:
            return self.create_body(name)
        is_static = np.ones(self._edited.size, bool)
        is_static[self._list_owned_indices()] = False
        is_static[self.scene.invalid_indices] = False
        return Environment(
            bodies=[self.create_body(each) for each in self],
            scene=self.scene,
            static_indices=np.flatnonzero(is_static),
            up=self._get_scene_up(),
            placement=placement,
        )


def _compute_model_pose(target: SceneObject) -> np.ndarray | None:
    """Return the object's pose [4, 4], lowered and tilted onto its support if it has one."""
    if target.support is None:
        return None
    z_axis = target.support[:3]
    x_axis = orthonormalize(z_axis, target.pose[:3, 0])
    origin = target.pose[:3, 3] - (target.support @ target.pose[:, 3]) * z_axis
    return make_pose(np.column_stack([x_axis, np.cross(z_axis, x_axis), z_axis]), origin)
