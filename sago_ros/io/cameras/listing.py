"""The cameras of a file by image name, and the lookup of an image among them."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath

from sago_ros.errors import CameraError
from sago_ros.geometry.camera import Camera

# Cameras are built on demand, so that an unsupported one blocks only its own image.
Listing = dict[str, Callable[[], Camera]]

# The top directory of a capture's images, or of downscaled copies such as images_4.
IMAGE_ROOT = re.compile(r"images(_\d+)?|input")


def build_unique_dict[K, V](pairs: Iterable[tuple[K, V]], key_name: str, path: Path) -> dict[K, V]:
    """Like `dict(pairs)`, but refuse a repeated key of the file `path`."""
    values: dict[K, V] = {}
    for key, value in pairs:
        if key in values:
            raise CameraError(f"{path} has the {key_name} {key!r} twice, which is ambiguous.")
        values[key] = value
    return values


def find_image_name(listing: Listing, image: str | None, path: Path) -> str:
    """Return the one key of `listing` that refers to `image`, a name or a path."""
    if not listing:
        raise CameraError(f"{path} has no cameras.")
    if image in listing:
        return image
    if list(listing) == [""] or (len(listing) == 1 and not image):
        return next(iter(listing))
    if not image:
        examples = ", ".join(list(listing)[:3])
        raise CameraError(f"{path} has {len(listing)} cameras: name an image, as in {examples}.")

    requested = _parse_path(image)
    listed = {name: _parse_path(name) for name in listing}
    candidates = [name for name in listing if _is_same_file_name(listed[name], requested)]
    if not candidates:
        (nearest,) = difflib.get_close_matches(requested.name, listing, 1, 0)
        raise CameraError(f"{path} has no image {requested.name}; the nearest is {nearest}.")
    is_flat = not any(map(_get_subdirectories, listed.values()))
    ranks = {
        name: _rank_match(listed[name], requested)
        for name in candidates
        if _is_same_directory(listed[name], requested, is_flat)
    }
    if not ranks:
        raise CameraError(
            f"{path} has no image {image}: {candidates[0]} is in another directory. "
            "If that is the same image, pass that name and the image's size."
        )
    best_rank = max(ranks.values())
    best, *ties = (name for name, rank in ranks.items() if rank == best_rank)
    if ties:
        raise CameraError(f"{image} can mean {best} or {ties[0]} in {path}: pass the full name.")
    return best


def _parse_path(name: str) -> PurePosixPath:
    return PurePosixPath(name.strip().replace("\\", "/"))


def _get_subdirectories(path: PurePosixPath) -> list[str]:
    """Return the directories below the last image root, if there is one, innermost first."""
    directories = []
    for directory in reversed(path.parent.parts):
        if IMAGE_ROOT.fullmatch(directory.lower()):
            break
        directories.append(directory.lower())
    return directories


def _is_same_file_name(listed: PurePosixPath, requested: PurePosixPath) -> bool:
    """Ignore case and image suffix: trainers drop the suffix, and resizing can change it."""
    listed_stem, requested_stem = (
        re.sub(r"\.(jpe?g|png|tiff?|bmp|webp|exr|hei[cf]|avif|jxl|dng|p[gp]m)$", "", p.name.lower())
        for p in (listed, requested)
    )
    return listed_stem == requested_stem


def _is_same_directory(listed: PurePosixPath, requested: PurePosixPath, is_flat: bool) -> bool:
    """`is_flat` states that no image of the file is in a subdirectory."""
    expected = _get_subdirectories(listed)
    actual = _get_subdirectories(requested)
    has_root = len(actual) < len(requested.parent.parts)
    if actual and not expected:
        return is_flat and not has_root
    if has_root and len(actual) < len(expected):
        return False
    return all(a == b for a, b in zip(actual, expected, strict=False))


def _rank_match(listed: PurePosixPath, requested: PurePosixPath) -> tuple[int, bool]:
    pairs = zip(listed.parts[-2::-1], requested.parts[-2::-1], strict=False)
    return sum(a == b for a, b in pairs), listed.name == requested.name
