"""Fusion of rendered depth images into a signed distance grid.

Space is empty where several views see through it, and solid elsewhere. So the surface is closed
even where no camera of the capture saw it. All coordinates here are voxel indices, with z up.
"""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from sago_ros.assets.ellipsoids import Ellipsoids
from sago_ros.geometry.orbit import Orbit
from sago_ros.utils.progress import show_progress
from sago_ros.utils.threads import THREAD_COUNT, kernel, run_in_parallel

VIEW_RINGS = ((0, 16), (22, 10), (45, 10), (68, 7), (84, 3))  # pitch in degrees, and view count
SURFACE_ALPHA = 0.25
SURFACE_SIGMAS = 1.18  # where a Gaussian has half its maximum
SURFACE_OFFSET = 0.6  # voxels toward each camera, which gives a sheet a thickness
MAX_EROSION = 0.9  # voxels; it reverts that offset and the blur, where the object is thick enough
MIN_HALF_THICKNESS = 1.6  # voxels that the erosion leaves
CARVING_TRUNCATION = 2.5  # voxels
TRUNCATION = 0.8  # voxels, in the result; oblique views overestimate larger distances outside
SMOOTHING = 0.6  # the standard deviation of the grid's filter, in voxels
PIT_SMOOTHING = 2.5  # the same, of a filter that may only add volume
PIXEL_VARIANCE = 0.35  # in squared voxels; it keeps a wire or a chair's leg from vanishing


def list_view_axes(is_supported: bool) -> list[np.ndarray]:
    """Return a rotation [3, 3] for each view, whose rows are two image axes and the ray.

    An object that stands on a support has no underside, so no view looks at it from below.
    """
    rings = list(VIEW_RINGS)
    if not is_supported:
        rings += [(-pitch, count // 2 + 1) for pitch, count in VIEW_RINGS[1:]]
    orbit = Orbit(up=np.eye(3)[2], front=np.eye(3)[0])
    views = []
    for pitch, count in rings:
        for yaw in np.arange(count) * 360 / count + pitch:
            ray = -orbit.get_direction(yaw, pitch)
            down = orbit.get_direction(yaw, pitch - 90)
            views.append(np.array([down, np.cross(down, ray), ray]))
    return views


def fuse_depths(
    ellipsoids: Ellipsoids, shape: tuple[int, ...], view_axes: list[np.ndarray]
) -> np.ndarray:
    """Return the truncated signed distance [shape] to the surface, which is negative inside."""
    corners = np.indices((2, 2, 2)).reshape(3, -1).T * (np.array(shape) - 1)
    projected = corners @ np.transpose(view_axes, (0, 2, 1))  # [V, 8, 3]
    lows = projected.min(axis=1) - (1, 1, max(shape))
    sides = (projected.max(axis=1) - lows)[:, :2].astype(int) + 3
    depths = np.zeros((len(view_axes), *sides.max(axis=0)), np.float32)

    def render_view(offset: int, _batch_size: int, first_index: int) -> None:
        view_index = first_index + offset
        row_count, column_count = sides[view_index].tolist()
        depths[view_index, :row_count, :column_count] = ellipsoids.render_depth(
            origin=lows[view_index] @ view_axes[view_index],
            projection=view_axes[view_index],
            shape=(row_count, column_count),
            surface_alpha=SURFACE_ALPHA,
            surface_sigmas=SURFACE_SIGMAS,
            pixel_variance=PIXEL_VARIANCE,
        )

    batch_size = 4 * THREAD_COUNT
    for start in show_progress(range(0, len(view_axes), batch_size), "Fusing depth"):
        run_in_parallel(render_view, min(batch_size, len(view_axes) - start), start)
    depths -= SURFACE_OFFSET
    projections = np.dstack([view_axes, -lows]).astype(np.float32)
    distances = np.empty(shape, np.float32)
    run_in_parallel(_carve_voxels, 4 * THREAD_COUNT, depths, projections, distances)
    half_thicknesses = -ndimage.minimum_filter(distances, 5)
    distances += (half_thicknesses - MIN_HALF_THICKNESS).clip(0, MAX_EROSION)
    distances = distances.clip(-TRUNCATION, TRUNCATION)
    return np.minimum(
        ndimage.gaussian_filter(distances, SMOOTHING, truncate=2),
        ndimage.gaussian_filter(distances, PIT_SMOOTHING, truncate=2),
    )


@kernel
def _carve_voxels(
    chunk_index: int,
    chunk_count: int,
    depths: np.ndarray,
    projections: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Give each voxel its third largest distance in front of any view's surface.

    The largest would let a single view drill through a translucent spot.
    """
    limit = np.float32(CARVING_TRUNCATION)
    one = np.float32(1)
    for x in range(chunk_index, distances.shape[0], chunk_count):
        for y in range(distances.shape[1]):
            largest = np.full(distances.shape[2], -limit)
            second = largest.copy()
            third = distances[x, y]
            third[:] = -limit
            for view in range(len(depths)):
                image = depths[view]
                p = projections[view]
                first_row = np.float32(p[0, 0] * x + p[0, 1] * y + p[0, 3])
                first_column = np.float32(p[1, 0] * x + p[1, 1] * y + p[1, 3])
                first_depth = np.float32(p[2, 0] * x + p[2, 1] * y + p[2, 3])
                for z in range(len(third)):
                    if third[z] >= limit - np.float32(1e-3):
                        continue
                    row = first_row + p[0, 2] * np.float32(z)
                    column = first_column + p[1, 2] * np.float32(z)
                    depth = first_depth + p[2, 2] * np.float32(z)
                    i = np.uint32(row)
                    j = np.uint32(column)
                    u = row - np.float32(i)
                    v = column - np.float32(j)
                    a = min(max(image[i, j] - depth, -limit), limit)
                    b = min(max(image[i, j + 1] - depth, -limit), limit)
                    c = min(max(image[i + 1, j] - depth, -limit), limit)
                    d = min(max(image[i + 1, j + 1] - depth, -limit), limit)
                    distance = (one - u) * (a + v * (b - a)) + u * (c + v * (d - c))
                    third[z] = max(third[z], min(second[z], distance))
                    second[z] = max(second[z], min(largest[z], distance))
                    largest[z] = max(largest[z], distance)
