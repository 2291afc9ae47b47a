import numpy as np
import pytest
from helpers import compute_iou, make_random_scene, make_selection
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from sago_ros import Camera, Objects, Scene, View
from sago_ros.errors import ObjectError, OverlapError
from sago_ros.geometry.camera import make_pose
from sago_ros.geometry.similarity import Similarity

EDITS = {  # each takes the objects and two of their names
    "move": lambda objects, name, _: objects.move(name, (1, 2, 3)),
    "rotate": lambda objects, name, _: objects.rotate(name, 40),
    "set_pose": lambda objects, name, other: objects.set_pose(
        name, objects.get_pose(other) @ make_pose(np.eye(3), (1, 0, 0))
    ),
    "scale": lambda objects, name, _: objects.scale(name, 2),
    "duplicate": lambda objects, name, _: objects.duplicate(name),
    "merge": lambda objects, name, other: objects.merge(name, other),
    "remove": lambda objects, name, _: objects.remove(name),
    "delete": lambda objects, name, _: objects.delete(name),
}


@pytest.fixture
def objects(demo):
    objects = Objects(demo.scene)
    for name in ("mug", "ball"):
        objects.keep(make_selection(demo.object_names == name), name)
    return objects


def take_snapshot(objects):
    scene = objects.scene
    indices = {name: objects[name].indices.tolist() for name in objects}
    poses = [objects.get_pose(name).tolist() for name in objects]
    valid_indices = np.flatnonzero(scene.valid).tolist()
    return indices, poses, valid_indices, scene.table[scene.valid].tobytes()


def test_gaussian_belongs_to_one_object(demo, objects):
    mug = objects["mug"].indices
    ball = objects["ball"].indices
    assert mug.tolist() == np.flatnonzero(demo.object_names == "mug").tolist()
    both = make_selection(np.isin(np.arange(len(demo.scene)), [*mug[:900], *ball]))
    objects.keep(both, "both", take_overlaps=True)
    assert list(objects) == ["mug", "both"]
    assert objects["mug"].indices[0] == mug[900]
    objects.rename("both", " ../Café ")
    objects.merge("../Cafe\N{COMBINING ACUTE ACCENT}", "mug")
    assert list(objects) == ["../Café"]
    assert len(objects["../Café"].indices) == len(mug) + len(ball)
    objects.delete("../Café")
    assert list(objects) == []
    assert objects.scene is demo.scene


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda objects: objects.move("cup", (1, 0, 0)), "no object named 'cup'"),
        (lambda objects: objects.move("mug", (1, np.nan, 0)), "`offset` must be three finite"),
        (lambda objects: objects.scale("mug", 0), "must stay between .* would be 0"),
        (lambda objects: objects.scale("mug", -1), "must stay between .* would be -1"),
        (lambda objects: objects.rename("mug", "ball"), "already"),
        (lambda objects: objects.rename("mug", "a\nb"), "one line"),
        (lambda objects: objects.duplicate("mug", "ball"), "already"),
        (lambda objects: objects.keep(objects["mug"], "cup"), "'cup' would take 100% of 'mug'"),
        (lambda objects: objects.keep(objects["mug"], "ball", "replace"), "100% of 'mug'"),
        (lambda objects: objects.keep(objects["mug"], "mug", "overwrite"), "`if_taken` must be"),
        (lambda objects: objects.redo(), "nothing to redo"),
    ],
)
def test_rejected_edit_changes_nothing(objects, edit, message):
    before = take_snapshot(objects)
    with pytest.raises(ObjectError, match=message):
        edit(objects)
    assert take_snapshot(objects) == before


@given(seed=st.integers(0, 999), degree=st.integers(1, 3))
def test_image_is_invariant_if_object_and_camera_have_the_same_transform(seed, degree):
    objects = Objects(make_random_scene(60, degree, seed))
    objects.keep(make_selection(np.ones(60, bool)), "all")
    camera = Camera.from_look_at((3, 1, 2), (0, 0, 0), (0, 0, 1), 50, 48, 48)
    before = objects.renderer.render([View(camera)])[0].colour

    center = objects.compute_center("all")
    rotation = Rotation.random(random_state=seed)
    objects.scale("all", 3)
    objects.rotate("all", np.degrees(rotation.magnitude()), rotation.as_rotvec())
    similarity = Similarity.from_parts(rotation.as_matrix(), center - 3 * rotation.apply(center), 3)
    after = objects.renderer.render([View(similarity.transform_camera(camera))])[0].colour
    assert np.abs(after.astype(int) - before).mean() < 0.1
    assert objects["all"].up == pytest.approx(rotation.apply([0, 0, 1]))


