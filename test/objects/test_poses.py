import numpy as np
import pytest
from helpers import make_random_scene, make_selection
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from sago_ros import Objects
from sago_ros.errors import ObjectError, RevisionError
from sago_ros.geometry.camera import make_pose

SCENE = make_random_scene(90, 1)
SCENE = SCENE[SCENE.means[:, 0].argsort()]


def create_objects():
    objects = Objects(SCENE)
    objects.keep_all([make_selection(np.arange(90) // 30 == third) for third in (0, 2)], "part")
    return objects


def make_random_pose(seed):
    rng = np.random.default_rng(seed)
    return make_pose(Rotation.random(random_state=rng).as_matrix(), rng.normal(size=3))


def get_local_means(objects, name):
    pose = objects.get_pose(name)
    return (objects.get_gaussians(name).means - pose[:3, 3]) @ pose[:3, :3] / objects[name].scale


def test_pose_at_keep_is_that_of_the_box():
    objects = create_objects()
    assert list(objects) == ["part", "part 2"]
    np.testing.assert_allclose(objects.get_pose("part"), objects.shape(objects["part"]).box_pose)
    objects.get_pose("part")[:] = 0
    assert objects.get_pose("part").any()


@settings(max_examples=8)
@given(seed=st.integers(0, 999))
def test_frame_is_fixed_to_the_gaussians(seed):
    objects = create_objects()
    expected = get_local_means(objects, "part")
    pose = make_random_pose(seed)
    objects.rotate("part", seed)
    objects.scale("part", 2)
    objects.set_pose("part", pose)
    assert (objects.get_pose("part") == pose).all()
    assert objects["part"].up == pytest.approx(pose[:3, 2])
    objects.move("part", (1, 2, 3))
    objects.rename("part", "renamed")
    objects.duplicate("renamed", "copy", offset=(0, 1, 0))
    for name in ("renamed", "copy"):
        np.testing.assert_allclose(get_local_means(objects, name), expected, atol=1e-5)


def test_repeated_pose_is_no_edit_even_if_it_was_rounded():
    objects = create_objects()
    pose = make_random_pose(0).round(4)
    objects.set_pose("part", pose)
    history = objects.history
    objects.set_pose("part", pose)
    objects.set_pose("part", objects.get_pose("part"))
    assert objects.history is history
    assert np.linalg.det(history.current_state.placements[0].similarity) == pytest.approx(1, 1e-12)


@pytest.mark.parametrize(
    ("pose", "message"),
    [
        (np.eye(3), "4 x 4"),
        ("pose", "4 x 4"),
        (np.full((4, 4), np.nan), "finite"),
        (np.diag([2, 2, 2, 1]), "scales"),
        (np.diag([-1, 1, 1, 1]), "mirrors"),
        (make_random_pose(0).T, "last row"),
    ],
)
def test_one_invalid_pose_rejects_all(pose, message):
    objects = create_objects()
    history = objects.history
    with pytest.raises(ObjectError, match=message):
        objects.set_poses({"part": np.eye(4), "part 2": pose})
    assert objects.history is history


def test_several_poses_are_one_undo_step():
    objects = create_objects()
    objects.set_poses({"part": make_random_pose(1), "part 2": make_random_pose(2)})
    assert objects.undo() == "move 2 objects"
    assert objects.scene is SCENE
    assert objects.undo() == "keep 2 objects"
    assert not len(objects)


def test_revision_increases_with_each_change_of_the_object_and_is_stored(tmp_path):
    objects = create_objects()
    other_revision = objects.get_revision("part 2")
    revisions = [objects.get_revision("part")]
    for edit in (
        lambda: objects.set_pose("part", np.eye(4), expected_revision=revisions[0]),
        objects.undo,
        objects.redo,
        lambda: objects.scale("part", 2),
        objects.undo,
    ):
        edit()
        objects.load(objects.save(tmp_path / "objects.sago"))
        revisions.append(objects.get_revision("part"))
    assert revisions == sorted(set(revisions))
    assert objects.get_revision("part 2") == other_revision
    with pytest.raises(RevisionError, match=f"is {revisions[-1]}, not {revisions[0]}"):
        objects.set_pose("part", make_random_pose(0), expected_revision=revisions[0])
    assert not objects.unsaved


def test_correction_inherits_the_pose_and_another_object_does_not():
    objects = create_objects()
    objects.rotate("part", 170)
    pose = objects.get_pose("part")
    objects.keep(make_selection(np.arange(90) < 25), "part", "replace")
    assert (objects.get_pose("part") == pose).all()
    other = objects.keep(make_selection(np.arange(90) // 30 == 1), "part", "replace")
    np.testing.assert_allclose(other.pose, objects.shape(other).box_pose)


def test_detached_object_has_moved_with_its_frame(tmp_path):
    objects = create_objects()
    pose = objects.get_pose("part")
    gripper_pose = make_random_pose(1)
    motion = make_random_pose(2)
    objects.attach("part", "gripper", gripper_pose)
    objects.attach("part", "gripper", np.eye(4))  # a retry
    objects.load(objects.save(tmp_path / "objects.sago"))
    for edit in (
        lambda: objects.move("part", (1, 0, 0)),
        lambda: objects.set_pose("part", np.eye(4)),
        lambda: objects.attach("part", "other gripper", np.eye(4)),
    ):
        with pytest.raises(ObjectError, match="attached to 'gripper'"):
            edit()
    with pytest.raises(ObjectError, match="`frame_pose`"):
        objects.detach("part", np.zeros((4, 4)))
    objects.detach("part", motion @ gripper_pose)
    np.testing.assert_allclose(objects.get_pose("part"), motion @ pose, atol=1e-12)
    with pytest.raises(ObjectError, match="not attached"):
        objects.detach("part")
    assert [objects.undo(), objects.undo()] == ["detach part", "attach part"]


def test_group_of_more_edits_than_undo_steps_is_one_step_or_none():
    objects = create_objects()
    history = objects.history

    def remove_twice():
        with objects.group_edits("failure"):
            objects.remove("part")
            objects.remove("part")

    with pytest.raises(ObjectError, match="no object"):
        remove_twice()
    assert objects.history is history
    with objects.group_edits("many renames"):
        for _ in range(120):
            objects.rename("part", "part")
    assert [objects.undo(), objects.undo()] == ["many renames", "keep 2 objects"]
