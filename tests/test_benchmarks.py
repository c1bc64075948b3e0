"""Other benchmarks than PASCAL and COCO: many classes, folds and episodes from files, and small sets."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from conftest import LEARNING, read_set, tiny_recipe, trained
from PIL import Image

from fsscli.config.settings import DataSettings
from fsscli.data.episode_list import read_episodes
from fsscli.data.episodes import Episode, View
from fsscli.data.examples import read_examples
from fsscli.data.folds import all_pools, folds_of
from fsscli.data.joined import Joined
from fsscli.errors import FssError
from fsscli.experiments.experiment import Experiment
from fsscli.experiments.session import Session
from fsscli.progress import Reporter


def class_name(number):
    return "thing_" + "".join(chr(97 + int(digit)) for digit in f"{number:04}")


def write_classes(root, classes, images, side=16):
    """FSS-1000's layout: CLASS/1.jpg beside CLASS/1.png. Each class is a square of its own colour."""
    random = np.random.RandomState(0)
    for number in range(classes):
        (root / class_name(number)).mkdir(parents=True)
        colour = random.randint(90, 256, 3)
        for image in range(1, images + 1):
            y, x = random.randint(32 - side, size=2)
            inside = np.zeros((32, 32, 1), np.uint8)
            inside[y : y + side, x : x + side] = 1
            pixels = np.where(inside, colour, random.randint(60, size=3)).astype(np.uint8)
            Image.fromarray(pixels).save(root / class_name(number) / f"{image}.jpg")
            Image.fromarray(inside.repeat(3, 2) * 255).save(root / class_name(number) / f"{image}.png")
    return root


def test_a_thousand_classes_of_ten_images_are_checked_trained_on_and_scored(fss, monkeypatch):
    monkeypatch.setenv("FSS_DATA", str(write_classes(Path("fewshot_data"), 1000, 10)))
    names = list(map(class_name, range(1000)))
    Path("folds.yaml").write_text(json.dumps({"folds": [names[200:440]], "unused": names[760:]}))
    options = ["--arch", "mfgnet", "--set", "data.folds=folds.yaml", "--json"]
    found = fss("data", "check", *options).json
    assert (len(found["classes"]), found["problems"]) == (1000, [])
    assert [(fold["val_queries"], fold["train_drop"]) for fold in found["folds"]] == [(2400, 5200)]
    learning = LEARNING["mfgnet"] | {"resnet__size": 65, "train__max_episodes": 160}
    options += [word for key, value in learning.items() for word in ("--set", f"{key.replace('__', '.')}={value}")]
    assert len(fss("train", "--fold", "all", *options).json["runs"]) == 1
    scored = fss("evaluate", "--shots", 5, "--seeds", 1, "--episodes", 60, "--picture", "some.png", *options).json
    (fold,) = scored["folds"]
    assert list(fold["episodes_per_class"]) == names[200:440]
    assert fold["trained_on"] == []
    assert scored["miou"] > 50  # marking every pixel gives 25


@pytest.mark.parametrize("rule", ["drop", "keep"])
def test_a_copy_of_a_test_image_under_a_base_class_does_not_train(rule):
    root = write_classes(Path("wide"), 255, 1)
    (root / class_name(1) / "1.jpg").write_bytes((root / class_name(0) / "1.jpg").read_bytes())
    Path("test.txt").write_text(class_name(0))
    pools = all_pools(read_set(root), 0, "train", DataSettings(folds="test.txt", novel_images=rule))
    assert sorted(pools.images) == list(range(3, 256))


@pytest.fixture
def lvis():
    """300 classes as LVIS lists them. Image n shows the classes n and 301 - n, and hides one more."""
    Path("lvis/val2017").mkdir(parents=True)
    Path("lvis/train2017").mkdir()
    categories = [{"id": number, "name": class_name(number)} for number in range(1, 301)]
    categories.append({"id": 301, "name": "unlabeled"})
    for split in ("train", "val"):
        images, annotations = [], []
        for number in (1, 46, 255, 256, 300):
            Image.new("RGB", (32, 32), (number % 256, len(split), 0)).save(f"lvis/{split}2017/{number}.jpg")
            url = f"http://images.example/{split}2017/{number}.jpg"
            images.append({"id": number, "coco_url": url, "height": 32, "width": 32})
            for category, left in ((7, 0), (number, 0), (301 - number, 8), (301, 16)):
                polygon = [left, 0, left + 8, 0, left + 8, 8, left, 8]
                annotations.append({"id": 0, "image_id": number, "category_id": category, "segmentation": [polygon]})
        content = {"images": images, "annotations": annotations, "categories": categories}
        Path(f"lvis/lvis_v1_{split}.json").write_text(json.dumps(content))
    return Path("lvis")


