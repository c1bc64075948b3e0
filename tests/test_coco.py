"""COCO's annotations, and its folds."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from pycocotools import mask as rle
from pycocotools.coco import COCO

from fsscli.config.settings import DataSettings
from fsscli.data.folds import novel_labels
from fsscli.errors import FssError
from fsscli.experiments.session import Session
from fsscli.formats.polygons import paint

pytestmark = pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")


def box(left, top, right, bottom):
    return [left, top, right, top, right, bottom, left, bottom]


def write_coco(root, shapes, year="2014"):
    """One 12 x 8 image. ``shapes`` are (category, segmentation, iscrowd)."""
    for folder in ("annotations", f"val{year}"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (12, 8)).save(root / f"val{year}" / "a.jpg")
    content = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 12, "height": 8}, {"id": 2, "file_name": "gone.jpg"}],
        "categories": [{"id": 90, "name": "toothbrush"}, {"id": 3, "name": "car"}],
        "annotations": [
            {"id": 10 + number, "image_id": 1, "category_id": category, "segmentation": shape, "iscrowd": crowd}
            for number, (category, shape, crowd) in enumerate(shapes)
        ],
    }
    (root / "annotations" / f"instances_val{year}.json").write_text(json.dumps(content), "utf-8-sig")
    return Session(root.parent / "work", root, "cpu")


@pytest.mark.parametrize("year", ["2014", "2017"])
def test_polygons_crowds_and_overlaps(tmp_path, year):
    shapes = [
        (3, [[1, 1, 2, 2], box(0, 0, 4, 4), box(8, 0, 10, 2)], 0),
        (90, [box(2, 2, 6, 6)], 0),
        (3, {"size": [8, 12], "counts": [0, 96]}, 1),
        (90, {"size": [8, 12], "counts": [88, 8]}, 0),
    ]
    dataset = write_coco(tmp_path / "coco", shapes, year).dataset
    expected = np.zeros((8, 12), np.uint8)
    expected[:4, :4] = expected[:2, 8:10] = 1
    expected[2:6, 2:6] = expected[:, 11] = 2
    assert dataset.classes == ["car", "toothbrush"]
    assert np.array_equal(dataset.labels(0), expected)
    assert "1 polygons of under three points" in str(dataset.notes)
    assert "gone.jpg is missing" in str(dataset.notes)


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=40)))
def test_compressed_rle_matches_pycocotools(mask):
    encoded = rle.encode(np.asfortranarray(mask, np.uint8))
    labels = np.full(mask.shape, 2, np.uint8, order="F")
    paint(labels, encoded | {"counts": encoded["counts"].decode()}, 7)
    assert np.array_equal(labels, np.where(mask, 7, 2))


@pytest.mark.parametrize(
    "shape",
    [
        (3, {"size": [8, 12], "counts": [5, 5]}),
        (3, {"size": [12, 8], "counts": [96]}),
        (3, [["x"] * 6]),
        (3, box(0, 0, 4, 4)),
        (3, [box(0, 0, 1e12, 4)]),
        (3, "text"),
        (4, [box(0, 0, 4, 4)]),
    ],
)
def test_a_bad_annotation_is_named(tmp_path, shape):
    with pytest.raises(FssError, match=r"instances_val2014\.json, annotation 10"):
        _ = write_coco(tmp_path / "coco", [(*shape, 0)]).dataset


@pytest.mark.parametrize("text", ['{"images": [', "[]", '{"images": []}', "[" * 100_000], ids=range(4))
def test_a_bad_file_is_named(tmp_path, text):
    session = write_coco(tmp_path / "coco", [])
    (tmp_path / "coco/annotations/instances_val2014.json").write_text(text)
    with pytest.raises(FssError, match="is not a COCO instances file"):
        _ = session.dataset


def test_real_annotations_match_pycocotools(real_data, tmp_path):
    dataset = Session(tmp_path, real_data / "coco", "cpu").dataset
    reference = COCO(real_data / "coco/annotations/instances_val2017.json")
    ranks = sorted(reference.cats)
    for index in np.flatnonzero(dataset.in_split("val")):
        expected = np.zeros_like(dataset.labels(index))
        for record in reference.imgToAnns[int(dataset.samples[index].name)]:
            if not record["iscrowd"]:
                expected[reference.annToMask(record) > 0] = ranks.index(record["category_id"]) + 1
        assert np.array_equal(dataset.labels(index), expected)
    names = [dataset.name_of(label) for label in novel_labels(dataset, 1, DataSettings())]
    assert (len(dataset.samples), len(names), names[:3]) == (415, 20, ["bicycle", "bus", "traffic light"])
    assert novel_labels(dataset, 1, DataSettings(coco_folds="contiguous")) == list(range(21, 41))


def test_rare_classes_of_a_subset_are_listed_and_not_scored(real_data, fss):
    flags = ("--data", real_data / "coco", "--set", "data.min_pixels=2048", "--json")
    fss("train", *flags)
    found = fss("evaluate", "--shots", 5, "--episodes", 60, *flags).json
    fold = found["folds"][0]
    assert fold["left_out"]
    assert not fold["left_out"].keys() & fold["per_class"].keys()
    assert len(fold["left_out"]) + len(fold["episodes_per_class"]) == 20
    assert "left out of the mean" in str(found["notes"])
