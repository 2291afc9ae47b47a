"""Small data sets in each published layout. Some true masks are wrong, to give known scores."""

import json
from pathlib import Path

import numpy as np
import pytest
from hard_cases import render_visible_mask
from PIL import Image, ImageOps
from scipy import ndimage

from sago_ros import Camera
from sago_ros.errors import CameraError
from sago_ros.evaluate.datasets import TrainedScene

pytestmark = pytest.mark.usefixtures("cached_trackers")

EYES = [(0, -0.62, 0.42), (0.3, -0.55, 0.45), (-0.25, -0.5, 0.5)]
CAMERAS = [Camera.from_look_at(eye, (0, 0, 0.05), (0, 0, 1), 50, 480, 300) for eye in EYES]


@pytest.fixture
def write_scene(demo_files, tmp_path):
    def write_trainer_output(name):
        directory = tmp_path / "scenes" / name
        for iteration in (7000, 30000):
            (directory / f"point_cloud/iteration_{iteration}").mkdir(parents=True)
        (directory / "point_cloud/iteration_7000/point_cloud.ply").touch()
        (directory / "point_cloud/iteration_30000/point_cloud.ply").symlink_to(demo_files[0])
        entries = [
            {
                "img_name": f"IMG_{index}",
                "width": camera.width,
                "height": camera.height,
                "fx": camera.fx,
                "fy": camera.fy,
                "position": camera.position.tolist(),
                "rotation": camera.rotation.tolist(),
            }
            for index, camera in enumerate(CAMERAS)
        ]
        (directory / "cameras.json").write_text(json.dumps(entries))

    return write_trainer_output


@pytest.fixture
def write_mask(demo, tmp_path):
    def write_and_count_pixels(relative_path, camera_index, *object_names, erosion=0):
        camera = CAMERAS[camera_index].resized(960, 600)
        mask = render_visible_mask(demo.scene, np.isin(demo.object_names, object_names), camera)
        if erosion:
            mask = ndimage.binary_erosion(mask, iterations=erosion)
        path = tmp_path / "data" / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(mask * np.uint8(255)).save(path)
        return mask.sum()

    return write_and_count_pixels


def build_command(dataset, *groups):
    return "evaluate", dataset, "data", "scenes", *(f"--only={group}" for group in groups)


def run_evaluation(sago, command):
    code, stdout, stderr = sago(*command, "--json")
    assert code == 0, stderr
    return json.loads(stdout)


def test_nvos_scores_the_other_view_resumes_and_names_missing_files(sago, write_scene, write_mask):
    command = build_command("nvos", "horns_left")
    write_scene("horns")
    write_mask("reference_image/horns_left/IMG_0.JPG", 0)
    write_mask("scribbles/horns_left/pos_0_image000.png", 0, "mug", erosion=25)
    assert "horns_left/*neg* is missing" in sago(*command)[2]
    write_mask("scribbles/horns_left/neg_0_image000.png", 0, "ball", "can", erosion=15)
    mug_area = write_mask("masks/horns_left/IMG_1_mask.png", 1, "mug")
    assert "scenes/fern is missing" in sago(*build_command("nvos"))[2]
    report = run_evaluation(sago, command)
    assert report["mean"]["iou"] > 97
    assert not report["complete"]
    assert run_evaluation(sago, command) == report  # including the timings

    total_area = write_mask("masks/horns_left/IMG_1_mask.png", 1, "mug", "ball")
    scores = run_evaluation(sago, command)["mean"]
    assert scores["iou"] == pytest.approx(100 * mug_area / total_area, abs=1.5)
    missed_fraction = (total_area - mug_area) / (960 * 600)
    assert scores["accuracy"] == pytest.approx(100 - 100 * missed_fraction, abs=0.1)
    assert sago(*command)[1].splitlines()[3].split()[-1] == "92.7"
    assert Image.open("evaluation/nvos-evidence-none/worst.png").width > 600