def columns_of(dataset, image, label):
    return np.flatnonzero((dataset.labels(image) == dataset.value_of(image, label)).any(0)).tolist()


def test_each_image_of_a_wide_set_keeps_its_classes_apart_from_what_is_ignored(lvis, voc_template):
    dataset, voc = read_set(lvis), read_set(voc_template)
    joined = Joined.of(voc, dataset)
    assert len(dataset.classes) == 300
    for owner, first, shift in ((dataset, 0, 0), (joined, len(voc.samples), 20)):
        for image in range(first, len(owner.samples)):
            number = int(owner.samples[image].name)
            assert columns_of(owner, image, shift + number) == list(range(8))
            assert columns_of(owner, image, shift + 301 - number) == list(range(8, 16))
            assert columns_of(owner, image, shift + 7) == []
            assert (owner.labels(image)[:8, 16:24] == 255).all()
    for label in range(1, 21):
        assert np.array_equal(joined.labels(0) == joined.value_of(0, label), voc.labels(0) == label)


def test_a_batch_of_a_wide_set_has_each_episodes_own_masks(lvis):
    session = Session(Path("work"), lvis, "cpu")
    experiment = Experiment(session, tiny_recipe(session, "mfgnet", features="live"), training=True)
    where = {sample.name: View(image) for image, sample in enumerate(session.dataset.samples)}
    episodes = [Episode(255, where["255"], (where["46"],)), Episode(300, where["46"], (where["300"],))]
    (batch,) = experiment.batches([episodes])
    assert batch.targets[:, 4, [4, 24, 40, 60]].tolist() == [[1, 0, 255, 0], [0, 0, 255, 0]]
    assert batch.inputs.support_masks[:, 0, 4, [4, 24]].tolist() == [[False, True], [True, False]]


def test_a_listed_train_image_is_not_taken_for_the_val_image_of_its_name(lvis):
    dataset = read_set(lvis)
    Path("list.csv").write_text(f"class,query,supports\n{class_name(255)},46,coco/val2017/255.jpg")
    ((episode,),) = read_episodes(Path("list.csv"), dataset, 0, [255])
    assert [dataset.samples[view.image].path for view in (episode.query, *episode.supports)] == [
        "val2017/46.jpg",
        "val2017/255.jpg",
    ]
    Path("list.csv").write_text(f"class,query,supports\n{class_name(255)},46,train2017/255.jpg")
    with pytest.raises(FssError, match="no val image is called train2017"):
        read_episodes(Path("list.csv"), dataset, 0, [255])


def test_examples_come_from_the_named_classes_of_a_wide_set(lvis, fss):
    found = read_examples(lvis, [class_name(255)], 5, Reporter())
    rows = {image.path.stem: image.labels[0, [0, 8, 16]].tolist() for image in found.images}
    assert (found.classes, rows["255"], rows["46"]) == ([class_name(255)], [1, 0, 255], [0, 1, 255])
    with pytest.raises(FssError, match="Pick up to 254 of them with --class"):
        read_examples(lvis, [], 5, Reporter())
    assert "fss score takes 254" in fss("score", lvis, "--truth", lvis, tiny=False).error


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("test.txt", "\ufeffDog\r\n\r\ndining_table \r\ncouch\r\n", ([[11, 12, 18]], [])),
        (
            "folds.yaml",
            "folds:\n" + "".join(f"  - [{n}]\n" for n in ["cat", "dog", "cow", "bus", "car"]),
            ([[8], [12], [10], [6], [7]], []),
        ),
        ("folds.yml", "folds: [[cat]]\nunused: [dog]", ([[8]], [12])),
        ("test.txt", "dgo", "has no class dgo. Did you mean dog"),
        ("test.txt", "\n", "is empty"),
        ("folds.yaml", "folds: [[cat], [Cat]]", "names cat more than once"),
        ("folds.yaml", "fold: [[cat]]", "Did you mean folds"),
    ],
)
def test_folds_from_a_file(voc_template, name, text, expected):
    dataset, settings = read_set(voc_template), DataSettings(folds=name, min_pixels=1)
    Path(name).write_bytes(text.encode())
    if isinstance(expected, str):
        with pytest.raises(FssError, match=expected):
            folds_of(dataset, settings)
        return
    assert folds_of(dataset, settings) == expected
    held_out, train = [*expected[0][0], *expected[1]], all_pools(dataset, 0, "train", settings)
    assert not dataset.areas[train.queries][:, held_out].any()
    assert train.images
    assert not train.images.keys() & set(held_out)


