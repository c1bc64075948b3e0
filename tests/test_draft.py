"""Drafts: a mask that follows clicks, and becomes an example."""

import json
from pathlib import Path

import numpy as np
import pytest
from conftest import TINY_CLIP

from fsscli import Segmenter

RUN = Path(__file__).parent / "samples" / "stored" / "run-1"


@pytest.fixture
def segmenter(monkeypatch):
    monkeypatch.setenv("FSS_CLICK_WEIGHTS", "random")
    return Segmenter.load(RUN, device="cpu", settings={"clip.model": str(TINY_CLIP)})


def picture(seed=0, shape=(90, 120)):
    pixels = np.random.RandomState(seed).randint(0, 40, (*shape, 3)).astype(np.uint8)
    pixels[20:60, 30:70, 0] += 200
    return pixels


def test_records_restore_a_draft_after_the_examples_change(segmenter):
    draft = segmenter.draft(picture())
    assert not draft.labels.any()
    records = [
        draft.click(40, 30, name="cell"),
        draft.box(80, 10, 110, 50, name="dust"),
        draft.stroke([(5, 80), (60, 85)]),
        draft.brush([(3, 3), (20, 9)], 2.5, name="cell"),
        draft.erase([(10, 5)], 1),
        draft.click(40, 50, inside=False),
        draft.clear("dust"),
        draft.undo(),
    ]
    start, records = json.loads(json.dumps([draft.start, records]))
    draft.accept()
    assert segmenter.classes == ["cell", "dust"]
    again = segmenter.drafter.open(picture(), start=start)
    for record in records:
        again.apply(record)
    assert np.array_equal(again.labels, draft.labels)
    assert again.can_redo
    assert 0 <= again.doubt.min() <= again.doubt.max() <= 1
