import numpy as np
import pytest
from helpers import encode_ply, make_random_scene
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib import recfunctions

from sago_ros import load_scene, save_scene
from sago_ros.errors import SceneError

DECODED_PROPERTIES = ("means", "scales", "wxyz", "opacities", "harmonics")


@given(
    degree=st.integers(0, 4),
    seed=st.integers(0, 99),
    dtype=st.sampled_from(["f4", "f8"]),
    encoding=st.sampled_from(["ascii", "binary_little_endian", "binary_big_endian"]),
    newline=st.sampled_from(["\n", "\r\n"]),
)
def test_any_layout_is_read_by_name_and_saved_without_loss(
    tmp_path_factory, degree, seed, dtype, encoding, newline
):
    scene = make_random_scene(7, degree, seed)
    directory = tmp_path_factory.mktemp("ply")
    names = np.random.default_rng(seed).permutation(scene.table.dtype.names).tolist()
    table = np.zeros(7, [("label", "u1"), *((name, dtype) for name in names)])
    table[names] = scene.table[names]
    table["label"] = np.arange(7)
    (directory / "in.PLY").write_bytes(encode_ply(table, encoding, newline))

    loaded = load_scene(directory / "in.PLY")
    for name in DECODED_PROPERTIES:
        np.testing.assert_array_equal(getattr(loaded, name), getattr(scene, name))
    save_scene(loaded[np.arange(7) % 2 == 0], directory / "out.ply")
    saved = load_scene(directory / "out.ply")
    assert saved.table.dtype == table.dtype
    assert saved.table.tobytes() == table[::2].tobytes()
    assert saved.comments == ("comment café end_header".encode(),)


def test_non_finite_gaussians_keep_their_index(tmp_path, caplog):
    table = make_random_scene(6).table
    table["x"][1] = np.nan
    table["f_dc_0"][2] = np.inf
    table["opacity"][3:5] = (np.inf, -np.inf)
    (tmp_path / "a.ply").write_bytes(encode_ply(table))
    scene = load_scene(tmp_path / "a.ply")
    assert scene.valid.tolist() == [True, False, False, True, True, True]
    assert scene.opacities[3:5].tolist() == [1, 0]
    assert "2 Gaussians" in caplog.text


TABLE = make_random_scene(5, degree=1).table


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a PLY"),
        (b"\x89PNG\r\n" * 50, "not a PLY"),
        (encode_ply(TABLE)[:90], "truncated"),
        (encode_ply(TABLE)[:-1], "truncated, with 4 of its 5"),
        (encode_ply(TABLE, "ascii")[:-99], "truncated"),
        (encode_ply(TABLE).replace(b"vertex 5", b"vertex 999999999999"), "truncated"),
        (encode_ply(TABLE).replace(b"vertex 5", b"vertex -5"), "unknown line"),
        (encode_ply(TABLE[:0]), "no usable Gaussian"),
        (encode_ply(recfunctions.repack_fields(TABLE[["x", "y", "z"]])), "no Gaussians.*f_dc_0"),
        (encode_ply(recfunctions.drop_fields(TABLE, "f_rest_8")), "8 f_rest columns"),
    ],
    ids=range(10),
)
def test_invalid_file_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "a.ply").write_bytes(content)
    with pytest.raises(SceneError, match=cause):
        load_scene(tmp_path / "a.ply")
