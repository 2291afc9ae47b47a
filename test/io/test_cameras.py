"""Distortion models and camera files. pycolmap is the reference implementation."""

import json
import struct
from dataclasses import replace

import numpy as np
import pytest
from helpers import compute_iou, make_random_camera
from PIL import ExifTags, Image
from scipy.spatial.transform import Rotation

from sago_ros import Camera, Prompt, View, load_camera, save_camera
from sago_ros.errors import CameraError

POSE = Camera.from_look_at((1, -2, 0.5), (0, 0, 0), (0, 0.1, 1)).camera_to_world
POINTS = np.random.default_rng(0).uniform(-0.7, 0.7, (50, 3))
MODELS = {
    "SIMPLE_PINHOLE": [500, 310, 250],
    "PINHOLE": [500, 510, 310, 250],
    "SIMPLE_RADIAL": [500, 310, 250, -0.1],
    "RADIAL": [500, 310, 250, -0.1, 0.03],
    "OPENCV": [500, 510, 310, 250, -0.2, 0.05, 0.01, -0.004],
    "FULL_OPENCV": [500, 510, 310, 250, -0.2, 0.05, 0.01, -0.004, 0.01, 0.1, 0.02, 0.01],
    "OPENCV_FISHEYE": [300, 310, 310, 250, 0.05, -0.01, 0.003, -0.001],
    "SIMPLE_RADIAL_FISHEYE": [300, 310, 250, 0.05],
    "RADIAL_FISHEYE": [300, 310, 250, 0.05, -0.01],
    "SIMPLE_FISHEYE": [300, 310, 250],
    "FISHEYE": [300, 310, 310, 250],
}
FITTED_MODELS = {
    "FOV": [400, 410, 310, 250, 0.9],
    "SIMPLE_DIVISION": [500, 310, 250, 0.05],
    "DIVISION": [400, 410, 310, 250, -0.2],
    "EUCM": [300, 310, 310, 250, 0.6, 1.1],
}
UNSUPPORTED_MODELS = {
    "EQUIRECTANGULAR": [640, 480],
    "THIN_PRISM_FISHEYE": [300, 310, 310, 250, *[0.01] * 8],
    "RAD_TAN_THIN_PRISM_FISHEYE": [300, 310, 310, 250, *[0.01] * 12],
}
Z_UP = [[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0]]
LEGACY_Z_UP = [[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0]]


def write_text_model(directory, names, pose=POSE, model="PINHOLE 640 480 500 510 310 250"):
    """The image `names[i]` is at `pose`, translated by i along x."""
    rotation = Rotation.from_matrix(pose[:3, :3].T.copy())
    lines = []
    for index, name in enumerate(names):
        translation = -rotation.apply(pose[:3, 3] + np.array([index, 0, 0]))
        values = index + 1, *np.roll(rotation.as_quat(), 1), *translation, 1, name
        lines.append(" ".join(map(str, values)) + "\n\n")
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "images.txt").write_text("".join(lines))
    (directory / "cameras.txt").write_text(f"1 {model}\n")


def write_json(path, values):
    path.write_text(json.dumps(values))
    return path


@pytest.mark.parametrize("writer_name", ["write_text", "write_binary"])
def test_colmap_models_project_as_colmap_does(tmp_path, writer_name):
    pycolmap = pytest.importorskip("pycolmap", reason="pycolmap has wheels only for x86-64")
    model = pycolmap.Reconstruction()
    pose = pycolmap.Rigid3d(np.linalg.inv(POSE)[:3])
    for number, (name, params) in enumerate(
        (UNSUPPORTED_MODELS | MODELS | FITTED_MODELS).items(), 1
    ):
        intrinsics = pycolmap.Camera(
            model=name, width=640, height=480, params=params, camera_id=number
        )
        model.add_camera_with_trivial_rig(intrinsics)
        image = pycolmap.Image(
            f"left/{name}.jpg", np.ones((4, 2)), camera_id=number, image_id=number
        )
        model.add_image_with_trivial_frame(image, pose)
    (tmp_path / "sparse/0").mkdir(parents=True)
    getattr(model, writer_name)(tmp_path / "sparse/0")
    for image in model.images.values():
        if (name := image.camera.model.name) in UNSUPPORTED_MODELS:
            with pytest.raises(CameraError, match=f"{name} is not supported"):
                load_camera(tmp_path, image.name)
            continue
        camera = load_camera(tmp_path, image.name)
        pixels, depths = camera.project(POINTS)
        expected = [image.project_point(point) for point in POINTS]
        np.testing.assert_allclose(pixels, expected, atol=0.1 if name in FITTED_MODELS else 1e-6)
        corners = np.array([(0.0, 0), (640, 0), (0, 480), (640, 480)])
        rays = np.insert(image.camera.cam_from_img(corners), 2, 1, axis=1) @ POSE[:3, :3].T
        if name in FITTED_MODELS:
            np.testing.assert_allclose(camera.project_rays(rays), corners, atol=0.1)
        np.testing.assert_allclose(camera.back_project(pixels, depths), POINTS, atol=1e-6)


