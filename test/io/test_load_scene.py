"""Every scene format, read through `load_scene`."""

import gzip
import io
import json
import os
import resource
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import zstandard
from gltf_builder import GltfBuilder
from helpers import assert_scenes_close, encode_ply, make_random_scene
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib import recfunctions
from PIL import Image

from sago_ros import Scene, load_scene, save_scene
from sago_ros.errors import SceneError
from sago_ros.scene.columns import SH0

# One Gaussian, encoded without the product's writers, in each format below.
GAUSSIAN = Scene.from_arrays(
    np.array([[1.0, 2, -3]]),
    np.exp([[-1.0, -2, -3]]),
    np.array([[0.8, 0, 0.6, 0]]),
    np.array([0.8]),
    (np.array([[[1, 0.6, 0.2]]]) - 0.5) / SH0,
)
RGBA = bytes([255, 153, 51, 204])


def encode_splat():
    return (
        struct.pack("<6f", *GAUSSIAN.means[0], *GAUSSIAN.scales[0])
        + RGBA
        + bytes([230, 128, 205, 128])
    )


def encode_ksplat(level):
    header = struct.pack("<BB2x4IH", 0, 1, 1, 1, 1, 1, level).ljust(4096, b"\0")
    section = struct.pack("<4IfH2x4IH", 1, 1, 256, level, 8, 12, 32767, 0, 0, level, 0)
    if level:
        bucket = struct.pack("<I3f", 1, 1, 0, -3)
        row = struct.pack("<3H7e", 32767, 49151, 32767, *GAUSSIAN.scales[0], *GAUSSIAN.wxyz[0])
    else:
        bucket = b""
        row = struct.pack("<10f", *GAUSSIAN.means[0], *GAUSSIAN.scales[0], *GAUSSIAN.wxyz[0])
    return header + section.ljust(1024, b"\0") + bucket + row + RGBA


def encode_spz(version, count=1, axes=None):
    flip = 1 if axes else -1
    means = b"".join((v << 12).to_bytes(3, "little", signed=True) for v in (1, 2 * flip, -3 * flip))
    rotation = (
        bytes([128, 51, 128])
        if version < 3
        else struct.pack("<I", 3 << 30 | (434 | 512 * (flip < 0)) << 10)
    )
    planes = [means, bytes([204]), bytes([195, 141, 87]), bytes([144, 128, 112]), rotation]
    header = struct.pack(
        "<4sII4B", b"NGSP", version, count, 0, 12, 2 * bool(axes), 5 * (version > 3)
    )
    extension = struct.pack("<3I", 0xADBE0003, 4, axes) if axes else b""
    if version < 4:
        return gzip.compress(header + b"".join(planes) + extension)
    packed = [zstandard.compress(plane) for plane in planes]
    contents = b"".join(
        struct.pack("<QQ", len(a), len(b)) for a, b in zip(packed, planes, strict=True)
    )
    return (
        header + struct.pack("<I12x", 32 + len(extension)) + extension + contents + b"".join(packed)
    )


def encode_compressed_ply():
    bounds = [f"{end}_{p}{a}" for p in ("", "scale_") for end in ("min", "max") for a in "xyz"]
    lines = ["ply", "format binary_little_endian 1.0", "element chunk 1"]
    lines += [f"property float {name}" for name in bounds] + ["element vertex 1"]
    lines += [f"property uint packed_{name}" for name in ("position", "rotation", "scale", "color")]
    chunk = struct.pack("<12f", 0, 2, -9, 1, 5, -3, -1, -2, -3, 0, 0, 0)
    words = 2047 << 21 | 2047, 512 << 20 | 946 << 10 | 512, 0, int.from_bytes(RGBA, "big")
    return "\n".join([*lines, "end_header\n"]).encode() + chunk + struct.pack("<4I", *words)


