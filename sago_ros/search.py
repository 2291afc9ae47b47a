"""Searching a whole scene by text, from cached embeddings of its objects."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sago_ros.errors import NotFoundError, PromptError
from sago_ros.geometry.prompt import Prompt
from sago_ros.interfaces import NamedSelections, Renderer, Selection
from sago_ros.inventory import InventoryRequest, iterate_objects
from sago_ros.pipeline import PipelineComponents
from sago_ros.recorder import ProgressCallback, RunRecorder
from sago_ros.result import Progress, Result
from sago_ros.text.names import find_matching_names
from sago_ros.text.object_views import build_known_result, find_unoccluded_view, render_crops
from sago_ros.text.ranking import rank_objects
from sago_ros.utils.indices import isin, setdiff, union
from sago_ros.utils.progress import show_progress

MAX_OVERLAP_FRACTION = 0.5  # of a result's Gaussians: with more in other objects, it is one of them
INVENTORY_COVERAGE = 0.8  # the fraction of a first query's progress that the inventory takes


@dataclass(frozen=True, eq=False)
class _Candidate:
    selection: Selection  # a `Result` of an inventory, unless it has a `name`
    key: bytes  # a digest of its indices, which no edit of its pose changes
    name: str = ""  # of a kept object

    @classmethod
    def from_selection(cls, selection: Selection, name: str = "") -> _Candidate:
        indices = np.ascontiguousarray(selection.indices, np.int64)
        return cls(selection, hashlib.sha256(indices.data).digest(), name)


class ObjectSearch:
    """Ranks the kept objects and the inventory of one scene. It stays valid across edits."""

    def __init__(self) -> None:
        self._inventory: list[_Candidate] = []
        self._covers_scene = False
        self._embeddings: dict[bytes, np.ndarray] = {}  # [V, D] for the views of each candidate

    def add_results(self, results: Sequence[Result], request: InventoryRequest) -> None:
        """Add all `results` of `request`. They replace the earlier ones that they overlap."""
        added = list(map(_Candidate.from_selection, results))
        self._inventory = added + _exclude_overlapping(self._inventory, added)
        self._covers_scene |= request.cameras is None and request.region is None

    def iterate_matches(
        self,
        text: str,
        components: PipelineComponents,
        request: InventoryRequest,
        kept_objects: NamedSelections,
        on_progress: ProgressCallback | None = None,
    ) -> Iterator[Result]:
        """Yield the objects that match `text`, best first.

        Args:
            text: A description, or the name of a kept object.
            components: What renders, embeds and runs the inventory.
            request: That of the whole scene, which runs unless `add_results` has had its results.
            kept_objects: Those that `text` names are yielded before any model runs.
            on_progress: Called before each stage. It may raise to stop the search.

        Raises:
            PromptError: `text` is empty or too long.
            NotFoundError: Nothing matches.
            ModelError: A model cannot be downloaded or loaded.
        """
        text = _parse_query(text)
        renderer = components.renderer
        names = find_matching_names(text, kept_objects)
        match_count = 0
        for name in names:
            candidate = _Candidate.from_selection(kept_objects[name], name)
            if result := _build_result(renderer, candidate, request.scene_size):
                match_count += 1
                yield replace(result, text_score=1.0)

        progress = _SearchProgress(on_progress)
        progress.report_stage("track")
        text_embedding = components.tracker.embed_text(text)
        if not self._covers_scene:
            self._run_inventory(components, request, progress)
        kept = [_Candidate.from_selection(kept_objects[name], name) for name in kept_objects]
        candidates = kept + _exclude_overlapping(self._inventory, kept)
        self._embed_candidates(components, candidates, request.scene_size, progress)
        candidates = [each for each in candidates if each.key in self._embeddings]
        similarities = [self._embeddings[each.key] @ text_embedding for each in candidates]
        kept_indices = _unite_indices(kept)
        progress.coverage = 1.0
        progress.report_stage("done")

        for index, score in rank_objects(similarities):
            candidate = candidates[index]
            if candidate.name not in names and (
                result := _build_result(renderer, candidate, request.scene_size, kept_indices)
            ):
                match_count += 1
                yield result.with_text_score(score)
        if not match_count:
            raise NotFoundError(f"Nothing in this scene looks like {text!r}.")

    def _run_inventory(
        self, components: PipelineComponents, request: InventoryRequest, progress: _SearchProgress
    ) -> None:
        """Add what the earlier results lack. Those came from the caller's own views."""
        results = iterate_objects(components, request, progress.forward_inventory_progress)
        found = list(map(_Candidate.from_selection, results))
        self._inventory += _exclude_overlapping(found, self._inventory)
        self._covers_scene = True

    def _embed_candidates(
        self,
        components: PipelineComponents,
        candidates: Sequence[_Candidate],
        scene_size: int,
        progress: _SearchProgress,
    ) -> None:
        """Embed the `candidates` that are new, and discard the embeddings of former objects."""
        keys = {each.key for each in (*candidates, *self._inventory)}
        self._embeddings = {key: each for key, each in self._embeddings.items() if key in keys}
        missing = [each for each in candidates if each.key not in self._embeddings]
        coverages = np.linspace(progress.coverage, 1, len(missing), endpoint=False).tolist()
        for index, candidate in enumerate(show_progress(missing, "Embedding")):
            progress.coverage = coverages[index]
            progress.report_stage("track")
            if result := _build_result(components.renderer, candidate, scene_size):
                crops = render_crops(components.renderer, result)
                self._embeddings[candidate.key] = components.tracker.embed_images(crops)


