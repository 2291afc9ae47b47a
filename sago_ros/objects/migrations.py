"""Migrations of `.sago` files of earlier format versions."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from sago_ros.geometry.shape import Shape
from sago_ros.geometry.similarity import Similarity
from sago_ros.objects.edited_scene import EditedScene
from sago_ros.objects.history import History
from sago_ros.objects.measure import measure_shape
from sago_ros.objects.state import SceneObject
from sago_ros.scene import Scene

JsonObject = dict[str, Any]

# What version 3 adds to an object. `add_poses` computes the values, which needs the Gaussians.
_OBJECT_DEFAULTS = {
    "confidence": 1,
    "additions": [],
    "pose": np.eye(4).tolist(),
    "scale": 1,
    "support": None,
    "attachment": None,
    "has_unfilled_hole": False,
}


def upgrade_manifest(manifest: JsonObject) -> JsonObject:
    """Return `manifest` in the layout of the current version."""
    if manifest["version"] == 1:
        manifest = _upgrade_version_1(manifest)
    if manifest["version"] == 2:
        manifest = _upgrade_version_2(manifest)
    return manifest


def add_poses(history: History, scene: Scene) -> History:
    """Give the objects of a file before version 3 the poses and supports that `keep` would have.

    An object is measured once, where it was captured. Its pose in each state follows from its
    placement, so it moves rigidly through undo and redo.
    """
    shapes: dict[int, Shape] = {}  # by the id of an object's indices
    migrated: dict[tuple[int, bytes], SceneObject] = {}  # unchanged objects stay shared

    def migrate_object(old: SceneObject, edited: EditedScene) -> SceneObject:
        largest = edited.placement_index.find_largest_group(old.indices)
        key = id(old), largest.similarity.tobytes()
        if key in migrated:
            return migrated[key]
        similarity = Similarity(largest.similarity)
        if id(old.indices) not in shapes:
            sources = np.unique(edited.get_sources(largest.indices))
            captured_up = similarity.inverted().rotate_directions(old.up)
            shapes[id(old.indices)] = measure_shape(scene, sources, captured_up)
        shape = shapes[id(old.indices)].transformed(similarity)
        originals = old.indices[old.indices < len(scene)]
        migrated[key] = replace(
            old,
            pose=shape.box_pose,
            scale=similarity.scale,
            support=shape.support,
            has_unfilled_hole=bool(edited.placement_index.is_placed(originals).any()),
        )
        return migrated[key]

    states = []
    for state_index, state in enumerate(history.states):
        edited = EditedScene(scene, replace(history, current_index=state_index))
        objects = {name: migrate_object(each, edited) for name, each in state.objects.items()}
        states.append(replace(state, objects=objects))
    return replace(history, states=tuple(states))


def _upgrade_version_1(manifest: JsonObject) -> JsonObject:
    """Version 2 has a list of arrays in "removed", so that states can share them."""
    states = [state | {"removed": [state["removed"]]} for state in manifest["states"]]
    return manifest | {"version": 2, "states": states}


def _upgrade_version_2(manifest: JsonObject) -> JsonObject:
    """Version 3 has tables of objects and placements, and adds poses, revisions and fills."""
    tables: dict[str, list[JsonObject]] = {"objects": [], "placements": []}
    numbers: dict[str, int] = {}

    def add_entry(table_name: str, entry: JsonObject) -> int:
        if repr(entry) not in numbers:
            numbers[repr(entry)] = len(tables[table_name])
            tables[table_name].append(entry)
        return numbers[repr(entry)]

    states = [
        state | {name: [add_entry(name, entry) for entry in state[name]] for name in tables}
        for state in manifest["states"]
    ]
    current_objects = manifest["states"][manifest["now"]]["objects"]
    return manifest | {
        "version": 3,
        "objects": [_OBJECT_DEFAULTS | entry for entry in tables["objects"]],
        "placements": tables["placements"],
        "states": states,
        "fills": [],
        "revision": 1,
        "object_revisions": [1] * len(current_objects),
    }
