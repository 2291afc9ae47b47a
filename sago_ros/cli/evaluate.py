"""`sago evaluate`"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from sago_ros.cli import options
from sago_ros.cli.options import PATH
from sago_ros.cli.output import print_report


@click.command("evaluate")
@click.argument("dataset", type=click.Choice(["nvos", "spin-nerf", "lerf-mask", "3d-ovs"]))
@click.argument("data_directory", metavar="DATA", type=PATH)
@click.argument("scenes_directory", metavar="SCENES", type=PATH)
@click.option(
    "-o",
    "--output",
    "output_directory",
    type=PATH,
    help="The output directory.  [default: evaluation/DATASET-METHOD-ABLATION]",
)
@click.option("--only", multiple=True, metavar="SCENE", help="Score only this scene. Repeatable.")
@click.option(
    "--ablation",
    type=click.Choice(["none", "capture-views", "splat-overlap"]),
    default="none",
    help="One of the paper's two ablations.",
)
@options.setting_options()
@options.overwrite_option
@options.json_option
def run_evaluation(
    dataset: str,
    data_directory: Path,
    scenes_directory: Path,
    output_directory: Path | None,
    only: tuple[str, ...],
    ablation: str,
    overwrite: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Score a published data set, from its masks in DATA and its trained scenes in SCENES.

    Run it again to resume.
    """
    from sago_ros.evaluate import run
    from sago_ros.evaluate.report import format_table
    from sago_ros.settings import Settings

    if not output_directory:
        output_directory = Path("evaluation", f"{dataset}-{settings['method']}-{ablation}")
    report_path = output_directory / run.REPORT_FILE_NAME
    image_path = output_directory / run.WORST_TASKS_FILE_NAME
    is_resuming = (output_directory / run.TASKS_DIRECTORY_NAME).is_dir()
    options.check_outputs([report_path, image_path], overwrite or is_resuming)
    report = run.evaluate_dataset(
        dataset,
        data_directory=data_directory,
        scenes_directory=scenes_directory,
        output_directory=output_directory,
        settings=Settings(**settings),
        only=only,
        ablation=ablation,
    )
    print_report(report, f"{format_table(report)}\nWrote {report_path} and {image_path}.", as_json)
