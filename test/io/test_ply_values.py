import numpy as np
import pytest
from helpers import encode_ply
from numpy.lib import recfunctions

from sago_ros import Scene, load_scene
from sago_ros.errors import SceneError
from sago_ros.scene.columns import MEAN, SCALE


def make_grid_table(spacing, size, side=30):
    """Return the table of a plane of Gaussians with opacity 0.7, whose logit is in [0, 1] too."""
    count = side**2
    means = spacing * np.column_stack([*np.divmod(np.arange(count), side), np.zeros(count)])
    return Scene.from_arrays(
        means=means,
        scales=np.full((count, 3), size),
        wxyz=np.ones((count, 4)),
        opacities=np.full(count, 0.7),
        harmonics=np.zeros((count, 1, 3)),
    ).table


@pytest.fixture
def load_ply(tmp_path):
    def write_and_load(content):
        (tmp_path / "a.ply").write_bytes(content)
        return load_scene(tmp_path / "a.ply")

    return write_and_load


@pytest.mark.parametrize(
    ("size", "side", "opacity", "dropped", "cause"),
    [
        (0.005, 30, 0.9, [], "scales and opacities are linear"),
        (0.005, 250, 0.9, [], "scales and opacities are linear"),
        (0.2, 30, 0.9, [], "scales and opacities are linear"),
        (5, 30, 0.9, [], "scales and opacities are linear"),
        (0.005, 30, 0.9, ["scale_2"], "scales and opacities are linear"),
        (0.005, 30, 3.0, [], "scales are linear"),
    ],
)
def test_linear_scales_are_refused(load_ply, size, side, opacity, dropped, cause):
    table = make_grid_table(size, size, side)
    table[[*SCALE, "opacity"]] = size, size, size, opacity
    with pytest.raises(SceneError, match=cause):
        load_ply(encode_ply(recfunctions.drop_fields(table, dropped)))


@pytest.mark.parametrize(
    ("spacing", "size"), [(0.01, 0.01), (1, 1), (1, 2), (5, 5), (100, 300), (0.01, 1), (0.01, 10)]
)
def test_log_scales_load_in_any_unit(load_ply, spacing, size):
    assert load_ply(encode_ply(make_grid_table(spacing, size))).scales == pytest.approx(
        size, rel=1e-5
    )


@pytest.mark.parametrize("names", [None, MEAN, SCALE, ["opacity"]])
def test_half_floats_declared_as_ushort_are_refused(load_ply, names):
    table = make_grid_table(0.1, 0.1)
    names = names or table.dtype.names
    table = table.astype([(name, "f2" if name in names else "f4") for name in table.dtype.names])

    def encode_with_type(half_type):
        lines = ["ply", "format binary_little_endian 1.0", f"element vertex {len(table)}"]
        lines += [f"property {half_type if n in names else 'float'} {n}" for n in table.dtype.names]
        return "\n".join([*lines, "end_header\n"]).encode() + table.tobytes()

    assert load_ply(encode_with_type("half")).valid.all()
    with pytest.raises(SceneError, match=f"'{names[0]}' has the integer type ushort"):
        load_ply(encode_with_type("ushort"))


def test_integer_columns_with_small_values_load(load_ply):
    table = make_grid_table(5, 3)
    integers = {*MEAN, "opacity", "rot_0"}
    table = table.astype([(name, "u1" if name in integers else "f4") for name in table.dtype.names])
    assert load_ply(encode_ply(table)).means.max() == 145
