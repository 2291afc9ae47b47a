"""Compare CUDA with the CPU on a generated scene: the images, the results and each stage's time.

usage: python benchmarks/gpu_check.py [--devices cuda cpu] [--size small|1M|10M]
"""

import argparse
import sys

import numpy as np
from interfaces import SIZES, TARGETS, generate_scene, get_box_center

from sago_ros import Prompt, SagoError, Segmenter, View, make_renderer

STAGES = ("render", "track", "filter", "plan", "total")


def compare_images(scene, camera, devices):
    first, *others = (make_renderer(scene, device).render([View(camera)])[0] for device in devices)
    for other in others:
        color_error = np.abs(first.colour.astype(int) - other.colour).mean() / 255
        alpha_error = np.abs(first.alpha - other.alpha).mean()
        print(f"The renderers differ by {color_error:.1e} in color and {alpha_error:.1e} in alpha.")


def list_prompts(demo, method):
    """Return pairs of an object's name and a prompt on it."""
    boxes = [(name, demo.make_box_prompt(name)) for name in TARGETS]
    clicks = [(name, Prompt([get_box_center(box)])) for name, box in boxes]
    return boxes + clicks if method == "evidence" else boxes[:2]


def measure_medians(segmenter, demo):
    """Return the median IoU, and the median milliseconds of each stage."""
    ious = []
    durations_ms = []
    for name, prompt in list_prompts(demo, segmenter.settings.method):
        result = segmenter.segment(demo.camera, prompt)
        true_indices = np.flatnonzero(demo.object_names == name)
        intersection = np.count_nonzero(result.mask[true_indices])
        ious.append(intersection / (len(result.indices) + len(true_indices) - intersection))
        durations_ms.append([1e3 * result.seconds[stage] for stage in STAGES])
    return np.median(ious), np.median(durations_ms, axis=0)


def compare_devices(devices, size):
    demo, scene = generate_scene(*SIZES[size])
    print(f"{len(scene):,} Gaussians")
    compare_images(scene, demo.camera, devices)
    print(f"method    device   IoU{''.join(f'{stage:>8}' for stage in STAGES)}  (medians, in ms)")
    for method in ("evidence", "paper"):
        for device in devices:
            segmenter = Segmenter(scene, method=method, device=device)
            iou, durations_ms = measure_medians(segmenter, demo)
            print(f"{method:10}{device:6}{iou:6.3f}{''.join(f'{ms:8.0f}' for ms in durations_ms)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--devices", nargs="+", choices=("cuda", "cpu"), default=["cuda", "cpu"])
    parser.add_argument("--size", choices=SIZES, default="1M")
    arguments = parser.parse_args()
    try:
        compare_devices(arguments.devices, arguments.size)
    except SagoError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
