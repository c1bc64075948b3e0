"""The Segmenter: examples, fitting, the cache and taught files."""

import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import tiny_recipe, trained
from PIL import Image
from scipy import ndimage
from skimage import data

from fsscli import FssError, Segmenter
from fsscli.experiments.evaluate import Evaluation
from fsscli.experiments.experiment import Experiment
from fsscli.models.fitted.maps import resized
from fsscli.segmenter import encoders, fitting
from fsscli.segmenter.completion import flooded
from fsscli.segmenter.examples import Category
from fsscli.store.files import load_arrays
from fsscli.store.recent import RecentFeatures

SAMPLE = Path(__file__).parents[1] / "sample"
COLOURS = np.array([(120, 130, 110), (220, 40, 40), (40, 60, 220), (240, 230, 60)])


def scene(seed, labels=(1, 2)):
    """Two discs of each of ``labels`` on noise, and their label map."""
    random, (rows, columns) = np.random.RandomState(seed), np.ogrid[:120, :160]
    truth = np.zeros((120, 160), np.uint8)
    for label, place in zip([*labels, *labels], random.permutation(6).tolist(), strict=False):
        y, x = np.array(divmod(place, 3)) * (60, 53) + random.randint(22, 34, 2)
        truth[(rows - y) ** 2 + (columns - x) ** 2 < random.randint(14, 20) ** 2] = label
    return (COLOURS[truth] + random.randint(-15, 15, (120, 160, 3))).astype(np.uint8), truth


