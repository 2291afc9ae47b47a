"""Cameras from files: our own JSON, and the image lists that trainers work from."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from PIL import ExifTags, Image

from sago_ros.errors import CameraError, summarize_error
from sago_ros.geometry.camera import Camera, has_same_aspect_ratio
from sago_ros.geometry.similarity import Similarity
from sago_ros.io.cameras import colmap, dataparser, json_file, trainers
from sago_ros.io.cameras.listing import Listing, find_image_name
from sago_ros.utils.files import write_atomically

PathLike = str | os.PathLike[str]


def load_camera(
    path: PathLike, image: PathLike | None = None, size: tuple[int, int] | None = None
) -> Camera:
    """Read a camera, or select that of `image` from a list.

    Args:
        path: The JSON file of `save_camera`, a COLMAP model, a 3DGS trainer's cameras.json,
            nerfstudio's transforms.json, or a directory that contains one of the last three.
        image: The name or path of an image, required if the file lists several. If it is an
            existing file and `size` is None, the camera is scaled to that image.
        size: The (width, height) in pixels to scale the camera to.

    Returns:
        The camera in the scene's coordinates. nerfstudio's dataparser_transforms.json is applied
        to a listed camera, if it is present.

    Raises:
        CameraError: If the file is missing or damaged, `image` matches no camera or several, the
            camera model is unsupported, or the image was cropped or rotated.
    """
    path = Path(os.path.expanduser(path))
    if size is None and image and os.path.isfile(image_path := os.path.expanduser(image)):
        size = _read_image_size(image_path)
        image = os.path.abspath(image_path)  # "0001.jpg" may be relative to the directory "right"
    (camera,) = load_cameras(path, [image], size)
    if size and not has_same_aspect_ratio(size, (camera.width, camera.height)):
        raise CameraError(
            f"The image is {size[0]} x {size[1]} and its camera {camera.width} x "
            f"{camera.height}, so it was cropped or rotated, and not only resized."
        )
    return camera.resized(*size) if size else camera


def load_cameras(
    path: Path, images: Sequence[PathLike | None], size: tuple[int, int] | None = None
) -> list[Camera]:
    """Return the camera of each image, unscaled. `size` is for a file that states none."""
    with _translate_errors(path):
        listing, transform = _read_listing(path, size)
        names = [find_image_name(listing, str(image or ""), path) for image in images]
        return [transform.transform_camera(listing[name]()) for name in names]


def list_cameras(path: Path, run_directory: Path | None = None) -> dict[str, Camera]:
    """Return all cameras by image name. A dataparser transform in `run_directory` has priority."""
    with _translate_errors(path):
        listing, transform = _read_listing(path, None, run_directory)
        return {name: transform.transform_camera(build()) for name, build in listing.items()}


def find_camera_file(directory: Path) -> Path | None:
    """Return the file that `load_camera(directory)` reads."""
    files = (directory / name for name in ("cameras.json", "transforms.json"))
    return colmap.find_model(directory) or next(filter(os.path.isfile, files), None)


def save_camera(camera: Camera, path: PathLike, overwrite: bool = False) -> None:
    """Write `camera` atomically as JSON, with the constructor's parameter names as keys.

    Args:
        camera: The camera, which `load_camera` restores exactly.
        path: The output file. Missing directories are created.
        overwrite: Whether to replace an existing file.

    Raises:
        OutputError: If the file exists or cannot be written.
    """
    with write_atomically(path, overwrite) as file:
        file.write(json_file.encode_camera(camera))


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CameraError(
            f"Cannot read the camera file {error.filename or path}: {error.strerror}."
        ) from error
    except KeyError as error:
        raise CameraError(f"The camera file {path} lacks {error}.") from error
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        struct.error,
    ) as error:
        raise CameraError(
            f"The camera file {path} is damaged ({summarize_error(error)})."
        ) from error


def _read_listing(
    path: Path, size: tuple[int, int] | None, run_directory: Path | None = None
) -> tuple[Listing, Similarity]:
    """Return the cameras, and the transform from their coordinates to the scene's."""
    if os.path.isdir(path):
        if not (file := find_camera_file(path)):
            raise CameraError(f"{path} has no COLMAP model, cameras.json or transforms.json.")
        path = file
    values = None
    if path.stem in colmap.FILES and path.suffix in colmap.SUFFIXES:
        listing = colmap.read_model(path.with_stem("images"))
    elif isinstance(values := json_file.read_json(path), list):
        listing = trainers.parse_cameras_json(values, path)
    elif isinstance(values, dict) and "frames" in values:
        listing = trainers.parse_transforms_json(values, path, size)
    else:  # our own format, which is always in the scene's coordinates
        return {"": lambda: json_file.decode_camera(values, path)}, Similarity()

    transform_path = dataparser.find_file(run_directory or path.parent)
    transform_path = transform_path or dataparser.find_file(path.parent)
    if not transform_path:
        return listing, Similarity()
    transform = dataparser.read_transform(transform_path)
    if isinstance(values, dict):
        transform = dataparser.undo_applied_transform(transform, values, path)
    return listing, transform


def _read_image_size(path: str) -> tuple[int, int]:
    try:
        with Image.open(path) as image:
            size = image.size
            is_rotated = image.getexif().get(ExifTags.Base.Orientation, 1) > 1
    except (OSError, Image.DecompressionBombError) as error:
        raise CameraError(f"Cannot read the image {path} ({summarize_error(error)}).") from error
    if is_rotated:
        raise CameraError(
            f"Viewers rotate {path} by its EXIF orientation, but its camera refers to the stored "
            f"pixels: prompt in those, and pass their size, {size[0]} x {size[1]}."
        )
    return size
