"""`sago segment`"""

from __future__ import annotations

import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sago_ros.cli import options
from sago_ros.cli.options import Vector
from sago_ros.cli.output import format_vector, print_report
from sago_ros.cli.prompt import PromptArguments, prompt_options
from sago_ros.cli.result_file import RESULT_FILE_NAME, resolve_selection, write_result
from sago_ros.errors import NotFoundError, SettingsError

if TYPE_CHECKING:
    from sago_ros import Objects, Result, Segmenter

FILE_NAMES = {"object": "object.ply", "picture": "picture.png", "result": RESULT_FILE_NAME}


@click.command("segment")
@options.scene_argument
@options.camera_options
@prompt_options
@click.option("--all", "all_matches", is_flag=True, help="Segment every match of --text.")
@click.option("--at", type=float, nargs=3, metavar="X Y Z", help="A 3D point; needs no camera.")
@click.option("--max-size", type=float, metavar="LENGTH", help="The limit of its longest side.")
@click.option("--refine", metavar="NAME|DIRECTORY", help="Correct this object or earlier output.")
@click.option("--refine-object", metavar="NAME", help="The same, if a directory has that name too.")
@click.option("--keep", "keep_name", metavar="NAME", help="Keep the result as a named object.")
@options.take_overlaps_option
@click.option(
    "-o",
    "--output",
    "output_directory",
    type=options.PATH,
    default="segmented",
    help="The output directory.",
)
@options.spz_axes_option
@options.up_option
@options.setting_options()
@options.overwrite_option
@options.json_option
def segment_object(
    scene_path: Path,
    camera_path: Path | None,
    image: str | None,
    size: tuple[int, int] | None,
    prompt_arguments: PromptArguments,
    all_matches: bool,
    at: Vector | None,
    max_size: float | None,
    refine: str | None,
    refine_object: str | None,
    keep_name: str | None,
    take_overlaps: bool,
    output_directory: Path,
    spz_axes: str | None,
    up: str | None,
    overwrite: bool,
    as_json: bool,
    **settings: str | int,
) -> None:
    """Segment the object at a prompt.

    Writes object.ply, rest.ply, picture.png and result.sago. Clicks and scribbles can be repeated.
    --text without --camera searches the whole scene.
    """
    from sago_ros import Objects, Segmenter
    from sago_ros.objects.state import normalize_name

    camera = options.load_optional_camera(camera_path, image, size)
    text = prompt_arguments.text
    needs_camera = prompt_arguments.has_pixels or refine or refine_object
    if (at and (camera or text)) or (not camera and (needs_camera or not (at or text))):
        raise click.UsageError(
            "Provide --camera and a prompt in its image, --text alone, or --at alone."
        )
    if refine is not None and refine_object is not None:
        raise click.UsageError("Provide --refine or --refine-object, not both.")
    if all_matches and not text:
        raise click.UsageError("--all requires --text.")
    prompt = prompt_arguments.build_prompt().validate_for(camera) if camera else None
    rest_path = output_directory / "rest.ply"
    first_paths = _get_output_paths(output_directory, 0)
    options.check_outputs([rest_path, *first_paths.values()], overwrite, scene_path)
    if keep_name is not None:
        keep_name = normalize_name(keep_name)

    objects = Objects.open(scene_path, spz_axes=spz_axes)
    previous = None if refine is None else resolve_selection(objects, refine)
    if refine_object is not None:
        previous = objects[refine_object]
    refined_name = next((name for name in objects if objects[name] is previous), None)
    keep_name = keep_name or refined_name
    if keep_name and not all_matches and keep_name != refined_name:
        objects.check_unused_name(keep_name)

    # The result file needs the scene's hash, which another core computes while torch is imported.
    threading.Thread(target=lambda: objects.original.digest, daemon=True).start()
    segmenter = Segmenter(objects, up=up, **settings)
    if at:
        results = [segmenter.segment_at(at, max_size=max_size)]
    elif not (camera and prompt):
        results = _search_scene(segmenter, text, max_size, None if all_matches else 1)
    elif all_matches and not previous:
        results = segmenter.segment_all(camera, prompt, max_size=max_size)
    else:
        results = [segmenter.segment(camera, prompt, refines=previous, max_size=max_size)]

    result_paths = [_get_output_paths(output_directory, index) for index in range(len(results))]
    for paths in result_paths:
        options.check_outputs(list(paths.values()), overwrite, scene_path)
    reports = list(map(_build_report, results, result_paths))
    if keep_name:  # before any file is written, because `keep` may raise
        if_taken = "number" if all_matches else "replace"
        for result, report in zip(results, reports, strict=True):
            if all_matches and result.object_name:
                continue  # it is an object already
            report["name"] = objects.keep(result, keep_name, if_taken, take_overlaps).name
    for result, paths in zip(results, result_paths, strict=True):
        _write_outputs(objects, result, paths, overwrite)
    _write_rest(objects, results, rest_path, overwrite)
    reports[0]["files"]["rest"] = rest_path
    if keep_name:
        objects.save()
    summary = "\n".join(_format_report(report, len(objects.scene)) for report in reports)
    print_report(reports[0] | {"others": reports[1:]}, summary, as_json)


