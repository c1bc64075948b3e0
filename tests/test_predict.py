"""fss predict and the Segmenter."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import read_set
from PIL import Image
from pycocotools.coco import COCO

from fsscli import FssError, Segmenter
from fsscli.formats.masks import read_labels

pytestmark = [pytest.mark.usefixtures("quick_fits"), pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")]


@pytest.fixture
def predict(fss, voc, fusion_run):
    """With three classes from a set, on the folder ``in``."""
    Path("in").mkdir()
    for number in range(3):
        shutil.copy(voc / f"JPEGImages/val_0{number}.jpg", f"in/{number}.jpg")
    dataset = read_set(voc)
    classes = [dataset.name_of(dataset.labels(40 + number)[12, 12]) for number in range(3)]
    chosen = [word for name in dict.fromkeys(classes) for word in ("--class", name)]

    def run(*words, out="out", examples=("--examples", voc, "--shots", 2, *chosen)):
        flags = ("--weights", fusion_run.folder, "--out", out, "--no-absence", "--json")
        return fss("predict", *flags, *examples, *(words or ["in"]), tiny=False)

    return run


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and not path.name.startswith("."))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_every_export_reads_back(predict):
    classes = predict("in", "--format", "all,coco-rle").json["classes"]
    masks = [read_labels(f"out/{number}.png") for number in range(3)]
    assert len(np.unique(np.concatenate(masks, 1))) > 2
    for kind in ("coco", "yolo", "labelme"):
        dataset = read_set(Path("out", kind))
        assert (dataset.classes, dataset.notes) == (classes, [])
        for number, sample in enumerate(dataset.samples):
            mask = masks[int(Path(sample.path).stem)]
            assert (dataset.labels(number) != mask).mean() <= (0 if kind == "coco" else 0.02)
    reference = COCO("out/coco/annotations/instances_default.json")
    for number, mask in enumerate(masks, 1):
        assert np.array_equal(mask, sum(reference.annToMask(a) * a["category_id"] for a in reference.imgToAnns[number]))
    assert Image.open("out/overlays/0.jpg").size == masks[0].shape[::-1]
    shutil.copytree("in", "set/images")
    predict("set/images", out="set/masks")
    assert np.array_equal(read_set(Path("set")).labels(0), masks[0])
    predict("set/images", out="set/masks", examples=("--support", "in/0.jpg", "--box", "2,2,24,22"))
    assert np.array_equal(read_set(Path("set")).labels(0), read_labels("set/masks/0.png"))


def test_a_second_run_does_only_what_is_missing_or_out_of_date(predict):
    assert predict().json["images"] == 3
    before, written = contents("out"), Path("out/1.png").stat().st_mtime_ns
    assert (predict("in", "--format", "yolo").json["images"], len(list(Path("out/yolo/labels").glob("*/*")))) == (0, 3)
    Path("out/0.png").unlink()
    Image.open("in/2.jpg").rotate(180).save("in/2.jpg")
    assert predict().json["images"] == 2
    assert [contents("out")[f"{number}.png"] == before[f"{number}.png"] for number in range(3)] == [True, True, False]
    assert Path("out/1.png").stat().st_mtime_ns == written
    Path("in").rename("moved")
    assert predict("moved").json["reused"] == 3
    assert predict("moved", "--no-text").json["images"] == 3


def test_no_input_and_no_annotation_is_overwritten(predict):
    predict("in", "--format", "labelme")
    Path("out/labelme/0.json").write_text('{"shapes": []}')
    Image.new("RGB", Image.open("in/1.jpg").size, (128, 0, 0)).save("out/1.png")
    corrected = Path("out/1.png").read_bytes()
    assert predict("in", "--format", "labelme", "--no-text").json["corrected"] == ["0", "1"]
    assert (Path("out/labelme/0.json").read_text(), Path("out/1.png").read_bytes()) == ('{"shapes": []}', corrected)
    assert len(json.loads(Path("out/labelme/1.json").read_text())["shapes"]) == 1

    assert predict(out="in").json["images"] == predict(out="in").json["reused"] == 3
    Path("other").mkdir()
    Path("other/.mine.partial").touch()
    Image.open("in/0.jpg").save("other/2.png")
    before = contents("other")
    assert "2.png is an input or was not written" in predict("in/0.jpg", "in/2.jpg", out="other").error
    assert "2.png is an input" in predict("other", out="other").error
    assert contents("other") == before
    assert Path("other/.mine.partial").exists()


def test_two_inputs_never_share_an_output(predict):
    for name in ("in/0.PNG", "in/sub dir/ü <b>.webp", "more/1.jpg", "later/2.jpg"):
        Path(name).parent.mkdir(exist_ok=True)
        Image.open("in/0.jpg").save(name)
    Path("in/.DS_Store").write_text("x")
    Path("in/notes.txt").write_text("x")
    assert predict("in", "more", "in/2.jpg").json["images"] == 6
    assert predict("later").json["images"] == 1
    masks = {name for name in contents("out") if name.endswith(".png")}
    assert masks == {f"{n}.png" for n in ("0.jpg", "0.PNG", "in/1", "more/1", "2", "2.jpg", "sub dir/ü <b>")}
    page = Path("out/review/index.html").read_text("utf-8")
    assert (page.count("<figure>"), page.count("ü &lt;b&gt;"), page.count("ü <b>")) == (7, 1, 0)
    confidences = [float(part[:4]) for part in page.split("<figcaption><b>")[1:]]
    assert confidences == sorted(confidences)


def test_an_unreadable_query_is_skipped_and_the_rest_finished(predict):
    Path("in/1.jpg").write_bytes(Path("in/1.jpg").read_bytes()[:-400])
    Path("in/phone.HEIC").write_bytes(b"ftyp")
    Path("in/link.jpg").symlink_to("nowhere")
    outcome = predict()
    found = json.loads(outcome.out)
    assert (outcome.code, found["images"]) == (1, 2)
    assert sorted(Path(item["path"]).name for item in found["skipped"]) == ["1.jpg", "link.jpg", "phone.HEIC"]


def test_paths_in_annotation_files_and_links_lead_no_output_outside(predict, tmp_path):
    Path("set").mkdir()
    shape = {"label": "../../x", "shape_type": "rectangle", "points": [[2, 2], [20, 20]]}
    Path("set/a.json").write_text(json.dumps({"imagePath": "..\\in\\0.jpg", "shapes": [shape]}))
    before = contents(tmp_path)
    predict("in", "--format", "all", examples=("--examples", "set"))
    assert {name.split("/")[0] for name in contents(tmp_path).keys() - before.keys()} == {"out"}
    Path("linked").mkdir()
    Path("linked/review").symlink_to(tmp_path / "set")
    assert "leads out of" in predict(out="linked").error


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("in", "There is no example"),
        ("in --support in/0.jpg", "1 --support and 0 --mask"),
        ("gone --support in/0.jpg --box 1,1,9,9", "gone does not exist"),
        ("in --support gone.jpg --box 1,1,9,9", "gone.jpg does not exist"),
        ("in --support in/0.jpg --box a,b", "--box a,b"),
        ("in --support in/0.jpg --mask empty.png", "empty.png is empty"),
        ("in --support in/0.jpg --mask small.png", "small.png is 5 x 5, but in/0.jpg is"),
        ("in --support in/0.jpg --mask VOCdevkit/VOC2012/SegmentationClass/val_00.png", "val_00.png marks 4 classes"),
        ("in --support in/0.jpg --box 1,1,9,9 --name a --name b", "2 --name for 1"),
        ("in --support in/0.jpg --box 1,1,9,9 --format pdf", "--format pdf"),
        ("in --support in/0.jpg --box 1,1,9,9 --weights fusion-generl", "Did you mean fusion-general"),
        ("in --support in/0.jpg --box 1,1,9,9 --weights fusion-pascal", "Choose one with --fold"),
        ("in --examples VOCdevkit --class dogs", "Did you mean dog"),
    ],
)
def test_bad_input_gets_one_error_and_writes_nothing(predict, line, words):
    Image.new("L", Image.open("in/0.jpg").size).save("empty.png")
    Image.new("L", (5, 5), 1).save("small.png")
    assert words in predict(*line.split(), examples=()).error
    assert not Path("out").exists()


def test_boxes_and_masks_go_to_their_own_supports(predict):
    Image.fromarray(np.asarray(Image.open("in/1.jpg").convert("L")) > 128).save("mask.png")
    boxed = ["--support", "in/0.jpg", "--box=2,2,24,22", "--name", "a"]
    masked = ["--support", "in/1.jpg", "--mask", "mask.png", "--name", "b"]
    assert predict("in", *boxed, *masked, "--negative", "in/2.jpg", examples=()).json["classes"] == ["a", "b"]
    assert predict("in", *masked, *boxed, "--negative", "in/2.jpg", examples=(), out="swapped").code == 0
    assert np.array_equal(np.uint8([0, 2, 1])[read_labels("swapped/0.png")], read_labels("out/0.png"))


def test_paths_images_and_arrays_give_the_same(voc, fusion_run):
    path, segmenter = voc / "JPEGImages/val_00.jpg", Segmenter.load(fusion_run.folder)
    with pytest.raises(FssError, match="no example"):
        segmenter.predict(path)
    labels = read_labels(voc / "SegmentationClass/val_00.png")
    segmenter.add_example(Image.open(path), labels == labels[12, 12], name="thing")
    first, *others = segmenter.predict_many([path, str(path), Image.open(path), np.asarray(Image.open(path))])
    assert all(np.array_equal(other.labels, first.labels) for other in others)
    assert first.mask("thing")[12, 12]
    assert 0.5 < first.presence["thing"] <= 1
    segmenter.add_example(path, labels == labels[36, 40], name="other")
    assert segmenter.predict(path).labels[[12, 36], [12, 40]].tolist() == [1, 2]


def test_the_shipped_model_finds_real_objects_and_leaves_other_images_empty(real_data):
    dataset, segmenter = read_set(real_data / "VOCdevkit"), Segmenter.load()
    label, val = dataset.classes.index("cat") + 1, dataset.in_split("val")
    support, *cats = np.flatnonzero(val & (dataset.areas[:, label] > 20_000))[:3]
    others = np.flatnonzero(val & (dataset.areas[:, label] == 0))[:2]
    segmenter.add_example(dataset.image_path(support), dataset.labels(support), mask_value=label)
    for image in cats:
        marked, labels = segmenter.predict(dataset.image_path(image)).labels == 1, dataset.labels(image)
        assert (marked & (labels == label)).sum() / ((marked & (labels != 255)) | (labels == label)).sum() > 0.7
    assert not any(found.labels.any() for found in segmenter.predict_many(map(dataset.image_path, others)))


CAT = ("--support", "in/0.jpg", "--mask", "cat.png", "--name", "cat")


@pytest.fixture
def cat(predict, voc):
    labels = read_labels(voc / "SegmentationClass/val_00.png")
    Image.fromarray(labels == labels[12, 12]).save("cat.png")


def test_a_correction_teaches_the_next_run_and_a_second_one_does_nothing(predict, cat):
    first = predict("in", examples=CAT)
    assert (first.json["expected_iou"], first.json["learnt_from"]) == ({"cat": None}, [])
    Image.open("in/1.jpg").point(lambda value: value + 2).save("in/twin.png")
    corrected = np.zeros(Image.open("in/1.jpg").size[::-1], bool)
    corrected[28:44, 32:50] = True
    predict("in", examples=CAT)
    before = read_labels("out/twin.png")[corrected].mean()
    Image.fromarray(corrected).save("out/1.png")
    second = predict("in", examples=CAT)
    assert (second.json["images"], second.json["learnt_from"]) == (3, ["1"])
    assert "Learning from 1 of the folder's 1 corrected masks: 1." in second.err
    assert before < 0.5 < read_labels("out/twin.png")[corrected].mean()
    assert 0 <= second.json["expected_iou"]["cat"] <= 100
    page, written = Path("out/review/index.html").read_text(), contents("out")
    assert all(words in page for words in ("<p>in/0.jpg", "<p>in/1.jpg", "cat: expected IoU"))
    third = predict("in", examples=CAT).json
    assert (third["images"], third["expected_iou"], contents("out")) == (0, second.json["expected_iou"], written)
    assert "only examples" in predict("in", "--redo", examples=()).error
    assert predict("in", examples=()).json["learnt_from"] == ["1"]


def test_a_taught_file_gives_the_masks_of_its_examples(predict, fss, fusion_run, cat):
    taught = fss("teach", *CAT, "--weights", fusion_run.folder, "--out", "cat.fss", tiny=False)
    assert "Too few examples with full masks to tell the expected IoU of: cat" in taught.out
    predict("in", examples=CAT)
    Path("cat.png").unlink()
    assert predict("in", "--weights", "cat.fss", examples=(), out="again").json["classes"] == ["cat"]
    assert all(np.array_equal(read_labels(f"out/{n}.png"), read_labels(f"again/{n}.png")) for n in range(3))
    assert read_labels("out/0.png").any()
    assert "no corrected mask" in fss("teach", "--corrections", "out", "--out", "more.fss", tiny=False).error
    Image.fromarray(np.eye(*read_labels("out/1.png").shape, dtype=bool).cumsum(0) > 0).save("out/1.png")
    more = fss("teach", "--weights", "cat.fss", "--corrections", "out", "--out", "more.fss", "--json", tiny=False)
    assert (list(more.json["expected_iou"]), "Learning from 1 of" in more.err) == (["cat"], True)
    assert Path("more.fss").stat().st_size > Path("cat.fss").stat().st_size
    assert "is kept" in fss("teach", "--weights", "cat.fss", "--out", "in/0.jpg", tiny=False).error


def test_the_example_options_reach_the_segmenter(predict, cat, monkeypatch):
    calls = []
    monkeypatch.setattr(Segmenter, "add_example", lambda _, image, mask, **rest: calls.append((image.stem, rest)))
    boxes = "--support in/0.jpg --box 1,1,9,9 --box 2,2,9,9 --support in/1.jpg --box 3,3,9,9"
    for names, spread in (("a", "aaa"), ("ab", "aab"), ("abc", "abc")):
        calls.clear()
        predict("in", *boxes.split(), "--partial", *(f"--name={name}" for name in names), examples=())
        found = [(image, rest["box"][0], rest["name"], rest["partial"]) for image, rest in calls]
        assert found == list(zip("001", (1, 2, 3), spread, [True] * 3, strict=True))
    assert predict("in", "--name", "car", "--name", "dog", examples=()).json["classes"] == ["car", "dog"]


def test_exports_show_the_bands_that_each_mask_was_made_from(predict, cat):
    predict("in/1.jpg", "--bands", "3,2,1", "--format", "coco", examples=CAT)
    predict("in/2.jpg", examples=CAT)
    copy, source = (np.asarray(Image.open(path), int) for path in ("out/coco/images/1.jpg", "in/1.jpg"))
    assert np.abs(copy - source[..., ::-1]).mean() < 5
    assert np.array_equal(Image.open("out/coco/images/2.jpg"), Image.open("in/2.jpg"))


def test_a_sets_own_masks_are_not_labelled(predict, cat):
    for folder, source in (("images", "in/0.jpg"), ("masks", "cat.png")):
        Path("set", folder).mkdir(parents=True)
        shutil.copy(source, Path("set", folder, "a" + Path(source).suffix))
    for _ in range(2):
        found = predict("set", examples=("--examples", "set"), out="set/out").json
        assert found["images"] + found["reused"] == 1
