"""Boxes of all objects in an image, from the detector's responses to a fixed vocabulary."""

from __future__ import annotations

import numpy as np
from scipy.special import expit

from sago_ros.geometry.masks import compute_box_iou
from sago_ros.interfaces import Detection

GENERIC_QUERY = "object"

# Broad categories and common nouns. An object that is not listed responds to similar ones.
OBJECT_QUERIES = (
    *("container", "appliance", "device", "tool", "toy", "food", "decoration", "clothing"),
    *("equipment", "vehicle", "animal", "person", "machine", "instrument", "sculpture"),
    *("chair", "table", "sofa", "bed", "bench", "stool", "lamp", "pillow", "trash can"),
    *("bag", "box", "basket", "bucket", "bottle", "jar", "can", "cup", "bowl", "plate", "tray"),
    *("kettle", "pan", "utensil", "fruit", "vegetable", "faucet", "towel", "mat", "handle"),
    *("potted plant", "vase", "picture frame", "clock", "candle", "book", "stuffed toy", "ball"),
    *("monitor", "laptop", "keyboard", "phone", "speaker", "camera", "shoe", "hat"),
)

# Parts of a building or a landscape, which are not objects.
STRUCTURE_QUERIES = ("wall", "floor", "ceiling", "window", "door", "ground", "sky", "shadow")

QUERIES = (GENERIC_QUERY, *OBJECT_QUERIES, *STRUCTURE_QUERIES)

GENERIC_WEIGHT = 0.35  # of the generic query's logit; the best object query's has the rest
MAX_STRUCTURE_MARGIN = 0.0  # by which a structure's logit may exceed the best object query's
MIN_AREA_FRACTION = 0.003  # of a box, relative to the image
NMS_IOU_THRESHOLD = 0.65  # high, since an object and its parts are told apart by their masks
MAX_PROPOSAL_COUNT = 36


def select_object_boxes(
    logits: np.ndarray, boxes: np.ndarray, image_area: float
) -> list[Detection]:
    """Return the `boxes` [P, 4] that most likely hold an object, best first.

    `logits` [P, Q] are the detector's for `QUERIES`.
    """
    object_logits = logits[:, 1 : -len(STRUCTURE_QUERIES)].max(axis=1)
    structure_logits = logits[:, -len(STRUCTURE_QUERIES) :].max(axis=1)
    scores = expit(GENERIC_WEIGHT * logits[:, 0] + (1 - GENERIC_WEIGHT) * object_logits)
    is_candidate = structure_logits - object_logits < MAX_STRUCTURE_MARGIN
    is_candidate &= (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) > MIN_AREA_FRACTION * image_area
    detections: list[Detection] = []
    for index in sorted(np.flatnonzero(is_candidate), key=lambda index: -scores[index]):
        box = tuple(boxes[index].tolist())
        if all(compute_box_iou(box, other.box) < NMS_IOU_THRESHOLD for other in detections):
            detections.append(Detection(box=box, score=float(scores[index])))
        if len(detections) == MAX_PROPOSAL_COUNT:
            break
    return detections
