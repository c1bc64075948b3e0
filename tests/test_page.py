"""The labelling page's server: the loop, and that nothing is lost."""

import errno
import io
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest
import torch
from page_helpers import SHAPE, Tab, make_photos, serving, stored, until, values_of
from PIL import Image

from fsscli.labelling.entries import Entry
from fsscli.labelling.outputs import OutputFolder
from fsscli.labelling.predict import Predicting
from fsscli.page import edit_log, right_of_way
from fsscli.page.order import Order
from fsscli.page.server import listen, only_page_of
from fsscli.segmenter.segmenter import Segmenter

pytestmark = pytest.mark.usefixtures("quick_fits")

SAMPLE = Path(__file__).parent / "samples" / "stored" / "edits-1"
BOX = ("--support", "photos/0.png", "--box", "20,30,60,70", "--name", "square")


@pytest.fixture(autouse=True)
def photos(clean_environment, monkeypatch):
    monkeypatch.setenv("FSS_CLICK_WEIGHTS", "random")
    return make_photos()


@pytest.fixture
def server(fusion_run):
    with serving(fusion_run) as running:
        yield running


@pytest.fixture
def tab(server):
    """It shows the first image."""
    tab = Tab(server.address)
    tab.open(0)
    return tab


def picture(tab, index, **content):
    return np.asarray(Image.open(io.BytesIO(tab.send(f"images/{index}/photo", **content).content)))


def test_an_accepted_mask_is_stored_and_learnt_and_an_untouched_image_follows_the_fit(tab, server):
    assert tab.view["blank"]
    tab.open(1)
    tab.open(0)
    painted = tab.paint()
    assert tab.report["states"] == "euuu"
    assert tab.accept() in (1, 2, 3)
    assert np.array_equal(stored(0), painted)
    report = tab.settled()
    assert (report["states"], [item["name"] for item in report["classes"]]) == ("auuu", ["object"])
    until(lambda: "1" not in tab.report["revisions"])
    assert tab.open(1)["blank"]  # it changes only when the page asks
    assert not tab.open(1, renew=True)["blank"]
    predicted = server.desk.learner.segmenter.predict("photos/1.png").labels
    assert np.mean(tab.labels == predicted) > 0.97
    assert np.array_equal(values_of(tab.open(0, renew=True)["labels"]), painted)


def test_the_next_image_is_the_least_sure_and_a_skipped_one_comes_last():
    entries = [Entry(str(number), "") for number in range(5)]
    entries[0] = Entry("0", "", state="corrected")
    entries[4] = Entry("4", "", state="predicted", confidence=0.6)
    order = Order(5)
    order.note(2, 1, 0.9)
    order.note(3, 1, 0.5)
    assert order.least_sure(entries, (), 9) == [3, 4, 2, 1]
    assert (order.to_survey(entries, (), 1), order.to_survey(entries, (), 2)) == (4, 3)
    order.skip(3)
    assert order.least_sure(entries, {4}, 9) == [2, 1, 3]


def test_the_server_gets_the_least_sure_image_ready(tab, server):
    tab.paint()
    tab.accept()
    fit, desk = tab.settled()["fit"], server.desk
    until(lambda: desk.order.to_survey(desk.entries(), {0}, fit) is None)
    confidence = {index: desk.learner.segmenter.predict(f"photos/{index}.png").confidence for index in (1, 2, 3)}
    least_sure = min(confidence, key=confidence.get)
    until(lambda: least_sure in desk.open_images())
    assert tab.post("next")["next"] == least_sure
    assert "preview" not in tab.post(f"images/{least_sure}")


def test_images_are_got_ready_during_a_refit_and_stopping_ends_the_refit(fusion_run, monkeypatch):
    def endless(segmenter):
        with segmenter.reporter.track("Fitting", 1) as advance:
            until(lambda: advance(0))

    monkeypatch.setattr(Segmenter, "prepare", endless)
    with serving(fusion_run) as server:
        tab = Tab(server.address)
        tab.open(0)
        tab.paint()
        tab.open(tab.accept())
        until(lambda: len(server.desk.open_images()) == 4)
        assert tab.report["learning"]
    assert [notice for notice in server.desk.notices.latest() if notice["error"]] == []


