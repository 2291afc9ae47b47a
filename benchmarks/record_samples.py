"""Run requests on labeled scenes, and record each model's inputs with their targets.

usage: python benchmarks/record_samples.py SAMPLES CASES... [--weights DIRECTORY] [--seed N] ...

Without --weights, the ground truth replaces every model. docs/method.md has the procedure.
"""

import argparse
import pickle
import zlib
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cache, reduce
from operator import or_
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from cases import make_scorer, read_scene_cases
from held_out import get_weights_path, map_scenes
from scipy.spatial import KDTree
from training_cases import sample_case, sample_surface_case

from sago_ros import SagoError, make_renderer
from sago_ros.interfaces import SegmentationRequest
from sago_ros.mff.evidence.filter import EvidenceFilter
from sago_ros.mff.evidence.models import Models, load_models
from sago_ros.pipeline import PipelineComponents, SegmentationPipeline
from sago_ros.planning import make_planner
from sago_ros.recorder import RunRecorder
from sago_ros.settings import Settings
from sago_ros.tracking import make_tracker

CLUSTER_SAMPLE_COUNT = 800  # for each classification
MIN_OBJECT_LEVEL = 64  # of 255; low, so that a translucent object has its whole outline
SURFACE_IOU = 0.4  # the target for a mask of a clicked surface that contains no object


class PromptViewRecordedError(SagoError):
    """Ends a request of which only the prompt views are needed."""


class RecordingFilter(EvidenceFilter):
    """Records each call of a model. Without `models`, each returns its targets."""

    def __init__(self, renderer, models, case, compute_score, rng, is_prompt_only):
        def wrap_model(name, compute_targets):
            def predict(features):
                targets = compute_targets()
                outputs = getattr(models, name).predict(features) if models else targets[:, :1]
                self._record_sample(name, features, targets, outputs)
                return outputs if models else np.nan_to_num(targets).clip(0.01, 0.79)

            return SimpleNamespace(predict=predict)

        recording_models = Models(
            prompt_mask=wrap_model("prompt_mask", self._compute_mask_targets),
            drone_mask=wrap_model("drone_mask", self._compute_mask_targets),
            cluster=wrap_model("cluster", self._compute_cluster_targets),
            confidence=wrap_model("confidence", self._compute_result_target),
        )
        super().__init__(renderer, recording_models)
        self.samples = defaultdict(list)
        self.scores = []
        self._case = case
        self._compute_score = compute_score
        self._rng = rng
        self._is_prompt_only = is_prompt_only
        self._object_mask = case.truth if case.ambiguous is None else case.truth | case.ambiguous
        # What the next model call is about:
        self._view_and_prediction = None
        self._graph = None

    def _refine_prompt_view(self, prediction):
        self._view_and_prediction = self._view, prediction
        return super()._refine_prompt_view(prediction)

    def _initialize_classification(self, prediction):
        self._view_and_prediction = self._view, prediction
        if self._is_prompt_only:
            self._rank_prompt_masks(prediction, self._render_view(self._view))
            raise PromptViewRecordedError
        return super()._initialize_classification(prediction)

    def _score_view(self, request, prediction):
        self._view_and_prediction = request.view, prediction
        return super()._score_view(request, prediction)

    def _classify_clusters(self, graph, *arguments):
        self._graph = graph
        return super()._classify_clusters(graph, *arguments)

    def _compute_mask_targets(self):
        view, prediction = self._view_and_prediction
        marked = replace(view, marked_indices=np.flatnonzero(self._object_mask), background=0.0)
        truth = self._renderer.render([marked])[0].colour[::2, ::2, 0] > MIN_OBJECT_LEVEL
        masks = prediction.masks[:, ::2, ::2]
        is_surface = self._case.style == "surface"
        overlaps = (masks & truth).sum(axis=(1, 2))
        ious = overlaps / ((masks | truth).sum(axis=(1, 2)) + 1)
        if is_surface:
            ious = SURFACE_IOU * (1 - 10 * overlaps / (masks.sum(axis=(1, 2)) + 1)).clip(0)
        return np.column_stack([ious, np.full(len(ious), is_surface)])

    def _compute_cluster_targets(self):
        """Return [C, 1], with NaN for clusters whose Gaussians are all ambiguous."""
        graph = self._graph
        object_counts, ambiguous_counts = (
            np.bincount(graph.cluster_indices, mask[graph.gaussians.indices])
            for mask in (self._case.truth, self._object_mask & ~self._case.truth)
        )
        with np.errstate(invalid="ignore"):
            return (object_counts / (graph.counts - ambiguous_counts))[:, None]

    def _compute_result_target(self):
        mask = np.zeros(len(self._object_mask), bool)
        has_drone_view = len(self.classification.votes) > 1
        mask[self.get_foreground().indices] = True
        score = self._compute_score(self._case.drop_ambiguous(mask)) if has_drone_view else np.nan
        self.scores.append(score)
        return np.array([[score]])

    def _record_sample(self, name, features, targets, outputs):
        weights = np.ones(len(features))
        if name == "cluster":
            # A silhouette depends on area, so clusters are weighted by their relative area.
            graph = self._graph
            labels = np.nan_to_num(targets[:, 0])
            areas = (graph.areas.clip(max=0.3) + 1e-4) ** 0.8 * np.isfinite(targets[:, 0])
            if labels.any():  # background that is close to the object hardly changes a silhouette
                gaps = KDTree(graph.positions[labels > 0]).query(
                    graph.positions, eps=1, distance_upper_bound=0.2
                )[0]
                factors = (0.3 + 10 * (gaps + graph.scales[:, 0])).clip(max=2)
                areas *= labels + (1 - labels) * factors
            areas /= max(areas @ labels, 0.05 * areas.sum(), 1e-9)
            is_near = np.linalg.norm(graph.positions, axis=1) < 1.3
            errors = np.abs(outputs[:, 0] - labels)
            rates = areas * (0.1 + 0.3 * is_near + 0.3 * labels + 3 * errors)
            rates = (rates * CLUSTER_SAMPLE_COUNT / (rates.sum() + 1e-12)).clip(max=1)
            is_sampled = self._rng.random(len(rates)) < rates
            features = features[is_sampled]
            targets = targets[is_sampled]
            weights = areas[is_sampled] / rates[is_sampled]
        self.samples[name].append((features.astype("f2"), targets.astype("f4"), weights))


