import numpy as np
import pytest
from numpy.lib import recfunctions
from scipy.spatial.transform import Rotation

from sago_ros import Camera, Objects, View, load_scene
from sago_ros.assets.silhouettes import attenuate_transmittance, compute_gradients
from sago_ros.assets.trim import trim_gaussians
from sago_ros.errors import OutputError
from sago_ros.geometry.camera import make_pose
from sago_ros.interfaces import GaussianSelection
from sago_ros.render.cpu.renderer import CpuRenderer
from sago_ros.scene import Scene
from sago_ros.scene.editing import transform_scene

UP = np.array([0.0, 0.0, 1.0])
SURFACE_COUNT = 800
STREAK_COUNT = 30
CAMERA = Camera.from_look_at((3, 2, 1.5), (0, 0, 0), UP, 60, width=128, height=128)


@pytest.fixture(scope="module")
def ball():
    """A unit sphere, followed by streaks that straddle it and by two floaters."""
    rng = np.random.default_rng(0)
    count = SURFACE_COUNT + STREAK_COUNT + 2
    rotations = Rotation.random(count, random_state=0)
    means = rotations.apply(UP)
    means[-2:] *= [[1.8], [40]]
    scales = np.tile([0.1, 0.1, 0.01], (count, 1))
    scales[SURFACE_COUNT:-2] = 0.04, 0.04, 0.3
    opacities = np.where(np.arange(count) < SURFACE_COUNT, 0.9, 0.4)
    harmonics = rng.normal(0, 0.3, (count, 4, 3))
    scene = Scene.from_arrays(
        means, scales, rotations.as_quat()[:, [3, 0, 1, 2]], opacities, harmonics
    )
    return Scene(
        recfunctions.append_fields(scene.table, "id", np.arange(count, dtype="i4"), usemask=False)
    )


def render_alpha(scene):
    return CpuRenderer(scene).render([View(CAMERA)])[0].alpha


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (0.1, 5e6)])
def test_trimming_removes_streaks_and_floaters_and_preserves_the_interior(ball, scale, offset):
    frame = make_pose(scale * np.eye(3), np.full(3, offset))
    original = transform_scene(ball, frame)
    trimmed = trim_gaussians(original, UP)

    assert trimmed.row_dtype == original.row_dtype
    assert trimmed.valid.all()
    identifiers = trimmed.table["id"]
    assert np.array_equal(identifiers[:SURFACE_COUNT], np.arange(SURFACE_COUNT))
    assert identifiers.max() < SURFACE_COUNT + STREAK_COUNT
    assert np.array_equal(trimmed.harmonics, original.harmonics[identifiers])
    assert (trimmed.scales <= 1.0001 * original.scales[identifiers]).all()
    mask = render_alpha(ball[:SURFACE_COUNT]) > 0.5
    before = render_alpha(ball)
    after = render_alpha(transform_scene(trimmed, np.linalg.inv(frame)))
    assert after[~mask].sum() < 0.5 * before[~mask].sum()
    assert after[mask].sum() > 0.99 * before[mask].sum()


@pytest.mark.parametrize("count", [0, 1, 3])
@pytest.mark.parametrize("logit", [-30, -3, 30])
def test_trimming_keeps_a_tiny_or_translucent_object(ball, count, logit):
    table = ball.table[:count].copy()
    table["opacity"] = logit
    trimmed = trim_gaussians(Scene(table), UP)
    assert len(trimmed) == trimmed.valid.sum() == count


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    centers = rng.uniform(12, 20, (4, 2))
    semi_axes = rng.normal(0, 2, (4, 3, 2))
    slopes = rng.uniform(0, 1, (32, 32))

    def render_transmittance(parameters):
        transmittance = np.ones((32, 32))
        attenuate_transmittance(
            centers=centers + np.einsum("nk,nkj->nj", parameters[:, :3], semi_axes),
            semi_axes=semi_axes * np.exp(parameters[:, 3:6, None]),
            opacities=0.7 * np.exp(parameters[:, 6]),
            transmittance=transmittance,
        )
        return transmittance

    initial = render_transmittance(np.zeros((4, 7)))
    steps = 1e-7 * np.eye(28).reshape(28, 4, 7)
    expected = np.array([(slopes * (initial - render_transmittance(step))).sum() for step in steps])
    expected = expected.reshape(4, 7)
    actual = compute_gradients(centers, semi_axes, np.full(4, 0.7), slopes * initial)
    assert np.allclose(actual / actual[:, 6:], expected / expected[:, 6:], atol=1e-3)


def test_only_an_export_with_trim_changes_gaussians(ball, tmp_path):
    objects = Objects(ball)
    indices = np.arange(len(ball))
    objects.keep(GaussianSelection(indices, indices, UP), "ball")
    objects.export(tmp_path / "trimmed.ply", "ball", trim=True)
    objects.export(tmp_path / "plain.ply", "ball")
    assert np.array_equal(load_scene(tmp_path / "plain.ply").scales, ball.scales)
    assert SURFACE_COUNT <= len(load_scene(tmp_path / "trimmed.ply")) <= len(ball) - 2
    with pytest.raises(OutputError, match="`trim` is only for"):
        objects.export(tmp_path / "indices.npy", "ball", trim=True)
    assert not (tmp_path / "indices.npy").exists()
