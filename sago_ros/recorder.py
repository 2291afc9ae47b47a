"""The progress, timings and views of a run of the pipeline."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from sago_ros.interfaces import (
    CANDIDATE_COUNT,
    DRONE_NAMES,
    USER_CAMERA,
    GaussianSelection,
    MaskPrediction,
    ObjectEstimate,
    ViewPlan,
    ViewRequest,
)
from sago_ros.render.view import RenderedImage
from sago_ros.result import DroneResult, Progress, Result, ViewResult

STAGES = ("render", "track", "filter", "plan")

ProgressCallback = Callable[[Progress], None]
ViewCallback = Callable[[int, Sequence[ViewResult]], None]


@contextmanager
def show_progress_bar(
    on_progress: ProgressCallback | None, description: str
) -> Iterator[ProgressCallback]:
    """Yield `on_progress`, or else a callback that shows `Progress.coverage` on a terminal."""
    if on_progress:
        yield on_progress
        return
    with tqdm(
        desc=description, total=1, leave=False, disable=None, delay=1, bar_format="{l_bar}{bar}|"
    ) as bar:

        def update_bar(progress: Progress) -> None:
            bar.update(progress.coverage - bar.n)

        yield update_bar


class RunRecorder:
    """Collects what a `Result` reports.

    Args:
        scene_size: The number of Gaussians in the scene.
        on_progress: Called before each stage. It may raise to stop the run.
        on_view: Called with a drone's index and all its views, whenever it gains one.
    """

    def __init__(
        self,
        scene_size: int,
        on_progress: ProgressCallback | None = None,
        on_view: ViewCallback | None = None,
    ) -> None:
        self.view_count = 0
        self.plan = ViewPlan()
        self._scene_size = scene_size
        self._gaussian_count = scene_size
        self._on_progress = on_progress
        self._on_view = on_view
        self._views: dict[int, list[ViewResult]] = defaultdict(list)
        self._seconds = dict.fromkeys(STAGES, 0.0)
        self._start_time = time.perf_counter()

    def reset_timings(self) -> None:
        self._seconds = dict.fromkeys(STAGES, 0.0)
        self._start_time = time.perf_counter()

    @contextmanager
    def time_stage(self, stage: str) -> Iterator[None]:
        self._report_progress(stage)
        start_time = time.perf_counter()
        yield
        self._seconds[stage] += time.perf_counter() - start_time

    def add_estimate(
        self,
        estimate: ObjectEstimate,
        views: Sequence[ViewRequest],
        images: Sequence[RenderedImage],
        predictions: Sequence[MaskPrediction],
    ) -> None:
        """Record the view that `estimate` has applied. A prompt view discards the earlier ones."""
        self._gaussian_count = estimate.count
        if not (choice := estimate.choice):
            return
        request = views[choice.view_index]
        if request.drone == USER_CAMERA:
            self._views.clear()
            self.plan = ViewPlan()
        view = ViewResult(
            camera=request.view.camera,
            picture=images[choice.view_index].colour,
            candidates=predictions[choice.view_index].masks,
            mask_index=choice.mask_index,
            prompt=request.prompts[choice.mask_index // CANDIDATE_COUNT]
            if request.prompts
            else None,
            estimate_points=estimate.points,
        )
        self._views[request.drone].append(view)
        if self._on_view:
            self._on_view(request.drone, self._views[request.drone])

    def build_result(self, selection: GaussianSelection, centroid: np.ndarray) -> Result:
        self._gaussian_count = len(selection.indices)
        if not any(self.plan.stop_reasons):  # the planner needed no further view
            self.plan = replace(self.plan, coverage=1.0)
        self._report_progress("done")
        drones = tuple(
            DroneResult(
                name, views=tuple(self._views[index]), stopped=self.plan.stop_reasons[index]
            )
            for index, name in enumerate(DRONE_NAMES)
        )
        self.plan = ViewPlan()
        return Result(
            indices=selection.indices,
            scene_size=self._scene_size,
            prompted_indices=selection.prompted_indices,
            centroid=centroid,
            confidence=selection.confidence,
            up=selection.up,
            prompted=self._views[USER_CAMERA][0],
            drones=drones,
            seconds={**self._seconds, "total": time.perf_counter() - self._start_time},
            additions=selection.additions,
        )

    def _report_progress(self, stage: str) -> None:
        if self._on_progress:
            self._on_progress(
                Progress(
                    stage=stage,
                    view=self.view_count,
                    coverage=self.plan.coverage,
                    gaussians=self._gaussian_count,
                )
            )
