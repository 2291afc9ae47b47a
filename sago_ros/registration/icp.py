"""Point-to-plane ICP with projective association, between a render and a live depth image."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from sago_ros.geometry.camera import make_pose
from sago_ros.geometry.similarity import Similarity
from sago_ros.registration.images import DepthImage

MAX_SAMPLES = 4000
NORMAL_RADIUS = 0.008  # of the differences that give a normal, as a fraction of the focal length
MAX_CURVATURE = 0.5  # second differences over first ones; above it a sample is on an edge
MIN_CORRESPONDENCES = 30
DAMPING = 3e-4  # for each sample; it holds the directions that the surfaces do not constrain


@dataclass(frozen=True, eq=False)
class SurfaceSamples:
    """Points of a rendered image, in its camera's optical frame."""

    points: np.ndarray  # [N, 3]
    normals: np.ndarray  # [N, 3]
    weights: np.ndarray  # [N]

    @classmethod
    def from_image(
        cls, image: DepthImage, weights: np.ndarray | None = None, max_count: int = MAX_SAMPLES
    ) -> SurfaceSamples:
        """Sample the smooth surfaces of `image`. `weights` [H, W] defaults to 1."""
        radius = max(1, round(NORMAL_RADIUS * image.camera.fx))
        is_drawn = np.isfinite(image.depth)
        stride = max(1, round((np.count_nonzero(is_drawn) / max_count) ** 0.5))
        rows, columns = np.nonzero(is_drawn[radius:-radius:stride, radius:-radius:stride])
        rows = rows * stride + radius
        columns = columns * stride + radius
        row_offsets, column_offsets = radius * np.array([[0, 0, 0, -1, 1], [0, -1, 1, 0, 0]])
        with np.errstate(invalid="ignore"):
            points, left, right, top, bottom = image.compute_local_points(
                rows + row_offsets[:, None], columns + column_offsets[:, None]
            )
            tangents = np.array([right - left, bottom - top])
            bends = np.array([right + left, bottom + top]) - 2 * points
            normals = np.cross(*tangents)
            normals /= np.linalg.norm(normals, axis=1, keepdims=True)
            curvatures = np.linalg.norm(bends, axis=2) / np.linalg.norm(tangents, axis=2)
            is_smooth = (curvatures < MAX_CURVATURE).all(axis=0)
        sample_weights = np.ones(len(rows)) if weights is None else weights[rows, columns]
        return cls(points[is_smooth], normals[is_smooth], sample_weights[is_smooth])


@dataclass(frozen=True, eq=False)
class Correspondences:
    points: np.ndarray  # [M, 3], the transformed samples
    residuals: np.ndarray  # [M], along the normals, as fractions of the depth
    jacobian: np.ndarray  # [M, 7], by rotation, translation over `distance`, and log scale
    weights: np.ndarray  # [M], of the samples
    distance: float  # the median depth

    def compute_weights(self, tolerance: float) -> np.ndarray:
        """Return the weights [M] of the Geman-McClure loss."""
        return self.weights / (1 + (self.residuals / tolerance) ** 2) ** 2

    def measure_constraint(self, tolerance: float) -> float:
        """Return the least fraction of any similarity's squared displacement that is normal.

        It is 0 if the surfaces can slide within themselves, as a plane or a room's corner can.
        """
        weights = self.compute_weights(tolerance)
        rays = self.points / self.points[:, 2:]
        displacements = np.concatenate(
            [
                np.cross(rays[:, None], np.eye(3)),
                np.eye(3) * self.distance / self.points[:, 2:, None],
                rays[:, :, None],
            ],
            axis=2,
        ).reshape(-1, 7)
        total = displacements.T * weights.repeat(3) @ displacements
        normal = self.jacobian.T * weights @ self.jacobian
        return float(np.linalg.eigvals(np.linalg.pinv(total) @ normal).real.min())


def find_correspondences(
    samples: SurfaceSamples, live: DepthImage, transform: Similarity
) -> Correspondences | None:
    """Pair each transformed sample with the live point in its pixel. None if too few have one."""
    camera = live.camera
    points = transform.transform_points(samples.points)
    with np.errstate(divide="ignore", invalid="ignore"):
        x = points[:, 0] / points[:, 2] * camera.fx + camera.cx
        y = points[:, 1] / points[:, 2] * camera.fy + camera.cy
    is_inside = (points[:, 2] > 0) & (x >= 0) & (x < camera.width) & (y >= 0) & (y < camera.height)
    indices = np.flatnonzero(is_inside)
    targets = live.compute_local_points(y[indices].astype(int), x[indices].astype(int))
    is_measured = np.isfinite(targets[:, 2])
    indices = indices[is_measured]
    if len(indices) < MIN_CORRESPONDENCES:
        return None
    targets = targets[is_measured]
    points = points[indices]
    normals = transform.rotate_directions(samples.normals[indices]) / points[:, 2:]
    distance = float(np.median(points[:, 2]))
    offsets = np.einsum("ij,ij->i", normals, points)
    return Correspondences(
        points=points,
        residuals=np.einsum("ij,ij->i", normals, targets) - offsets,
        jacobian=np.column_stack([np.cross(points, normals), normals * distance, offsets]),
        weights=samples.weights[indices],
        distance=distance,
    )


def align_samples(
    samples: SurfaceSamples,
    live: DepthImage,
    tolerances: Iterable[float],
    start: Similarity,
    estimate_scale: bool = False,
) -> Similarity:
    """Return the transform from the samples' frame to the optical frame of `live`.

    There is one iteration for each of `tolerances`, which are fractions of the depth.
    """
    transform = start
    parameter_count = 7 if estimate_scale else 6
    for tolerance in tolerances:
        pairs = find_correspondences(samples, live, transform)
        if pairs is None:
            break
        jacobian = pairs.jacobian[:, :parameter_count]
        weighted = jacobian.T * pairs.compute_weights(tolerance)
        damping = DAMPING * len(pairs.weights) * np.eye(parameter_count)
        step = np.zeros(7)
        step[:parameter_count] = np.linalg.solve(
            weighted @ jacobian + damping, weighted @ pairs.residuals
        )
        rotation = Rotation.from_rotvec(step[:3]).as_matrix()
        update = make_pose(rotation * np.exp(step[6]), step[3:6] * pairs.distance)
        transform = Similarity(update) @ transform
    return transform
