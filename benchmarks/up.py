"""Print the error of the estimated up, in degrees, without a camera and with each case's camera.

usage: python benchmarks/up.py CASES... [--assets DIRECTORY] [--rotations N]

Each scene is measured as stored, and in N random orientations, where file conventions do not help.
Assets are the benchmark's .npz scans, which have z up and no cameras.
"""

import argparse
import json
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from sago_ros import Camera, Scene, load_scene

TOLERANCE_DEGREES = 5.0


def load_cases(directory):
    """Return the scene, its true up and the cameras of its cases."""
    spec = json.loads((directory / "cases.json").read_text())
    cameras = [Camera(**case["camera"]) for case in spec["cases"]]
    return load_scene(directory / spec.get("scene", "scene.ply")), np.array(spec["up"]), cameras


def load_asset(path):
    arrays = {name: values.T.astype("f4") for name, values in np.load(path).items()}
    opacities = (arrays["opacity"] + 0.5) / 256
    scene = Scene.from_arrays(
        means=arrays["xyz"],
        scales=np.exp(arrays["log_scale"]),
        wxyz=arrays["wxyz"],
        opacities=opacities,
        harmonics=np.zeros((len(opacities), 1, 3)),
    )
    return scene, np.array([0.0, 0, 1]), []


def rotate_scene(scene, up, cameras, rotation):
    """Return a rotated sample of `scene`, without colors, and the rotated `up` and `cameras`."""
    indices = scene.sample_indices(100_000)
    orientations = rotation * Rotation.from_quat(np.roll(scene.wxyz[indices], -1, axis=1))
    rotated = Scene.from_arrays(
        means=rotation.apply(scene.means[indices]),
        scales=scene.scales[indices],
        wxyz=np.roll(orientations.as_quat(), 1, axis=1),
        opacities=scene.opacities[indices],
        harmonics=np.zeros((len(indices), 1, 3)),
    )
    transform = np.eye(4)
    transform[:3, :3] = rotation.as_matrix()
    cameras = [replace(each, camera_to_world=transform @ each.camera_to_world) for each in cameras]
    return rotated, rotation.apply(up), cameras


def measure_angle(first, second):
    return np.degrees(np.arctan2(np.linalg.norm(np.cross(first, second)), np.dot(first, second)))


def measure_errors(scene, up, cameras):
    """Return the error without a camera, and a list of the errors with each of `cameras`."""
    planes = scene.planes
    camera_errors = [measure_angle(planes.estimate_up(camera), up) for camera in cameras]
    return measure_angle(planes.up, up), camera_errors


def format_successes(errors):
    return f"{sum(error <= TOLERANCE_DEGREES for error in errors)}/{len(errors)}"


def print_row(name, scene, up, cameras, rotations):
    scene.valid  # noqa: B018  (decoding is not part of the estimate)
    start_time = time.process_time()
    error, camera_errors = measure_errors(scene, up, cameras)
    seconds = time.process_time() - start_time
    rotated = [measure_errors(*rotate_scene(scene, up, cameras, each)) for each in rotations]
    cells = (
        f"{error:.1f}",
        format_successes(camera_errors),
        f"{max(camera_errors):.1f}" if cameras else "-",
        format_successes([error for error, _ in rotated]),
        format_successes([error for _, errors in rotated for error in errors]),
        f"{seconds:.2f}",
    )
    print(f"| {name} | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", type=Path, nargs="*")
    parser.add_argument("--assets", type=Path)
    parser.add_argument("--rotations", type=int, default=5)
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)

    def sample_rotations():
        return [Rotation.from_quat(rng.normal(size=4)) for _ in range(arguments.rotations)]

    print(f"Counts are of errors up to {TOLERANCE_DEGREES:g} degrees.\n")
    print("| scene | no camera | cameras | max error | rotated | rotated, cameras | seconds |")
    print("|---" * 7 + "|")
    for root_directory in arguments.cases:
        for path in sorted(root_directory.glob("*/cases.json")):
            print_row(path.parent.name, *load_cases(path.parent), sample_rotations())
    for path in sorted(arguments.assets.glob("*.npz")) if arguments.assets else []:
        print_row(path.stem, *load_asset(path), sample_rotations())


if __name__ == "__main__":
    main()
