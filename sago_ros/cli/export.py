"""`sago export`"""

from __future__ import annotations

from pathlib import Path

import click

from sago_ros.cli import options
from sago_ros.cli.output import print_report


@click.command("export")
@options.scene_argument
@click.argument("output_path", metavar="OUTPUT", type=options.PATH)
@click.option("--object", "name", metavar="NAME", help="Export only this object.")
@click.option("--rest", is_flag=True, help="Export all except that object, or except all objects.")
@click.option("--upright", metavar="AXIS", help="Center it, with its up along z, -y or another.")
@click.option("--trim", is_flag=True, help="Trim the object's edges, and drop its floaters.")
@options.camera_options
@options.spz_axes_option
@options.overwrite_option
@options.json_option
def export_scene(
    scene_path: Path,
    output_path: Path,
    name: str | None,
    rest: bool,
    upright: str | None,
    trim: bool,
    camera_path: Path | None,
    image: str | None,
    size: tuple[int, int] | None,
    spz_axes: str | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Write the edited scene or a part of it.

    OUTPUT is a .ply, .spz or .glb, the indices as .npy or .txt, a turntable .gif, or a .png mask.
    `sago export-model` writes meshes and simulator models.
    """
    from sago_ros import Objects

    camera = options.load_optional_camera(camera_path, image, size)
    options.check_outputs([output_path], overwrite, scene_path)
    reads_spz = scene_path.suffix.lower() == ".spz"
    writes_spz = output_path.suffix.lower() == ".spz"
    # If neither file is an SPZ, the reader gets `spz_axes` and rejects it.
    objects = Objects.open(scene_path, spz_axes=spz_axes if reads_spz or not writes_spz else None)
    objects.export(
        output_path,
        name,
        rest=rest,
        upright=upright,
        camera=camera,
        trim=trim,
        overwrite=overwrite,
        spz_axes=spz_axes if writes_spz else None,
    )
    print_report({"file": output_path}, f"Wrote {output_path}.", as_json)
