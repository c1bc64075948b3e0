"""COCO 2014 or 2017 as downloaded.

A class's label is the rank of its category id. Every polygon of an instance counts. Crowds are left
as background, and where instances overlap, the later annotation in the file wins.
"""

import contextlib
import json
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as rle

from fsscli.data.dataset import Item, Listing
from fsscli.data.images import IGNORE, MAX_PIXELS, Labels, files_in
from fsscli.errors import FssError

MAX_JSON_BYTES = 4_000_000_000
MALFORMED = (KeyError, TypeError, ValueError, IndexError, OverflowError, AttributeError)


def _compact(record: dict[str, Any]) -> dict[str, Any]:
    """Shrink each annotation while the file is parsed: lists of Python floats take four times the memory."""
    if "image_id" not in record:
        return record
    shape = record.get("segmentation")
    if isinstance(shape, list):
        with contextlib.suppress(*MALFORMED):  # drawing it will name the annotation
            shape = [np.array(polygon, np.float64) for polygon in shape]
    return {key: record[key] for key in ("id", "image_id", "category_id", "iscrowd") if key in record} | {
        "shape": shape
    }


def _run_lengths(counts: str | bytes | list[int]) -> NDArray[np.int64]:
    """Compressed counts have 5 signed bits a character and a flag for more. From the fourth, they are differences."""
    if isinstance(counts, list):
        return np.array(counts, np.int64)
    codes = np.frombuffer(counts.encode() if isinstance(counts, str) else counts, np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(codes & 32 == 0)
    starts = np.concatenate([[0], ends[:-1] + 1])
    lengths = ends - starts + 1
    runs = np.add.reduceat((codes & 31) << 5 * (np.arange(len(codes)) - starts.repeat(lengths)), starts)
    runs -= (codes[ends] & 16) << 5 * lengths - 4
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs


def paint(labels: Labels, shape: Any, label: int) -> None:
    """Draw polygons, or RLE with its counts as a list or as text, onto a column-major label map."""
    height, width = labels.shape
    if not isinstance(shape, dict):
        if not all(polygon.ndim == 1 and np.abs(polygon).max() <= 10 * max(height, width) for polygon in shape):
            raise ValueError("a polygon is not a flat list of coordinates near the image")
        shape = rle.merge(rle.frPyObjects([polygon.tolist() for polygon in shape], height, width))
    # pycocotools' own decoder walks the whole image for each instance, and does not check that the runs fill it.
    counts = _run_lengths(shape["counts"])
    if list(shape["size"]) != [height, width] or counts.sum() != height * width or counts.min() < 0:
        raise ValueError(f"its RLE does not cover {width} x {height} pixels")
    inner = counts[1 : len(counts) - len(counts) % 2]  # from the first run of the object to its last
    inside = np.repeat(np.arange(len(inner)) % 2 == 0, inner)
    np.copyto(labels.ravel("F")[counts[0] : counts[0] + len(inside)], np.uint8(label), where=inside)


class CocoReader:
    kind = "coco"

    def __init__(self, root: Path, year: str) -> None:
        self.root = root
        self.annotations = {split: root / "annotations" / f"instances_{split}{year}.json" for split in ("train", "val")}
        self.folders = {}
        for split in self.annotations:
            nested = root / "images" / f"{split}{year}"
            self.folders[split] = nested if nested.is_dir() else root / f"{split}{year}"

    @classmethod
    def detect(cls, path: Path) -> "CocoReader | None":
        """The benchmark's own release, 2014, is preferred where both are present."""
        found = [
            cls(root, year)
            for root in (path, path / "coco")
            for year in ("2014", "2017")
            if any((root / "annotations").glob(f"instances_*{year}.json"))
        ]
        return next((reader for reader in found if reader.folders["val"].is_dir()), found[0] if found else None)

    def files(self) -> list[Path]:
        images = [path for folder in self.folders.values() for path in files_in(folder, ".jpg", ".jpeg", ".png")]
        return [path for path in self.annotations.values() if path.is_file()] + images

    def read(self) -> Listing:
        listing = Listing([], [])
        for split, path in self.annotations.items():
            if not path.is_file():
                listing.notes.append(f"{path.name} is missing, so there is no {split} split.")
                continue
            if path.stat().st_size > MAX_JSON_BYTES:
                raise FssError(f"{path} is over {MAX_JSON_BYTES // 10**9} GB, the limit for an annotation file.")
            try:
                self._list_split(split, path, json.loads(path.read_bytes(), object_hook=_compact), listing)
            except (*MALFORMED, RecursionError) as error:
                fault = f"it lacks {error}" if isinstance(error, KeyError) else error
                raise FssError(
                    f"{path} is not a COCO instances file ({fault}). Download or export it again."
                ) from error
        return listing

    def _list_split(self, split: str, path: Path, content: dict[str, Any], listing: Listing) -> None:
        categories = sorted((category["id"], str(category["name"])) for category in content["categories"])
        classes = [name for _, name in categories]
        if listing.classes not in ([], classes) or len(classes) >= IGNORE:
            raise FssError(f"{path}: both splits must list the same categories, at most {IGNORE - 1} of them.")
        listing.classes = classes
        label_of = {category: label for label, (category, _) in enumerate(categories, 1)}
        instances, degenerate = defaultdict(list), 0
        for record in content["annotations"]:
            if record.get("iscrowd"):
                continue
            if isinstance(record["shape"], list):
                polygons = [polygon for polygon in record["shape"] if np.ndim(polygon) != 1 or len(polygon) >= 6]
                degenerate += len(record["shape"]) - len(polygons)
                record["shape"] = polygons
            if record["shape"]:
                instances[record["image_id"]].append(record)
        if degenerate:
            listing.notes.append(f"{path.name}: {degenerate} polygons of under three points are left out.")
        for image in sorted(content["images"], key=lambda image: image["file_name"]):
            file = self.folders[split] / image["file_name"]
            if not file.is_file():
                listing.notes.append(f"{file.parent.name}/{file.name} is missing; left out.")
                continue
            draw = partial(_draw, path, instances[image["id"]], label_of, int(image["height"]), int(image["width"]))
            listing.items.append(Item(file.stem, split, file, draw, f"{path.name}, image {image['id']}"))


def _draw(path: Path, instances: list[dict[str, Any]], label_of: dict[int, int], height: int, width: int) -> Labels:
    if min(height, width) < 1 or height * width > MAX_PIXELS:
        raise FssError(f"{path.name} gives an image the size {width} x {height}. Correct it.")
    labels = np.zeros((height, width), np.uint8, order="F")
    for instance in instances:
        try:
            if instance.get("category_id") not in label_of:
                raise ValueError(f"category {instance.get('category_id')} is not listed")
            paint(labels, instance["shape"], label_of[instance["category_id"]])
        except MALFORMED as error:
            raise FssError(f"{path.name}, annotation {instance.get('id')}: {error}. Correct or remove it.") from error
    return labels
