"""The effect of a transform on harmonics, `filter_3D` and header comments, and patching."""

import numpy as np
import pytest
import torch
from gsplat.cuda._torch_impl import _spherical_harmonics
from helpers import make_random_scene
from numpy.lib import recfunctions
from scipy.spatial.transform import Rotation

from sago_ros import Scene
from sago_ros.geometry.camera import make_pose
from sago_ros.scene.editing import transform_scene
from sago_ros.scene.patched import patch_scene


def test_rotation_applies_to_all_four_degrees():
    scene = make_random_scene(50, degree=4)
    rotation = Rotation.from_rotvec([1, 2, 3]).as_matrix()
    rotated = transform_scene(scene, make_pose(rotation, np.zeros(3)))
    directions = np.random.default_rng(0).normal(size=(50, 3))
    colors, expected = (
        _spherical_harmonics(4, torch.tensor(rays), torch.tensor(source.harmonics).double())
        for source, rays in ((rotated, directions @ rotation.T), (scene, directions))
    )
    np.testing.assert_allclose(colors, expected, atol=1e-5)


def test_filter_3d_is_fused_when_decoded_and_scaled_by_a_transform():
    scales = np.array([[3.0, 3, 3], [1, 2, 1e-60]])  # the second is flat in float32
    unfiltered = Scene.from_arrays(
        np.eye(2, 3), scales, np.eye(2, 4), np.full(2, 0.5), np.ones((2, 1, 3))
    )
    filters = np.array([4, 0], "f4")
    scene = Scene(recfunctions.append_fields(unfiltered.table, "filter_3D", filters, usemask=False))
    for factor in (1, 10):
        scaled = transform_scene(scene, make_pose(factor * np.eye(3), np.zeros(3)))
        np.testing.assert_allclose(scaled.scales / factor, [[5, 5, 5], [1, 2, 0]], rtol=1e-5)
        assert scaled.opacities == pytest.approx([0.5 * 0.6**3, 0.5], rel=1e-5)
        assert scaled.table["filter_3D"] == pytest.approx(factor * filters)
        assert scaled.table["scale_0"][0] == pytest.approx(np.log(3 * factor))


@pytest.mark.parametrize(
    ("comments", "expected"),
    [
        ([], False),
        ([b"SplatRenderMode: mip"], True),
        ([b"splatrendermode: MIP"], True),
        ([b"SplatRenderMode: mip", b"SplatRenderMode: default"], False),
        ([b"postshot.anti_aliasing=1"], True),
        ([b"postshot.anti_aliasing=0"], False),
        ([b"antialiased 1"], True),
        ([b"not antialiased 1"], False),
    ],
)
def test_antialiased_mode_is_read_from_comments(comments, expected):
    scene = Scene(make_random_scene(3).table, tuple(b"comment " + text for text in comments))
    assert scene.antialiased is expected
    transformed = transform_scene(scene[1:], make_pose(np.eye(3)[[1, 2, 0]], (1, 2, 3)))
    assert transformed.antialiased is expected


@pytest.mark.parametrize(
    ("comment", "axis", "degrees", "expected"),
    [
        (b"Axis: z", "z", 30, b"Axis: z"),  # nerfstudio's z is +z
        (b"Axis: z", "x", -90, b"Axis: y"),
        (b"Axis: z", "x", 180, b"Axis: 0 0 -1"),
        (b"Axis: z", "x", 30, None),
        (b"axis: y", "x", 90, b"axis: z"),  # Brush's y is -y, and its z is -z
        (b"axis: y", "z", 90, b"axis: x"),
        (b"axis: y", "x", -90, b"axis: 0 0 1"),
        (b"axis: 0 1 0", "x", 30, b"axis: 0 0.866025 0.5"),
        (b"axis: unknown", "x", 30, None),
        (b"axis: unknown", "x", 0, b"axis: unknown"),
    ],
)
def test_vertical_axis_comment_is_rotated(comment, axis, degrees, expected):
    scene = Scene(make_random_scene(3).table, (b"comment other", b"comment Vertical " + comment))
    rotation = Rotation.from_euler(axis, degrees, degrees=True).as_matrix()
    other, *vertical = transform_scene(scene, make_pose(2 * rotation, (1, 2, 3))).comments
    assert other == b"comment other"
    assert vertical == ([b"comment Vertical " + expected] if expected else [])


def test_patched_scene_appends_and_removes_and_keeps_center_and_extent():
    scene = make_random_scene(20)
    moved = transform_scene(scene[:2], make_pose(np.eye(3), (9, 0, 0)))
    patched = patch_scene(scene, 22, changes=[(np.array([20, 21]), moved)], removed=np.array([3]))
    np.testing.assert_array_equal(patched.means, np.vstack([scene.means, moved.means]))
    assert np.flatnonzero(~patched.valid).tolist() == [3]
    np.testing.assert_array_equal(patched.center, scene.center)
    assert patched.extent == scene.extent
