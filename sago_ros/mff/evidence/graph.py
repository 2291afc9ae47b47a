"""The Gaussians around an object, merged into clusters with edges to their neighbors.

Small Gaussians of one voxel and color form a cluster, which bounds the work for a dense scene.
A Gaussian that is larger than its voxel is a cluster by itself.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from sago_ros.mff.evidence.config import CONFIG
from sago_ros.render.subset import OPACITY_SCALE, QUATERNION_SCALE, GaussianSubset
from sago_ros.utils.threads import THREAD_COUNT, inlined, kernel

# The columns of the table that `_sum_clusters` returns. A vector has three columns.
POSITION = 0
COLOR = 3
SCALES = 6
OPACITY = 9
AREA = 10
COUNT = 11
MAX_AREA = 12
MAJOR_AXIS = 13
MEDIAN_AXIS = 16
NORMAL = 19
COLUMN_COUNT = 22


@dataclass(frozen=True, eq=False)
class ObjectFrame:
    """Coordinates in which the object is about a unit ball, with z up."""

    center: np.ndarray  # [3]
    radius: float
    axes: np.ndarray  # [3, 3], as rows

    def to_local(self, points: np.ndarray) -> np.ndarray:
        return (points - self.center) @ (self.axes.T / self.radius)

    def to_world(self, points: np.ndarray) -> np.ndarray:
        return points @ (self.axes * self.radius) + self.center


@dataclass(frozen=True, eq=False)
class ClusterGraph:
    """All lengths are in the object frame."""

    frame: ObjectFrame
    gaussians: GaussianSubset  # N of them
    cluster_indices: np.ndarray  # [N]
    positions: np.ndarray  # [C, 3]
    colors: np.ndarray  # [C, 3], from 0 to 1
    scales: np.ndarray  # [C, 3], descending
    major_axes: np.ndarray  # [C, 3], one standard deviation long
    median_axes: np.ndarray  # [C, 3], likewise
    normals: np.ndarray  # [C, 3]
    opacities: np.ndarray  # [C]
    counts: np.ndarray  # [C], of Gaussians
    areas: np.ndarray  # [C], the opaque area, without the overlap between its Gaussians
    masses: np.ndarray  # [C], the same in voxel faces, and at most 1 for a large Gaussian
    neighbors: np.ndarray  # [C, K]
    edge_costs: np.ndarray  # [C, K]: length, plus penalties for gaps and for changes of color
    affinities: np.ndarray  # [C, K], which decrease with the cost; each row sums to 1

    @classmethod
    def from_gaussians(cls, gaussians: GaussianSubset, frame: ObjectFrame) -> ClusterGraph:
        """Cluster `gaussians`, of which there must be at least one, on the host."""
        positions = frame.to_local(gaussians.means).astype("f4")
        scales = gaussians.scales / np.float32(frame.radius)
        unsorted_indices, voxel_indices, face_areas = _assign_clusters(
            positions=positions,
            scales=scales,
            colors=gaussians.colors,
            voxels_per_radius=CONFIG.voxels_per_radius,
            extent=CONFIG.crop_extent,
            fine_extent=CONFIG.fine_extent,
            color_split=CONFIG.color_split,
        )
        cluster_count = len(voxel_indices)
        order = np.argsort(voxel_indices)  # `compute_path_costs` converges quickly in spatial order
        ranks = np.empty(cluster_count, np.int32)
        ranks[order] = np.arange(cluster_count)
        cluster_indices = ranks[unsorted_indices]
        face_areas = face_areas[order]

        table = _sum_clusters(
            clusters=cluster_indices,
            cluster_count=cluster_count,
            positions=positions,
            scales=scales,
            quaternions=gaussians.quaternions,
            alphas=gaussians.alphas,
            colors=gaussians.colors,
            frame_axes=frame.axes.astype("f4"),
        )
        table[:, :AREA] /= table[:, AREA, None]

        def copy_vectors(column: int) -> np.ndarray:
            return table[:, column : column + 3].copy()

        positions = copy_vectors(POSITION)
        colors = copy_vectors(COLOR)
        scales = copy_vectors(SCALES)
        opacities, raw_areas, counts = table[:, OPACITY : COUNT + 1].T.copy()
        occupied_areas = -np.expm1(-raw_areas / face_areas) * face_areas
        tree = KDTree(positions, balanced_tree=False, compact_nodes=False)
        neighbor_ranks = np.arange(1, CONFIG.neighbor_count + 1).clip(max=cluster_count - 1) + 1
        _, neighbors = tree.query(positions, k=neighbor_ranks, eps=0.2, workers=THREAD_COUNT)
        neighbors = neighbors.astype("u4")
        edge_costs = _compute_edge_costs(neighbors, positions, colors, scales, face_areas**0.5)
        affinities = (edge_costs + np.float32(0.03)) ** -2
        return cls(
            frame=frame,
            gaussians=gaussians,
            cluster_indices=cluster_indices,
            positions=positions,
            colors=colors,
            scales=scales,
            major_axes=copy_vectors(MAJOR_AXIS),
            median_axes=copy_vectors(MEDIAN_AXIS),
            normals=copy_vectors(NORMAL),
            opacities=opacities,
            counts=counts,
            areas=np.maximum(occupied_areas, table[:, MAX_AREA]),
            masses=occupied_areas * np.float32(CONFIG.voxels_per_radius**2),
            neighbors=neighbors,
            edge_costs=edge_costs,
            affinities=affinities / affinities.sum(axis=1, keepdims=True),
        )

    def __len__(self) -> int:
        return len(self.positions)

    def find_clusters(self, indices: np.ndarray) -> np.ndarray:
        """Return the cluster of each of the scene's `indices`, or `len(self)` if it has none."""
        member_indices = self.gaussians.indices
        offsets = np.searchsorted(member_indices, indices).clip(max=len(member_indices) - 1)
        is_member = member_indices[offsets] == indices
        return np.where(is_member, self.cluster_indices[offsets], len(self))

    def sum_by_cluster(self, clusters: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Sum `values` [M] by the `clusters` [M] that `find_clusters` returned."""
        return np.bincount(clusters, values, len(self) + 1)[:-1].astype("f4")

    def select_gaussians(self, selected: np.ndarray) -> GaussianSubset:
        """Return the Gaussians of the `selected` [C] clusters."""
        return self.gaussians[selected[self.cluster_indices]]


@kernel
def _assign_clusters(
    positions: np.ndarray,
    scales: np.ndarray,
    colors: np.ndarray,
    voxels_per_radius: int,
    extent: float,
    fine_extent: float,
    color_split: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each Gaussian's cluster [N], and each cluster's voxel index and face area [C]."""
    side = int(2 * extent * voxels_per_radius)
    slots = np.full((side**3, 2), -1, np.int32)  # the clusters of each voxel, one for each color
    clusters, first_members = np.empty((2, len(positions)), np.int32)
    voxel_indices = np.empty(len(positions), np.int64)
    face_areas = np.empty(len(positions), "f4")
    count = 0
    for index, position in enumerate(positions):
        step = 1 + (position[0] ** 2 + position[1] ** 2 + position[2] ** 2 > fine_extent**2)
        voxel_index = 0
        voxel_size = step / voxels_per_radius
        for axis in range(3):
            coordinate = int(min(max((position[axis] + extent) * voxels_per_radius, 0), side - 1))
            voxel_index = voxel_index * side + (coordinate & -step)
        is_small = max(scales[index, 0], scales[index, 1], scales[index, 2]) < voxel_size
        slot = 0
        if is_small and slots[voxel_index, 0] >= 0:
            other = first_members[slots[voxel_index, 0]]
            squared_distance = 0.0
            for channel in range(3):
                squared_distance += (
                    np.float32(colors[index, channel]) - colors[other, channel]
                ) ** 2
            slot = int(squared_distance > (255 * color_split) ** 2)
        if is_small and slots[voxel_index, slot] >= 0:
            clusters[index] = slots[voxel_index, slot]
            continue
        if is_small:
            slots[voxel_index, slot] = count
        clusters[index] = count
        first_members[count] = index
        voxel_indices[count] = voxel_index
        face_areas[count] = voxel_size**2
        count += 1
    return clusters, voxel_indices[:count], face_areas[:count]


@inlined
def _rotate_basis_vector(quaternion: np.ndarray, axis: int) -> tuple[float, float, float]:
    w = quaternion[0] / QUATERNION_SCALE
    x = quaternion[1] / QUATERNION_SCALE
    y = quaternion[2] / QUATERNION_SCALE
    z = quaternion[3] / QUATERNION_SCALE
    if axis == 0:
        return 1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)
    if axis == 1:
        return 2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x)
    return 2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y)


