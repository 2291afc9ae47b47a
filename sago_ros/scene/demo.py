"""A generated tabletop scene with ground-truth labels, in meters with z up."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from sago_ros.geometry.camera import Camera, normalize
from sago_ros.geometry.prompt import Prompt
from sago_ros.scene.columns import colors_to_harmonics
from sago_ros.scene.gaussians import Scene

Surface = Callable[[np.ndarray, np.ndarray], np.ndarray]  # u and v [N] in [0, 1] to points [N, 3]
Texture = Callable[[np.ndarray], np.ndarray]  # points [N, 3] in the object's frame to RGB [N, 3]
Color = tuple[float, float, float]

LIGHT_DIRECTION = normalize([0.4, -0.5, 0.8])
DEFAULT_SPACING = 0.003


@dataclass(frozen=True)
class DemoObject:
    name: str  # empty for the background
    surfaces: Sequence[Surface]
    texture: Texture
    position: tuple[float, float, float] = (0, 0, 0)
    yaw_degrees: float = 0
    spacing: float = DEFAULT_SPACING  # between Gaussians


class _Surfels(NamedTuple):
    means: np.ndarray  # [N, 3]
    scales: np.ndarray  # [N, 3]
    wxyz: np.ndarray  # [N, 4]
    colors: np.ndarray  # [N, 3]


@dataclass(frozen=True, eq=False)
class Demo:
    scene: Scene
    object_names: np.ndarray  # [N], the name of each Gaussian's object
    camera: Camera

    def make_box_prompt(self, name: str, camera: Camera | None = None) -> Prompt:
        pixels = (camera or self.camera).project(self.scene.means[self.object_names == name])[0]
        return Prompt(box=(*pixels.min(axis=0) - 3, *pixels.max(axis=0) + 3))


def make_surface_of_revolution(*profile: tuple[float, float]) -> Surface:
    """Return the surface of revolution about z of a polyline of (radius, height) pairs."""
    polyline = np.array(profile)
    arc_lengths = np.append(0, np.linalg.norm(np.diff(polyline, axis=0), axis=1).cumsum())

    def compute_points(u: np.ndarray, v: np.ndarray) -> np.ndarray:
        radius, height = (
            np.interp(v * arc_lengths[-1], arc_lengths, column) for column in polyline.T
        )
        angle = 2 * np.pi * u
        return np.column_stack([radius * np.cos(angle), radius * np.sin(angle), height])

    return compute_points


def make_torus(radius: float, thickness: float, height: float, start: float = 0.0) -> Surface:
    """Return a torus, or a sphere if `radius` is 0 and `start` is 0.5 revolutions."""
    angles = np.linspace(start, 1, 40) * 2 * np.pi
    return make_surface_of_revolution(
        *((radius - thickness * np.sin(a), height + thickness * np.cos(a)) for a in angles)
    )


def make_cuboid(width: float, depth: float, height: float) -> list[Surface]:
    """Return the faces of a box that stands on the origin, in the order -x, +x, -y, +y, -z, +z."""
    corner = np.array([-width / 2, -depth / 2, 0])
    edges = np.diag([width, depth, height])

    def make_face(axis: int, is_far_side: int) -> Surface:
        origin = corner + is_far_side * edges[axis]
        return lambda u, v: origin + np.outer(u, edges[axis - 1]) + np.outer(v, edges[axis - 2])

    return [make_face(axis, is_far_side) for axis in range(3) for is_far_side in (0, 1)]


def make_band_texture(scalar_field: Callable[..., np.ndarray], *colors: Color) -> Texture:
    """Return a texture whose color changes wherever `scalar_field(x, y, z)` crosses an integer."""

    def compute_colors(points: np.ndarray) -> np.ndarray:
        band_indices = np.floor(scalar_field(*points.T)).astype(int)
        return np.array(colors)[band_indices % len(colors)]

    return compute_colors


def compute_wood_colors(points: np.ndarray) -> np.ndarray:
    x, y, _ = points.T
    plank = np.floor(y / 0.15)
    grain = np.sin(170 * y + 3 * np.sin(7 * x + 2 * plank)) * np.sin(5 * x + 40 * y)
    return np.outer(1 + 0.09 * grain + 0.08 * np.sin(4 * plank), (0.72, 0.54, 0.36))


def compute_mug_handle_points(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    x, y, z = make_torus(0.033, 0.008, 0)(u / 2, v).T
    return np.column_stack([y + 0.048, z, x + 0.06])


def build_tabletop_objects() -> list[DemoObject]:
    white = (0.95, 0.93, 0.88)
    red = (0.85, 0.15, 0.13)
    blue = (0.15, 0.35, 0.8)
    yellow = (0.98, 0.78, 0.15)
    green = (0.13, 0.5, 0.28)
    pink = (0.95, 0.5, 0.65)
    mug = make_surface_of_revolution(
        (0, 0.002), (0.046, 0.002), (0.052, 0.12), (0.046, 0.12), (0.042, 0.012), (0, 0.012)
    )
    bottle = make_surface_of_revolution(
        (0, 0.002), (0.04, 0.002), (0.04, 0.15), (0.015, 0.2), (0.015, 0.25), (0, 0.25)
    )
    can = make_surface_of_revolution((0, 0.002), (0.036, 0.002), (0.036, 0.11), (0, 0.11))
    tiles = make_band_texture(
        lambda x, y, z: x // 0.4 + y // 0.4, (0.5, 0.53, 0.56), (0.62, 0.64, 0.66)
    )
    dots = make_band_texture(
        lambda x, y, z: np.sin(90 * x) * np.sin(90 * z) + 0.5, yellow, red, yellow
    )
    slices = make_band_texture(lambda x, y, z: np.arctan2(y, x) * 3 / np.pi, blue, white, yellow)
    glaze = make_band_texture(
        lambda x, y, z: z / 0.034 + np.sin(150 * x) / 9, (0.8, 0.6, 0.3), pink
    )
    mug_stripes = make_band_texture(lambda x, y, z: z / 0.021, red, red, white)
    bottle_label = make_band_texture(lambda x, y, z: z / 0.052, green, white, green, green, green)
    can_stripes = make_band_texture(lambda x, y, z: (x + z) / 0.03, blue, white)
    book_cover = make_band_texture(lambda x, y, z: z / 0.028, white, green)
    return [
        DemoObject("", make_cuboid(4, 4, 1)[4:5], tiles, (0, 0, -0.7), spacing=0.04),
        DemoObject(
            "", make_cuboid(1.3, 0.9, 0.04), compute_wood_colors, (0, 0, -0.04), spacing=0.009
        ),
        DemoObject(
            "", make_cuboid(0.2, 0.2, 0.66), compute_wood_colors, (0, 0, -0.7), spacing=0.02
        ),
        DemoObject("mug", [mug, compute_mug_handle_points], mug_stripes, yaw_degrees=-20),
        DemoObject("ball", [make_torus(0, 0.06, 0.061, 0.5)], slices, (-0.2, -0.05, 0)),
        DemoObject("carton", make_cuboid(0.16, 0.06, 0.22), dots, (-0.06, 0.2, 0.001), 15),
        DemoObject("bottle", [bottle], bottle_label, (0.17, 0.16, 0)),
        DemoObject("doughnut", [make_torus(0.04, 0.022, 0.023)], glaze, (0.19, -0.12, 0)),
        DemoObject("can", [can], can_stripes, (0.33, 0.05, 0)),
        DemoObject("book", make_cuboid(0.15, 0.21, 0.03), book_cover, (-0.38, 0.16, 0.001), -25),
    ]


def _sample_surfels(
    surface: Surface, demo_object: DemoObject, rng: np.random.Generator
) -> _Surfels:
    """Cover `surface` with flat Gaussians on a jittered grid."""

    def compute_tangents(u: np.ndarray, v: np.ndarray) -> list[np.ndarray]:
        return [
            (surface(u + du, v + dv) - surface(u - du, v - dv)) / 2e-4 for du, dv in np.eye(2) / 1e4
        ]

    grid_shape = [
        int(np.linalg.norm(tangents, axis=1).max() / demo_object.spacing) + 1
        for tangents in compute_tangents(*rng.uniform(0.01, 0.99, (2, 200)))
    ]
    grid_indices = np.indices(grid_shape).reshape(2, -1).T
    u, v = ((grid_indices + rng.uniform(0.3, 0.7, grid_indices.shape)) / grid_shape).T
    u_tangents, v_tangents = compute_tangents(u, v)
    normals = np.cross(u_tangents, v_tangents)
    axes = np.stack([u_tangents, np.cross(normals, u_tangents), normals], axis=2)
    yaw = Rotation.from_euler("z", demo_object.yaw_degrees, degrees=True)
    rotations = yaw * Rotation.from_matrix(axes / np.linalg.norm(axes, axis=1, keepdims=True))
    steps = np.linalg.norm([u_tangents, v_tangents], axis=2).T / grid_shape
    light_cosines = np.abs(rotations.apply([0, 0, 1]) @ LIGHT_DIRECTION)
    shading = 0.6 + 0.4 * light_cosines + rng.normal(0, 0.02, len(u))
    points = surface(u, v)
    return _Surfels(
        means=yaw.apply(points) + demo_object.position,
        scales=np.column_stack([0.7 * steps, np.full(len(u), 0.0003)]),
        wxyz=rotations.as_quat()[:, [3, 0, 1, 2]],
        colors=demo_object.texture(points) * shading[:, None],
    )


def build_demo(objects: Sequence[DemoObject] | None = None) -> Demo:
    """Build a deterministic scene of `objects`, by default the tabletop."""
    rng = np.random.default_rng(0)
    batches = []
    names = []
    for demo_object in objects or build_tabletop_objects():
        for surface in demo_object.surfaces:
            surfels = _sample_surfels(surface, demo_object, rng)
            batches.append(surfels)
            names.append(np.full(len(surfels.means), demo_object.name))
    owners = np.concatenate(names)
    means, scales, wxyz, colors = map(np.concatenate, zip(*batches, strict=True))
    harmonics = colors_to_harmonics(colors[:, None])
    scene = Scene.from_arrays(means, scales, wxyz, np.full(len(means), 0.95), harmonics)
    camera = Camera.from_look_at(
        eye=(0.08, -0.7, 0.42), target=(0, 0.03, 0.06), up=(0, 0, 1), width=960, height=600
    )
    return Demo(scene, owners, camera)
