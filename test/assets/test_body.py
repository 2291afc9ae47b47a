import sys
from dataclasses import replace

import numpy as np
import pytest
from helpers import make_random_scene, transform_scene_and_camera
from meshes import UP, build_chair, measure_surface_errors
from scipy.spatial import ConvexHull, KDTree
from scipy.spatial.transform import Rotation
from trimesh import Trimesh

from sago_ros import Scene
from sago_ros.assets.body import MAX_PARTS, MAX_TRIANGLES, Body
from sago_ros.errors import ObjectError, SettingsError
from sago_ros.geometry.similarity import Similarity
from sago_ros.scene.demo import build_demo, build_tabletop_objects

FLOOR = np.array([0.0, 0, 1, 0])
MUG = replace(next(each for each in build_tabletop_objects() if each.name == "mug"), yaw_degrees=0)


def compute_outside_distances(points, convex_vertex_sets):
    """Return how far each point is outside the nearest convex set; negative inside."""
    equations = (ConvexHull(vertices).equations for vertices in convex_vertex_sets)
    return np.min([(points @ each[:, :3].T + each[:, 3]).max(axis=1) for each in equations], axis=0)


def is_closed(mesh):
    """Return whether the mesh bounds a volume after a float32 reader has merged its vertices."""
    vertices = (mesh.vertices - mesh.vertices[0]) / np.ptp(mesh.vertices, axis=0).max()
    return Trimesh(vertices.astype("f4"), mesh.triangles).is_volume


@pytest.fixture(scope="module")
def mug_body():
    return Body("mug", build_demo([MUG]).scene, UP, FLOOR)


@pytest.fixture(scope="module")
def mug_mesh(mug_body):
    return mug_body.compute_mesh()


def test_mug_mesh_is_closed_and_within_a_percent_of_the_true_surface(mug_mesh):
    assert is_closed(mug_mesh)
    assert len(mug_mesh.triangles) <= MAX_TRIANGLES
    assert measure_surface_errors(mug_mesh, MUG).mean() < 0.01
    assert Trimesh(mug_mesh.vertices, mug_mesh.triangles).euler_number == 0  # one handle


def test_mug_mesh_has_a_flat_base_on_the_support(mug_mesh):
    mesh = Trimesh(mug_mesh.vertices, mug_mesh.triangles)
    is_base = (np.abs(mesh.triangles[..., 2]) < 2e-5).all(axis=1)
    assert mesh.bounds[0, 2] > -1e-6
    assert mesh.area_faces[is_base].sum() == pytest.approx(np.pi * 0.046**2, rel=0.1)


def test_mug_mesh_has_the_colors_of_the_gaussians(mug_body, mug_mesh):
    gaussians = mug_body.gaussians
    nearest = KDTree(gaussians.means).query(mug_mesh.vertices)[1]
    expected = 255 * (0.5 + 0.2821 * gaussians.harmonics[nearest, 0])
    assert np.median(np.abs(mug_mesh.colors - expected).max(axis=1)) < 20


def test_hull_encloses_the_mesh_and_the_gaussians(mug_body, mug_mesh):
    points = np.vstack([mug_mesh.vertices, mug_body.gaussians.means])
    assert compute_outside_distances(points, [mug_body.shape.hull_vertices]).max() < 1e-6


def test_mug_parts_enclose_the_mesh_and_exclude_the_cavity_and_the_handle_gap(mug_body, mug_mesh):
    parts = mug_body.compute_convex_parts()
    vertex_sets = [part.vertices for part in parts]
    face_centers = mug_mesh.vertices[mug_mesh.triangles].mean(axis=1)
    surface = np.vstack([mug_mesh.vertices, face_centers])
    free_points = np.array([(0, 0, 0.03), (0, 0, 0.11), (0.061, 0, 0.06)])
    assert len(parts) <= MAX_PARTS
    assert all(map(is_closed, parts))
    assert compute_outside_distances(surface, vertex_sets).max() < 1e-6
    assert compute_outside_distances(free_points, vertex_sets).min() > 0


def test_padding_keeps_the_mesh_that_far_inside(mug_body, mug_mesh):
    parts = mug_body.compute_convex_parts(padding=0.01, max_parts=3)
    distances = compute_outside_distances(mug_mesh.vertices, [part.vertices for part in parts])
    assert len(parts) == 3
    assert distances.max() == pytest.approx(-0.01, abs=1e-4)


def test_smallest_triangle_limit_gives_a_closed_mesh(mug_body):
    mesh = mug_body.compute_mesh(max_triangles=200)
    assert len(mesh.triangles) <= 200
    assert is_closed(mesh)


def test_chair_parts_leave_the_space_under_the_seat_free_in_any_frame():
    demo = build_demo([build_chair(spacing=0.012)])
    rotation = Rotation.random(random_state=3)
    frame = Similarity.from_parts(rotation.as_matrix(), (300, -200, 50), 100)
    scene, _ = transform_scene_and_camera(demo.scene, demo.camera, rotation, 100, frame.translation)
    up = rotation.apply(UP)
    body = Body("chair", scene, up, np.append(up, -up @ frame.translation))
    parts = [part.transformed(frame.inverted()) for part in body.compute_convex_parts()]
    under_seat = np.random.default_rng(0).uniform((-0.13, -0.2, 0), (0.13, 0.2, 0.37), (500, 3))
    assert compute_outside_distances(under_seat, [part.vertices for part in parts]).min() > 0
    assert min(part.vertices[:, 2].min() for part in parts) == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(("count", "support"), [(1, None), (2, FLOOR), (30, FLOOR)])
def test_random_gaussians_give_a_closed_mesh(count, support):
    scene = make_random_scene(count, seed=count)
    scene = Scene.from_arrays(
        scene.means / 5, scene.scales + 0.03, scene.wxyz, np.full(count, 0.9), scene.harmonics
    )
    body = Body("cloud", scene, UP, support)
    assert is_closed(body.compute_mesh())
    assert all(map(is_closed, body.compute_convex_parts(max_parts=3)))


def test_transparent_gaussians_are_refused():
    scene = make_random_scene(20)
    scene = Scene.from_arrays(
        scene.means, scene.scales, scene.wxyz, np.full(20, 0.01), scene.harmonics
    )
    with pytest.raises(ObjectError, match="too transparent"):
        Body("haze", scene, UP, None).compute_mesh()


@pytest.mark.parametrize(
    ("method", "parameter", "value"),
    [
        *(("compute_mesh", "max_triangles", value) for value in (0, 10**9, 500.5, None)),
        *(("compute_convex_parts", "padding", value) for value in (-1, np.nan, np.inf, "1")),
        *(("compute_convex_parts", "max_parts", value) for value in (0, 1000, True)),
    ],
)
def test_invalid_argument_is_refused(mug_body, method, parameter, value):
    with pytest.raises(SettingsError, match=parameter):
        getattr(mug_body, method)(**{parameter: value})


def test_missing_extra_is_named(mug_body, monkeypatch):
    monkeypatch.setitem(sys.modules, "manifold3d", None)
    with pytest.raises(SettingsError, match=r"pip install '\.\[assets\]'"):
        mug_body.compute_mesh()
