"""A differentiable renderer of the transmittance of Gaussians under a parallel projection.

Transmittance does not depend on the order of the Gaussians, so nothing is sorted. Both kernels take
centers [N, 2] and semi-axes [N, 3, 2] in pixels, as rows and columns, and peak opacities [N].
"""

from __future__ import annotations

import math

import numpy as np

from sago_ros.utils.threads import inlined, kernel

PIXEL_VARIANCE = 0.1  # added to each Gaussian, so that none falls between pixel centers
MIN_ALPHA = 0.008  # smaller contributions to a pixel are skipped
MAX_ALPHA = 0.99


@inlined
def _compute_covariance(semi_axes: np.ndarray, index: int) -> tuple[float, float, float]:
    """Return the variance along rows, and the slope and variance of the column within a row."""
    xx = PIXEL_VARIANCE
    xy = 0.0
    yy = PIXEL_VARIANCE
    for axis in range(3):
        xx += semi_axes[index, axis, 0] ** 2
        xy += semi_axes[index, axis, 0] * semi_axes[index, axis, 1]
        yy += semi_axes[index, axis, 1] ** 2
    return xx, xy / xx, max(yy - xy * xy / xx, PIXEL_VARIANCE)


@inlined
def _get_span(center: float, squared_radius: float, size: int) -> tuple[int, int]:
    """Return the start and stop of those of `size` pixels that are within a radius of `center`."""
    radius = math.sqrt(max(squared_radius, 0.0))
    start = math.ceil(min(max(center - radius, 0.0), size))
    return start, math.floor(max(min(center + radius, size - 1), -1.0)) + 1


@kernel
def attenuate_transmittance(
    centers: np.ndarray, semi_axes: np.ndarray, opacities: np.ndarray, transmittance: np.ndarray
) -> None:
    """Multiply `transmittance` [H, W] by that of the Gaussians, in place."""
    row_count, column_count = transmittance.shape
    for index in range(len(centers)):
        max_distance = 2 * math.log(max(opacities[index] / MIN_ALPHA, 1.0))  # squared Mahalanobis
        x_variance, slope, y_variance = _compute_covariance(semi_axes, index)
        ratio_factor = math.exp(-1 / y_variance)
        first_row, stop_row = _get_span(centers[index, 0], max_distance * x_variance, row_count)
        for row in range(first_row, stop_row):
            dx = row - centers[index, 0]
            distance = dx * dx / x_variance
            center = centers[index, 1] + slope * dx
            start, stop = _get_span(center, (max_distance - distance) * y_variance, column_count)
            dy = start - center
            # Along a row, alpha follows a recurrence that needs no further exponential.
            alpha = opacities[index] * math.exp(-0.5 * (distance + dy * dy / y_variance))
            ratio = math.exp(-(dy + 0.5) / y_variance)
            for column in range(start, stop):
                transmittance[row, column] *= 1 - min(alpha, MAX_ALPHA)
                alpha *= ratio
                ratio *= ratio_factor


@kernel
def compute_gradients(
    centers: np.ndarray, semi_axes: np.ndarray, opacities: np.ndarray, pixel_gradients: np.ndarray
) -> np.ndarray:
    """Return the gradients [N, 7] of a loss, divided by each Gaussian's projected area.

    `pixel_gradients` [H, W] is the derivative of the loss by each pixel's alpha, times the pixel's
    transmittance. The columns of the result are the derivatives by the center's translation along
    each semi-axis, by the logarithm of each semi-axis's length, and by that of the opacity.
    """
    row_count, column_count = pixel_gradients.shape
    gradients = np.zeros((len(centers), 7))
    for index in range(len(centers)):
        max_distance = 2 * math.log(max(opacities[index] / MIN_ALPHA, 1.0))
        x_variance, slope, y_variance = _compute_covariance(semi_axes, index)
        first_row, stop_row = _get_span(centers[index, 0], max_distance * x_variance, row_count)
        for row in range(first_row, stop_row):
            dx = row - centers[index, 0]
            distance = dx * dx / x_variance
            center = centers[index, 1] + slope * dx
            start, stop = _get_span(center, (max_distance - distance) * y_variance, column_count)
            for column in range(start, stop):
                if pixel_gradients[row, column] == 0:
                    continue
                # (x, y) is the inverse covariance times the pixel's offset from the center.
                y = (column - center) / y_variance
                x = dx / x_variance - slope * y
                alpha = opacities[index] * math.exp(-0.5 * (distance + y * y * y_variance))
                gradient = pixel_gradients[row, column] * alpha / (1 - min(alpha, MAX_ALPHA))
                for axis in range(3):
                    component = x * semi_axes[index, axis, 0] + y * semi_axes[index, axis, 1]
                    gradients[index, axis] += gradient * component
                    gradients[index, 3 + axis] += gradient * component * component
                gradients[index, 6] += gradient
        area = 2 * math.pi * math.sqrt(x_variance * y_variance)
        for parameter in range(7):
            gradients[index, parameter] /= area
    return gradients