def test_spin_nerf_averages_views_and_then_scenes(sago, write_scene, write_mask):
    for name in ("fern", "truck"):
        write_scene(name)
    for index, object_name in enumerate(("mug", "mug", "can")):
        write_mask(f"fern (llff)/image00{index}.png", index, object_name)
        write_mask(f"fern (llff)/image00{index}_pseudo.png", index, "ball")
    for index in (0, 2):
        write_mask(f"Truck (Tanks & Temples)/0_IMG_{index}.png", index, "ball")
    report = run_evaluation(sago, build_command("spin-nerf", "fern", "truck"))
    ious = {group: scores["iou"] for group, scores in report["groups"].items()}
    assert ious == pytest.approx({"fern": 50, "truck": 100}, abs=2.5)
    assert report["mean"]["iou"] == pytest.approx(75, abs=2.5)
    Path("data/fern (llff)/image001.png").unlink()
    assert "image001.png is missing" in sago(*build_command("spin-nerf", "fern"))[2]


def test_lerf_mask_averages_classes_over_the_test_views(sago, write_scene, write_mask):
    write_scene("ramen")
    write_mask("ramen/images_train/IMG_1.jpg", 1)
    write_mask("ramen/test_mask/0/mug.png", 0, "mug")
    write_mask("ramen/test_mask/1/mug.png", 2, "mug")
    write_mask("ramen/test_mask/1/bicycle.png", 2, "can")
    scores = run_evaluation(sago, build_command("lerf-mask", "ramen"))["mean"]
    assert (scores["iou"], scores["boundary_iou"]) == pytest.approx((50, 50), abs=2.5)


def test_3d_ovs_indexes_views_and_assigns_one_class_to_each_pixel(sago, write_scene, write_mask):
    command = build_command("3d-ovs", "bed")
    write_scene("bed")
    directory = Path("data/bed/segmentations")
    for name in ("A_unregistered", "IMG_0", "IMG_1", "IMG_2"):
        write_mask(f"bed/images/{name}.jpg", 0)
    for image_index, camera_index in (("01", 0), ("03", 2)):
        write_mask(f"bed/segmentations/{image_index}/mug.png", camera_index, "mug")
        write_mask(f"bed/segmentations/{image_index}/zebra.png", camera_index)
        background = ImageOps.invert(Image.open(directory / image_index / "mug.png"))
        background.save(directory / image_index / "bicycle.png")  # a text that has no match
    (directory / "classes.txt").write_text("\ufeffzebra\r\nmug \r\n\r\nbicycle")
    tasks = run_evaluation(sago, command)["tasks"]
    ious = {task["name"]: task["iou"] for task in tasks}
    assert ious == pytest.approx({"bicycle": 100, "mug": 100, "zebra": 0}, abs=3)
    assert len({task["accuracy"] for task in tasks}) == 1

    (directory / "classes.txt").write_text("mug\nball")
    assert "01/ball.png is missing" in sago(*command)[2]
    (directory / "04").mkdir()
    assert "an image index below 4" in sago(*command)[2]


def test_cameras_in_data_directory_get_the_runs_dataparser_transform(write_scene, tmp_path):
    write_scene("bed")
    data_directory = tmp_path / "data"
    scenes_directory = tmp_path / "scenes"
    (data_directory / "bed").mkdir(parents=True)
    (scenes_directory / "bed/cameras.json").rename(data_directory / "bed/cameras.json")
    dataparser = {"transform": np.eye(4)[:3].tolist(), "scale": 2}
    (scenes_directory / "bed/dataparser_transforms.json").write_text(json.dumps(dataparser))
    camera = TrainedScene.from_name("bed", data_directory, scenes_directory).get_camera("IMG_1")
    assert camera.position == pytest.approx(2 * CAMERAS[1].position)

    # A damaged file is an error, and does not fall back to the data directory.
    (scenes_directory / "bed/cameras.json").write_text("[")
    with pytest.raises(CameraError, match="JSON"):
        TrainedScene.from_name("bed", data_directory, scenes_directory)
