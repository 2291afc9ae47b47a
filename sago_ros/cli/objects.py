"""`sago objects`"""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sago_ros.cli import options
from sago_ros.cli.options import Vector
from sago_ros.cli.output import format_vector, print_report
from sago_ros.cli.result_file import resolve_selection
from sago_ros.errors import ObjectError

if TYPE_CHECKING:
    from sago_ros import Objects

EditFunction = Callable[..., str | None]

name_argument = click.argument("name")
vector_option = functools.partial(click.option, type=float, nargs=3, metavar="X Y Z")
fill_option = click.option("--fill", is_flag=True, help="Close the hole where it was captured.")


@click.group("objects")
def objects_group() -> None:
    """List and edit a scene's named objects, which are saved in SCENE.sago."""


@objects_group.command("list")
@options.scene_argument
@options.spz_axes_option
@options.json_option
def list_objects(scene_path: Path, spz_axes: str | None, as_json: bool) -> None:
    """List the objects."""
    from sago_ros import Objects

    _print_objects(Objects.open(scene_path, "cpu", spz_axes), as_json)


def _print_objects(objects: Objects, as_json: bool) -> None:
    entries = []
    lines = []
    for name in objects:
        count = len(objects[name].indices)
        center = objects.compute_center(name).tolist()
        entries.append(
            {
                "name": name,
                "gaussians": count,
                "centre": center,
                "pose": objects.get_pose(name).tolist(),
                "revision": objects.get_revision(name),
            }
        )
        lines.append(f"{name}: {count:,} Gaussians at {format_vector(center)}")
    print_report({"objects": entries}, "\n".join(lines) or "The scene has no objects.", as_json)


def _register_edit(command_name: str) -> Callable[[EditFunction], click.Command]:
    """Return a decorator that makes a subcommand of a function that edits `Objects`.

    The subcommand opens SCENE, calls the function in a transaction, and lists the objects.
    A message that the function returns goes to standard error.
    """

    def register_command(edit: EditFunction) -> click.Command:
        @objects_group.command(command_name)
        @options.scene_argument
        @options.spz_axes_option
        @options.json_option
        @functools.wraps(edit)  # copies its help text and its click parameters
        def run_edit(
            scene_path: Path, spz_axes: str | None, as_json: bool, **arguments: object
        ) -> None:
            from sago_ros import Objects

            objects = Objects.open(scene_path, "cpu", spz_axes)
            if message := objects.edit_and_save(lambda: edit(objects, **arguments)):
                click.echo(message, err=True)
            _print_objects(objects, as_json)

        return run_edit

    return register_command


@_register_edit("keep")
@click.argument("directory")
@name_argument
@options.take_overlaps_option
def keep_result(objects: Objects, directory: str, name: str, take_overlaps: bool) -> None:
    """Make an object of the result that `sago segment` wrote into DIRECTORY."""
    objects.keep(resolve_selection(objects, directory), name, take_overlaps=take_overlaps)


@_register_edit("rename")
@name_argument
@click.argument("new_name")
def rename_object(objects: Objects, name: str, new_name: str) -> None:
    """Rename an object."""
    objects.rename(name, new_name)


@_register_edit("merge")
@name_argument
@click.argument("others", nargs=-1, required=True)
def merge_objects(objects: Objects, name: str, others: tuple[str, ...]) -> None:
    """Merge the objects OTHERS into the object NAME."""
    objects.merge(name, *others)


@_register_edit("delete")
@name_argument
def delete_object(objects: Objects, name: str) -> None:
    """Delete an object, and leave its Gaussians in the scene."""
    objects.delete(name)


@_register_edit("remove")
@name_argument
@fill_option
def remove_object(objects: Objects, name: str, fill: bool) -> None:
    """Remove an object and its Gaussians from the scene."""
    objects.remove(name, fill)


@_register_edit("move")
@name_argument
@vector_option("--by", "offset", required=True, help="The offset, in the scene's unit.")
@fill_option
def move_object(objects: Objects, name: str, offset: Vector, fill: bool) -> None:
    """Translate an object."""
    objects.move(name, offset, fill)


@_register_edit("rotate")
@name_argument
@click.option(
    "--by", "degrees", type=float, required=True, metavar="DEGREES", help="Counterclockwise."
)
@click.option("--axis", help="Such as z, -y or 0,0.1,1.  [default: the object's up]")
@fill_option
def rotate_object(
    objects: Objects, name: str, degrees: float, axis: str | None, fill: bool
) -> None:
    """Rotate an object about its center."""
    objects.rotate(name, degrees, axis, fill)


@_register_edit("scale")
@name_argument
@click.option("--by", "factor", type=float, required=True, metavar="FACTOR")
@fill_option
def scale_object(objects: Objects, name: str, factor: float, fill: bool) -> None:
    """Scale an object about its center."""
    objects.scale(name, factor, fill)


@_register_edit("set-pose")
@name_argument
@vector_option("--position", help="Of its frame's origin.  [default: unchanged]")
@click.option(
    "--orientation",
    type=float,
    nargs=4,
    metavar="X Y Z W",
    help="A quaternion.  [default: unchanged]",
)
@click.option("--revision", type=int, help="Fail unless the object still has this revision.")
@fill_option
def set_object_pose(
    objects: Objects,
    name: str,
    position: Vector | None,
    orientation: tuple[float, float, float, float] | None,
    revision: int | None,
    fill: bool,
) -> None:
    """Move an object to an absolute pose, in the scene's coordinates."""
    from sago_ros.geometry.similarity import parse_quaternion

    if not (position or orientation):
        raise click.UsageError("Provide --position, --orientation or both.")
    pose = objects.get_pose(name)
    if position:
        pose[:3, 3] = position
    if orientation:
        pose[:3, :3] = parse_quaternion(orientation, "--orientation is no rotation", ObjectError)
    objects.set_pose(name, pose, expected_revision=revision, fill=fill)


@_register_edit("duplicate")
@name_argument
@click.argument("new_name", default="")
@vector_option("--by", "offset", default=(0, 0, 0), help="The copy's offset, in the scene's unit.")
def duplicate_object(objects: Objects, name: str, new_name: str, offset: Vector) -> None:
    """Add a copy of an object."""
    objects.duplicate(name, new_name, offset)


@_register_edit("undo")
def undo_edit(objects: Objects) -> str:
    """Revert the last edit."""
    return f"Undone: {objects.undo()}."


@_register_edit("redo")
def redo_edit(objects: Objects) -> str:
    """Repeat the last undone edit."""
    return f"Redone: {objects.redo()}."
