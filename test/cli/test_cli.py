import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hard_cases import render_visible_mask
from helpers import make_random_scene, make_selection
from PIL import Image

from sago_ros import Objects, load_camera, load_scene, save_scene
from sago_ros.sheet import TILE_SIDE

pytestmark = pytest.mark.usefixtures("cached_trackers")


def test_info_reports_the_scene(sago, demo, demo_files):
    code, stdout, _ = sago("info", demo_files[0], "--json")
    report = json.loads(stdout)
    assert (code, report["gaussians"], report["sh_degree"]) == (0, len(demo.scene), 0)
    assert report["up"] == pytest.approx([0, 0, 1], abs=0.05)


def test_box_in_a_rendered_image_segments_that_object(sago, demo, demo_files):
    scene_path, _ = demo_files
    assert sago("render", scene_path)[0] == 0
    box = demo.make_box_prompt("can", load_camera("view.json")).box
    red, _, blue = np.array(Image.open("view.png").crop(box)).reshape(-1, 3).T.astype(int)
    assert (blue > red + 50).mean() > 0.1

    code, stdout, _ = sago("segment", scene_path, "--camera", "view.json", "--box", *box, "--json")
    report = json.loads(stdout)
    segmented = load_scene("segmented/object.ply")
    rest = load_scene("segmented/rest.ply")
    assert (code, report["gaussians"]) == (0, len(segmented))
    expected_centroid = demo.scene.means[demo.object_names == "can"].mean(0)
    assert np.linalg.norm(segmented.means.mean(0) - expected_centroid) < 0.015
    concatenated = np.sort(np.concatenate([segmented.table, rest.table]))
    assert concatenated.tobytes() == np.sort(demo.scene.table).tobytes()
    row_count = 2 + sum(drone["views"] > 0 for drone in report["drones"])
    assert Image.open("segmented/picture.png").height // TILE_SIDE == row_count


def test_results_are_corrected_kept_edited_and_exported(sago, demo, demo_files):
    scene_path, camera_path = demo_files
    shutil.copy(scene_path, "a.ply")
    mug = demo.object_names == "mug"
    ball = demo.object_names == "ball"
    Image.fromarray(render_visible_mask(demo.scene, mug, demo.camera)).convert("P").save("mask.png")
    segment = "segment", "a.ply", "--camera", camera_path
    click = "--point", *np.reshape(demo.make_box_prompt("ball").box, (2, 2)).mean(axis=0)
    assert sago(*segment, "--mask", "mask.png")[0] == 0
    assert sago(*segment, *click, "--refine", "segmented", "--keep", "both", "-o", "b")[0] == 0

    keep = "objects", "keep", "a.ply", "segmented", "my mug"
    assert "% of 'both'" in sago(*keep)[2]
    assert sago(*keep, "--take-overlaps")[0] == 0
    shutil.copytree("segmented", "both")
    ambiguity_message = "both an object and a directory"
    assert ambiguity_message in sago("objects", "keep", "a.ply", "both", "x")[2]
    assert ambiguity_message in sago(*segment, *click, "--refine", "both", "-o", "c")[2]

    for subcommand, *arguments in (
        ("rename", "both", "ball"),
        ("move", "ball", "--by", -1, 0, 0),
        ("remove", "my mug"),
        ("undo",),
        ("duplicate", "ball"),
    ):
        assert sago("objects", subcommand, "a.ply", *arguments)[0] == 0
    entries = json.loads(sago("objects", "list", "a.ply", "--json")[1])["objects"]
    assert [entry["name"] for entry in entries] == ["ball", "my mug", "ball 2"]
    expected_counts = [ball.sum(), mug.sum(), ball.sum()]
    assert [entry["gaussians"] for entry in entries] == pytest.approx(expected_counts, rel=0.05)

    assert sago("export", "a.ply", "ball.spz", "--object", "ball")[0] == 0
    offset = load_scene("ball.spz").means.mean(axis=0) - demo.scene.means[ball].mean(axis=0)
    assert offset == pytest.approx([-1, 0, 0], abs=0.005)
    assert "no object named 'cup'" in sago("export", "a.ply", "cup.ply", "--object", "cup")[2]
    assert Path("a.ply").read_bytes() == scene_path.read_bytes()


def test_objects_subcommands_pass_on_their_arguments(sago):
    save_scene(make_random_scene(), "a.ply")
    expected = Objects.open("a.ply")
    expected.keep(make_selection(np.arange(300) < 50), "a")
    expected.save()
    expected.duplicate("a", "b", offset=(1, 2, 3))
    expected.rotate("b", 30, "x")
    expected.scale("b", 2)
    expected.set_pose("b", np.diag([-1, -1, 1, 1]))
    expected.merge("a", "b")
    for subcommand, *arguments in (
        ("duplicate", "a", "b", "--by", 1, 2, 3),
        ("rotate", "b", "--by", 30, "--axis", "x"),
        ("scale", "b", "--by", 2),
        ("set-pose", "b", "--position", 0, 0, 0, "--orientation", 0, 0, 1, 0, "--revision", 4),
        ("merge", "a", "b"),
        ("delete", "a"),
        ("undo",),
    ):
        assert sago("objects", subcommand, "a.ply", *arguments)[0] == 0
    edited = Objects.open("a.ply")
    assert list(edited) == ["a"]
    assert edited.scene.table.tobytes() == expected.scene.table.tobytes()
    redone = sago("objects", "redo", "a.ply")
    assert redone == (0, "The scene has no objects.\n", "Redone: delete a.\n")


