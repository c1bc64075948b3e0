"""fusion's cues against literal versions, its training episodes, and the shipped heads."""

import json
import math
from dataclasses import replace
from itertools import chain, product
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import torch
import torch.nn.functional as F
from conftest import random_inputs, tiny_recipe, untrained
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from fsscli import FssError, Segmenter
from fsscli.config import recipe as recipes
from fsscli.config.settings import Recipe
from fsscli.experiments.evaluate import Evaluation
from fsscli.experiments.experiment import Experiment
from fsscli.experiments.train import Training
from fsscli.formats.names import benchmark_key
from fsscli.formats.voc import CLASSES
from fsscli.models.base import Output, Shown
from fsscli.models.fusion import cues
from fsscli.models.fusion.analysis import Moments, Whitening, object_departures
from fsscli.models.fusion.head import outline, surroundings
from fsscli.models.ops import coverage, min_max
from fsscli.segmenter.logits import model_inputs
from fsscli.store.runs import runs_in, shipped_runs
from fsscli.training.muon import Muon, orthogonalise

RECIPE = Recipe(arch="fusion")
close = {"atol": 1e-4, "rtol": 1e-3}


def evidence(seed, shots=2):
    """A model, its inputs, and the supports' shares of each cell."""
    model, inputs = untrained(RECIPE, seed, shots)
    return model, inputs, coverage(inputs.support_masks, (8, 8)).flatten(2)


def by_name(groups):
    return {name: cue for group in groups for name, cue in group._asdict().items()}


def mean_under(weights, values):
    return sum(w * v for w, v in zip(weights, values, strict=True)) / weights.sum()


@given(st.integers(0, 99))
def test_prototypes_and_matches_follow_their_definitions(seed):
    _, inputs, shares = evidence(seed)
    supports = cues.MaskedSupports(inputs.support, shares)
    found = by_name([cues.prototype_cues(supports)(inputs.query), cues.match_cues(inputs.query, supports)])
    query, theirs, shares = (
        inputs.query["tokens"][0].flatten(0, 1),
        inputs.support["tokens"][0].flatten(1, 2),
        shares[0],
    )
    mean = sum(F.normalize(mean_under(y, x), dim=0) for y, x in zip(shares, theirs, strict=True)) / 2
    cells, width = theirs.flatten(0, 1), query.shape[1]
    direction = (sum(x.outer(x) for x in cells) / len(cells) + cues.RIDGE / width * torch.eye(width)).inverse() @ mean
    for cell in (0, 37):
        q = query[cell]
        best = [max(float(q @ x) for x in xs[ys > 0.5]) for xs, ys in zip(theirs, shares, strict=True)]
        expected = {
            "prototype": q @ mean / mean.norm(),
            "discriminant": q @ direction / (mean @ direction),
            "match": sum(best) / 2,
            "best_match": max(best),
            "background_match": max(q @ x for x in cells[shares.flatten() == 0]),
            "transfer": mean_under((cues.MATCH_SHARPNESS * cells @ q).exp(), shares.flatten()),
        }
        assert {k: float(found[k][0, cell]) for k in expected} == pytest.approx(
            {k: float(v) for k, v in expected.items()}, abs=1e-4
        )


def test_text_and_word_cues_follow_their_definitions():
    model, inputs, shares = evidence(1, shots=1)
    supports, words = cues.MaskedSupports(inputs.support, shares), model.words()
    found = by_name([cues.text_cues(supports, inputs.text)(inputs.query), cues.word_cues(supports, 3)(inputs.query)])
    tokens, dense = inputs.query["tokens"][0].flatten(0, 1), inputs.query["clip.dense"][0].flatten(0, 1)
    pooled = torch.stack([F.normalize(mean_under((10 * tokens @ q).exp(), dense), dim=0) for q in tokens])
    own = (50 * pooled @ inputs.text[0, :2].T).double().exp().mean(1)  # the third row is padding
    rivals = (50 * pooled @ words.T).double().exp()
    assert_close(found["margin"][0], (own / rivals.sum(1)).log().float(), **close)
    assert_close(found["scenery_stretched"][0], min_max((own / rivals[:, :3].sum(1)).log()).float(), **close)
    inside, outside = (mean_under(y, inputs.support["words"][0, 0]) for y in (shares[0, 0], 1 - shares[0, 0]))
    assert_close(
        found["words"][0], (100 * pooled @ words.T).softmax(1) @ (inside / (inside + outside + 0.005)), **close
    )


