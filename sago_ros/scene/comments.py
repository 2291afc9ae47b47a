"""The PLY header comments that state how a scene is rendered and oriented.

Each comment is a whole header line, including its `comment` keyword.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

ANTIALIASED_COMMENT = b"comment SplatRenderMode: mip"  # of Brush and splat-transform

# The same comment, and the two forms that are attributed to Postshot.
_RENDER_MODE = re.compile(
    rb"comment\s+(?:SplatRenderMode\s*:|postshot\.anti_aliasing\s*=|antialiased\s)\s*(\w+)\s*",
    re.IGNORECASE,
)
_VERTICAL_AXIS = re.compile(rb"(comment\s+vertical axis\s*:)(.*)", re.IGNORECASE)
# The up direction that each letter stands for. The two writers differ in capitalization too.
_NERFSTUDIO_AXES = {b"x": (1, 0, 0), b"y": (0, 1, 0), b"z": (0, 0, 1)}  # "Vertical Axis"
_BRUSH_AXES = {b"x": (1, 0, 0), b"y": (0, -1, 0), b"z": (0, 0, -1)}  # "Vertical axis"
_MIN_AXIS_COSINE = np.cos(np.radians(5))


def is_antialiased(comments: Sequence[bytes]) -> bool:
    """Return whether the last render mode in `comments` is the antialiased one."""
    modes = [match[1].lower() for line in comments if (match := _RENDER_MODE.fullmatch(line))]
    return bool(modes) and modes[-1] in (b"mip", b"1")


def rotate_comments(comments: Sequence[bytes], rotation: np.ndarray) -> tuple[bytes, ...]:
    """Return `comments` for a scene that is rotated by `rotation` [3, 3]."""
    return tuple(rotated for line in comments if (rotated := _rotate_comment(line, rotation)))


def _rotate_comment(line: bytes, rotation: np.ndarray) -> bytes | None:
    """Return None for a vertical axis that does not parse, or a letter that fits no axis."""
    if not (match := _VERTICAL_AXIS.fullmatch(line)):
        return line
    prefix = match[1]
    value = match[2].strip().lower()
    axes = _NERFSTUDIO_AXES if b"Axis" in prefix else _BRUSH_AXES
    try:
        up = rotation @ np.array(axes.get(value) or value.replace(b",", b" ").split(), float)
    except ValueError:
        return None
    if value in axes:
        if abs(up).max() < _MIN_AXIS_COSINE:
            return None
        for letter, axis in axes.items():
            if up @ axis >= _MIN_AXIS_COSINE:
                return prefix + b" " + letter
    return prefix + b" %g %g %g" % tuple(up.round(6) + 0.0)  # adding 0.0 removes a negative zero
