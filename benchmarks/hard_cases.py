"""Generate cases that captures seldom contain: walls, shelves, flat or touching objects, and parts.

usage: python benchmarks/hard_cases.py CASES [--seed N ...]

The directories have the layout of the benchmark's, so the same scripts run and score them.
"""

import argparse
import colorsys
import json
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cases import Case
from scipy import ndimage

from sago_ros import Camera, Prompt, make_renderer, save_scene
from sago_ros.geometry.orbit import Orbit
from sago_ros.objects.export import render_mask
from sago_ros.scene.demo import (
    DemoObject,
    build_demo,
    compute_mug_handle_points,
    compute_wood_colors,
    make_band_texture,
    make_cuboid,
    make_surface_of_revolution,
    make_torus,
)

UP = np.array([0.0, 0, 1])
STYLES = ("box", "clicks", "click")
GAP = 0.001  # between touching objects, in meters


def make_stripes(rng):
    """Return stripes of one random hue at two saturations."""
    hue = rng.random()
    slope = rng.normal(0, 18, 3)
    colors = [colorsys.hsv_to_rgb(hue, saturation, 0.85) for saturation in (0.8, 0.6)]
    return make_band_texture(lambda *xyz: slope @ xyz, *colors)


def make_cylinder(radius, height):
    return [make_surface_of_revolution((0, 0), (radius, 0), (radius, height), (0, height))]


def make_block(name, rng, size, position, yaw_degrees=0):
    return DemoObject(
        name,
        make_cuboid(*(np.array(size) * rng.uniform(0.9, 1, 3))),
        make_stripes(rng),
        position,
        yaw_degrees,
    )


def make_board(size, position):
    return DemoObject("", make_cuboid(*size), compute_wood_colors, position, spacing=0.007)


def build_wall(rng):
    plaster = make_band_texture(
        lambda x, y, z: np.sin(40 * x) * np.sin(30 * z), (0.85,) * 3, (0.83,) * 3
    )
    return [
        make_board((1.6, 0.8, 0.03), (0, -0.4, -0.03)),
        DemoObject("", make_cuboid(1.6, 0.03, 0.8), plaster, (0, 0.015, 0), spacing=0.007),
        DemoObject("carton", make_cuboid(0.16, 0.07, 0.22), make_stripes(rng), (-0.3, -0.036, GAP)),
        DemoObject(
            "can", make_cylinder(0.045, rng.uniform(0.1, 0.2)), make_stripes(rng), (0, -0.046, GAP)
        ),
        DemoObject("frame", make_cuboid(0.2, 0.02, 0.15), make_stripes(rng), (0.3, -0.011, 0.2)),
    ]


def build_shelf(rng):
    heights = rng.uniform(0.16, 0.24, 4)
    books = [
        DemoObject(
            f"book{n}",
            make_cuboid(0.039, 0.15, height),
            make_stripes(rng),
            (0.04 * n - 0.28, -0.08, GAP),
        )
        for n, height in enumerate(heights)
    ]
    return [
        DemoObject("", make_cuboid(3, 3, 1)[4:5], make_stripes(rng), (0, -1, -0.6), spacing=0.03),
        *(make_board((0.6, 0.22, 0.02), (0, -0.11, shelf_z - 0.02)) for shelf_z in (-0.3, 0, 0.3)),
        *(make_board((0.02, 0.22, 0.9), (side, -0.11, -0.6)) for side in (-0.311, 0.311)),
        make_board((0.6, 0.01, 0.9), (0, 0.005, -0.6)),
        *books,
        DemoObject(
            "tin", make_cylinder(0.05, rng.uniform(0.1, 0.2)), make_stripes(rng), (0.02, -0.06, GAP)
        ),
        DemoObject("crate", make_cuboid(0.13, 0.15, 0.12), make_stripes(rng), (0.234, -0.076, GAP)),
    ]


