"""CPU kernels that project Gaussians to 2D splats, and bin the splats by tile.

Literals are wrapped in `f32`, since a plain one would promote its expression to float64.
"""

from __future__ import annotations

import numpy as np

from sago_ros.render.cpu.simd import prefetch
from sago_ros.render.overlaps import TILE_SIZE
from sago_ros.utils.threads import get_chunk_range, inlined, kernel

f32 = np.float32

BLUR_VARIANCE = f32(0.3)  # gsplat's eps2d, in squared pixels
MIN_ALPHA = f32(1 / 255)
LOG_MIN_ALPHA = f32(np.log2(MIN_ALPHA))
LOG2_E = f32(np.log2(np.e))

# The offsets in a packed Gaussian, which is padded to one cache line.
MEAN = 0  # x, y, z
COVARIANCE = 3  # xx, xy, xz, yy, yz, zz
GAUSSIAN_LOG_OPACITY = 9  # base 2
RADIUS_IN_SIGMAS = 10  # at which alpha falls to MIN_ALPHA
MAX_RADIUS = 11  # the same along the longest axis, in the scene's unit
MEAN_RESIDUAL = 12  # x, y, z: the error of rounding the mean to float32
GAUSSIAN_FLOATS = 16

# The offsets in a splat. log2 of its alpha at an offset (x, y) from (U, V) is
# LOG_OPACITY + XX x^2 + XY x y + YY y^2.
U, V, XX, XY, YY, LOG_OPACITY, RED, GREEN, BLUE, DEPTH, HALF_WIDTH, HALF_HEIGHT = range(12)
SPLAT_FLOATS = 12


@kernel
def pack_gaussians(
    chunk: int,
    chunk_count: int,
    means: np.ndarray,
    scales: np.ndarray,
    wxyz: np.ndarray,
    opacities: np.ndarray,
    indices: np.ndarray,
    gaussians: np.ndarray,  # out: [len(indices), GAUSSIAN_FLOATS]
) -> None:
    start, stop = get_chunk_range(chunk, chunk_count, len(indices))
    for offset in range(start, stop):
        gaussian = gaussians[offset]
        index = indices[offset]
        if opacities[index] <= MIN_ALPHA:
            gaussian[:] = np.nan  # fails every visibility test
            continue
        w = wxyz[index, 0]
        x = wxyz[index, 1]
        y = wxyz[index, 2]
        z = wxyz[index, 3]
        sx = scales[index, 0]
        sy = scales[index, 1]
        sz = scales[index, 2]
        # The rows of the rotation matrix times the diagonal scale matrix.
        row0 = (1 - 2 * (y * y + z * z)) * sx, 2 * (x * y - w * z) * sy, 2 * (x * z + w * y) * sz
        row1 = 2 * (x * y + w * z) * sx, (1 - 2 * (x * x + z * z)) * sy, 2 * (y * z - w * x) * sz
        row2 = 2 * (x * z - w * y) * sx, 2 * (y * z + w * x) * sy, (1 - 2 * (x * x + y * y)) * sz
        for axis in range(3):
            gaussian[MEAN + axis] = means[index, axis]
            gaussian[MEAN_RESIDUAL + axis] = means[index, axis] - gaussian[MEAN + axis]
        gaussian[COVARIANCE] = _dot(row0, row0)
        gaussian[COVARIANCE + 1] = _dot(row0, row1)
        gaussian[COVARIANCE + 2] = _dot(row0, row2)
        gaussian[COVARIANCE + 3] = _dot(row1, row1)
        gaussian[COVARIANCE + 4] = _dot(row1, row2)
        gaussian[COVARIANCE + 5] = _dot(row2, row2)
        gaussian[GAUSSIAN_LOG_OPACITY] = np.log2(opacities[index])
        gaussian[RADIUS_IN_SIGMAS] = np.sqrt(2 * np.log(opacities[index] / MIN_ALPHA))
        gaussian[MAX_RADIUS] = gaussian[RADIUS_IN_SIGMAS] * max(sx, sy, sz)


@inlined
def _dot(a: tuple, b: tuple) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def _evaluate_harmonics(
    harmonics: np.ndarray, index: int, channel: int, x: f32, y: f32, z: f32
) -> f32:
    """Return one channel of a Gaussian's color, viewed along the unit direction (x, y, z)."""
    c = harmonics[index, :, channel]
    value = f32(0.5) + f32(0.28209479) * c[0]
    if len(c) > 1:
        value += f32(0.48860251) * (z * c[2] - y * c[1] - x * c[3])
    xx = x * x
    yy = y * y
    zz = z * z
    if len(c) > 4:
        value += f32(1.09254843) * (x * y * c[4] - y * z * c[5] - x * z * c[7])
        value += f32(0.31539157) * (f32(3) * zz - f32(1)) * c[6]
        value += f32(0.54627422) * (xx - yy) * c[8]
    if len(c) > 9:
        value -= f32(0.59004359) * (y * (f32(3) * xx - yy) * c[9] + x * (xx - f32(3) * yy) * c[15])
        value += f32(1.44530572) * z * (f32(2) * x * y * c[10] + (xx - yy) * c[14])
        value -= f32(0.45704580) * (f32(5) * zz - f32(1)) * (y * c[11] + x * c[13])
        value += f32(0.37317633) * z * (f32(5) * zz - f32(3)) * c[12]
    return max(value, f32(0))


