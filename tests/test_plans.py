"""Costs are told first, and work that would change nothing is not done."""

import random
import shlex
from collections import OrderedDict
from pathlib import Path

import pytest
import torch
from conftest import tiny_recipe, trained
from PIL import Image

from fsscli.experiments import features, probe
from fsscli.experiments.experiment import Experiment
from fsscli.experiments.plan import first_sights
from fsscli.experiments.train import Training
from fsscli.models.registry import ARCHITECTURES
from fsscli.store import hub
from fsscli.store.runs import Run


@pytest.fixture(autouse=True)
def on_voc(clean_environment, monkeypatch, voc_template):
    monkeypatch.setenv("FSS_DATA", str(voc_template))


def stored():
    return sum(
        path.stat().st_size
        for folder in ("cache", "runs", "results")
        for path in Path("fss-work", folder).rglob("*")
        if path.is_file()
    )


def counts(plan):
    return {step["step"]: step["count"] for step in plan["steps"]}


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_a_plan_stores_nothing_and_foretells_the_work_and_the_disk(fss, arch):
    options = ["--arch", arch, "--recipe", "quick", "--set", "clip.size=128", "--set", "resnet.size=129", "--json"]
    for command, step, key in (
        ("train", "train", "episodes"),
        ("evaluate", "score", "distinct_episodes"),
        ("cache-features", "cache", "encoded"),
    ):
        before, plan = stored(), fss(command, *options, "--plan").json["plan"]
        assert stored() == before
        done = fss(command, *options)
        assert done.err.index(f"Plan: {arch} with") < done.err.index("Encoding with")
        assert sum(count for name, count in counts(plan).items() if name.startswith(step)) == done.json[key]
        assert plan["bytes"] == pytest.approx(stored() - before, rel=0.1)
    for command in ("train", "cache-features"):
        assert fss(command, *options, "--plan").json["plan"] == {"seconds": 0, "bytes": 0, "steps": [], "notes": []}


def test_a_plan_multiplies_the_timed_rates_by_the_work(fss, monkeypatch):
    monkeypatch.setattr(probe, "encoding_seconds", lambda source: 3.0)
    rates = probe.training_rates
    monkeypatch.setattr(probe, "training_rates", lambda job: rates(job)._replace(start=5, episode=2, image=0))
    plan = fss("train", "--fold", "0,1", "--set", "features=live", "--plan", "--json").json["plan"]
    assert counts(plan) == {"encode clip live": 32, "train": 16}
    assert plan["seconds"] == 32 * 3 + 2 * (5 + 8 * 2)


@pytest.mark.parametrize("capacity", [0, 20, 70, 500])
def test_the_share_of_reads_that_miss_is_that_of_a_literal_memory(capacity):
    draws, memory, misses = random.Random(0), OrderedDict(), 0
    for _ in range(5000):
        image = draws.randrange(100)
        misses += memory.pop(image, None) is None
        memory[image] = True
        if len(memory) > capacity:
            memory.popitem(last=False)
    assert first_sights(5000, 100, capacity) == pytest.approx(misses, rel=0.1)


def test_features_that_do_not_fit_are_encoded_live_with_the_same_results(fss, monkeypatch):
    def results(workdir):
        run = Run(Path(fss("train", "--workdir", workdir, "--json").json["runs"][0]))
        return run.name, run.weights.read_bytes(), fss("evaluate", "--workdir", workdir, "--json").json["miou"]

    expected = results("roomy")
    monkeypatch.setattr(features, "free_bytes", lambda folder: 1000)
    assert "encode clip live" in counts(fss("train", "--plan", "--json").json["plan"])
    assert results("fss-work") == expected
    assert not list(Path("fss-work").rglob("*.h5"))
    assert "fss train encodes live" in fss("cache-features").error


def test_ablate_totals_its_cells_and_names_a_run_to_reuse(fss):
    words = ("ablate", "--tau", "0.3:0.5", "--plan")
    plan = fss(*words, "--json").json["plan"]
    assert (counts(plan)["train"], plan["notes"]) == (3 * 8, [])
    run = fss("train", "--fold", 2, "--json").json["runs"][0]
    advice = shlex.split(fss(*words).out.splitlines()[-1])
    assert advice[-2] == "--reuse"
    assert {Path(cell["runs"][0]).absolute() for cell in fss(*advice[1:], "--json", tiny=False).json["cells"]} == {
        Path(run)
    }
    assert "--reuse" not in fss(*words, "--fold", 1).out
    assert "--reuse" not in fss("ablate", "--vary", "mtgnet.taff=true,false", "--plan").out


@pytest.mark.parametrize(
    ("arch", "base", "idle", "potent"),
    [
        ("mtgnet", {}, {"augment__rotate": 30}, {"augment__rotate": 30, "train__views": 3}),
        ("mtgnet", {"features": "live"}, {"train__views": 5}, {"augment__blur": 0}),
        ("mtgnet", {}, {"train__epochs": 99, "train__input_lr": None}, {"train__input_lr": 0.5}),
        ("mtgnet", {}, {"train__max_episodes": 7}, {"train__max_episodes": 9}),
        ("mtgnet", {"mtgnet__text": "none"}, {"mtgnet__taff": False}, {"mtgnet__tau": 0.1}),
        ("mtgnet", {}, {"data__coco_folds": "contiguous", "data__extra_share": 1}, {"clip__mid_block": 1}),
        ("mfgnet", {"mfgnet__guide_levels": []}, {"mfgnet__guide": "concat"}, {"mfgnet__srm": "channel"}),
        ("fusion", {}, {"train__input_lr": 0.5, "clip__mid_block": 1}, {"fusion__wrong_text": 0.5}),
    ],
)
def test_a_setting_with_no_effect_shares_the_run(session, arch, base, idle, potent):
    def name(changes):
        return Training(Experiment(session, tiny_recipe(session, arch, **base | changes), training=True), 0).name

    assert name({}) == name(idle) != name(potent)


