"""The estimate of up, and the overview camera that depends on it."""

import numpy as np
import pytest
from helpers import transform_scene_and_camera
from scipy.spatial.transform import Rotation
from up import load_cases, measure_angle, measure_errors

from sago_ros import Camera, Scene, load_scene, make_renderer
from sago_ros.errors import SettingsError
from sago_ros.geometry.up import DominantPlanes, parse_up
from sago_ros.planning.overview import find_overview_camera
from sago_ros.scene.demo import (
    DemoObject,
    build_demo,
    compute_wood_colors,
    make_cuboid,
    make_surface_of_revolution,
    make_torus,
)

UP = np.array([0.0, 0, 1])
ROOM_SIZE = np.array([4.0, 3.0, 2.4])
CAPTURES = "ambulance", "apartment", "farm_kitchen", "nyc_kitchen", "vr_lab", "woobles"


def build_room(faces):
    """Return a furnished room with some of a cuboid's `faces`: 0 to 3 walls, 4 floor, 5 ceiling."""
    surfaces = make_cuboid(*ROOM_SIZE)
    objects = [
        DemoObject("", [surfaces[face] for face in faces], compute_wood_colors, spacing=0.04)
    ]
    for x, y in (-1.2, -0.8), (1.3, -0.7), (1.1, 0.9), (-1.0, 0.8):
        objects.append(
            DemoObject("", make_cuboid(0.7, 0.6, 0.6), compute_wood_colors, (x, y, 0), spacing=0.03)
        )
        objects.append(
            DemoObject(
                "",
                [make_torus(0, 0.12, 0.12, 0.5)],
                compute_wood_colors,
                (x, y, 0.6),
                spacing=0.012,
            )
        )
    return build_demo(objects).scene


def build_point_scene(means):
    count = len(means)
    scales = np.full((count, 3), 0.01)
    wxyz = np.tile([1.0, 0, 0, 0], (count, 1))
    return Scene.from_arrays(means, scales, wxyz, np.full(count, 0.9), np.zeros((count, 1, 3)))


def build_camera(pitch, roll, yaw=20):
    forward = Rotation.from_euler("yz", [-pitch, yaw], degrees=True).apply([1, 0, 0])
    image_up = Rotation.from_rotvec(roll * forward, degrees=True).apply(UP)
    return Camera.from_look_at(1.4 * UP, 1.4 * UP + forward, image_up)


@pytest.fixture(scope="module")
def room():
    return build_room(range(6))


@pytest.mark.parametrize("seed", range(3))
def test_up_is_found_in_any_orientation_and_unit(room, seed):
    rotation = Rotation.random(random_state=seed)
    scene, camera = transform_scene_and_camera(
        room, build_camera(-20, 5), rotation, 30.0 ** (seed - 1), 5.0
    )
    best_by_geometry = scene.planes.normals[scene.planes.scores.argmax()]
    assert measure_angle(best_by_geometry, rotation.apply(UP)) < 2
    assert measure_angle(scene.planes.estimate_up(camera), rotation.apply(UP)) < 2


@pytest.mark.parametrize("is_closed", [True, False])
def test_up_is_found_from_upright_camera_at_any_pitch(room, is_closed):
    planes = (room if is_closed else build_room(faces=(3, 4))).planes
    for pitch, roll, yaw in (-45, -8, 30), (-20, 8, 90), (0, 0, 90), (15, 0, 200):
        assert measure_angle(planes.estimate_up(build_camera(pitch, roll, yaw)), UP) < 2


def test_camera_finds_up_in_room_without_floor():
    planes = build_room(range(4)).planes
    for yaw in range(0, 360, 45):
        assert measure_angle(planes.estimate_up(build_camera(-25, 3, yaw)), UP) < 2


@pytest.mark.parametrize("roll", range(0, 360, 45))
def test_up_is_found_from_overhead_camera_with_any_roll(demo, roll):
    assert measure_angle(demo.scene.planes.estimate_up(build_camera(-80, roll)), UP) < 2


