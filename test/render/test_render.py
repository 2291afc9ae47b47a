"""Both renderers, against a reference renderer that is built on gsplat's torch projection."""

import importlib.util
import sys
import tracemalloc
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from gsplat.cuda import _torch_impl as gsplat_torch
from helpers import make_random_scene, transform_scene_and_camera
from scipy.spatial.transform import Rotation
from simulated_gpu import build_cameras, build_scene

from sago_ros import Camera, Scene, View, make_renderer
from sago_ros.errors import SceneError, SettingsError
from sago_ros.geometry.region import ConvexRegion
from sago_ros.render import GaussianSubset
from sago_ros.render.cuda import CudaRenderer
from sago_ros.scene.comments import ANTIALIASED_COMMENT

CAMERA = Camera.from_look_at((0.5, -2.5, 1), (0, 0, 0), (0, 0, 1), 60, 101, 70)
# It is surrounded by Gaussians, and its principal point is off center.
INTERIOR_CAMERA = Camera(45, 66, fx=40, fy=55, cx=10, cy=40, camera_to_world=np.eye(4))
requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=requires_gpu)])
def device(request):
    return request.param


@pytest.fixture(params=["cpu", "tensors", pytest.param("cuda", marks=requires_gpu)])
def renderer_factory(request, monkeypatch):
    """A renderer factory. With "tensors", `CudaRenderer` runs the reference on the CPU."""
    if request.param != "tensors":
        return partial(make_renderer, device=request.param)
    monkeypatch.setattr("gsplat.rasterization", rasterize_with_reference)
    return lambda scene: CudaRenderer(scene, "cpu")


def compute_reference_weights(scene, camera):
    """Return the Gaussians' blending weights [N, H, W], colors [N, 3] and depths [N]."""
    means = torch.tensor(scene.means).double()
    covariances, _ = gsplat_torch._quat_scale_to_covar_preci(
        torch.tensor(scene.wxyz).double(), torch.tensor(scene.scales).double(), compute_preci=False
    )
    intrinsics = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
    projected = gsplat_torch._fully_fused_projection(
        means,
        covariances,
        viewmats=torch.tensor(np.linalg.inv(camera.camera_to_world))[None],
        Ks=torch.tensor(intrinsics)[None],
        width=camera.width,
        height=camera.height,
        calc_compensations=True,
    )
    centers, depths, conics, compensations = (values[0].numpy() for values in projected[1:])
    opacities = scene.opacities * (compensations if scene.antialiased else 1)
    rays = means - torch.tensor(camera.position)
    harmonics = torch.tensor(scene.harmonics).double()
    colors = gsplat_torch._spherical_harmonics(scene.sh_degree, rays, harmonics) + 0.5

    y, x = np.mgrid[: camera.height, : camera.width] + 0.5
    weights = np.zeros((len(scene), *x.shape))
    transmittance = np.ones(x.shape)
    for index in depths.argsort():
        a, b, c = conics[index]
        dx = x - centers[index, 0]
        dy = y - centers[index, 1]
        alpha = opacities[index] * np.exp(-(a * dx**2 + c * dy**2) / 2 - b * dx * dy)
        weights[index] = transmittance * alpha * (alpha >= 1 / 255) * (depths[index] > 0)
        transmittance = transmittance - weights[index]
    return weights, colors.clamp(min=0).numpy(), depths


def rasterize_with_reference(*, colors, sh_degree, render_mode, **arguments):
    """A replacement for `gsplat.rasterization`."""
    scene = build_scene(colors=colors, **arguments)
    assert sh_degree == (None if colors.ndim == 2 else scene.sh_degree)
    images = []
    alphas = []
    for camera in build_cameras(**arguments):
        weights, view_colors, depths = map(torch.tensor, compute_reference_weights(scene, camera))
        channels = view_colors if colors.ndim == 3 else colors.double()
        image = torch.einsum("nhw,nc->hwc", weights, channels)
        alpha = weights.sum(dim=0)[..., None]
        depth = torch.einsum("nhw,n->hw", weights, depths)[..., None] / alpha.clamp(min=1e-10)
        images.append(torch.cat([image, depth], 2) if "D" in render_mode else image)
        alphas.append(alpha)
    return torch.stack(images).float(), torch.stack(alphas).float(), {}


