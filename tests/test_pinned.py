"""Results that no change to the code may move. The published scores of the shipped heads stand while these hold."""

from pathlib import Path

import numpy as np
import pytest
from conftest import tiny_recipe
from safetensors.numpy import load_file

from fsscli import Segmenter
from fsscli.data.shapes import ShapesReader
from fsscli.experiments.experiment import Experiment
from fsscli.experiments.session import Session
from fsscli.experiments.train import Training
from fsscli.models.registry import ARCHITECTURES

# The pictures are of the shapes set. They are stored, because releases of Pillow draw it differently.
SAMPLES = Path(__file__).parent / "samples" / "pinned"
PINNED = load_file(SAMPLES / "results.safetensors")
FLOAT32 = {f"{name}.precision": "float32" for name in ("clip", "dino", "resnet")}  # 8 bits differ by processor


@pytest.mark.usefixtures("real_data")  # where the real images are, the real encoders can be downloaded
@pytest.mark.parametrize(("weights", "fold"), [("fusion-general", 0), *(("fusion-pascal", fold) for fold in range(4))])
def test_the_logits_of_a_shipped_head(weights, fold):
    segmenter = Segmenter.load(weights, fold=fold, settings=FLOAT32, device="cpu", fit=False)
    segmenter.add_example(SAMPLES / "support.png", SAMPLES / "star.png", name="star")
    outputs, head = [], segmenter.model._head

    def recorded(*given):
        outputs.append(head(*given))
        return outputs[-1]

    segmenter.model._head = recorded
    segmenter.predict(SAMPLES / "query.png")
    (output,) = outputs
    assert np.abs(output.logits[0, 1::3, 1::3].numpy() - PINNED[f"{weights}/{fold}/logits"]).max() < 0.1
    assert output.presence.numpy() == pytest.approx(PINNED[f"{weights}/{fold}/presence"], abs=0.05)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_the_losses_of_a_short_training(tmp_path, arch):
    session = Session(tmp_path / "work", ShapesReader(tmp_path / "shapes", 8, 16, 16, (96, 96)), "cpu")
    recipe = tiny_recipe(session, arch, **FLOAT32, train__max_episodes=24)
    run = Training(Experiment(session, recipe, training=True), 0).train().run
    assert [line["loss"] for line in run.metrics()] == pytest.approx(PINNED[f"losses/{arch}"], rel=5e-3)