def build_flat(rng):
    return [
        make_board((1.3, 0.9, 0.03), (0, 0, -0.03)),
        make_block("notebook", rng, (0.15, 0.21, 0.008), (-0.3, 0, GAP), rng.uniform(0, 90)),
        make_block("phone", rng, (0.07, 0.15, 0.007), (0, -0.1, GAP), rng.uniform(0, 180)),
        DemoObject("coaster", make_cylinder(0.05, 0.003), make_stripes(rng), (0.25, 0.05, GAP)),
    ]


def build_stack(rng):
    return [
        make_board((1.3, 0.9, 0.03), (0, 0, -0.03)),
        DemoObject(
            "book",
            make_cuboid(0.18, 0.25, 0.04),
            make_stripes(rng),
            (0, 0, GAP),
            rng.uniform(0, 90),
        ),
        DemoObject(
            "cup", make_cylinder(0.04, 0.1), make_stripes(rng), (0.01, 0.02, 0.04 + 2 * GAP)
        ),
    ]


def build_part(rng):
    return [
        make_board((1.3, 0.9, 0.03), (0, 0, -0.03)),
        DemoObject("", make_cylinder(0.05, 0.13), make_stripes(rng), (-0.2, 0, GAP)),
        DemoObject("lid", make_cylinder(0.046, 0.03), make_stripes(rng), (-0.2, 0, 0.13 + 2 * GAP)),
        DemoObject("", make_cylinder(0.049, 0.12), glaze := make_stripes(rng), (0.1, 0, GAP)),
        DemoObject("handle", [compute_mug_handle_points], glaze, (0.1, 0, 0)),
    ]


def build_figures(rng):
    """Objects of two parts in different colors, each touching a neighbor."""

    def make_body(name, radius, position):
        surface = (
            make_torus(0, radius, 0, 0.5)
            if rng.random() < 0.7
            else make_cylinder(radius, 2 * radius)[0]
        )
        offset = -surface(np.zeros(9), np.linspace(0, 1, 9))[:, 2].min() - radius
        color = colorsys.hsv_to_rgb(rng.random(), 0.75, 0.85)
        solid_color = make_band_texture(lambda x, y, z: 0 * x, color)
        texture = solid_color if rng.random() < 0.6 else make_stripes(rng)
        return DemoObject(name, [surface], texture, tuple(position + offset * UP))

    objects = [make_board((1.3, 0.9, 0.03), (0, 0, -0.03))]
    for index, x in enumerate((-0.25, 0.25)):
        body_radius, head_radius, neighbor_radius = rng.uniform(
            (0.055, 0.035, 0.04), (0.08, 0.055, 0.07)
        )
        angle = rng.uniform(0, 2 * np.pi)
        distance = body_radius + neighbor_radius
        neighbor = np.array(
            [x + distance * np.cos(angle), distance * np.sin(angle), neighbor_radius]
        )
        objects += [
            make_body(f"figure{index}", body_radius, np.array([x, 0, body_radius])),
            make_body(
                f"figure{index}", head_radius, np.array([x, 0, 2 * body_radius + 0.5 * head_radius])
            ),
            make_body(f"neighbor{index}", neighbor_radius, neighbor),
        ]
    return objects


def build_plinth(rng):
    profile = zip(rng.uniform(0.012, 0.05, 5), np.linspace(0, 0.14, 5), strict=True)
    stone = make_band_texture(
        lambda x, y, z: np.sin(60 * x) * np.sin(80 * z), *rng.normal(0.62, 0.05, (2, 3))
    )
    base = make_band_texture(lambda x, y, z: 0 * x, rng.normal(0.55, 0.06, 3))
    return [
        make_board((1.3, 0.9, 0.03), (0, 0, -0.03)),
        DemoObject(
            "", make_cuboid(*rng.uniform(0.1, 0.15, 2), 0.1), base, yaw_degrees=rng.uniform(0, 90)
        ),
        DemoObject(
            "statue", [make_surface_of_revolution(*profile, (0, 0.16))], stone, (0, 0, 0.1 + GAP)
        ),
    ]


class SceneSpec(NamedTuple):
    targets: tuple[str, ...]
    max_yaw: float  # of the prompt camera, in degrees
    pitch_range: tuple[float, float]


