"""COCO JSON: the 2014 and 2017 releases as downloaded, and what annotation tools export.

A class's label is the rank of its category id. Every polygon of an instance counts, and where
instances overlap, the later annotation in the file wins.
"""

import contextlib
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fsscli.errors import FssError
from fsscli.formats.classes import numbering, unique_names
from fsscli.formats.files import IMAGE_SUFFIXES, MALFORMED, ImageFinder, files_under, read_json, split_named
from fsscli.formats.images import MAX_PIXELS
from fsscli.formats.listing import CUSTOM, Item, Listing
from fsscli.formats.masks import Labels
from fsscli.formats.polygons import paint, rectangle


def _compact(record: dict[str, Any]) -> dict[str, Any]:
    """Shrink each annotation while the file is parsed: lists of Python floats take four times the memory."""
    if "image_id" not in record:
        return record
    shape = record.get("segmentation")
    if isinstance(shape, list):
        with contextlib.suppress(*MALFORMED):  # drawing it will name the annotation
            shape = [np.array(polygon, np.float64) for polygon in shape]
    kept = ("id", "image_id", "category_id", "iscrowd") + ("bbox",) * (not shape)
    return {key: record[key] for key in kept if key in record} | {"shape": shape}


class Part(NamedTuple):
    annotations: Path
    split: str
    folders: list[Path]  # where its file names may start


class CocoReader:
    def __init__(self, root: Path, kind: str, parts: list[Part]) -> None:
        self.root, self.kind, self.parts = root, kind, parts

    @classmethod
    def release(cls, root: Path, year: str) -> "CocoReader":
        parts = []
        for split in ("train", "val"):
            nested = root / "images" / f"{split}{year}"
            folder = nested if nested.is_dir() else root / f"{split}{year}"
            parts.append(Part(root / "annotations" / f"instances_{split}{year}.json", split, [folder]))
        return cls(root, "coco", parts)

    @classmethod
    def of_files(cls, root: Path, paths: list[Path]) -> "CocoReader":
        parts = []
        for path in paths:
            subset = path.stem.removeprefix("instances_")
            folders = [
                root / "images" / subset,
                root / subset,
                path.parent,
                path.parent / "images",
                root / "images",
                root,
            ]
            parts.append(Part(path, split_named(*path.relative_to(root).parts), folders))
        return cls(root, CUSTOM, parts)

    @classmethod
    def detect(cls, path: Path) -> "CocoReader | None":
        """One of the releases. The benchmark's own, 2014, is preferred where both are present."""
        found = [
            cls.release(root, year)
            for root in (path, path / "coco")
            for year in ("2014", "2017")
            if any((root / "annotations").glob(f"instances_*{year}.json"))
        ]
        return next((reader for reader in found if reader.parts[1].folders[0].is_dir()), found[0] if found else None)

    def files(self) -> list[Path]:
        folders = [self.root] if self.kind == CUSTOM else [part.folders[0] for part in self.parts]
        images = [path for folder in folders for path in files_under(folder, *IMAGE_SUFFIXES)]
        return [part.annotations for part in self.parts if part.annotations.is_file()] + images

    def read(self) -> Listing:
        listing = Listing([], [])
        for part in self.parts:
            if part.annotations.is_file():
                with read_json(part.annotations, "a COCO instances file", _compact) as content:
                    self._list_part(part, content, listing)
            else:
                listing.notes.append(f"{part.annotations.name} is missing, so there is no {part.split} split.")
        return listing

    def _instances(self, records: list[dict[str, Any]], name: str, notes: list[str]) -> dict[Any, list[dict[str, Any]]]:
        """By image. The benchmark leaves crowds as background, but tools such as CVAT mark every painted mask so."""
        instances, degenerate, boxes = defaultdict(list), 0, 0
        for record in records:
            if record.get("iscrowd") and self.kind != CUSTOM:
                continue
            if isinstance(record["shape"], list):
                polygons = [polygon for polygon in record["shape"] if np.ndim(polygon) != 1 or len(polygon) >= 6]
                degenerate += len(record["shape"]) - len(polygons)
                record["shape"] = polygons
            if record.get("bbox") and self.kind == CUSTOM:
                record["shape"], boxes = [rectangle(*map(float, record["bbox"]))], boxes + 1
            if record["shape"]:
                instances[str(record["image_id"])].append(record)
        notes += [f"{name}: {degenerate} polygons of under three points are left out."] * bool(degenerate)
        notes += [f"{name}: {boxes} boxes have no outline; they are used as masks."] * bool(boxes)
        return instances

    def _list_part(self, part: Part, content: dict[str, Any], listing: Listing) -> None:
        path = part.annotations
        categories = sorted((category["id"], str(category["name"]).strip()) for category in content["categories"])
        listing.classes = unique_names([*listing.classes, *(name for _, name in categories)], path)
        labels = numbering(listing.classes)
        label_of = {category: labels[name.casefold()] for category, name in categories}
        instances = self._instances(content["annotations"], path.name, listing.notes)
        finder = ImageFinder(self.root if self.kind == CUSTOM else part.folders[0])
        for image in sorted(content["images"], key=lambda image: image["file_name"]):
            file = finder.find(image["file_name"], part.folders)
            if file is None:
                listing.notes.append(f"{path.name}: {image['file_name']} is missing; left out.")
                continue
            shape = int(image["height"]), int(image["width"])
            draw = partial(_draw, path, instances[str(image["id"])], label_of, *shape)
            listing.items.append(Item(file.stem, part.split, file, draw, f"{path.name}, image {image['id']}"))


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
