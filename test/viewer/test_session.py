"""The viewer's commands on the demo scene, with the real models and without a browser."""

import copy
import io
import zipfile

import numpy as np
import pytest
from helpers import compute_iou, make_selection

from sago_ros import Camera, Objects, Prompt, load_scene
from sago_ros.errors import NotFoundError, ObjectError, PromptError
from sago_ros.viewer.backend import Question, ViewerResult
from sago_ros.viewer.framing import find_framing_view
from sago_ros.viewer.local import LocalBackend
from sago_ros.viewer.messages import describe_error
from sago_ros.viewer.selection import subtract_prompt
from sago_ros.viewer.session import Mode, ViewerSession


class Driver:
    """A session on the demo scene, whose objects are addressed by their true names."""

    def __init__(self, demo, get_segmenter, path):
        def create_segmenter():
            segmenter = copy.copy(get_segmenter())
            segmenter.objects = self.objects
            return segmenter

        self.demo = demo
        self.objects = Objects(demo.scene)
        self.objects.path = path
        if path and path.exists():
            self.objects.load(path)
        self.backend = LocalBackend(self.objects, None, create_segmenter)
        self.session = ViewerSession(self.backend)

    def get_mask(self, *names):
        return np.isin(self.demo.object_names, names)

    def get_selected_mask(self):
        return np.isin(np.arange(len(self.demo.scene)), self.session.selection.gaussians.indices)

    def receive(self, *names):
        result = ViewerResult(make_selection(self.get_mask(*names)))
        return self.session.show_external_result(lambda: result)

    def select(self, *names):
        """Select the true Gaussians, without running the models."""
        self.session.clear_selection()
        self.receive(*names)
        self.session.claim_selection()

    def keep(self, *names):
        for name in names:
            self.select(name)
            assert self.session.keep(name).startswith(f"Kept {name}.")

    def prompt(self, prompt, mode=Mode.REPLACE):
        return self.session.apply_prompt(self.demo.camera, prompt, mode, lambda *_: None)

    def click(self, name, mode=Mode.REPLACE):
        return self.prompt(
            Prompt([self.demo.make_box_prompt(name).marked_pixels.mean(axis=0)]), mode
        )

    def answer(self, question, label):
        assert isinstance(question, Question), question
        return self.session.answer(question.options[label])