def test_a_run_is_named_after_the_content_of_its_folds(fss, voc_template):
    def runs(name, text, fold):
        Path(name).write_text(text)
        return fss("train", "--data", voc_template, "--set", f"data.folds={name}", "--fold", fold, "--json")

    five = "folds: [[cat], [dog], [cow], [bus], [car]]"
    first = runs("a.yaml", five, 4).json["runs"]
    assert runs("b.yaml", five.upper().replace("FOLDS", "folds"), 4).json["runs"] == first
    assert runs("b.yaml", five.replace("car", "sofa"), 4).json["runs"] != first
    assert "--fold 5 is not a fold" in runs("a.yaml", five, 5).error
    scored = fss("evaluate", first[0], "--data", voc_template, "--json").json
    assert list(scored["folds"][0]["per_class"]) == ["car"]
    assert "folds from a.yaml" in scored["notes"][0]


class TestEpisodeLists:
    @pytest.fixture
    def evaluate(self, fss, voc_template):
        run = trained(voc_template, "mfgnet").folder
        return lambda *words: fss("evaluate", run, "--data", voc_template, "--json", *words, tiny=False)

    def test_a_saved_list_and_its_retyped_forms_give_the_same_scores(self, evaluate):
        expected = evaluate("--shots", 2, "--fold", "0,1", "--save-episodes", "ours.csv").json
        rows = list(csv.DictReader(Path("ours.csv").read_text().splitlines()))
        with open("excel.csv", "w", encoding="utf-8-sig", newline="") as file:
            table = csv.writer(file, delimiter=";")
            table.writerow(["Supports", "Class", "Query ", "seed"])
            for row in rows:
                supports = "; ".join(f"{name}.jpg" for name in reversed(row["supports"].split(";")))
                table.writerow([supports, row["class"].upper(), rf"D:\voc\JPEGImages\{row['query']}.jpg", row["seed"]])
        for name in ("ours.csv", "excel.csv"):
            found = evaluate("--load-episodes", name, "--fold", "0,1").json
            assert [found[key] for key in ("miou", "miou_std", "shots", "episodes")] == [
                expected[key] for key in ("miou", "miou_std", "shots", "episodes")
            ]
            assert f"from {name}" in found["notes"][0]
        assert "lists 2-shot episodes" in evaluate("--load-episodes", "ours.csv", "--shots", 1).error
        assert "Leave out --seeds" in evaluate("--load-episodes", "ours.csv", "--seeds", 1).error

    @pytest.mark.parametrize(
        ("text", "message"),
        [
            ("bird,{a},{b}", "must begin with a line that names its columns"),
            ("class,query,supports\nbird,train_00,{b}", "line 2: no val image is called train_00"),
            ("class,query,supports\nbird,{a},{a}", "one of its own supports"),
            ("class,query,supports\nbird,{a},{other}", "has no bird"),
            ("class,query,supports\nbird,{a},{b},{c}", "Put all supports in one"),
            ("class,query,supports\nbird,{a},{b}\nbird,{a},{b};{c}", "Score them apart"),
            ("class,query,supports\ndog,{a},{b}", "no episode of fold 0"),
            ("fold,class,query,supports\n1,bird,{a},{b}", "puts bird in fold 1"),
        ],
    )
    def test_a_faulty_list_is_refused(self, evaluate, voc_template, text, message):
        dataset = read_set(voc_template)
        shows = {s.name: bool(dataset.areas[i, 3]) for i, s in enumerate(dataset.samples) if s.split == "val"}
        a, b, c = [name for name in shows if shows[name]][:3]
        Path("list.csv").write_text(text.format(a=a, b=b, c=c, other=min(shows, key=shows.get)))
        assert message in evaluate("--load-episodes", "list.csv").error


def test_a_small_set_keeps_its_small_objects_and_counts_its_episodes_once(fss):
    """The weights come from PASCAL, with its rule of 2,048 pixels."""
    root = write_classes(Path("small"), 2, 6, side=4)
    run = Path(fss("train", "--data", root, "--set", "data.min_pixels=null", "--json").json["runs"][0])
    facts = json.loads((run / "run.json").read_text())
    facts["data"], facts["recipe"]["data"]["min_pixels"] = "another set", 2048
    (run / "run.json").write_text(json.dumps(facts))
    scored = fss("evaluate", run, "--data", root, "--seeds", 10, "--episodes", 1000, "--json", tiny=False).json
    assert (scored["episodes"], scored["miou_std"], scored["folds"][0]["too_small"]) == (6, None, 0)
    assert "6 distinct episodes" in scored["notes"][0]
