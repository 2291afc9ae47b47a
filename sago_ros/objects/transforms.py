"""The methods of `Objects` that move, copy and remove Gaussians."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from sago_ros.errors import ObjectError
from sago_ros.geometry.camera import make_pose
from sago_ros.geometry.similarity import Similarity
from sago_ros.geometry.up import parse_up
from sago_ros.io.unpacking import MAX_GAUSSIANS
from sago_ros.objects.arguments import parse_numbers, parse_translation
from sago_ros.objects.cleanup import plan_cleanup
from sago_ros.objects.collection import ObjectCollection
from sago_ros.objects.state import Placement, SceneObject

MIN_SCALE = 1e-6  # of an object, relative to its original size
MAX_SCALE = 1e6


class Motion(NamedTuple):
    """A transform of an object's Gaussians."""

    result: SceneObject  # the object after it
    similarity: np.ndarray  # [4, 4], in the scene's coordinates

    @classmethod
    def from_similarity(cls, target: SceneObject, similarity: np.ndarray) -> Motion:
        return cls(target.transformed(Similarity(similarity)), similarity)


class TransformMixin(ObjectCollection):
    def remove(self, name: str, fill: bool = False) -> None:
        """Delete the object `name`, and remove its Gaussians and its remnants from the scene.

        Args:
            name: The object.
            fill: As in `move`.

        Raises:
            ObjectError: There is no such object.
        """
        target = self[name]
        state = self._state.with_removed(target.indices)
        history = self.history
        if cleanup := plan_cleanup(target, self._edited, history, fill, {target.name}):
            state, history = cleanup.apply(state, history, len(self.original))
        self._commit_state(f"remove {name}", state, history)

    def move(self, name: str, offset: ArrayLike, fill: bool = False) -> None:
        """Translate an object. Its remnants are hidden when it leaves its captured position.

        Args:
            name: The object.
            offset: [3], in the scene's axes and unit.
            fill: Whether to close the hole at its captured position and to lift its shadow there,
                with Gaussians that are listed in `filled_indices`.

        Raises:
            ObjectError: There is no such object, it is attached, or `offset` is not three finite
                numbers.
        """
        motion = Motion.from_similarity(self._get_detached(name), parse_translation(offset))
        self._commit_motions(f"move {name}", [motion], fill)

    def rotate(
        self, name: str, degrees: float, axis: str | ArrayLike | None = None, fill: bool = False
    ) -> None:
        """Rotate an object, with its harmonics, about an axis through its center.

        Args:
            name: The object.
            degrees: The angle, counterclockwise.
            axis: A name such as "z" or "-y", or a vector [3]. The default is the object's up.
            fill: As in `move`.

        Raises:
            ObjectError: There is no such object, it is attached, or `degrees` is not finite.
            SettingsError: `axis` is invalid.
        """
        axis = self[name].up if axis is None else parse_up(axis, "`axis`")
        rotation = Rotation.from_rotvec(axis * parse_numbers(degrees, "degrees"), degrees=True)
        self._transform_about_center("rotate", name, rotation.as_matrix(), fill)

    def scale(self, name: str, factor: float, fill: bool = False) -> None:
        """Scale an object uniformly about its center.

        Args:
            name: The object.
            factor: The ratio of the new size to the current one.
            fill: As in `move`.

        Raises:
            ObjectError: There is no such object, it is attached, `factor` is not a finite number,
                or the total scale would be outside `MIN_SCALE` to `MAX_SCALE`.
        """
        linear = np.eye(3) * parse_numbers(factor, "factor")
        self._transform_about_center("scale", name, linear, fill)

    def duplicate(
        self, name: str, new_name: str = "", offset: ArrayLike = (0, 0, 0)
    ) -> SceneObject:
        """Append a copy of an object's Gaussians to the scene, as a new object.

        Args:
            name: The object.
            new_name: The copy's name. The default is `name` with a number.
            offset: [3], the copy's translation in the scene's axes and unit.

        Returns:
            The copy.

        Raises:
            ObjectError: There is no such object, `new_name` or `offset` is refused, or the scene
                would have too many Gaussians.
        """
        source = self[name]
        translation = parse_translation(offset)
        new_name = (
            self.check_unused_name(new_name) if new_name else self.make_unique_name(source.name)
        )
        edited = self._edited
        if edited.size + len(source.indices) > MAX_GAUSSIANS:
            raise ObjectError(
                f"A copy of {source.name!r} would exceed the limit of {MAX_GAUSSIANS:,} Gaussians."
            )
        state = self._state.with_copy(
            source=source.transformed(Similarity(translation)),
            name=new_name,
            first_index=edited.size,
            placements=self._compose_placements(source, translation),
        )
        history = self.history.with_copies(edited.get_sources(source.indices))
        self._commit_state(f"duplicate {source.name}", state, history)
        return self[new_name]

    def _get_detached(self, name: str) -> SceneObject:
        target = self[name]
        if target.attachment:
            raise ObjectError(
                f"{target.name!r} is attached to {target.attachment.frame!r}: detach it first."
            )
        return target

    def _transform_about_center(
        self, action_name: str, name: str, linear: np.ndarray, fill: bool
    ) -> None:
        target = self._get_detached(name)
        similarity = make_pose(linear, (np.eye(3) - linear) @ self.compute_center(name))
        self._compose_placements(target, similarity)  # validates the scale, which may be zero
        motion = Motion.from_similarity(target, similarity)
        self._commit_motions(f"{action_name} {name}", [motion], fill)

    def _commit_motions(self, description: str, motions: Sequence[Motion], fill: bool) -> None:
        state = self._state
        history = self.history
        names = {motion.result.name for motion in motions}
        for result, similarity in motions:
            cleanup = plan_cleanup(self[result.name], self._edited, self.history, fill, names)
            has_hole = not fill and (result.has_unfilled_hole or cleanup is not None)
            state = state.with_replaced(replace(result, has_unfilled_hole=has_hole))
            state = state.with_placements(self._compose_placements(result, similarity))
            if cleanup:
                state, history = cleanup.apply(state, history, len(self.original))
        self._commit_state(description, state, history)

    def _compose_placements(self, target: SceneObject, similarity: np.ndarray) -> list[Placement]:
        """Return the placements of `target` after `similarity` [4, 4]."""
        placements = [
            Placement(placement.indices, similarity @ placement.similarity)
            for placement in self._edited.placement_index.split_indices(target.indices)
        ]
        for placement in placements:
            scale = np.cbrt(np.linalg.det(placement.similarity[:3, :3]))
            if not MIN_SCALE <= scale <= MAX_SCALE:
                raise ObjectError(
                    f"The scale of {target.name!r} must stay between {MIN_SCALE:g} and "
                    f"{MAX_SCALE:g}, but would be {scale:g}."
                )
        return placements