def test_whitening_within_objects_is_the_literal_generalised_eigenproblem():
    torch.manual_seed(0)
    objects = [torch.randn(6) * 3 + torch.randn(40, 6) * torch.tensor([5, 3, 1, 1, 0.5, 0.2]) for _ in range(30)]
    shares, overall, within = torch.rand(40) + 0.3, Moments(), Moments()
    for tokens in objects:
        overall.add(tokens)
        within.add(object_departures(tokens, shares))
    whitening = Whitening(6, 4, 0.15)
    whitening.fit(overall, within.covariance)

    nuisance = sum(tokens[shares > 0.8].T.cov(correction=0) for tokens in objects).double().numpy()
    nuisance = nuisance / nuisance.trace() * 6 + 0.5 * np.eye(6)
    variances, axes = scipy.linalg.eigh(torch.cat(objects).T.cov(correction=0).double().numpy(), nuisance)
    expected = (axes * variances**-0.15)[:, :1:-1]
    assert np.abs(whitening.axes().numpy()) == pytest.approx(np.abs(expected), abs=0.01)
    assert len(object_departures(objects[0], torch.zeros(40))) == 0


def test_a_run_keeps_its_name_unless_it_changes_a_setting_that_earlier_runs_lack(session):
    def named(**changes):
        return Experiment(session, tiny_recipe(session, "fusion", **changes), True).trained_settings()

    released = json.loads((Path(__file__).parents[1] / "weights/fusion-pascal/fold0/run.json").read_text())["settings"]
    assert named().keys() == released.keys()
    assert named(fusion__whitening="within-objects").keys() - released.keys() == {"fusion.whitening"}


def test_without_clip_it_trains_and_labels_with_one_encoder_and_no_names(session):
    changes = {
        "fusion__encoders": ["dino"],
        "fusion__cues": ["prototype", "matches"],
        "clip__weights": "no.safetensors",
    }
    run = Training(Experiment(session, tiny_recipe(session, "fusion", **changes), True), 0).train().run
    segmenter, dataset = Segmenter(run, fit=False), session.dataset
    segmenter.add_example(dataset.image_path(0), dataset.labels(0) == dataset.labels(0)[12, 12], name="cat")
    assert segmenter.predict(dataset.image_path(1)).labels.shape == dataset.labels(1).shape
    assert [path.name[:4] for path in session.workdir.glob("cache/*")] == ["dino"]
    with pytest.raises(FssError, match="name alone"):
        segmenter.add_name("dog")
    with pytest.raises(FssError, match="need clip"):
        tiny_recipe(session, "fusion", fusion__encoders=["dino"])


def test_detail_features_lose_what_like_cells_share():
    model, inputs, _ = evidence(4)
    raw = model.whiten_shapes(random_inputs(4, 2)[0].query[model.middle])[0].flatten(0, 1)
    tokens = inputs.query["tokens"][0].flatten(0, 1)
    expected = torch.stack([x - mean_under((10 * tokens @ q).exp(), raw) for x, q in zip(raw, tokens, strict=True)])
    assert_close(inputs.query["detail"][0].flatten(0, 1), expected, **close)


