"""`sago info`"""

from __future__ import annotations

from pathlib import Path

import click

from sago_ros.cli import options
from sago_ros.cli.output import format_vector, print_report


@click.command("info")
@options.scene_argument
@options.spz_axes_option
@options.json_option
def print_scene_info(scene_path: Path, spz_axes: str | None, as_json: bool) -> None:
    """Print a scene's number of Gaussians, bounds and estimated up axis."""
    from sago_ros.io import load_scene

    scene = load_scene(scene_path, spz_axes)
    means = scene.means[scene.valid]
    minimum = means.min(0).tolist()
    maximum = means.max(0).tolist()
    up = scene.planes.up.tolist()
    report = {
        "gaussians": len(scene),
        "not_finite": len(scene) - len(means),
        "sh_degree": scene.sh_degree,
        "antialiased": scene.antialiased,
        "bounds": [minimum, maximum],
        "extent": scene.extent,
        "up": up,
    }
    text = (
        f"Gaussians  {len(scene):,} ({report['not_finite']:,} not finite)\n"
        f"harmonics  degree {scene.sh_degree}\n"
        f"rendering  {'antialiased' if scene.antialiased else 'classic'}\n"
        f"bounds     {format_vector(minimum)} to {format_vector(maximum)}\n"
        f"extent     {scene.extent:.4g} (the median distance of a Gaussian from the center)\n"
        f"up         {format_vector(up)} (estimated)"
    )
    print_report(report, text, as_json)