@pytest.fixture
def start(demo, request, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    return lambda path=tmp_path / "scene.ply.sago": Driver(
        demo, lambda: request.getfixturevalue("segmenter"), path
    )


@pytest.fixture
def driver(start):
    return start()


@pytest.fixture
def session(driver):
    return driver.session


def test_undo_reverts_a_correction_before_the_last_keep(driver, session):
    driver.keep("can")
    driver.select("mug")
    driver.click("ball", Mode.ADD)
    assert (
        compute_iou(corrected := driver.get_selected_mask(), driver.get_mask("mug", "ball")) > 0.9
    )
    assert session.step_history("undo") == "Undone: add to the selection."
    assert np.array_equal(driver.get_selected_mask(), driver.get_mask("mug"))
    assert list(driver.objects) == ["can"]
    assert session.step_history("redo") == "Redone: add to the selection."
    assert np.array_equal(driver.get_selected_mask(), corrected)


def test_found_objects_are_selected_and_kept_in_one_step(driver, session, monkeypatch):
    names = "mug", "can", "ball"
    results = [ViewerResult(make_selection(driver.get_mask(name))) for name in names]
    monkeypatch.setattr(driver.backend, "segment_scene", lambda *_: results)
    driver.keep("mug")
    assert session.find_all(driver.demo.camera, lambda *_: None).startswith("Objects found: 3.")
    assert all(np.ptp(each.thumbnail) > 50 for each in session.found)
    session.select_found(session.found[0])
    assert session.selection.object_name == "mug"
    session.keep_found()
    assert list(session.snapshot.poses) == ["mug", "object", "object 2"]
    with pytest.raises(ObjectError, match="kept or removed already"):
        session.keep_found()
    session.edit_object("remove", "object")
    with pytest.raises(ObjectError, match="has been removed"):
        session.select_found(session.found[1])
    session.step_history("undo")
    assert session.step_history("undo") == "Undone: keep 2 objects."


def test_text_selects_a_kept_object_by_its_name_from_any_view(driver, session):
    driver.keep("mug")
    camera = Camera.from_look_at((0, 0, -1), (0, 0, -2), (0, 1, 0), 50, 32, 32)
    session.find_text(camera, " MUG ", Mode.REPLACE, lambda *_: None)
    assert session.selection.object_name == "mug"
    eye, center = find_framing_view(
        session.snapshot.renderer, session.selection.gaussians, camera.position
    )
    assert center == pytest.approx(driver.objects.compute_center("mug"), abs=0.01)
    assert eye[2] > center[2]  # the table hides it from below
    with pytest.raises(PromptError, match="Type some words"):
        session.search_scene(" ", lambda *_: None)


def test_model_download_is_an_archive_of_a_kept_object(driver, session):
    driver.select("ball")
    with pytest.raises(ObjectError, match="keep the selection first"):
        session.export_model("selection", "", ".obj", 1)
    session.keep("ball")
    file_name, content = session.export_model("object", "ball", ".stl", 1)
    assert file_name == "ball.stl.zip"
    assert zipfile.ZipFile(io.BytesIO(content)).namelist() == ["model.stl"]


def test_undo_restores_the_selection_of_a_keep_and_of_a_clear(driver, session):
    driver.keep("mug")
    assert session.selection is None
    assert session.step_history("undo") == "Undone: keep mug."
    assert not driver.objects
    session.clear_selection()
    assert session.selection is None
    assert session.step_history("undo") == "Undone: clear the selection."
    assert np.array_equal(driver.get_selected_mask(), driver.get_mask("mug"))


def test_undo_continues_with_the_saved_history(start):
    (first := start()).keep("mug")
    first.backend.save()
    second = start()
    assert second.session.step_history("undo") == "Undone: keep mug."
    with pytest.raises(ObjectError, match="nothing to undo"):
        second.session.step_history("undo")
    assert second.session.step_history("redo") == "Redone: keep mug."
    assert list(second.objects) == ["mug"]


@pytest.mark.parametrize("kind", ["box", "text"])
def test_mode_applies_to_boxes_and_text(driver, demo, kind):
    prompt = demo.make_box_prompt("ball") if kind == "box" else Prompt(text="ball")
    driver.select("mug")
    driver.prompt(prompt, Mode.ADD)
    assert compute_iou(driver.get_selected_mask(), driver.get_mask("mug", "ball")) > 0.9
    driver.select("mug", "ball")
    driver.prompt(prompt, Mode.SUBTRACT)
    assert np.array_equal(driver.get_selected_mask(), driver.get_mask("mug"))


@pytest.mark.parametrize("finds_mug", [False, True])
def test_box_on_a_part_subtracts_only_that_part(driver, demo, finds_mug):
    mug = make_selection(driver.get_mask("mug"))
    x0, y0, x1, y1 = demo.make_box_prompt("mug").box
    prompt = Prompt(box=(x1 - 30, y0, x1, y1))
    found = mug if finds_mug else None
    remaining = subtract_prompt(driver.objects.renderer, mug, demo.camera, prompt, found)
    is_outside = demo.camera.project(demo.scene.means[mug.indices])[0][:, 0] < x1 - 30
    assert 0 < (~is_outside).mean() < 0.5 < (x1 - 30 - x0) / (x1 - x0)
    assert np.array_equal(remaining.indices, mug.indices[is_outside])


def test_subtraction_leaves_no_fragments(driver, demo):
    ball = make_selection(driver.get_mask("ball"))
    both = make_selection(driver.get_mask("ball", "mug"))
    most_of_ball = make_selection(driver.get_mask("ball") & (demo.scene.means[:, 2] > 0.002))
    assert len(most_of_ball.indices) < len(ball.indices)
    arguments = both, demo.camera, Prompt(text="ball"), most_of_ball
    remaining = subtract_prompt(driver.objects.renderer, *arguments)
    assert np.array_equal(remaining.indices, np.flatnonzero(driver.get_mask("mug")))


def test_subtraction_needs_a_selection(driver):
    with pytest.raises(PromptError, match="Nothing is selected"):
        driver.click("mug", Mode.SUBTRACT)


def test_prompt_that_finds_nothing_clears_the_highlight(driver, session):
    driver.select("mug")
    with pytest.raises(NotFoundError):
        driver.prompt(Prompt(text="a bicycle"))
    assert session.selection is None


def test_refused_rename_leaves_the_current_object(driver, session):
    driver.keep("mug", "ball", "can")
    session.choose_object("mug")
    session.set_hidden("mug", True)
    with pytest.raises(ObjectError, match="already"):
        session.edit_object("rename", session.current_name, new_name="can")
    assert session.edit_object("rename", session.current_name, new_name=" cup ") == (
        "Renamed mug to cup."
    )
    assert list(driver.objects) == ["cup", "ball", "can"]
    assert (session.current_name, session.hidden_names) == ("cup", {"cup"})


def test_repeated_remove_has_no_second_target(driver, session):
    driver.keep("mug", "ball")
    session.edit_object("remove", session.current_name)
    session.refresh()
    with pytest.raises(ObjectError, match="Choose an object"):
        session.edit_object("remove", session.current_name)
    assert list(driver.objects) == ["mug"]


def test_correction_changes_the_selected_object(driver, session):
    driver.keep("mug")
    count = len(driver.objects["mug"].indices)
    session.select_object("mug")
    session.edit_object("rename", "mug", new_name="pair")
    assert driver.click("ball", Mode.ADD).startswith("Corrected pair")
    expected_count = driver.get_mask("mug", "ball").sum()
    assert len(driver.objects["pair"].indices) == pytest.approx(expected_count, rel=0.06)
    assert session.step_history("undo") == "Undone: correct pair."
    assert len(driver.objects["pair"].indices) == driver.get_selected_mask().sum() == count
    session.edit_object("remove", "pair")
    assert session.selection is None


def test_keep_asks_before_it_takes_or_replaces_an_object(driver, session):
    driver.keep("mug", "can")
    driver.select("mug", "ball")
    question = session.keep("pair")
    assert "100% of mug" in question.text
    driver.answer(question, "Cancel")
    assert list(driver.objects) == ["mug", "can"]
    question = driver.answer(session.keep("can"), "Replace it")
    assert list(driver.objects) == ["mug", "can"]
    driver.answer(question, "Take them")
    assert list(driver.objects) == ["can"]
    assert len(driver.objects["can"].indices) >= driver.get_mask("mug", "ball").sum()


def test_external_result_replaces_only_an_unclaimed_selection(driver, session):
    driver.receive("can")
    driver.receive("mug")
    session.claim_selection()
    assert "Your selection is unchanged" in driver.receive("ball")
    assert np.array_equal(driver.get_selected_mask(), driver.get_mask("mug"))


def test_external_edits_update_the_selection_but_not_the_current_object(driver, session):
    driver.keep("can")
    driver.receive("mug")
    driver.objects.keep(make_selection(driver.get_mask("mug")), "theirs")
    assert "Another client" in session.refresh()
    assert (session.selection.object_name, session.current_name) == ("theirs", "can")
    driver.objects.remove("theirs")
    session.refresh()
    assert session.selection is None
    assert session.step_history("undo") == "Undone: remove theirs."


def test_hidden_object_blocks_a_click(driver, session):
    driver.keep("mug")
    session.set_hidden("mug", True)
    with pytest.raises(PromptError, match="hidden"):
        driver.click("mug")


@pytest.mark.parametrize("suffix", [".ply", ".spz", ".glb"])
def test_export_of_the_selection_an_object_and_the_edited_scene(driver, session, tmp_path, suffix):
    def download(scope, name=""):
        file_name, content = session.export(scope, name, suffix)
        (tmp_path / file_name).write_bytes(content)
        return file_name.removesuffix(suffix), len(load_scene(tmp_path / file_name))

    driver.keep("mug")
    session.edit_object("rename", "mug", new_name="../a mug")
    mug_count = len(driver.objects["../a mug"].indices)
    assert download("object", "../a mug") == ("a_mug", mug_count)
    session.edit_object("remove", "../a mug")
    assert download("scene") == ("scene", len(driver.demo.scene) - mug_count)
    driver.select("ball")
    assert download("selection") == ("selection", driver.get_mask("ball").sum())
    assert not driver.objects


def test_scene_without_a_file_is_saved_and_loaded_again(start, tmp_path):
    (first := start(None)).keep("mug")
    assert str(tmp_path / "data/sago") in first.backend.save()
    assert list(start(None).objects) == ["mug"]


@pytest.mark.parametrize(
    ("choice", "saved", "copied", "copy_name"),
    [
        ("Save mine", "mug", "ball", "scene.ply.sago.backup1"),
        ("Load theirs", "ball", "mug", "scene.ply.sago.unsaved1"),
    ],
)
def test_save_conflict_loses_neither_version(start, tmp_path, choice, saved, copied, copy_name):
    mine = start()
    theirs = start()
    mine.keep("mug")
    theirs.keep("ball")
    theirs.backend.save()
    assert copy_name in mine.answer(mine.backend.save(), choice)
    assert list(mine.session.snapshot.objects) == list(start().objects) == [saved]
    assert list(start(tmp_path / copy_name).objects) == [copied]
    assert mine.backend.save().startswith("Saved in")


def test_unsaved_edits_are_offered_until_they_are_saved(start, tmp_path):
    first = start()
    other = start()
    first.keep("mug")
    first.backend.close()
    other.keep("ball")
    other.backend.save()
    for choice in ("Not now", "Restore", "Restore"):
        driver = start()
        driver.answer(driver.backend.offer_recovery(), choice)
        assert list(driver.session.snapshot.objects) == ["mug" if choice == "Restore" else "ball"]
        driver.backend.close()
        assert len(list(tmp_path.glob("*.unsaved*"))) == 1
    driver = start()
    driver.answer(driver.backend.offer_recovery(), "Restore")
    driver.backend.save()
    assert (list(start().objects), start().backend.offer_recovery()) == (["mug"], None)
    assert list(start(tmp_path / "scene.ply.sago.backup1").objects) == ["ball"]


def test_unsaved_edits_survive_an_unwritable_directory(start, tmp_path):
    (tmp_path / "file").touch()
    (first := start(tmp_path / "file/scene.ply.sago")).keep("mug")
    first.backend.close()
    second = start(tmp_path / "file/scene.ply.sago")
    second.answer(second.backend.offer_recovery(), "Discard")
    assert (list(second.objects), second.backend.offer_recovery()) == ([], None)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("The prompt is on a floor.", "That is a floor."),
        ("The negative click would leave nothing.", "Taking that away would leave nothing."),
        ("Nothing looks like 'the result'.", "Nothing looks like 'the result'."),
    ],
)
def test_errors_use_the_terms_of_the_page(message, expected):
    assert describe_error(NotFoundError(message)) == expected
