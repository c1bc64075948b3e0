"""The workflows on a GPU: a real one if there is one, and otherwise a simulated one."""

import gc
import signal
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import LEARNING, tiny_recipe, trained, untrained
from folders import Notes
from PIL import Image
from simulated_gpu import mapped, simulated
from test_pinned import FLOAT32
from test_training import before_step, generated_batches, training
from torch._dynamo.testing import CompileCounter
from torch.testing import assert_close

from fsscli import Segmenter, devices
from fsscli.config import recipe as recipes
from fsscli.config.settings import Recipe, RuntimeSettings, TrainSettings
from fsscli.data.shapes import ShapesReader
from fsscli.experiments.cache import cache_features
from fsscli.experiments.evaluate import Evaluation
from fsscli.experiments.experiment import Experiment
from fsscli.experiments.session import Session
from fsscli.experiments.train import Training
from fsscli.formats.masks import read_labels
from fsscli.labelling.predict import label_folder
from fsscli.models.base import Inputs
from fsscli.models.registry import ARCHITECTURES
from fsscli.segmenter.drafting import sam
from fsscli.segmenter.encoding import encode
from fsscli.store.backbones.registry import BACKBONES
from fsscli.training import detail
from fsscli.training.loop import Loop
from fsscli.training.optimiser import Optimiser
from fsscli.training.replay import Replay

IS_REAL = torch.cuda.is_available()
DEVICE = f"cuda:{torch.cuda.device_count() - 1 if IS_REAL else 1}"
pytestmark = pytest.mark.skipif(torch.version.cuda is None, reason="this torch is built without CUDA")
simulation_only = pytest.mark.skipif(IS_REAL, reason="the simulated GPU cannot stand beside a real one")
each_architecture = pytest.mark.parametrize("arch", ARCHITECTURES)
each_float = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bfloat16", "float16"])


class RealGpu:
    @contextmanager
    def never_waited_for(self):
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")


@contextmanager
def a_gpu(dtype=torch.bfloat16):
    """``DEVICE``, as a GPU whose narrow float is ``dtype``."""
    if IS_REAL:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(devices.Gpu, "native_float", dtype)
            yield RealGpu()
    else:
        with simulated(bfloat16=dtype == torch.bfloat16) as gpu:
            yield gpu
        assert gpu.touched == {1}


def on_gpu(session, name="gpu"):
    return Session(session.workdir.with_name(name), session.reader.root, DEVICE, Notes())


def losses(run):
    return [line["loss"] for line in run.metrics()]


@simulation_only
def test_the_simulated_gpu_objects_where_cuda_would():
    with simulated(capacity=1000) as gpu:
        values = torch.ones(3, device="cuda:1")
        for other in (torch.ones(3), torch.ones(3, device="cuda:0")):
            with pytest.raises(RuntimeError, match="same device"):
                values + other
        with pytest.raises(torch.OutOfMemoryError):
            values.repeat(100)
        arriving = (values * 2).to("cpu", non_blocking=True)
        assert arriving.tolist() != [2, 2, 2]
        assert not gpu.waits
        for waiting in (values.cpu, values[0].item, lambda: values[values > 0], lambda: values.new_tensor([1, 2])):
            with pytest.raises(AssertionError, match="waited"), gpu.never_waited_for():
                waiting()
        assert arriving.tolist() == [2, 2, 2]


def test_picking_a_gpu_switches_tf32_off():
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True
    with simulated():
        assert devices.pick_device("auto") == torch.device("cuda:0")
    assert not torch.backends.cudnn.allow_tf32
    assert not torch.backends.cuda.matmul.allow_tf32


@each_architecture
def test_logits_and_gradients_in_float32_are_the_processors(arch):
    def results(name):
        device = devices.pick_device(name)
        moved = Inputs(**mapped(lambda values: values.to(device), vars(inputs)))
        model.zero_grad()
        output = model.to(device)(moved)
        model.loss(output, moved.support_masks[:, 0].to(torch.uint8)).backward()
        return [output.logits.cpu(), *(p.grad.cpu() for p in model.parameters() if p.grad is not None)]

    model, inputs = untrained(Recipe(arch=arch), 1, 2)
    expected = results("cpu")
    with a_gpu():
        found = results(DEVICE)
    assert_close(found, expected, atol=1e-3, rtol=1e-2)


