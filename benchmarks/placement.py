"""The starting errors from which `refine_placement` converges on the captures.

Each trial takes one camera of a capture, simulates its depth, and starts from a placement whose
rotation, translation and scale are all wrong by the amounts of one level, in random directions.
"""

import argparse
from pathlib import Path

import numpy as np
from cases import list_scene_directories, read_scene_cases
from depth_sensor import capture_images, make_random_rotation

from sago_ros.errors import DepthError, SceneMismatchError
from sago_ros.geometry.camera import normalize
from sago_ros.geometry.similarity import Similarity
from sago_ros.registration import refine_placement
from sago_ros.render import make_renderer

# Degrees and the scale's error, both about the center of the view; translation over distance.
LEVELS = ((5, 0.1, 0.05), (10, 0.2, 0.1), (20, 0.4, 0.2))
MAX_ERROR = 0.01  # of the distance, the RMS displacement of the visible points, for a success


def run_trial(scene, camera, depth, level, rng):
    """Return the error as a fraction of the distance, or None if the result is refused."""
    degrees, scale_error, translation = level
    points = camera.back_project_depth(depth, depth > 0)[::50]
    center = np.median(points, axis=0)
    distance = np.linalg.norm(center - camera.position)
    scale = (1 + scale_error) ** rng.choice([-1, 1])
    rotation = make_random_rotation(degrees, rng)
    offset = translation * distance * normalize(rng.normal(size=3))
    start = Similarity.from_parts(rotation, center + offset - scale * rotation @ center, scale)
    try:
        placement = refine_placement(scene, camera, depth, start, "cpu").placement
    except (DepthError, SceneMismatchError):
        return None
    errors = np.linalg.norm(placement.transform_points(points) - points, axis=1)
    return np.sqrt(np.mean(errors**2)) / distance


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("captures", type=Path)
    parser.add_argument("--scenes", nargs="*", help="the default is all")
    parser.add_argument("--views", type=int, default=3, help="of each scene")
    arguments = parser.parse_args()
    errors = {level: [] for level in LEVELS}
    for directory in list_scene_directories(arguments.captures):
        if arguments.scenes and directory.name not in arguments.scenes:
            continue
        scene, cases = read_scene_cases(directory)
        renderer = make_renderer(scene, "cpu")
        rng = np.random.default_rng(0)
        for index in rng.choice(len(cases), arguments.views, replace=False):
            camera = cases[index].camera.fitted(640)
            depth, _ = capture_images(renderer, camera, rng)
            for level in LEVELS:
                errors[level].append(run_trial(scene, camera, depth, level, rng))
            print(cases[index].name, [errors[level][-1] for level in LEVELS])
    for (degrees, scale_error, translation), results in errors.items():
        accepted = [error for error in results if error is not None]
        converged = [error for error in accepted if error < MAX_ERROR]
        print(
            f"{degrees} degrees, {scale_error:.0%} in scale, {translation:.0%} of the distance: "
            f"{len(converged)} converged, {len(results) - len(accepted)} refused, "
            f"{len(accepted) - len(converged)} wrong; median error {np.median(converged):.2%}"
        )


if __name__ == "__main__":
    main()