@given(st.integers(0, 99), st.integers(1, 6), st.integers(1, 6))
def test_surroundings_and_outline_follow_their_definitions(seed, height, width):
    maps = torch.rand(1, height, width, 1, generator=torch.Generator().manual_seed(seed))
    cells = list(product(range(height), range(width)))
    for y, x in cells:
        weights = torch.tensor([math.exp(-((y - i) ** 2 + (x - j) ** 2) / (2 * 1.5**2)) for i, j in cells])
        assert_close(surroundings(maps, 1.5)[0, y, x, 0], mean_under(weights, maps.flatten()), **close)
        near = maps[0, max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2]
        assert_close(outline(maps)[0, y, x, 0], near.max() - near.min())


def test_a_negative_support_changes_only_what_is_said_of_the_background():
    model, inputs, _ = evidence(2)
    inputs.support_masks[:, 1] = False
    first = replace(inputs, support={k: v[:, :1] for k, v in inputs.support.items()})
    first.support_masks = inputs.support_masks[:, :1]
    both, alone = (by_name(model._cues(given, inputs.text).values()) for given in (inputs, first))
    changed = {
        name.removesuffix("_stretched") for name in both if not torch.allclose(both[name], alone[name], atol=1e-5)
    }
    assert changed == {"words", "discriminant", "background", "background_match", "transfer"}


@given(st.integers(0, 99), st.integers(1, 10))
def test_many_classes_at_once_get_what_each_gets_alone(seed, count):
    model, inputs, _ = evidence(seed, shots=3)
    images = [{name: values[0, shot] for name, values in inputs.support.items()} for shot in range(3)]
    query, classes = {name: values[0] for name, values in inputs.query.items()}, []
    for number in range(count):
        supports = [images[shot] for shot in torch.randperm(3)[: 1 + number % 3]]
        marks = torch.randint(5, (len(supports), 8, 8)).repeat_interleave(4, 1).repeat_interleave(4, 2)
        classes.append(Shown(supports, marks == 1, marks == 2, inputs.text[number % 2] if number % 3 else None))
    together = model.for_many_classes(classes)({name: values[None] for name, values in query.items()})
    for row, own in enumerate(classes):
        text = None if own.text is None else own.text[None]
        alone = model(model_inputs(model, [query], own.supports, own.masks[None], text, own.unknown[None]))
        assert_close(together.logits[row], alone.logits[0], **close)
        assert_close(together.presence[row], alone.presence[0], **close)


def test_no_text_is_the_same_as_rows_of_zeros():
    model, inputs, _ = evidence(3)
    without = model(replace(inputs, text=None)).logits
    assert_close(model(replace(inputs, text=inputs.text * 0)).logits, without)
    assert not torch.allclose(model(inputs).logits, without)


def test_the_loss_weighs_episodes_by_their_objects_area_and_skips_the_masks_of_absent_ones():
    model, _ = untrained(recipes.override(RECIPE, {"train.absent": 0.25, "train.dice": 0}), 0, 1)
    final, earlier, presence = [0.5, -1.0, 2.0], [1.0, 0.3, -0.7], [1.5, -0.2, 0.4]
    target = torch.zeros(3, 30, 30, dtype=torch.uint8)
    target[0, :3], target[1, :18] = 1, 1

    def entropy(logit, share):
        return share * math.log1p(math.exp(-logit)) + (1 - share) * math.log1p(math.exp(logit))

    expected = entropy(presence[2], 0) / 0.25 / 4
    for row, area in enumerate([0.1, 0.6]):
        masks = entropy(final[row], area) + entropy(earlier[row], area) / 2
        expected += masks * ((area + 0.01) / 0.12) ** 0.3 + entropy(presence[row], 1) / 0.75 / 4
    maps = [torch.tensor(logits)[:, None, None].expand(3, 4, 4) for logits in (final, earlier)]
    assert model.loss(Output(maps[0], maps[1:], torch.tensor(presence)), target) == pytest.approx(expected / 3)


