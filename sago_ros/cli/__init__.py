"""The `sago` command. Subcommands import the library only once they run, so help is instant."""

from __future__ import annotations

import atexit
import gc
import json
import logging
import sys
from collections.abc import Sequence

import click

from sago_ros import SagoError, __version__
from sago_ros.cli import (
    align,
    evaluate,
    export,
    export_model,
    info,
    objects,
    render,
    ros,
    segment,
    segment_scene,
    view,
)

GC_THRESHOLD = 100_000  # allocations between collections of the youngest generation


@click.group("sago", context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__)
def sago_group() -> None:
    """Segment, edit and export objects in a 3D Gaussian Splatting scene."""


for command in (
    info.print_scene_info,
    render.render_scene,
    segment.segment_object,
    segment_scene.segment_scene,
    view.view,
    objects.objects_group,
    export.export_scene,
    export_model.export_model,
    align.align_scene,
    evaluate.run_evaluation,
    ros.serve,
    ros.demo,
):
    sago_group.add_command(command)


def main(arguments: Sequence[str] | None = None) -> None:
    # With the defaults, garbage collection during the imports and at exit takes seconds.
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)
    arguments = sys.argv[1:] if arguments is None else arguments
    logger = logging.getLogger("sago_ros")
    logger.handlers = [logging.StreamHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)
    try:
        sago_group(arguments, prog_name="sago")
    except SagoError as error:
        if "--json" in arguments:
            click.echo(json.dumps({"error": type(error).__name__, "message": str(error)}))
        click.echo(f"Error: {error}", err=True)
        sys.exit(1)
