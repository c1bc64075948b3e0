"""The readers of users' own labelled sets, and the writers of the same formats."""

import base64
import json
import shutil

import numpy as np
import pytest
from conftest import read_set, save_mask
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from pycocotools import mask as rle

from fsscli.data.joined import Joined
from fsscli.errors import FssError
from fsscli.formats import writers
from fsscli.formats.polygons import paint
from fsscli.formats.regions import regions

pytestmark = pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")
CLASSES = ["no", "007 käse"]
LABELS = np.zeros((40, 60), np.uint8)
LABELS[5:30, 5:30] = 1
LABELS[12:20, 12:20] = 0
LABELS[20:, 40:] = 2


def write(path, content):
    """Text as Windows saves it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content, "utf-8-sig", newline="\r\n")
    else:
        content.save(path)


def photo(path):
    write(path, Image.new("RGB", (60, 40)))


def label_maps(root):
    photo(root / "images/a b.JPG")
    write(root / "masks/A b_mask.png", Image.fromarray(LABELS))
    write(root / "classes.txt", "\n".join(CLASSES) + " \n\n")


def cvat_voc(root):
    photo(root / "JPEGImages/a.jpg")
    write(root / "SegmentationClass/a.png", Image.fromarray(np.uint8([[0, 0, 0], [9, 9, 200], [250, 0, 0]])[LABELS]))
    write(
        root / "labelmap.txt", "# label:color_rgb:parts:actions\nno:9,9,200::\nbackground:0,0,0::\n007 käse:250,0,0::"
    )


def class_folders(root):
    photo(root / "images/a.jpg")
    for label, name in enumerate(CLASSES, 1):
        write(root / "masks" / name / "a.png", Image.fromarray(label == LABELS))


def coco_export(root):
    photo(root / "images/day 1/a.jpg")
    text = "".join(writers.coco_parts(dict(enumerate(CLASSES, 1)), [("day 1\\a.jpg", LABELS, [])], exact=True))
    write(root / "annotations/instances_default.json", text.replace('"iscrowd": 0', '"iscrowd": 1'))


def yolo_export(root):
    photo(root / "train/images/a.b.jpg")
    write(root / "train/labels/a.b.txt", writers.yolo_labels(LABELS) + "\n")
    write(root / "data.yaml", "names:\n  1: 007 käse\n  0: no\n")


def labelme_export(root):
    photo(root / "photos/a.jpg")
    write(root / "json/x.json", writers.labelme_document(LABELS, CLASSES, "C:\\Users\\me\\A.JPG"))


def labelme_embedded(root):
    photo(root / "a.jpg")
    content = json.loads(writers.labelme_document(LABELS, CLASSES, "gone.jpg"))
    write(
        root / "x.json", json.dumps(content | {"imageData": base64.b64encode((root / "a.jpg").read_bytes()).decode()})
    )
    (root / "a.jpg").unlink()


@pytest.mark.parametrize(
    "make", [label_maps, cvat_voc, class_folders, coco_export, yolo_export, labelme_export, labelme_embedded]
)
def test_every_format_gives_the_same_labels(tmp_path, make):
    make(tmp_path)
    write(tmp_path / ".DS_Store", "x")
    write(tmp_path / "__MACOSX/images/a.jpg", "x")
    dataset = read_set(tmp_path)
    assert (sorted(dataset.classes), len(dataset.samples), dataset.notes) == (sorted(CLASSES), 1, [])
    for label, name in enumerate(CLASSES, 1):
        assert ((dataset.labels(0) == dataset.classes.index(name) + 1) != (label == LABELS)).sum() <= 20


@pytest.mark.parametrize("names", [("images/a.jpg", "masks/a.png"), ("a.jpg", "a.png"), ("a.png", "a_mask.png")])
def test_a_folder_a_class_with_its_own_images(tmp_path, names):
    for label, name in enumerate(CLASSES, 1):
        photo(tmp_path / name / names[0])
        write(tmp_path / name / names[1], Image.fromarray((label == LABELS).astype(np.uint8) * 255))
    dataset = read_set(tmp_path)
    assert dataset.areas[:, 1:].tolist() == [[400, 0], [0, 561]]


@pytest.mark.parametrize(
    ("make", "file", "text", "words"),
    [
        (yolo_export, "train/labels/a.b.txt", "\n0 0,1 0,2 0,3 0,4", r"a\.b\.txt, line 2"),
        (yolo_export, "train/labels/a.b.txt", "0 10 10 50 10 50 30", "shares of the image"),
        (yolo_export, "train/labels/a.b.txt", "2 .1 .1 .5 .1 .5 .5", "class 2 is not in the list"),
        (yolo_export, "data.yaml", "names: [a, A]", "each class once"),
        (label_maps, "classes.txt", "a\nb\nA", "names a class twice"),
        (labelme_export, "json/x.json", '{"shapes": [', r"x\.json is not"),
        (labelme_export, "json/x.json", '{"shapes": [{"label": "a"}], "imagePath": "a.jpg"}', "lacks 'points'"),
        (labelme_export, "json/x.json", '{"shapes": [], "imagePath": "a.jpg", "imageWidth": 9}', "drawn on 9 x 40"),
    ],
)
def test_a_bad_file_is_named(tmp_path, make, file, text, words):
    make(tmp_path)
    write(tmp_path / file, text)
    with pytest.raises(FssError, match=words):
        read_set(tmp_path)


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12)))
def test_regions_survive_rle_exactly_and_polygons_nearly(mask):
    labels = np.kron(mask, np.ones((6, 6), np.uint8))
    decoded, drawn = np.zeros_like(labels), np.zeros(labels.shape, np.uint8, order="F")
    for region in regions(labels):
        decoded += rle.decode(region.rle())
        paint(drawn, [region.polygon().ravel()], 1)
    assert np.array_equal(decoded, labels)
    assert (drawn != labels).sum() <= 0.12 * labels.sum()


def test_real_exports_are_read_with_their_flaws(real_data):
    sets = {name: read_set(real_data / "exports" / name) for name in ("yolo", "cvat", "labelme")}
    assert [(len(s.samples), len(s.notes)) for s in sets.values()] == [(126, 4), (4, 6), (13, 0)]
    assert sets["yolo"].classes[23] == "giraffe"
    assert (sets["cvat"].areas[:, 1] > 1e6).all()
    shapes = read_set(real_data / "exports/labelme/primitives")
    areas = dict(zip(shapes.classes, shapes.areas[0, 1:], strict=True))
    assert areas["rectangle"] == 101 * 101 + 152 * 103
    assert min(areas.values()) > 50
    assert (read_set(real_data / "exports/labelme/semantic_segmentation").labels(0) == 255).any()


def test_a_set_without_splits_trains_and_scores(voc, tmp_path, fss):
    own = tmp_path / "own"
    shutil.copytree(voc / "JPEGImages", own / "images")
    shutil.copytree(voc / "SegmentationClass", own / "masks")
    shutil.copy(own / "images/val_00.jpg", own / "images/copy.jpg")
    shutil.copy(own / "masks/val_00.png", own / "masks/copy.png")
    write(own / "classes.txt", "\n".join(f"part {number}" for number in range(20)))
    found = fss("data", "check", own, "--json").json
    assert (found["problems"], found["notes"]) == ([], [])
    assert min(min(row["train_pool"], row["val_pool"]) for row in found["classes"]) >= 3
    assert sorted(row["fold"] for row in found["classes"]) == sorted([0, 1, 2, 3] * 5)
    fss("train", "--data", own)
    scored = fss("evaluate", "--data", own, "--json").json
    assert "NOT" not in str(scored["notes"])
    assert all(name.startswith("part") for name in scored["folds"][0]["per_class"])


def test_extra_data_joins_like_classes_and_brings_no_val_image(voc, tmp_path):
    extra = tmp_path / "extra"
    for split, name in (("train", "a"), ("val", "b")):
        write(extra / split / f"images/{name}.png", Image.new("L", (60, 40), ord(name)))
        write(extra / split / f"masks/{name}.png", Image.fromarray(LABELS))
    shutil.copy(voc / "JPEGImages/val_00.jpg", extra / "train/images")
    save_mask(np.ones(Image.open(voc / "JPEGImages/val_00.jpg").size[::-1], np.uint8), extra / "train/masks/val_00.png")
    write(extra / "classes.txt", "zebra\nCouch")
    joined = Joined.of(read_set(voc), read_set(extra))
    assert (len(joined.samples), joined.classes[20:], joined.image_path(80).name) == (81, ["zebra"], "a.png")
    assert np.array_equal(joined.labels(80), np.uint8([0, 21, 18])[LABELS])
    assert np.array_equal(joined.areas[80], np.bincount(joined.labels(80).ravel()))
