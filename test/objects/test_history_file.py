"""Saves under failure and concurrency."""

import errno
import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import make_random_scene, make_selection

from sago_ros import Objects, load_scene, save_scene
from sago_ros.errors import ConflictError, ObjectError, OutputError


@pytest.fixture
def scene_path(tmp_path):
    """A scene with the saved object "mug"."""
    path = tmp_path / "scene.ply"
    save_scene(make_random_scene(), path)
    objects = Objects.open(path)
    objects.keep(make_selection(np.arange(300) < 50), "mug")
    assert objects.save() == tmp_path / "scene.ply.sago"
    return path


def run_concurrently(function, arguments):
    """Call `function` on each argument at the same time, and return each exception or None."""
    barrier = threading.Barrier(len(arguments))

    def wait_and_call(argument):
        barrier.wait()
        function(argument)

    with ThreadPoolExecutor(len(arguments)) as pool:
        futures = [pool.submit(wait_and_call, argument) for argument in arguments]
    return [future.exception() for future in futures]


def test_save_does_not_replace_a_file_that_was_never_loaded(scene_path):
    with pytest.raises(OutputError, match="already exists"):
        Objects(load_scene(scene_path)).save()


@pytest.mark.parametrize("write", [Objects.save, Objects.export])
def test_scene_file_is_never_overwritten(scene_path, write):
    content = scene_path.read_bytes()
    with pytest.raises(OutputError, match="the scene itself"):
        write(Objects.open(scene_path), scene_path, overwrite=True)
    assert scene_path.read_bytes() == content


def test_sidecar_of_another_scene_is_rejected(scene_path):
    save_scene(make_random_scene(seed=1), scene_path, overwrite=True)
    with pytest.raises(ObjectError, match="another scene"):
        Objects.open(scene_path)


def test_truncated_sidecar_is_rejected(scene_path):
    sidecar = Objects.open(scene_path).path
    sidecar.write_bytes(sidecar.read_bytes()[:-30])
    with pytest.raises(ObjectError, match="is damaged"):
        Objects.open(scene_path)


def test_failed_save_reverts_the_edit(scene_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    objects = Objects.open(scene_path)
    center = objects.compute_center("mug")
    scene = objects.scene
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_disk_full)
        for edit in (lambda: objects.move("mug", (0.1, 0, 0)), lambda: objects.duplicate("mug")):
            with pytest.raises(OutputError, match="No space"):
                objects.edit_and_save(edit)
    assert (list(objects), objects.scene, objects.unsaved) == (["mug"], scene, False)
    objects.edit_and_save(lambda: objects.move("mug", (0.1, 0, 0)))
    offset = Objects.open(scene_path).compute_center("mug") - center
    assert offset == pytest.approx([0.1, 0, 0], abs=1e-6)
    assert sorted(os.listdir(scene_path.parent)) == ["scene.ply", "scene.ply.sago"]


def test_failed_transaction_reverts_all_its_edits(scene_path):
    objects = Objects.open(scene_path)
    with pytest.raises(ObjectError, match="no object"):
        objects.edit_and_save(lambda: (objects.duplicate("mug"), objects.remove("absent")))
    assert (list(objects), len(objects.scene)) == (["mug"], 300)


def test_exactly_one_concurrent_save_succeeds(scene_path):
    for round_index in range(10):
        writers = [Objects.open(scene_path) for _ in range(3)]
        for index, objects in enumerate(writers):
            objects.duplicate("mug", f"copy {round_index} {index}")
        errors = run_concurrently(Objects.save, writers)
        assert sum(isinstance(error, ConflictError) for error in errors) == 2
        assert list(Objects.open(scene_path)) == list(writers[errors.index(None)])


def test_all_concurrent_transactions_persist(scene_path):
    def move_five_times(objects):
        for _ in range(5):
            objects.edit_and_save(lambda: objects.move("mug", (1, 0, 0)))

    writers = [Objects.open(scene_path) for _ in range(3)]
    center = writers[0].compute_center("mug")
    assert run_concurrently(move_five_times, writers) == [None] * 3
    offset = Objects.open(scene_path).compute_center("mug") - center
    assert offset == pytest.approx([15, 0, 0], abs=1e-4)


def test_conflict_does_not_discard_unsaved_edits(scene_path):
    first = Objects.open(scene_path)
    second = Objects.open(scene_path)
    first.rename("mug", "cup")
    second.edit_and_save(lambda: second.duplicate("mug"))
    with pytest.raises(ConflictError, match="Another program"):
        first.edit_and_save(lambda: first.duplicate("cup"))
    assert list(first) == ["cup"]


def test_save_follows_a_symlink_and_keeps_the_mode(scene_path):
    link = scene_path.with_name("scene.ply.sago")
    target = link.rename(scene_path.with_name("target.sago"))
    link.symlink_to(target)
    target.chmod(0o600)
    objects = Objects.open(scene_path)
    objects.rename("mug", "cup")
    objects.save()
    assert link.is_symlink()
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
    objects.load(target)
    assert list(objects) == ["cup"]
