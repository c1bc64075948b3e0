"""Drafts: a mask that follows clicks, and becomes an example."""

import json
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import shapely
import torch
import torch.nn.functional as F
from conftest import TINY_CLIP
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from safetensors.torch import save_file
from scipy import ndimage

from fsscli import Segmenter
from fsscli.errors import FssError
from fsscli.segmenter.drafting import sam
from fsscli.segmenter.drafting.draft import Draft, Predicted
from fsscli.segmenter.drafting.fields import depths, distance_to, overlap, resized, touching
from fsscli.segmenter.drafting.guess import Judge
from fsscli.segmenter.drafting.layers import Paint, Patch, Window
from fsscli.segmenter.drafting.options import Cue, Option
from fsscli.segmenter.drafting.sam import FIRST_CORNER, LAST_CORNER, ON, ClickModel, Embedding

RUN = Path(__file__).parent / "samples" / "stored" / "run-1"
CPU = torch.device("cpu")
SHAPE = 90, 120
RED = [(20, 20), (60, 20), (100, 25), (25, 65)]  # the middles of discs
BLUE = [(65, 62), (100, 68)]


def disc(x, y, radius=10):
    rows, columns = np.indices(SHAPE)
    return (columns - x) ** 2 + (rows - y) ** 2 <= radius**2


def discs(places):
    return np.any([disc(*place) for place in places], axis=0)


def picture():
    pixels = np.random.RandomState(0).randint(0, 20, (*SHAPE, 3)).astype(np.uint8)
    pixels[discs(RED), 0] = pixels[discs(BLUE), 2] = 230
    return pixels


class Outliner:
    """A click model for ``picture``: it outlines the discs that are pointed at, and its features are colours."""

    def encode(self, image):
        colours = torch.from_numpy(np.array(image)) / 255
        return Embedding(colours, [colours, colours])

    def masks(self, embedding, points, before, grid):
        numbers = ndimage.label(embedding.coarse.amax(2).numpy() > 0.5)[0]
        corners = [(x, y) for x, y, kind in points if kind in (FIRST_CORNER, LAST_CORNER)]
        places = [(x, y) for x, y, kind in points if kind == ON] or [np.mean(corners, 0) if corners else (0, 0)]
        chosen = [numbers[int(y * len(numbers)), int(x * numbers.shape[1])] for x, y in places]
        logits = resized(np.where(np.isin(numbers, chosen) & (numbers > 0), 8, -8).astype(np.float32), grid)
        return np.stack([logits] * 4), np.full(4, 0.9, np.float32)


def load():
    return Segmenter.load(RUN, device="cpu", settings={"clip.model": str(TINY_CLIP)})


