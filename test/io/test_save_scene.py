"""The values that each output format preserves, and the scenes that it refuses."""

import gzip
import hashlib
import shutil
import subprocess

import numpy as np
import pytest
from helpers import assert_scenes_close, encode_ply, make_random_scene
from numpy.lib import recfunctions
from scipy.spatial.transform import Rotation

from sago_ros import Scene, load_scene, save_scene
from sago_ros.errors import OutputError, SceneError, SettingsError
from sago_ros.scene.comments import ANTIALIASED_COMMENT
from sago_ros.scene.editing import transform_scene
from sago_ros.utils.files import write_atomically

TOLERANCES = {".ply": 0, ".spz": 0.033, ".glb": 1e-5}


def make_scene(degree=1, offset=0, size_factor=1):
    """Return a scene whose harmonics are within the range of SPZ."""
    scene = make_random_scene(50, degree)
    means = scene.means + np.full(3, float(offset))
    harmonics = scene.harmonics.clip(-0.6, 0.6)
    scales = scene.scales * size_factor
    return Scene.from_arrays(means, scales, scene.wxyz, scene.opacities, harmonics)


@pytest.fixture
def round_trip(tmp_path):
    def save_and_load(scene, suffix, spz_axes=None):
        save_scene(scene, tmp_path / f"out{suffix}", overwrite=True, spz_axes=spz_axes)
        return load_scene(tmp_path / f"out{suffix}", spz_axes)

    return save_and_load


@pytest.mark.parametrize("suffix", TOLERANCES)
@pytest.mark.parametrize("comments", [(), (b"comment postshot.anti_aliasing=1",)])
def test_antialiased_mode_round_trips(round_trip, suffix, comments):
    assert round_trip(Scene(make_scene().table, comments), suffix).antialiased == bool(comments)


@pytest.mark.parametrize("suffix", TOLERANCES)
def test_filter_3d_is_a_column_in_ply_and_is_fused_elsewhere(round_trip, suffix):
    base = make_scene()
    table = recfunctions.append_fields(base.table, "filter_3D", np.full(50, 0.05, "f4"), usemask=0)
    scales = np.hypot(base.scales, 0.05)
    opacities = base.opacities * (base.scales / scales).prod(axis=1)
    expected = Scene.from_arrays(base.means, scales, base.wxyz, opacities, base.harmonics)
    scene = round_trip(Scene(table), suffix)
    assert_scenes_close(scene, expected, TOLERANCES[suffix] or 1e-5)
    assert (scene.table.tobytes() == table.tobytes()) == (suffix == ".ply")


@pytest.mark.parametrize("suffix", [".ply", ".spz"])
def test_degree_4_round_trips(round_trip, suffix):
    assert_scenes_close(round_trip(make_scene(4), suffix), make_scene(4), TOLERANCES[suffix])


@pytest.mark.parametrize("suffix", [".spz", ".glb"])
def test_invalid_gaussians_keep_their_index_and_are_invisible(round_trip, suffix):
    table = make_scene().table
    table["x"][1] = np.nan
    table["f_rest_0"][2] = np.inf
    table["scale_0"][3] = np.inf
    scene = round_trip(Scene(table), suffix)
    valid = Scene(table).valid
    assert scene.valid.all()
    assert scene.opacities[1:4].max() < 1e-5
    assert_scenes_close(scene[valid], Scene(table)[valid], TOLERANCES[suffix])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_2dgs_is_written_with_two_scales(tmp_path, dtype):
    table = recfunctions.drop_fields(make_scene().table, "scale_2")
    table = table.astype([(name, dtype) for name in table.dtype.names])
    (tmp_path / "a.ply").write_bytes(encode_ply(table))
    scene = load_scene(tmp_path / "a.ply")
    matrix = np.eye(4)
    assert scene.digest == hashlib.sha256(table.tobytes()).hexdigest()  # .sago files store it
    save_scene(scene[np.arange(50) < 9], tmp_path / "subset.ply")
    assert (tmp_path / "subset.ply").read_bytes().endswith(b"end_header\n" + table[:9].tobytes())
    matrix[:3, :3] = 37 * Rotation.from_rotvec([1, 2, 3]).as_matrix()
    save_scene(transform_scene(scene, matrix), tmp_path / "moved.ply")
    assert b"scale_2" not in (tmp_path / "moved.ply").read_bytes()
    assert_scenes_close(load_scene(tmp_path / "moved.ply"), transform_scene(scene, matrix), 1e-5)


