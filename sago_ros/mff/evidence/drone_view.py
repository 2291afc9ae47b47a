"""The Gaussians and the SAM2 prompts of a drone's view."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from sago_ros.geometry.masks import compute_box_iou, find_inner_points
from sago_ros.geometry.percentiles import compute_weighted_quantiles
from sago_ros.geometry.prompt import Prompt
from sago_ros.interfaces import Viewpoint, ViewRequest
from sago_ros.mff.evidence.classification import Classification
from sago_ros.mff.evidence.config import CONFIG
from sago_ros.render.view import View

GRID_SIDE = 40  # of the depth map of the estimate
INNER_POINT_COUNT = 3  # clicks inside the silhouette of the estimate
MAX_PROMPTS = 4
BOX_MARGIN = 4  # pixels


def build_drone_view(classification: Classification, viewpoint: Viewpoint) -> ViewRequest:
    """Return a view of the estimate and its surroundings, without occluding background."""
    camera = viewpoint.camera
    graph = classification.graph
    selected = classification.selected
    pixels, depths = camera.project(graph.frame.to_world(graph.positions))
    pixels = np.nan_to_num(pixels).clip(0, camera.width - 1)
    x, y = (pixels * GRID_SIDE / camera.width).astype(int).T
    depth_map = np.full((GRID_SIDE, GRID_SIDE), np.inf)
    np.minimum.at(depth_map, (y[selected], x[selected]), depths[selected])
    is_covered = np.isfinite(depth_map)

    # A large Gaussian occludes the object although its center projects outside the silhouette.
    gaps, (source_y, source_x) = ndimage.distance_transform_edt(~is_covered, return_indices=True)
    front_depths = ndimage.minimum_filter(depth_map[source_y, source_x], 5)[y, x]
    radius = graph.frame.radius
    extents = 2 * graph.scales[:, 0] * radius * camera.fx * GRID_SIDE / camera.width
    is_occluder = (gaps[y, x] - 2.5) * depths < extents
    is_occluder &= (
        depths < front_depths - CONFIG.occluder_margin * radius
    ) & ~classification.possible
    indices = graph.gaussians.indices[~is_occluder[graph.cluster_indices]]

    def compute_box(clusters: np.ndarray, outlier_fraction: float) -> tuple[float, ...]:
        weights = (graph.masses * classification.probabilities**2)[clusters] + 1e-12
        low, high = compute_weighted_quantiles(
            pixels[clusters], weights, outlier_fraction, 1 - outlier_fraction
        )
        return (*low - BOX_MARGIN, *high + BOX_MARGIN)

    box = compute_box(selected, 0.004)
    silhouette = ndimage.binary_closing(is_covered) | is_covered
    points = find_inner_points(silhouette, INNER_POINT_COUNT) * camera.width / GRID_SIDE
    prompts = [Prompt(box=box), Prompt(points)]
    if len(clicks := classification.project_clicks(camera)):
        prompts.append(Prompt(clicks.tolist()))  # in case the estimate includes a neighbor
    for alternative_box in (
        compute_box(selected, 0.04),
        compute_box(classification.possible, 0.001),
    ):
        if compute_box_iou(box, alternative_box) < 0.78 and len(prompts) < MAX_PROMPTS:
            prompts.append(Prompt(box=alternative_box))
    background = float(graph.colors[selected].mean() < 0.43)
    return ViewRequest(
        view=View(camera, indices, background),
        prompts=tuple(prompts),
        drone=viewpoint.drone,
        use_memory=False,
    )
