"""The accuracy of `locate_objects` on the captures, with depth rendered from an edited copy.

All labelled objects are kept. Each trial moves or removes one that stands on a support, and looks
through the first camera of that object with the simulated sensor of `depth_sensor.py`.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from cases import list_scene_directories, read_scene_cases
from depth_sensor import capture_images, perturb_camera
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from sago_ros import Camera, Objects, View
from sago_ros.assets.ellipsoids import sample_evenly
from sago_ros.geometry.camera import make_pose, normalize, orthonormalize
from sago_ros.interfaces import GaussianSelection
from sago_ros.registration import locate_objects

MAX_MOVE = 3.0  # in object sizes; the size is the longest side of the box
MIN_VISIBLE_FRACTION = 0.8  # of the moved object's centers that are in front of the scene
SUPPORT_TOLERANCE = 0.15  # in sizes, between the new base and the surface that is seen there
MAX_SYMMETRIC_DISTANCE = 0.06  # in sizes, of 90% of a surface from its own rotation


@dataclass(frozen=True)
class Trial:
    name: str
    expected_state: str
    expected_pose: np.ndarray
    size: float
    is_symmetric: bool
    camera: Camera  # with its error
    depth: np.ndarray
    color: np.ndarray


def keep_labelled_objects(scene, cases):
    """Return the objects, and the first case of each by name."""
    objects = Objects(scene, "cpu")
    first_cases = {}
    for case in cases:
        if not any(case.truth is each.truth for each in first_cases.values()):
            name = f"object {len(first_cases) + 1}"
            indices = np.flatnonzero(case.truth)
            selection = GaussianSelection(indices, indices, normalize(case.up))
            objects.keep(selection, name, take_overlaps=True)
            first_cases[name] = case
    return objects, first_cases


def check_symmetry(shape, up):
    """Return whether a third or a half of a revolution about `up` maps the shape onto itself."""
    points = shape.surface_points - shape.box_pose[:3, 3]
    tree = KDTree(points)
    rotations = Rotation.from_rotvec(np.outer(np.radians([120, 180]), up))
    distances = [np.percentile(tree.query(each.apply(points))[0], 90) for each in rotations]
    return min(distances) < MAX_SYMMETRIC_DISTANCE * shape.box_size.max()


def sample_motion(shape, up, camera, rest_depth, rng):
    """Return a move [4, 4] to a visible, supported and free position, or None if none is found."""
    size = shape.box_size.max()
    base = shape.base_pose[:3, 3]

    def measure_gaps(points):
        """Return the distance from each point to the rest of the scene along its ray."""
        pixels, depths = camera.project(points)
        is_inside = (depths > 0) & (pixels > 0).all(1) & (pixels < rest_depth.shape[::-1]).all(1)
        columns, rows = np.where(is_inside[:, None], pixels, 0).astype(int).T
        return np.where(is_inside, rest_depth[rows, columns] - depths, -np.inf) / size

    sine = abs(normalize(camera.position - base) @ up)
    for _ in range(200):
        offset = rng.uniform(0.1, MAX_MOVE) * size * orthonormalize(up, rng.normal(size=3))
        rotation = Rotation.from_rotvec(rng.uniform(-np.pi, np.pi) * up).as_matrix()
        motion = make_pose(rotation, base + offset - rotation @ base)
        gaps = measure_gaps(shape.surface_points @ rotation.T + motion[:3, 3])
        is_supported = abs(measure_gaps((base + offset)[None])[0]) * sine < SUPPORT_TOLERANCE
        if is_supported and (gaps > 0).mean() > MIN_VISIBLE_FRACTION:
            return motion
    return None


def iterate_trials(objects, first_cases, move_count, width, rng):
    """Yield `move_count` moves and one removal of each object that has a support."""
    world = Objects(objects.original, "cpu")
    for name, case in first_cases.items():
        if objects[name].support is None:
            continue
        camera = case.camera.fitted(width)
        up = objects[name].up
        shape = objects.shape(objects[name])
        pose = objects.get_pose(name)
        is_symmetric = check_symmetry(shape, up)
        world.history = objects.history
        world.remove(name)
        rest = world.renderer.render([View(camera)])[0]
        rest_depth = np.where(rest.alpha > 0.5, rest.depth, np.inf)
        motions = [sample_motion(shape, up, camera, rest_depth, rng) for _ in range(move_count)]
        for motion in [np.eye(4), *(each for each in motions if each is not None)]:
            is_removal = np.array_equal(motion, np.eye(4))
            if not is_removal:
                world.history = objects.history
                world.set_pose(name, motion @ pose)
            points = sample_evenly(shape.surface_points, 500) @ motion[:3, :3].T + motion[:3, 3]
            depth, color = capture_images(world.renderer, camera, rng, points)
            yield Trial(
                name=name,
                expected_state="missing" if is_removal else "moved",
                expected_pose=motion @ pose,
                size=shape.box_size.max(),
                is_symmetric=is_symmetric,
                camera=perturb_camera(camera, np.linalg.norm(camera.position - pose[:3, 3]), rng),
                depth=depth,
                color=color,
            )


def score_trial(trial, statuses):
    status = statuses[trial.name]
    error = np.linalg.solve(trial.expected_pose, status.pose)
    others = [each.state for name, each in statuses.items() if name != trial.name]
    return {
        "expected": trial.expected_state,
        "state": status.state,
        "position": np.linalg.norm(error[:3, 3]) / trial.size,
        "yaw": abs(np.degrees(np.arctan2(error[1, 0], error[0, 0]))),
        "is_symmetric": trial.is_symmetric,
        "unmoved_count": len(others) - others.count("not_visible"),
        "false_count": others.count("moved") + others.count("missing"),
        "has_obstacle": bool(statuses.obstacles),
    }


def print_summary(title, rows):
    print(title)
    for state in ("moved", "missing"):
        matches = [row["state"] == state for row in rows if row["expected"] == state]
        print(f"  right state, {state}: {sum(matches)} of {len(matches)}")
    false_count = sum(row["false_count"] for row in rows)
    unmoved_count = sum(row["unmoved_count"] for row in rows)
    print(f"  unmoved objects in view that are moved or missing: {false_count} of {unmoved_count}")
    print(f"  trials with an obstacle: {sum(row['has_obstacle'] for row in rows)} of {len(rows)}")
    found = [row for row in rows if row["state"] == row["expected"] == "moved"]
    positions = [100 * row["position"] for row in found]
    yaws = [row["yaw"] for row in found if not row["is_symmetric"]]
    for label, errors in (("position error, % of size", positions), ("yaw error, degrees", yaws)):
        if errors:
            median, tail = np.percentile(errors, (50, 90))
            print(f"  {label}: median {median:.2f}, 90th percentile {tail:.2f}, of {len(errors)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("captures", type=Path)
    parser.add_argument("--scenes", nargs="*", help="the default is all")
    parser.add_argument("--moves", type=int, default=3, help="of each object")
    parser.add_argument("--width", type=int, default=640, help="of the depth image")
    parser.add_argument("--color", action="store_true", help="also pass the color image")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--each", action="store_true", help="print each trial")
    arguments = parser.parse_args()
    rows = []
    for directory in list_scene_directories(arguments.captures):
        if arguments.scenes and directory.name not in arguments.scenes:
            continue
        objects, first_cases = keep_labelled_objects(*read_scene_cases(directory))
        rng = np.random.default_rng(arguments.seed)
        for trial in iterate_trials(objects, first_cases, arguments.moves, arguments.width, rng):
            color = trial.color if arguments.color else None
            rows.append(
                score_trial(trial, locate_objects(objects, trial.camera, trial.depth, color))
            )
            if arguments.each:
                print(directory.name, trial.name, rows[-1])
    print_summary("with color" if arguments.color else "depth alone", rows)


if __name__ == "__main__":
    main()
