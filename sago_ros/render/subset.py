"""The Gaussians of one request, quantized to 32 bytes each for the transfer to the `mff` node."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sago_ros.scene.columns import SH0
from sago_ros.scene.gaussians import Scene, get_max_scale
from sago_ros.utils.indices import IndexArray
from sago_ros.utils.threads import THREAD_COUNT, get_chunk_range, kernel, run_in_parallel

MAX_SAMPLE_COUNT = 4000
QUATERNION_SCALE = 127
OPACITY_SCALE = 255


@dataclass(frozen=True, eq=False)
class GaussianSubset:
    indices: IndexArray
    means: np.ndarray  # [N, 3]
    scales: np.ndarray  # [N, 3]
    quaternions: np.ndarray  # [N, 4] int8, wxyz times QUATERNION_SCALE
    alphas: np.ndarray  # [N] uint8, opacities times OPACITY_SCALE
    colors: np.ndarray  # [N, 3] uint8, without the view-dependent terms

    @classmethod
    def from_scene(cls, scene: Scene, indices: np.ndarray) -> GaussianSubset:
        """Copy and quantize the Gaussians at `indices`, whose bounds are not checked."""
        return cls(indices, *scene.read_rows(_quantize_rows, indices))

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, mask: np.ndarray) -> GaussianSubset:
        """Return the Gaussians at which `mask` [N] is true."""
        offsets = np.flatnonzero(mask)
        return GaussianSubset(
            **{name: column.take(offsets, axis=0) for name, column in vars(self).items()}
        )

    @property
    def wxyz(self) -> np.ndarray:
        return self.quaternions / np.float32(QUATERNION_SCALE)

    @property
    def opacities(self) -> np.ndarray:
        return self.alphas / np.float32(OPACITY_SCALE)

    def sample_means(self) -> np.ndarray:
        """Return at most `MAX_SAMPLE_COUNT` means, at a constant stride."""
        return self.means[:: len(self) // MAX_SAMPLE_COUNT + 1]

    def compute_centroid(self) -> np.ndarray:
        return np.einsum("ij->j", self.means.astype(float)) / len(self)

    def compute_bounding_sphere(self) -> tuple[np.ndarray, float]:
        """Return the center [3] and the radius, ignoring outliers."""
        points = self.sample_means()
        max_scales = get_max_scale(self.scales[:MAX_SAMPLE_COUNT])
        center = np.percentile(points, (0.5, 99.5), axis=0).mean(axis=0)
        radius = np.percentile(np.linalg.norm(points - center, axis=1), 99.5)
        return center, float(radius + np.median(max_scales))


def _quantize_rows(scene: Scene, indices: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the fields of a `GaussianSubset` that follow `indices`."""
    count = len(indices)
    means = np.empty((count, 3), scene.coordinate_dtype)
    scales = np.empty((count, 3), np.float32)
    quaternions = np.empty((count, 4), np.int8)
    alphas = np.empty(count, np.uint8)
    colors = np.empty((count, 3), np.uint8)
    inputs = scene.means, scene.scales, scene.wxyz, scene.opacities, scene.harmonics
    outputs = means, scales, quaternions, alphas, colors
    run_in_parallel(_quantize_gaussians, THREAD_COUNT, indices, inputs, outputs)
    return outputs


@kernel
def _quantize_gaussians(
    chunk: int, chunk_count: int, indices: np.ndarray, inputs: tuple, outputs: tuple
) -> None:
    scene_means, scene_scales, wxyz, opacities, harmonics = inputs
    means, scales, quaternions, alphas, colors = outputs
    start, stop = get_chunk_range(chunk, chunk_count, len(indices))
    for offset in range(np.uint64(start), np.uint64(stop)):  # unsigned indexing is faster in numba
        index = np.uint64(indices[offset])
        for axis in range(3):
            means[offset, axis] = scene_means[index, axis]
            scales[offset, axis] = scene_scales[index, axis]
            level = harmonics[index, 0, axis] * np.float32(255 * SH0) + np.float32(128)
            colors[offset, axis] = np.int32(min(max(level, np.float32(0)), np.float32(255)))
        for axis in range(4):
            component = wxyz[index, axis] * np.float32(QUATERNION_SCALE)
            quaternions[offset, axis] = np.int32(np.rint(component))
        alphas[offset] = np.int32(np.rint(opacities[index] * np.float32(OPACITY_SCALE)))
