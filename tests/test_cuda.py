"""Every architecture on a GPU agrees with itself on the processor."""

import signal

import pytest
import torch
from conftest import LEARNING, tiny_recipe, trained, untrained
from test_training import before_step, training
from torch.testing import assert_close

from fsscli import Segmenter
from fsscli.config.settings import Recipe
from fsscli.experiments.evaluate import Evaluation
from fsscli.experiments.experiment import Experiment
from fsscli.experiments.session import Session
from fsscli.models.base import Inputs
from fsscli.models.registry import ARCHITECTURES

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device"),
    pytest.mark.parametrize("arch", ARCHITECTURES),
]


def test_forward_and_backward(arch, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    found = []
    for device in ("cpu", "cuda"):
        model, inputs = untrained(Recipe(arch=arch), 1, 2)
        query, support = ({k: v.to(device) for k, v in side.items()} for side in (inputs.query, inputs.support))
        masks = inputs.support_masks.to(device)
        output = model.to(device)(Inputs(query, support, masks, inputs.text.to(device)))
        model.loss(output, masks[:, 0].to(torch.uint8)).backward()
        found.append([output.logits, *(p.grad for p in model.parameters() if p.grad is not None)])
    assert_close(found[1], found[0], atol=1e-3, rtol=1e-2, check_device=False)


def test_resuming(session, tmp_path, monkeypatch, arch):
    gpu, other = (Session(tmp_path / name, session.reader.root, "cuda") for name in ("gpu", "other"))
    with monkeypatch.context() as patch:
        before_step(patch, 3, lambda _: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            training(gpu, arch, train__max_episodes=32).train()
    runs = [training(side, arch, train__max_episodes=32).train().run for side in (gpu, other)]
    resumed, whole = ([line["loss"] for line in run.metrics()] for run in runs)
    assert resumed == pytest.approx(whole, rel=0.01)


def test_scores_after_mixed_precision_training(session, tmp_path, arch):
    gpu = Session(tmp_path / "gpu", session.reader.root, "cuda")
    run = training(gpu, arch, **LEARNING[arch], train__precision="auto").train().run
    recipe = tiny_recipe(session, arch, **LEARNING[arch])
    scores = [Evaluation(Experiment(side, recipe), 1, run).score().scores.miou for side in (gpu, session)]
    assert scores[0] == pytest.approx(scores[1], abs=2)
    assert scores[0] > 20


def test_prediction(session, voc_template, arch):
    dataset, found = session.dataset, []
    label = dataset.labels(0)[12, 12]
    for device in ("cpu", "cuda"):
        segmenter = Segmenter.load(trained(voc_template, arch).folder, device=device)
        segmenter.add_example(dataset.image_path(0), dataset.labels(0) == label, name=dataset.name_of(label))
        found.append(list(segmenter.predict_many(map(dataset.image_path, range(3)), absence=False)))
    assert all((a.labels == b.labels).mean() > 0.97 for a, b in zip(*found, strict=True))
