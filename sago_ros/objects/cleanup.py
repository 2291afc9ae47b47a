"""The cleanup of the position that an object leaves: its remnants, its shadow and its hole."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from sago_ros.assets.fill import compute_fill
from sago_ros.assets.remnants import find_remnants
from sago_ros.assets.removal_context import RemovalContext
from sago_ros.errors import ObjectError
from sago_ros.geometry.orbit import Orbit
from sago_ros.geometry.region import ConvexRegion
from sago_ros.geometry.similarity import Similarity
from sago_ros.io.unpacking import MAX_GAUSSIANS
from sago_ros.objects.edited_scene import EditedScene
from sago_ros.objects.history import History
from sago_ros.objects.state import Placement, SceneObject, State
from sago_ros.scene import Scene
from sago_ros.utils.indices import isin, setdiff

# Of an object's Gaussians, for it to be at its captured position. A correction of a moved object
# adds a few that have never moved.
MIN_CAPTURED_FRACTION = 0.1
OWNER_NEIGHBOR_COUNT = 15  # the observed Gaussians whose majority owns a filled one
SEARCH_MARGIN = 1.5  # the size of the neighborhood of an object or a fill, relative to its own
# An object's carrier has its center, and Gaussians on most sides of the object, below this height.
MIN_CARRIER_QUADRANTS = 3
MAX_CARRIER_HEIGHT = 0.2  # relative to that of the object's center


@dataclass(frozen=True, eq=False)
class Cleanup:
    hidden_indices: np.ndarray  # the remnants, and the Gaussians that `fill` replaces
    fill: Scene | None = None
    owned_masks: Sequence[tuple[str, np.ndarray]] = ()  # an object's name, and its part of `fill`

    def apply(self, state: State, history: History, original_size: int) -> tuple[State, History]:
        """Return `state` with this cleanup, and `history` with its appended Gaussians."""
        if self.fill:
            indices = original_size + len(history.sources) + np.arange(len(self.fill))
            if indices[-1] >= MAX_GAUSSIANS:
                raise ObjectError(f"`fill` would exceed the limit of {MAX_GAUSSIANS:,} Gaussians.")
            history = history.with_fill(self.fill, original_size)
            state = state.with_placements([Placement(indices, np.eye(4))])
            for name, mask in self.owned_masks:
                owner = state.objects[name]
                extended_indices = np.append(owner.indices, indices[mask])
                state = state.with_replaced(replace(owner, indices=extended_indices))
        return state.with_removed(self.hidden_indices), history


def plan_cleanup(
    target: SceneObject, edited: EditedScene, history: History, fill: bool, busy_names: set[str]
) -> Cleanup | None:
    """Return the cleanup for an edit that takes `target` away, or None if there is nothing to do.

    Args:
        target: The object before the edit.
        edited: The scene of `history`.
        history: Before the edit.
        fill: Whether to close the hole. An earlier edit may have left it.
        busy_names: The objects that the edit moves, which the cleanup must not change.
    """
    state = history.current_state
    indices = target.indices[~edited.placement_index.is_placed(target.indices)]
    is_captured = len(indices) >= MIN_CAPTURED_FRACTION * len(target.indices)
    if not is_captured:
        indices = target.indices[target.indices < edited.original_size]
        if not (fill and target.has_unfilled_hole and len(indices)):
            return None
        # The fill is computed as if the object had not moved yet.
        placement = edited.placement_index.find_largest_group(indices)
        target = target.transformed(Similarity(placement.similarity).inverted())
        restored = state.with_placements([Placement(indices, np.eye(4))])
        edited = edited.updated(history.with_state(restored))

    others = [each for each in state.objects.values() if each.name != target.name]
    candidates = [each for each in others if each.name not in busy_names]
    carriers = _find_carriers(target, edited.scene, candidates)
    protected_sets = [each.indices for each in others if each not in carriers]
    protected_indices = np.sort(np.concatenate([indices[:0], *protected_sets]))
    context = RemovalContext.from_scene(
        edited.scene, indices, target.up, target.support, protected_indices
    )
    hidden_indices = find_remnants(context) if is_captured else indices[:0]
    if not fill:
        return Cleanup(setdiff(hidden_indices, target.indices))
    patch = compute_fill(context, hidden_indices)
    hidden_indices = np.union1d(hidden_indices, patch.replaced_indices)
    gaussians = _compact_scene(patch.gaussians)
    return Cleanup(
        hidden_indices=setdiff(hidden_indices, target.indices),
        fill=gaussians,
        owned_masks=_assign_owners(gaussians, edited.scene, indices, carriers),
    )


def _find_carriers(
    target: SceneObject, scene: Scene, candidates: Sequence[SceneObject]
) -> list[SceneObject]:
    """Return the `candidates` that `target` stands on, which bear its shadow and its hole."""
    if target.support is None or not candidates:
        return []
    center = target.pose[:3, 3]
    center_height = target.support @ target.pose[:, 3]
    offsets = scene.gather_column("means", target.indices) - center
    radius = np.percentile(np.linalg.norm(offsets, axis=1), 99)
    axes = Orbit.from_eye(center + target.pose[:3, 0], center, target.support[:3]).axes
    nearby = scene.find_indices_in(ConvexRegion.from_cube(center, SEARCH_MARGIN * radius, axes))
    x, y, z = axes @ (scene.gather_column("means", nearby) - center).T
    max_height = MAX_CARRIER_HEIGHT * center_height
    is_low = z + center_height < max_height
    low_indices = nearby[is_low]
    quadrants = (2 * (x > 0) + (y > 0))[is_low]
    return [
        each
        for each in candidates
        if target.support @ each.pose[:, 3] < max_height  # unlike what `target` contains
        and len(np.unique(quadrants[isin(low_indices, each.indices)])) >= MIN_CARRIER_QUADRANTS
    ]


def _compact_scene(scene: Scene) -> Scene:
    """Return `scene` with the standard columns, and without higher harmonics if they are zero."""
    harmonics = scene.harmonics if scene.harmonics[:, 1:].any() else scene.harmonics[:, :1]
    return Scene.from_arrays(scene.means, scene.scales, scene.wxyz, scene.opacities, harmonics)


def _assign_owners(
    fill: Scene, scene: Scene, target_indices: np.ndarray, carriers: Sequence[SceneObject]
) -> list[tuple[str, np.ndarray]]:
    """Give filled Gaussians to the objects whose surface they continue, so that they move along."""
    if not (carriers and fill):
        return []
    means = fill.means.astype(float)
    half_side = SEARCH_MARGIN * np.ptp(means, axis=0).max() / 2
    cube = ConvexRegion.from_cube((means.min(0) + means.max(0)) / 2, half_side, np.eye(3))
    nearby = setdiff(scene.find_indices_in(cube), target_indices)
    if len(nearby) < OWNER_NEIGHBOR_COUNT:
        return []
    tree = KDTree(scene.gather_column("means", nearby), balanced_tree=False)
    neighbors = tree.query(means, OWNER_NEIGHBOR_COUNT)[1]
    masks = ((each.name, isin(nearby, each.indices)[neighbors].mean(1) > 0.5) for each in carriers)
    return [(name, mask) for name, mask in masks if mask.any()]
