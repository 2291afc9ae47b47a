"""The library's entry point, which runs the pipeline on local components."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sago_ros.dispatch import iterate_results
from sago_ros.errors import SettingsError, summarize_error
from sago_ros.geometry.box import Box, parse_box
from sago_ros.geometry.camera import Camera
from sago_ros.geometry.prompt import Prompt
from sago_ros.geometry.up import parse_up
from sago_ros.interfaces import GaussianSelection, SegmentationRequest, Selection
from sago_ros.inventory import InventoryRequest, iterate_objects
from sago_ros.mff import warm_up
from sago_ros.mff.live_depth import LiveDepth
from sago_ros.objects import Objects
from sago_ros.objects.measure import measure_shape
from sago_ros.pipeline import PipelineComponents, SegmentationPipeline
from sago_ros.planning.point_view import find_view_of_point
from sago_ros.recorder import ProgressCallback, RunRecorder, show_progress_bar
from sago_ros.registration import ObjectStatuses, locate_objects
from sago_ros.render import LocalRenderer
from sago_ros.result import Result
from sago_ros.scene import Scene
from sago_ros.search import ObjectSearch
from sago_ros.self_check import check_pipeline
from sago_ros.settings import Settings
from sago_ros.tracking import make_tracker
from sago_ros.utils.device import report_cuda_failure


class Segmenter:
    """Segments objects in a scene, with the edits that `objects` holds at the time of each call.

    The constructor loads and warms up the renderer and SAM2. Each call is independent of earlier
    ones. Threads may share an instance, which runs one call at a time.

    Args:
        scene: A scene, or the `Objects` of one.
        up: The scene's up axis: a name such as "z" or "-y", or a vector [3]. The default is
            `Objects.up`, or else an estimate for each call.
        **settings: The fields of `Settings`: `method`, `device`, `model`, `detector`,
            `embedder`, `resolution` and `precision`.

    Attributes:
        objects: The scene's named objects and edits.
        settings: The validated settings.

    Raises:
        SettingsError: `up` or a setting is invalid, or `device` is "cuda" and fails its checks.
        ModelError: SAM2's weights cannot be downloaded or loaded.
    """

    def __init__(
        self, scene: Scene | Objects, *, up: str | ArrayLike | None = None, **settings: Any
    ) -> None:
        self.objects = scene if isinstance(scene, Objects) else Objects(scene)
        if settings.get("device", "auto") == "auto":
            settings["device"] = self.objects.device
        self.settings = Settings(**settings)
        self._up = self.objects.up if up is None else parse_up(up)
        if self.objects.device == "auto":
            self.objects.device = self.settings.device
        self._planes = self.objects.original.planes
        renderer = self.renderer  # created now, so that the first request is not slower
        warm_up()
        self._tracker = make_tracker(self.settings)
        self._search = ObjectSearch()
        self._request_lock = threading.Lock()
        if renderer.device == "cuda":
            self._check_gpu()

    @property
    def scene(self) -> Scene:
        """The edited scene, which the masks and indices of results refer to."""
        return self.objects.scene

    @property
    def renderer(self) -> LocalRenderer:
        """The renderer of the edited scene."""
        return self.objects.renderer

    def segment(
        self,
        camera: Camera,
        prompt: Prompt,
        on_progress: ProgressCallback | None = None,
        *,
        refines: Selection | None = None,
        depth: ArrayLike | None = None,
        max_size: float | None = None,
    ) -> Result:
        """Segment the object at a prompt, or correct an earlier result.

        Args:
            camera: The view of the prompt, in the scene's coordinates.
            prompt: Clicks, scribbles, a box or a mask in the pixels of `camera`; or text, whose
                best match is segmented.
            on_progress: Called with a `Progress` before each stage. It may raise to stop the call.
            refines: A result or an object to correct: the prompt adds to it, and negative clicks
                remove from it.
            depth: [H, W], a live depth image of `camera` in the scene's unit, against which the
                scene is checked.
            max_size: The upper limit of the object's longest side, in the scene's unit.

        Returns:
            The object's Gaussians, which are never empty, with the confidence, views and timings.

        Raises:
            PromptError: `prompt` is outside the image, has only negative clicks without
                `refines`, or has text with `refines`.
            NotFoundError: There is no object at the prompt, or it exceeds `max_size`.
            SceneMismatchError: `depth` shows that the scene is out of date at the object.
            DepthError: `depth` cannot be used for that check.
            SettingsError: `max_size` is not positive.
            ModelError: The detector or the embedder cannot be downloaded or loaded.
        """
        live_depth = None if depth is None else LiveDepth(camera, np.asarray(depth))
        request = self._build_request(camera, prompt, refines=refines, max_size=max_size)
        return self._run_request(request, on_progress, live_depth, max_results=1)[0]

    def segment_all(
        self,
        camera: Camera,
        prompt: Prompt,
        on_progress: ProgressCallback | None = None,
        *,
        max_size: float | None = None,
    ) -> list[Result]:
        """Segment every match of a text prompt.

        Args:
            camera: The view to search, in the scene's coordinates.
            prompt: Usually text. Any other prompt gives one result.
            on_progress: As in `segment`.
            max_size: Matches whose longest side is larger, in the scene's unit, are skipped.

        Returns:
            At least one result, best match first.

        Raises:
            NotFoundError: No match gives an object.
            PromptError, SettingsError, ModelError: As in `segment`.
        """
        request = self._build_request(camera, prompt, max_size=max_size)
        return self._run_request(request, on_progress)

    def segment_at(
        self,
        point: ArrayLike,
        on_progress: ProgressCallback | None = None,
        *,
        max_size: float | None = None,
    ) -> Result:
        """Segment the object at a 3D point, from a view that is chosen automatically.

        Args:
            point: [3], on the object's surface, in the scene's coordinates.
            on_progress: As in `segment`.
            max_size: As in `segment`.

        Returns:
            As in `segment`.

        Raises:
            PromptError: `point` is not three finite numbers.
            NotFoundError: There is no object at `point`, or it exceeds `max_size`.
            SettingsError: `max_size` is not positive.
        """
        up = self._planes.up if self._up is None else self._up
        with self._request_lock:
            camera, prompt = find_view_of_point(
                self.renderer, np.asarray(point, float), up, self.scene.extent
            )
        request = replace(self._build_request(camera, prompt, max_size=max_size), up=up)
        return self._run_request(request, on_progress)[0]

    def segment_scene(
        self,
        cameras: Sequence[Camera] | None = None,
        region: Box | ArrayLike | None = None,
        on_progress: ProgressCallback | None = None,
        *,
        on_result: Callable[[Result], None] | None = None,
    ) -> list[Result]:
        """Segment every object, with no prompt. Floors, walls and ceilings are not objects.

        It always uses the method `evidence`. Either callback may raise to stop the call, and must
        not call this segmenter.

        Args:
            cameras: The views whose objects to find, in the scene's coordinates; at most 1,000.
                By default, views are planned inside the captured space.
            region: A `Box`, or its lowest and highest corner [2, 3] along the scene's axes. Only
                objects whose centroid is in it are returned.
            on_progress: Called with a `Progress` before each stage. By default, a progress bar is
                shown on a terminal.
            on_result: Called with each result as soon as it is found.

        Returns:
            Disjoint results with their `shape`, in the order in which they were found. The list
            may be empty. A kept object is found again, and is named in `overlaps`.

        Raises:
            CameraError: `cameras` is empty or too long, or has a value that is no `Camera`.
            SettingsError: `region` is not a box.
            ModelError: The detector cannot be downloaded or loaded.
        """
        results = []
        with self._request_lock, show_progress_bar(on_progress, "Finding objects") as callback:
            scene = self.scene
            request = self._build_inventory_request(cameras, region)
            for result in iterate_objects(
                PipelineComponents.from_local(self.renderer, self._tracker), request, callback
            ):
                results.append(self._add_shape_and_overlaps(result, scene))
                if on_result:
                    on_result(results[-1])
            self._search.add_results(results, request)
        return results

    def find_objects(
        self,
        text: str,
        on_progress: ProgressCallback | None = None,
        *,
        max_results: int | None = None,
    ) -> list[Result]:
        """Search the whole scene for the objects that match a text, with no camera.

        The first call segments the scene, unless `segment_scene` has, and embeds each object's
        views. Later calls only embed `text`.

        Args:
            text: A description, or the name of a kept object, which matches first.
            on_progress: As in `segment_scene`.
            max_results: The largest number of results. If kept names provide that many, no model
                runs.

        Returns:
            At least one result with its `text_score` and `shape`, best match first.

        Raises:
            PromptError: `text` is empty, too long or no string.
            NotFoundError: No object matches.
            SettingsError: `max_results` is not a positive integer.
            ModelError: The detector or the embedder cannot be downloaded or loaded.
        """
        if max_results is not None and not (isinstance(max_results, Integral) and max_results > 0):
            raise SettingsError(f"`max_results` must be a positive integer, not {max_results!r}.")
        with self._request_lock, show_progress_bar(on_progress, "Searching") as callback:
            scene = self.scene
            matches = self._search.iterate_matches(
                text=text,
                components=PipelineComponents.from_local(self.renderer, self._tracker),
                request=self._build_inventory_request(),
                kept_objects=self.objects,
                on_progress=callback,
            )
            return [
                self._add_shape_and_overlaps(result, scene)
                for result in itertools.islice(matches, max_results)
            ]

    def locate_objects(
        self, camera: Camera, depth: ArrayLike, color: ArrayLike | None = None
    ) -> ObjectStatuses:
        """Compare a live depth image with the scene, and find the kept objects that have moved.

        Nothing is changed: `objects.set_poses(statuses.moved_poses)` applies the moves.

        Args:
            camera: The sensor, in the scene's coordinates.
            depth: [H, W] along the camera's z in the scene's unit, 0 or not finite where
                unmeasured, at any resolution with the camera's aspect ratio.
            color: [H, W, 3] uint8 RGB from the same camera, likewise at any resolution.

        Returns:
            The `state` and `pose` of each kept object by name, and the obstacles.

        Raises:
            DepthError: `depth` or `color` has a wrong type or shape, or nothing is measured.
            SceneMismatchError: `depth` does not show this scene from about the camera's pose.
        """
        with self._request_lock:
            return locate_objects(self.objects, camera, depth, color)

    def create_components(self, request: SegmentationRequest) -> PipelineComponents:
        """Return the components that run `request`. A subclass may substitute its own."""
        return PipelineComponents.from_local(self.renderer, self._tracker, request)

    def _build_inventory_request(
        self, cameras: Sequence[Camera] | None = None, region: Box | ArrayLike | None = None
    ) -> InventoryRequest:
        return InventoryRequest(
            scene_size=len(self.scene),
            planes=self._planes,
            up=self._up,
            resolution=self.settings.resolution,
            cameras=cameras,
            region=None if region is None else parse_box(region),
        )

    def _add_shape_and_overlaps(self, result: Result, scene: Scene) -> Result:
        return replace(
            result,
            shape=measure_shape(scene, result.indices, result.up),
            overlaps=tuple(self.objects.find_overlaps(result.indices)),
        )

    def _check_gpu(self) -> None:
        try:
            check_pipeline(self._tracker, self.settings.resolution, self.objects.device)
        except Exception as error:  # CUDA can raise anything
            problem = f"a test request fails on it ({summarize_error(error)})"
            report_cuda_failure(self.objects.device, problem, error)
            self.objects.device = "cpu"

    def _build_request(
        self,
        camera: Camera,
        prompt: Prompt,
        refines: Selection | None = None,
        max_size: float | None = None,
    ) -> SegmentationRequest:
        up = self._up if refines is None else refines.up
        if up is None:
            up = self._planes.estimate_up(camera)
        return SegmentationRequest(
            camera=camera,
            prompt=prompt.validate_for(camera),
            method=self.settings.method,
            resolution=self.settings.resolution,
            up=up,
            refines=None if refines is None else GaussianSelection.from_selection(refines),
            max_size=max_size,
        )

    def _run_request(
        self,
        request: SegmentationRequest,
        on_progress: ProgressCallback | None,
        live_depth: LiveDepth | None = None,
        max_results: int | None = None,
    ) -> list[Result]:
        with self._request_lock:
            recorder = RunRecorder(len(self.scene), on_progress)
            pipeline = SegmentationPipeline(self.create_components(request), recorder, live_depth)
            results = iterate_results(pipeline, request, kept_objects=self.objects)
            return [
                replace(result, overlaps=tuple(self.objects.find_overlaps(result.indices)))
                for result in itertools.islice(results, max_results)
            ]