def render_view(renderer, view):
    (image,) = renderer.render([view])
    return image


def build_isotropic_scene(means, scale, opacity):
    count = len(means)
    scales = np.full((count, 3), scale)
    wxyz = np.tile([1.0, 0, 0, 0], (count, 1))
    return Scene.from_arrays(means, scales, wxyz, np.full(count, opacity), np.zeros((count, 1, 3)))


@pytest.mark.parametrize("camera", [CAMERA, INTERIOR_CAMERA])
@pytest.mark.parametrize(
    ("degree", "comments"), [(0, ()), (1, ()), (2, ()), (3, ()), (0, (ANTIALIASED_COMMENT,))]
)
def test_color_alpha_and_depth_match_reference(renderer_factory, degree, comments, camera):
    scene = Scene(make_random_scene(degree=degree, seed=degree).table, comments)
    weights, colors, depths = compute_reference_weights(scene, camera)
    alpha = weights.sum(axis=0)
    color = np.einsum("nhw,nc->hwc", weights, colors) + 0.25 * (1 - alpha[..., None])
    image = render_view(renderer_factory(scene), View(camera, background=0.25))

    # A splat may round to either side of the 1/255 threshold, so the maxima have looser bounds.
    assert np.abs(image.alpha - alpha).max() < 0.005
    assert np.abs(image.alpha - alpha).mean() < 1e-4
    assert np.abs(image.colour - color.clip(0, 1) * 255).max() < 2
    is_opaque = alpha > 0.5
    assert is_opaque.mean() > 0.1
    depth = np.einsum("nhw,n", weights, depths)[is_opaque] / alpha[is_opaque]
    np.testing.assert_allclose(image.depth[is_opaque], depth, atol=0.02)


@pytest.mark.parametrize("comments", [(), (ANTIALIASED_COMMENT,)])
def test_lift_matches_reference_weights_in_each_mask(renderer_factory, comments):
    scene = Scene(make_random_scene().table, comments)
    indices = np.arange(1, 300, 2)
    masks = np.random.default_rng(0).random((2, CAMERA.height, CAMERA.width)) < 0.4
    masks[0, :, :40] = True  # so that some tiles are entirely inside
    masks[1, :40] = False  # and some entirely outside
    weights, _, _ = compute_reference_weights(scene[indices], CAMERA)
    (lift,) = renderer_factory(scene).lift([View(CAMERA, indices[::-1])], [masks])

    assert (lift.max_scales == scene.scales[lift.indices].max(axis=1)).all()
    assert (lift.means == scene.means[lift.indices]).all()
    is_visible = np.isin(indices, lift.indices)
    assert weights[~is_visible].sum(axis=(1, 2)).max() < 0.03
    weights = weights[is_visible]
    np.testing.assert_allclose(lift.total_weights, weights.sum(axis=(1, 2)), atol=0.02)
    for mask_index, mask in enumerate(masks):
        error = np.abs(lift.get_inside_weights(mask_index) - weights[:, mask].sum(axis=1))
        assert (error < 0.02 + lift.total_weights / 500).all()


def test_lift_in_several_passes_equals_single_pass(monkeypatch):
    renderer = make_renderer(make_random_scene(), "cpu")
    masks = np.random.default_rng(0).random((3, CAMERA.height, CAMERA.width)) < 0.4
    (expected,) = renderer.lift([View(CAMERA)], [masks])
    monkeypatch.setattr("sago_ros.render.cpu.renderer.MAX_WEIGHT_COUNT", 1)
    (actual,) = renderer.lift([View(CAMERA)], [masks])
    np.testing.assert_equal(vars(actual), vars(expected))


def test_antialiased_mode_attenuates_subpixel_gaussian(renderer_factory):
    table = build_isotropic_scene(np.array([[0, 0, 1.0]]), 0.001, 0.99).table  # 0.1 pixels wide
    view = View(Camera(9, 9, 100, 100, 4.5, 4.5, np.eye(4)))
    for comments, expected in ((), 0.99), ((ANTIALIASED_COMMENT,), 0.99 * 0.01 / 0.31):
        image = render_view(renderer_factory(Scene(table, comments)), view)
        assert image.alpha.max() == pytest.approx(expected, rel=0.01)


