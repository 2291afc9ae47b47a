import json
import os
import struct

import numpy as np
import pytest
from gltf_builder import EXTENSION, TO_GLTF_AXES, GltfBuilder, get_attributes
from helpers import assert_scenes_close, make_random_scene
from scipy.spatial.transform import Rotation

from sago_ros import Scene, load_scene, save_scene
from sago_ros.errors import OutputError, SceneError
from sago_ros.io import gltf_document
from sago_ros.scene.columns import SH0
from sago_ros.scene.editing import transform_scene

SCENE = make_random_scene(6, degree=1)
FLIP = np.diag([-1.0, -1, 1, 1])
UTM_ORIGIN = np.array([431250.0, 5270140, 310])


@pytest.fixture
def load_gltf(tmp_path):
    def write_and_load(builder, uri=None):
        (tmp_path / "a.gltf").write_bytes(builder.to_gltf(uri))
        return load_scene(tmp_path / "a.gltf")

    return write_and_load


def compute_covariances(scene):
    factors = Rotation.from_quat(scene.wxyz[:, [1, 2, 3, 0]]).as_matrix() * scene.scales[:, None]
    return factors @ factors.transpose(0, 2, 1)


def parse_glb(path):
    """Return the JSON and each attribute's values, without the product's reader."""
    content = path.read_bytes()
    assert struct.unpack_from("<4sII", content) == (b"glTF", 2, len(content))
    (json_size,) = struct.unpack_from("<I", content, 12)
    root = json.loads(content[20 : 20 + json_size])
    buffer = content[28 + json_size :]
    assert json_size % 4 == 0
    assert len(buffer) == root["buffers"][0]["byteLength"]
    attributes = {}
    for name, index in root["meshes"][0]["primitives"][0]["attributes"].items():
        accessor = root["accessors"][index]
        view = root["bufferViews"][accessor["bufferView"]]
        values = np.frombuffer(buffer, "<f4", view["byteLength"] // 4, view["byteOffset"])
        attributes[name] = values.reshape(accessor["count"], -1)
    return root, attributes


@pytest.mark.parametrize("degree", range(5))
def test_each_degree_is_read(load_gltf, degree):
    scene = make_random_scene(6, degree)
    assert_scenes_close(load_gltf(GltfBuilder(scene)), scene, 1e-5)


def test_x_and_y_are_flipped_on_reading(load_gltf):
    scene = load_gltf(GltfBuilder(SCENE, nodes=[{"mesh": 0}]))
    np.testing.assert_array_equal(scene.means, SCENE.means * [-1, -1, 1])
    # The basis functions of degree 1 are odd in y, z and x, in this order.
    np.testing.assert_allclose(scene.harmonics, SCENE.harmonics * np.c_[[1, -1, 1, -1]], atol=1e-6)


def test_nested_nodes_and_several_primitives_are_read_depth_first(load_gltf):
    other = make_random_scene(4, seed=1)
    rotation = Rotation.from_rotvec([0.3, -1, 0.5])
    parent = np.eye(4)
    child = np.eye(4)
    parent[:3] = np.c_[2 * rotation.as_matrix(), [1, 2, 3]]
    child[:3] = np.c_[rotation.inv().as_matrix() / 4, [0, -1, 5]]
    pose = {"rotation": rotation.as_quat().tolist(), "scale": [2] * 3, "translation": [1, 2, 3]}
    nodes = [
        {"children": [1, 2], **pose},
        {"mesh": 0, "matrix": child.T.ravel().tolist()},
        {"mesh": 1},
        {"mesh": 0, **TO_GLTF_AXES},
        {"mesh": 1, "name": "in no scene"},
    ]
    scenes = [{"nodes": []}, {"nodes": [0, 3]}]
    builder = GltfBuilder(SCENE, other, nodes=nodes, scenes=scenes, scene=1)
    triangles = {"attributes": {"POSITION": 0}}
    builder.root["meshes"][1]["primitives"] += [triangles, builder.primitive]
    scene = load_gltf(builder)
    assert len(scene) == 22
    assert_scenes_close(scene[:6], transform_scene(SCENE, FLIP @ parent @ child), 1e-5)
    np.testing.assert_allclose(scene.means[6:10], transform_scene(other, FLIP @ parent).means, 1e-5)
    assert not scene.harmonics[6:10, 1:].any()
    assert_scenes_close(scene[10:16], transform_scene(SCENE, FLIP @ parent), 1e-5)
    assert_scenes_close(scene[16:], SCENE, 1e-5)


@pytest.mark.parametrize("scale", [(1, 2, 3), (-2, 2, 2), (1, -2, 3)])
def test_nonuniform_and_mirroring_nodes_transform_the_covariances(load_gltf, scale):
    table = SCENE.table.copy()
    table["rot_0"][-1] = np.nan
    scene = load_gltf(GltfBuilder(Scene(table), nodes=[{"mesh": 0, "scale": scale}]))
    matrix = FLIP[:3, :3] * scale
    expected = matrix @ compute_covariances(SCENE[:5]) @ matrix.T
    np.testing.assert_allclose(compute_covariances(scene[:5]), expected, atol=1e-6)
    assert scene.valid.tolist() == [True] * 5 + [False]


def test_quantized_and_indexed_attributes_are_decoded(load_gltf):
    required = ["KHR_mesh_quantization", "KHR_materials_unlit"]
    builder = GltfBuilder(SCENE, extensionsRequired=required)
    attributes = get_attributes(SCENE)
    for name, dtype, factor, normalized in [
        ("POSITION", "i2", 10_000, False),
        (f"{EXTENSION}:SCALE", "u2", 10_000, False),
        (f"{EXTENSION}:ROTATION", "i1", 127, True),
        (f"{EXTENSION}:OPACITY", "u2", 65535, True),
    ]:
        values = (attributes[name] * factor).round().astype(dtype)
        builder.primitive["attributes"][name] = builder.add_accessor(values, normalized)
    builder.primitive["indices"] = builder.add_accessor(np.array([[4], [0], [2]], "u1"))
    builder.root["nodes"][0]["scale"] = [1e-4] * 3
    assert_scenes_close(load_gltf(builder), SCENE[np.array([4, 0, 2])], 0.01)


def test_linear_colors_are_converted_to_srgb(load_gltf):
    harmonics = np.full((6, 4, 3), 0.01)
    harmonics[:, 0] = (np.array([0, 0.214041, 1]) - 0.5) / SH0
    builder = GltfBuilder(
        Scene.from_arrays(SCENE.means, SCENE.scales, SCENE.wxyz, SCENE.opacities, harmonics)
    )
    builder.primitive["extensions"][EXTENSION]["colorSpace"] = "lin_rec709_display"
    base, *rest = load_gltf(builder).harmonics[0]
    assert base * SH0 + 0.5 == pytest.approx([0, 0.5, 1], abs=1e-5)
    assert rest[0] == pytest.approx([0.1292, 0.0108, 0.0044], abs=1e-4)


def test_digest_depends_on_the_gaussians_and_not_on_the_container(load_gltf, tmp_path):
    builder = GltfBuilder(SCENE)
    (tmp_path / "a b.bin").write_bytes(builder.buffer)
    (tmp_path / "a.glb").write_bytes(builder.to_glb())
    scenes = load_gltf(builder), load_gltf(builder, "a%20b.bin"), load_scene(tmp_path / "a.glb")
    assert len({scene.digest for scene in scenes}) == 1
    for other in (
        GltfBuilder(SCENE, nodes=[{"mesh": 0}]),
        GltfBuilder(make_random_scene(6, 1, seed=1)),
    ):
        assert load_gltf(other).digest != scenes[0].digest


@pytest.mark.parametrize(
    ("uri", "cause"),
    [
        ("../a.bin", "outside its directory"),
        ("%2E%2E/a.bin", "outside its directory"),
        ("{parent}/a.bin", "outside its directory"),
        ("link.bin", "outside its directory"),
        ("file://{parent}/a.bin", "not a file in its directory"),
        ("missing.bin", "is missing"),
        ("fifo.bin", "is missing"),
        ("short.bin", "truncated"),
    ],
)
def test_buffers_must_be_regular_files_inside_the_directory(tmp_path, uri, cause):
    builder = GltfBuilder(SCENE)
    directory = tmp_path / "scene"
    directory.mkdir()
    (tmp_path / "a.bin").write_bytes(builder.buffer)
    (directory / "short.bin").write_bytes(builder.buffer[:-1])
    (directory / "link.bin").symlink_to(tmp_path / "a.bin")
    os.mkfifo(directory / "fifo.bin")
    (directory / "a.gltf").write_bytes(builder.to_gltf(uri.format(parent=tmp_path)))
    with pytest.raises(SceneError, match=cause):
        load_scene(directory / "a.gltf")


PRIMITIVE = "meshes", 0, "primitives", 0


@pytest.mark.parametrize(
    ("keys", "value", "cause"),
    [
        (("extensionsRequired",), [f"{EXTENSION}_compression_spz_2"], "extension .*_spz_2"),
        (("extensionsRequired",), ["EXT_meshopt_compression"], "extension EXT_meshopt"),
        (("asset", "version"), "1.0", "version 1.0"),
        (("nodes", 0, "children"), [0], "cycle"),
        (("nodes", 0, "mesh"), -1, r"meshes\[-1\]"),
        (("nodes", 0, "scale"), [1, 0, 1], "singular"),
        (("nodes", 0, "skin"), 0, "skin"),
        (("nodes", 0, "extensions"), {"EXT_mesh_gpu_instancing": {}}, "GPU instances"),
        ((*PRIMITIVE, "extensions"), {}, f"no {EXTENSION} primitive"),
        ((*PRIMITIVE, "extensions", EXTENSION, "kernel"), "triangle", "kernel is 'triangle'"),
        ((*PRIMITIVE, "extensions", EXTENSION, "colorSpace"), "aces", "colorSpace is 'aces'"),
        ((*PRIMITIVE, "mode"), 4, "not POINTS"),
        ((*PRIMITIVE, "attributes"), {"POSITION": 0}, "lacks the attribute .*ROTATION"),
        ((*PRIMITIVE, "attributes", f"{EXTENSION}:SH_DEGREE_2_COEF_0"), 0, "5 SH attributes"),
        (("accessors", 0, "sparse"), {}, "sparse"),
        (("accessors", 0, "type"), "VEC2", "not VEC3"),
        (("accessors", 0, "count"), 5, "differ in count"),
        (("accessors", 0, "count"), 7, "does not fit"),
        (("accessors", 0, "count"), 10**9, "the limit is"),
        (("bufferViews", 0, "byteStride"), 0, "does not fit"),
    ],
)
def test_unsupported_files_are_refused_with_their_cause(load_gltf, keys, value, cause):
    builder = GltfBuilder(SCENE)
    parent = builder.root
    for key in keys[:-1]:
        parent = parent[key]
    parent[keys[-1]] = value
    with pytest.raises(SceneError, match=cause):
        load_gltf(builder)


@pytest.mark.parametrize(("gaussian_count", "node_count"), [(1, 10_001), (60_000, 1000)])
def test_instances_count_toward_the_limits(load_gltf, gaussian_count, node_count):
    nodes = [{"mesh": 0}] * node_count
    scenes = [{"nodes": list(range(node_count))}]
    with pytest.raises(SceneError, match="the limit"):
        load_gltf(GltfBuilder(make_random_scene(gaussian_count), nodes=nodes, scenes=scenes))


def test_written_values_follow_the_specification(tmp_path, monkeypatch):
    monkeypatch.setattr("sago_ros.utils.progress.BATCH_SIZE", 4)
    save_scene(SCENE, tmp_path / "a.glb")
    root, attributes = parse_glb(tmp_path / "a.glb")
    expected = get_attributes(transform_scene(SCENE, FLIP))
    assert attributes.keys() == expected.keys()
    for name, values in attributes.items():
        np.testing.assert_allclose(values, expected[name], atol=1e-6)
    assert root["nodes"] == [{"mesh": 0}]  # splat-transform refuses any node transform
    assert root["accessors"][0]["min"] == attributes["POSITION"].min(axis=0).tolist()
    assert root["accessors"][0]["max"] == attributes["POSITION"].max(axis=0).tolist()
    assert_scenes_close(load_scene(tmp_path / "a.glb"), SCENE, 1e-5)


def test_degree_4_is_written_as_degree_3_and_logged(tmp_path, caplog):
    scene = make_random_scene(6, degree=4)
    save_scene(scene, tmp_path / "a.glb")
    harmonics = load_scene(tmp_path / "a.glb").harmonics
    np.testing.assert_allclose(harmonics, scene.harmonics[:, :16], atol=1e-6)
    assert "degree 4 are omitted" in caplog.text


def test_far_coordinates_are_kept_by_a_node_translation(tmp_path):
    means = SCENE.means + UTM_ORIGIN
    scene = Scene.from_arrays(means, SCENE.scales, SCENE.wxyz, SCENE.opacities, SCENE.harmonics)
    save_scene(scene, tmp_path / "a.glb")
    root, attributes = parse_glb(tmp_path / "a.glb")
    stored = attributes["POSITION"] + np.array(root["nodes"][0]["translation"])
    np.testing.assert_allclose(stored * [-1, -1, 1], means, rtol=0, atol=1e-6)
    np.testing.assert_allclose(load_scene(tmp_path / "a.glb").means, means, rtol=0, atol=1e-6)


def test_one_far_node_keeps_its_precision_but_is_not_written(load_gltf, tmp_path):
    nodes = [{"mesh": 0}, {"mesh": 0}, {"mesh": 0, "translation": UTM_ORIGIN.tolist()}]
    scene = load_gltf(GltfBuilder(SCENE, nodes=nodes, scenes=[{"nodes": [0, 1, 2]}]))
    expected = (SCENE.means + UTM_ORIGIN) * [-1, -1, 1]
    np.testing.assert_allclose(scene.means[12:], expected, rtol=0, atol=1e-6)
    with pytest.raises(OutputError, match="glTF would round positions"):
        save_scene(scene, tmp_path / "a.glb")


def test_a_file_past_the_glb_size_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(gltf_document, "MAX_GLB_BYTES", 1000)
    with pytest.raises(OutputError, match="4 GiB"):
        save_scene(SCENE, tmp_path / "a.glb")
    assert not list(tmp_path.iterdir())
