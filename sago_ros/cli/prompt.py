"""The options that describe a prompt."""

from __future__ import annotations

import functools
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sago_ros.cli.options import PATH, CommandFunction
from sago_ros.errors import PromptError, summarize_error

if TYPE_CHECKING:
    import numpy as np

    from sago_ros import Prompt

pixel_option = functools.partial(click.option, type=float, nargs=2, multiple=True, metavar="X Y")
line_option = functools.partial(click.option, multiple=True, metavar="'X Y X Y ...'")


@dataclass(frozen=True)
class PromptArguments:
    """The values of `prompt_options`."""

    points: tuple[tuple[float, float], ...]
    negative_points: tuple[tuple[float, float], ...]
    box: tuple[float, float, float, float] | None
    scribbles: tuple[str, ...]
    negative_scribbles: tuple[str, ...]
    mask_path: Path | None
    text: str

    @property
    def has_pixels(self) -> bool:
        return any(value for name, value in vars(self).items() if name != "text")

    def build_prompt(self) -> Prompt:
        from sago_ros import Prompt

        return Prompt(
            mask=_read_mask(self.mask_path) if self.mask_path else None,
            points=self.points,
            negative_points=self.negative_points,
            box=self.box,
            scribbles=[_parse_scribble(text) for text in self.scribbles],
            negative_scribbles=[_parse_scribble(text) for text in self.negative_scribbles],
            text=self.text,
        )


def prompt_options(command: CommandFunction) -> CommandFunction:
    """Add the options of a prompt, whose values `command` receives as `prompt_arguments`."""

    @pixel_option("--point", "points", help="A pixel on the object.")
    @pixel_option("--negative", "negative_points", help="A pixel that is not on it.")
    @click.option("--box", type=float, nargs=4, metavar="X0 Y0 X1 Y1", help="Its bounding box.")
    @line_option("--scribble", "scribbles", help="A line on the object.")
    @line_option("--negative-scribble", "negative_scribbles", help="A line that is not on it.")
    @click.option("--mask", "mask_path", type=PATH, help="An image that is bright on the object.")
    @click.option("--text", default="", help="A text prompt, such as 'the red mug'.")
    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        values = {field.name: arguments.pop(field.name) for field in fields(PromptArguments)}
        command(prompt_arguments=PromptArguments(**values), **arguments)

    return run_command


def _parse_scribble(text: str) -> list[list[float]]:
    import numpy as np

    try:
        return np.array(text.replace(",", " ").split(), float).reshape(-1, 2).tolist()
    except ValueError as error:
        raise PromptError(
            f"A scribble must be pairs of numbers, such as '10 20 30 25', but is {text!r:.60}."
        ) from error


def _read_mask(path: Path) -> np.ndarray:
    """Return [H, W]: the alpha channel if it varies, and otherwise the brightest channel."""
    import numpy as np
    from PIL import Image

    try:
        with Image.open(path) as image:
            is_gray = image.mode != "P" and len(image.getbands()) == 1
            channels = np.atleast_3d(np.asarray(image if is_gray else image.convert("RGBA")))
    except (OSError, Image.DecompressionBombError) as error:
        raise PromptError(f"Cannot read the mask {path} ({summarize_error(error)}).") from error
    has_varying_alpha = channels.shape[2] == 4 and np.ptp(channels[..., 3]) > 0
    return channels[..., 3] if has_varying_alpha else channels[..., :3].max(axis=2)