def encode_sog_files(version=2, **changes):
    logs = (np.sign(GAUSSIAN.means[0]) * np.log1p(np.abs(GAUSSIAN.means[0]))).tolist()
    pixels = {
        "l": (0, 0, 0, 255),
        "u": (0, 0, 0, 255),
        "scales": (0, 1, 2, 255),
        "quats": (128, 236, 128, 252) if version == 2 else (128, 180, 128, 255),
        "sh0": (0, 1, 2, 204 if version == 2 else 182),
    }
    meta = {
        "version": version,
        "count": 1,
        "means": {"mins": logs, "maxs": [9, 9, 9], "files": ["l.webp", "u.webp"]},
        "scales": {"codebook": [-1, -2, -3], "files": ["scales.webp"]},
        "quats": {"files": ["quats.webp"]},
        "sh0": {"codebook": GAUSSIAN.harmonics[0, 0].tolist(), "files": ["sh0.webp"]},
    }
    files = {"meta.json": json.dumps(meta | changes).encode()}
    for name, pixel in pixels.items():
        Image.new("RGBA", (2, 2), pixel).save(image := io.BytesIO(), "WEBP", lossless=True)
        files[f"{name}.webp"] = image.getvalue()
    return files


def zip_files(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as bundle:
        for name, data in files.items():
            bundle.writestr(name, data)
    return content.getvalue()


SAMPLES = {
    "a.splat": encode_splat(),
    "a.ksplat": encode_ksplat(0),
    "b.KSPLAT": encode_ksplat(1),
    "v2.spz": encode_spz(2),
    "v3.spz": encode_spz(3),
    "v4.spz": encode_spz(4),
    "unflipped.spz": encode_spz(4, axes=6),
    "a.compressed.ply": encode_compressed_ply(),
    "v2.sog": zip_files(encode_sog_files(2)),
    "v3.sog": zip_files(encode_sog_files(3)),
    "nested.sog": zip_files({f"a/{name}": data for name, data in encode_sog_files().items()}),
    "binary.ply": encode_ply(GAUSSIAN.table),
    "text.ply": encode_ply(GAUSSIAN.table, "ascii"),
    "a.glb": GltfBuilder(GAUSSIAN).to_glb(),
    "a.gltf": GltfBuilder(GAUSSIAN).to_gltf(),
}


@pytest.fixture
def load_bytes(tmp_path):
    def write_and_read(name, content):
        (tmp_path / name).write_bytes(content)
        return load_scene(tmp_path / name)

    return write_and_read


@pytest.mark.parametrize("name", SAMPLES)
def test_each_format_gives_the_same_gaussian(load_bytes, name):
    assert_scenes_close(load_bytes(name, SAMPLES[name]), GAUSSIAN, 0.03)


def test_streamed_sog_gives_its_finest_level_and_its_environment(tmp_path):
    for directory, count in (("0", 3), ("1", 2), ("sky", 1)):
        (tmp_path / directory).mkdir()
        for name, data in encode_sog_files(count=count).items():
            (tmp_path / directory / name).write_bytes(data)
    tree = {
        "children": [{"lods": {"1": {"file": 0}, "0": {"file": 1}}}, {"lods": {"0": {"file": 1}}}]
    }
    manifest = {"filenames": ["1/meta.json", "0/meta.json"], "environment": "sky/meta.json"}
    (tmp_path / "lod-meta.json").write_text(json.dumps(manifest | {"tree": tree}))
    assert [len(load_scene(tmp_path / name)) for name in ("", "lod-meta.json", "1")] == [4, 4, 2]


@pytest.mark.parametrize(("dtype", "max_value"), [("u1", 255), ("f4", 1), ("f4", 255)])
def test_rgb_colors_and_two_scales_load_and_round_trip(load_bytes, tmp_path, dtype, max_value):
    table = recfunctions.drop_fields(GAUSSIAN.table, ["f_dc_0", "f_dc_1", "f_dc_2", "scale_2"])
    colors = np.array(
        [(max_value, 0.6 * max_value, 0.2 * max_value)],
        [(c, dtype) for c in ("red", "green", "blue")],
    )
    scene = load_bytes(
        "a.ply", encode_ply(recfunctions.merge_arrays([table, colors], flatten=True))
    )
    assert scene.harmonics[0, 0] * SH0 + 0.5 == pytest.approx([1, 0.6, 0.2], abs=1e-6)
    assert scene.scales[0] == pytest.approx([*GAUSSIAN.scales[0, :2], 0], abs=2e-4)
    save_scene(scene, tmp_path / "b.ply")
    assert load_scene(tmp_path / "b.ply").table.tobytes() == scene.table.tobytes()
    assert scene.table["green"] == colors["green"]


def test_lists_before_the_vertices_are_skipped(load_bytes):
    faces = "element camera 2\nproperty short id\nproperty list uchar int seen"
    header, body = encode_ply(GAUSSIAN.table, extra_header=faces).split(b"\nend_header\n")
    rows = struct.pack("<hB2ihB", 1, 2, 7, 8, 2, 0)
    assert_scenes_close(load_bytes("a.ply", header + b"\nend_header\n" + rows + body), GAUSSIAN, 0)


@given(degree=st.integers(0, 4), seed=st.integers(0, 99))
def test_spz_round_trips_within_its_quantization_error(tmp_path_factory, degree, seed):
    scene = make_random_scene(20, degree, seed)
    path = tmp_path_factory.mktemp("spz") / "a.spz"
    scene = Scene.from_arrays(
        scene.means, scene.scales, scene.wxyz, scene.opacities, scene.harmonics.clip(-0.99, 0.99)
    )
    save_scene(scene, path)
    loaded = load_scene(path)
    assert_scenes_close(loaded, scene, 0.033)
    np.testing.assert_allclose(loaded.means, scene.means, atol=1e-6)


def test_spz_axes_override_the_coordinate_extension(tmp_path):
    (path := tmp_path / "a.spz").write_bytes(SAMPLES["unflipped.spz"])
    assert load_scene(path, "RDF").digest == load_scene(path).digest
    assert load_scene(path, "RUB").digest != load_scene(path).digest
    assert load_scene(path, "RUB").means.tolist() == [[1, -2, 3]]


@pytest.mark.parametrize("model", ["antialiased", "2dgs", "default"])
def test_sog_model_sets_the_render_mode_but_not_the_digest(load_bytes, model):
    scene = load_bytes("a.sog", zip_files(encode_sog_files(model=model)))
    assert scene.antialiased == (model == "antialiased")
    assert scene.digest == load_bytes("b.sog", zip_files(encode_sog_files())).digest


@pytest.mark.parametrize(("top_level", "expected"), [({}, True), ({"model": "default"}, False)])
def test_streamed_sog_model_overrides_that_of_its_files(load_bytes, top_level, expected):
    manifest = {"filenames": ["0/meta.json"], "tree": {"lods": {"0": {"file": 0}}}} | top_level
    files = {f"0/{name}": data for name, data in encode_sog_files(model="antialiased").items()}
    scene = load_bytes("a.sog", zip_files(files | {"lod-meta.json": json.dumps(manifest)}))
    assert scene.antialiased == expected


def test_sog_keeps_far_coordinates(load_bytes):
    expected = [431250.01, 5270140.02, 310.03]
    means = {"mins": np.log1p(expected).tolist(), "maxs": [16] * 3, "files": ["l.webp", "u.webp"]}
    scene = load_bytes("a.sog", zip_files(encode_sog_files(means=means)))
    assert scene.means[0] == pytest.approx(expected, abs=1e-6, rel=0)


def test_sog_of_degree_4_loads(load_bytes):
    codes = np.arange(72, dtype=np.uint8).reshape(24, 3)
    palette = io.BytesIO()
    Image.fromarray(np.tile(codes, (1, 64, 1))).save(palette, "WEBP", lossless=True)
    harmonics = {"codebook": list(range(72)), "files": ["palette.webp", "l.webp"]}
    files = encode_sog_files(3, shN=harmonics) | {"palette.webp": palette.getvalue()}
    np.testing.assert_array_equal(load_bytes("a.sog", zip_files(files)).harmonics[0, 1:], codes)


def test_compressed_ply_of_degree_4_loads(load_bytes):
    lines = ["element sh 1", *(f"property uchar f_rest_{i}" for i in range(72)), "end_header"]
    codes = np.arange(100, 172, dtype=np.uint8)
    content = (
        encode_compressed_ply().replace(b"end_header", "\n".join(lines).encode()) + codes.tobytes()
    )
    expected = (codes.reshape(3, 24).T + 0.5) / 32 - 4
    np.testing.assert_allclose(load_bytes("a.ply", content).harmonics[0, 1:], expected)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.spz", encode_spz(3, count=40_000_000), "truncated"),
        ("a.spz", encode_spz(3, count=2**32 - 1), "the limit is"),
        ("a.spz", encode_spz(4, count=2), "do not fit"),
        ("a.spz", encode_spz(3)[:-9], "damaged"),
        ("a.spz", encode_spz(4)[:-9], "truncated"),
        ("a.splat", encode_splat()[:-1], "truncated"),
        ("a.splat", b"not a splat at all, " * 8, "not a .splat"),
        ("a.ksplat", encode_ksplat(1)[:-1], "truncated"),
        ("a.ply", encode_compressed_ply()[:-1], "truncated"),
        ("a.sog", zip_files(encode_sog_files(count=5)), "truncated"),
        ("a.sog", zip_files(encode_sog_files(count=10**9)), "the limit is"),
        ("a.sog", zip_files(encode_sog_files(version=4)), "version 4"),
        ("a.sog", zip_files(encode_sog_files(quats={"files": ["q.webp"]})), "'q.webp' is missing"),
        (
            "a.sog",
            zip_files(encode_sog_files(quats={"files": ["../q.webp"]})),
            "outside its directory",
        ),
        ("a.json", b"{}", "not the manifest of a SOG"),
        ("a.glb", SAMPLES["a.glb"][:-1], "truncated"),
        ("a.glb", SAMPLES["binary.ply"], "not a glTF file"),
    ],
    ids=range(17),
)
def test_invalid_file_is_refused_with_its_cause(load_bytes, name, content, cause):
    with pytest.raises(SceneError, match=cause):
        load_bytes(name, content)


