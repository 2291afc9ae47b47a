import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import make_random_scene, make_selection

from sago_ros import Objects, load_scene
from sago_ros.errors import ObjectError

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


def get_indices_by_name(objects):
    return {name: objects[name].indices.tolist() for name in objects}


@pytest.mark.parametrize(
    "second_edit", [Objects.undo, lambda objects: objects.remove("b")], ids=["undo", "remove"]
)
def test_history_grows_linearly_in_memory_and_on_disk(tmp_path, second_edit):
    def measure_stored_bytes(round_count):
        objects = Objects(make_random_scene(2000))
        objects.keep(make_selection(np.ones(2000, bool)), "a")
        for _ in range(round_count):
            objects.duplicate("a", "b")
            second_edit(objects)
            objects.move("a", (1, 0, 0))
        assert objects.scene.valid.sum() == 2000
        # Each distinct array in memory is one entry.
        with zipfile.ZipFile(objects.save(tmp_path / f"{round_count}.sago")) as archive:
            entries = archive.infolist()
        return sum(entry.file_size for entry in entries if entry.filename.startswith("rows/"))

    assert 0 < measure_stored_bytes(30) <= 2 * measure_stored_bytes(15)


@pytest.mark.parametrize("scene_name", ["version1.ply", "version1.spz"])
def test_version_1_file_loads_with_its_history(tmp_path, scene_name):
    objects = Objects.open(shutil.copytree(STORED_DIRECTORY, tmp_path / "stored") / scene_name)
    assert get_indices_by_name(objects) == {"mug": [0, 1], "café": [6, 7]}
    assert objects.scene.valid.tolist() == [True] * 4 + [False] * 2 + [True] * 2
    assert objects["mug"].prompted_indices.tolist() == [1]
    np.testing.assert_allclose(
        objects.scene.means[[0, 1, 6, 7]],
        [(0.5, -0.5, 0), (0.5, 0.5, 0), (0.5, -0.5, 2), (0.5, 0.5, 2)],
        atol=1e-5,
    )
    assert objects.redo() == "delete mug"
    assert list(objects) == ["café"]
    assert [objects.undo() for _ in range(3)] == ["delete mug", "remove can", "keep can"]


def test_version_2_file_loads_with_its_history():
    objects = Objects(load_scene(STORED_DIRECTORY / "version1.ply"))
    objects.load(STORED_DIRECTORY / "version2.sago")
    assert get_indices_by_name(objects) == {"mug": [0, 1]}
    assert objects["mug"].confidence == 0.75
    assert objects["mug"].additions[0].indices.tolist() == [1]
    assert np.flatnonzero(objects.scene.valid).tolist() == [0, 1, 2, 3]
    assert [objects.undo() for _ in range(2)] == ["remove café", "remove can"]
    assert np.flatnonzero(objects.scene.valid).tolist() == [0, 1, 2, 3, 4, 5, 8, 9]
    offsets = objects.get_gaussians("café").means - objects.get_gaussians("mug").means
    np.testing.assert_allclose(offsets, [(0, 0, 2)] * 2)


def test_version_3_file_loads_with_its_poses_fill_and_history():
    objects = Objects(load_scene(STORED_DIRECTORY / "version3.ply"))
    objects.load(STORED_DIRECTORY / "version3.sago")
    block = objects["block"]
    assert block.indices.tolist() == list(range(416, 632))
    assert block.pose[:3].tolist() == [[0, -1, 0, 0.125], [1, 0, 0, 0], [0, 0, 1, 0.25]]
    assert block.support == pytest.approx([0, 0, 1, -0.1959], abs=1e-4)
    assert (block.attachment.frame, block.attachment.pose[2, 3]) == ("gripper", -0.75)
    assert objects["café"].scale == pytest.approx(2)
    assert [objects.revision, *map(objects.get_revision, objects)] == [7, 5, 7]
    assert objects.filled_indices.tolist() == list(range(632, 719))
    filled = objects.scene[objects.filled_indices]
    assert filled.means.mean(axis=0) == pytest.approx([0, 0, 0], abs=0.01)
    assert filled.harmonics.mean(axis=0)[0] == pytest.approx([0.65, 0.04, -0.56], abs=0.1)
    assert objects.scene.valid.sum() == 632 + 87 + 216 - 14
    assert objects.redo() == "remove café"
    descriptions = [objects.undo() for _ in range(5)]
    assert descriptions[1:] == ["attach block", "scale café", "duplicate block", "move block"]
    assert np.flatnonzero(objects.scene.valid).tolist() == list(range(632))


@pytest.mark.parametrize(
    "damage",
    [
        lambda manifest: manifest["objects"][0].update(pose=np.diag([2, 2, 2, 1]).tolist()),
        lambda manifest: manifest["objects"][0].update(support=[0, 0, float("nan"), 0]),
        lambda manifest: manifest["states"][1].update(objects=[99]),
        lambda manifest: manifest.update(fills=[]),
        lambda manifest: manifest.update(fills=[3]),
        lambda manifest: manifest.update(object_revisions=[]),
    ],
)
def test_damaged_version_3_file_is_rejected(tmp_path, damage):
    with (
        zipfile.ZipFile(STORED_DIRECTORY / "version3.sago") as source,
        zipfile.ZipFile(tmp_path / "damaged.sago", "w") as damaged,
    ):
        damage(manifest := json.loads(source.read("objects.json")))
        for name in source.namelist():
            content = json.dumps(manifest) if name == "objects.json" else source.read(name)
            damaged.writestr(name, content)
    with pytest.raises(ObjectError, match="is damaged"):
        Objects(load_scene(STORED_DIRECTORY / "version3.ply")).load(tmp_path / "damaged.sago")


def list_states(objects):
    """Return every value of every state of the history, which is left at its last state."""
    for _ in range(objects.history.current_index):
        objects.undo()
    states = []
    for _ in objects.history.states[1:]:
        description = objects.redo()
        values = [repr(objects[name]) for name in objects]
        scene = objects.scene
        gaussians = scene.table[scene.valid].tobytes()
        states.append((description, values, gaussians))
    return states


@pytest.mark.parametrize("file_name", ["version1.ply.sago", "version2.sago"])
def test_migrated_file_has_rigid_poses_and_is_saved_whole(tmp_path, file_name):
    objects = Objects(load_scene(STORED_DIRECTORY / "version1.ply"))
    objects.load(STORED_DIRECTORY / file_name)
    assert objects.get_revision("mug") == 1
    reopened = Objects(objects.original)
    reopened.load(objects.save(tmp_path / "migrated.sago"))
    assert list_states(reopened) == list_states(objects)

    local_means = {}
    while objects.history.current_index:
        for name in objects:
            pose = objects.get_pose(name)
            means = (objects.get_gaussians(name).means - pose[:3, 3]) @ pose[:3, :3]
            means /= objects[name].scale
            np.testing.assert_allclose(means, local_means.setdefault(name, means), atol=1e-5)
            np.testing.assert_allclose(means.mean(axis=0), 0, atol=0.1)
        objects.undo()
    assert {"mug", "can", "café"} <= local_means.keys()
