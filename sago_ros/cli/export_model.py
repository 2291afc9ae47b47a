"""`sago export-model`"""

from __future__ import annotations

from pathlib import Path

import click

from sago_ros.cli import options
from sago_ros.cli.output import print_report


@click.command("export-model")
@options.scene_argument
@click.argument("output_path", metavar="OUTPUT", type=options.PATH)
@click.option("--object", "name", metavar="NAME", help="Export only this object.")
@click.option("--scale", type=float, default=1.0, help="Meters for each scene unit.")
@click.option("--density", type=float, help="In kg per cubic meter.  [default: 500]")
@click.option("--padding", type=float, default=0.0, help="Around the collision parts, in meters.")
@options.up_option
@options.spz_axes_option
@options.overwrite_option
@options.json_option
def export_model(
    scene_path: Path,
    output_path: Path,
    name: str | None,
    scale: float,
    density: float | None,
    padding: float,
    up: str | None,
    spz_axes: str | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Write a mesh or a simulator's model of an object, or of all objects and their scene.

    OUTPUT is a mesh as .obj, .stl or .glb, MJCF as .xml, or a .urdf or .sdf with its mesh files.
    """
    from sago_ros import Objects
    from sago_ros.assets.model import DEFAULT_DENSITY
    from sago_ros.geometry.up import parse_up

    if up is not None and name is not None:
        raise click.UsageError("An object has its own up axis: omit --up.")
    options.check_outputs([output_path], overwrite, scene_path)
    objects = Objects.open(scene_path, "cpu", spz_axes)
    objects.up = None if up is None else parse_up(up)
    paths = objects.export_model(
        output_path,
        name,
        scale,
        density=DEFAULT_DENSITY if density is None else density,
        padding=padding,
        overwrite=overwrite,
    )
    further_files = f" and {len(paths) - 1} further files" if len(paths) > 1 else ""
    report = {"file": output_path, "files": paths}
    print_report(report, f"Wrote {output_path}{further_files}.", as_json)
