"""Recipes, grids and prompt files, as shipped and as users type them."""

import pytest
import torch
from conftest import tiny_recipe

from fsscli.config import recipe as recipes
from fsscli.config.grid import parse_values
from fsscli.config.yamlfile import read, shipped
from fsscli.data.prompts import load_prompts
from fsscli.data.shapes import OUTLINES
from fsscli.errors import FssError
from fsscli.experiments.experiment import Experiment
from fsscli.experiments.session import Session
from fsscli.formats.voc import CLASSES

RECIPES = [path for path in sorted(shipped("recipes").glob("*/*.yaml")) if path.parent.name != "grids"]


@pytest.mark.parametrize("path", RECIPES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_every_shipped_recipe_loads_and_means_its_name(path):
    recipe = recipes.load(path.stem, path.parent.name)
    assert recipe.arch == path.parent.name
    assert recipe.train.shots == (5 if "5shot" in path.stem else 1)
    assert recipe.eval.episodes == (5000 if "coco" in path.stem else 1000)
    assert recipe.resnet.model == ("resnet101" if "resnet101" in path.stem else "resnet50")
    assert recipes.load(str(path)) == recipe


def test_the_default_is_the_papers_on_benchmarks_and_quick_elsewhere(session, tmp_path):
    assert session.recipe(None, None, {}) == recipes.load("pascal")
    assert session.recipe(None, None, {"train.shots": 5}).train.batch_size == 4
    assert Session(tmp_path).recipe(None, "mfgnet", {}) == recipes.load("quick", "mfgnet")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_recipe_as_people_type_it(tmp_path, encoding):
    text = "# größer\r\nextends: quick\r\ntrain:\r\n  lr: 3e-4\r\n"
    text += "mtgnet: {taff: no, text: none}\r\neval:\r\ntrain.epochs: 010\r\n"
    (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
    expected = {"train.lr": 0.0003, "mtgnet.taff": False, "mtgnet.text": "none", "train.epochs": 10}
    assert recipes.load("mine.yaml") == recipes.override(recipes.load("quick"), expected)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("train: {lr: 1, lr: 2}", "line 1: the key lr appears twice"),
        ("train: {epoch: 3}", "Did you mean train.epochs"),
        ("tau: 0.5", "Did you mean mtgnet.tau"),
        ("mtgnet: {tau: 1.5}", "mtgnet.tau=1.5"),
        ("train: {lr: .nan}", "train.lr"),
        ("train:\n\tlr: 1", "line 2"),
        ("- a", "key: value"),
        ("extends: mine.yaml", "extends itself"),
        ("arch: unet", "no architecture called unet"),
        ("a: " + "[" * 5000, "levels"),
        ("a: &a [*a]", "levels"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)), "100,000 values"),
        ("#" * 1_000_001, "limit"),
    ],
    ids=lambda value: value[:16],
)
def test_a_bad_recipe_gets_a_message(tmp_path, text, words):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(FssError, match=words):
        recipes.load("mine.yaml")


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("0.3:0.9", "0.3 0.4 0.5 0.6 0.7 0.8 0.9"),
        ("0.5:0.73", "0.5 0.6 0.7 0.73"),
        ("0.7:0.8:0.05", "0.7 0.75 0.8"),
        ("10:30:10", "10 20 30"),
        ("0.5, 0.73", "0.5 0.73"),
        ("0.5", "0.5"),
    ],
)
def test_ranges_include_both_ends(text, values):
    assert parse_values(text, "--tau") == values.split()


@pytest.mark.parametrize("text", ["0.9:0.3", "0:1:0", "a:b", "0:1:1e-30", "0:inf", "nan:1", "1:2:3:4", ":", ""])
def test_a_bad_range_is_refused(text):
    with pytest.raises(FssError, match="--tau"):
        parse_values(text, "--tau")


def test_every_class_has_five_or_more_descriptions():
    coco = list(read(shipped("prompts") / "coco.yaml")["classes"])
    assert len(coco) == 80
    for name, classes in {"pascal": CLASSES, "shapes": list(OUTLINES), "coco": coco}.items():
        prompts = load_prompts(name, classes)
        assert not prompts.undescribed
        assert all(len(set(texts)) >= 5 for texts in prompts.descriptions.values())


def test_class_names_stay_text_and_unknown_ones_get_the_fallback(tmp_path):
    (tmp_path / "mine.yaml").write_text("classes:\n  no: [yes]\n  007: [1e3]\n  Dining Table: [käse]\n", "utf-8")
    prompts = load_prompts("mine.yaml", ["no", "007", "diningtable", "red_{panda}"])
    assert list(prompts.descriptions.values())[:3] == [["yes"], ["1e3"], ["käse"]]
    assert prompts.descriptions["red_{panda}"][0] == "a red {panda}"
    assert prompts.undescribed == ["red_{panda}"]


def test_a_bank_follows_its_file_and_its_encoder(session, tmp_path):
    def bank(text, **changes):
        (tmp_path / "mine.yaml").write_text(text)
        return Experiment(session, tiny_recipe(session, prompts="mine.yaml", **changes)).bank

    first = bank("classes: {bird: [a bird, a beak]}")
    assert first.built
    assert [len(rows) for rows in first.embeddings[:4]] == [5, 5, 2, 5]
    assert not bank("# a comment\nclasses: {bird: [a bird, a beak]}").built
    edited = bank("classes: {bird: [a bird, a wing]}")
    assert torch.allclose(edited.embeddings[2][0], first.embeddings[2][0], atol=1e-6)
    assert not torch.allclose(edited.embeddings[2][1], first.embeddings[2][1], atol=1e-3)
    first.path.write_bytes(first.path.read_bytes()[:-3] + b"bad")
    assert torch.equal(bank("classes: {bird: [a bird, a beak]}").embeddings[2], first.embeddings[2])
    with pytest.raises(FssError, match=r'boat: "a very very .* takes 8\d tokens'):
        bank(f"classes: {{boat: [a boat, a{' very' * 75} long boat]}}")