@cache
def load_tracker():
    return make_tracker(Settings(device="cpu"))


def iterate_cases(renderer, scene, cases, arguments, rng):
    """Yield each case, and whether only its prompt views are recorded."""
    if arguments.original:
        yield from ((case, False) for case in cases)
    labeled = reduce(or_, (case.truth for case in cases))
    for kind in ("goals", "prompts", "surfaces"):
        count = round(getattr(arguments, kind) * len(cases))
        for index in np.resize(rng.permutation(len(cases)), count):
            styles = ["click", "click", "clicks"]
            if kind == "goals":
                styles += ["box", "box", "clicks"]
            style = "box" if cases[index].kind == "part" else rng.choice(styles)
            case = sample_case(renderer, scene, cases[index], style, rng)
            if case and kind == "surfaces":
                case = sample_surface_case(renderer, case, labeled, rng)
            if case:
                yield case, kind != "goals"


def record_scene(directory, arguments):
    scene, cases = read_scene_cases(directory)
    renderer = make_renderer(scene, "cpu")
    tracker = load_tracker()
    runs = []
    rng = np.random.default_rng([arguments.seed, zlib.crc32(directory.name.encode())])
    models = arguments.weights and load_models(get_weights_path(arguments.weights, directory.name))
    scorers = {}
    for case, is_prompt_only in iterate_cases(renderer, scene, cases, arguments, rng):
        if not is_prompt_only and case.name not in scorers:
            scorers[case.name] = make_scorer(renderer, scene, case.truth, case.up)
        mff = RecordingFilter(renderer, models, case, scorers.get(case.name), rng, is_prompt_only)
        components = PipelineComponents(
            renderer=renderer,
            tracker=tracker,
            planner=make_planner("evidence"),
            filter=mff,
            removal_filter=mff,
        )
        prompt = case.prompt.validate_for(case.camera)
        up = case.up
        with suppress(SagoError):
            request = SegmentationRequest(
                case.camera, prompt, "evidence", Settings().resolution, up
            )
            SegmentationPipeline(components, RunRecorder(len(scene))).run(request)
        is_original = any(case is original for original in cases)
        runs.append(
            {
                "name": case.name,
                "kind": case.kind,
                "style": case.style,
                "original": is_original,
                "scores": mff.scores,
                "samples": dict(mff.samples),
            }
        )
    path = arguments.samples / f"{directory.name}.{arguments.seed}.pickle"
    path.write_bytes(pickle.dumps(runs))
    print(f"{path.name}: {len(runs)} requests", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("samples", type=Path)
    parser.add_argument("cases", type=Path, nargs="+")
    parser.add_argument("--weights", type=Path, help="the output of fit_models.py")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--original", action="store_true", help="run the cases themselves too")
    for kind in ("goals", "prompts", "surfaces"):
        parser.add_argument(f"--{kind}", type=float, default=0, help="variations for each case")
    arguments = parser.parse_args()
    arguments.samples.mkdir(parents=True, exist_ok=True)
    map_scenes(record_scene, arguments.cases, arguments)


if __name__ == "__main__":
    main()
