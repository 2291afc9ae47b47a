"""The prompt that identifies an object, in a camera's pixels or as text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from sago_ros.errors import PromptError
from sago_ros.geometry.camera import (
    MAX_IMAGE_SIDE,
    Camera,
    has_same_aspect_ratio,
    sample_box_outline,
)
from sago_ros.geometry.masks import compute_bounding_box
from sago_ros.geometry.warp import warp_image

MAX_POINTS = 64
MAX_SCRIBBLE_POINTS = 100_000
MAX_TEXT_LENGTH = 200
MAX_POINTS_FROM_SCRIBBLES = 8  # more points degrade SAM2's masks

Pixels = Sequence[Sequence[float]]


@dataclass(frozen=True)
class Prompt:
    """Identifies an object by points, a box, scribbles or a mask, in any combination, or by text.

    Coordinates are (x, y) in the pixels of the prompt's camera, with pixel centers at +0.5.

    Args:
        points: [N, 2] pixels on the object, at most 64.
        box: (x0, y0, x1, y1) around the object, with x0 < x1 and y0 < y1. A box that excludes
            visible parts of an object selects only the part inside it.
        negative_points: [N, 2] pixels that are not on the object, at most 64.
        scribbles: At most 64 polylines on the object, each [N, 2].
        negative_scribbles: At most 64 polylines that are not on the object.
        mask: [H, W] array at any resolution with the image's aspect ratio. Values above half of
            its maximum are the object.
        text: A description of at most 200 characters. It excludes all other fields.

    Raises:
        PromptError: If the prompt is empty or malformed, or combines `text` with another field.
    """

    points: Pixels = ()
    box: Sequence[float] | None = None
    negative_points: Pixels = ()
    scribbles: Sequence[Pixels] = ()
    negative_scribbles: Sequence[Pixels] = ()
    mask: np.ndarray | None = field(default=None, compare=False, repr=False)
    text: str = ""

    def __post_init__(self) -> None:
        parsed = {
            "points": _parse_pixels(self.points, "`points`", MAX_POINTS),
            "box": _parse_box(self.box),
            "negative_points": _parse_pixels(self.negative_points, "`negative_points`", MAX_POINTS),
            "scribbles": _parse_scribbles(self.scribbles, "`scribbles`"),
            "negative_scribbles": _parse_scribbles(self.negative_scribbles, "`negative_scribbles`"),
            "mask": _parse_mask(self.mask),
            "text": _parse_text(self.text),
        }
        for name, value in parsed.items():
            object.__setattr__(self, name, value)
        provided = [name for name, value in parsed.items() if value is not None and len(value)]
        if not provided:
            raise PromptError("The prompt is empty: provide a point, a box, a mask or text.")
        if self.text and len(provided) > 1:
            raise PromptError(
                f"`text` cannot be combined with `{provided[0]}`: correct its result afterwards."
            )

    @property
    def is_negative_only(self) -> bool:
        return not (self.points or self.box or self.scribbles or self.text) and self.mask is None

    @property
    def marked_pixels(self) -> np.ndarray:
        """[N, 2]: the pixels of all clicks, and two corners of the box."""
        clicks = np.ravel([*self.points, *self.negative_points])
        return np.reshape([*clicks, *(self.box or ())], (-1, 2))

    def validate_for(self, camera: Camera) -> Prompt:
        """Check the prompt against the image of `camera`, and convert it to SAM2's input types.

        Returns:
            A prompt whose scribbles have become points, whose mask has the image's size and a
            bounding box, and whose box is clipped to the image.

        Raises:
            PromptError: If a point, a scribble or the box is outside the image, or the mask has
                another aspect ratio.
        """
        size = (camera.width, camera.height)
        image_name = f"the {camera.width} x {camera.height} image"
        points = *self.points, *_sample_scribbles(self.scribbles, size)
        negative_points = *self.negative_points, *_sample_scribbles(self.negative_scribbles, size)
        for label, pixels in (("Point", points), ("Negative point", negative_points)):
            for number, (x, y) in enumerate(pixels, 1):
                if not (0 <= x <= camera.width and 0 <= y <= camera.height):
                    raise PromptError(f"{label} {number} of the prompt is outside {image_name}.")
        mask = self.mask
        box = self.box
        if mask is not None:
            height, width = mask.shape
            if not has_same_aspect_ratio((width, height), size):
                raise PromptError(
                    f"`mask` is {width} x {height}, unlike {image_name} in aspect ratio."
                )
            if not box:
                box_scales = np.tile(np.divide(size, (width, height)), 2)
                box = tuple(box_scales * compute_bounding_box(mask))
            mask = np.array(Image.fromarray(mask).resize(size))
        if box:
            low, high = np.clip(np.reshape(box, (2, 2)), 0, size)
            if not (low < high).all():
                raise PromptError(f"`box` {_format_box(box)} is outside {image_name}.")
            box = (*low, *high)
        return Prompt(points, box, negative_points, mask=mask, text=self.text)

    def reproject(self, source: Camera, target: Camera) -> Prompt:
        """Convert a result of `validate_for(source)` to `target`, a camera at the same position.

        Negative points and a mask that are outside the image of `target` are dropped.
        """

        def reproject_pixels(pixels: ArrayLike) -> np.ndarray:
            return target.project_rays(source.compute_rays(np.reshape(pixels, (-1, 2))))

        box = None
        if self.box:
            outline = reproject_pixels(sample_box_outline(self.box))
            box = (*np.fmin.reduce(outline), *np.fmax.reduce(outline))
        mask = None
        if self.mask is not None and (warped := warp_image(self.mask, source, target)).any():
            mask = warped
        negative_points = reproject_pixels(self.negative_points)
        size = (target.width, target.height)
        is_in_image = ((negative_points >= 0) & (negative_points < size)).all(axis=1)
        return replace(
            self,
            points=reproject_pixels(self.points).tolist(),
            box=box,
            negative_points=negative_points[is_in_image].tolist(),
            mask=mask,
        )


def _parse_numbers(values: object, name: str) -> np.ndarray:
    try:
        numbers = np.array(() if values is None else values, float)
    except (TypeError, ValueError, OverflowError) as error:
        raise PromptError(f"{name} must be a rectangular array of numbers.") from error
    if not np.isfinite(numbers).all():
        raise PromptError(f"{name} has a coordinate that is not finite.")
    return numbers


def _parse_pixels(values: object, name: str, max_count: int) -> Pixels:
    pixels = _parse_numbers(values, name)
    if pixels.size and (pixels.ndim != 2 or pixels.shape[1] != 2):
        raise PromptError(f"{name} must be a list of (x, y) pairs, but has shape {pixels.shape}.")
    if len(pixels) > max_count:
        raise PromptError(f"{name} must have at most {max_count:,} points, not {len(pixels):,}.")
    return tuple(map(tuple, pixels.reshape(-1, 2).tolist()))


def _parse_box(values: object) -> tuple[float, ...] | None:
    box = _parse_numbers(values, "`box`")
    if not box.size:
        return None
    if box.shape != (4,):
        raise PromptError(f"`box` must be four numbers (x0, y0, x1, y1), not of shape {box.shape}.")
    if not (box[:2] < box[2:]).all():
        raise PromptError(f"`box` must have x0 < x1 and y0 < y1, but is {_format_box(box)}.")
    return tuple(box.tolist())


def _format_box(box: Iterable[float]) -> str:
    return "(" + ", ".join(f"{value:g}" for value in box) + ")"


def _parse_scribbles(scribbles: object, name: str) -> tuple[Pixels, ...]:
    if not isinstance(scribbles, Sequence | np.ndarray) or len(scribbles) > MAX_POINTS:
        raise PromptError(f"{name} must be a list of at most {MAX_POINTS} polylines.")
    polylines = (
        _parse_pixels(scribble, f"A polyline of {name}", MAX_SCRIBBLE_POINTS)
        for scribble in scribbles
    )
    return tuple(polyline for polyline in polylines if polyline)


def _parse_mask(values: ArrayLike | None) -> np.ndarray | None:
    if values is None:
        return None
    mask = np.asarray(values)
    if mask.ndim != 2 or mask.dtype.kind not in "biuf" or max(mask.shape) > MAX_IMAGE_SIDE:
        raise PromptError(
            f"`mask` must be [height, width] numbers with at most {MAX_IMAGE_SIDE} per side, "
            f"but has shape {mask.shape} and type {mask.dtype}."
        )
    mask = mask > np.nanmax(mask, initial=0) / 2  # the maximum may be 1 or 255
    if not mask.any():
        raise PromptError("The mask is empty.")
    return mask


def _parse_text(text: object) -> str:
    if not isinstance(text, str) or len(text) > MAX_TEXT_LENGTH:
        raise PromptError(f"`text` must be a string of at most {MAX_TEXT_LENGTH} characters.")
    return " ".join(text.encode(errors="replace").decode().split())


def _sample_scribbles(
    scribbles: Sequence[Pixels], size: tuple[int, int]
) -> list[tuple[float, ...]]:
    """Return evenly spaced points, without each scribble's ends, which often miss the object."""
    points: list[tuple[float, ...]] = []
    for polyline in map(np.array, scribbles):
        arc_lengths = np.append(0, np.hypot(*np.diff(polyline, axis=0).T).cumsum())
        count = max(1, min(MAX_POINTS_FROM_SCRIBBLES // len(scribbles), int(arc_lengths[-1] / 4)))
        distances = (np.arange(count) + 0.5) / count * arc_lengths[-1]
        samples = np.column_stack(
            [np.interp(distances, arc_lengths, coordinates) for coordinates in polyline.T]
        )
        is_in_image = ((samples >= 0) & (samples <= size)).all(axis=1)
        if not is_in_image.any():
            raise PromptError(f"A scribble is outside the {size[0]} x {size[1]} image.")
        points += map(tuple, samples[is_in_image].tolist())
    return points
