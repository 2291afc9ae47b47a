"""Options that several subcommands share, and their validation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sago_ros.settings import Settings
from sago_ros.utils.files import check_not_scene, check_writable

if TYPE_CHECKING:
    from sago_ros import Camera

CommandFunction = Callable[..., None]
Vector = tuple[float, float, float]

PATH = click.Path(path_type=Path, readable=False)
CAMERA_HELP = "A camera of `sago render`, a COLMAP model, a cameras.json or a transforms.json."
size_option = click.option(
    "--size", type=int, nargs=2, metavar="W H", help="The image size in pixels."
)
scene_argument = click.argument("scene_path", metavar="SCENE", type=PATH)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace existing files.")
spz_axes_option = click.option(
    "--spz-axes", metavar="AXES", help="The axes of an SPZ file, such as RDF.  [default: RUB]"
)
take_overlaps_option = click.option(
    "--take-overlaps", is_flag=True, help="Let the object take more than 10% of another object."
)
up_option = click.option(
    "--up",
    metavar="AXIS",
    help="The scene's up axis, such as z, -y or 0,0.1,1.  [default: estimated]",
)


def setting_options(*names: str) -> Callable[[CommandFunction], CommandFunction]:
    """Return a decorator that adds an option for the `Settings` fields `names`, or for all."""

    def add_options(command: CommandFunction) -> CommandFunction:
        for setting in reversed(fields(Settings)):
            if setting.name in names or not names:
                choices = setting.metadata["choices"]
                command = click.option(
                    f"--{setting.name}",
                    default=setting.default,
                    type=click.Choice(choices) if choices else None,
                    help=setting.metadata["description"],
                )(command)
        return command

    return add_options


def camera_options(command: CommandFunction) -> CommandFunction:
    """Add the options whose values `load_optional_camera` takes."""
    for option in (
        size_option,
        click.option("--image", help="The name or path of the image whose camera to use."),
        click.option("--camera", "camera_path", type=PATH, help=CAMERA_HELP),
    ):
        command = option(command)
    return command


def load_optional_camera(
    camera_path: Path | None, image: str | None, size: tuple[int, int] | None
) -> Camera | None:
    from sago_ros import load_camera

    if image and not camera_path:
        raise click.UsageError("--image requires --camera.")
    return load_camera(camera_path, image, size) if camera_path else None


def check_outputs(paths: Sequence[Path], overwrite: bool, scene_path: Path | None = None) -> None:
    """Raise `OutputError` if any of `paths` cannot be written, before any work is done."""
    for path in paths:
        check_writable(path, overwrite)
        check_not_scene(path, scene_path)