class _SearchProgress:
    """Reports the inventory and the embedding as one call."""

    def __init__(self, on_progress: ProgressCallback | None) -> None:
        self.coverage = 0.0
        self._on_progress = on_progress
        self._inventory_progress = Progress(stage="track", view=0, coverage=0.0, gaussians=0)

    def report_stage(self, stage: str) -> None:
        if self._on_progress:
            progress = replace(self._inventory_progress, stage=stage, coverage=self.coverage)
            self._on_progress(progress)

    def forward_inventory_progress(self, progress: Progress) -> None:
        self._inventory_progress = progress
        self.coverage = INVENTORY_COVERAGE * progress.coverage
        if progress.stage != "done":
            self.report_stage(progress.stage)


def _parse_query(text: str) -> str:
    if isinstance(text, str) and not text.strip():
        raise PromptError("`text` is empty: provide a description or the name of a kept object.")
    return Prompt(text=text).text


def _unite_indices(candidates: Sequence[_Candidate]) -> np.ndarray:
    return union(np.empty(0, np.int64), *(each.selection.indices for each in candidates))


def _exclude_overlapping(
    candidates: Sequence[_Candidate], others: Sequence[_Candidate]
) -> list[_Candidate]:
    """Return the `candidates` whose Gaussians are mostly outside `others`."""
    if not others:
        return list(candidates)
    size = 1 + max(each.selection.indices[-1] for each in (*candidates, *others))
    is_taken = np.zeros(size, bool)
    for other in others:
        is_taken[other.selection.indices] = True
    return [
        each
        for each in candidates
        if is_taken[each.selection.indices].mean() < MAX_OVERLAP_FRACTION
    ]


def _build_result(
    renderer: Renderer,
    candidate: _Candidate,
    scene_size: int,
    kept_indices: np.ndarray | None = None,
) -> Result | None:
    """Return `candidate` as it is in the edited scene, or None if it is removed or invisible."""
    selection = candidate.selection
    if not isinstance(selection, Result):
        view = find_unoccluded_view(renderer, selection)
        result = build_known_result(renderer, RunRecorder(scene_size), selection, view)
        return result and replace(result, object_name=candidate.name)
    indices = (
        selection.indices if kept_indices is None else setdiff(selection.indices, kept_indices)
    )
    gaussians = renderer.gather(indices)
    if len(gaussians) <= MAX_OVERLAP_FRACTION * len(selection.indices):
        return None
    prompted_indices = selection.prompted_indices
    return replace(
        selection,
        indices=gaussians.indices,
        scene_size=scene_size,
        prompted_indices=prompted_indices[isin(prompted_indices, gaussians.indices)],
        centroid=gaussians.compute_centroid(),
        shape=None,
    )