@inlined
def get_pixel_span(center: f32, radius: f32, size: int) -> tuple[int, int]:
    """Return the first and last of `size` pixels whose centers are within `radius` of `center`."""
    low = max(center - radius + f32(0.5), f32(0))
    high = min(center + radius + f32(0.5), f32(size))
    return int(min(low, f32(size))), int(max(high, f32(0))) - 1


@kernel
def project_gaussians(
    chunk: int,
    chunk_count: int,
    gaussians: np.ndarray,  # [G, GAUSSIAN_FLOATS]
    harmonics: np.ndarray,  # of the whole layer
    indices: np.ndarray,  # [G], the index in the layer of each of `gaussians`
    candidates: np.ndarray,  # [N], the offsets in `gaussians` to project
    pose: np.ndarray,  # [4, 4] float32, camera to world
    position_residual: np.ndarray,  # [3] float32, the rounding error of the position in `pose`
    intrinsics: np.ndarray,  # float32: fx, fy, cx, cy, near plane
    width: int,
    height: int,
    antialiased: bool,
    max_overlaps: int,  # a chunk stops once its `tile_counts` add up to more
    splats: np.ndarray,  # out: [N, SPLAT_FLOATS]; a chunk fills its range from the start
    splat_indices: np.ndarray,  # out: [N], the index in the layer of each splat
    slot_ranges: np.ndarray,  # out: [chunk_count, 2], the start and stop of each chunk's splats
    tile_counts: np.ndarray,  # out, zeroed: [chunk_count, tile rows, tile columns]
) -> None:
    fx = intrinsics[0]
    fy = intrinsics[1]
    cx = intrinsics[2]
    cy = intrinsics[3]
    near = intrinsics[4]
    right = pose[0, 0], pose[1, 0], pose[2, 0]
    down = pose[0, 1], pose[1, 1], pose[2, 1]
    forward = pose[0, 2], pose[1, 2], pose[2, 2]
    eye = pose[0, 3], pose[1, 3], pose[2, 3]
    eye_residual = position_residual[0], position_residual[1], position_residual[2]
    w = f32(width)
    h = f32(height)
    # As in gsplat, the projection is linearized at most 15% of the image beyond its edge.
    min_x = (f32(-0.15) * w - cx) / fx
    max_x = (f32(1.15) * w - cx) / fx
    min_y = (f32(-0.15) * h - cy) / fy
    max_y = (f32(1.15) * h - cy) / fy
    max_gain_x = fx * np.sqrt(f32(1) + max(min_x * min_x, max_x * max_x))
    max_gain_y = fy * np.sqrt(f32(1) + max(min_y * min_y, max_y * max_y))
    start, stop = get_chunk_range(chunk, chunk_count, len(candidates))
    slot = start
    overlap_count = 0
    for i in range(start, stop):
        prefetch(gaussians, np.int64(candidates[min(i + 24, stop - 1)]) * GAUSSIAN_FLOATS)
        prefetch(indices, np.int64(candidates[min(i + 24, stop - 1)]))
        upcoming_index = np.int64(indices[candidates[min(i + 12, stop - 1)]])
        prefetch(harmonics, upcoming_index * 3 * harmonics.shape[1])
        gaussian = gaussians[candidates[i]]
        index = indices[candidates[i]]
        ray = (
            (gaussian[MEAN] - eye[0]) + (gaussian[MEAN_RESIDUAL] - eye_residual[0]),
            (gaussian[MEAN + 1] - eye[1]) + (gaussian[MEAN_RESIDUAL + 1] - eye_residual[1]),
            (gaussian[MEAN + 2] - eye[2]) + (gaussian[MEAN_RESIDUAL + 2] - eye_residual[2]),
        )
        z = _dot(forward, ray)
        inverse_z = f32(1) / z
        x = _dot(right, ray) * inverse_z
        y = _dot(down, ray) * inverse_z
        u = fx * x + cx
        v = fy * y + cy
        max_radius = gaussian[MAX_RADIUS] * inverse_z
        is_inside_x = abs(u - w / f32(2)) < w / f32(2) + max_radius * max_gain_x + f32(2)
        is_inside_y = abs(v - h / f32(2)) < h / f32(2) + max_radius * max_gain_y + f32(2)
        if not ((z > near) & is_inside_x & is_inside_y):
            continue

        clamped_x = min(max_x, max(min_x, x))
        clamped_y = min(max_y, max(min_y, y))
        du = _compute_jacobian_row(right, forward, clamped_x, fx * inverse_z)
        dv = _compute_jacobian_row(down, forward, clamped_y, fy * inverse_z)
        covariance_du = _multiply_covariance(gaussian, du)
        variance_u = _dot(du, covariance_du)
        variance_v = _dot(dv, _multiply_covariance(gaussian, dv))
        # The blurred 2D covariance is [[a, b], [b, c]].
        a = variance_u + BLUR_VARIANCE
        b = _dot(dv, covariance_du)
        c = variance_v + BLUR_VARIANCE
        determinant = a * c - b * b
        if not f32(0) < determinant < f32(np.inf):
            continue
        log_opacity = gaussian[GAUSSIAN_LOG_OPACITY]
        radius_in_sigmas = gaussian[RADIUS_IN_SIGMAS]
        if antialiased:  # the blur must not change the integral of alpha
            log_opacity += f32(0.5) * np.log2((variance_u * variance_v - b * b) / determinant)
            if not log_opacity > LOG_MIN_ALPHA:
                continue
            radius_in_sigmas = np.sqrt(f32(2) / LOG2_E * (log_opacity - LOG_MIN_ALPHA))
        half_width = radius_in_sigmas * np.sqrt(a)
        half_height = radius_in_sigmas * np.sqrt(c)
        first_column, last_column = get_pixel_span(u, half_width, width)
        first_row, last_row = get_pixel_span(v, half_height, height)
        if first_column > last_column or first_row > last_row:
            continue

        splat = splats[slot]
        conic_scale = LOG2_E / determinant
        splat[U] = u
        splat[V] = v
        splat[DEPTH] = z
        splat[LOG_OPACITY] = log_opacity
        splat[XX] = f32(-0.5) * c * conic_scale
        splat[XY] = b * conic_scale
        splat[YY] = f32(-0.5) * a * conic_scale
        splat[HALF_WIDTH] = half_width
        splat[HALF_HEIGHT] = half_height
        inverse_length = f32(1) / np.sqrt(_dot(ray, ray))
        dx = ray[0] * inverse_length
        dy = ray[1] * inverse_length
        dz = ray[2] * inverse_length
        for channel in range(3):
            splat[RED + channel] = _evaluate_harmonics(harmonics, index, channel, dx, dy, dz)
        splat_indices[slot] = index
        slot += 1
        for tile_y in range(first_row // TILE_SIZE, last_row // TILE_SIZE + 1):
            for tile_x in range(first_column // TILE_SIZE, last_column // TILE_SIZE + 1):
                tile_counts[chunk, tile_y, tile_x] += 1
            overlap_count += last_column // TILE_SIZE - first_column // TILE_SIZE + 1
        if overlap_count > max_overlaps:
            break
    slot_ranges[chunk, 0] = start
    slot_ranges[chunk, 1] = slot


@inlined
def _compute_jacobian_row(axis: tuple, forward: tuple, slope: f32, scale: f32) -> tuple:
    """Return the gradient of a pixel coordinate with respect to the world position."""
    return (
        scale * (axis[0] - slope * forward[0]),
        scale * (axis[1] - slope * forward[1]),
        scale * (axis[2] - slope * forward[2]),
    )


@inlined
def _multiply_covariance(gaussian: np.ndarray, vector: tuple) -> tuple:
    xx = gaussian[COVARIANCE]
    xy = gaussian[COVARIANCE + 1]
    xz = gaussian[COVARIANCE + 2]
    yy = gaussian[COVARIANCE + 3]
    yz = gaussian[COVARIANCE + 4]
    zz = gaussian[COVARIANCE + 5]
    return _dot((xx, xy, xz), vector), _dot((xy, yy, yz), vector), _dot((xz, yz, zz), vector)


@kernel
def bin_splats(
    chunk: int,
    chunk_count: int,
    splats: np.ndarray,
    slot_ranges: np.ndarray,
    width: int,
    height: int,
    cursors: np.ndarray,  # [chunk_count, tile rows, tile columns], the next offsets in `keys`
    keys: np.ndarray,  # out: int64, a splat's depth in the high half and its slot in the low half
) -> None:
    splat_bits = splats.view(np.int32)  # positive floats sort as their bits do
    for slot in range(slot_ranges[chunk, 0], slot_ranges[chunk, 1]):
        first_column, last_column = get_pixel_span(splats[slot, U], splats[slot, HALF_WIDTH], width)
        first_row, last_row = get_pixel_span(splats[slot, V], splats[slot, HALF_HEIGHT], height)
        key = np.int64(splat_bits[slot, DEPTH]) << 32 | slot
        for tile_y in range(first_row // TILE_SIZE, last_row // TILE_SIZE + 1):
            for tile_x in range(first_column // TILE_SIZE, last_column // TILE_SIZE + 1):
                keys[cursors[chunk, tile_y, tile_x]] = key
                cursors[chunk, tile_y, tile_x] += 1
