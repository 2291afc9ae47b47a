"""The methods of `Objects` that assign Gaussians to objects, and leave the scene as it is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sago_ros.errors import ObjectError, OverlapError
from sago_ros.geometry.up import parse_up
from sago_ros.interfaces import GaussianSelection, Renderer, Selection
from sago_ros.mff.interior import find_interior_indices
from sago_ros.objects.collection import ObjectCollection
from sago_ros.objects.measure import measure_shape, select_valid_indices
from sago_ros.objects.state import SceneObject, normalize_name
from sago_ros.render.view import validate_indices
from sago_ros.utils.indices import isin, setdiff, union

MAX_OVERLAP = 0.1  # the fraction of another object that `keep` may take by default
# Of the smaller one's Gaussians in both, for a replacement to inherit an object's frame.
MIN_CORRECTION_OVERLAP = 0.5


class MembershipMixin(ObjectCollection):
    def find_overlaps(self, indices: np.ndarray) -> dict[str, float]:
        """Find the objects that have Gaussians in a selection.

        Args:
            indices: [N], into the edited scene.

        Returns:
            The fraction of each such object that is in `indices`, by name, largest first.
        """
        is_selected = np.zeros(self._edited.size, bool)
        is_selected[indices] = True
        fractions = {
            name: float(is_selected[each.indices].mean())
            for name, each in self._state.objects.items()
        }
        largest_first = sorted(fractions.items(), key=lambda item: -item[1])
        return {name: fraction for name, fraction in largest_first if fraction}

    def keep(
        self, result: Selection, name: str, if_taken: str = "refuse", take_overlaps: bool = False
    ) -> SceneObject:
        """Make an object of a result, and of the unowned Gaussians that it encloses.

        Other objects lose the Gaussians that they have in common with it. Its pose is that of its
        bounding box, unless it is a correction that replaces an object, whose pose it inherits.

        Args:
            result: A `Result` or a `SceneObject`.
            name: One line of up to 200 characters.
            if_taken: If an object has that name: "refuse" it, "replace" that object, or "number"
                the name.
            take_overlaps: Whether it may take more than 10% of another object.

        Returns:
            The new object.

        Raises:
            OverlapError: It would take more than 10% of another object.
            ObjectError: `name` or `if_taken` is refused, or all its Gaussians have been removed.
            SceneError: Its indices are outside the scene.
        """
        name = self._resolve_name(name, if_taken)
        indices = select_valid_indices(self.scene, validate_indices(result.indices, self.scene))
        if not take_overlaps:
            self._check_overlaps(name, indices)
        new_object = self._create_object(name, result, indices)
        self._commit_state(f"keep {name}", self._state.with_object(new_object))
        return new_object

    def keep_all(
        self, results: Sequence[Selection], name: str = "object", take_overlaps: bool = False
    ) -> list[SceneObject]:
        """Keep all `results` or none, as one undo step.

        Args:
            results: Usually those of `Segmenter.segment_scene`.
            name: The objects are named "object", "object 2" and so on, skipping names in use.
            take_overlaps: As in `keep`.

        Returns:
            The new objects, in the order of `results`.

        Raises:
            OverlapError, ObjectError, SceneError: As in `keep`.
        """
        with self.group_edits(f"keep {len(results)} objects"):
            kept = [self.keep(result, name, "number", take_overlaps) for result in results]
        return [self._state.objects.get(each.name, each) for each in kept]

    def rename(self, name: str, new_name: str) -> None:
        """Give the object `name` the name `new_name`.

        Raises:
            ObjectError: There is no such object, or `new_name` is invalid or another object's.
        """
        old = self[name]
        is_same_name = normalize_name(new_name) == old.name
        new = replace(old, name=old.name if is_same_name else self.check_unused_name(new_name))
        renamed = (new if each is old else each for each in self._state.objects.values())
        objects = {each.name: each for each in renamed}
        self._commit_state(f"rename {old.name}", replace(self._state, objects=objects))

    def merge(self, name: str, *others: str) -> None:
        """Add the Gaussians of the objects `others` to the object `name`, and delete `others`.

        Raises:
            ObjectError: One of the objects does not exist.
        """
        parts = [self[each] for each in (name, *others)]
        merged = replace(
            parts[0],
            indices=union(*(part.indices for part in parts)),
            prompted_indices=union(*(part.prompted_indices for part in parts)),
            has_unfilled_hole=any(part.has_unfilled_hole for part in parts),
        )
        self._commit_state(f"merge {name}", self._state.with_object(merged))

    def delete(self, name: str) -> None:
        """Delete the object `name`, and leave its Gaussians in the scene.

        Raises:
            ObjectError: There is no such object.
        """
        self._commit_state(f"delete {name}", self._state.without_object(self[name].name))

    def _create_object(self, name: str, result: Selection, indices: np.ndarray) -> SceneObject:
        """`indices` are the valid ones of `result`."""
        up = parse_up(result.up)
        # A correction has filled its parts, and anything more could not be reverted with them.
        interior = (
            indices[:0] if result.additions else find_interior_indices(self.renderer, indices, up)
        )
        interior = setdiff(interior, self._list_owned_indices(excluded_name=name))
        all_indices = union(indices, setdiff(interior, self.filled_indices))
        shape = measure_shape(self.scene, self._select_observed(all_indices), up)
        new = SceneObject(
            name=name,
            indices=all_indices,
            prompted_indices=result.prompted_indices[isin(result.prompted_indices, indices)],
            up=up,
            confidence=result.confidence,
            additions=result.additions,
            pose=shape.box_pose,
            support=shape.support,
        )
        old = self._state.objects.get(name)
        if not old or not _is_correction(old, new):
            return new
        return replace(
            new,
            pose=old.pose,
            scale=old.scale,
            support=old.support if new.support is None else new.support,
            attachment=old.attachment,
            has_unfilled_hole=old.has_unfilled_hole,
        )

    def _resolve_name(self, name: str, if_taken: str) -> str:
        if if_taken == "refuse":
            return self.check_unused_name(name)
        if if_taken == "replace":
            return normalize_name(name)
        if if_taken == "number":
            return self.make_unique_name(name)
        raise ObjectError(
            f"`if_taken` must be one of refuse, replace, number, but is {if_taken!r:.40}."
        )

    def _check_overlaps(self, name: str, indices: np.ndarray) -> None:
        overlaps = [
            f"{fraction:.0%} of {other!r}"
            for other, fraction in self.find_overlaps(indices).items()
            if other != name and fraction > MAX_OVERLAP
        ]
        if overlaps:
            raise OverlapError(
                f"Keeping {name!r} would take {' and '.join(overlaps[:5])}: correct the result, "
                "or set `take_overlaps`."
            )


def select_new_parts(
    results: Sequence[Selection], kept: Sequence[Selection], renderer: Renderer
) -> dict[int, GaussianSelection]:
    """Return, by index, the valid and unowned parts of the `results` that mostly consist of such.

    These can be kept without changing the objects `kept`.
    """
    owned_indices = union(np.empty(0, int), *(each.indices for each in kept))
    parts = {}
    for index, result in enumerate(results):
        indices = setdiff(renderer.gather(result.indices).indices, owned_indices)
        if 2 * len(indices) > len(result.indices):
            parts[index] = replace(GaussianSelection.from_selection(result), indices=indices)
    return parts


def _is_correction(old: SceneObject, new: SceneObject) -> bool:
    common_count = int(isin(new.indices, old.indices).sum())
    return common_count >= MIN_CORRECTION_OVERLAP * min(len(old.indices), len(new.indices))