@each_float
@each_architecture
def test_training_never_waits_within_a_step_and_resumes(session, monkeypatch, arch, dtype):
    """With each architecture's own optimiser, and its own choice of cached or live features."""
    paper = recipes.load("pascal", arch)
    changes = {"features": paper.features, "train__optimizer": paper.train.optimizer, "train__precision": "auto"}
    changes |= {"train__max_episodes": 6, "train__batch_size": 2, "train__lr": 1e-3, "runtime__workers": 2}
    changes["runtime__graphs"] = IS_REAL
    step = Optimiser.step

    def watched(*arguments):
        with gpu.never_waited_for():
            return step(*arguments)

    def excused(*arguments, capture=Replay._capture):  # each shape's graph is made once, and that waits
        torch.cuda.set_sync_debug_mode("default")
        graph = capture(*arguments)
        torch.cuda.set_sync_debug_mode("error")
        return graph

    monkeypatch.setattr(Optimiser, "step", watched)
    monkeypatch.setattr(Replay, "_capture", excused)
    with a_gpu(dtype) as gpu:
        whole = training(on_gpu(session), arch, **changes).train().run
        expected = losses(whole)
        whole.weights.unlink()
        with monkeypatch.context() as patch:
            before_step(patch, 0, lambda _: signal.raise_signal(signal.SIGINT))
            with pytest.raises(KeyboardInterrupt):
                training(on_gpu(session), arch, **changes).train()
        resumed = training(on_gpu(session), arch, **changes).train()
    assert resumed.episodes == 4
    assert losses(resumed.run) == pytest.approx(expected, rel=0.01 if IS_REAL else 0)


@each_architecture
def test_replayed_graphs_train_as_plain_steps_do(session, arch):
    def trained_with(graphs):
        changes = {"train__max_episodes": 20, "train__batch_size": 4, "train__precision": "float32", "train__lr": 1e-3}
        changes |= {"runtime__graphs": graphs, "runtime__micro_batch": 3, "runtime__workers": 2}
        return losses(training(on_gpu(session, f"graphs-{graphs}"), arch, **changes).train().run)

    with a_gpu():
        assert trained_with(True) == pytest.approx(trained_with(False), rel=2e-3 if IS_REAL else 1e-5)


@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "muon"])
def test_float16_learns_as_float32_does_after_a_first_step_that_overflows(optimizer):
    settings = TrainSettings(optimizer=optimizer, lr=0.02 if optimizer == "sgd" else 2e-3, poly_power=0)
    recipe = Recipe(arch="mfgnet", mfgnet={"width": 16, "feature_dropout": 0})
    model, (batch, _) = generated_batches(recipe)
    expected = Loop(model, settings.model_copy(update={"precision": "float32"}), 3).train([batch] * 3)
    model = generated_batches(recipe)[0]
    with a_gpu(torch.float16):
        devices.hardware(torch.device(DEVICE)).make_current()
        (part,) = batch
        inputs, targets = mapped(lambda values: values.to(DEVICE), (vars(part.inputs), part.targets))
        batch = [part._replace(inputs=Inputs(**inputs), targets=targets)]
        loop = Loop(model.to(DEVICE), settings, 4)
        loop.optimiser.scaler = torch.amp.GradScaler(init_scale=2.0**40, backoff_factor=2.0**-30)
        found = loop.train([batch] * 4)
    assert found[1] == pytest.approx(found[0], rel=1e-3)
    assert np.diff(found[1:]) == pytest.approx(np.diff(expected), rel=0.15)


@each_float
@each_architecture
def test_caching_and_scoring_give_the_processors_score(session, voc_template, arch, dtype):
    run = trained(voc_template, arch)
    recipe = tiny_recipe(session, arch, **LEARNING[arch], features="cache", train__views=1, runtime__workers=2)
    expected = Evaluation(Experiment(session, recipe), 1, run).score().scores.miou
    with a_gpu(dtype) as gpu:
        experiment = Experiment(on_gpu(session), recipe)
        assert cache_features(experiment).encoded == 80 * len(experiment.needs)
        evaluation = Evaluation(experiment, 1, run)
        assert evaluation.score().scores.miou == pytest.approx(expected, abs=2)
        with gpu.never_waited_for():
            assert len(list(evaluation.predict(evaluation.episodes[0]))) == 12
    assert expected > 40


def showing(session, label):
    """The images of a class, each with its mask. The tiny models have learnt the labels from 6 on."""
    dataset = session.dataset
    return [(dataset.image_path(row), dataset.labels(row) == label) for row in dataset.areas[:, label].nonzero()[0]]


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


