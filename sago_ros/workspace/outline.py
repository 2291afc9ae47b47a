"""Conversions between a binary image and a polygon. Cell (i, j) spans i to i + 1 and j to j + 1."""

from __future__ import annotations

import numpy as np
from PIL import Image, ImageDraw

MAX_DEVIATION = 1.0  # in cells, of a simplified outline from the border of the cells
# For each heading along a cell edge: the step, and the cell that is ahead on the left.
_STEPS = ((1, 0), (0, 1), (-1, 0), (0, -1))
_LEFT_CELLS = ((0, 0), (-1, 0), (-1, -1), (0, -1))


def trace_outline(mask: np.ndarray) -> np.ndarray:
    """Return the counterclockwise outer border [V, 2] of the 4-connected component `mask`."""
    padded = np.pad(mask, 1)
    start = tuple(np.argwhere(padded)[0].tolist())
    x, y = start
    heading = 0
    vertices: list[tuple[int, int]] = []
    while not vertices or (x, y) != start:
        vertices.append((x, y))
        x += _STEPS[heading][0]
        y += _STEPS[heading][1]
        left_x, left_y = _LEFT_CELLS[heading]
        right_x, right_y = _LEFT_CELLS[heading - 1]
        if not padded[x + left_x, y + left_y]:
            heading = (heading + 1) % 4
        elif padded[x + right_x, y + right_y]:
            heading = (heading - 1) % 4
    return _simplify_path(np.array([*vertices, start], float) - 1)


def rasterize_polygon(polygon: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the mask [shape] of the cells that `polygon` [V, 2] covers or touches."""
    image = Image.new("1", (shape[1], shape[0]))
    vertices = np.floor(polygon[:, ::-1]).clip(-(2**20), 2**20)
    ImageDraw.Draw(image).polygon(vertices.ravel().tolist(), fill=1, outline=1)
    return np.array(image)


def _simplify_path(path: np.ndarray) -> np.ndarray:
    """Apply the Douglas-Peucker algorithm to `path` [N, 2], and omit its last point."""
    offsets = path - path[0]
    chord = offsets[-1]
    fractions = (offsets @ chord / max(chord @ chord, 1e-12)).clip(0, 1)
    distances = np.linalg.norm(offsets - np.outer(fractions, chord), axis=1)
    farthest = int(distances.argmax())
    if distances[farthest] <= MAX_DEVIATION:
        return path[:1]
    return np.vstack([_simplify_path(path[: farthest + 1]), _simplify_path(path[farthest:])])
