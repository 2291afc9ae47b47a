"""Poses at which an object is supported by observed surface and collides with nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.spatial.transform import Rotation

from sago_ros.assets.bounds import fit_shape
from sago_ros.errors import SettingsError
from sago_ros.geometry.box import Box, parse_box
from sago_ros.geometry.camera import make_pose
from sago_ros.geometry.shape import Shape
from sago_ros.objects import Objects
from sago_ros.workspace.density import list_box_corners
from sago_ros.workspace.free_space import FreeSpace, map_free_space
from sago_ros.workspace.region import make_default_region, resolve_up
from sago_ros.workspace.surfaces import SupportSurface, find_support_surfaces

MAX_COUNT = 1000
DEFAULT_CLEARANCE = 0.1  # of the object's longer horizontal side
YAWS_DEGREES = (0, 90, 45, -45, 22.5, -22.5, 67.5, -67.5, 180, -90)  # in order of preference
MAX_SURFACE_COUNT = 16  # the largest, that are searched


@dataclass(frozen=True, eq=False)
class _Candidate:
    base_pose: np.ndarray  # [4, 4]
    distance: float  # from the point `near`


def find_put_down_poses(
    objects: Objects,
    name: str,
    surface: SupportSurface | None = None,
    *,
    region: Box | ArrayLike | None = None,
    up: ArrayLike | None = None,
    near: ArrayLike | None = None,
    clearance: float | None = None,
    max_count: int = 10,
    obstacles: Sequence[Box] = (),
) -> list[np.ndarray]:
    """Find poses at which an object stands on observed surface without a collision.

    It stands on the side on which it was captured, and keeps its yaw where there is room for that.
    The footprints of the poses do not overlap each other.

    Args:
        objects: The scene and its kept objects.
        name: The object, which may be attached.
        surface: Where to put it. The default is each surface of `region`, or without a region,
            of the object's surroundings.
        region: A `Box`, or its lowest and highest corner, that contains the whole footprint.
        up: The scene's up axis. The default is `objects.up`, or else an estimate.
        near: [3] point to which the first pose is nearest. By default the first pose has the most
            free space on the largest surface.
        clearance: The least horizontal gap to anything else. The default is a tenth of the
            object's longer horizontal side.
        max_count: The most poses to return, from 1 to 1,000.
        obstacles: Further boxes to avoid, such as those of `locate_objects`.

    Returns:
        Poses [4, 4] for `Objects.set_pose`, best first. There are none if there is no room.

    Raises:
        ObjectError: There is no such object.
        SettingsError: Another argument is invalid.
    """
    kept = objects[name]
    _check_arguments(surface, clearance, max_count, obstacles)
    target = None if near is None else _parse_point(near)
    box = None if region is None else parse_box(region)
    surfaces = [surface] if surface else _find_surfaces(objects, name, box, resolve_up(objects, up))

    shape = _fit_object_shape(objects, name)
    base_pose = shape.base_pose
    vertices = (shape.hull_vertices - base_pose[:3, 3]) @ base_pose[:3, :3]
    if clearance is None:
        clearance = DEFAULT_CLEARANCE * float(shape.box_size[:2].max())
    others = [
        _fit_object_shape(objects, other).hull_vertices
        for other in objects
        if other != kept.name and objects[other].attachment is None
    ]
    others += [list_box_corners(obstacle) for obstacle in obstacles]

    candidates: list[_Candidate] = []
    for each in surfaces:
        if target is None and len(candidates) >= max_count:
            break
        focus = base_pose[:3, 3] if target is None else target
        space = map_free_space(objects, each, vertices, others, clearance, box, focus)
        if space:
            candidates += _select_poses(space, vertices, base_pose, target, max_count)
    candidates.sort(key=lambda candidate: candidate.distance)
    to_base = np.linalg.solve(base_pose, kept.pose)
    return [candidate.base_pose @ to_base for candidate in candidates[:max_count]]


def _check_arguments(
    surface: object, clearance: object, max_count: object, obstacles: Sequence[object]
) -> None:
    if surface is not None and not isinstance(surface, SupportSurface):
        raise SettingsError(f"`surface` must be a `SupportSurface`, but is {surface!r:.60}.")
    if clearance is not None and not (
        isinstance(clearance, Real) and 0 <= float(clearance) < np.inf
    ):
        raise SettingsError(f"`clearance` must be finite and at least 0, but is {clearance!r:.60}.")
    if not (isinstance(max_count, Integral) and 1 <= int(max_count) <= MAX_COUNT):
        raise SettingsError(
            f"`max_count` must be a whole number from 1 to {MAX_COUNT}, but is {max_count!r:.60}."
        )
    if not (isinstance(obstacles, Sequence) and all(isinstance(each, Box) for each in obstacles)):
        raise SettingsError(f"`obstacles` must be a list of `Box`, but is {obstacles!r:.60}.")


def _parse_point(values: ArrayLike) -> np.ndarray:
    message = f"`near` must be three finite numbers, but is {values!r:.60}."
    try:
        point = np.array(values, float)
    except (TypeError, ValueError, OverflowError) as error:
        raise SettingsError(message) from error
    if point.shape != (3,) or not np.isfinite(point).all():
        raise SettingsError(message)
    return point


def _find_surfaces(
    objects: Objects, name: str, region: Box | None, up: np.ndarray
) -> list[SupportSurface]:
    region = region or make_default_region(objects, [name], up)
    return find_support_surfaces(objects, region, up=up)[:MAX_SURFACE_COUNT]


def _fit_object_shape(objects: Objects, name: str) -> Shape:
    kept = objects[name]
    return fit_shape(objects.scene, kept.indices, kept.up, kept.support)


def _select_poses(
    space: FreeSpace,
    vertices: np.ndarray,
    base_pose: np.ndarray,
    target: np.ndarray | None,
    max_count: int,
) -> list[_Candidate]:
    """Greedily place the hull `vertices` [V, 3], and reserve the footprint of each pose."""
    grid_rotation = space.grid.pose[:3, :3]
    tilt, _ = Rotation.align_vectors(grid_rotation[:, 2], base_pose[:3, 2])
    upright = tilt.as_matrix() @ base_pose[:3, :3]
    positions = space.get_cell_centers()
    if target is None:
        costs = -ndimage.distance_transform_edt(np.pad(space.is_free, 1))[1:-1, 1:-1]
    else:
        costs = np.linalg.norm(positions - target, axis=2)

    candidates: list[_Candidate] = []
    is_free = space.is_free.copy()
    for yaw in YAWS_DEGREES:
        rotation = upright @ Rotation.from_euler("z", yaw, degrees=True).as_matrix()
        footprint = space.make_footprint(vertices @ rotation.T)
        is_feasible = footprint.find_feasible_cells(is_free)
        while is_feasible.any():
            cell = np.unravel_index(np.where(is_feasible, costs, np.inf).argmin(), costs.shape)
            distance = 0.0 if target is None else float(costs[cell])
            candidates.append(_Candidate(make_pose(rotation, positions[cell]), distance))
            if len(candidates) == max_count:
                return candidates
            footprint.reserve_cells(is_free, is_feasible, cell)
    return candidates