def fuzz_readers(directory):
    """Load corrupted samples. Run it in a subprocess, since it limits memory and CPU time."""
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + (1 << 30),) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
    rng = np.random.default_rng(0)

    def corrupt_bytes(content):
        content = bytearray(content)
        for offset in rng.choice(np.flatnonzero(np.convolve(content, np.ones(5), "same")), 2):
            content[offset : offset + rng.choice([1, 1, 4, 99])] = rng.choice(
                [b"9", b"\x7f", rng.bytes(4)]
            )
        return bytes(content)

    sog_files = encode_sog_files()
    for name, content in SAMPLES.items():
        path = Path(directory, name)
        for _ in range(100):
            if name.endswith(".sog"):
                member = rng.choice(list(sog_files))
                corrupted = zip_files(sog_files | {member: corrupt_bytes(sog_files[member])})
            elif content.startswith(b"\x1f\x8b"):
                corrupted = gzip.compress(corrupt_bytes(gzip.decompress(content)))
            else:
                corrupted = corrupt_bytes(content)
            path.write_bytes(corrupted)
            try:
                load_scene(path)
            except SceneError as error:
                if "memory" in str(error):
                    raise


def test_corrupted_files_load_or_are_refused_within_resource_limits(tmp_path):
    code = "import sys, test_load_scene; test_load_scene.fuzz_readers(sys.argv[1])"
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", code, tmp_path]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-2000:]


