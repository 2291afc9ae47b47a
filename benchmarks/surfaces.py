"""Click on floors, walls and tables next to objects, and count the outcomes.

usage: python benchmarks/surfaces.py CASES... [--weights DIRECTORY] [--seed N]
"""

from collections import Counter
from functools import reduce
from operator import or_

import numpy as np
from held_out import create_parser, load_segmenter, map_scenes
from training_cases import sample_surface_case

from sago_ros.errors import NotFoundError

MAX_FRACTION = 0.2  # of a labeled object or of the scene, in a result that is the surface alone


def click_surfaces(directory, arguments):
    segmenter, cases = load_segmenter(directory, arguments)
    outcomes = Counter()
    rng = np.random.default_rng(arguments.seed)
    labeled = reduce(or_, (case.truth for case in cases))
    for original in cases[::2]:
        case = sample_surface_case(segmenter.renderer, original, labeled, rng)
        if not case:
            continue
        try:
            result = segmenter.segment(case.camera, case.prompt)
        except NotFoundError:
            outcomes["not found"] += 1
            continue
        fractions = result.mask.mean(), *(result.mask[each.truth].mean() for each in cases)
        is_wrong = max(fractions) > MAX_FRACTION
        outcomes["an object or the room" if is_wrong else "no labeled object"] += 1
        if is_wrong:
            print(f"{case.name}: {case.prompt.points} has confidence {result.confidence:.2f}")
    return outcomes


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--seed", type=int, default=100)
    arguments = parser.parse_args()
    print(dict(sum(map_scenes(click_surfaces, arguments.cases, arguments), Counter())))


if __name__ == "__main__":
    main()