def iou(found, truth):
    return (found & truth).sum() / (found | truth).sum()


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("FSS_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def teach(fusion_run):
    def make(seeds=range(3), **options):
        segmenter = Segmenter.load(fusion_run.folder, **options)
        for seed in seeds:
            segmenter.add_labels(*scene(seed), ["red", "blue"], key=seed)
        return segmenter

    return make


@pytest.fixture
def encoded(monkeypatch):
    """Grows by one for each image that any encoder is given."""
    images, encode = [], encoders.encode
    monkeypatch.setattr(encoders, "encode", lambda *given: images.extend(given[1]) or encode(*given))
    return images


@pytest.mark.parametrize(("arch", "shots"), [("fusion", 1), ("fusion", 3), ("mtgnet", 2), ("mfgnet", 1)])
def test_without_fitting_it_gives_the_masks_of_evaluate(session, voc_template, arch, shots):
    run, dataset = trained(voc_template, arch), session.dataset
    recipe = run.recipe.model_copy(update={"eval": tiny_recipe(session, arch, eval__shots=shots).eval})
    evaluation = Evaluation(Experiment(session, recipe), 1, run)
    evaluation.score()
    marked = 0
    for episode, logits in evaluation.predict(evaluation.episodes[0][:3]):
        segmenter = Segmenter.load(run.folder, fit=False)
        for view in episode.supports:
            mask = dataset.labels(view.image) == episode.label
            segmenter.add_example(dataset.image_path(view.image), mask, name=dataset.name_of(episode.label))
        photo = segmenter.read(dataset.image_path(episode.query.image))
        logs = segmenter.chances(photo, absence=False).log()
        odds = resized((logs[1] - logs[0])[None], photo.shape)[0]
        assert (odds - logits).abs().mean() < 1e-4
        assert (segmenter.predict_photos([photo], absence=False)[0].labels != (logits > 0).numpy()).mean() < 0.01
        marked += int((logits > 0).sum())
    assert marked > 100


def test_fitting_beats_the_head_and_knows_how_well_it_does(teach):
    image, truth = scene(9)
    fitted, scores = teach(), []
    for segmenter in (teach(fit=False), fitted):
        found = segmenter.predict(image)
        scores.append(np.mean([iou(found.mask(name), truth == label) for label, name in enumerate(["Red", "BLUE"], 1)]))
    assert scores[1] > max(scores[0], 0.85)
    assert list(fitted.expected_iou().values()) == pytest.approx([100 * scores[1]] * 2, abs=10)
    assert teach([0]).expected_iou() == {"red": None, "blue": None}
    with pytest.raises(FssError, match="Did you mean red"):
        found.mask("read")


@pytest.mark.usefixtures("quick_fits")
def test_the_same_examples_give_the_same_bits_in_any_order_and_mode(teach, fusion_run):
    other = Segmenter.load(fusion_run.folder)
    for seed in (2, 0, 1):
        image, truth = scene(seed)
        other.add_labels(image, np.uint8([0, 2, 1])[truth], ["blue", "red"])
    with torch.inference_mode():
        swapped = other.chances(other.read(scene(9)[0]))
    assert torch.equal(teach().chances(other.read(scene(9)[0])), swapped[[0, 2, 1]])


@pytest.mark.usefixtures("quick_fits")
def test_examples_and_classes_change_without_encoding_anything_again(teach, encoded):
    segmenter, image = teach([0, 1]), scene(9)[0]
    before, fingerprint = segmenter.predict(image).labels, segmenter.fingerprint
    count = len(encoded)
    segmenter.add_labels(scene(1)[0], np.uint8([0, 2, 1])[scene(1)[1]], ["red", "blue"], key=1)
    segmenter.remove_example(0)
    assert segmenter.fingerprint != fingerprint
    assert iou(segmenter.predict(image).labels == 2, before == 1) > 0.6
    segmenter.remove_class("red")
    segmenter.rename_class("blue", "cherry")
    assert iou(segmenter.predict(image).mask("cherry"), before == 1) > 0.6
    assert np.array_equal(teach([0, 1]).predict(image).labels, before)  # another segmenter, by the cache on disk
    assert len(encoded) == count


def test_where_the_fit_decides_presence_agrees_with_the_mask(teach):
    found = teach().predict(scene(10, labels=(1,))[0])
    assert {name: found.mask(name).any() for name in found.classes} == {"red": True, "blue": False}
    assert found.presence["red"] > 0.5 > found.presence["blue"]


@pytest.mark.usefixtures("quick_fits")
def test_another_thread_predicts_with_the_earlier_fit_while_it_learns(teach, monkeypatch):
    segmenter, image, during = teach([0]), scene(9)[0], []
    before, train = segmenter.predict(image).labels, fitting.train_detail

    def interrupted(*given):
        thread = threading.Thread(target=lambda: during.append(segmenter.predict(image).labels))
        thread.start()
        thread.join(60)
        return train(*given)

    monkeypatch.setattr(fitting, "train_detail", interrupted)
    segmenter.add_labels(*scene(1), ["red", "blue"])
    segmenter.prepare()
    assert np.array_equal(during, [before])


@pytest.mark.parametrize("kind", ["unknown", "partial", "box", "scribble"])
def test_an_unmarked_object_does_not_teach_background(teach, kind):
    segmenter, (image, truth) = teach([]), scene(3, [1])
    rows, columns = np.nonzero(truth)
    first = (truth == 1) & (
        np.hypot(*(np.indices(truth.shape) - np.array([rows[0] + 16, columns[0]])[:, None, None])) < 24
    )
    rows, columns = np.nonzero(first)
    if kind == "box":
        segmenter.add_example(image, box=(columns.min(), rows.min(), columns.max() + 1, rows.max() + 1))
    elif kind == "unknown":
        segmenter.add_labels(image, np.where(first, 1, truth * 255).astype(np.uint8), ["object"])
    else:
        stroke = np.abs(np.arange(120) - rows.mean())[:, None] < (2 if kind == "scribble" else 99)
        segmenter.add_example(image, first & stroke, partial=True)
    assert (segmenter.examples[0].labels[(truth == 1) & ~first] == 0).mean() < 0.2
    other, truth = scene(4, [1])
    assert iou(segmenter.predict(other, absence=False).labels == 1, truth == 1) > 0.6


@pytest.mark.usefixtures("quick_fits")
def test_a_taught_file_gives_the_same_masks_without_photographs_or_fitting(teach, monkeypatch, encoded):
    segmenter, image = teach(), scene(9)[0]
    segmenter.add_class("unused")
    segmenter.save("discs.fss")
    expected, found = segmenter.expected_iou(), segmenter.predict(image)
    arrays, header = load_arrays(Path("discs.fss"), "taught")
    assert not any(values.any() for name, values in arrays.items() if "colour" in name)
    assert str(Path.cwd()) not in str(header)
    shutil.rmtree("cache")
    encoded.clear()
    for name in ("fsscli.segmenter.fitting.fit_ridge", "fsscli.segmenter.encoders.embed"):
        monkeypatch.setattr(name, None)
    Segmenter.load("discs.fss").save("again.fss")
    loaded = Segmenter.load("again.fss")
    assert (loaded.classes, loaded.expected_iou(), encoded) == (["red", "blue", "unused"], expected, [])
    assert np.array_equal(loaded.predict(image).certainty, found.certainty)
    assert np.array_equal(loaded.predict(image).labels, found.labels)


@pytest.mark.parametrize("added", [1, 3])
def test_a_taught_file_takes_more_examples_and_classes(teach, added):
    teach().save("discs.fss")
    segmenter = Segmenter.load("discs.fss")
    for seed in range(added):
        segmenter.add_labels(*scene(20 + seed, [1, 2, 3]), ["red", "blue", "amber"])
    image, truth = scene(9, [1, 2, 3])
    labels = segmenter.predict(image).labels
    assert min(iou(labels == label, truth == label) for label in (1, 2, 3)) > 0.5
    segmenter.remove_class("red")
    segmenter.save("discs.fss")
    assert iou(Segmenter.load("discs.fss").predict(image).mask("blue"), truth == 2) > 0.5


@pytest.mark.usefixtures("quick_fits")
def test_other_files_are_neither_loaded_nor_overwritten(teach):
    Image.fromarray(scene(0)[0]).save("photo.png")
    before = Path("photo.png").read_bytes()
    with pytest.raises(FssError, match="is not a taught file, so it is kept"):
        teach([0]).save("photo.png")
    with pytest.raises(FssError, match="a file from fss teach"):
        Segmenter.load("photo.png")
    assert Path("photo.png").read_bytes() == before


def test_codes_are_not_given_to_the_model_but_descriptions_are(teach):
    names = ["3", "class_1", "Label 07", "object", "cat", "CD4", "type 2 fibre"]
    assert [name for name in names if Category(name).has_meaningful_name] == names[4:]
    photo, maps = teach([]).read(scene(9)[0]), []
    for name, settings in (("7", {}), ("class_1", {}), ("class_1", {"eval.descriptions": {"Class 1": ["a disc"]}})):
        segmenter = teach([], fit=False, settings=settings)
        segmenter.add_example(scene(0)[0], scene(0)[1] == 1, name=name)
        maps.append(segmenter.chances(photo, absence=False))
    assert (torch.equal(maps[0], maps[1]), torch.equal(maps[1], maps[2])) == (True, False)
    with pytest.raises(FssError, match="does not say what to look for"):
        segmenter.add_name("class 2")


def test_the_cache_keeps_its_bound_and_the_start_of_a_larger_folder(monkeypatch):
    monkeypatch.setenv("FSS_CACHE_GB", "0.00105")

    def run(keys):
        cache, hits = RecentFeatures(), []
        for key in keys:
            if cache.get(key):
                hits.append(key)
            else:
                cache.put(key, {"values": torch.zeros(200_000, dtype=torch.int8)})
        assert sum(path.stat().st_size for path in cache.folder.iterdir()) <= 1_050_000
        return "".join(hits)

    assert (run("abcdefgh"), run("abcdefgh")) == ("", "abcde")
    os.utime("cache/features/c.fss-features", (0, 0))
    assert (run("x"), run("abdex"), run("c")) == ("", "abdex", "")


def test_a_damaged_or_unwritable_cache_changes_no_mask(teach, monkeypatch):
    image = scene(9)[0]
    before = teach([0], fit=False).predict(image).certainty
    for path in Path("cache/features").iterdir():
        path.write_bytes(path.read_bytes()[:-9] + b"something")
    assert np.array_equal(teach([0], fit=False).predict(image).certainty, before)
    monkeypatch.setenv("FSS_CACHE_DIR", str(path))
    assert np.array_equal(teach([0], fit=False).predict(image).certainty, before)
    monkeypatch.setenv("FSS_CACHE_GB", "much")
    with pytest.raises(FssError, match="FSS_CACHE_GB=much is not a size"):
        teach()


def test_settings_that_only_scoring_reads_are_refused(teach):
    with pytest.raises(FssError, match=r"eval\.seeds is a setting of fss evaluate"):
        teach(settings={"eval.seeds": 3})


def test_marks_in_a_plain_area_grow_to_its_edges_and_whole_objects_do_not():
    image, truth = scene(0)
    image[:20] = (200, 220, 255)
    stroke = np.zeros(truth.shape, bool)
    stroke[8:11, 30:60] = True
    assert iou(flooded(image, stroke), (image == (200, 220, 255)).all(-1)) > 0.95
    assert np.array_equal(flooded(image, truth == 1), truth == 1)


@pytest.mark.usefixtures("real_data")
def test_one_box_finds_the_other_coins():
    coins, segmenter = data.coins(), Segmenter.load("fusion-fast")
    segmenter.add_example(coins, box=(305, 15, 365, 74), name="coin")
    regions, count = ndimage.label(segmenter.predict(coins[:, ::-1]).labels)
    assert 22 <= count <= 24
    assert np.bincount(regions.ravel())[1:].min() > 400


@pytest.mark.usefixtures("real_data")
def test_a_name_alone_finds_an_everyday_thing_and_a_closer_look_outlines_a_small_one(monkeypatch):
    segmenter = Segmenter.load()
    segmenter.add_name("cat")
    assert segmenter.predict(data.cat()).mask("cat").mean() > 0.6
    assert not segmenter.predict(data.coffee()).labels.any()

    large, truth = Image.fromarray(data.gravel()).convert("RGB").resize((3600, 2400)), np.zeros((2400, 3600), bool)
    cut_out = Image.open(SAMPLE / "person.png").resize((300, 300))
    large.paste(Image.open(SAMPLE / "person.jpg").resize((300, 300)), (2000, 900), cut_out)
    truth[900:1200, 2000:2300] = cut_out
    segmenter.remove_class("cat")
    segmenter.add_example(data.camera(), box=(0, 60, 340, 512), name="person")
    closer = iou(segmenter.predict(large, absence=False).labels > 0, truth)
    monkeypatch.setattr("fsscli.segmenter.segmenter.look_closer", lambda *_: None)
    assert closer > max(0.8, iou(segmenter.predict(large, absence=False).labels > 0, truth))
