"""Tiny random encoders, small data sets, and the command line as a function."""

import json
import os
import shutil
import signal
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import settings
from PIL import Image

from fsscli.cli.main import main
from fsscli.data.examine import examine, usable
from fsscli.experiments.experiment import Experiment
from fsscli.experiments.session import Session
from fsscli.experiments.train import Training
from fsscli.formats.detect import find_reader
from fsscli.models.base import Inputs
from fsscli.models.registry import ARCHITECTURES
from fsscli.progress import Reporter

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

TINY_CLIP = Path(__file__).parent / "samples" / "tiny-clip.json"
TINY = {
    "clip.model": str(TINY_CLIP),
    "clip.weights": "random",
    "clip.size": 64,
    "clip.attention_blocks": 2,
    "clip.mid_block": 2,
    "dino.model": "test_vit",
    "dino.weights": "random",
    "dino.size": 128,
    "dino.blocks": [2, 3],
    "resnet.model": "test_resnet",
    "resnet.weights": "random",
    "resnet.size": 65,
    "resnet.stride": 8,
    "mfgnet.width": 8,
    "data.min_pixels": 40,
    "data.novel_images": "keep",
    "train.max_episodes": 8,
    "train.batch_size": 4,
    "train.precision": "float32",
    "eval.seeds": 2,
    "eval.episodes": 12,
}
TINY_FLAGS = [word for key, value in TINY.items() for word in ("--set", f"{key}={value}")]
# A random CLIP attends to everything alike, which blurs away the colours that tell the classes apart.
_LEARNING = {
    "clip__readout": "tokens",
    "mtgnet__taff": False,
    "mtgnet__fcwa": False,
    "mfgnet__width": 32,
    "train__max_episodes": 240,
    "train__lr": 3e-3,
}
LEARNING = {
    "mtgnet": _LEARNING | {"train__lr": 1e-3, "mtgnet__feature_dropout": 0},
    "mfgnet": _LEARNING | {"train__input_lr": 3e-3, "mfgnet__feature_dropout": 0, "resnet__size": 129},
}
LEARNING["fusion"] = {"train__max_episodes": 240}
PALETTE = np.random.RandomState(0).randint(0, 256, 768).tolist()


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FSS_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    monkeypatch.delenv("FSS_DATA", raising=False)
    monkeypatch.delenv("FSS_WORKDIR", raising=False)
    monkeypatch.chdir(tmp_path)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell ignores it for its background jobs
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture
def quick_fits(monkeypatch):
    """For tests that need a fit, but not a good one."""
    monkeypatch.setattr("fsscli.training.detail.MOST_STEPS", 10)


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("FSS_TEST_DATA")
    if not folder:
        pytest.skip("FSS_TEST_DATA does not name the folder of real images")
    return (Path(__file__).parents[1] / folder).resolve()


def save_mask(labels, path):
    image = Image.fromarray(labels)
    image.putpalette(PALETTE)
    image.save(path)