SCENE_SPECS = {  # by the function that builds the objects; the order determines the random seeds
    build_wall: SceneSpec(("carton", "can", "frame"), 40, (10, 35)),
    build_shelf: SceneSpec(("book1", "tin", "crate"), 15, (5, 20)),
    build_flat: SceneSpec(("notebook", "phone", "coaster"), 180, (30, 80)),
    build_stack: SceneSpec(("cup", "book"), 180, (20, 45)),
    build_part: SceneSpec(("lid", "handle"), 15, (10, 25)),
    build_figures: SceneSpec(("figure0", "figure1", "neighbor0"), 180, (20, 45)),
    build_plinth: SceneSpec(("statue",), 180, (15, 40)),
}


def get_scene_name(build_objects):
    return build_objects.__name__.removeprefix("build_")


def render_visible_mask(scene, truth, camera):
    return render_mask(make_renderer(scene, "cpu"), camera, np.flatnonzero(truth))


def make_prompt(mask, style):
    if style == "box":
        rows, columns = np.nonzero(mask)
        return Prompt(box=(columns.min() - 2, rows.min() - 2, columns.max() + 3, rows.max() + 3))
    clearance = ndimage.distance_transform_edt(mask)
    inner_pixels = np.argwhere(clearance >= 0.4 * clearance.max())
    points = [np.unravel_index(clearance.argmax(), clearance.shape)]
    if style == "clicks":
        points += [inner_pixels[0], inner_pixels[-1]]
    return Prompt([(x + 0.5, y + 0.5) for y, x in points])


def generate_cases(build_objects, seed):
    """Return the scene and the cases of `build_objects`, a key of `SCENE_SPECS`."""
    spec = SCENE_SPECS[build_objects]
    scene_name = get_scene_name(build_objects)
    rng = np.random.default_rng([seed, list(SCENE_SPECS).index(build_objects)])
    demo = build_demo(build_objects(rng))
    orbit = Orbit(UP, np.array([0.0, -1, 0]))
    styles = ("box",) if build_objects is build_part else STYLES  # a click selects the whole object
    cases = []
    for target in spec.targets:
        truth = demo.object_names == target
        center = demo.scene.means[truth].mean(axis=0)
        for style in styles:
            yaw = rng.uniform(-spec.max_yaw, spec.max_yaw)
            pitch = rng.uniform(*spec.pitch_range)
            eye = center + rng.uniform(0.6, 1) * orbit.get_direction(yaw, pitch)
            camera = Camera.from_look_at(eye, center + rng.normal(0, 0.04, 3), UP, 65, 960, 540)
            prompt = make_prompt(render_visible_mask(demo.scene, truth, camera), style)
            cases.append(Case(f"{target}_{style}", scene_name, style, camera, prompt, truth, UP))
    return demo.scene, cases


def write_cases(directory, scene, cases):
    labels = np.zeros(len(scene), "i2")
    entries = []
    for number, case in enumerate(cases, 1):
        labels[case.truth & (labels == 0)] = number
        camera = asdict(case.camera) | {"camera_to_world": case.camera.camera_to_world.tolist()}
        entries.append(
            {
                "name": case.name,
                "kind": case.kind,
                "style": case.style,
                "camera": camera,
                "points": case.prompt.points,
                "box": case.prompt.box,
                "object": int(labels[case.truth][0]),
            }
        )
    save_scene(scene, directory / "scene.ply", overwrite=True)
    np.save(directory / "labels.npy", labels)
    (directory / "cases.json").write_text(json.dumps({"up": UP.tolist(), "cases": entries}))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", type=Path)
    parser.add_argument("--seed", type=int, nargs="+", default=[0])
    arguments = parser.parse_args()
    for seed in arguments.seed:
        for build_objects in SCENE_SPECS:
            scene, cases = generate_cases(build_objects, seed)
            write_cases(arguments.cases / f"{get_scene_name(build_objects)}_{seed}", scene, cases)


if __name__ == "__main__":
    main()
