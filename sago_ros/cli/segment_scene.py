"""`sago segment-scene`"""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sago_ros.cli import options
from sago_ros.cli.output import format_vector, print_report
from sago_ros.utils.files import write_atomically

if TYPE_CHECKING:
    from sago_ros import Camera, Objects, Result

DEFAULT_DIRECTORY = Path("objects")
FILE_NAMES = {"labels": "labels.ply", "list": "objects.json", "overview": "overview.png"}
OBJECT_FILE_PATTERN = re.compile(r"object_\d{3,}\.ply")


@click.command("segment-scene")
@options.scene_argument
@click.option(
    "--camera", "camera_paths", type=options.PATH, multiple=True, help=options.CAMERA_HELP
)
@click.option("--image", "images", multiple=True, help="An image of the one --camera, by name.")
@options.size_option
@click.option("--region", type=float, nargs=6, metavar="X0 Y0 Z0 X1 Y1 Z1", help="A box to search.")
@click.option("--keep", "keep_name", metavar="NAME", help="Keep all as NAME, NAME 2 and so on.")
@click.option(
    "-o",
    "--output",
    "output_directory",
    type=options.PATH,
    help=f"The output directory.  [default: {DEFAULT_DIRECTORY}; with --keep, no files]",
)
@options.spz_axes_option
@options.up_option
@options.setting_options("device", "model", "detector", "resolution", "precision")
@options.overwrite_option
@options.json_option
def segment_scene(
    scene_path: Path,
    camera_paths: tuple[Path, ...],
    images: tuple[str, ...],
    size: tuple[int, int] | None,
    region: tuple[float, ...] | None,
    keep_name: str | None,
    output_directory: Path | None,
    spz_axes: str | None,
    up: str | None,
    overwrite: bool,
    as_json: bool,
    **settings: str | int,
) -> None:
    """Segment every object, with no prompt.

    Searches the views of --camera and --image, which can be repeated, or else --region or the
    whole scene. Writes object_001.ply and so on, labels.ply, objects.json and overview.png.
    """
    from sago_ros import Objects, Segmenter
    from sago_ros.geometry.box import parse_box
    from sago_ros.objects.state import normalize_name

    cameras = _load_cameras(camera_paths, images, size)
    box = parse_box(region) if region else None
    if keep_name is None:
        output_directory = output_directory or DEFAULT_DIRECTORY
    else:
        keep_name = normalize_name(keep_name)
    if output_directory:
        paths = [output_directory / name for name in FILE_NAMES.values()]
        options.check_outputs(paths + _list_object_files(output_directory), overwrite, scene_path)

    objects = Objects.open(scene_path, spz_axes=spz_axes)
    results = Segmenter(objects, up=up, **settings).segment_scene(cameras or None, box)
    entries = [_describe_result(result, label) for label, result in enumerate(results, 1)]
    if keep_name:
        _keep_results(objects, results, entries, keep_name)
    report: dict[str, Any] = {"objects": entries, "files": {}}
    if output_directory:
        for entry in entries:
            entry["file"] = f"object_{entry['label']:03}.ply"
        report["files"] = {key: output_directory / name for key, name in FILE_NAMES.items()}
        _write_object_files(objects, results, entries, output_directory, overwrite)
        _write_scene_files(objects, results, entries, cameras, report["files"], overwrite)
    if objects.unsaved:  # last, so that a conflict with another program loses no output
        objects.save()
    lines = [*map(_format_entry, entries), f"Objects found: {len(entries)}."]
    if output_directory:
        lines.append(f"Wrote them and {', '.join(FILE_NAMES.values())} to {output_directory}.")
    print_report(report, "\n".join(lines), as_json)


def _load_cameras(
    paths: Sequence[Path], images: Sequence[str], size: tuple[int, int] | None
) -> list[Camera]:
    from sago_ros import load_camera

    if not images:
        return [load_camera(path, size=size) for path in paths]
    if len(paths) != 1:
        raise click.UsageError("--image requires exactly one --camera.")
    return [load_camera(paths[0], image, size) for image in images]


def _list_object_files(directory: Path) -> list[Path]:
    return [path for path in directory.glob("*.ply") if OBJECT_FILE_PATTERN.fullmatch(path.name)]


def _describe_result(result: Result, label: int) -> dict[str, Any]:
    entry = {
        "label": label,
        "gaussians": len(result.indices),
        "confidence": result.confidence,
        "overlaps": result.overlaps,
        "centroid": result.centroid.tolist(),
        "up": result.up.tolist(),
    }
    if shape := result.shape:
        entry["box_pose"] = shape.box_pose.tolist()
        entry["box_size"] = shape.box_size.tolist()
        entry["support"] = None if shape.support is None else shape.support.tolist()
    return entry


def _keep_results(
    objects: Objects, results: Sequence[Result], entries: Sequence[dict[str, Any]], name: str
) -> None:
    """Keep those that are not objects yet, and add their names to `entries`."""
    from sago_ros.objects.membership import select_new_parts

    parts = select_new_parts(results, [objects[each] for each in objects], objects.renderer)
    for index, kept in zip(parts, objects.keep_all(list(parts.values()), name), strict=True):
        entries[index]["name"] = kept.name


def _write_object_files(
    objects: Objects,
    results: Sequence[Result],
    entries: Sequence[dict[str, Any]],
    directory: Path,
    overwrite: bool,
) -> None:
    """With `overwrite`, also delete the further object files of an earlier run."""
    for result, entry in zip(results, entries, strict=True):
        objects.export(directory / entry["file"], result, overwrite=overwrite)
    file_names = {entry["file"] for entry in entries}
    for path in _list_object_files(directory) if overwrite else ():
        if path.name not in file_names:
            path.unlink()


def _write_scene_files(
    objects: Objects,
    results: Sequence[Result],
    entries: Sequence[dict[str, Any]],
    cameras: Sequence[Camera],
    paths: dict[str, Path],
    overwrite: bool,
) -> None:
    from sago_ros.objects.overview import draw_overview
    from sago_ros.planning.overview import find_overview_camera
    from sago_ros.sheet import save_image

    objects.export_labels(paths["labels"], results, overwrite)
    up = results[0].up if results else None
    cameras = cameras or [find_overview_camera(objects.original, objects.renderer, up=up)]
    save_image(draw_overview(objects.renderer, results, cameras), paths["overview"], overwrite)
    with write_atomically(paths["list"], overwrite) as file:
        file.write(json.dumps(entries, indent=2).encode() + b"\n")


def _format_entry(entry: dict[str, Any]) -> str:
    line = (
        f"{entry['label']}: {entry['gaussians']:,} Gaussians at "
        f"{format_vector(entry['centroid'])}, confidence {entry['confidence']:.2f}"
    )
    if "name" in entry:
        return f"{line}, kept as {entry['name']}"
    return f"{line}, overlaps {entry['overlaps'][0]}" if entry["overlaps"] else line
