"""The parallel encoders and decoders, against their serial equivalents."""

import gzip
import io
import zlib

import numpy as np
import pytest
from helpers import make_random_scene
from numpy.lib import recfunctions

from sago_ros import load_scene, save_scene
from sago_ros.io.gzip_writer import write_gzip
from sago_ros.scene import columns


@pytest.mark.parametrize("sizes", [[], [0], [1, 0, 70_000, 5]])
def test_blocks_form_one_gzip_member(sizes):
    rng = np.random.default_rng(0)
    blocks = [rng.integers(3, size=size, dtype=np.uint8).tobytes() for size in sizes]
    file = io.BytesIO()
    write_gzip(file, blocks)
    decompressor = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)
    assert decompressor.decompress(file.getvalue()) == b"".join(blocks)
    assert decompressor.eof
    assert not decompressor.unused_data


def test_spz_does_not_depend_on_the_batch_size(tmp_path, monkeypatch):
    scene = make_random_scene(100, degree=2)
    scene.table["x"][40] = np.nan
    outputs = []
    for batch_size in (1000, 7):
        monkeypatch.setattr("sago_ros.io.batches.BATCH_SIZE", batch_size)
        path = tmp_path / f"{batch_size}.spz"
        save_scene(scene, path)
        outputs.append((gzip.decompress(path.read_bytes()), load_scene(path).table.tobytes()))
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize("first_dtype", ["f4", "u1", "f2", "f8", ">f4"])
@pytest.mark.parametrize("rows", [slice(None), slice(None, None, 2), slice(0)])
def test_columns_are_read_from_any_layout(first_dtype, rows, monkeypatch):
    monkeypatch.setattr(columns, "MAX_SERIAL_ROWS", 4)
    values = np.random.default_rng(0).integers(100, size=(11, 3))
    row_dtype = np.dtype([("a", first_dtype), ("b", "f4"), ("c", "f4")])
    table = recfunctions.unstructured_to_structured(values, row_dtype)[rows]
    np.testing.assert_array_equal(columns.read_columns(table, ["c", "b"]), values[rows, :0:-1])
    np.testing.assert_array_equal(columns.read_columns(table, ["a", "c"]), values[rows, ::2])
