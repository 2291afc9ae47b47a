"""One progress report for the many runs of the pipeline in an inventory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from sago_ros.recorder import ProgressCallback, RunRecorder, ViewCallback
from sago_ros.result import Progress


class InventoryProgress:
    """The caller updates `coverage` and `labeled_count`. The recorders count the views."""

    def __init__(
        self, scene_size: int, on_progress: ProgressCallback | None, on_view: ViewCallback | None
    ) -> None:
        self.coverage = 0.0
        self.labeled_count = 0
        self._scene_size = scene_size
        self._on_progress = on_progress
        self._on_view = on_view
        self._earlier_view_count = 0
        self._recorder = RunRecorder(scene_size)

    def create_recorder(self) -> RunRecorder:
        """Return the recorder of the next run, which ends that of the previous one."""
        self._earlier_view_count += self._recorder.view_count
        self._recorder = RunRecorder(self._scene_size, self._forward_progress, self._on_view)
        return self._recorder

    def iterate_until[Item](self, items: Sequence[Item], final_coverage: float) -> Iterator[Item]:
        """Yield `items`, and raise `coverage` in equal steps to `final_coverage`."""
        coverages = np.linspace(self.coverage, final_coverage, len(items) + 1).tolist()
        for item, coverage in zip(items, coverages[1:], strict=True):
            yield item
            self.coverage = coverage

    def report_stage(self, stage: str) -> None:
        if self._on_progress:
            self._on_progress(
                Progress(
                    stage=stage,
                    view=self._earlier_view_count + self._recorder.view_count,
                    coverage=self.coverage,
                    gaussians=self.labeled_count,
                )
            )

    def _forward_progress(self, progress: Progress) -> None:
        if progress.stage != "done":
            self.report_stage(progress.stage)
