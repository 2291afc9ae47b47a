"""Export of an object or a whole scene as a mesh or as a simulator model."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sago_ros.assets.body import Body, check_assets_extra, check_number
from sago_ros.assets.world import (
    STATIC_NAME,
    Environment,
    LinkOptions,
    World,
    build_link,
    build_world,
)
from sago_ros.errors import OutputError, SettingsError
from sago_ros.utils.files import check_writable, write_atomically

__all__ = ["DEFAULT_DENSITY", "MODEL_SUFFIXES", "Environment", "build_model_files", "write_model"]

MESH_SUFFIXES = (".obj", ".stl", ".glb")
MODEL_SUFFIXES = (*MESH_SUFFIXES, ".xml", ".urdf", ".sdf")
DEFAULT_DENSITY = 500.0  # in kg / m^3, that of wood; most household objects are partly hollow
DENSITY_RANGE = 1e-2, 1e5
SCALE_RANGE = 1e-12, 1e12
SIZE_RANGE_M = 1e-3, 1e5  # of an object's longest side
MAX_PADDING_M = 10
RESERVED_NAME = "world"  # in every format


def build_model_files(
    file_name: str,
    source: Body | Environment,
    scale: float = 1.0,
    density: float = DEFAULT_DENSITY,
    padding: float = 0.0,
) -> dict[str, bytes]:
    """Encode a model in memory.

    Args:
        file_name: The model file's name, whose suffix selects the format.
        source: One object, or a scene with its objects.
        scale: Meters for each scene unit. An `Environment.placement` overrides it.
        density: In kg / m^3.
        padding: Of the collision geometry, in meters.

    Returns:
        Each file's content by its relative POSIX path, starting with `file_name`.

    Raises:
        OutputError: The suffix is not one of `MODEL_SUFFIXES`, or there is nothing to export.
        SettingsError: A number is out of range, or the `assets` extra is missing.
        ObjectError: An object is too transparent to have a surface.
    """
    suffix = _parse_suffix(Path(file_name))
    _check_options(source, scale, density, padding)
    check_assets_extra()
    from sago_ros.assets import mesh_files, xml_files

    options = LinkOptions(density, padding, has_collision=suffix not in MESH_SUFFIXES)
    if isinstance(source, Body):
        world = World([build_link(source, scale, options)])
    else:
        world = build_world(source, scale, options)
    if not (world.links or world.boxes):
        raise OutputError(f"Cannot write {file_name}: the scene has no surface to export.")
    world = _rename_links(world, suffix)
    if suffix in MESH_SUFFIXES:
        return {file_name: mesh_files.encode_world(world, suffix[1:])}

    file_stem = mesh_files.make_safe_stem(Path(file_name).stem)
    directory = f"{file_stem}_{suffix[1:]}_meshes"
    stems = _make_unique_names(mesh_files.make_safe_stem(link.name).lower() for link in world.links)
    link_files = [
        mesh_files.encode_link(link, directory, stem)
        for link, stem in zip(world.links, stems, strict=True)
    ]
    encode = {
        ".xml": xml_files.encode_mjcf,
        ".urdf": xml_files.encode_urdf,
        ".sdf": xml_files.encode_sdf,
    }[suffix]
    model_name = world.links[0].name if isinstance(source, Body) else f"{STATIC_NAME}_{file_stem}"
    files = {file_name: encode(model_name, world, link_files)}
    for each in link_files:
        files |= each.contents
    return files


def write_model(
    path: Path,
    source: Body | Environment,
    scale: float = 1.0,
    density: float = DEFAULT_DENSITY,
    padding: float = 0.0,
    overwrite: bool = False,
) -> list[Path]:
    """Write the files of `build_model_files`, and return their paths, starting with `path`.

    `path` is written last, so it never refers to a missing file. A failure removes the new files.

    Raises:
        OutputError: A file exists and `overwrite` is false, or it cannot be written.
        SagoError: As in `build_model_files`.
    """
    _parse_suffix(path)
    check_writable(path, overwrite)
    files = build_model_files(path.name, source, scale, density, padding)
    contents = {path.parent / name: content for name, content in files.items()}
    for target in contents:
        check_writable(target, overwrite)
    created_paths = []
    try:
        for target, content in reversed(contents.items()):
            is_new = not target.exists()
            with write_atomically(target, overwrite) as file:
                file.write(content)
            if is_new:
                created_paths.append(target)
    except BaseException:
        for target in created_paths:
            with suppress(OSError):
                target.unlink()
        raise
    return list(contents)


def _parse_suffix(path: Path) -> str:
    if path.suffix.lower() not in MODEL_SUFFIXES:
        raise OutputError(f"Cannot write {path}: the suffix must be {', '.join(MODEL_SUFFIXES)}.")
    return path.suffix.lower()


def _check_options(
    source: Body | Environment, scale: float, density: float, padding: float
) -> None:
    check_number(scale, "scale", *SCALE_RANGE)
    check_number(density, "density", *DENSITY_RANGE)
    check_number(padding, "padding", 0, MAX_PADDING_M)
    if isinstance(source, Environment) and source.placement:
        scale = source.placement.scale
    for body in [source] if isinstance(source, Body) else source.bodies:
        size = scale * body.shape.box_size.max()
        if not SIZE_RANGE_M[0] <= size <= SIZE_RANGE_M[1]:
            raise SettingsError(
                f"With a `scale` of {scale:g} m for each scene unit, {body.name!r} is {size:.3g} m "
                f"long, but must be from {SIZE_RANGE_M[0]:g} to {SIZE_RANGE_M[1]:g} m."
            )


def _rename_links(world: World, suffix: str) -> World:
    """Change only the names that the format `suffix` reserves or cannot hold."""
    names = [re.sub("[\ufffe\uffff]", "\ufffd", link.name) for link in world.links]
    if suffix == ".sdf":  # "::" is its scope operator, and it reserves names such as __model__
        names = [re.sub("(?<=:):", "_", name) for name in names]
        names = [re.sub("^(__.*__)$", r"\1.", name) for name in names]
    reserved = [RESERVED_NAME] if world.boxes is None else [RESERVED_NAME, STATIC_NAME]
    names = _make_unique_names([*reserved, *names])[len(reserved) :]
    links = [replace(link, name=name) for link, name in zip(world.links, names, strict=True)]
    return replace(world, links=links)


def _make_unique_names(names: Iterable[str]) -> list[str]:
    """Append "_2", "_3" and so on to each name that an earlier one has taken."""
    unique_names: list[str] = []
    for name in names:
        candidates = (f"{name}_{number}" for number in range(2, len(unique_names) + 3))
        unique_names.append(next(each for each in (name, *candidates) if each not in unique_names))
    return unique_names
