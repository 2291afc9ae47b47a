"""Status messages, in the terms of the page's controls."""

from __future__ import annotations

import re

import numpy as np
from scipy.spatial.transform import Rotation

from sago_ros import errors
from sago_ros.result import MIN_RELIABLE_CONFIDENCE
from sago_ros.utils.indices import isin
from sago_ros.viewer.backend import SceneSnapshot, ViewerResult

READY = "Click an object, Ctrl-drag a box around it, or type words. Drag to look around."
CORRECTION_HINT = "Shift-click adds, and Alt-click takes away."
SEARCH_HINT = "Search looks in the whole scene."
STAGE_LABELS = {
    "render": "Rendering",
    "track": "Segmenting",
    "filter": "Selecting Gaussians",
    "plan": "Choosing views",
    "done": "Finishing",
}
ERROR_MESSAGES: dict[type[Exception], str] = {
    errors.CancelledError: "Stopped.",
    errors.BusyError: "Another client is using the nodes: try again in a moment.",
    errors.SceneChangedError: "Another client has just changed the scene or the object: try again.",
}
PAGE_TERMS = {  # for those of the library's errors about prompts
    "The prompt is on": "That is",
    "at the prompt": "there",
    "The negative click": "Taking that away",
    "`text`": "The text",
    "prompt": "click or box",
    "result": "selection",
}
TERM_OR_QUOTED_TEXT = re.compile(rf"""(?<!\w)['"].*['"]|(?<!\w)(?:{"|".join(PAGE_TERMS)})(?!\w)""")


def describe_error(error: Exception) -> str:
    if not isinstance(error, errors.SagoError):
        return f"That failed: {errors.summarize_error(error)}."
    if isinstance(error, errors.NotFoundError | errors.PromptError):
        return TERM_OR_QUOTED_TEXT.sub(lambda term: PAGE_TERMS.get(term[0], term[0]), str(error))
    return ERROR_MESSAGES.get(type(error), str(error))


def describe_selection(result: ViewerResult, snapshot: SceneSnapshot) -> str:
    count = len(result.gaussians.indices)
    confidence = result.gaussians.confidence
    if result.object_name:
        return f"Selected {count:,} Gaussians: {result.object_name}. Corrections change the object."
    duration = f" in {result.seconds:.2f} s" if result.seconds else ""
    advice = (
        CORRECTION_HINT if confidence >= MIN_RELIABLE_CONFIDENCE else "Check it from other sides."
    )
    if overlaps := describe_overlaps(result, snapshot):
        advice = f"It includes {overlaps}."
    match = "" if result.text_score is None else f", text score {result.text_score:.2f}"
    return f"Selected {count:,} Gaussians{duration}, confidence {confidence:.2f}{match}. {advice}"


def describe_pose(pose: np.ndarray) -> str:
    """Return the position of `pose` [4, 4], and its rotation as a unit quaternion."""
    position = " ".join(f"{value:z.3f}" for value in pose[:3, 3])
    xyzw = Rotation.from_matrix(pose[:3, :3]).as_quat(canonical=True)
    return f"xyz {position}\nxyzw {' '.join(f'{value:z.3f}' for value in xyzw)}"


def describe_overlaps(result: ViewerResult, snapshot: SceneSnapshot) -> str:
    """Return the percentage of each other object that `result` includes, if at least 1."""
    fractions = {
        name: isin(other.indices, result.gaussians.indices).mean()
        for name, other in snapshot.objects.items()
        if name != result.object_name
    }
    return ", ".join(f"{value:.0%} of {name}" for name, value in fractions.items() if value >= 0.01)
