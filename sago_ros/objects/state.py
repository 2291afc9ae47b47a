"""The objects and edits of a scene at one moment, as an immutable value."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from sago_ros.errors import ObjectError
from sago_ros.geometry.shape import transform_plane
from sago_ros.geometry.similarity import Similarity
from sago_ros.interfaces import Addition
from sago_ros.utils.indices import isin

MAX_NAME_LENGTH = 200  # in characters


class Attachment(NamedTuple):
    """The frame that carries an object, such as a gripper's."""

    frame: str
    pose: np.ndarray  # [4, 4], from the object to `frame`, in the scene's unit


@dataclass(frozen=True, eq=False)
class SceneObject:
    """A named set of Gaussians. Like a `Result`, it can be measured, exported and corrected.

    Attributes:
        name: Unique in the scene.
        indices: [N], ascending, into the edited scene.
        prompted_indices: Those that were visible in its prompts, which a correction preserves.
        up: [3]. It rotates with the object.
        confidence: Of the result that it was made from.
        additions: Of that result.
        pose: [4, 4] rigid transform from the object's frame to the scene. The frame is that of its
            bounding box when it was kept, and is fixed to its Gaussians from then on.
        scale: Its size, relative to that when it was kept.
        support: [4], the plane that it stood on when it was kept, or None. It moves with the
            object.
        attachment: The frame that carries it, if any.
        has_unfilled_hole: Whether it has left its captured position without `fill`.
    """

    name: str
    indices: np.ndarray
    prompted_indices: np.ndarray
    up: np.ndarray
    confidence: float = 1.0
    additions: tuple[Addition, ...] = ()
    pose: np.ndarray = field(default_factory=lambda: np.eye(4))
    scale: float = 1.0
    support: np.ndarray | None = None
    attachment: Attachment | None = None
    has_unfilled_hole: bool = False

    def transformed(self, similarity: Similarity) -> SceneObject:
        """Return the object's values after its Gaussians have been transformed."""
        up = similarity.rotate_directions(self.up)
        return replace(
            self,
            up=up / np.linalg.norm(up),
            pose=similarity.transform_pose(self.pose),
            scale=self.scale * similarity.scale,
            support=None if self.support is None else transform_plane(self.support, similarity),
        )


class Placement(NamedTuple):
    """A transform relative to the original scene, so that rounding errors do not accumulate."""

    indices: np.ndarray
    similarity: np.ndarray  # [4, 4]

    def get_key(self) -> tuple[int, bytes]:
        """Return a key that is equal for placements that share `indices` and have equal values."""
        return id(self.indices), self.similarity.tobytes()


def normalize_name(name: str) -> str:
    """Return `name` stripped and in Unicode NFC, or raise `ObjectError` if it is invalid."""
    text = unicodedata.normalize("NFC", name).strip() if isinstance(name, str) else ""
    is_printable = {"Cc", "Cs"}.isdisjoint(map(unicodedata.category, text))
    if not (0 < len(text) <= MAX_NAME_LENGTH and is_printable):
        raise ObjectError(
            f"A name must be one line of 1 to {MAX_NAME_LENGTH} characters, but is {name!r:.60}."
        )
    return text


class PlacementIndex:
    """Finds the placements of some Gaussians in time that is independent of the scene's size."""

    def __init__(self, placements: tuple[Placement, ...]) -> None:
        self.placements = placements
        indices = np.concatenate([np.empty(0, np.int64), *(each.indices for each in placements)])
        counts = [len(each.indices) for each in placements]
        labels = np.repeat(np.arange(1, len(placements) + 1), counts)
        order = indices.argsort(kind="stable")
        self._indices = np.append(indices[order], -1)  # the sentinel matches no index
        self._labels = np.append(labels[order], 0)

    def is_placed(self, indices: np.ndarray) -> np.ndarray:
        """Return [N] bool: which of `indices` [N] have a placement."""
        return self._get_labels(indices) > 0

    def find_largest_group(self, indices: np.ndarray) -> Placement:
        """Return the largest result of `split_indices`, for `indices` that are not empty."""
        return max(self.split_indices(indices), key=lambda group: len(group.indices))

    def split_indices(self, indices: np.ndarray) -> list[Placement]:
        """Group ascending `indices` by placement. Those that never moved have the identity."""
        labels = self._get_labels(indices)
        order = labels.argsort(kind="stable")
        unique_labels, starts = np.unique(labels[order], return_index=True)
        # An undivided array is not copied, so that undo steps share it in memory and on disk.
        groups = np.split(indices[order], starts[1:]) if len(unique_labels) > 1 else [indices]
        return [
            Placement(group, self.placements[label - 1].similarity if label else np.eye(4))
            for label, group in zip(unique_labels, groups, strict=False)
        ]

    def _get_labels(self, indices: np.ndarray) -> np.ndarray:
        """Return [N]: 0 for a Gaussian without a placement, or else 1 + the placement's index."""
        offsets = np.searchsorted(self._indices[:-1], indices)
        return np.where(self._indices[offsets] == indices, self._labels[offsets], 0)


