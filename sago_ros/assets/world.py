"""The contents of a simulator model, independent of its format: in meters, with z up."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from sago_ros.assets.body import Body
from sago_ros.assets.mesh import Mesh
from sago_ros.assets.obstacles import fit_obstacles
from sago_ros.assets.support import find_support
from sago_ros.geometry.region import ConvexRegion
from sago_ros.geometry.similarity import Similarity
from sago_ros.scene import Scene
from sago_ros.utils.indices import setdiff
from sago_ros.utils.progress import show_progress

STATIC_NAME = "scene"  # of the static geometry
MAX_ORIGIN_DISTANCE = 1000  # in scene extents; beyond it, float32 files need a nearer origin
SLAB_MARGIN = 0.05  # of the object's longest side, as are the next two
SLAB_THICKNESS = 0.1
MAX_SLAB_GAP = 0.05  # between the object's base and what is under it now
SLAB_COLOR = (0.5, 0.5, 0.5)


@dataclass(frozen=True, eq=False)
class Environment:
    """A scene with its kept objects.

    Attributes:
        bodies: The objects.
        scene: The edited scene.
        static_indices: Its valid Gaussians that belong to no object.
        up: [3], the scene's up axis.
        placement: The transform to a z-up frame in meters, if the scene has one.
    """

    bodies: Sequence[Body]
    scene: Scene
    static_indices: np.ndarray
    up: np.ndarray
    placement: Similarity | None = None


@dataclass(frozen=True, eq=False)
class Link:
    """A rigid body. All but `pose` is in its own frame."""

    name: str
    visual: Mesh
    parts: Sequence[Mesh]
    mass: float  # in kg
    center_of_mass: np.ndarray  # [3]
    inertia: np.ndarray  # [3, 3] about `center_of_mass`, in kg m^2
    pose: Similarity = field(default_factory=Similarity)  # rigid, to the world
    is_attached: bool = False  # to the world, as a picture is to its wall

    def compute_part_bounds(self) -> np.ndarray:
        """Return the minimum and maximum corners [P, 2, 3] of `parts` in the world frame."""
        points = [self.pose.transform_points(part.vertices) for part in self.parts]
        return np.array([(each.min(axis=0), each.max(axis=0)) for each in points])


class StaticBox(NamedTuple):
    pose: Similarity  # rigid, from its center to the world
    size: np.ndarray  # [3]
    color: np.ndarray  # [3] RGB from 0 to 1


@dataclass(frozen=True, eq=False)
class World:
    links: Sequence[Link]
    boxes: Sequence[StaticBox] | None = None  # None for the model of a single object


@dataclass(frozen=True)
class LinkOptions:
    density: float  # in kg / m^3
    padding: float  # in meters
    has_collision: bool  # false for a mesh format


def build_link(body: Body, scale: float, options: LinkOptions) -> Link:
    """Return `body` at the origin. `scale` is meters for each scene unit."""
    from trimesh.triangles import mass_properties

    to_link = Similarity.from_parts(np.eye(3), np.zeros(3), scale) @ body.model_to_scene.inverted()
    visual = body.compute_mesh().transformed(to_link)
    parts = []
    if options.has_collision:
        parts = body.compute_convex_parts(options.padding / scale, pad_base=False)
    size = np.ptp(visual.vertices, axis=0).max()  # trimesh has absolute tolerances
    properties = mass_properties(visual.vertices[visual.triangles] / size, density=options.density)
    return Link(
        name=body.name,
        visual=visual,
        parts=[part.transformed(to_link) for part in parts],
        mass=properties.mass * size**3,
        center_of_mass=properties.center_mass * size,
        inertia=properties.inertia * size**5,
    )


def build_world(environment: Environment, scale: float, options: LinkOptions) -> World:
    """Return the objects at their poses, and the rest of the scene as static boxes."""
    to_world = environment.placement or _choose_world_frame(environment, scale)
    links = []
    for body in show_progress(environment.bodies, "Meshing objects"):
        link = build_link(body, to_world.scale, options)
        pose = Similarity(to_world.transform_pose(body.model_to_scene.matrix))
        parts = link.parts or [link.visual]
        links.append(replace(link, parts=parts, pose=pose, is_attached=body.support is None))
    part_bounds = [link.compute_part_bounds() for link in links]
    obstacles = fit_obstacles(environment.scene, environment.static_indices, to_world, part_bounds)
    boxes = [
        StaticBox(Similarity.from_parts(np.eye(3), (low + high) / 2), high - low, color)
        for (low, high), color in zip(obstacles.bounds, obstacles.colors, strict=True)
    ]
    for index, body in enumerate(environment.bodies):
        if _is_standing(body, environment):
            slab = _make_slab(links[index])
            others = part_bounds[:index] + part_bounds[index + 1 :]
            if not any(_contains_point(parts, slab.pose.translation) for parts in others):
                boxes.append(slab)
    return World(links, boxes)


def _choose_world_frame(environment: Environment, scale: float) -> Similarity:
    """Return the smallest rotation that makes z up, about the scene's origin if that is near."""
    rotation = Rotation.align_vectors([(0, 0, 1)], [environment.up])[0].as_matrix()
    center = environment.scene.center.astype(float)
    is_far = np.linalg.norm(center) > MAX_ORIGIN_DISTANCE * environment.scene.extent
    return Similarity.from_parts(rotation, -scale * is_far * rotation @ center, scale)


def _is_standing(body: Body, environment: Environment) -> bool:
    """Return whether the scene has a surface at the base of `body`, which may have been moved."""
    if body.support is None:
        return False
    shape = body.shape
    region = ConvexRegion.from_cube(
        shape.box_pose[:3, 3], shape.box_size / 2, shape.box_pose[:3, :3].T
    )
    indices = setdiff(environment.scene.find_indices_in(region), environment.static_indices)
    support = find_support(environment.scene, indices, body.up) if len(indices) else None
    max_gap = MAX_SLAB_GAP * shape.box_size.max()
    return support is not None and bool(abs(support @ shape.base_pose[:, 3]) < max_gap)


def _make_slab(link: Link) -> StaticBox:
    """Return a box whose top is exactly under `link`, where a capture has seen no surface."""
    low = link.visual.vertices.min(axis=0)
    high = link.visual.vertices.max(axis=0)
    longest_side = (high - low).max()
    size = np.append(
        (high - low)[:2] + 2 * SLAB_MARGIN * longest_side, SLAB_THICKNESS * longest_side
    )
    center = np.append((low + high)[:2] / 2, low[2] - size[2] / 2)
    return StaticBox(
        link.pose @ Similarity.from_parts(np.eye(3), center), size, np.array(SLAB_COLOR)
    )


def _contains_point(bounds: np.ndarray, point: np.ndarray) -> bool:
    return bool(((bounds[:, 0] < point) & (point < bounds[:, 1])).all(axis=1).any())