def test_spz_axes_apply_to_the_scene_and_to_the_export(sago):
    scene = make_random_scene()
    save_scene(scene, "a.ply")
    assert sago("export", "a.ply", "b.spz", "--spz-axes", "RDF")[0] == 0
    assert sago("export", "b.spz", "c.ply", "--spz-axes", "RDF")[0] == 0
    np.testing.assert_allclose(load_scene("c.ply").means, scene.means, atol=1e-3)
    np.testing.assert_allclose(load_scene("b.spz").means * (1, -1, -1), scene.means, atol=1e-3)
    assert "not an .spz file" in sago("export", "a.ply", "d.ply", "--spz-axes", "RDF")[2]


def test_render_uses_view_options_or_a_camera_file(sago, demo_files):
    scene_path, _ = demo_files
    view = "--eye", 0, -1, 1, "--target", 0, 0, 0, "--up", "-z", "--size", 64, 48
    assert sago("render", scene_path, *view)[0] == 0
    camera = load_camera("view.json")
    assert (camera.position.tolist(), camera.width) == ([0, -1, 1], 64)
    assert camera.rotation[2, 1] > 0
    assert sago("render", scene_path, "--camera", "view.json", "-o", "again.png")[0] == 0
    assert Path("again.png").read_bytes() == Path("view.png").read_bytes()
    assert "omit --fov" in sago("render", scene_path, "--camera", "view.json", "--fov", 40)[2]


def test_existing_files_need_overwrite(sago, demo_files):
    scene_path, _ = demo_files
    Path("view.json").write_text("existing")
    code, _, stderr = sago("render", scene_path)
    assert (code, os.listdir(), Path("view.json").read_text()) == (1, ["view.json"], "existing")
    assert "view.json already exists" in stderr
    assert sago("render", scene_path, "--size", 64, 48, "--overwrite")[0] == 0

    shutil.copy(scene_path, "rest.ply")
    segment = "segment", "rest.ply", "--camera", "view.json", "--point", 32, 24, "-o", "."
    assert "already exists" in sago(*segment)[2]
    assert "the scene itself" in sago(*segment, "--overwrite")[2]


@pytest.mark.parametrize(
    ("arguments", "error_name"),
    [
        ([], "PromptError"),
        (["--point", -1, 5], "PromptError"),
        (["--box", 9, 9, 1, 1], "PromptError"),
        (["--scribble", "1 2 3"], "PromptError"),
        (["--scribble", "5 5 9 9"], "NotFoundError"),
        (["--point", 5, 5], "NotFoundError"),
        (["--point", 5, 5, "--camera", "absent.json"], "CameraError"),
        (["--point", 5, 5, "--up", "sideways"], "SettingsError"),
        (["--point", 5, 5, "--model", "./absent"], "ModelError"),
    ],
)
def test_invalid_input_gives_one_error_line_and_no_files(sago, demo_files, arguments, error_name):
    scene_path, camera_path = demo_files
    segment = "segment", scene_path, "--camera", camera_path
    code, stdout, stderr = sago(*segment, *arguments, "--json")
    report = json.loads(stdout)
    assert (code, report["error"], os.listdir()) == (1, error_name, [])
    assert stderr.splitlines()[-1] == f"Error: {report['message']}"


def test_wheel_segments_outside_the_checkout_without_ros(tmp_path, demo_files):
    scene_path, camera_path = demo_files
    source = tmp_path / "source"
    ignore = shutil.ignore_patterns(".*", "build", "install", "log", "out")
    shutil.copytree(Path(__file__).parents[2], source, ignore=ignore)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--skip-dependency-check"]
    subprocess.run([*build, "--outdir", tmp_path, source], check=True, cwd=tmp_path)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    code = (
        "import sys; sys.modules['rclpy'] = None; import sago_ros.cli;"  # importing it now fails
        f"assert sago_ros.__file__.startswith({str(tmp_path)!r}); sago_ros.cli.main()"
    )

    def run_wheel(*arguments):
        command = [sys.executable, "-c", code, *arguments]
        env = os.environ | {"PYTHONPATH": "site"}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    prompt = "--camera", camera_path, "--box", "417", "232", "568", "394"
    process = run_wheel("segment", scene_path, *prompt, "--resolution", "256")
    assert process.returncode == 0, process.stderr
    assert len(load_scene(tmp_path / "segmented/object.ply")) > 1000
    assert run_wheel("serve").stderr.startswith("Error: ROS 2 and sago_msgs are needed")