def test_ply_keeps_double_coordinates(round_trip):
    expected = make_scene().means.astype(np.float64) + 5e6
    scene = round_trip(make_scene(offset=5e6), ".ply")
    np.testing.assert_allclose(scene.means, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("scene", "cause"),
    [
        (make_scene(offset=5e6), "round positions"),
        (make_scene(offset=1e12), "round positions"),
        (make_scene(offset=5e5), "round positions"),  # the step is just below the median size
        (make_scene(size_factor=1e-5), "holds sizes from"),
        (make_scene(size_factor=2000), "holds sizes from"),
    ],
)
def test_spz_refuses_values_outside_its_range(tmp_path, scene, cause):
    with pytest.raises(OutputError, match=f"{cause}.*write a PLY"):
        save_scene(scene, tmp_path / "a.spz")
    assert not list(tmp_path.iterdir())


def test_spz_logs_clamped_harmonics(round_trip, caplog):
    table = make_scene().table
    table["f_rest_0"][:2] = 3
    round_trip(Scene(table), ".spz")
    assert "harmonics of 2 Gaussians" in caplog.text


@pytest.mark.parametrize("name", ["a.sog", "a.gltf", "a.obj", "a.ply.bak", "a"])
def test_an_unknown_suffix_is_refused(tmp_path, name):
    with pytest.raises(OutputError, match=r"\.ply, \.spz, \.glb"):
        save_scene(make_scene(), tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("suffix", "error"), [(".ply", SceneError), (".spz", SceneError), (".glb", OutputError)]
)
def test_empty_scene_raises_a_typed_error(round_trip, suffix, error):
    with pytest.raises(error, match=r"no (usable )?Gaussian"):
        round_trip(make_scene()[:0], suffix)


@pytest.mark.parametrize("axes", ["RUB", "rdf", "LUF", "RUF", "FLU"])
def test_spz_round_trips_in_any_axes(round_trip, axes):
    assert_scenes_close(round_trip(make_scene(2), ".spz", axes), make_scene(2), 0.033)


def test_spz_axes_select_the_stored_coordinates_and_change_the_digest(tmp_path):
    scene = Scene(make_scene(4).table, (ANTIALIASED_COMMENT,))
    path = tmp_path / "a.spz"
    save_scene(scene, path, spz_axes="RDF")
    np.testing.assert_allclose(load_scene(path).means, scene.means * [1, -1, -1], atol=1e-6)
    np.testing.assert_allclose(load_scene(path, "FLU").means[:, 2], scene.means[:, 0], atol=1e-6)
    content_digest = hashlib.sha256(gzip.decompress(path.read_bytes())).hexdigest()
    assert {load_scene(path, axes).digest for axes in (None, "", "RUB")} == {content_digest}
    assert len({load_scene(path, axes).digest for axes in (None, "RDF", "LUF")}) == 3


@pytest.mark.parametrize(
    ("name", "axes", "cause"),
    [
        *(("a.spz", axes, "such as 'RUB'") for axes in ("RLU", "xyz", "RU", "RUBB", 3)),
        ("a.ply", "RDF", r"not an \.spz"),
    ],
)
def test_invalid_spz_axes_are_refused(tmp_path, name, axes, cause):
    with pytest.raises(SettingsError, match=cause):
        save_scene(make_scene(), tmp_path / name, spz_axes=axes)
    with pytest.raises(SettingsError, match=cause):
        load_scene(tmp_path / name, spz_axes=axes)


@pytest.mark.skipif(not shutil.which("splat-transform"), reason="needs splat-transform on PATH")
@pytest.mark.parametrize(("suffix", "axes"), [(".glb", None), (".spz", "RDF")])
def test_splat_transform_agrees_in_both_directions(tmp_path, suffix, axes):
    scene = make_scene(3)
    for source, target in (suffix, ".ply"), (".ply", suffix):
        paths = tmp_path / f"source{source}", tmp_path / f"target{target}"
        save_scene(scene, paths[0], spz_axes=axes if source == suffix else None)
        subprocess.run(["splat-transform", "--quiet", *paths], check=True, timeout=60)
        converted = load_scene(paths[1], axes if target == suffix else None)
        assert_scenes_close(converted, scene, 0.07 if axes else 1e-5)


def test_file_is_replaced_atomically_and_only_with_overwrite(tmp_path):
    path = tmp_path / "a.ply"
    path.write_text("original")
    with pytest.raises(OutputError, match="already exists"):
        save_scene(make_random_scene(), path)
    with pytest.raises(ZeroDivisionError), write_atomically(path, overwrite=True) as file:
        file.write(1 / 0)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["original"]
