"""A user's own architecture, from a file outside the package."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import torch
from conftest import TINY_FLAGS, trained

from fsscli import FssError, Segmenter
from fsscli.formats.masks import read_labels
from fsscli.models import registry
from fsscli.store.runs import Run

PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text("utf-8")
EXAMPLE = re.findall(r"```python\n(.*?)```", PAGE, re.S)[0]
OURS = ("--arch", "my_model:Prototypes")
SUBCLASS = """
import torch
from fsscli import Mtgnet

class Leaning(Mtgnet):
    def __init__(self, recipe, channels):
        super().__init__(recipe, channels)
        self.lean = torch.nn.Parameter(torch.zeros(()))

    def forward(self, inputs):
        output = super().forward(inputs)
        output.logits = output.logits + self.lean
        return output
"""


def as_a_new_process():
    registry._admitted.clear()
    sys.modules.pop("my_model", None)


@pytest.fixture(autouse=True)
def own_module(clean_environment, monkeypatch, voc_template):
    monkeypatch.setenv("FSS_DATA", str(voc_template))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("my_model.py").write_text(EXAMPLE)
    yield
    as_a_new_process()


def test_the_manuals_model_goes_through_every_workflow_and_learns(fss, voc_template, quick_fits):
    Path("labelled").symlink_to(voc_template)
    Path("photos").mkdir()
    cats = [path for path in sorted(voc_template.glob("SegmentationClass/val*")) if (read_labels(path) == 8).any()]
    shutil.copy(voc_template / "JPEGImages" / f"{cats[0].stem}.jpg", "photos")
    flags, found, run = [*TINY_FLAGS, "--set", "train.max_episodes=200"], {}, None
    for line in re.findall(r"^fss (.*)", PAGE, re.M):
        as_a_new_process()
        words = [run if word == "RUN" else word for word in shlex.split(line)]
        found[words[0]] = fss(*words, *([] if "--out" in words or run in words else flags), "--json", tiny=False).json
        run = found["train"]["runs"][0] if "train" in found else None
    assert Path(run).parent.name.startswith("Prototypes-pascal-")
    assert (Run(Path(run)).recipe.model, Run(Path(run)).recipe.train.lr) == ({"width": 32}, 3e-3)
    assert found["evaluate"]["miou"] > 40
    assert [run.endswith(cell["runs"][0]) for cell in found["ablate"]["cells"]] == [False, True]
    marked, truth = read_labels(Path("masks", cats[0].name)) == 1, read_labels(cats[0]) == 8
    assert (marked & truth).sum() / (marked | truth).sum() > 0.4


def test_no_file_imports_code(fss, voc_template):
    run = fss("train", *OURS, "--json").json["runs"][0]
    Path("grid.yaml").write_text("title: t\narch: my_model:Prototypes\ncells: [{name: a}]")
    as_a_new_process()
    for words in (
        ["evaluate", run],
        ["report", run],
        ["train", "--weights", run],
        ["train", "--recipe", Path(run, "recipe.yaml")],
        ["ablate", "--grid", "grid.yaml"],
        ["predict", voc_template / "JPEGImages", "--name", "cat", "--weights", run, "--out", "masks"],
    ):
        assert "add --arch my_model:Prototypes" in fss(*words, tiny=False).error
    with pytest.raises(FssError, match="add --arch"):
        Segmenter.load(run)
    assert "my_model" not in sys.modules
    assert type(Segmenter.load(run, arch="my_model:Prototypes").model).__name__ == "Prototypes"
    assert Segmenter.load(run, arch=sys.modules["my_model"].Prototypes).recipe.model == {"width": 32}


def test_settings_come_in_layers_and_an_edit_starts_a_new_run(fss):
    Path("mine.yaml").write_text("extends: quick\nmodel: {width: 4}\ntrain: {lr: 0.5e-3}")
    words = ("train", *OURS, "--recipe", "mine.yaml", "--json")
    first = fss(*words).json["runs"]
    recipe = Run(Path(first[0])).recipe
    assert (recipe.model, recipe.train.lr, recipe.train.dice) == ({"width": 4}, 5e-4, 1)
    assert fss(*words, "--set", "model.width=04", "--set", "mtgnet.tau=0.1").json["runs"] == first
    assert "Did you mean width?" in fss(*words, "--set", "model.wdth=4").error
    assert "width=wide" in fss(*words, "--set", "model.width=wide").error
    assert "mtgnet has no setting model.width" in fss("train", "--set", "model.width=4").error
    as_a_new_process()
    Path("my_model.py").write_text(EXAMPLE.replace("10 *", "20 *"))
    assert fss(*words).json["runs"] != first
    assert "has changed since" in fss("evaluate", first[0], *OURS, tiny=False).err
    as_a_new_process()
    Path("my_model.py").write_text(EXAMPLE.replace("width, 3, padding=1", "width, 1"))
    assert "do not fit this model, in head.0.weight" in fss("evaluate", first[0], *OURS, tiny=False).error


def test_a_subclass_takes_its_parents_settings_grids_and_weights(fss, voc_template):
    Path("my_model.py").write_text(SUBCLASS)
    parent, ours = trained(voc_template, "mtgnet"), ("--arch", "my_model:Leaning")
    words = ("train", *ours, "--weights", parent.folder, "--set", "train.lr=1e-9", "--set", "train.input_lr=1e-9")
    run = Run(Path(fss(*words, "--json").json["runs"][0]))
    before, after = parent.load(parent.weights)[0], run.load(run.weights)[0]
    assert after.keys() - before.keys() == {"lean"}
    torch.testing.assert_close({name: after[name] for name in before}, before)
    assert run.recipe.mtgnet == parent.recipe.mtgnet
    assert len(fss("ablate", *ours, "--grid", "mtgnet-table4", "--plan", "--json").json["plan"]["cells"]) == 3


@pytest.mark.parametrize(
    ("arch", "code", "message"),
    [
        ("my_modle:Prototypes", EXAMPLE, "No module named 'my_modle'"),
        ("my_model:Protos", EXAMPLE, "no attribute 'Protos'"),
        ("my_model.py:Prototypes", EXAMPLE, "write MODULE:CLASS"),
        ("my_model:torch", EXAMPLE, "not a subclass of fsscli.Architecture"),
        ("my_model:Architecture", EXAMPLE, "has no method features"),
        ("my_model:Prototypes", "x = 1\n1 / 0", "my_model.py, line 2: division by zero"),
        ("my_model:Prototypes", "def", "(my_model.py, line 1)"),
        ("my_model:Prototypes", EXAMPLE.replace('"dino"', '"sam"'), "Choose from: clip, dino, resnet"),
        ("my_model:Prototypes", EXAMPLE.replace('f"block', 'f"layer'), "Give a tuple of these: block2, block3, colour"),
    ],
    ids=range(9),
)
def test_a_class_that_cannot_serve_is_refused_before_any_work(fss, arch, code, message):
    Path("my_model.py").write_text(code)
    assert message in fss("train", "--arch", arch).error
    assert not Path("fss-work/cache").exists()
