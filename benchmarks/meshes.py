"""Measure supports, meshes, convex parts and simulator models.

usage: python benchmarks/meshes.py [CAPTURES] [--yardstick SECONDS]

Without a directory of the benchmark's captures, it compares the meshes of generated objects with
their true surfaces. With one, it keeps each labelled object, and drops its model in MuJoCo.
"""

import argparse
import json
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np
import trimesh
from cases import list_scene_directories, read_scene_cases
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from sago_ros import Objects
from sago_ros.interfaces import GaussianSelection
from sago_ros.scene.demo import (
    DemoObject,
    build_demo,
    build_tabletop_objects,
    compute_wood_colors,
    make_cuboid,
)

UP = np.array([0.0, 0, 1])
SAMPLE_COUNT = 20_000  # on a mesh
TRUE_GRID_SIDE = 300  # samples along each parameter of a true surface
DURATION_S = 4
DROP_HEIGHT_M = 0.001
MAX_TILT_DEGREES = 5
CAPTURE_SIZE_M = 0.25  # the captures have arbitrary units, so each object is scaled to this

# Model-labelled from renders, by scene and label. All other objects stand freely.
HANGING = {
    "ambulance": (1, 4),
    "apartment": (3,),
    "farm_kitchen": (1,),
    "nyc_kitchen": (17,),
    "vr_lab": (3,),
}
HELD = {"farm_kitchen": (4,), "nyc_kitchen": (1, 3)}  # leaning, wedged in a bowl, or screwed on


def build_chair(spacing=0.008):
    """Return a chair on the origin, whose seat is 0.4 m wide and starts 0.42 m above the floor."""

    def make_box(size, position):
        return [lambda u, v, face=face: face(u, v) + position for face in make_cuboid(*size)]

    surfaces = make_box((0.4, 0.4, 0.04), (0, 0, 0.42)) + make_box(
        (0.4, 0.03, 0.4), (0, 0.185, 0.46)
    )
    for x, y in 0.18 * np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)]):
        surfaces += make_box((0.04, 0.04, 0.42), (x, y, 0))[:4]
    return DemoObject("chair", surfaces, compute_wood_colors, spacing=spacing)


def sample_true_surface(demo_object):
    u, v = (np.indices((TRUE_GRID_SIDE,) * 2).reshape(2, -1) + 0.5) / TRUE_GRID_SIDE
    points = np.vstack([surface(u, v) for surface in demo_object.surfaces])
    yaw = Rotation.from_euler("z", demo_object.yaw_degrees, degrees=True)
    return yaw.apply(points) + demo_object.position


def measure_surface_errors(mesh, demo_object):
    """Return the distances [N] from the mesh to the true surface, in the object's longest side."""
    samples, _ = trimesh.sample.sample_surface(
        trimesh.Trimesh(mesh.vertices, mesh.triangles), SAMPLE_COUNT, seed=0
    )
    truth = sample_true_surface(demo_object)
    unrotated = sample_true_surface(replace(demo_object, yaw_degrees=0))
    tree = KDTree(truth, balanced_tree=False, compact_nodes=False)
    return tree.query(samples)[0] / np.ptp(unrotated, axis=0).max()


def simulate_tilts(model):
    """Return each body's largest tilt from its initial pose within `DURATION_S`, in degrees."""
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    initial_ups = data.xmat[1:, 2::3].copy()
    cosines = np.ones(model.nbody - 1)
    while data.time < DURATION_S:
        mujoco.mj_step(model, data, nstep=25)
        cosines = np.minimum(cosines, (data.xmat[1:, 2::3] * initial_ups).sum(axis=1))
    return np.degrees(np.arccos(cosines.clip(-1, 1)))


def drop_on_floor(path):
    """Return the largest tilt in degrees of the MJCF model at `path`, dropped on a plane."""
    spec = mujoco.MjSpec.from_file(str(path))
    spec.worldbody.add_geom(
        type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1], pos=[0, 0, -DROP_HEIGHT_M]
    )
    return float(simulate_tilts(spec.compile())[0])


def keep_object(objects, mask, up, name):
    indices = np.flatnonzero(mask)
    return objects.keep(GaussianSelection(indices, indices, up), name, take_overlaps=True)


def measure_model(objects, name, scale):
    """Return the mesh, the seconds for it and for the whole model, and the tilt in MuJoCo."""
    with tempfile.TemporaryDirectory() as output_directory:
        path = Path(output_directory) / "model.xml"
        start = time.perf_counter()
        mesh = objects.compute_mesh(name)
        mesh_seconds = time.perf_counter() - start
        objects.export_model(path, name, scale)
        return mesh, mesh_seconds, time.perf_counter() - start, drop_on_floor(path)


def report_generated(yardstick):
    floor = DemoObject("", make_cuboid(2, 2, 1)[4:5], compute_wood_colors, spacing=0.02)
    unit = "yardsticks" if yardstick else "s"
    print(f"object: mean and 95th percentile error; parts, volume; mesh, model in {unit}; tilt")
    for demo_objects in (build_tabletop_objects(), [floor, build_chair()]):
        demo = build_demo(demo_objects)
        objects = Objects(demo.scene, "cpu")
        keep_object(objects, np.arange(len(demo.scene)) < 50, UP, "warm-up")
        objects.compute_mesh("warm-up")
        for each in filter(lambda each: each.name, demo_objects):
            keep_object(objects, demo.object_names == each.name, UP, each.name)
            mesh, *seconds, tilt = measure_model(objects, each.name, scale=1.0)
            errors = measure_surface_errors(mesh, each)
            parts = objects.compute_convex_parts(each.name)
            volume_ratio = sum(part.volume for part in parts) / mesh.volume
            print(
                f"{each.name:9} {errors.mean():6.2%} {np.percentile(errors, 95):6.2%}",
                f"{len(parts):3} {volume_ratio:5.0%}",
                *(f"{value / (yardstick or 1):5.2f}" for value in seconds),
                f"{tilt:5.1f}°",
            )


def report_capture(directory):
    scene, cases = read_scene_cases(directory)
    entries = json.loads((directory / "cases.json").read_text())["cases"]
    first_cases = {
        entry["object"]: case for entry, case in zip(entries[::-1], cases[::-1], strict=True)
    }
    objects = Objects(scene, "cpu")
    outcomes = {"standing, with a support": [], "hanging, without one": [], "free, upright": []}
    for label, case in sorted(first_cases.items()):
        name = str(label)
        kept = keep_object(objects, case.truth, scene.planes.estimate_up(case.camera), name)
        shape = objects.shape(kept)
        if label in HANGING.get(directory.name, ()):
            outcomes["hanging, without one"].append(shape.support is None)
            continue
        outcomes["standing, with a support"].append(shape.support is not None)
        if label not in HELD.get(directory.name, ()):
            _, *seconds, tilt = measure_model(objects, name, CAPTURE_SIZE_M / shape.box_size.max())
            print(f"  {label:2}: mesh {seconds[0]:.1f} s, model {seconds[1]:.1f} s, {tilt:.1f}°")
            outcomes["free, upright"].append(tilt < MAX_TILT_DEGREES)
    counts = (f"{key}: {sum(values)} of {len(values)}" for key, values in outcomes.items())
    print(directory.name, "; ".join(counts))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("captures", type=Path, nargs="?")
    parser.add_argument("--yardstick", type=float, help="the SAM2 encoder's time in seconds")
    arguments = parser.parse_args()
    if arguments.captures is None:
        report_generated(arguments.yardstick)
        return
    for directory in list_scene_directories(arguments.captures):
        report_capture(directory)


if __name__ == "__main__":
    main()
