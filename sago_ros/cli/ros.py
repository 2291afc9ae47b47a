"""The subcommands that run the nodes."""

from __future__ import annotations

import os
import random
from pathlib import Path

import click
from click.core import ParameterSource

from sago_ros.cli import options


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, metavar="[SCENE] [--ros-args ...]", type=click.UNPROCESSED)
@click.option("--frame", default="map", help="The scene's TF frame.")
@options.spz_axes_option
@options.up_option
@options.setting_options()
@click.pass_context
def serve(context: click.Context, arguments: tuple[str, ...], **values: object) -> None:
    """Run the five ROS 2 nodes in one process. With no scene, serve the demo scene."""
    from sago_ros.nodes import NODES, run_nodes

    split = arguments.index("--ros-args") if "--ros-args" in arguments else len(arguments)
    own_arguments = arguments[:split]
    if unknown := [each for each in own_arguments if each.startswith("-")] or own_arguments[1:]:
        raise click.UsageError(f"Unexpected argument: {unknown[0]}")
    overrides = {
        name: value
        for name, value in values.items()
        if context.get_parameter_source(name) != ParameterSource.DEFAULT
    }
    run_nodes(
        NODES, overrides | ({"scene": own_arguments[0]} if own_arguments else {}), arguments[split:]
    )


@click.command()
@click.option("-o", "--output", type=options.PATH, default="demo", help="The output directory.")
@options.overwrite_option
def demo(output: Path, overwrite: bool) -> None:
    """Start the nodes on a generated table top, and ask the action for the mug."""
    from sago_ros import make_renderer, save_camera, save_scene
    from sago_ros.nodes import require_ros
    from sago_ros.scene.demo import build_demo
    from sago_ros.sheet import draw_object, save_image, stack_rows

    paths = [output / name for name in ("scene.ply", "camera.json", "object.ply", "picture.png")]
    options.check_outputs(paths, overwrite)
    scene_path, camera_path, object_path, sheet_path = paths
    # The demo must neither reach nor answer a robot's nodes. Zenoh would ignore the discovery
    # range and need a router, so the default middleware, which every distribution has, replaces it.
    if "zenoh" in os.environ.get("RMW_IMPLEMENTATION", ""):
        os.environ["RMW_IMPLEMENTATION"] = "rmw_fastrtps_cpp"
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    os.environ["ROS_DOMAIN_ID"] = str(random.randrange(215, 233))
    require_ros()
    from sago_ros.nodes.demo_client import run_demo_goal

    demo_scene = build_demo()
    save_scene(demo_scene.scene, scene_path, overwrite)
    save_camera(demo_scene.camera, camera_path, overwrite)
    result = run_demo_goal(scene_path, demo_scene.camera, demo_scene.make_box_prompt("mug"))

    save_scene(demo_scene.scene[result.indices], object_path, overwrite)
    renderer = make_renderer(demo_scene.scene, "cpu")
    object_row = draw_object(
        demo_scene.scene, renderer, result.indices, demo_scene.camera, result.up, result.confidence
    )
    save_image(stack_rows([*result.sheet_rows, object_row]), sheet_path, overwrite)
    truth = demo_scene.object_names == "mug"
    true_count = truth[result.indices].sum()
    count = len(result.indices)
    click.echo(
        f"The action answered in {result.seconds:.2f} s with {count:,} Gaussians: "
        f"{true_count / truth.sum():.1%} of the mug's, and {count - true_count:,} others "
        f"(IoU {true_count / (truth.sum() + count - true_count):.3f}).\n"
        f"Wrote {object_path} and {sheet_path}."
    )