def test_degree_4_is_rendered_as_degree_3(renderer_factory):
    scene = make_random_scene(degree=4)
    truncated = Scene.from_arrays(
        scene.means, scene.scales, scene.wxyz, scene.opacities, scene.harmonics[:, :16]
    )
    actual = render_view(renderer_factory(scene), View(CAMERA)).colour
    expected = render_view(renderer_factory(truncated), View(CAMERA)).colour
    np.testing.assert_allclose(actual.astype(int), expected, atol=1, rtol=0)


def test_many_wide_gaussians_are_rejected_before_allocation(renderer_factory):
    means = np.random.default_rng(0).uniform(-1, 1, (100_000, 3))
    renderer = renderer_factory(build_isotropic_scene(means, scale=5, opacity=0.5))
    view = View(CAMERA.resized(1920, 1080))
    masks = np.ones((1, 1080, 1920), bool)
    tracemalloc.start()
    try:
        with pytest.raises(SceneError, match="too wide"):
            renderer.render([view])
        with pytest.raises(SceneError, match="too wide"):
            renderer.lift([view], [masks])
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 50e6


def test_view_of_indices_equals_view_of_subscene(renderer_factory):
    scene = make_random_scene(degree=2)
    indices = np.arange(0, 300, 3)
    views = [View(CAMERA, indices), View(CAMERA, indices[:0], background=1.0)]
    subset_image, empty_image = renderer_factory(scene).render(views)
    expected = render_view(renderer_factory(scene[indices]), View(CAMERA))
    np.testing.assert_equal(vars(subset_image), vars(expected))
    assert (empty_image.colour == 255).all()
    assert not empty_image.alpha.any()


def test_invalid_indices_are_rejected(renderer_factory):
    renderer = renderer_factory(make_random_scene(count=300))
    for indices, message in ([0, 300], "0 to 300"), ([-1, 5], "-1 to 5"), ([1.0], "float64"):
        with pytest.raises(SceneError, match=message):
            renderer.render([View(CAMERA, np.array(indices))])


def test_invalid_gaussians_are_not_rendered_or_cropped(renderer_factory):
    table = make_random_scene().table
    for index, column in enumerate(("x", "scale_1", "f_dc_2", "rot_0")):
        table[column][index] = np.nan
    renderer = renderer_factory(Scene(table))
    actual, expected = renderer.render([View(CAMERA), View(CAMERA, np.arange(4, 300))])
    np.testing.assert_equal(vars(actual), vars(expected))
    assert renderer.crop(ConvexRegion.from_frustum(CAMERA, (-999, -999, 999, 999))).indices[0] == 4


def test_batched_views_equal_single_views(renderer_factory):
    renderer = renderer_factory(make_random_scene(degree=1))
    indices = np.arange(0, 300, 2)
    other = Camera.from_look_at((2, 1, 1), (0, 0, 0), (0, 0, 1), 40, CAMERA.width, CAMERA.height)
    views = [
        View(CAMERA),
        View(other),
        View(INTERIOR_CAMERA),
        View(other, indices),
        View(CAMERA, indices.copy()),
        View(other, indices, background=1.0),
        View(CAMERA, marked_indices=indices),
        View(other, marked_indices=indices + 1),
        View(replace(CAMERA, distortion=(0.2,))),
        View(CAMERA, indices[:0]),
    ]
    for view, image in zip(views, renderer.render(views), strict=True):
        np.testing.assert_equal(vars(image), vars(render_view(renderer, view)))
    assert not renderer.render([])


def test_color_only_omits_alpha_and_depth(renderer_factory):
    view = View(replace(CAMERA, distortion=(0.2,)))
    renderer = renderer_factory(make_random_scene())
    full_image, color_image = renderer.render([view, replace(view, color_only=True)])
    assert (full_image.colour == color_image.colour).all()
    assert color_image.alpha.shape == color_image.depth.shape == (0, 0)