def _search_scene(
    segmenter: Segmenter, text: str, max_size: float | None, max_results: int | None
) -> list[Result]:
    if max_size is None:
        return segmenter.find_objects(text, max_results=max_results)
    if not max_size > 0:
        raise SettingsError(f"--max-size must be positive, but is {max_size}.")
    results = [
        result
        for result in segmenter.find_objects(text)
        if segmenter.objects.shape(result).box_size.max() <= max_size
    ]
    if not results:
        raise NotFoundError(f"Every match of {text!r:.60} is larger than --max-size.")
    return results[:max_results]


def _write_rest(objects: Objects, results: list[Result], path: Path, overwrite: bool) -> None:
    import numpy as np

    from sago_ros import save_scene

    is_rest = np.ones(len(objects.scene), bool)
    for result in results:
        is_rest[result.indices] = False
    save_scene(objects.gather_gaussians(is_rest), path, overwrite)


def _get_output_paths(output_directory: Path, match_index: int) -> dict[str, Path]:
    directory = output_directory / f"match{match_index + 1}" if match_index else output_directory
    return {key: directory / name for key, name in FILE_NAMES.items()}


def _write_outputs(
    objects: Objects, result: Result, paths: dict[str, Path], overwrite: bool
) -> None:
    from sago_ros.sheet import draw_sheet, save_image

    objects.export(paths["object"], result, overwrite=overwrite)
    save_image(draw_sheet(result, objects.scene, objects.renderer), paths["picture"], overwrite)
    write_result(objects, result, paths["result"], overwrite)


def _build_report(result: Result, paths: dict[str, Path]) -> dict[str, Any]:
    """Return the JSON object that `--json` prints for `result`."""
    return {
        "gaussians": len(result.indices),
        "confidence": result.confidence,
        "text_score": result.text_score,
        "unchanged": result.unchanged,
        "overlaps": result.overlaps,
        "centroid": result.centroid.tolist(),
        "up": result.up.tolist(),
        "drones": [
            {"name": drone.name, "views": len(drone.views), "stopped": drone.stopped}
            for drone in result.drones
        ],
        "seconds": result.seconds,
        "files": paths,
    }


def _format_report(report: dict[str, Any], scene_size: int) -> str:
    from sago_ros.result import UNCHANGED_MESSAGE
    from sago_ros.sheet import format_drone_caption

    lines = [
        f"Found {report['gaussians']:,} of {scene_size:,} Gaussians, centered on "
        f"{format_vector(report['centroid'])}, in {report['seconds']['total']:.2f} s. "
        f"Confidence: {report['confidence']:.2f}."
    ]
    if report["text_score"] is not None:
        lines[0] += f" Text score: {report['text_score']:.2f}."
    if report["unchanged"]:
        lines.append(UNCHANGED_MESSAGE)
    lines += [f"It overlaps the object {name!r}." for name in report["overlaps"]]
    for drone in report["drones"]:
        if drone["stopped"]:
            lines.append(
                format_drone_caption(drone["name"], drone["stopped"], drone["views"]) + "."
            )
    lines.append(f"Wrote {', '.join(map(str, report['files'].values()))}.")
    if "name" in report:
        lines.append(f"Kept it as {report['name']}.")
    return "\n".join(lines)
