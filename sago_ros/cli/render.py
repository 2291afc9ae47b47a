"""`sago render`"""

from __future__ import annotations

import os
from pathlib import Path

import click
from click.core import ParameterSource

from sago_ros.cli import options
from sago_ros.cli.options import PATH, Vector
from sago_ros.cli.output import format_vector, print_report

DEFAULT_SIZE = 1280, 720
VIEW_OPTIONS = "eye", "target", "fov", "up"  # which --camera excludes


@click.command("render")
@options.scene_argument
@click.option("-o", "--output", "image_path", type=PATH, default="view.png", help="The PNG file.")
@options.camera_options
@click.option("--eye", type=float, nargs=3, metavar="X Y Z", help="The camera's position.")
@click.option("--target", type=float, nargs=3, metavar="X Y Z", help="The point that it faces.")
@click.option("--fov", default=60.0, help="The horizontal field of view in degrees.")
@options.spz_axes_option
@options.up_option
@options.setting_options("device")
@options.overwrite_option
@options.json_option
def render_scene(
    scene_path: Path,
    image_path: Path,
    camera_path: Path | None,
    image: str | None,
    size: tuple[int, int] | None,
    eye: Vector | None,
    target: Vector | None,
    fov: float,
    spz_axes: str | None,
    up: str | None,
    device: str,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Save an image of the edited scene, 1280 x 720 by default, and its camera as JSON."""
    from PIL import Image

    from sago_ros import Objects, View, save_camera
    from sago_ros.planning.overview import find_overview_camera
    from sago_ros.sheet import save_image

    if image_path.suffix.lower() != ".png":
        raise click.UsageError(f"--output must end in .png, but is {image_path}.")
    for name in VIEW_OPTIONS:
        source = click.get_current_context().get_parameter_source(name)
        if camera_path and source != ParameterSource.DEFAULT:
            raise click.UsageError(f"--camera defines the whole view, so omit --{name}.")
    json_path = image_path.with_suffix(".json")
    is_camera_saved = camera_path and os.path.realpath(camera_path) == os.path.realpath(json_path)
    if is_camera_saved and (image or size):
        raise click.UsageError(f"The new camera would replace {camera_path}: change --output.")
    output_paths = [image_path] if is_camera_saved else [image_path, json_path]
    options.check_outputs(output_paths, overwrite, scene_path)

    camera = options.load_optional_camera(camera_path, image, size)
    objects = Objects.open(scene_path, device, spz_axes)
    camera = camera or find_overview_camera(
        objects.scene, objects.renderer, size or DEFAULT_SIZE, fov, up=up, eye=eye, target=target
    )
    (rendered,) = objects.renderer.render([View(camera)])
    save_image(Image.fromarray(rendered.colour), image_path, overwrite)
    if not is_camera_saved:
        save_camera(camera, json_path, overwrite)
    position = camera.position.tolist()
    text = f"Wrote {image_path}, seen from {format_vector(position)}. Its camera is {json_path}."
    print_report({"picture": image_path, "camera": json_path, "eye": position}, text, as_json)
