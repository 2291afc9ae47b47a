"""Measure the boxes, hulls, meshes, surfaces and supports of results against the true objects.

usage: python benchmarks/outputs.py [CASES]

Without a directory of the benchmark's cases, it generates some. It also scores a 3D point prompt
on each object, and measures how much of an object remains after its removal.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import hard_cases
import numpy as np
from cases import compute_silhouette_iou, iterate_scenes, make_orbit_cameras
from scipy.spatial import ConvexHull, KDTree

from sago_ros import SagoError, Segmenter, View
from sago_ros.objects.export import render_mask


def sample_true_surface(renderer, scene, case):
    """Return surface points [P, 3] of the isolated object, and unit vectors to their cameras."""
    points = []
    offsets = []
    for camera in make_orbit_cameras(scene, case.truth, case.up, 8):
        (image,) = renderer.render([View(camera, np.flatnonzero(case.truth))])
        points.append(camera.back_project_depth(image.depth, image.alpha > 0.9))
        offsets.append(camera.position - points[-1])
    offsets = np.vstack(offsets)
    return np.vstack(points), offsets / np.linalg.norm(offsets, axis=1)[:, None]


def measure_shape_errors(segmenter, case, result):
    scene = segmenter.scene
    shape = segmenter.objects.shape(result)
    opaque_means = scene.means[case.truth & (scene.opacities > 0.3)]
    in_box_frame = (opaque_means - shape.box_pose[:3, 3]) @ shape.box_pose[:3, :3]
    minimum, maximum = np.percentile(in_box_frame, (0.05, 99.95), axis=0)
    true_size = maximum - minimum
    diagonal = np.linalg.norm(true_size)

    hull_planes = ConvexHull(shape.hull_vertices).equations
    hull_distances = (opaque_means[::9] @ hull_planes[:, :3].T + hull_planes[:, 3]).max(1)

    surface, view_directions = sample_true_surface(segmenter.renderer, scene, case)
    distances, neighbors = KDTree(surface).query(shape.surface_points, 12)
    facing = np.einsum("ij,ij->i", view_directions[neighbors].mean(axis=1), shape.surface_normals)
    is_outward = facing[distances[:, 0] < 0.01 * diagonal] > 0

    metrics = {
        "box: center error, % of the diagonal": np.linalg.norm(minimum + maximum) / 2 / diagonal,
        "box: max side error, %": np.abs(shape.box_size / true_size - 1).max(),
        "hull: object outside by 1%, %": (hull_distances > 0.01 * diagonal).mean(),
        "surface: distance error, % of the diagonal": np.median(distances[:, 0]) / diagonal,
        "surface: outward normals, %": is_outward.sum() / max(1, len(is_outward)),
        "support: found, %": shape.support is not None,
    }
    if shape.support is not None:
        normal = shape.support[:3]
        heights = opaque_means @ normal + shape.support[3]
        metrics["support: tilt, degrees"] = np.degrees(np.arccos(min(1, normal @ case.up))) / 100
        metrics["support: height error, % of the diagonal"] = (
            abs(np.percentile(heights, 0.05)) / diagonal
        )
    return metrics


def measure_mesh_errors(segmenter, case, result):
    objects = segmenter.objects
    objects.keep(result, "target")
    mesh = objects.compute_mesh("target")
    parts = objects.compute_convex_parts("target")
    objects.undo()
    surface, _ = sample_true_surface(segmenter.renderer, segmenter.scene, case)
    diagonal = np.linalg.norm(np.ptp(surface, axis=0))
    distances, _ = KDTree(surface).query(mesh.vertices)
    samples = surface[::9]
    planes = (ConvexHull(part.vertices).equations for part in parts)
    part_distances = np.min([(samples @ p[:, :3].T + p[:, 3]).max(axis=1) for p in planes], axis=0)
    return {
        "mesh: distance error, % of the diagonal": np.median(distances) / diagonal,
        "convex parts: object outside by 1%, %": (part_distances > 0.01 * diagonal).mean(),
    }


def measure_removal(segmenter, case, result):
    opacities = segmenter.scene.opacities
    objects = segmenter.objects
    with objects.group_edits("remove target"):
        objects.keep(result, "target")
        objects.remove("target")
    is_removed = segmenter.scene.valid < objects.original.valid
    objects.undo()
    masks = {
        "opacity that the result misses, %": case.truth & ~result.mask,
        "opacity that remains after removal, %": case.truth & ~is_removed,
        "background opacity that removal adds, %": is_removed & ~result.mask & ~case.truth,
    }
    total_opacity = opacities[case.truth].sum()
    return {name: opacities[mask].sum() / total_opacity for name, mask in masks.items()}


def score_point_prompt(segmenter, case):
    """Prompt with the center of a visible Gaussian, which is what RViz picks."""
    renderer = segmenter.renderer
    camera = case.camera.fitted(480)
    true_mask = render_mask(renderer, camera, np.flatnonzero(case.truth))
    ((x, y),) = hard_cases.make_prompt(true_mask, "click").points
    pixel_mask = np.zeros((1, camera.height, camera.width), bool)
    pixel_mask[0, int(y), int(x)] = True
    (weights,) = renderer.lift([View(camera)], [pixel_mask])
    point = weights.means[(weights.get_inside_weights(0) * case.truth[weights.indices]).argmax()]
    try:
        mask = segmenter.segment_at(point).mask
    except SagoError:
        mask = np.zeros_like(case.truth)
    iou = compute_silhouette_iou(renderer, segmenter.scene, case.truth, mask, case.up)
    return {"3D point prompt: silhouette IoU, %": iou}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", type=Path, nargs="?")
    root_directory = parser.parse_args().cases
    generated = (
        hard_cases.generate_cases(each, 50)
        for each in (hard_cases.build_wall, hard_cases.build_stack)
    )
    samples = defaultdict(list)
    for scene, cases in iterate_scenes(root_directory) if root_directory else generated:
        segmenter = Segmenter(scene)
        for case in cases:
            result = segmenter.segment(case.camera, case.prompt)
            metrics = measure_shape_errors(segmenter, case, result)
            metrics |= measure_mesh_errors(segmenter, case, result)
            metrics |= measure_removal(segmenter, case, result)
            metrics |= score_point_prompt(segmenter, case)
            for name, value in metrics.items():
                samples[name].append(100 * value)
    print(f"{'':52}median    mean")
    for name, values in samples.items():
        print(f"{name:52}{np.median(values):6.1f}{np.mean(values):8.1f}")


if __name__ == "__main__":
    main()