@dataclass(frozen=True, eq=False)
class State:
    """States share their arrays, so an edit adds memory only for the Gaussians that it changes.

    An appended Gaussian, which is a copy or a filled one, exists in the states in which it has a
    placement.
    """

    objects: Mapping[str, SceneObject] = field(default_factory=dict)
    placements: tuple[Placement, ...] = ()  # disjoint and not empty
    removed: tuple[np.ndarray, ...] = ()  # the indices of each removal, and of its remnants
    description: str = ""  # of the edit that led to this state

    def has_same_gaussians(self, other: State) -> bool:
        def get_key(state: State) -> object:
            return [each.get_key() for each in state.placements], list(map(id, state.removed))

        return self is other or get_key(self) == get_key(other)

    def with_object(self, new: SceneObject) -> State:
        """Add `new`, or replace the object of its name. Other objects lose its Gaussians."""
        return replace(self, objects=_subtract_from_objects(self.objects, new.indices, new))

    def with_replaced(self, new: SceneObject) -> State:
        """Replace the object of the name of `new`, which shares no Gaussian with another."""
        return replace(self, objects={**self.objects, new.name: new})

    def without_object(self, name: str) -> State:
        remaining = {key: each for key, each in self.objects.items() if key != name}
        return replace(self, objects=remaining)

    def with_removed(self, indices: np.ndarray) -> State:
        """Remove Gaussians from the scene and from the objects."""
        if not len(indices):
            return self
        objects = _subtract_from_objects(self.objects, indices)
        return replace(self, objects=objects, removed=(*self.removed, indices))

    def with_placements(self, placements: Sequence[Placement]) -> State:
        """Add `placements`, which supersede the earlier ones of their Gaussians."""
        remainders = _subtract_from_each(
            [each.indices for each in self.placements],
            np.concatenate([each.indices for each in placements]),
        )
        others = [
            each if remainder is each.indices else Placement(remainder, each.similarity)
            for each, remainder in zip(self.placements, remainders, strict=True)
            if len(remainder)
        ]
        return replace(self, placements=(*others, *placements))

    def with_copy(
        self, source: SceneObject, name: str, first_index: int, placements: list[Placement]
    ) -> State:
        """Append a copy of `source` in the same order. `placements` index the source."""
        indices = first_index + np.arange(len(source.indices))
        copies = [
            Placement(indices[np.searchsorted(source.indices, each.indices)], each.similarity)
            for each in placements
        ]
        copy = replace(
            source,
            name=name,
            indices=indices,
            prompted_indices=indices[isin(source.indices, source.prompted_indices)],
            additions=(),
            attachment=None,
            has_unfilled_hole=False,
        )
        return replace(self.with_replaced(copy), placements=(*self.placements, *copies))


def _subtract_from_objects(
    objects: Mapping[str, SceneObject], indices: np.ndarray, added: SceneObject | None = None
) -> dict[str, SceneObject]:
    """Return `objects` without `indices`, then with `added`, and without those that are empty."""
    remainders = _subtract_from_each([each.indices for each in objects.values()], indices)
    result = {
        name: old if remainder is old.indices else replace(old, indices=remainder)
        for (name, old), remainder in zip(objects.items(), remainders, strict=True)
    }
    if added:
        result[added.name] = added
    return {name: each for name, each in result.items() if len(each.indices)}


def _subtract_from_each(index_sets: list[np.ndarray], indices: np.ndarray) -> list[np.ndarray]:
    """Return each set without `indices`. A set that has none of them is not copied."""
    is_subtracted = np.zeros(indices.max(initial=0) + 2, bool)
    is_subtracted[indices] = True
    masks = (is_subtracted.take(each, mode="clip") for each in index_sets)
    return [
        each[~mask] if mask.any() else each for each, mask in zip(index_sets, masks, strict=True)
    ]