def test_third_party_files_load_and_round_trip(shared_directory, tmp_path):
    paths = list((shared_directory / "data/formats").glob("*/*"))
    assert len(paths) > 40
    for path in paths:
        scene = load_scene(path)
        save_scene(scene, tmp_path / "a.ply", overwrite=True)
        assert load_scene(tmp_path / "a.ply").table.tobytes() == scene.table.tobytes()


@pytest.mark.parametrize("family", ["equiv-degree1-offgrid", "equiv-degree3-exact"])
def test_the_same_gaussians_agree_across_formats(shared_directory, family):
    directory = shared_directory / "data/formats/usd_valid_fixtures"
    scenes = [load_scene(path) for path in directory.glob(f"{family}*")]
    assert len(scenes) >= 3
    for scene in scenes:
        assert_scenes_close(scene, scenes[0], 0.04)
        np.testing.assert_allclose(scene.means, scenes[0].means, atol=1e-3)


def test_missing_file_and_unsupported_suffix_are_refused(tmp_path):
    with pytest.raises(SceneError, match="No such file"):
        load_scene(tmp_path / "a.ply")
    (tmp_path / "a.obj").touch()
    with pytest.raises(SceneError, match=r"only 3DGS \.ply"):
        load_scene(tmp_path / "a.obj")
