"""Time each case through the action across five processes, and through the library, in turn.

usage: python benchmarks/action.py CASES [--scenes GLOB]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from cases import list_scene_directories, read_scene_cases
from interfaces import create_harness

from sago_ros import Segmenter
from sago_ros.nodes.demo_client import make_goal

PAUSE_S = 0.1  # so that neither is timed while the other cleans up


def time_segmentation(function, *arguments):
    time.sleep(PAUSE_S)
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result.indices


def compare_scene(directory):
    """Yield for each case: the action's seconds, the library's, and the IoU of their indices."""
    scene, cases = read_scene_cases(directory)
    segmenter = Segmenter(scene)
    with tempfile.TemporaryDirectory() as home, create_harness(Path(home)) as harness:
        harness.start_nodes(scene.file.absolute())
        for case in cases:
            remote, remote_indices = time_segmentation(
                harness.send_goal_and_wait, make_goal(case.camera, case.prompt)
            )
            local, local_indices = time_segmentation(segmenter.segment, case.camera, case.prompt)
            yield (
                remote,
                local,
                len(np.intersect1d(remote_indices, local_indices))
                / len(np.union1d(remote_indices, local_indices)),
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", type=Path)
    parser.add_argument("--scenes", default="*")
    arguments = parser.parse_args()
    directories = [
        directory
        for directory in list_scene_directories(arguments.cases)
        if directory.match(arguments.scenes)
    ]
    remote, local, ious = np.transpose([row for each in directories for row in compare_scene(each)])
    action = np.median(remote)
    library = np.median(local)
    print(f"Medians: action {action:.3f} s, library {library:.3f} s: {action / library - 1:+.1%}.")
    print(f"The action adds {np.median(remote - local):.3f} s to the median case.")
    print(f"IoU of the two results: median {np.median(ious):.3f}, minimum {ious.min():.3f}.")