@pytest.fixture(scope="session")
def voc_template(tmp_path_factory):
    """VOC's layout: 40 + 40 images of four blocks each, so that every class has eight in each split."""
    root = tmp_path_factory.mktemp("data") / "VOCdevkit" / "VOC2012"
    for folder in ("JPEGImages", "SegmentationClass", "ImageSets/Segmentation"):
        (root / folder).mkdir(parents=True)
    random = np.random.RandomState(0)
    colours = random.randint(0, 256, (256, 3))
    for split in ("train", "val"):
        names = [f"{split}_{number:02}" for number in range(40)]
        order = np.concatenate([random.permutation(20) + 1 for _ in range(8)]).reshape(40, 4)
        for name, classes in zip(names, order, strict=True):
            labels = np.zeros((48, 56 + 8 * random.randint(2)), np.uint8)
            for corner, label in enumerate(classes):
                y, x = np.array(divmod(corner, 2)) * (24, 28) + random.randint(1, 6, 2)
                labels[y - 1 : y + 17, x - 1 : x + 21] = 255
                labels[y : y + 16, x : x + 20] = label
            pixels = colours[labels] + random.randint(-20, 20, (*labels.shape, 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(root / "JPEGImages" / f"{name}.jpg")
            save_mask(labels, root / "SegmentationClass" / f"{name}.png")
        (root / "ImageSets" / "Segmentation" / f"{split}.txt").write_text("\n".join(names) + "\n")
    return root


@pytest.fixture
def voc(voc_template, tmp_path):
    """A copy that a test may change."""
    return shutil.copytree(voc_template, tmp_path / "VOCdevkit" / "VOC2012")


@pytest.fixture
def session(voc, tmp_path):
    return Session(tmp_path / "fss-work", voc, "cpu")


def tiny_recipe(session, arch="mtgnet", **changes):
    """Write ``train__lr`` for ``train.lr``."""
    return session.recipe("quick", arch, TINY | {key.replace("__", "."): value for key, value in changes.items()})


@cache
def trained(data, arch):
    """A tiny model that has learnt something, trained once for all tests."""
    session = Session(data.parents[2] / "shared-work", data, "cpu")
    return Training(Experiment(session, tiny_recipe(session, arch, **LEARNING[arch]), training=True), 0).train().run


@pytest.fixture(scope="session")
def fusion_run(voc_template):
    return trained(voc_template, "fusion")


def read_set(path):
    reader = find_reader(path)
    return usable(examine(reader, reader.read(), Reporter()), Reporter())


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def error(self):
        assert self.code != 0
        assert self.out == ""
        assert self.err.count("Error:") == 1
        return self.err[self.err.index("Error:") :]


@pytest.fixture
def fss(capsys):
    """Run the command line in this process; with ``tiny``, on tiny encoders."""

    def run(*words, tiny=True):
        words = [str(word) for word in words]
        cut = 2 if words[0] in ("prompts", "data", "cache") else 1
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([*words[:cut], *(TINY_FLAGS if tiny else []), *words[cut:]])
        return Outcome(stopped.value.code or 0, *capsys.readouterr())

    return run


def random_inputs(seed, shots, grid=8, batch=2):
    """Inputs that suit every architecture, and their channels. The first class has fewer descriptions."""
    torch.manual_seed(seed)
    channels = {"clip.dense": 12, "clip.mid": 10, "resnet.low": 6, "resnet.mid": 7, "resnet.high": 9}
    channels |= {"dino.block7": 11, "dino.block12": 13, "dino.colour": 48}

    def features(*lead):
        tokens = {name: torch.randn(*lead, grid, grid, width) for name, width in channels.items()}
        weights = torch.rand(*lead, grid**2, grid**2) ** 4 / grid**2
        return tokens | {
            "clip.dense": F.normalize(tokens["clip.dense"], dim=-1),
            "clip.attention": weights + weights.mT,
        }

    cells = torch.rand(batch, shots, grid, grid) < 0.3
    cells[..., 0, 0] = True
    text = F.normalize(torch.randn(batch, 3, 12), dim=-1)
    text[0, 2] = 0
    masks = cells.repeat_interleave(4, 2).repeat_interleave(4, 3)
    return Inputs(features(batch), features(batch, shots), masks, text), channels


def untrained(recipe, seed, shots, grid=8):
    """An untrained model, always the same, and random inputs as it takes them."""
    first, channels = random_inputs(0, 1, grid)
    words = {name: F.normalize(torch.randn(count, 12), dim=-1) for name, count in (("scenery", 3), ("objects", 6))}
    model = ARCHITECTURES[recipe.arch](recipe, channels | {name: len(rows) for name, rows in words.items()})
    model.calibrate(iter([first]), words)
    inputs = random_inputs(seed, shots, grid)[0]
    if analyse := model.analyser():
        support = analyse({name: values.flatten(0, 1) for name, values in inputs.support.items()})
        inputs.query = analyse(inputs.query)
        inputs.support = {name: values.unflatten(0, (-1, shots)) for name, values in support.items()}
    return model.eval(), inputs