def test_cameras_json_agrees_with_colmap_model(shared_directory):
    directory = shared_directory / "data/cameras"
    for name in ("DSCF5574.JPG", "dscf5597"):
        listed, modeled = (
            load_camera(directory / f, name) for f in ("cameras.json", "colmap_sparse")
        )
        np.testing.assert_allclose(listed.project(POINTS)[0], modeled.project(POINTS)[0], atol=1e-4)


@pytest.fixture
def transforms_path(tmp_path):
    names = "images/a/one.jpg", "images/b/one.jpg", "images/two.png"
    frames = [{"file_path": n, "transform_matrix": (POSE * (1, -1, -1, 1)).tolist()} for n in names]
    frames[1] |= {"fl_x": 700, "camera_model": "OPENCV_FISHEYE"}
    intrinsics = {
        "w": 640,
        "h": 480,
        "fl_x": 500,
        "fl_y": 510,
        "cx": 310,
        "cy": 250,
        "k1": -0.2,
        "p2": 0.01,
    }
    applied = {"applied_transform": Z_UP}
    (tmp_path / "transforms.json").write_text(json.dumps(intrinsics | applied | {"frames": frames}))
    return tmp_path / "transforms.json"


def test_transforms_json_provides_intrinsics_and_applies_dataparser_transform(transforms_path):
    camera = load_camera(transforms_path, "two")
    assert (camera.fx, camera.cy, camera.distortion) == (500, 250, (-0.2, 0, 0, 0.01))
    np.testing.assert_allclose(camera.camera_to_world, POSE)
    other = load_camera(transforms_path.parent, r"b\one.jpg")
    assert other.fisheye
    assert other.fx == 700

    dataparser = {"transform": [[1, 0, 0, 5], [0, 0, 1, 0], [0, -1, 0, 0]], "scale": 0.5}
    transforms_path.with_name("dataparser_transforms.json").write_text(json.dumps(dataparser))
    assert load_camera(transforms_path, "two").position == pytest.approx([3, -1, 0.25])


def test_camera_is_scaled_to_resized_image(transforms_path, tmp_path):
    (tmp_path / "images_3").mkdir()
    Image.new("RGB", (213, 160)).save(image := tmp_path / "images_3/two.jpg")
    small = load_camera(transforms_path, image)
    full = load_camera(transforms_path, "two.png")
    np.testing.assert_allclose(
        small.project(POINTS)[0], full.project(POINTS)[0] * (213 / 640, 1 / 3)
    )
    save_camera(small, tmp_path / "saved.json")
    assert load_camera(tmp_path / "saved.json").distortion == full.distortion

    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (640, 480)).save(image, exif=exif)
    with pytest.raises(CameraError, match="EXIF"):
        load_camera(transforms_path, image)


@pytest.mark.parametrize(
    ("image", "size", "cause"),
    [
        (None, None, "3 cameras: name an image"),
        ("one.jpg", None, "can mean images/a/one.jpg or images/b/one.jpg"),
        ("twoo.png", None, "the nearest is images/two.png"),
        ("two", (480, 480), "cropped or rotated"),
    ],
)
def test_ambiguous_image_is_refused(transforms_path, image, size, cause):
    with pytest.raises(CameraError, match=cause):
        load_camera(transforms_path, image, size)