def test_a_later_command_finds_the_run_of_like_settings_and_says_what_is_idle(fss):
    idle = ("--recipe", "quick", "--set", "augment.rotate=30", "--set", "train.epochs=99", "--json")
    first = fss("train", "--recipe", "quick", "--json").json
    again = fss("train", *idle)
    assert (again.json["runs"], again.json["episodes"]) == (first["runs"], 0)
    assert "augment.rotate" in next(line for line in again.err.splitlines() if "have no effect" in line)
    assert fss("evaluate", *idle).json["folds"][0]["run"] in first["runs"][0]
    assert "does not read augment.rotate" in fss("ablate", "--vary", "augment.rotate=0,30").error


def test_the_cache_of_a_run_that_stopped_while_encoding_is_in_use(fss, monkeypatch):
    def write_and_stop(*arguments, write=features.CachedSource._write):
        write(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(features.CachedSource, "_write", write_and_stop)
        assert fss("train").code == 130
    assert fss("cache", "remove", "--unused", "--json", tiny=False).json["removed"] == []
    assert "Encoding" not in fss("train").err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["dino.model=resnet50"], "not one of timm's vision transformers"),
        (["dino.model=vit_base_patch16_18x2_24"], "Did you mean vit_base_patch16_18x2_224?"),
        (["dino.model=vit_small_patch16_dinov3"], "Use 416 or 432"),
        (["dino.model=vit_small_patch16_dinov3", "dino.size=416"], "Did you mean vit_small_patch16_dinov3."),
        (["dino.blocks=[7,13]"], "has 12 blocks"),
        (["dino.weights=missing.safetensors"], "there is no file"),
        (
            ["dino.model=test_vit2", "dino.size=64", "dino.blocks=[2]", "dino.weights=random", "dino.precision=int8"],
            "8-bit",
        ),
    ],
)
def test_an_unsupported_encoder_is_refused_before_another_is_downloaded(fss, monkeypatch, settings, message):
    monkeypatch.setattr(hub, "downloaded", lambda *_: None)
    monkeypatch.setattr(hub, "download", lambda *_: pytest.fail("a download began"))
    flags = [word for setting in settings for word in ("--set", setting)]
    assert message in fss("train", "--arch", "fusion", *flags, tiny=False).error


def test_training_starts_from_other_weights_and_owns_up_to_their_classes(fss, voc_template):
    first = trained(voc_template, "mfgnet")
    still = ["--recipe", "quick", "--set", "train.lr=1e-9", "--set", "train.input_lr=1e-9", "--json"]
    still += ["--set", "train.max_episodes=4", "--set", "data.min_pixels=40", "--set", "data.novel_images=keep"]
    outcome = fss("train", "--weights", first.folder, "--fold", 1, *still, tiny=False)
    run = Run(Path(outcome.json["runs"][0]))
    torch.testing.assert_close(run.load(run.weights)[0], first.load(first.weights)[0])
    assert run.recipe.mfgnet == first.recipe.mfgnet
    assert "will have no few-shot score" in outcome.err
    scored = fss("evaluate", run.folder, "--seeds", 1, "--episodes", 12, "--json", tiny=False).json
    assert scored["folds"][0]["trained_on"] == ["bus", "car", "cat", "chair", "cow"]
    assert "has no finished fold 1" in fss("train", "--weights", first.folder.parent, "--fold", 1).error
    assert "holds mfgnet, not fusion" in fss("train", "--weights", first.folder, "--arch", "fusion").error
    assert "do not fit this model" in fss("train", "--weights", first.folder).error  # whose head is narrower
    assert "other clip weights" in fss("train", "--weights", "fusion-general").error


def test_a_set_of_one_class_is_sent_to_teach(fss):
    for folder, mode in (("images", "RGB"), ("masks", "1")):
        Path("cells", folder).mkdir(parents=True)
        for number in range(6):
            picture = Image.new(mode, (32, 32))
            picture.paste("white", (number, 4, 12, 12))
            picture.save(f"cells/{folder}/{number}.png")
    assert "fss teach --examples" in fss("train", "--data", "cells").error


def test_fusion_trains_scores_and_labels_on_another_transformer(fss, voc_template, quick_fits):
    other = ("--arch", "fusion", "--set", "dino.model=test_vit3", "--json")
    run = fss("train", *other).json["runs"][0]
    assert Run(Path(run)).facts["channels"]["dino.block3"] == 96
    assert fss("evaluate", *other).json["folds"][0]["run"] in run
    photo, examples = (
        voc_template / "JPEGImages/val_00.jpg",
        ("--examples", voc_template, "--class", "cat", "--shots", 2),
    )
    assert (
        fss("predict", photo, *examples, "--weights", run, "--out", "masks", "--json", tiny=False).json["images"] == 1
    )
