"""Triangle meshes."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sago_ros.geometry.similarity import Similarity


@dataclass(frozen=True, eq=False)
class Mesh:
    """A closed triangle mesh.

    Attributes:
        vertices: [V, 3] float64 positions.
        triangles: [T, 3] indices into `vertices`, counterclockwise from outside.
        colors: [V, 3] uint8 RGB, or None for collision geometry.
    """

    vertices: np.ndarray
    triangles: np.ndarray
    colors: np.ndarray | None = None

    @property
    def volume(self) -> float:
        """The enclosed volume, in the cube of the unit of `vertices`."""
        a, b, c = (self.vertices - self.vertices[0])[self.triangles].transpose(1, 0, 2)
        return float(np.einsum("ij,ij", a, np.cross(b, c)) / 6)

    def compute_vertex_normals(self) -> np.ndarray:
        """Return outward unit normals [V, 3], weighted by the areas of the adjacent triangles."""
        a, b, c = self.vertices[self.triangles].transpose(1, 0, 2)
        sums = np.zeros_like(self.vertices)
        np.add.at(sums, self.triangles, np.cross(b - a, c - a)[:, None])
        return sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(min=1e-300)

    def transformed(self, transform: Similarity) -> Mesh:
        """Return the mesh in the target frame of `transform`."""
        return replace(self, vertices=transform.transform_points(self.vertices))
