"""Random variations of the benchmark's cases: other cameras and prompts, and clicks on surfaces."""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from sago_ros import Camera, Prompt, View
from sago_ros.geometry.camera import make_pose
from sago_ros.geometry.masks import compute_bounding_box
from sago_ros.geometry.up import fit_plane
from sago_ros.objects.export import render_mask

DOWNSCALE = 3  # of the images in which prompts are drawn
MAX_ATTEMPTS = 6


def downscale_camera(camera):
    return camera.resized(camera.width // DOWNSCALE, camera.height // DOWNSCALE)


def perturb_camera(camera, center, up, rng):
    """Orbit `camera` about `center`, and change its distance."""
    yaw, pitch = np.radians([rng.uniform(-35, 35), rng.uniform(-14, 12)])
    rotation = Rotation.from_rotvec(yaw * up) * Rotation.from_rotvec(pitch * camera.rotation[:, 0])
    offset = rotation.apply(camera.position - center) * np.exp(rng.uniform(-0.45, 0.35))
    pose = make_pose(rotation.as_matrix() @ camera.rotation, center + offset)
    return Camera(**vars(camera) | {"camera_to_world": pose})


def sample_prompt(visible, style, rng):
    """Return a prompt on the mask `visible`, in pixels that are DOWNSCALE times smaller."""
    if style == "box":
        box = np.array(compute_bounding_box(visible), float)
        margins = rng.uniform(0, rng.choice([0.05, 0.12, 0.25]), 4) * np.tile(box[2:] - box[:2], 2)
        return Prompt(box=DOWNSCALE * (box + margins * [-1, -1, 1, 1]))
    distances = ndimage.distance_transform_edt(np.pad(visible, 1))[1:-1, 1:-1]
    inner = np.argwhere(distances >= 0.3 * distances.max())
    min_distance = rng.choice([0.55, 0.95, 0.95]) * distances.max()
    points = [rng.choice(np.argwhere(distances >= min_distance))]
    for _ in range(0 if style == "click" else rng.choice([1, 2, 2, 2])):
        points.append(inner[np.linalg.norm(inner[:, None] - points, axis=2).min(axis=1).argmax()])
    return Prompt(DOWNSCALE * (np.array(points)[:, ::-1] + 0.5))


def sample_case(renderer, scene, case, style, rng):
    """Return `case` with a nearby camera from which the object is about as visible."""
    indices = np.flatnonzero(case.truth)
    center = np.median(scene.means[indices], axis=0)

    def render_visibility(camera):
        camera = downscale_camera(camera)
        visible = render_mask(renderer, camera, indices)
        unoccluded = renderer.render([View(camera, indices)])[0].alpha > 0.5
        return visible, visible.sum() / (unoccluded.sum() + 1)

    camera = case.camera
    visible, fraction = render_visibility(camera)
    for _ in range(MAX_ATTEMPTS):
        perturbed = perturb_camera(case.camera, center, case.up, rng)
        perturbed_visible, perturbed_fraction = render_visibility(perturbed)
        if perturbed_fraction > 0.8 * fraction and perturbed_visible.sum() > 50:
            camera = perturbed
            visible = perturbed_visible
            break
    if not visible.any():
        return None
    return replace(case, style=style, camera=camera, prompt=sample_prompt(visible, style, rng))


def sample_surface_case(renderer, case, labeled, rng):
    """Return a click on a plane near the object, or None. `labeled` [N] marks all objects."""
    camera = downscale_camera(case.camera)
    (image,) = renderer.render([View(camera)])
    object_mask = render_mask(renderer, camera, np.flatnonzero(labeled))
    visible = render_mask(renderer, camera, np.flatnonzero(case.truth))
    if not visible.any():
        return None
    x0, y0, x1, y1 = compute_bounding_box(visible)
    gaps = ndimage.distance_transform_edt(~object_mask)
    ys, xs = np.indices(object_mask.shape)
    is_below = rng.random() < 0.6
    for _ in range(4 * MAX_ATTEMPTS):
        if is_below:
            x, y = rng.integers([x0, y1 + 2], [x1, y1 + 12])
        else:
            x, y = rng.integers([x0 - 60, y0 - 40], [x1 + 60, y1 + 60])
        if not (0 <= x < camera.width and 0 <= y < camera.height) or gaps[y, x] < 3:
            continue
        patch = (np.hypot(xs - x, ys - y) < (12 if is_below else 30)) & (gaps > 2)
        if image.alpha[patch].min() < 0.5:
            continue
        points = camera.back_project_depth(image.depth, patch)
        *normal, _, deviation = fit_plane(points)
        is_flat = deviation < 0.12 * points.std(axis=0).max()
        is_uniform = image.colour[patch].std(axis=0).max() < 35
        if is_flat and is_uniform and (not is_below or abs(case.up @ normal) > 0.85):
            prompt = Prompt([DOWNSCALE * np.array([x + 0.5, y + 0.5])])
            return replace(case, style="surface", prompt=prompt, truth=labeled)
    return None