@pytest.mark.parametrize(
    ("eye", "roll"), [((0, -3, 1.5), 0), ((0, -3, 0.8), 20), ((0, -1.2, 4), 170)]
)
def test_camera_selects_floor_over_larger_wall(eye, roll):
    x, y = np.random.default_rng(0).uniform(-2, 2, (2, 1000))
    points = np.where(
        (np.arange(1000) < 450)[:, None], np.c_[x, y - 2, 0 * x], np.c_[x, 0 * x, y + 2]
    )
    tilted = Rotation.from_euler("y", roll, degrees=True).apply([0, 0, 1])
    camera = Camera.from_look_at(eye, (0, -1, 0.2), (1, 0, 0) if roll > 90 else tilted)
    assert DominantPlanes.from_points(points, points).estimate_up(camera) == pytest.approx(
        UP, abs=0.02
    )


@pytest.mark.parametrize("count", [1, 3, 200])
def test_coincident_gaussians_use_default_or_camera_up(count):
    planes = build_point_scene(np.ones((count, 3))).planes
    camera = build_camera(-20, 0)
    assert planes.up == pytest.approx([0, -1, 0])
    assert planes.estimate_up(camera) == pytest.approx(-camera.rotation[:, 1])


@pytest.mark.parametrize("spread", [(1, 1, 1), (1, 0, 0)])
def test_scene_without_surfaces_follows_camera(spread):
    planes = build_point_scene(np.random.default_rng(0).normal(size=(5000, 3)) * spread).planes
    for roll in 0, 90, 180:
        camera = build_camera(-10, roll)
        assert measure_angle(planes.estimate_up(camera), -camera.rotation[:, 1]) < 60


@pytest.mark.parametrize("target", [None, (1.3, -0.7, 0.7)])
def test_overview_is_inside_room(room, target):
    camera = find_overview_camera(room, make_renderer(room, "cpu"), target=target)
    assert (abs(camera.position - UP * ROOM_SIZE / 2) < ROOM_SIZE / 2).all()
    assert camera.rotation[:, 1] @ UP < -0.7
    if target is not None:
        assert camera.project(np.array([target]))[0][0] == pytest.approx([640, 360], abs=0.1)


@pytest.mark.parametrize(("size", "fov"), [((1280, 720), 60), ((300, 800), 15)])
def test_overview_frames_object_with_uneven_density(size, fov):
    body = DemoObject("", [make_torus(0, 0.1, 0.1, 0.5)], compute_wood_colors, spacing=0.004)
    neck = DemoObject(
        "",
        [make_surface_of_revolution((0.02, 0.2), (0.02, 0.5))],
        compute_wood_colors,
        spacing=0.008,
    )
    scene = build_demo([body, neck]).scene
    camera = find_overview_camera(scene, make_renderer(scene, "cpu"), size, fov, up="z")
    pixels = camera.project(scene.means)[0] / size
    assert ((pixels > 0) & (pixels < 1)).all()
    assert np.ptp(pixels, axis=0).max() > 0.6


@pytest.mark.parametrize("name", CAPTURES)
def test_up_is_found_in_capture(shared_directory, name):
    error, camera_errors = measure_errors(
        *load_cases(shared_directory / "data" / "captures" / name)
    )
    assert error < 5
    assert max(camera_errors) < 5


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("reports/bowl_y_up.ply", (0, 1, 0)),
        ("formats/real/bonsai.sog", (0, -1, 0)),
        ("formats/real/guitar.compressed.ply", (0, -1, 0)),
        ("formats/real/plant.splat", (0, -1, 0)),
    ],
)
def test_up_is_found_in_cropped_scan(shared_directory, path, expected):
    assert measure_angle(load_scene(shared_directory / "data" / path).planes.up, expected) < 5


@pytest.mark.parametrize("up", ["-y", " -Y", "\N{MINUS SIGN}y", "0,-2,0", "[0 -1 0]", (0, -3, 0)])
def test_up_is_parsed_in_common_notations(up):
    assert parse_up(up).tolist() == [0, -1, 0]


@pytest.mark.parametrize("up", ["", "w", "0,0,0", "1,2", (np.nan, 0, 1), 3])
def test_invalid_up_is_refused(up):
    with pytest.raises(SettingsError, match="Up must be"):
        parse_up(up)