def test_crop_returns_gaussians_in_region(renderer_factory):
    scene = make_random_scene(degree=1)
    renderer = renderer_factory(scene)
    axes = Rotation.from_rotvec([1, 2, 3]).as_matrix()
    expected = np.flatnonzero((np.abs(scene.means @ axes.T) < 0.6).all(axis=1))
    assert 10 < len(expected) < 200
    cropped = renderer.crop(ConvexRegion.from_cube(np.zeros(3), 0.6, axes))
    np.testing.assert_equal(vars(cropped), vars(GaussianSubset.from_scene(scene, expected)))
    assert not len(renderer.crop(ConvexRegion.from_cube(np.full(3, 99), 1, axes)))


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_image_is_invariant_to_scene_scale(device, scale):
    scene = make_random_scene()
    scaled_scene, scaled_camera = transform_scene_and_camera(
        scene, CAMERA, Rotation.from_rotvec([1, 2, 3]), scale, 0
    )
    expected = render_view(make_renderer(scene, device), View(CAMERA))
    actual = render_view(make_renderer(scaled_scene, device), View(scaled_camera))
    assert np.abs(actual.alpha - expected.alpha).max() < 0.005


def test_outputs_are_invariant_to_large_translation(renderer_factory):
    masks = np.ones((1, CAMERA.height, CAMERA.width), bool)

    def compute_outputs(translation):
        scene, camera = transform_scene_and_camera(
            make_random_scene(degree=1), CAMERA, Rotation.identity(), 1, translation
        )
        renderer = renderer_factory(scene)
        image = render_view(renderer, View(camera))
        (lift,) = renderer.lift([View(camera)], [masks])
        cropped = renderer.crop(ConvexRegion.from_cube(translation, 0.6, np.eye(3)))
        points = lift.means - translation, cropped.means - translation
        return image.alpha, image.colour / 255, lift.total_weights, *points

    far_outputs = compute_outputs(np.array([4e5, 5e6, 300]))
    for actual, expected in zip(far_outputs, compute_outputs(np.zeros(3)), strict=True):
        np.testing.assert_allclose(actual, expected, atol=0.005)


def test_capture_matches_benchmark_reference(device, shared_directory, cache, monkeypatch):
    # `shared` is read-only, and compiling the reference takes most of this test's time.
    monkeypatch.setattr("numba.config.CACHE_DIR", str(cache.mkdir("reference_kernels")))
    spec = importlib.util.spec_from_file_location(
        "reference", shared_directory / "bench/reference.py"
    )
    reference = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "reference", reference)
    spec.loader.exec_module(reference)
    capture = np.load(shared_directory / "data/assets/plant.npz")
    means, log_scales, wxyz, opacities, rgb = (
        capture[name].T.astype("f4") for name in ("xyz", "log_scale", "wxyz", "opacity", "rgb")
    )
    gaussians = reference.Gaussians(means, log_scales, wxyz, opacities / 255, rgb / 255)
    harmonics = (gaussians.rgb[:, None] - 0.5) / reference.SH0
    scene = Scene.from_arrays(means, np.exp(log_scales), wxyz, gaussians.opacity, harmonics)
    camera = Camera.from_look_at((1.2, 1, 1), means.mean(axis=0), (0, 0, 1), 50, 400, 300)
    color, alpha, _ = reference.render(gaussians, camera)
    image = render_view(make_renderer(scene, device), View(camera))
    assert alpha.mean() > 0.05
    assert np.percentile(np.abs(image.alpha - alpha), 99.9) < 0.005
    assert np.percentile(np.abs(image.colour - color * 255), 99.9) < 1.5


def test_device_is_logged_once(device, caplog):
    caplog.set_level("INFO", "sago_ros")
    make_renderer(make_random_scene(), device).render([View(CAMERA)] * 2)
    (message,) = caplog.messages
    assert device.upper() in message


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a CUDA GPU")
def test_cuda_device_is_rejected_without_gpu():
    with pytest.raises(SettingsError, match="no CUDA GPU"):
        make_renderer(make_random_scene(), "cuda")
