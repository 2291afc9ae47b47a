"""Checking that a prompt is not on empty space."""

from __future__ import annotations

import numpy as np

from sago_ros.errors import NotFoundError
from sago_ros.geometry.prompt import Prompt
from sago_ros.render.view import RenderedImage

MIN_DRAWN_ALPHA = 0.3  # a pixel with a lower alpha is empty
NOT_FOUND_MESSAGE = "SAM2 finds no object at the prompt: try a box around it, or a closer view."


def check_not_empty(image: RenderedImage, prompt: Prompt) -> None:
    """Raise `NotFoundError` if a point or the box of `prompt` is on empty pixels of `image`."""
    is_drawn = image.alpha > MIN_DRAWN_ALPHA
    for number, (x, y) in enumerate(np.array(prompt.points, int), 1):
        if not is_drawn[max(0, y - 1) : y + 2, max(0, x - 1) : x + 2].any():
            raise NotFoundError(f"Point {number} of the prompt is on empty space in this view.")
    if prompt.box:
        x0, y0, x1, y1 = np.array(prompt.box, int).clip(0)
        if not is_drawn[y0 : y1 + 1, x0 : x1 + 1].any():
            raise NotFoundError("The box contains only empty space in this view.")