@each_float
@each_architecture
def test_fitting_labelling_and_drafting_give_the_processors_masks(session, voc_template, monkeypatch, arch, dtype):
    def masks(device, name):
        segmenter = Segmenter.load(trained(voc_template, arch).folder, device=device, cache=Path(f"{name}-cache"))
        for image, mask in examples:
            segmenter.add_example(image, mask, name="bus")
        label_folder(segmenter, [path for path, _ in queries], Path(name), set(), absence=False)
        found = [read_labels(Path(name, f"{path.stem}.png")) == 1 for path, _ in queries]
        assert iou(np.hstack(found), np.hstack([truth for _, truth in queries])) > 0.4
        segmenter.save(f"{name}.fss")
        again = Segmenter.load(f"{name}.fss", device=device, cache=Path(f"{name}-cache"))
        assert iou(again.predict(queries[0][0], absence=False).labels == 1, found[0]) > 0.95
        draft = segmenter.draft(queries[0][0])
        draft.box(2, 2, 24, 20)
        draft.click(40, 36, inside=True)
        assert draft.labels[36, 40] == 1
        found.append(draft.labels == 1)
        draft.accept()
        return found

    examples, queries = showing(session, 6)[:2], showing(session, 6)[2:5]
    monkeypatch.setenv(sam.VARIABLE, "random")
    monkeypatch.setattr(detail, "MOST_STEPS", 4)
    expected = masks("cpu", "processor")
    with a_gpu(dtype):
        found = masks(DEVICE, "gpu")
    assert min(map(iou, found, expected)) > 0.9


def test_every_kind_of_example_and_a_large_photo(session, fusion_run, monkeypatch):
    def labels(device, cache):
        segmenter = Segmenter.load(fusion_run.folder, device=device, cache=Path(cache), settings=FLOAT32)
        segmenter.add_example(*buses[0], name="bus", partial=True)
        segmenter.add_example(cars[0][0], box=Image.fromarray(cars[0][1]).getbbox(), name="car")
        segmenter.add_negative(np.zeros((40, 40, 3), np.uint8))
        segmenter.add_name("cat")
        return [segmenter.predict(image, absence=False).labels for image in (buses[1][0], large)]

    buses, cars, large = showing(session, 6), showing(session, 7), Image.new("RGB", (400, 400))
    large.paste(Image.open(buses[1][0]))
    monkeypatch.setattr(detail, "MOST_STEPS", 2)
    expected = labels("cpu", "processor")
    with a_gpu():
        found = labels(DEVICE, "gpu")
    assert (expected[0] == 1).any()
    assert min((ours == theirs).mean() for ours, theirs in zip(found, expected, strict=True)) > 0.99


@simulation_only
def test_a_fit_never_waits_in_its_steps_and_a_prediction_waits_no_more_for_more_classes(
    session, fusion_run, monkeypatch
):
    def watched(*arguments, loss=detail._loss):
        steps.append(arguments)
        with gpu.never_waited_for():
            return loss(*arguments)

    steps, waits = [], []
    monkeypatch.setattr(detail, "_loss", watched)
    monkeypatch.setattr(detail, "MOST_STEPS", 2)
    monkeypatch.setattr("fsscli.segmenter.fitting.level_to_try", lambda *_: 1)  # each row of tiles would wait once
    with simulated() as gpu:
        for labels in ([6], [6, 7, 8]):
            segmenter = Segmenter.load(fusion_run.folder, device=DEVICE, cache=Path(f"cache-{len(labels)}"))
            for label in labels:
                for example in showing(session, label)[:2]:
                    segmenter.add_example(*example, name=f"class {label}")
            segmenter.predict(showing(session, 6)[2][0])
            gpu.waits.clear()
            list(segmenter.predict_many(path for path, _ in showing(session, 6)[-4:]))
            waits.append(gpu.waits.total())
    assert steps
    assert max(waits) <= 2 + 4 * 7  # for each encoder, and for each image


@each_architecture
def test_a_step_compiles_as_one_graph_whatever_the_masks(monkeypatch, arch):
    compiler, compile_ = CompileCounter(), torch.compile
    monkeypatch.setattr(torch, "compile", lambda f, dynamic: compile_(f, dynamic=dynamic, backend=compiler))
    model, ((part,), _) = generated_batches(Recipe(arch=arch))
    other = part._replace(inputs=replace(part.inputs, support_masks=~part.inputs.support_masks))
    batches, settings = [[part], [other]], TrainSettings(precision="float32")
    expected = Loop(generated_batches(Recipe(arch=arch))[0], settings, 2).train(batches)
    with torch._dynamo.error_on_graph_break(True):
        assert Loop(model, settings, 2, runtime=RuntimeSettings(compile=True)).train(batches) == pytest.approx(
            expected, rel=1e-3
        )
    assert compiler.frame_count == 1