@kernel
def _sum_clusters(
    clusters: np.ndarray,
    cluster_count: int,
    positions: np.ndarray,
    scales: np.ndarray,
    quaternions: np.ndarray,
    alphas: np.ndarray,
    colors: np.ndarray,
    frame_axes: np.ndarray,
) -> np.ndarray:
    """Return [C, COLUMN_COUNT]: sums weighted by area, and the axes of the largest Gaussian."""
    table = np.zeros((cluster_count, COLUMN_COUNT), np.float32)
    for index, cluster in enumerate(clusters):
        scale = scales[index]
        row = table[cluster]
        major = 0 if scale[0] >= max(scale[1], scale[2]) else 1 if scale[1] >= scale[2] else 2
        median = (major + 1) % 3
        minor = (major + 2) % 3
        if scale[median] < scale[minor]:
            median, minor = minor, median
        opacity = alphas[index] / OPACITY_SCALE
        area = min(2 * np.pi * opacity * scale[major] * scale[median], 1e3) + 1e-12
        for offset, axis in enumerate((major, median, minor)):
            row[POSITION + offset] += area * positions[index, offset]
            row[COLOR + offset] += area * colors[index, offset] / 255
            row[SCALES + offset] += area * min(scale[axis], 1e3)
            if area > row[MAX_AREA]:
                x, y, z = _rotate_basis_vector(quaternions[index], axis)
                for local in range(3):
                    basis = frame_axes[local]
                    length = min(scale[axis], 1e3) if offset < 2 else 1
                    component = basis[0] * x + basis[1] * y + basis[2] * z
                    row[MAJOR_AXIS + 3 * offset + local] = length * component
        row[OPACITY] += area * opacity
        row[AREA] += area
        row[COUNT] += 1
        row[MAX_AREA] = max(row[MAX_AREA], area)
    return table


