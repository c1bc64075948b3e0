"""Scores: their definitions, and what they may depend on."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import LEARNING, save_mask, tiny_recipe, trained
from hypothesis import given
from hypothesis import strategies as st

from fsscli.experiments import features as features_module
from fsscli.experiments.evaluate import Evaluation, count_pixels
from fsscli.experiments.experiment import Experiment
from fsscli.experiments.session import Session
from fsscli.formats.masks import read_labels
from fsscli.metrics import Scores, paired_interval


@pytest.fixture(params=["mtgnet", "mfgnet", "fusion"])
def run(request, voc_template):
    return trained(voc_template, request.param)


def evaluation(session, run, **changes):
    """On classes that the run trained on: elsewhere a model on random encoders marks next to nothing."""
    return Evaluation(
        Experiment(session, tiny_recipe(session, run.recipe.arch, **LEARNING[run.recipe.arch], **changes)), 1, run
    )


@given(st.integers(0, 1000))
def test_metrics_follow_the_protocol(seed):
    random = np.random.RandomState(seed)
    classes, truth = random.randint(1, 4, (2, 5)), random.choice([0, 1, 2, 3, 255], (2, 5, 6, 7))
    marked = random.rand(2, 5, 6, 7) < 0.4
    counts = np.array(
        [
            [count_pixels(*episode) for episode in zip(*row, strict=True)]
            for row in zip(marked, truth, classes, strict=True)
        ]
    )
    scores = Scores({1: "a", 2: "b", 3: "c", 4: "never drawn"}, classes, classes, classes[..., None], counts)

    def ratio(first, second, counted):
        return 100 * (first & second & counted).sum() / ((first | second) & counted).sum()

    inside, counted = truth == classes[..., None, None], truth != 255
    mious = [
        np.mean([ratio(marked[s], inside[s], counted[s] & (classes[s] == c)[:, None, None]) for c in set(classes[s])])
        for s in range(2)
    ]
    both = [ratio(marked[s] == side, inside[s] == side, counted[s]) for s in range(2) for side in (True, False)]
    assert scores.miou_by_seed == pytest.approx(mious)
    assert scores.fb_iou == pytest.approx(np.mean(both))
    assert "never drawn" not in scores.per_class


def test_bootstrap_intervals_are_paired_and_count_images_not_episodes():
    random = np.random.RandomState(0)
    counts, queries = random.randint(100, 1000, (1, 30, 4)), np.arange(30)[None]
    base = Scores({1: "a"}, np.ones((1, 30), int), queries, queries[..., None], counts)
    better = replace(base, counts=counts + [5, 0, -5, 0])
    low, high = paired_interval([better], [base])
    assert 0 < low < better.miou - base.miou < high < 0.5
    assert np.ptp(base.resampled()) > 5
    assert paired_interval([base], [base]) == (0, 0)
    repeated = [
        Scores(s.classes, *(np.repeat(a, 9, 0) for a in (s.labels, s.queries, s.supports, s.counts)))
        for s in (better, base)
    ]
    assert paired_interval(repeated[:1], repeated[1:]) == pytest.approx((low, high))
    assert paired_interval([replace(base, queries=queries + 1)], [base]) is None


@pytest.mark.parametrize("shots", [1, 3])
def test_workers_and_batch_size_change_neither_episodes_nor_scores(session, run, shots):
    first, *others = (
        evaluation(session, run, eval__shots=shots, runtime__workers=workers, eval__batch_size=size).score().scores
        for workers, size in ((0, 1), (2, 5), (0, 64))
    )
    assert first.miou > 15
    for other in others:
        assert all(
            np.array_equal(getattr(first, part), getattr(other, part)) for part in ("labels", "queries", "supports")
        )
        assert other.miou == pytest.approx(first.miou, abs=0.01)


def test_a_querys_labels_change_no_prediction(session, voc, run):
    before = evaluation(session, run)
    score, episode = before.score().scores.miou, before.episodes[0][0]
    expected = next(before.predict([episode]))[1]
    path = voc / "SegmentationClass" / f"{session.dataset.samples[episode.query.image].name}.png"
    labels = read_labels(path)
    save_mask(np.where(np.isin(labels, [episode.label, 255]), labels, 20)[::-1, ::-1].copy(), path)
    after = evaluation(Session(session.workdir, voc, "cpu"), run)
    assert after.score().scores.miou != score
    assert torch.equal(next(after.predict([episode]))[1], expected)
    assert expected.shape == labels.shape


@pytest.mark.parametrize("features", ["cache", "live"])
def test_each_image_is_encoded_once(session, run, monkeypatch, features):
    encode, encoded = features_module.encode, []
    monkeypatch.setattr(
        features_module, "encode", lambda net, pixels, *rest: encoded.append(len(pixels)) or encode(net, pixels, *rest)
    )
    job = evaluation(session, run, features=features, eval__episodes=60)
    job.score()
    sized = features == "cache"  # one more tells whether the disk has room
    assert sum(encoded) == (len(job.pools.queries) + sized) * len(job.experiment.needs)


def test_a_priors_threshold_does_not_depend_on_val_labels(session, voc):
    def threshold(session):
        return Evaluation(Experiment(session, tiny_recipe(session)), 0, prior="visual").threshold

    before = threshold(session)
    for path in (voc / "SegmentationClass").glob("val*"):
        save_mask(read_labels(path)[::-1].copy(), path)
    assert 0 < threshold(Session(session.workdir, voc, "cpu")) == before
