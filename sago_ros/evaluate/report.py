"""The table and the error images of an evaluation."""

from __future__ import annotations

from typing import Any

import numpy as np
from PIL import Image

from sago_ros.evaluate.scores import METRICS, resize_mask

MISSED_COLOR = (60, 120, 255)
EXTRA_COLOR = (255, 60, 40)
CORRECT_COLOR = (0, 230, 160)

JsonObject = dict[str, Any]


def format_table(report: JsonObject) -> str:
    def format_line(name: str, *values: float) -> str:
        return f"{name:22}" + "".join(f"{value:10.1f}" for value in values)

    mean_label = "mean" if report["complete"] else "mean of this subset"
    lines = [f"{report['dataset']:22}{'IoU':>10}{'accuracy':>10}{'boundary':>10}"]
    for name, scores in (report["groups"] | {mean_label: report["mean"]}).items():
        lines.append(format_line(name, *(scores[metric] for metric in METRICS)))
    lines.append(format_line("SAGO, as published", report["published"]["sago"]))
    lines.append(format_line("best known", report["published"]["best_known"]))
    return "\n".join(lines)


def draw_errors(color: np.ndarray, predicted: np.ndarray, truth: np.ndarray) -> Image.Image:
    """Tint `color` [H, W, 3] in place by two masks of any resolution, and return it as an image."""
    height, width = color.shape[:2]
    predicted = resize_mask(predicted, width, height)
    truth = resize_mask(truth, width, height)
    for region, tint in (
        (truth & ~predicted, MISSED_COLOR),
        (predicted & ~truth, EXTRA_COLOR),
        (predicted & truth, CORRECT_COLOR),
    ):
        color[region] = color[region] // 2 + np.array(tint, np.uint8) // 2
    return Image.fromarray(color)


def format_caption(record: JsonObject) -> str:
    return (
        f"{record['group']}, {record['name']}: IoU {record['iou']:.1f}. Blue is missed, red extra."
    )
