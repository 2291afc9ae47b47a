"""Running a benchmark on each scene, with models that were fitted without that scene."""

import argparse
import os
from multiprocessing import get_context
from pathlib import Path

from cases import list_scene_directories, read_scene_cases

from sago_ros import Segmenter
from sago_ros.mff.evidence import models


def get_weights_path(directory, scene_name):
    """Return the path of the models fitted without `scene_name`, or else on all scenes."""
    held_out = (path for path in directory.glob("*.npz") if scene_name in path.stem.split("+"))
    return next(held_out, directory / "weights.npz")


def create_parser(description):
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("cases", type=Path, nargs="+")
    parser.add_argument("--weights", type=Path, help="the output directory of fit_models.py")
    return parser


def load_segmenter(directory, arguments):
    """Return a segmenter of the scene in `directory`, and the scene's cases."""
    if arguments.weights:
        models.WEIGHTS_PATH = get_weights_path(arguments.weights, directory.name)
    scene, cases = read_scene_cases(directory)
    return Segmenter(scene), cases


def map_scenes(function, root_directories, arguments):
    """Return `function(directory, arguments)` for each scene, from single-threaded processes."""
    os.environ.update(NUMBA_NUM_THREADS="1", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    directories = [
        directory for root in root_directories for directory in list_scene_directories(root)
    ]
    directories.sort(key=lambda directory: -(directory / "cases.json").stat().st_size)
    with get_context("spawn").Pool() as pool:
        return pool.starmap(function, [(directory, arguments) for directory in directories], 1)