@pytest.mark.parametrize(
    ("distortion", "fisheye", "style"),
    [((-0.25, 0.06, 0.004), False, "box"), ((0.05,), True, "click")],
)
def test_object_in_corner_of_distorted_image_is_segmented(
    demo, segmenter, distortion, fisheye, style
):
    pose = demo.camera.camera_to_world.copy()
    truth = demo.object_names == "can"
    pose[:3, :3] = pose[:3, :3] @ Rotation.from_euler("yx", (-24, 12), degrees=True).as_matrix()
    camera = replace(
        demo.camera, fx=420, fy=420, camera_to_world=pose, distortion=distortion, fisheye=fisheye
    )
    prompt = demo.make_box_prompt("can", camera)
    undistorted = replace(camera, distortion=(), fisheye=False)
    assert np.abs(np.subtract(prompt.box, demo.make_box_prompt("can", undistorted).box)).max() > 20

    (image,) = segmenter.renderer.render([View(camera, np.flatnonzero(truth))])
    rows, columns = np.nonzero(image.alpha > 0.5)
    rendered_box = columns.min() - 2, rows.min() - 2, columns.max() + 3, rows.max() + 3
    assert rendered_box == pytest.approx(prompt.box, abs=2.5)
    if style == "click":
        prompt = Prompt([np.reshape(prompt.box, (2, 2)).mean(axis=0)])
    assert compute_iou(segmenter.segment(camera, prompt).mask, truth) > 0.95


@pytest.mark.parametrize("source", [".", "transforms.json", "colmap", "colmap/sparse/0/images.txt"])
@pytest.mark.parametrize("is_legacy", [False, True])
def test_dataparser_transform_applies_to_every_file_of_a_capture(tmp_path, source, is_legacy):
    applied = np.vstack([LEGACY_Z_UP if is_legacy else Z_UP, (0, 0, 0, 1)])
    saved_pose = applied @ POSE
    frame = {
        "file_path": "images/1.jpg",
        "transform_matrix": (saved_pose * (1, -1, -1, 1)).tolist(),
    }
    values = {"w": 640, "h": 480, "fl_x": 500, "frames": [frame]}
    write_json(
        tmp_path / "transforms.json", values | ({} if is_legacy else {"applied_transform": Z_UP})
    )
    write_text_model(tmp_path / "colmap/sparse/0", ["1.jpg"])
    reorientation = Camera.from_look_at((0.1, 0.2, 0.3), (1, 1, 2), (0, 0, 1)).camera_to_world
    dataparser = {"transform": (reorientation @ applied)[:3].tolist(), "scale": 1.4}
    write_json(tmp_path / "dataparser_transforms.json", dataparser)

    expected = reorientation @ saved_pose
    expected[:3, 3] *= 1.4
    camera = load_camera(tmp_path / source, "1.jpg")
    np.testing.assert_allclose(camera.camera_to_world, expected, atol=1e-12)
    save_camera(camera, tmp_path / "saved.json")  # which is not transformed a second time
    np.testing.assert_equal(vars(load_camera(tmp_path / "saved.json")), vars(camera))


@pytest.mark.parametrize(
    "values",
    [{"scale": 1}, {"transform": Z_UP, "scale": -1}, {"transform": [[2] * 4] * 3, "scale": 1}],
)
def test_invalid_dataparser_transform_is_refused(tmp_path, values):
    write_text_model(tmp_path, ["1.jpg"])
    write_json(tmp_path / "dataparser_transforms.json", values)
    with pytest.raises(CameraError, match="dataparser_transforms"):
        load_camera(tmp_path)


@pytest.mark.parametrize(
    ("names", "image", "expected_index"),
    [
        (["left/1.jpg", "right/2.jpg"], "right/1.jpg", None),
        (["left/1.jpg"], "/capture/images/right/1.jpg", None),
        (["left/1.jpg"], "images/1.jpg", None),
        (["images/1.jpg"], "images/right/1.jpg", None),
        (["1.jpg", "left/1.jpg"], "right/1.jpg", None),
        (["a/cam/1.jpg"], "b/cam/1.jpg", None),
        (["scan.a"], "scan.b", None),
        (["left/1.jpg", "right/1.jpg"], "/capture/images_4/right/1.png", 1),
        (["1.jpg", "left/1.jpg"], "images/1.jpg", 0),
        (["left/1.jpg", "right/2.jpg"], "2", 1),
        (["rgb/1.jpg"], "/images/capture/rgb/1.jpg", 0),
        (["1.5", "1.6"], "/home/photos/1.6.JPG", 1),
    ],
)
def test_image_in_another_directory_is_another_image(tmp_path, names, image, expected_index):
    write_text_model(tmp_path, names)
    if expected_index is None:
        with pytest.raises(CameraError, match="has no image"):
            load_camera(tmp_path, image)
    else:
        assert load_camera(tmp_path, image).position[0] == pytest.approx(1 + expected_index)


