"""Requests that take several runs of the pipeline: text prompts, and mixed corrections."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from sago_ros.errors import NotFoundError
from sago_ros.geometry.prompt import Prompt
from sago_ros.geometry.shape import measure_size
from sago_ros.interfaces import Detection, GaussianSelection, NamedSelections, SegmentationRequest
from sago_ros.pipeline import SegmentationPipeline
from sago_ros.render.view import View
from sago_ros.result import Result
from sago_ros.text.names import find_matching_names
from sago_ros.text.object_views import build_known_result
from sago_ros.utils.indices import isin, union
from sago_ros.utils.progress import show_progress

DETECTION_SIDE = 768  # of the image that is searched for a text prompt, in pixels
MAX_DUPLICATE_FRACTION = 0.5  # a match with more Gaussians in better matches is dropped


def iterate_results(
    pipeline: SegmentationPipeline,
    request: SegmentationRequest,
    kept_objects: NamedSelections | None = None,
) -> Iterator[Result]:
    """Yield a result for each match of a text prompt, best first. Other prompts have just one.

    The `kept_objects` that the text names come first, and need no model.
    """
    if request.prompt.text:
        yield from _iterate_text_matches(pipeline, request, kept_objects or {})
    elif request.refines:
        yield _run_correction(pipeline, request, request.refines)
    else:
        yield pipeline.run(request)


def _run_correction(
    pipeline: SegmentationPipeline, request: SegmentationRequest, previous: GaussianSelection
) -> Result:
    """Apply the negative clicks, and then the rest of the prompt."""
    if request.prompt.negative_points and not request.is_removal:
        removal = replace(request, prompt=Prompt(negative_points=request.prompt.negative_points))
        request = replace(request, refines=GaussianSelection.from_selection(pipeline.run(removal)))
    result = pipeline.run(request)
    return replace(result, unchanged=np.array_equal(result.indices, previous.indices))


def _iterate_text_matches(
    pipeline: SegmentationPipeline, request: SegmentationRequest, kept_objects: NamedSelections
) -> Iterator[Result]:
    view = View(request.camera.to_pinhole().fitted(DETECTION_SIDE), color_only=True)
    matched_indices = np.empty(0, np.int64)
    for result in _iterate_kept_objects(pipeline, request, view, kept_objects):
        matched_indices = union(matched_indices, result.indices)
        yield result
        pipeline.recorder.reset_timings()

    errors = []
    for detection in show_progress(_detect_text(pipeline, view, request.prompt.text), "Segmenting"):
        prompt = Prompt(box=detection.box).reproject(view.camera, request.camera)
        try:
            result = pipeline.run(replace(request, prompt=prompt.validate_for(request.camera)))
        except NotFoundError as error:
            errors.append(error)
            continue
        if isin(result.indices, matched_indices).mean() < MAX_DUPLICATE_FRACTION:
            matched_indices = union(matched_indices, result.indices)
            yield result.with_text_score(detection.score)
            pipeline.recorder.reset_timings()
    if not len(matched_indices):
        errors.append(NotFoundError(f"Nothing in this view looks like {request.prompt.text!r}."))
        raise errors[0]


def _iterate_kept_objects(
    pipeline: SegmentationPipeline,
    request: SegmentationRequest,
    view: View,
    kept_objects: NamedSelections,
) -> Iterator[Result]:
    """Yield the objects that the text names, if `view` shows them and they fit `max_size`."""
    renderer = pipeline.components.renderer
    for name in find_matching_names(request.prompt.text, kept_objects):
        selection = kept_objects[name]
        points = renderer.gather(selection.indices).sample_means()
        if request.max_size and measure_size(points) > request.max_size:
            continue
        if result := build_known_result(renderer, pipeline.recorder, selection, view):
            if pipeline.live_depth:
                pipeline.live_depth.check_object(
                    renderer=renderer, indices=result.indices, points=points, up=request.up, near=0
                )
            yield replace(result, text_score=1.0, object_name=name)


def _detect_text(pipeline: SegmentationPipeline, view: View, text: str) -> Sequence[Detection]:
    with pipeline.recorder.time_stage("render"):
        (image,) = pipeline.components.renderer.render([view])
    with pipeline.recorder.time_stage("track"):
        return pipeline.components.tracker.detect(image.colour, text)