@kernel
def _compute_edge_costs(
    neighbors: np.ndarray,
    positions: np.ndarray,
    colors: np.ndarray,
    scales: np.ndarray,
    voxel_sizes: np.ndarray,
) -> np.ndarray:
    costs = np.empty(neighbors.shape, np.float32)
    for cluster in range(len(neighbors)):
        for edge, other in enumerate(neighbors[cluster]):
            squared_length = np.float32(0)
            contrast = np.float32(0)
            for axis in range(3):
                squared_length += (positions[cluster, axis] - positions[other, axis]) ** 2
                contrast += (colors[cluster, axis] - colors[other, axis]) ** 2
            length = np.sqrt(squared_length)
            extent = voxel_sizes[cluster] + 2 * min(scales[cluster, 1], scales[other, 1])
            costs[cluster, edge] = length + 4 * max(length - extent, 0) + 0.3 * np.sqrt(contrast)
    return costs


@kernel
def compute_path_costs(
    neighbors: np.ndarray, edge_costs: np.ndarray, initial_costs: np.ndarray
) -> np.ndarray:
    """Lower `initial_costs` [C] along the shortest paths, by four relaxation sweeps."""
    costs = initial_costs.copy()
    count = len(neighbors)
    for sweep in range(4):
        for step in range(count):
            cluster = np.uint32(count - 1 - step if sweep % 2 else step)
            cost = costs[cluster]
            for edge in range(neighbors.shape[1]):
                cost = min(cost, costs[neighbors[cluster, edge]] + edge_costs[cluster, edge])
            costs[cluster] = cost
            for edge in range(neighbors.shape[1]):
                other = neighbors[cluster, edge]
                costs[other] = min(costs[other], cost + edge_costs[cluster, edge])
    return costs


@kernel
def diffuse_values(
    neighbors: np.ndarray, affinities: np.ndarray, values: np.ndarray, step_count: int
) -> np.ndarray:
    """Replace `values` [C, 2] by their neighbors' sum under `affinities` [C, K], repeatedly."""
    source = values.copy()
    target = np.empty_like(values)
    for _ in range(step_count):
        for cluster in range(len(neighbors)):
            first_sum = np.float32(0)
            second_sum = np.float32(0)
            for edge in range(neighbors.shape[1]):
                other = neighbors[cluster, edge]
                affinity = affinities[cluster, edge]
                first_sum += affinity * source[other, 0]
                second_sum += affinity * source[other, 1]
            target[cluster, 0] = first_sum
            target[cluster, 1] = second_sum
        source, target = target, source
    return source