def test_the_first_image_is_encoded_before_a_page_asks_for_it(server):
    until(lambda: 0 in server.desk.open_images())
    assert "preview" not in Tab(server.address).post("images/0")


def test_tensor_work_in_the_background_stands_still_while_the_user_waits(monkeypatch):
    monkeypatch.setattr(right_of_way, "LONGEST_SECONDS", 600)
    way = right_of_way.RightOfWay()

    def work():
        with way:
            return torch.ones(3).sum().item()

    with ThreadPoolExecutor() as pool:
        with way.claimed():
            background = pool.submit(work)
            assert torch.ones(2).sum() == 2
            assert not wait([background], 0.1).done
        assert background.result() == 3
        monkeypatch.setattr(right_of_way, "LONGEST_SECONDS", 0.05)
        with way.claimed():  # as a request that needs the background's result
            assert pool.submit(work).result() == 3


def test_edits_come_back_exactly_after_a_restart_a_refit_a_rename_and_a_torn_line(fusion_run):
    with serving(fusion_run) as server:
        tab = Tab(server.address)
        tab.open(1)
        clicked = tab.act("click", x=45, y=50)
        tab.post("classes/rename", name="object", to="cell")
        tab.post("classes/add", name="object")
        painted = tab.paint(100, 20, name="object")
        erased = tab.act("erase", points=[[45, 50], [100, 20]], radius=3)
        tab.act("undo")
        tab.open(0)
        tab.paint(name="cell")
        tab.accept()
    (log,) = Path("out/.fss/edits").iterdir()
    assert json.loads(log.read_text().splitlines()[0]) == {"format": "fss-edits", "version": 1, "name": "1"}
    log.write_bytes(log.read_bytes() + b'{"action": {"ki')
    with serving(fusion_run) as server:
        tab = Tab(server.address)
        assert tab.settled()["states"] == "aeuu"
        tab.open(tab.post("next")["next"], renew=True)
        assert (painted[50, 45], painted[20, 100]) == (1, 2)
        assert np.array_equal(tab.labels, painted)
        assert np.array_equal(tab.act("redo"), erased)
        tab.act("undo")
        assert np.array_equal(tab.act("undo"), clicked)
        assert all(map(json.loads, log.read_text().splitlines()))


def test_edits_of_format_1_open_with_their_mask_and_their_undo_steps(fusion_run):
    """The sample is of a click, a box, a scribble, a brush stroke, and an eraser's that was undone."""
    shutil.copy(SAMPLE / "image.png", "photos/0.png")
    shutil.copytree(SAMPLE / ".fss", "out/.fss")
    with serving(fusion_run) as server:
        tab = Tab(server.address)
        tab.post("classes/add", name="cell")
        tab.open(0)
        assert np.array_equal(tab.labels, np.asarray(Image.open(SAMPLE / "mask.png")))
        assert (tab.labels[20, 100], tab.act("redo")[20, 100]) == (1, 0)


def test_none_here_can_be_undone_after_it_is_accepted(tab):
    painted = tab.paint()
    tab.act("clear")
    tab.accept()
    assert not stored(0).any()
    assert np.array_equal(tab.act("undo"), painted)
    assert tab.report["states"][0] == "e"
    tab.act("redo")
    assert tab.report["states"][0] == "a"


def test_a_second_tab_cannot_act_on_a_mask_that_it_has_not_seen(tab, server):
    other = Tab(server.address)
    other.open(0)
    painted = tab.paint()
    for answer in (other.try_to("actions", action={"kind": "clear"}), other.try_to("accept")):
        assert answer.status_code == 409
        assert "another tab" in answer.text
    assert other.report["revisions"]["0"] == tab.view["revision"]
    assert np.array_equal(values_of(other.open(0)["labels"]), painted)