@given(
    edit_names=st.lists(st.sampled_from(["keep", "keep", *EDITS]), min_size=3, max_size=10),
    seed=st.integers(0, 99),
)
def test_random_edits_are_saved_undone_and_redone_exactly(tmp_path_factory, edit_names, seed):
    scene = make_random_scene(40, 1)
    objects = Objects(scene)
    rng = np.random.default_rng(seed)
    snapshots = []
    for edit_name in edit_names:
        if not objects.scene.valid.any():
            break
        snapshots.append(take_snapshot(objects))
        if edit_name == "keep" or not len(objects):
            mask = rng.random(len(objects.scene)) < 0.3
            mask[objects.scene.valid.argmax()] = True
            objects.keep(make_selection(mask), "object", "number", take_overlaps=True)
        else:
            EDITS[edit_name](objects, *rng.choice(list(objects), 2))
    for name in objects:
        expected = objects.scene[objects[name].indices]
        assert objects.get_gaussians(name).table.tobytes() == expected.table.tobytes()

    reopened = Objects(scene)
    reopened.load(objects.save(tmp_path_factory.mktemp("edits") / "a.sago"))
    assert take_snapshot(reopened) == take_snapshot(objects)
    for snapshot in reversed(snapshots):
        reopened.undo()
        assert take_snapshot(reopened) == snapshot
    for _ in snapshots:
        reopened.redo()
    assert take_snapshot(reopened) == take_snapshot(objects)


def test_keep_rejects_an_overlap_above_ten_percent():
    scene = make_random_scene()
    indices = np.arange(300)
    objects = Objects(scene[scene.means[:, 0].argsort()])
    objects.keep(make_selection(indices < 100), "first")
    with pytest.raises(OverlapError, match="11% of 'first'"):
        objects.keep(make_selection(indices >= 89), "second")
    objects.keep(make_selection(indices >= 90), "second")
    assert [len(objects[name].indices) for name in objects] == [90, 210]


def test_indices_of_an_undone_copy_are_not_reused(objects):
    undone_copy = objects.duplicate("mug")
    objects.undo()
    assert objects.duplicate("ball").indices[0] == undone_copy.indices[-1] + 1
    with pytest.raises(ObjectError, match="still in the scene"):
        objects.keep(undone_copy, "again")


def test_segmenter_uses_the_edited_scene_and_lists_overlaps(demo, editable_segmenter):
    objects = editable_segmenter.objects
    for name in ("mug", "can", "ball"):
        objects.keep(make_selection(demo.object_names == name), name)
    objects.move("ball", objects.compute_center("mug") - objects.compute_center("ball"))
    objects.remove("mug")
    assert objects.scene.valid[demo.object_names == "ball"].all()  # although it was in the mug
    result = editable_segmenter.segment(demo.camera, demo.make_box_prompt("mug"))
    assert compute_iou(result.mask, demo.object_names == "ball") > 0.95
    assert result.overlaps == ("ball",)


def test_remove_takes_interior_gaussians_and_leaves_the_table(demo):
    ball = demo.object_names == "ball"
    interior = demo.scene[np.random.default_rng(0).choice(np.flatnonzero(ball), 300)].table
    for axis, center in zip("xyz", demo.scene.means[ball].mean(axis=0), strict=True):
        interior[axis] = center + (interior[axis] - center) * np.linspace(0, 0.75, 300)
    objects = Objects(Scene(np.concatenate([demo.scene.table, interior])))
    objects.keep(make_selection(ball), "ball")
    objects.remove("ball")
    assert objects.scene.valid.tolist() == [*~ball, *[False] * 300]
