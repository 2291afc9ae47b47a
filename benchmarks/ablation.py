"""Score the default method with each of its parts disabled in turn.

usage: python benchmarks/ablation.py CASES... [--weights DIRECTORY] [--stride N] [--only NAME ...]

No model is refitted. A group of the classifier's features is disabled by shuffling it among the
clusters in the last classification. SAM2's predictions are cached, so no time is measured.
"""

from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from unittest.mock import patch

import numpy as np
from cases import MIN_SUCCESS_IOU, make_scorer
from held_out import create_parser, load_segmenter, map_scenes

from sago_ros import SagoError
from sago_ros.mff.evidence import classification, cluster_features
from sago_ros.mff.evidence.config import CONFIG
from sago_ros.mff.evidence.filter import EvidenceFilter
from sago_ros.mff.evidence.models import get_default_models
from sago_ros.planning import next_best_view
from sago_ros.tracking.sam2 import Sam2Tracker

FEATURE_GROUPS = {
    "shape": "_compute_shape_features",
    "neighbor": "_compute_graph_features",
    "silhouette": "_compute_silhouette_features",
    "relative scale": "_compute_relative_scales",
    "color": "compute_color_log_odds",
    "click": "_compute_click_features",
    "height": "_compute_height_features",
}


def patch_config(config, **values):
    return patch.dict(vars(config), values)


def patch_view_count(count):
    return patch_config(next_best_view.CONFIG, min_view_count=count, sufficient_ious=())


VARIANTS = {
    "whole": (),
    "no drones": (patch_view_count(0),),
    "one drone view": (patch_view_count(1),),
    "views regardless of uncertainty": (
        patch.object(next_best_view, "compute_information_gain", lambda *_: 1),
    ),
    "SAM2's own masks": (),
    "no second prompt view": (
        patch.object(EvidenceFilter, "_refine_prompt_view", lambda *_: None),
    ),
    "no higher resolution for a click": (patch_config(CONFIG, click_resolution_factor=1),),
    "no boxes around clicks": (patch_config(CONFIG, click_boxes=()),),
    "no dropping of unclicked objects": (patch_config(CONFIG, min_object_fraction=1),),
    "no removal of occluders": (patch_config(CONFIG, occluder_margin=np.inf),),
}


def shuffle_features(function):
    return lambda *arguments: np.random.default_rng(0).permuted(function(*arguments), axis=-1)


def classify_without_features(last, group):
    """Return the indices that the classification `last` selects without one of FEATURE_GROUPS."""
    name = FEATURE_GROUPS[group]
    with patch.object(cluster_features, name, shuffle_features(getattr(cluster_features, name))):
        result = classification.classify_clusters(
            last.graph, last.evidence, get_default_models(), last.votes
        )
    return last.graph.select_gaussians(result.filled).indices


def iterate_results(segmenter, case, names):
    """Yield each variant's name, and the indices of its result."""
    predict_masks = Sam2Tracker.predict_masks
    finish = EvidenceFilter.finish
    prediction_cache = {}
    classifications = {}  # the last one of each variant

    def predict_masks_cached(tracker, views, images, previous):
        key = (images[0].tobytes(), views[0].prompts)
        if key not in prediction_cache:
            (prediction_cache[key],) = predict_masks(tracker, views, images, previous)
        prediction = prediction_cache[key]
        if name == "SAM2's own masks":  # every candidate is the one that SAM2 prefers
            prediction = replace(prediction, masks=prediction.masks[[0] * len(prediction.masks)])
        return [prediction]

    def finish_and_record(mff):
        classifications[name] = mff.classification
        return finish(mff)

    for name in names:
        with ExitStack() as stack:
            stack.enter_context(patch.object(Sam2Tracker, "predict_masks", predict_masks_cached))
            stack.enter_context(patch.object(EvidenceFilter, "finish", finish_and_record))
            for variant_patch in VARIANTS[name]:
                stack.enter_context(variant_patch)
            try:
                yield name, segmenter.segment(case.camera, case.prompt).indices
            except SagoError:
                yield name, []
        if name == "whole":
            last = classifications.get(name)
            for group in FEATURE_GROUPS:
                yield f"no {group} features", classify_without_features(last, group) if last else []


def score_scene(directory, arguments):
    segmenter, cases = load_segmenter(directory, arguments)
    scores = defaultdict(list)
    for case in cases[:: arguments.stride]:
        compute_score = make_scorer(segmenter.renderer, segmenter.scene, case.truth, case.up)
        for name, indices in iterate_results(segmenter, case, arguments.only):
            mask = np.zeros(len(segmenter.scene), bool)
            mask[indices] = True
            scores[name].append(compute_score(case.drop_ambiguous(mask)))
    return scores


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--stride", type=int, default=1, help="run every Nth case of a scene")
    parser.add_argument("--only", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    arguments = parser.parse_args()
    for root in arguments.cases:
        scenes = map_scenes(score_scene, [root], arguments)
        print(f"{root.name:36}     IoU  failed")
        for name in scenes[0]:
            scores = np.concatenate([scene[name] for scene in scenes])
            failed = f"{(scores < MIN_SUCCESS_IOU).sum()} of {len(scores)}"
            print(f"{name:36}{100 * scores.mean():8.1f}  {failed}", flush=True)


if __name__ == "__main__":
    main()