def test_a_full_disk_refuses_the_step_and_keeps_those_before(tab, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    painted = tab.paint()
    (log,) = Path("out/.fss/edits").iterdir()
    saved = log.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(edit_log.os, "fsync", full)
        for answer in (tab.try_to("actions", action={"kind": "clear"}), tab.try_to("accept")):
            assert answer.status_code == 500
            assert "No space left" in answer.text
    assert log.read_bytes() == saved
    tab.accept()
    assert np.array_equal(stored(0), painted)


def test_a_predict_run_beside_it_keeps_accepted_masks_and_edits(tab, fss, fusion_run):
    accepted = tab.paint()
    tab.accept()
    tab.open(1)
    edited = tab.paint(90, 20)
    assert fss("predict", "photos", *BOX, "--weights", fusion_run.folder, "--out", "out", tiny=False).code == 0
    assert tab.report["states"] == "aepp"
    assert [item["name"] for item in tab.report["classes"]] == ["object", "square"]
    tab.accept()
    assert np.array_equal(stored(0), accepted)
    assert np.array_equal(stored(1), edited)


def test_an_image_that_is_not_encoded_yet_is_shown_at_once_with_its_stored_mask(server):
    labels = np.eye(*SHAPE, dtype=np.uint8) * server.desk.out.classes.add("line")
    server.desk.out.accept("2", labels)
    view = Tab(server.address).post("images/2")
    assert (view["preview"], view["width"], view["revision"]) == (True, SHAPE[1], None)
    assert np.array_equal(values_of(view["labels"]), labels)


def test_it_continues_a_folder_that_predict_has_filled(fss, fusion_run):
    flags = ("--weights", fusion_run.folder, "--out", "out", "--no-absence")
    assert fss("predict", "photos", *BOX, *flags, tiny=False).code == 0
    with serving(fusion_run) as server:
        tab, entries = Tab(server.address), OutputFolder(Path("out")).images()
        index = tab.post("next")["next"]
        assert entries[index].confidence == min(entry.confidence for entry in entries)
        assert not tab.open(index)["blank"]
        assert stored(index).any()
        assert np.array_equal(tab.labels, stored(index))


def test_a_mask_corrected_elsewhere_is_shown_and_never_replaced_unasked(tab):
    tab.paint()
    tab.accept()
    elsewhere = OutputFolder(Path("out"))
    elsewhere.accept("0", np.ones(SHAPE, np.uint8))
    assert "0" not in tab.report["revisions"]
    tab.open(0)
    assert tab.labels.all()
    edited = tab.act("erase", points=[[5, 5]], radius=4)
    elsewhere.accept("0", np.zeros(SHAPE, np.uint8))
    assert "Accept again" in tab.try_to("accept").text
    assert not stored(0).any()
    tab.accept()
    assert np.array_equal(stored(0), edited)


def test_classes_keep_their_numbers_and_a_removed_one_leaves_every_mask(tab, server):
    for name in ("a", "b", "c"):
        tab.post("classes/add", name=name)
    for index in (0, 1):
        tab.open(index)
        tab.act("clear")
        tab.paint(name="a")
        tab.paint(100, name="c")
        if index == 0:
            tab.accept()
            tab.settled()
    tab.post("classes/remove", name="a")
    for name, to in (("b", "spare"), ("c", "b"), ("spare", "c")):
        tab.post("classes/rename", name=name, to=to)
    assert [(item["number"], item["name"]) for item in tab.settled()["classes"]] == [(2, "c"), (3, "b")]
    assert server.desk.learner.segmenter.classes == ["c", "b"]
    tab.open(1)
    assert "no class a" in tab.try_to("actions", action={"kind": "click", "x": 1, "y": 1, "name": "a"}).text
    tab.accept()
    assert np.unique(stored(0)).tolist() == np.unique(stored(1)).tolist() == [0, 3]
    assert tab.settled()["notices"] == []


def test_labelling_the_rest_can_be_stopped_and_goes_on_from_there(tab, monkeypatch):
    tab.post("jobs/rest")
    assert "no example yet" in tab.settled()["notices"][-1]["text"]
    painted = tab.paint()
    tab.accept()
    photos = Predicting._photos

    def stopping(*arguments):
        tab.post("jobs/stop")
        yield next(photos(*arguments))

    with monkeypatch.context() as patch:
        patch.setattr(Predicting, "_photos", stopping)
        tab.post("jobs/rest")
        report = tab.settled()
    assert (report["states"], report["notices"][-1]["text"][:22]) == ("apuu", "Labelled 1 of 3 images")
    tab.post("jobs/rest")
    report = tab.settled()
    assert (report["states"], report["notices"][-1]["text"][:22]) == ("appp", "Labelled 2 of 2 images")
    assert np.array_equal(stored(0), painted)


def test_the_taught_file_predicts_as_the_page_does_and_replaces_no_other(tab, server):
    tab.paint()
    tab.accept()
    Path("out/taught.fss").write_text("earlier")
    tab.post("jobs/teach")
    assert "taught-2.fss" in tab.settled()["notices"][-1]["text"]
    own, taught = server.desk.learner.segmenter, Segmenter.load("out/taught-2.fss", device="cpu")
    assert np.array_equal(taught.predict("photos/2.png").labels, own.predict("photos/2.png").labels)
    assert Path("out/taught.fss").read_text() == "earlier"
    with serving(None, taught, out="other") as second:
        tab = Tab(second.address)
        assert [item["name"] for item in tab.settled()["classes"]] == ["object"]
        assert not tab.open(2)["blank"]
        assert np.array_equal(tab.labels, own.draft("photos/2.png").labels)


def test_an_unreadable_image_says_why_and_a_replaced_one_keeps_its_edits_aside(tab):
    tab.paint()
    Path("photos/1.png").write_text("no image")
    Image.new("RGB", (50, 40)).save("photos/0.png")
    assert "1.png cannot be read" in tab.open(1)["error"]
    assert tab.open(0)["width"] == 50
    assert not tab.labels.any()
    (kept,) = Path("out/.fss/edits").iterdir()
    assert (tab.report["states"], kept.name in tab.report["notices"][-1]["text"]) == ("uxuu", True)


def test_a_large_image_is_sent_coarsely_and_any_window_of_it_exactly(fusion_run):
    pixels = np.random.default_rng(0).integers(0, 256, (300, 3300, 3), np.uint8)
    Image.fromarray(pixels).save("large.bmp")
    window = {"left": 3000, "top": 100, "right": 3100, "bottom": 150, "step": 1}
    with serving(fusion_run, inputs=["large.bmp"]) as server:
        tab = Tab(server.address)
        tab.open(0)
        assert tab.paint(3010, 120, 0.5).shape == picture(tab, 0).shape[:2] == (100, 1100)
        assert np.argwhere(values_of(tab.try_to("labels", window=window).json())).tolist() == [[20, 10]]
        assert np.array_equal(picture(tab, 0, window=window), pixels[100:150, 3000:3100])


def test_brightness_shows_more_of_a_deep_image_than_its_8_bits_hold(fusion_run):
    values = np.tile(np.arange(200, dtype=np.uint16) * 16, (20, 1))
    values[10:] *= 16
    Image.fromarray(values).save("deep.png")
    with serving(fusion_run, inputs=["deep.png"]) as server:
        plain, bright = (picture(Tab(server.address), 0, brightness=stops)[0, :, 0] for stops in (0, 4))
    assert len(set(plain)) <= 17
    assert len(set(bright)) == 200


def test_bad_starts_get_one_error_before_any_model_is_loaded(fss):
    def error(*words):
        return fss("label", *words, "--weights", "none-such", "--no-browser", tiny=False).error

    assert "does not exist" in error("missing", "--out", "out")
    assert "is a file" in error("photos", "--out", "photos/0.png")
    with listen(0) as listener:
        assert "is in use" in error("photos", "--out", "out", "--port", listener.getsockname()[1])
    with only_page_of(Path("out")):
        assert "Another fss label" in error("photos", "--out", "out", "--port", 0)
