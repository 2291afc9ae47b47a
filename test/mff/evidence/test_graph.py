"""The cluster graph, its kernels against scipy, and its connected components."""

import numpy as np
import pytest
from helpers import make_random_scene
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.transform import Rotation

from sago_ros import Scene
from sago_ros.mff.evidence.components import find_unclicked_objects
from sago_ros.mff.evidence.config import CONFIG
from sago_ros.mff.evidence.graph import (
    ClusterGraph,
    ObjectFrame,
    compute_path_costs,
    diffuse_values,
)
from sago_ros.render import GaussianSubset

given_seed = given(st.integers(0, 2**32 - 1))


def build_graph(scene, radius=1.0, axes=None):
    frame = ObjectFrame(np.zeros(3), radius, np.eye(3) if axes is None else axes)
    gaussians = GaussianSubset.from_scene(scene, np.arange(len(scene)))
    return ClusterGraph.from_gaussians(gaussians, frame)


@given_seed
def test_clusters_partition_the_gaussians_by_voxel(seed):
    scene = make_random_scene(1 + seed % 300, seed=seed)
    graph = build_graph(scene, 8.0, Rotation.random(random_state=seed).as_matrix())
    assert np.array_equal(np.bincount(graph.cluster_indices), graph.counts)
    offsets = graph.frame.to_local(scene.means) - graph.positions[graph.cluster_indices]
    assert np.abs(offsets).max() <= 1 / CONFIG.voxels_per_radius
    assert graph.neighbors.max() < len(graph)
    assert graph.find_clusters(np.array([0, 999])).tolist() == [
        graph.cluster_indices[0],
        len(graph),
    ]


def test_large_gaussians_and_other_colors_are_separate_clusters():
    scales = np.array([[0.001] * 3] * 3 + [[0.5, 0.1, 0.001]])
    harmonics = np.array([-1.5, -1.5, 1.5, -1.5])[:, None, None] * np.ones((1, 3))
    quaternions = np.tile([0.5**0.5, 0, 0, 0.5**0.5], (4, 1))
    means = np.full((4, 3), 0.01)
    opacities = np.full(4, 0.9)
    graph = build_graph(Scene.from_arrays(means, scales, quaternions, opacities, harmonics))
    first, second, bright, large = graph.cluster_indices
    assert first == second
    assert len({first, bright, large}) == 3
    assert graph.major_axes[large] == pytest.approx([0, 0.5, 0], abs=0.01)


@given_seed
def test_path_costs_and_diffusion_match_scipy(seed):
    graph = build_graph(make_random_scene(60, seed=seed))
    offsets = np.arange(len(graph) + 1) * CONFIG.neighbor_count

    def build_matrix(edge_values):
        shape = (len(graph), len(graph))
        return csr_matrix((edge_values.ravel(), graph.neighbors.ravel(), offsets), shape)

    expected = dijkstra(build_matrix(graph.edge_costs), directed=False, indices=0)
    initial_costs = np.where(np.arange(len(graph)) == 0, 0, np.inf).astype("f4")
    costs = compute_path_costs(graph.neighbors, graph.edge_costs, initial_costs)
    assert (costs >= expected - 1e-4).all()
    assert np.isclose(costs, expected, 1e-4).mean() > 0.9

    values = graph.colors[:, :2].copy()
    matrix = build_matrix(graph.affinities)
    diffused = diffuse_values(graph.neighbors, graph.affinities, values, 2)
    np.testing.assert_allclose(diffused, matrix @ (matrix @ values), atol=1e-5)


def test_only_large_separate_components_without_a_click_are_dropped():
    rng = np.random.default_rng(0)
    counts = [400, 400, 10]
    centers = np.repeat([(-0.6, 0, 0), (0.6, 0, 0), (0, 0, 0.9)], counts, axis=0)
    scene = Scene.from_arrays(
        means=centers + rng.uniform(-0.15, 0.15, centers.shape),
        scales=np.full((810, 3), 0.01),
        wxyz=np.tile([1.0, 0, 0, 0], (810, 1)),
        opacities=np.full(810, 0.9),
        harmonics=np.zeros((810, 1, 3)),
    )
    graph = build_graph(scene)

    def find_dropped_gaussians(*click_points):
        selected = np.ones(len(graph), bool)
        points = np.reshape(click_points, (-1, 3))
        return find_unclicked_objects(graph, selected, points)[graph.cluster_indices]

    assert np.array_equal(
        find_dropped_gaussians(centers[0]), np.repeat([False, True, False], counts)
    )
    assert not find_dropped_gaussians(centers[0], centers[400]).any()
    assert not find_dropped_gaussians().any()
