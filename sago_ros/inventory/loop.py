"""The inventory's loop. Like the pipeline, it runs on local objects or on clients of the nodes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from weakref import WeakSet

import numpy as np

from sago_ros.errors import NotFoundError
from sago_ros.geometry.camera import Camera
from sago_ros.interfaces import SegmentationRequest
from sago_ros.inventory.components import LimitedPlanner, ProposalTracker
from sago_ros.inventory.config import CONFIG
from sago_ros.inventory.progress import InventoryProgress
from sago_ros.inventory.proposals import ObjectProposer, Proposal
from sago_ros.inventory.request import InventoryRequest
from sago_ros.inventory.view_planning import plan_cameras
from sago_ros.pipeline import PipelineComponents, SegmentationPipeline
from sago_ros.recorder import ProgressCallback, ViewCallback
from sago_ros.result import Result, ViewResult
from sago_ros.utils.indices import isin

PLANNING_COVERAGE = 0.05  # the fraction of the progress that planning the views takes


def iterate_objects(
    components: PipelineComponents,
    request: InventoryRequest,
    on_progress: ProgressCallback | None = None,
    on_view: ViewCallback | None = None,
) -> Iterator[Result]:
    """Yield disjoint results as they are found. `on_progress` may raise to stop the loop."""
    progress = InventoryProgress(request.scene_size, on_progress, on_view)
    yield from _Inventory(components, request, progress).iterate_results()
    progress.coverage = 1.0
    progress.report_stage("done")


class _Inventory:
    def __init__(
        self, components: PipelineComponents, request: InventoryRequest, progress: InventoryProgress
    ) -> None:
        self._components = components
        self._request = request
        self._progress = progress
        self._is_labeled = np.zeros(request.scene_size, bool)
        self._attempted: WeakSet[Proposal] = WeakSet()
        stride = request.scene_size // CONFIG.scene_sample_count + 1
        self._scene_sample = components.renderer.gather(np.arange(0, request.scene_size, stride))
        self._proposer = ObjectProposer(components, self._scene_sample.means, request.region)

    def iterate_results(self) -> Iterator[Result]:
        cameras = self._request.cameras or self._plan_cameras()
        coverages = np.linspace(self._progress.coverage, 1, len(cameras) + 1).tolist()
        for start in range(0, len(cameras), CONFIG.views_per_batch):
            batch = cameras[start : start + CONFIG.views_per_batch]
            yield from self._search_views(batch, final_coverage=coverages[start + len(batch)])

    def _plan_cameras(self) -> list[Camera]:
        def report_probe(fraction: float) -> None:
            self._progress.coverage = PLANNING_COVERAGE * fraction
            self._progress.report_stage("plan")

        request = self._request
        return plan_cameras(
            renderer=self._components.renderer,
            scene_sample=self._scene_sample,
            up=request.planes.up if request.up is None else request.up,
            region=request.region,
            on_probe=report_probe,
        )

    def _search_views(self, cameras: Sequence[Camera], final_coverage: float) -> Iterator[Result]:
        """Segment the best proposals view by view, and then the others of all views by score."""
        deferred: list[Proposal] = []
        midpoint = (self._progress.coverage + final_coverage) / 2
        for camera in self._progress.iterate_until(cameras, midpoint):
            recorder = self._progress.create_recorder()
            for proposal in self._proposer.propose_objects(camera, recorder):
                if proposal.may_be_part or proposal.score < CONFIG.min_immediate_score:
                    deferred.append(proposal)
                else:
                    yield from self._segment_with_enclosed(proposal)
        deferred = sorted(filter(self._is_unlabeled, deferred), key=lambda each: -each.score)
        for proposal in self._progress.iterate_until(deferred, final_coverage):
            yield from self._segment_with_enclosed(proposal)

    def _segment_with_enclosed(self, proposal: Proposal) -> Iterator[Result]:
        """Segment what stands on a table before the table, which would otherwise include it."""
        if proposal in self._attempted or not self._is_unlabeled(proposal):
            return
        self._attempted.add(proposal)
        for enclosed in sorted(proposal.enclosed, key=lambda each: -each.score):
            if enclosed.score >= proposal.score - CONFIG.max_enclosed_deficit:
                yield from self._segment_with_enclosed(enclosed)
        if result := self._segment_proposal(proposal):
            yield result

    def _is_unlabeled(self, proposal: Proposal) -> bool:
        labeled_fraction = proposal.compute_covered_fraction(self._is_labeled[proposal.indices])
        return labeled_fraction <= CONFIG.max_labeled_fraction

    def _segment_proposal(self, proposal: Proposal) -> Result | None:
        """Return the proposal's object without the Gaussians of earlier ones, and label it."""
        try:
            result = self._run_pipeline(proposal)
        except NotFoundError:
            return None
        indices = result.indices[~self._is_labeled[result.indices]]
        covered_fraction = proposal.compute_covered_fraction(isin(proposal.indices, indices))
        min_confidence = CONFIG.min_flat_confidence if proposal.is_flat else CONFIG.min_confidence
        if covered_fraction < CONFIG.min_covered_fraction or result.confidence < min_confidence:
            return None
        centroid = self._components.renderer.gather(indices).compute_centroid()
        if self._request.region and not self._request.region.contains(centroid):
            return None
        self._is_labeled[indices] = True
        self._progress.labeled_count += len(indices)
        return replace(
            result,
            indices=indices,
            centroid=centroid,
            prompted_indices=result.prompted_indices[isin(result.prompted_indices, indices)],
            prompted=_drop_unused_masks(result.prompted),
            drones=tuple(
                replace(drone, views=tuple(map(_drop_unused_masks, drone.views)))
                for drone in result.drones
            ),
        )

    def _run_pipeline(self, proposal: Proposal) -> Result:
        max_view_count = CONFIG.max_drone_views - (proposal.score < CONFIG.min_immediate_score)
        planner = LimitedPlanner(self._components.planner, max_view_count)
        components = replace(self._components, planner=planner)
        if not proposal.is_small:
            components = replace(components, tracker=ProposalTracker(components.tracker, proposal))
        request = SegmentationRequest(
            camera=proposal.camera,
            prompt=proposal.prompt,
            method="evidence",
            resolution=self._request.resolution,
            up=self._request.get_up(proposal.camera),
        )
        return SegmentationPipeline(components, self._progress.create_recorder()).run(request)


def _drop_unused_masks(view: ViewResult) -> ViewResult:
    return replace(view, candidates=view.mask[None].copy(), mask_index=0)
