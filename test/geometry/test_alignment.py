"""`sago align`: reading the matches, fitting them, and refusing unverified fits."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation

from sago_ros import Camera
from sago_ros.errors import SettingsError
from sago_ros.geometry.alignment import Criteria, Matches, fit_placement
from sago_ros.geometry.similarity import Similarity

ROTATION = Rotation.from_euler("xyz", (20, -70, 110), degrees=True)
PLACEMENT = Similarity.from_parts(ROTATION.as_matrix(), (1, -2, 1e-7), 0.25)
SCENE_UP = PLACEMENT.rotation[2]
UP_OPTION = "--up=" + ",".join(map(str, SCENE_UP))
SCENE_POINTS = np.random.default_rng(0).uniform(-3, 3, (5, 3))
ROWS = [
    [f"{v:.7f}" for v in row]
    for row in np.hstack([SCENE_POINTS, PLACEMENT.transform_points(SCENE_POINTS)])
]

# In the robot's frame.
TABLE = np.array([(0.3, 0.45, 0.1), (0.3, -0.45, 0.1), (0.9, -0.45, 0.1), (0.9, 0.45, 0.1)])
LAYOUTS = {
    "triangle": TABLE[:3],
    "table": TABLE,
    "triangle and object": np.vstack([TABLE[:3], (0.72, -0.13, 0.29)]),
    "table and object": np.vstack([TABLE, (0.72, -0.13, 0.29)]),
}


def write_points(robot_points, measured_points=None, placement=PLACEMENT):
    measured_points = robot_points if measured_points is None else measured_points
    np.savetxt(
        "matches.txt",
        np.hstack([placement.inverted().transform_points(robot_points), measured_points]),
    )


def write_poses(eyes, camera_axes=(1, 1, 1), has_orientations=True):
    entries = []
    lines = []
    for index, eye in enumerate(np.array(eyes, float)):
        camera = Camera.from_look_at(eye, eye + np.array([0, 1, -1]), (0, 0, 1))
        pose = PLACEMENT.inverted().transform_pose(camera.camera_to_world)
        entry = {"img_name": f"{index}", "width": 4, "height": 3, "fx": 4, "fy": 4}
        entries.append(
            entry | {"position": pose[:3, 3].tolist(), "rotation": pose[:3, :3].tolist()}
        )
        values = *eye, *Rotation.from_matrix(camera.rotation * camera_axes).as_quat()
        lines.append(f"{index}.jpg " + " ".join(map(str, values[: 7 if has_orientations else 3])))
    Path("cameras.json").write_text(json.dumps(entries))
    Path("matches.txt").write_text("\n".join(lines))


def read_parameters(node="map_server"):
    return yaml.safe_load(Path("placement.yaml").read_text())[f"/**/{node}"]["ros__parameters"]


def assert_accepted(sago, *arguments):
    exit_code, stdout, stderr = sago(
        "align", "matches.txt", *arguments, "--frame", "base: link", "--json"
    )
    assert exit_code == 0, stderr
    parameters = read_parameters()
    report = json.loads(stdout)
    assert (parameters["frame"], parameters["scale"]) == ("base: link", pytest.approx(0.25))
    assert parameters["position"] == pytest.approx(PLACEMENT.translation, abs=1e-6)
    assert (Rotation.from_quat(parameters["orientation"]) * ROTATION.inv()).magnitude() < 1e-6
    assert report["residual"] < 1e-6
    return report


def assert_refused(sago, cause, *arguments):
    exit_code, _, stderr = sago("align", "matches.txt", *arguments)
    assert (exit_code, Path("placement.yaml").exists()) == (1, False)
    assert cause in stderr


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(map(" ".join, ROWS)),
        "\ufeffCorners, 2027-01-09\r\n\r\nx1,y1,z1,x2,y2,z2\r\n"
        + "\r\n".join(map(",".join, ROWS))
        + "\r\n,,,\r\n",
        "# accurate to 2 mm\n"
        + "\n".join(f'"corner {n}", ' + ", ".join(row) for n, row in enumerate(ROWS)),
        "\n".join(f"{n};" + ";".join(row).replace(".", ",") for n, row in enumerate(ROWS)),
        "\n".join(map("\t".join, ROWS)).replace("-", "\N{MINUS SIGN}"),
        "\n".join(" ".join(row) + "  # front, left; 2 cm in" for row in ROWS),
    ],
    ids=range(6),
)
def test_every_row_is_read_in_common_formats(sago, text):
    Path("matches.txt").write_text(text, encoding="utf-8", newline="")
    assert assert_accepted(sago)["up"] is None
    assert "of 5 matches" in sago("align", "matches.txt", "--overwrite")[1]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (ROWS[:2], "At least 3"),
        ([[str(n)] * 6 for n in range(4)], "one line"),
        ([*ROWS[:3], ROWS[0]], "same point is in line 1 and line 4"),
        ([ROWS[0][:5], *ROWS], "Line 1"),
        ([[*ROWS[0], "m"], *ROWS[1:]], "Line 1"),
        ([[f"{value}m" for value in ROWS[0]], *ROWS[1:]], "Line 1"),
        ([[f"{value} m" for value in ROWS[0]], *ROWS[1:]], "Line 1"),
        ([[*ROWS[0], "front", "left", "corner"], *ROWS[1:]], "Line 1"),
        ([[*row, "0.002"] for row in ROWS], "Line 1"),
        ([["0", *ROWS[0]], ["1", *ROWS[1][1:]], ["2", *ROWS[2]]], "Line 2"),
        ([["1,2,3,,4,5,6"], *ROWS], "Line 1"),
        ([*ROWS, ["1", "2", "3", "4", "5", "nan"]], "Line 6"),
        ([*ROWS, ["1", "2", "3", "4", "5", "1e300"]], "Line 6"),
        ([*ROWS, ["#N/A", *ROWS[0][1:]]], "Line 6"),
        ([["#DIV/0!", *ROWS[0][1:]], *ROWS], "Line 1"),
        ([list("yxzyxz"), *ROWS], "columns"),
        ([[f"{side}_{axis}" for side in ("robot", "scene") for axis in "xyz"], *ROWS], "columns"),
        ([["# robot: x y z, scene: x y z"], *ROWS], "columns"),
        ([["x y z x_mm y_mm z_mm"], *ROWS], "unit mm"),
        ([*ROWS[:4], [*ROWS[4][:5], "2.5"]], "do not fit"),
        ([*ROWS, ["Total", *map(str, np.array(ROWS, float).sum(axis=0))]], "do not fit"),
    ],
)
def test_invalid_matches_are_refused(sago, rows, cause):
    Path("matches.txt").write_text("\n".join(map(" ".join, rows)))
    assert_refused(sago, cause)


@pytest.mark.parametrize("option", ["--frame=/", "--tolerance=nan", "--max-tilt=0", "--up=w"])
def test_invalid_option_is_refused(sago, option):
    write_points(LAYOUTS["table and object"])
    assert_refused(sago, option.partition("=")[0].strip("-"), option)


@pytest.mark.parametrize("layout", ["triangle", "table"])
def test_coplanar_points_require_up(sago, layout):
    write_points(LAYOUTS[layout])
    assert_refused(sago, "--scene or --up")
    assert assert_accepted(sago, UP_OPTION)["up"] == pytest.approx([0, 0, 1])


def test_up_is_estimated_from_scene_unless_stated(sago, demo_files):
    write_points(TABLE, TABLE * (1, -1, 1), Similarity())
    assert_refused(sago, "-1.000, 180.0 degrees", "--scene", demo_files[0])
    exit_code, stdout, _ = sago("align", "matches.txt", "--scene", demo_files[0], "--up=-z")
    assert (exit_code, "lands on 0.000 0.000 1.000" in stdout) == (0, True)


def test_points_on_a_wall_are_refused_with_up(sago):
    write_points(TABLE[:, ::-1])
    assert_refused(sago, "mirrored", UP_OPTION)
    write_points(TABLE[:3, ::-1])
    assert_refused(sago, "could not be detected", UP_OPTION)


def test_frame_up_is_written_for_the_nodes(sago):
    write_points(TABLE)
    assert_accepted(sago, "--up=" + ",".join(map(str, -SCENE_UP)), "--frame-up=-z")
    assert read_parameters("segmentation_server") == {"up": [0, 0, -1]}


def is_accepted(robot_points, measured_points, scene_up):
    labels = [""] * len(robot_points)
    matches = Matches(labels, PLACEMENT.inverted().transform_points(robot_points), measured_points)
    try:
        fit_placement(matches, Criteria(3.0, scene_up=scene_up))
    except SettingsError:
        return False
    return True


@pytest.mark.parametrize("scene_up", [None, SCENE_UP], ids=["without up", "with up"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_mirroring_and_any_6_cm_error_are_refused(layout, scene_up):
    points = LAYOUTS[layout]
    rng = np.random.default_rng(0)
    for mirror in ((-1, 1, 1), (1, -1, 1)):
        assert not is_accepted(points, points * mirror, scene_up)
    for index in range(len(points)):
        for direction in (*np.eye(3), *-np.eye(3), *rng.normal(size=(10, 3))):
            measured_points = points + rng.normal(0, 0.001, points.shape)
            measured_points[index] += 0.06 * direction / np.linalg.norm(direction)
            assert not is_accepted(points, measured_points, scene_up)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_measurement_noise_is_accepted(layout):
    points = LAYOUTS[layout]
    rng = np.random.default_rng(0)
    scene_up = Rotation.from_euler("x", 0.5, degrees=True).apply(SCENE_UP)
    for _ in range(20):
        assert is_accepted(points, points + rng.normal(0, 0.002, points.shape), scene_up)


def test_tolerance_can_be_raised(sago):
    points = LAYOUTS["table and object"] * 100
    write_points(points, points + np.random.default_rng(0).normal(0, 0.05, points.shape))
    assert_refused(sago, "--tolerance 0.03")
    assert sago("align", "matches.txt", "--tolerance", 0.5)[0] == 0


@pytest.mark.parametrize("is_scene_georeferenced", [False, True])
def test_placement_keeps_precision_at_utm_coordinates(sago, is_scene_georeferenced):
    offset = Similarity.from_parts(np.eye(3), (431250.123, 5270140.456, 310))
    placement = PLACEMENT @ offset.inverted() if is_scene_georeferenced else offset @ PLACEMENT
    points = LAYOUTS["table and object"] + (not is_scene_georeferenced) * offset.translation
    write_points(points, placement=placement)
    assert sago("align", "matches.txt")[0] == 0
    values = read_parameters()
    rotation = Rotation.from_quat(values["orientation"]).as_matrix()
    written = Similarity.from_parts(rotation, values["position"], values["scale"])
    actual = written.transform_points(placement.inverted().transform_points(points))
    np.testing.assert_allclose(actual, points, rtol=0, atol=1e-7)


def test_three_full_poses_need_no_up(sago):
    write_poses(TABLE[:2])
    assert_refused(sago, "At least 3", "--cameras", "cameras.json")
    write_poses(TABLE[:3], has_orientations=False)
    assert_refused(sago, "--scene or --up", "--cameras", "cameras.json")
    write_poses(TABLE[:3])
    assert_accepted(sago, "--cameras", "cameras.json")


def test_poses_with_opengl_axes_are_refused(sago):
    write_poses(TABLE[:3], camera_axes=(1, -1, -1))
    assert_refused(sago, "optical frame", "--cameras", "cameras.json")
    rail = [(0, 0, 0), (0.4, 0, 0), (1, 0, 0)]  # along the axis about which the conventions differ
    write_poses(rail, camera_axes=(1, -1, -1))
    assert_refused(sago, "one line", "--cameras", "cameras.json")
    assert_refused(sago, "180.0 degrees", "--cameras", "cameras.json", UP_OPTION)
    write_poses(rail)
    assert_accepted(sago, "--cameras", "cameras.json", UP_OPTION)
