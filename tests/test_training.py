"""Training: determinism, resuming, and what it may see."""

import copy
import json
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import save_mask, tiny_recipe, trained, untrained
from torch.testing import assert_close

from fsscli.config.settings import Recipe, RuntimeSettings, TrainSettings
from fsscli.errors import FssError
from fsscli.experiments.evaluate import Evaluation
from fsscli.experiments.experiment import Experiment
from fsscli.experiments.session import Session
from fsscli.experiments.train import Training
from fsscli.formats.masks import read_labels
from fsscli.models.base import Inputs
from fsscli.models.registry import ARCHITECTURES
from fsscli.store.runs import Run
from fsscli.training.loop import Loop
from fsscli.training.optimiser import Optimiser, Part


def training(session, arch="mtgnet", fold=0, **changes):
    return Training(Experiment(session, tiny_recipe(session, arch, **changes), training=True), fold)


def weights(run):
    return run.load(run.weights)[0]


def before_step(monkeypatch, number, action):
    step = Optimiser.step

    def patched(self, current, parts):
        if current == number:
            action(self)
        return step(self, current, parts)

    monkeypatch.setattr(Optimiser, "step", patched)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_a_model_learns(session, voc_template, arch):
    run = trained(voc_template, arch)
    losses = [line["loss"] for line in run.metrics()]
    assert np.mean(losses[-15:]) < 0.8 * np.mean(losses[:5])
    # Random encoders do not generalise, so these are base classes. Marking every pixel scores 13.
    evaluation = Evaluation(Experiment(session, run.recipe), 1, run)
    assert evaluation.score().scores.miou > {"mtgnet": 60, "mfgnet": 45, "fusion": 60}[arch]
    # It must have learnt to follow the supports, not to mark any block.
    batches = evaluation.batches
    evaluation.batches = lambda episodes: (
        (batch, replace(inputs, support_masks=~inputs.support_masks)) for batch, inputs in batches(episodes)
    )
    assert evaluation.score().scores.miou < 25


def generated_batches(recipe):
    """An untrained model, and two batches of different sizes that come from no data set."""
    model, pair = untrained(recipe, 1, 1)
    single = Inputs(
        {name: values[:1] for name, values in pair.query.items()},
        {name: values[:1] for name, values in pair.support.items()},
        pair.support_masks[:1],
        pair.text[:1],
    )
    return model, [[Part.whole(inputs, inputs.support_masks[:, 0].to(torch.uint8))] for inputs in (pair, single)]


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_the_loop_takes_any_batches_and_goes_on_from_any_weights(arch):
    model, batches = generated_batches(Recipe(arch=arch))
    fresh, settings = copy.deepcopy(model), TrainSettings(lr=3e-3, precision="float32")
    first = Loop(model, settings, 12).train(batches * 6)
    assert Loop(fresh, settings, 1).train(batches) == first[:1]
    assert Loop(model, settings, 1).train(batches)[0] < 0.97 * first[0]  # the same batch and the same dropout
    assert list(Path().iterdir()) == []
    with pytest.raises(ValueError, match="after step 2 of 3"):
        Loop(model, settings, 3).train(batches)


