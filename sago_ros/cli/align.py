"""`sago align`"""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sago_ros.cli import options
from sago_ros.cli.options import PATH
from sago_ros.cli.output import print_report
from sago_ros.errors import SettingsError

if TYPE_CHECKING:
    from sago_ros.geometry.alignment import Criteria
    from sago_ros.geometry.similarity import Similarity

DEFAULT_FRAME = "map"

ParameterValue = str | float | list[float]


@click.command("align")
@click.argument("matches_path", metavar="[MATCHES]", type=PATH, required=False)
@click.option("--scene", "scene_path", type=PATH, help="The scene, for its up axis and --depth.")
@options.spz_axes_option
@click.option("--up", metavar="AXIS", help="The scene's up axis, such as -y. It overrides --scene.")
@click.option(
    "--cameras",
    "cameras_path",
    type=PATH,
    help="The scene's cameras, if MATCHES holds poses of images.",
)
@click.option(
    "--depth",
    "depth_path",
    type=PATH,
    help="A depth image that refines the placement: a 16-bit PNG, a float TIFF or a .npy file.",
)
@click.option(
    "--depth-camera",
    "depth_camera_path",
    type=PATH,
    help="Its camera's JSON file, with the pose in the robot's frame in meters.",
)
@click.option(
    "--depth-unit",
    type=float,
    help="Meters for each unit of the depth image.  [default: 0.001 for integers, else 1]",
)
@click.option(
    "--initial",
    "initial_path",
    type=PATH,
    help="A parameter file with the rough placement to refine, in place of MATCHES.",
)
@click.option("--frame", help="The robot's frame.  [default: that of --initial, or map]")
@click.option("--frame-up", metavar="AXIS", default="z", help="The up axis of the robot's frame.")
@click.option("--max-tilt", default=3.0, help="The largest angle between the up axes, in degrees.")
@click.option(
    "--tolerance",
    type=float,
    help="The largest error of one match, in meters.  [default: 0.03, or less for close points]",
)
@click.option(
    "-o", "--output", "output_path", type=PATH, default="placement.yaml", help="The file to write."
)
@options.overwrite_option
@options.json_option
def align_scene(
    matches_path: Path | None,
    scene_path: Path | None,
    spz_axes: str | None,
    up: str | None,
    cameras_path: Path | None,
    depth_path: Path | None,
    depth_camera_path: Path | None,
    depth_unit: float | None,
    initial_path: Path | None,
    frame: str | None,
    frame_up: str,
    max_tilt: float,
    tolerance: float | None,
    output_path: Path,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Place a scene in a robot's frame, and write the nodes' parameter file.

    Each line of MATCHES is a point's x y z in the scene, and then in the robot's frame in meters.
    With --cameras, it is an image's name, its x y z, and optionally its optical frame's
    qx qy qz qw. Points in one plane, such as a table's corners, need --scene or --up.

    With --depth, the matches may be rough: one depth image refines the position, the orientation
    and the scale.
    """
    import numpy as np

    from sago_ros.geometry.alignment import Criteria, describe_tilt, fit_placement
    from sago_ros.geometry.up import parse_up
    from sago_ros.io import load_scene
    from sago_ros.io.cameras import load_camera
    from sago_ros.io.matches import read_points, read_poses
    from sago_ros.registration.files import read_depth_image, read_placement
    from sago_ros.registration.placement import refine_placement

    if (matches_path is None) == (initial_path is None):
        raise click.UsageError("Pass either MATCHES or --initial.")
    if depth_path and not (scene_path and depth_camera_path):
        raise click.UsageError("--depth requires --scene and --depth-camera.")
    if not depth_path and (initial_path or depth_camera_path or depth_unit is not None):
        raise click.UsageError("--initial, --depth-camera and --depth-unit require --depth.")
    options.check_outputs([output_path], overwrite, scene_path)
    limits = {"--max-tilt": max_tilt, "--tolerance": tolerance, "--depth-unit": depth_unit}
    for name, limit in limits.items():
        if limit is not None and not 0 < limit < np.inf:
            raise SettingsError(f"{name} must be positive and finite, but is {limit}.")

    matches = None
    initial_frame = None
    if initial_path:
        placement, initial_frame = read_placement(initial_path)
    elif matches_path and cameras_path:
        matches = read_poses(matches_path, cameras_path)
    elif matches_path:
        matches = read_points(matches_path)
    depth = read_depth_image(depth_path, depth_unit) if depth_path else None
    depth_camera = load_camera(depth_camera_path) if depth_camera_path else None
    scene_up = None if up is None else parse_up(up, "--up")
    scene = None
    if scene_path and (depth_path or scene_up is None):
        scene = load_scene(scene_path, spz_axes)
    if scene is not None and matches and scene_up is None:
        planes = scene.planes
        scene_up = planes.estimate_up(matches.camera) if matches.camera else planes.up
    criteria = Criteria(
        max_tilt_degrees=max_tilt,
        tolerance=tolerance,
        scene_up=scene_up,
        frame_up=parse_up(frame_up, "--frame-up"),
        is_rough=depth_path is not None,
    )

    values: dict[str, object] = {}
    lines = []
    if matches:
        fit = fit_placement(matches, criteria)
        placement = fit.placement
        values["residual"] = residual = float(np.sqrt(np.mean(fit.distances**2)))
        lines.append(
            f"The residual of {len(matches.labels)} matches is {residual:.3g} m, and "
            f"{fit.distances.max():.3g} m at worst ({matches.labels[fit.distances.argmax()]})."
        )
    if scene is not None and depth is not None and depth_camera:
        depth_fit = refine_placement(scene, depth_camera, depth, placement)
        placement = depth_fit.placement
        values["depth_inlier_fraction"] = depth_fit.inlier_fraction
        values["depth_residual"] = depth_fit.residual
        lines.append(
            f"After the refinement, {depth_fit.inlier_fraction:.0%} of the depth image agrees, "
            f"with a residual of {depth_fit.residual:.3g} m."
        )
    tilt = criteria.measure_tilt(placement)
    if tilt and tilt.degrees > max_tilt:
        raise SettingsError(
            f"{describe_tilt(tilt)}, above --max-tilt {max_tilt:g}: the depth camera's pose or "
            "an up axis is wrong (see --up and --frame-up)."
        )

    if frame is None:
        frame = initial_frame or DEFAULT_FRAME
    values |= _write_placement(output_path, overwrite, placement, frame, criteria)
    values["up"] = tilt and tilt.placed_up.tolist()
    values["tilt"] = tilt and tilt.degrees
    values["file"] = output_path
    lines.insert(0, f"One unit of the scene is {placement.scale:.6g} m.")
    lines += [f"{describe_tilt(tilt)}.", f"Wrote {output_path}."]
    print_report(values, "\n".join(lines), as_json)


def _write_placement(
    path: Path, overwrite: bool, placement: Similarity, frame: str, criteria: Criteria
) -> dict[str, ParameterValue]:
    """Write the parameter file, and return the parameters of `placement`."""
    from scipy.spatial.transform import Rotation

    from sago_ros.utils.files import write_atomically

    parameters: dict[str, ParameterValue] = {
        "position": placement.translation.tolist(),
        "orientation": Rotation.from_matrix(placement.rotation).as_quat().tolist(),
        "scale": placement.scale,
    }
    sections: dict[str, dict[str, ParameterValue]] = {"map_server": {"frame": frame, **parameters}}
    if criteria.frame_up[2] < 1:  # in a placed scene, the nodes default to +z
        sections["segmentation_server"] = {"up": criteria.frame_up.tolist()}
    content = _format_parameter_file(sections)
    with write_atomically(path, overwrite) as file:
        file.write(content.encode())
    return parameters


def _format_parameter_file(sections: dict[str, dict[str, ParameterValue]]) -> str:
    """Return the YAML of parameter values by node. Each value is validated as its node does."""
    from sago_ros.nodes.parameters import PARAMETERS

    lines = []
    for node, values in sections.items():
        lines += [f"/**/{node}:", "  ros__parameters:"]
        for name, value in values.items():
            try:
                PARAMETERS[node][name].parse(value)
            except SettingsError as error:
                raise SettingsError(f"Parameter {name} of {node}: {error}") from error
            lines.append(f"    {name}: {_format_value(value)}")
    return "\n".join(lines) + "\n"


def _format_value(value: ParameterValue) -> str:
    """Numbers keep all their digits, and have no exponent: YAML 1.1 reads 1e-07 as a string."""
    import numpy as np

    if isinstance(value, list):
        return f"[{', '.join(map(_format_value, value))}]"
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=not value.isprintable())
    return np.format_float_positional(value, trim="0")
