"""Steps that overlap: the ordered map, and labelling a folder on many cores."""

import threading
import time
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fsscli import Segmenter, devices
from fsscli.labelling.outputs import OutputFolder
from fsscli.labelling.predict import label_folder
from fsscli.threads import in_threads


@given(st.lists(st.integers(0, 2), max_size=8), st.integers(0, 3))
def test_results_keep_their_order_and_few_items_are_drawn_ahead(pauses, threads):
    drawn = []

    def work(place):
        time.sleep(pauses[place] / 1000)
        return place

    items = (drawn.append(place) or place for place in range(len(pauses)))
    found = [(place, len(drawn)) for place in in_threads(work, items, threads)]
    assert found == [(place, min(len(pauses), place + 1 + threads)) for place in range(len(pauses))]


def test_an_error_comes_in_its_turn_once_the_other_work_is_finished():
    finished = []

    def work(number):
        time.sleep(number / 100)
        finished.append(1 / (number - 1))

    with pytest.raises(ZeroDivisionError):
        list(in_threads(work, range(100), 2))
    assert finished == [-1, 1, 0.5]


def test_on_many_cores_batches_are_predicted_side_by_side_and_give_the_same_files(
    voc_template, fusion_run, monkeypatch
):
    def files(name, cores):
        torch.set_num_threads(1)  # the last bits of what is learnt depend on it
        segmenter = Segmenter.load(fusion_run.folder, device="cpu", fit=False, cache=Path(f"{name}-cache"))
        segmenter.add_examples(voc_template, ["bus"], shots=2)
        segmenter.expected_iou()
        torch.set_num_threads(cores)
        assert label_folder(segmenter, photos, Path(name), {"coco", "yolo"}, absence=False).images == 12
        assert any(entry.labels for entry in OutputFolder(Path(name)).images())
        return {path.relative_to(name): path.read_bytes() for path in Path(name).rglob("[!.]*.*")}

    def predict_together(*arguments, predict=Segmenter.predict_photos):
        teams.append(torch.get_num_threads())
        meeting.wait(60)
        return predict(*arguments)

    photos, meeting, teams = sorted(voc_template.glob("JPEGImages/val*"))[:12], threading.Barrier(3), []
    usual = torch.get_num_threads()
    try:
        expected = files("alone", 1)
        monkeypatch.setattr(devices, "CORES_A_LANE", 1)
        monkeypatch.setattr(Segmenter, "predict_photos", predict_together)
        found = files("together", 3)
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(usual)
    assert teams == [1] * 6
    assert found == expected