def test_image_file_is_resolved_against_working_directory(tmp_path, monkeypatch):
    write_text_model(tmp_path, ["left/1.jpg"])
    (tmp_path / "right").mkdir()
    monkeypatch.chdir(tmp_path / "right")
    Image.new("RGB", (64, 48)).save("1.jpg")
    with pytest.raises(CameraError, match="another directory"):
        load_camera(tmp_path, "1.jpg")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[{"img_name": "1"}, {"img_name": "2"}, {"img_name": "1"}]', "img_name '1' twice"),
        ('{"frames": [{"file_path": "1"}, {"file_path": "1"}]}', "file_path '1' twice"),
        ('{"fx": 1, "fx": 2}', "key 'fx' twice"),
        ('[{"file_path": "1.jpg", "transform": []}]', "poses but no intrinsics"),
        ("[]", "no cameras"),
    ],
)
def test_unusable_json_is_refused(tmp_path, text, cause):
    (tmp_path / "cameras.json").write_text(text)
    with pytest.raises(CameraError, match=cause):
        load_camera(tmp_path, "1")


def test_unknown_key_of_saved_camera_is_refused(tmp_path):
    save_camera(Camera(640, 480, 500, 500, 320, 240, POSE), path := tmp_path / "camera.json")
    write_json(path, json.loads(path.read_text()) | {"dist_coeffs": [-0.2]})
    with pytest.raises(CameraError, match="unknown key 'dist_coeffs'"):
        load_camera(path)


@pytest.mark.parametrize(
    ("names", "model", "cause"),
    [
        (["1.jpg", "1.jpg"], "SIMPLE_PINHOLE 4 3 4 2 1", "name '1.jpg' twice"),
        (["1.jpg"], "SIMPLE_PINHOLE 4 3 4 2 1\n1 SIMPLE_PINHOLE 4 3 5 2 1", "id 1 twice"),
        (["1.jpg"], "SIMPLE_DIVISION 640 480 150 320 240 0.01", "approximated only"),
    ],
)
def test_unusable_colmap_model_is_refused(tmp_path, names, model, cause):
    write_text_model(tmp_path, names, model=model)
    with pytest.raises(CameraError, match=cause):
        load_camera(tmp_path, "1.jpg")


def test_cameras_before_an_unknown_binary_model_load(tmp_path):
    cameras = [struct.pack("<IIQQ3d", i, m, 4, 3, 4, 2, 1) for i, m in enumerate((0, 99, 0))]
    images = [struct.pack("<I7dI2sQ", i, 1, *[0] * 6, i, b"%d" % i, 0) for i in range(3)]
    for name, records in (("cameras", cameras), ("images", images)):
        (tmp_path / f"{name}.bin").write_bytes(struct.pack("<Q", 3) + b"".join(records))
    assert load_camera(tmp_path, "0").fx == 4
    for image in ("1", "2"):
        with pytest.raises(CameraError, match="model 99"):
            load_camera(tmp_path, image)


def test_camera_keeps_precision_at_utm_coordinates(tmp_path):
    offset = np.array([431250.123456, 5270140.654321, 310])
    pose = POSE.copy()
    pose[:3, 3] += offset
    write_text_model(tmp_path, ["1.jpg"], pose)
    save_camera(load_camera(tmp_path), tmp_path / "saved.json")
    camera = load_camera(tmp_path / "saved.json")
    np.testing.assert_allclose(camera.position, pose[:3, 3], rtol=0, atol=1e-8)
    pixels, depths = camera.project(POINTS + offset)
    expected, _ = replace(camera, camera_to_world=POSE).project(POINTS)
    np.testing.assert_allclose(pixels, expected, rtol=0, atol=1e-4)
    np.testing.assert_allclose(camera.back_project(pixels, depths) - offset, POINTS, atol=1e-8)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_camera_file_round_trips(tmp_path, encoding):
    camera = make_random_camera(np.random.default_rng(0))
    path = tmp_path / "camera.json"
    save_camera(camera, path)
    path.write_text(path.read_text(), encoding, newline="\r\n")
    np.testing.assert_equal(vars(load_camera(path)), vars(camera))


@pytest.mark.parametrize(
    ("text", "cause"), [("{", "not a camera's JSON"), (json.dumps({"width": 3}), "lacks height")]
)
def test_invalid_camera_file_is_refused(tmp_path, text, cause):
    (tmp_path / "camera.json").write_text(text)
    with pytest.raises(CameraError, match=cause):
        load_camera(tmp_path / "camera.json")