def test_the_loop_resumes_in_a_folder_that_has_no_fold(tmp_path):
    model, batches = generated_batches(Recipe(arch="fusion"))
    settings, run = TrainSettings(precision="float32"), Run(tmp_path / "run")
    run.create(Recipe(arch="fusion"), {"id": "generated"})
    whole = copy.deepcopy(model)
    losses = Loop(whole, settings, 4).train(batches * 2)
    with pytest.raises(ValueError, match="after step 2"):
        Loop(copy.deepcopy(model), settings, 4, run, runtime=RuntimeSettings(checkpoint_seconds=0)).train(batches)
    assert Loop(model, settings, 4, run).train(batches) == losses[2:]
    assert [line["loss"] for line in run.metrics()] == losses
    assert_close(weights(run), dict(whole.state_dict()), atol=0, rtol=0)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"arch": "mfgnet", "train__optimizer": "sgd"},
        {"arch": "fusion"},
        {"features": "live", "runtime__workers": 1},
    ],
)
def test_ctrl_c_saves_and_resuming_gives_the_same_bits(session, tmp_path, monkeypatch, changes):
    changes = changes | {"train__max_episodes": 48, "mtgnet__dropout": 0.1}
    whole = training(Session(tmp_path / "other", session.reader.root, "cpu"), **changes).train().run
    with monkeypatch.context() as patch:
        before_step(patch, 8, lambda _: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            training(session, **changes).train()
    resumed = training(session, **changes).train()
    assert resumed.episodes == 12
    assert_close(weights(resumed.run), weights(whole), atol=0, rtol=0)
    assert resumed.run.metrics() == whole.metrics()
    assert not resumed.run.resume_state.exists()


def test_an_ignored_signal_does_not_cut_a_run_short(session, monkeypatch):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    before_step(monkeypatch, 0, lambda _: signal.raise_signal(signal.SIGINT))
    assert len(training(session).train().run.metrics()) == 2


def test_a_finished_run_is_never_overwritten(session):
    run = training(session).train().run
    written = run.weights.stat().st_mtime_ns
    assert training(session, eval__seeds=7, runtime__workers=1).train().episodes == 0
    assert training(session, train__lr=0.01).train().run != run
    assert run.weights.stat().st_mtime_ns == written


def test_the_logged_rate_is_the_poly_schedule(session):
    run = training(session, train__max_episodes=20, train__warmup=0, train__lr=0.002).train().run
    assert [line["lr"] for line in run.metrics()] == pytest.approx([0.002 * (1 - n / 5) ** 0.9 for n in range(5)])


def test_labels_of_test_classes_never_shape_the_weights(session, voc, tmp_path):
    before = training(session, fold=1).train().run
    for path in (voc / "SegmentationClass").iterdir():
        labels = read_labels(path)
        save_mask(np.where(((labels > 5) & (labels <= 10)) | path.name.startswith("val"), 0, labels), path)
    after = training(Session(tmp_path / "other", voc, "cpu"), fold=1).train().run
    assert_close(weights(after), weights(before), atol=0, rtol=0)
    assert len(after.facts["trained_classes"]) == 15
    assert "bus" not in after.facts["trained_classes"]


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(session, monkeypatch):
    before_step(monkeypatch, 2, lambda optimiser: next(optimiser.model.parameters()).data.fill_(torch.nan))
    job = training(session, train__max_episodes=20, runtime__checkpoint_seconds=0)
    with pytest.raises(FssError, match="finite by step 3"):
        job.train()
    tensors, header = job.run.load(job.run.resume_state)
    assert (header["step"], job.run.finished) == (2, False)
    assert all(tensor.isfinite().all() for tensor in tensors.values())


def test_bfloat16_trains_like_float32(session):
    runs = [training(session, train__precision=precision).train().run for precision in ("float32", "bfloat16")]
    exact, rough = ([line["loss"] for line in run.metrics()] for run in runs)
    assert rough == pytest.approx(exact, rel=0.05)
    assert rough != exact


def test_tensorboard_gets_the_log(session):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = training(session).train(tensorboard=True).run
    events = EventAccumulator(str(run.folder / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in events] == pytest.approx([line["loss"] for line in run.metrics()])
    assert json.loads((run.folder / "run.json").read_text())["format"] == "fss-run"


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_accumulating_gradients_gives_the_losses_of_the_whole_batch(session, tmp_path, arch):
    changes = {"train__max_episodes": 16, "mtgnet__dropout": 0.1, "train__shots": 2}
    whole = training(session, arch, **changes).train().run
    parts = training(Session(tmp_path / "other", session.reader.root, "cpu"), arch, runtime__micro_batch=3, **changes)
    losses = [[line["loss"] for line in run.metrics()] for run in (parts.train().run, whole)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)