@pytest.mark.parametrize("command", ["train", "evaluate"])
@simulation_only
def test_after_running_out_of_memory_smaller_batches_give_the_same_results(session, voc_template, monkeypatch, command):
    """Another program takes memory after the first batch."""
    run, forward = trained(voc_template, "mfgnet"), ARCHITECTURES["mfgnet"].forward
    changes = LEARNING["mfgnet"] | {"train__max_episodes": 8, "features": "live", "eval__batch_size": 4}
    changes |= {"runtime__micro_batch": 4, "runtime__memory_gb": 1e-9}

    def results(name, capacity):
        def squeezed(model, inputs):
            gpu.capacity = capacities.pop() if capacities else capacity
            return forward(model, inputs)

        side, capacities = on_gpu(session, name), [80e9]
        monkeypatch.setattr(ARCHITECTURES["mfgnet"], "forward", squeezed)
        gpu.capacity = 80e9
        if command == "train":
            return losses(training(side, "mfgnet", **changes).train().run), side.reporter.lines
        scores = Evaluation(Experiment(side, tiny_recipe(side, "mfgnet", **changes)), 1, run).score().scores
        return scores.counts, side.reporter.lines

    with simulated() as gpu:
        expected, peak = results("roomy", 80e9)[0], gpu.peak
        gc.collect()
        found, notes = results("cramped", 0.6 * peak)
        assert "The GPU ran out of memory. Going on with batches of 2." in notes
        assert found == pytest.approx(expected, rel=1e-3, abs=2 if command == "evaluate" else 0)
        with pytest.raises(torch.OutOfMemoryError):
            results("tiny", 0.05 * peak)


@simulation_only
def test_an_encoder_that_runs_out_of_memory_takes_fewer_images(monkeypatch):
    def encoder(images):
        return {"mean": images.float().repeat(1, 100, 1, 1).mean(1)}

    pixels = torch.arange(8 * 48, dtype=torch.uint8).view(8, 4, 4, 3)
    monkeypatch.setattr(devices.Gpu, "encode_batch", 8)
    with simulated(capacity=50_000) as gpu:
        found = mapped(torch.Tensor.cpu, encode(encoder, pixels, torch.device(DEVICE)))
    assert gpu.refusals == 2
    assert_close(found, encode(encoder, pixels, torch.device("cpu")))


@each_architecture
@simulation_only
def test_the_largest_recipe_trains_and_scores_on_a_card_of_8_gb(tmp_path, arch):
    """At full size, on tensors that have only shapes, and with room left for a full store of features."""
    reader = ShapesReader(tmp_path / "shapes", 4, 12, 12, (96, 96))
    settings = {f"{name}.weights": "random" for name in BACKBONES} | {"features": "live", "runtime.memory_gb": 1e-9}
    settings |= {"data.min_pixels": 1, "data.novel_images": "keep", "train.max_episodes": 1, "prompts": "shapes"}
    with simulated(capacity=7.5e9, shapes_only=True) as gpu:  # CUDA itself takes the rest
        session, kept_features = Session(tmp_path / "work", reader, DEVICE), gpu.capacity / 2
        recipe = session.recipe("coco-5shot", arch, settings | {"eval.seeds": 1, "eval.episodes": 64})
        run = Training(Experiment(session, recipe, training=True), 0).train().run
        for shots in (1, 5):
            evaluation = Evaluation(Experiment(session, recipes.override(recipe, {"eval.shots": shots})), 0, run)
            next(evaluation.predict(evaluation.episodes[0]))
            assert evaluation.batch_size > 1
        if arch == "fusion":
            segmenter = Segmenter(run, DEVICE, {"eval.text": False}, fit=False)
            for label in range(1, 5):
                for example in showing(session, label)[:5]:
                    segmenter.add_example(*example, name=f"class {label}")
            assert (
                label_folder(segmenter, [path for path, _ in showing(session, 1)[:2]], Path("out"), set()).images == 2
            )
    assert gpu.refusals == 0
    assert 0.5e9 < gpu.peak < gpu.capacity - kept_features
