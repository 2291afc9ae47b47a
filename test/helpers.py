import numpy as np
from scipy.spatial.transform import Rotation

from sago_ros import Camera, Scene
from sago_ros.interfaces import GaussianSelection


def compute_iou(mask, other):
    return (mask & other).sum() / (mask | other).sum()


def find_indices_inside(region, points):
    return np.flatnonzero((points @ region.normals.T >= region.offsets).all(axis=1))


def make_random_camera(rng):
    pose = np.eye(4)
    pose[:3] = np.column_stack([Rotation.random(random_state=rng).as_matrix(), rng.normal(size=3)])
    fx, fy = rng.uniform(20, 90, 2)
    cx, cy = rng.uniform(10, 40, 2)
    return Camera(width=64, height=48, fx=fx, fy=fy, cx=cx, cy=cy, camera_to_world=pose)


def make_random_scene(count=300, degree=0, seed=0):
    rng = np.random.default_rng(seed)
    return Scene.from_arrays(
        means=rng.uniform(-1, 1, (count, 3)),
        scales=np.exp(rng.uniform(-5, -1.5, (count, 3))),
        wxyz=rng.normal(size=(count, 4)),
        opacities=rng.uniform(0.002, 0.95, count),
        harmonics=rng.normal(0, 0.5, (count, (degree + 1) ** 2, 3)),
    )


def transform_scene_and_camera(scene, camera, rotation, scale, translation):
    """Apply a similarity to a scene of degree 0 and its camera, without the product's code."""
    wxyz = (rotation * Rotation.from_quat(scene.wxyz[:, [1, 2, 3, 0]])).as_quat()[:, [3, 0, 1, 2]]
    means = rotation.apply(scene.means) * scale + translation
    pose = np.eye(4)
    pose[:3, :3] = rotation.as_matrix() @ camera.rotation
    pose[:3, 3] = rotation.apply(camera.position.copy()) * scale + translation
    return (
        Scene.from_arrays(means, scene.scales * scale, wxyz, scene.opacities, scene.harmonics),
        Camera(**vars(camera) | {"camera_to_world": pose}),
    )


def encode_ply(table, encoding="binary_little_endian", newline="\n", extra_header=""):
    """Encode `table` without the product's writer. `extra_header` precedes the vertex element."""
    type_names = {"f4": "float", "f8": "float64", "u1": "uchar"}
    lines = ["ply", f"format {encoding} 1.0", "comment café end_header", extra_header]
    lines += [f"element vertex {len(table)}"]
    lines += [
        f"property {type_names[table.dtype[name].str[1:]]} {name}" for name in table.dtype.names
    ]
    lines += ["element face 0", "property list uchar int vertex_indices", "end_header", ""]
    if encoding == "ascii":
        body = newline.join(" ".join(map(repr, row)) for row in table.tolist()).encode()
    else:
        byte_order = "<" if "little" in encoding else ">"
        body = table.astype(table.dtype.newbyteorder(byte_order)).tobytes()
    return newline.join(lines).encode() + body


def make_selection(mask, prompted_mask=None):
    """Return a substitute for a result, in a scene whose up is z."""
    return GaussianSelection(
        indices=np.flatnonzero(mask),
        prompted_indices=np.flatnonzero(mask if prompted_mask is None else prompted_mask),
        up=np.array([0.0, 0, 1]),
    )


def assert_scenes_close(scene, other, tolerance):
    for name in ("means", "opacities", "harmonics"):
        np.testing.assert_allclose(getattr(scene, name), getattr(other, name), atol=tolerance)
    np.testing.assert_allclose(
        scene.scales, other.scales, rtol=tolerance, atol=min(tolerance, 5e-5)
    )
    assert (np.abs((scene.wxyz * other.wxyz).sum(axis=1)) > 1 - tolerance**2 - 1e-6).all()
