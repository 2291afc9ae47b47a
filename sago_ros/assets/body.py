"""An object as a rigid body: its colored mesh and its convex parts."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from numbers import Integral, Real
from typing import TYPE_CHECKING

import numpy as np

from sago_ros.assets.bounds import fit_shape
from sago_ros.assets.coloring import compute_vertex_colors
from sago_ros.assets.mesh import Mesh
from sago_ros.errors import ObjectError, SettingsError, summarize_error
from sago_ros.geometry.shape import Shape
from sago_ros.geometry.similarity import Similarity
from sago_ros.scene import Scene

if TYPE_CHECKING:
    from manifold3d import Manifold

    from sago_ros.assets.solid import Solid

MAX_TRIANGLES = 10_000
MAX_PARTS = 32
TRIANGLE_COUNT_RANGE = 200, 200_000  # of `max_triangles`
PART_COUNT_RANGE = 1, 256  # of `max_parts`
MAX_PADDING = 100  # in the object's longest side
EXTRA_MODULES = ("manifold3d", "skimage.measure", "trimesh")


@dataclass(frozen=True, eq=False)
class Body:
    """One object, independent of its scene. Its surface is fused on first use and cached.

    Attributes:
        name: The object's name.
        gaussians: Its Gaussians, in their current pose.
        up: [3] unit vector.
        support: [4] the plane of its base, as in `Shape.support`, or None if it was hanging.
        pose: [4, 4] transform from its model's frame to the scene, whose scale is ignored. The
            default is `Shape.base_pose`.
    """

    name: str
    gaussians: Scene
    up: np.ndarray
    support: np.ndarray | None
    pose: np.ndarray | None = None

    @cached_property
    def shape(self) -> Shape:
        return fit_shape(self.gaussians, self._valid_indices, self.up, self.support)

    @property
    def model_to_scene(self) -> Similarity:
        """The rigid transform from the model's frame, in the scene's unit."""
        pose = Similarity(self.shape.base_pose if self.pose is None else self.pose)
        return Similarity.from_parts(pose.rotation, pose.translation)

    def compute_mesh(self, max_triangles: int = MAX_TRIANGLES) -> Mesh:
        """Return the closed, colored surface in the scene's coordinates.

        Raises:
            SettingsError: `max_triangles` is out of range, or the `assets` extra is missing.
            ObjectError: The Gaussians are too transparent to have a surface.
        """
        _check_count(max_triangles, "max_triangles", *TRIANGLE_COUNT_RANGE)
        check_assets_extra()
        from sago_ros.assets.solid import separate_vertices, to_mesh

        is_default = max_triangles == MAX_TRIANGLES
        surface = self._surface if is_default else self._solid.simplify(max_triangles)
        mesh = separate_vertices(to_mesh(surface)).transformed(self._solid.to_scene)
        colors = compute_vertex_colors(mesh, self.gaussians, self.shape.base_pose)
        return replace(mesh, colors=colors)

    def compute_convex_parts(
        self, padding: float = 0.0, max_parts: int = MAX_PARTS, pad_base: bool = True
    ) -> list[Mesh]:
        """Return convex meshes whose union encloses the default mesh, in the scene's coordinates.

        Args:
            padding: The minimum distance from the mesh to the union's surface.
            max_parts: The maximum number of meshes.
            pad_base: Whether the padding also extends below the support.

        Raises:
            SettingsError: An argument is out of range, or the `assets` extra is missing.
            ObjectError: The Gaussians are too transparent to have a surface.
        """
        check_number(padding, "padding", 0, MAX_PADDING * self.shape.box_size.max())
        _check_count(max_parts, "max_parts", *PART_COUNT_RANGE)
        check_assets_extra()
        from sago_ros.assets.decomposition import decompose_manifold, enclose_points

        to_scene = self._solid.to_scene
        min_height = -np.inf if (pad_base and padding) or self.support is None else 0.0
        return [
            enclose_points(points, padding / to_scene.scale, min_height).transformed(to_scene)
            for points in decompose_manifold(self._surface, max_parts)
        ]

    @cached_property
    def _valid_indices(self) -> np.ndarray:
        indices = np.flatnonzero(self.gaussians.valid)
        if not len(indices):
            raise ObjectError(f"{self.name!r} has no valid Gaussian.")
        return indices

    @cached_property
    def _solid(self) -> Solid:
        from sago_ros.assets.solid import Solid

        solid = Solid.from_gaussians(self.gaussians, self._valid_indices, self.shape)
        if solid.manifold.is_empty():
            raise ObjectError(f"{self.name!r} has no surface: its Gaussians are too transparent.")
        return solid

    @cached_property
    def _surface(self) -> Manifold:
        return self._solid.simplify(MAX_TRIANGLES)


def check_assets_extra() -> None:
    """Raise `SettingsError` unless the libraries of the `assets` extra can be imported."""
    try:
        for module in EXTRA_MODULES:
            import_module(module)
    except ImportError as error:
        raise SettingsError(
            f"Meshes and models are an extra ({summarize_error(error)}): pip install '.[assets]'."
        ) from error


def check_number(value: float, parameter: str, minimum: float, maximum: float) -> None:
    """Raise `SettingsError` unless `value` is a number from `minimum` to `maximum`."""
    if isinstance(value, bool) or not (isinstance(value, Real) and minimum <= value <= maximum):
        raise SettingsError(
            f"`{parameter}` must be a number from {minimum:g} to {maximum:g}, but is {value!r:.40}."
        )


def _check_count(value: int, parameter: str, minimum: int, maximum: int) -> None:
    if not isinstance(value, Integral):
        raise SettingsError(f"`{parameter}` must be an integer, but is {value!r:.40}.")
    check_number(value, parameter, minimum, maximum)