@pytest.fixture(scope="module")
def untaught():
    """With the random click model. No test may give it examples."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(sam.VARIABLE, "random")
        segmenter = load()
        return segmenter, segmenter.drafter.encode(picture())


@pytest.fixture
def segmenter(monkeypatch):
    monkeypatch.setattr("fsscli.segmenter.drafting.drafter.ClickModel", lambda device, reporter: Outliner())
    return load()


def predicted_draft(segmenter, *masks, names=("red", "blue")):
    chances = np.stack([~np.any(masks, axis=0), *masks]).astype(np.float32) * 0.8 + 0.1
    names = list(names[: len(masks)])
    return Draft(segmenter.drafter, segmenter.drafter.encode(picture()), names, Predicted(names, chances), None, None)


def test_one_click_means_one_object_and_a_second_means_its_like(segmenter):
    draft = segmenter.draft(picture())
    assert draft.labels.shape == SHAPE
    assert not draft.labels.any()
    draft.click(*RED[0])
    assert draft.classes == ["object"]
    assert overlap(draft.labels == 1, disc(*RED[0])) > 0.95
    draft.click(*RED[1])
    assert overlap(draft.labels == 1, discs(RED)) > 0.85
    assert not draft.labels[discs(BLUE)].any()


@pytest.mark.parametrize(("second", "alike"), [(BLUE[0], True), (RED[1], False)])
def test_nothing_follows_unlike_objects_or_a_hint_that_forbids_it(segmenter, second, alike):
    draft = segmenter.draft(picture())
    draft.click(*RED[0])
    draft.click(*second, alike=alike)
    assert overlap(draft.labels == 1, discs([RED[0], second])) > 0.95


def test_like_objects_follow_a_scribble_but_not_one_that_was_refused(segmenter):
    draft = segmenter.draft(picture())
    draft.stroke([(15, 20), (25, 20)])
    assert overlap(draft.labels == 1, discs(RED)) > 0.85
    draft.undo()
    draft.click(*RED[3])
    draft.click(*RED[3], inside=False)
    assert not draft.labels.any()
    draft.stroke([(15, 20), (25, 20)])
    assert not draft.labels[disc(*RED[3])].any()


def test_like_objects_leave_with_a_scribble(segmenter):
    draft = predicted_draft(segmenter, discs(RED + BLUE))
    draft.click(*RED[0])
    draft.stroke([(60, 62), (70, 62)], inside=False)
    assert overlap(draft.labels == 1, discs(RED)) > 0.9


def test_boxes_outline_and_take_away(segmenter):
    draft = segmenter.draft(picture())
    draft.box(78, 75, 52, 49, name="blue")
    assert overlap(draft.labels == 1, disc(*BLUE[0])) > 0.95
    draft.box(65, -50, 500, 500, inside=False)
    assert not draft.labels[:, 65:].any()
    assert draft.labels[62, 60] == 1


def test_an_off_click_means_the_class_under_it(segmenter):
    draft = segmenter.draft(picture())
    draft.click(*RED[0], name="red")
    draft.click(*BLUE[0], name="Blue ")
    assert draft.click(*RED[0], inside=False)["name"] == "red"
    assert np.unique(draft.labels).tolist() == [0, 2]
    assert draft.click(*BLUE[1], name="BLUE")["name"] == "Blue"


def test_a_click_spares_given_labels_and_takes_the_class_that_it_is_on(segmenter):
    given = np.zeros(SHAPE, np.uint8)
    given[10:31, 24:40], given[disc(*RED[1])], given[80:, :9] = 2, 2, 255
    draft = segmenter.drafter.open(picture(), given, classes=["red", "blue"])
    assert np.array_equal(draft.labels, given)
    draft.click(15, 20, name="red", alike=False)
    assert np.array_equal(draft.labels == 1, disc(*RED[0]) & (given == 0))
    assert np.array_equal(draft.labels[given > 0], given[given > 0])
    draft.click(*RED[1], name="red", alike=False)
    assert (draft.labels[disc(*RED[1])] == 1).all()


@settings(max_examples=10)
@given(st.integers(50, SHAPE[1] - 1), st.integers(0, SHAPE[0] - 1))
def test_a_click_leaves_other_given_objects_alone(untaught, x, y):
    given = disc(20, 20) | disc(25, 65)
    draft = untaught[0].draft(untaught[1], given)
    draft.click(x, y, alike=False)
    numbers = ndimage.label(given | (draft.labels > 0), np.ones((3, 3)))[0]
    apart = numbers != numbers[y, x]
    assert np.array_equal(draft.labels[apart], given[apart])


def test_the_start_is_the_prediction_with_sharper_outlines(segmenter):
    red, blue = disc(22, 21, 11), disc(64, 62, 9)
    draft = predicted_draft(segmenter, red, blue)
    assert overlap(draft.labels == 1, disc(*RED[0])) > 0.95 > overlap(red, disc(*RED[0]))
    assert overlap(draft.labels == 2, disc(*BLUE[0])) > 0.95
    unseen = disc(45, 42, 6)
    assert np.array_equal(predicted_draft(segmenter, unseen).labels == 1, unseen)


def test_clearing_one_class_or_all(segmenter):
    draft = predicted_draft(segmenter, discs(RED), discs(BLUE))
    draft.brush([(2, 2)], 1, name="red")
    draft.clear("red")
    assert np.unique(draft.labels).tolist() == [0, 2]
    draft.erase([BLUE[0]], 3)
    draft.clear()
    assert not draft.labels.any()
    draft.click(*BLUE[0], name="blue")
    assert overlap(draft.labels == 2, disc(*BLUE[0])) > 0.95


def test_doubt_ends_where_the_user_paints(segmenter):
    draft = predicted_draft(segmenter, disc(45, 42, 6))
    assert draft.doubt[42, 45] > 0.01
    draft.erase([(45, 42)], 3)
    assert draft.doubt[42, 45] == 0


PLACES = st.tuples(st.integers(0, SHAPE[1] - 1), st.integers(0, SHAPE[0] - 1))
PATHS, NAMES = st.lists(PLACES, min_size=1, max_size=3), st.sampled_from(["a", "b"])
HINT = {"inside": st.booleans(), "name": NAMES}
ACTIONS = st.one_of(
    st.builds(lambda place, **rest: {"kind": "click", "x": place[0], "y": place[1], **rest}, PLACES, **HINT),
    st.builds(lambda p, **rest: {"kind": "box", "box": (*p, p[0] + 30, p[1] + 20), **rest}, PLACES, **HINT),
    st.builds(dict, kind=st.just("stroke"), points=PATHS, **HINT),
    st.builds(dict, kind=st.sampled_from(["brush", "erase"]), points=PATHS, radius=st.floats(0.5, 9), name=NAMES),
    st.builds(dict, kind=st.sampled_from(["undo", "redo", "clear"])),
)


@settings(max_examples=20)
@given(st.lists(ACTIONS, min_size=3, max_size=8))
def test_any_actions_hold_undo_and_replay(untaught, actions):
    segmenter, scene = untaught
    draft, records = segmenter.drafter.open(scene, classes=["a", "b"]), []
    for action in actions:
        before, painted = draft.labels, np.zeros(SHAPE, np.uint8)
        for done in draft.actions:
            if "radius" in done:
                Paint(1, np.array(done["points"]), done["radius"]).draw(painted, Window.of(SHAPE, SHAPE))
            elif done["kind"] == "clear":
                painted[:] = 0
        records.append(draft.apply(action))
        after = draft.labels
        assert np.array_equal(draft.view((10, 4, 70, 64), (20, 20)), after[5:64:3, 11:70:3])
        if "inside" in action:
            assert np.array_equal(after[painted > 0], before[painted > 0])
        if action["kind"] == "click" and not painted[action["y"], action["x"]]:
            assert (after[action["y"], action["x"]] == draft.classes.index(action["name"]) + 1) == action["inside"]
        if action["kind"] not in ("undo", "redo"):
            draft.undo()
            assert np.array_equal(draft.labels, before)
            draft.redo()
            assert np.array_equal(draft.labels, after)
    again = segmenter.drafter.open(scene, classes=["a", "b"], start=draft.start)
    for record in json.loads(json.dumps(records)):
        again.apply(record)
    assert np.array_equal(again.labels, draft.labels)
    assert (again.actions, again.can_undo, again.can_redo) == (draft.actions, draft.can_undo, draft.can_redo)
    assert np.array_equal(again.doubt, draft.doubt)
    assert 0 <= draft.doubt.min() <= draft.doubt.max() <= 1


@given(st.lists(st.tuples(st.integers(-40, 280), st.integers(-40, 220)), min_size=1, max_size=5), st.integers(1, 40))
def test_the_brush_paints_just_the_pixels_within_its_radius(points, radius):
    points, radius, labels = np.divide(points, 2), radius / 2, np.zeros(SHAPE, np.uint8)
    Paint(3, points, radius).draw(labels, Window.of(SHAPE, SHAPE))
    pixels = shapely.points(*np.indices(SHAPE)[::-1])
    legs = [shapely.Point(points[0]), *(shapely.LineString(leg) for leg in pairwise(points))]
    assert np.array_equal(labels == 3, np.min([leg.distance(pixels) for leg in legs], 0) <= radius + 1e-9)


def test_a_patch_is_drawn_as_its_logits_enlarged():
    logits = ndimage.gaussian_filter(np.random.RandomState(0).randn(20, 30) * 9, 1).astype(np.float32)
    patch, labels = Patch.unpack(1, Patch.of(1, logits, logits > 0).pack()), np.zeros((700, 571), np.uint8)
    patch.draw(labels, Window.of(labels.shape, labels.shape))
    expected = F.interpolate(torch.from_numpy(logits)[None, None], labels.shape, mode="bilinear")[0, 0].numpy()
    assert np.array_equal((labels == 1)[abs(expected) > 0.04], (expected > 0)[abs(expected) > 0.04])


def test_a_click_is_central_to_the_fault_that_it_lies_deepest_in():
    cue = Cue("click", True, np.array([[60.5 / SHAPE[1], 44.5 / SHAPE[0]]]), disc(15, 15))
    for mask in (disc(60, 44, 20), disc(72, 44, 20), disc(60, 44, 6) | disc(95, 60, 20)):
        depth = ndimage.distance_transform_edt(mask)
        truth = Cue("click", True, cue.places, mask | cue.before)
        assert Judge([cue], None).centrality(cue, truth.depths) == pytest.approx(depth[44, 60] / depth.max(), abs=0.12)


@given(PLACES, PLACES, PLACES, st.integers(0, 150))
def test_the_judge_loses_nothing_by_looking_only_around_the_masks(click, shown, meant, radius):
    cue, mask = Cue("click", True, np.divide([click], SHAPE[::-1]), disc(*shown)), disc(*meant, radius)
    judge, option = Judge([cue], None), Option(np.where(mask, 8, -8).astype(np.float32), "alone", "local")
    assert judge.traits(option)["central"] == pytest.approx(judge.centrality(cue, depths(mask)))


@given(arrays(bool, (7, 9)), arrays(bool, (7, 9)))
def test_pieces_and_distances_are_those_of_scipy(mask, marked):
    assert np.array_equal(touching(mask, marked), ndimage.binary_propagation(mask & marked, np.ones((3, 3)), mask))
    if marked.any():
        np.testing.assert_allclose(distance_to(marked), ndimage.distance_transform_edt(~marked), rtol=1e-6)


def test_accepted_drafts_teach_and_their_records_outlive_the_examples(segmenter):
    draft = segmenter.draft(picture())
    records = [draft.stroke([(15, 20), (25, 20)], name="red"), draft.click(*BLUE[0], name="blue")]
    assert segmenter.classes == []
    draft.accept()
    assert segmenter.classes == ["red", "blue"]
    draft.click(*BLUE[1])
    draft.accept()
    draft.undo()
    (example,) = segmenter.examples
    assert example.labels[BLUE[1][::-1]] == 2
    taught = segmenter.draft(picture())
    assert overlap(taught.labels == 1, discs(RED)) > 0.7
    for old, log in ((draft, records), (taught, []), (segmenter.draft(picture(), draft.labels), [])):
        again = segmenter.drafter.open(picture(), classes=["blue", "red"], start=json.loads(json.dumps(old.start)))
        for record in log:
            again.apply(record)
        assert np.array_equal(again.labels, np.array([0, 2, 1])[old.labels])


def test_records_of_version_1_replay(untaught):
    stored = json.loads((RUN.parents[1] / "draft-1.json").read_text())
    draft = untaught[0].drafter.open(untaught[1], start=stored["start"])
    for record in stored["records"]:
        draft.apply(record)
    assert draft.classes == ["red", "blue"]
    assert np.bincount(draft.labels.ravel()).tolist() == stored["pixels"]


@pytest.mark.parametrize(
    ("action", "words"),
    [
        ({"kind": "lasso"}, "not an action"),
        ({"kind": "click", "x": float("nan"), "y": 1}, "click.x"),
        ({"kind": "click", "x": 120, "y": 1, "name": "new"}, "covers nothing of the 120 x 90 image"),
        ({"kind": "click", "x": 1, "y": 1, "name": "background"}, "cannot name a class"),
        ({"kind": "click", "x": 1, "y": 1, "outcome": {"name": "new", "png": "AAAA"}}, "damaged"),
        ({"kind": "box", "box": (5, 5, 5, 9)}, "covers nothing"),
        ({"kind": "stroke", "points": []}, "stroke.points"),
        ({"kind": "brush", "points": [(1, 1)] * 20_001, "radius": 1}, "at most 20000"),
        ({"kind": "erase", "points": [(1, 1)], "radius": 0}, "erase.radius"),
        ({"kind": "clear", "name": "cel"}, "Did you mean cell"),
    ],
)
def test_a_refused_action_changes_nothing(untaught, action, words):
    draft = untaught[0].drafter.open(untaught[1], classes=["cell"])
    with pytest.raises(FssError, match=words):
        draft.apply(action)
    assert (draft.classes, draft.actions) == (["cell"], [])


def test_bad_starts_and_views_are_refused(untaught):
    segmenter, scene = untaught
    draft = segmenter.draft(scene)
    for words, attempt in {
        "shape": lambda: segmenter.draft(scene, np.zeros((9, 9), np.uint8)),
        "whole numbers": lambda: segmenter.draft(scene, np.zeros(SHAPE)),
        "Name every class": lambda: segmenter.draft(scene, np.full(SHAPE, 2)),
        "this version": lambda: segmenter.drafter.open(scene, start=draft.start | {"version": 2}),
        "begun on": lambda: segmenter.drafter.open(scene, start=draft.start | {"shape": [9, 9]}),
        "does not lie in": lambda: draft.view((0, 0, 121, 90)),
        "may have from": lambda: draft.view(size=(0, 5)),
    }.items():
        with pytest.raises(FssError, match=words):
            attempt()


def test_a_plain_mask_needs_no_class_name(untaught):
    draft = untaught[0].draft(untaught[1], disc(20, 20))
    assert draft.classes == ["object"]
    assert np.array_equal(draft.labels, disc(20, 20))


@pytest.mark.parametrize("shape", [(1, 1), (2, 300), (700, 3)])
def test_any_shape_of_image_takes_hints(untaught, shape):
    draft = untaught[0].draft(np.zeros((*shape, 3), np.uint8))
    draft.stroke(np.array([(0, 0), (900, 900)]))
    draft.box(0, 0, 900, 900)
    draft.click(0, 0, inside=False)
    assert draft.labels[0, 0] == 0
    draft.click(np.int64(shape[1] - 1), np.float32(shape[0] - 1))
    assert draft.labels[-1, -1] == 1


def test_a_large_photo_is_clicked_and_viewed_without_a_full_size_map(segmenter):
    draft = segmenter.draft(Image.fromarray(picture()).resize((6000, 4500), Image.Resampling.NEAREST))
    tracemalloc.start()
    draft.click(1000, 1000)
    draft.erase([(1000, 1000)], 0.5)
    window = draft.view((900, 900, 1100, 1100))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 45e6  # the work on the small grid takes 28 MB, and a map of the photo 27 more
    assert np.argwhere(window == 0).tolist() == [[100, 100]]
    assert np.array_equal(draft.labels[900:1100, 900:1100], window)


def test_threads_may_encode_ahead(untaught):
    segmenter, scene = untaught
    with ThreadPoolExecutor(3) as pool:
        scenes = list(pool.map(segmenter.drafter.encode, [picture()] * 3))
    assert all(torch.equal(other.embedding.coarse, scene.embedding.coarse) for other in scenes)


def test_missing_weights_are_named_with_the_remedy(monkeypatch, tmp_path):
    def offline(*_):
        raise ConnectionError

    monkeypatch.delenv(sam.VARIABLE, raising=False)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(FssError, match=r"could not be downloaded.*FSS_CLICK_WEIGHTS"):
        ClickModel(CPU)
    monkeypatch.setenv(sam.VARIABLE, str(tmp_path))
    with pytest.raises(FssError, match="there is no file"):
        ClickModel(CPU)
    save_file({"other": torch.zeros(1)}, tmp_path / sam.FILE)
    with pytest.raises(FssError, match="Fetch that file again"):
        ClickModel(CPU)


def test_only_a_draft_imports_the_click_models_library():
    code = "import sys, fsscli.segmenter.segmenter; sys.exit('transformers' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1]).returncode == 0


@pytest.mark.parametrize("points", [[(20, 30, ON)], [(5, 6, FIRST_CORNER), (50, 40, LAST_CORNER), (20, 9, sam.OFF)]])
def test_the_click_model_answers_as_its_library_does(monkeypatch, points):
    monkeypatch.setenv(sam.VARIABLE, "random")
    model, image = ClickModel(CPU), Image.fromarray(picture()[:64, :64])
    random = torch.Generator().manual_seed(0)
    for weights in model.network.parameters():  # as they start, biases are 0 and attention is even
        weights += 0.2 * torch.randn(weights.shape, generator=random)
    before = np.random.RandomState(0).randn(16, 16).astype(np.float32)
    shares = [((x + 0.5) / 64, (y + 0.5) / 64, kind) for x, y, kind in points]
    masks, qualities = model.masks(model.encode(image), shares, before, (16, 16))
    pixels = (np.array(image) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    model.network.backbone_feature_sizes = [(16, 16), (8, 8), (4, 4)]
    expected = model.network(
        torch.from_numpy(pixels).float().permute(2, 0, 1)[None],
        input_points=torch.tensor([[points]])[..., :2].float(),
        input_labels=torch.tensor([[points]])[..., 2],
        input_masks=torch.from_numpy(before)[None, None],
    )
    assert len(masks) == 4
    np.testing.assert_allclose(masks[1:], expected.pred_masks[0, 0], atol=1e-4 * abs(masks).max())
    np.testing.assert_allclose(qualities[1:], expected.iou_scores[0, 0], atol=1e-5)


def test_the_real_click_model_outlines_a_disc(monkeypatch):
    if not isinstance(huggingface_hub.try_to_load_from_cache(sam.REPOSITORY, sam.FILE), str):
        pytest.skip("the click model has not been downloaded")
    monkeypatch.delenv(sam.VARIABLE, raising=False)
    draft = load().draft(picture())
    draft.click(*BLUE[0])
    assert overlap(draft.labels == 1, disc(*BLUE[0])) > 0.85
