"""The four components of the pipeline, and the values that pass between them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Protocol

import numpy as np

from sago_ros.errors import PromptError, SettingsError
from sago_ros.geometry.camera import Camera
from sago_ros.geometry.prompt import Prompt
from sago_ros.geometry.region import ConvexRegion
from sago_ros.render.subset import GaussianSubset
from sago_ros.render.view import MaskWeights, RenderedImage, View
from sago_ros.utils.indices import IndexArray

DRONE_NAMES = ("clockwise", "anticlockwise")
USER_CAMERA = -1  # in place of a drone's index, for the prompt view
CANDIDATE_COUNT = 4  # masks for each prompt


class Renderer(Protocol):
    def crop(self, region: ConvexRegion) -> GaussianSubset:
        """Return the Gaussians whose centers are in `region`."""

    def gather(self, indices: IndexArray) -> GaussianSubset:
        """Return the valid Gaussians among `indices`."""

    def render(self, views: Sequence[View]) -> Sequence[RenderedImage]:
        """Return the image of each view."""

    def lift(self, views: Sequence[View], masks: Sequence[np.ndarray]) -> Sequence[MaskWeights]:
        """Return each Gaussian's blending weight in the masks [K, H, W] of each pinhole view."""


class Tracker(Protocol):
    def detect(self, image: np.ndarray, text: str) -> Sequence[Detection]:
        """Return the matches of `text` in `image` [H, W, 3], best first.

        An empty `text` matches every object.
        """

    def embed_images(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Return the embeddings [N, D] of square uint8 `images`, each [S, S, 3]."""

    def embed_text(self, text: str) -> np.ndarray:
        """Return the embedding [D] of `text`. `text.scores` compares it with those of images."""

    def predict_masks(
        self,
        views: Sequence[ViewRequest],
        images: Sequence[np.ndarray],
        previous: MaskChoice | None,
    ) -> Sequence[MaskPrediction]:
        """Return the candidate masks in the uint8 image [H, W, 3] of each view.

        `previous` is a mask of the last call, which is first added to its drone's memory bank.
        A prompt view empties all memory banks.
        """


class Planner(Protocol):
    def start(self, request: SegmentationRequest) -> None:
        """Discard the state of any earlier request."""

    def plan_views(self, estimate: ObjectEstimate) -> ViewPlan:
        """Return the next viewpoints. `estimate.choice` tells which of the last ones was used."""


class PromptFilter(Protocol):
    """The part of a filter that needs no drones, which is all that a negative click needs."""

    def start(self, request: SegmentationRequest) -> ViewRequest:
        """Discard the state of any earlier request, and return the prompt view."""

    def initialize(self, prediction: MaskPrediction) -> ObjectEstimate | ViewRequest:
        """Return the first estimate, or a further prompt view that frames the masks better."""

    def finish(self) -> tuple[GaussianSelection, np.ndarray]:
        """Return the selected Gaussians, and the centroid [3] of their centers."""


class Filter(PromptFilter, Protocol):
    def build_views(self, viewpoints: Sequence[Viewpoint]) -> Sequence[ViewRequest]:
        """Return what to render at each viewpoint, and the prompts for it."""

    def update(self, predictions: Sequence[MaskPrediction]) -> ObjectEstimate:
        """Score the masks of the views that were just built, and apply the best, if any."""


@dataclass(frozen=True, eq=False)
class Addition:
    """What a correction added, so that a negative click at the same point can revert it."""

    indices: IndexArray
    clicked_indices: IndexArray  # the Gaussians that were visible at the click
    previous_confidence: float


class Selection(Protocol):
    """A result or a kept object, with the fields of `GaussianSelection`."""

    @property
    def indices(self) -> IndexArray: ...

    @property
    def prompted_indices(self) -> IndexArray: ...

    @property
    def up(self) -> np.ndarray: ...

    @property
    def confidence(self) -> float: ...

    @property
    def additions(self) -> tuple[Addition, ...]: ...


class NamedSelections(Protocol):
    """The kept objects. Iteration yields their names."""

    def __iter__(self) -> Iterator[str]: ...

    def __getitem__(self, name: str) -> Selection: ...


@dataclass(frozen=True, eq=False)
class GaussianSelection:
    """An object's Gaussians, with what a later correction needs to know of them."""

    indices: IndexArray
    prompted_indices: IndexArray  # visible in the user's prompts, so a correction spares them
    up: np.ndarray  # [3]
    confidence: float = 1.0
    additions: tuple[Addition, ...] = ()  # oldest first

    @classmethod
    def from_selection(cls, selection: Selection) -> GaussianSelection:
        return cls(
            indices=selection.indices,
            prompted_indices=selection.prompted_indices,
            up=selection.up,
            confidence=selection.confidence,
            additions=selection.additions,
        )


@dataclass(frozen=True, eq=False)
class SegmentationRequest:
    camera: Camera
    prompt: Prompt
    method: str
    resolution: int  # the side of a drone's image, in pixels
    up: np.ndarray  # [3]
    refines: GaussianSelection | None = None
    max_size: float | None = None  # of the object's longest side, in the scene's unit

    def __post_init__(self) -> None:
        if (size := self.max_size) is not None and not (isinstance(size, Real) and size > 0):
            raise SettingsError(f"`max_size` must be a positive number, but is {size!r}.")
        if self.refines is None and self.prompt.is_negative_only:
            raise PromptError("Negative clicks alone can only correct an earlier result.")
        if self.refines is not None and self.prompt.text:
            raise PromptError("A result is corrected with clicks, a box or a mask, not with text.")
        if self.refines is not None:  # the published method has no corrections
            object.__setattr__(self, "method", "evidence")

    @property
    def is_removal(self) -> bool:
        return self.refines is not None and self.prompt.is_negative_only


@dataclass(frozen=True, eq=False)
class Viewpoint:
    drone: int  # an index into DRONE_NAMES
    camera: Camera


@dataclass(frozen=True)
class ViewPlan:
    viewpoints: tuple[Viewpoint, ...] = ()  # alternatives for the next view; none ends the loop
    coverage: float = 0.0  # the completed fraction of the planned views
    stop_reasons: tuple[str, ...] = ("",) * len(DRONE_NAMES)  # empty unless it stopped early


@dataclass(frozen=True, eq=False)
class ViewRequest:
    """What to render, and how to prompt SAM2 in that image."""

    view: View
    prompts: tuple[Prompt, ...] = ()  # each is decoded separately; with none, the memory decides
    drone: int = USER_CAMERA  # whose memory bank to use
    use_memory: bool = True


@dataclass(frozen=True, eq=False)
class MaskPrediction:
    """`CANDIDATE_COUNT` masks for each prompt of a view, with SAM2's preferred one first."""

    masks: np.ndarray  # [K, H, W] bool; all empty if the object seems absent
    scores: np.ndarray  # [K], the IoU that SAM2 predicts


@dataclass(frozen=True)
class MaskChoice:
    view_index: int  # among the views of the last prediction
    mask_index: int = 0  # among that view's masks


@dataclass(frozen=True)
class Detection:
    box: tuple[float, ...]  # x0, y0, x1, y1
    score: float  # the estimated probability that the box shows what the text describes


@dataclass(frozen=True, eq=False)
class ObjectEstimate:
    center: np.ndarray  # [3]
    radius: float
    count: int  # of Gaussians
    confidence: float  # from 0 to 1
    points: np.ndarray  # [P, 3], a sample of the object's Gaussians
    choice: MaskChoice | None = None  # the mask that was just applied; None if all were rejected
    # For a planner that chooses views by uncertainty:
    uncertain_points: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))
    background_points: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))
    expected_iou: float = 0.0  # of the estimate with the object