def test_whitening_keeps_the_largest_components_and_evens_them_out():
    torch.manual_seed(0)
    tokens, moments, whitening = (
        torch.randn(20_000, 4) * torch.tensor([1, 16, 0.1, 4]) + 3,
        Moments(),
        Whitening(4, 2, 0.25),
    )
    for part in tokens.split(3000):
        moments.add(part)
    whitening.fit(moments)
    assert_close(moments.covariance.float(), tokens.T.cov(correction=0), **close)
    assert_close(whitening.axes(), torch.tensor([[0, 0], [0.25, 0], [0, 0], [0, 0.5]]), atol=0.01, rtol=0)


def test_muon_takes_orthogonal_steps_on_matrices_and_adamw_steps_elsewhere():
    torch.manual_seed(0)
    gradient = torch.randn(40, 20)
    left, _, right = torch.linalg.svd(gradient, full_matrices=False)
    assert F.cosine_similarity(orthogonalise(gradient).flatten(), (left @ right).flatten(), 0) > 0.97
    matrix, vector = (torch.zeros(shape, requires_grad=True) for shape in ((40, 20), (5,)))
    matrix.grad, vector.grad = gradient, torch.ones(5)
    Muon([matrix, vector], lr=0.1).step()
    assert_close(matrix.data, -0.1 * 0.4 * math.sqrt(40) * orthogonalise(gradient), **close)
    assert_close(vector.data, torch.full((5,), -0.1))


def test_training_mixes_shots_and_absent_classes_and_resumes_anywhere(session):
    job = Training(Experiment(session, tiny_recipe(session, "fusion", train__max_episodes=800), True), 0)
    batches = list(job.batches())
    assert {len({len(episode.supports) for episode in batch}) for batch in batches} == {1}
    assert {len(batch[0].supports) for batch in batches} == {1, 2, 3, 4, 5}
    episodes, areas = list(chain(*batches)), session.dataset.areas
    assert 0.15 < sum(not areas[e.query.image, e.label] for e in episodes) / len(episodes) < 0.25
    assert all(areas[view.image, e.label] and view.image != e.query.image for e in episodes for view in e.supports)
    assert list(job.batches(77)) == batches[77:]


def test_it_segments_and_tells_absence_on_held_out_classes(session, fusion_run):
    evaluation = Evaluation(Experiment(session, fusion_run.recipe), 0, fusion_run)
    assert evaluation.score().scores.miou > 50  # the classes differ in colour, which even random encoders keep
    shown = evaluation.episodes[0]
    absent = [e._replace(query=other.query) for e in shown for other in shown]
    absent = [e for e in absent if not session.dataset.areas[e.query.image, e.label]][:12]
    said = [torch.cat([evaluation.model(x).presence for _, x in evaluation.batches(part)]) for part in (shown, absent)]
    assert (said[0] > 0).float().mean() > 0.7
    assert (said[1] < 0).float().mean() > 0.7


@pytest.mark.parametrize(
    ("name", "recipe", "folds"),
    [
        ("fusion-pascal", "pascal", 4),
        ("fusion-general", "general", 1),
        ("fusion-fast-pascal", "fast", 4),
        ("fusion-fast", "fast-general", 1),
    ],
)
def test_shipped_heads_are_small_and_say_what_they_trained_on(name, recipe, folds):
    runs = runs_in(shipped_runs()[name])
    assert len(runs) == folds
    assert sum(path.stat().st_size for path in shipped_runs()[name].rglob("*") if path.is_file()) < 4_000_000
    for run in runs:
        assert run.model(run.recipe, torch.device("cpu")).centre.any()
        assert run.recipe.train == recipes.load(recipe, "fusion").train
        unseen = {benchmark_key(name) for name in CLASSES} - {
            benchmark_key(name) for name in run.facts["trained_classes"]
        }
        assert unseen == (set(map(benchmark_key, CLASSES[5 * run.fold : 5 * run.fold + 5])) if folds == 4 else set())
