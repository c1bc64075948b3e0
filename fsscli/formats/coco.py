"""COCO JSON: the 2014 and 2017 releases as downloaded, and what annotation tools export.

A class's label is the rank of its category id. Every polygon of an instance counts, and where
instances overlap, the later annotation in the file wins.
"""

import contextlib
import re
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fsscli.config.settings import IGNORE
from fsscli.errors import FssError
from fsscli.formats.classes import is_class, label_of, numbering, unique_names
from fsscli.formats.files import IMAGE_SUFFIXES, MALFORMED, ImageFinder, files_under, read_json, split_named
from fsscli.formats.images import MAX_PIXELS
from fsscli.formats.listing import BOX_NOTE, CUSTOM, MOST_CLASSES, Boxes, Item, Listing, is_wide, own_values
from fsscli.formats.masks import Labels
from fsscli.formats.names import tidy_name
from fsscli.formats.polygons import paint, rectangle

Record = dict[str, Any]
Id = int | str


def _compact(record: Record) -> Record:
    """Shrink each annotation while the file is parsed: lists of Python floats take four times the memory."""
    if "image_id" not in record:
        return record
    shape = record.get("segmentation")
    if isinstance(shape, list):
        with contextlib.suppress(*MALFORMED):  # drawing it will name the annotation
            shape = [np.array(polygon, np.float64) for polygon in shape]
    kept = ["id", "image_id", "category_id", "iscrowd"]
    if not shape:
        kept += ["bbox", "keypoints"]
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
        return self.annotation_files() + [path for folder in folders for path in files_under(folder, *IMAGE_SUFFIXES)]

    def annotation_files(self) -> list[Path]:
        return [part.annotations for part in self.parts if part.annotations.is_file()]

    def read(self) -> Listing:
        listing, listed = Listing([], []), []
        for part in self.parts:
            if part.annotations.is_file():
                with read_json(part.annotations, "a COCO instances file", _compact) as content:
                    listed.append((part, *self._list_part(part, content, listing)))
            else:
                listing.notes.append(f"{part.annotations.name} is missing, so there is no {part.split} split.")
        by_name, wide = numbering(listing.classes), is_wide(len(listing.classes))
        for part, names, drawings in listed:
            labels = {category: label_of(name, by_name) for category, name in names.items()}
            listing.items += [drawn._replace(labels=labels).item(file, part.split, wide) for file, drawn in drawings]
        return listing

    def _instances(self, records: list[Record], name: str, notes: list[str]) -> dict[Id, list[Record]]:
        """By image. The benchmark leaves crowds as background, but tools such as CVAT mark every painted mask so."""
        instances, degenerate, boxes = defaultdict(list), 0, 0
        for record in records:
            if record.get("iscrowd") and self.kind != CUSTOM:
                continue
            if record.get("keypoints") and not record["shape"]:
                raise FssError(f"{name} holds key points without outlines. Export the set for segmentation.")
            if isinstance(record["shape"], list):
                polygons = [polygon for polygon in record["shape"] if np.ndim(polygon) != 1 or len(polygon) >= 6]
                degenerate += len(record["shape"]) - len(polygons)
                record["shape"] = polygons
            if record.get("bbox") and self.kind == CUSTOM:
                left, top, width, height = map(float, record["bbox"])
                record["shape"] = [rectangle(left, top, width, height)]
                record["box"] = (left, top, left + width, top + height)
                boxes += 1
            if record["shape"]:
                instances[_id(record["image_id"])].append(record)
        if degenerate:
            notes.append(f"{name}: {degenerate} polygons of under three points are left out.")
        if boxes:
            notes.append(f"{name}: {boxes} boxes have no outline. {BOX_NOTE}")
        return instances

    def _list_part(
        self, part: Part, content: Record, listing: Listing
    ) -> tuple[dict[Id, str], list[tuple[Path, "Drawing"]]]:
        """Add its classes and notes. Return its categories, and its images with drawings that lack their labels."""
        path = part.annotations
        names = _category_names(content, path)
        listing.classes = unique_names([*listing.classes, *filter(is_class, names.values())], path, MOST_CLASSES)
        instances = self._instances(content["annotations"], path.name, listing.notes)
        for image in content["images"]:
            if "file_name" not in image and "coco_url" in image:  # LVIS
                image["file_name"] = "/".join(image["coco_url"].split("/")[-2:])
        images = _by_id(content["images"], "images", path)
        if strays := [str(number) for number in instances if number not in images]:
            listing.notes.append(
                f"{path.name} annotates images that it does not list ({', '.join(strays[:8])}); left out."
            )
        finder = ImageFinder(self.root if self.kind == CUSTOM else part.folders[0])
        drawings: dict[Path, Drawing] = {}
        for number, image in sorted(images.items(), key=lambda pair: pair[1]["file_name"]):
            file = finder.find(image["file_name"], part.folders)
            if file is None:
                listing.notes.append(f"{path.name}: {image['file_name']} is missing; left out.")
            elif file in drawings:
                if image["file_name"] != drawings[file].written:
                    raise FssError(
                        f"{path.name}: {drawings[file].written} and {image['file_name']} both lead to {file}. "
                        "Put the images where the file names say."
                    )
                drawings[file].instances.extend(instances[number])
            else:
                shape = int(image["height"]), int(image["width"])
                drawings[file] = Drawing(path, image["id"], image["file_name"], instances[number], {}, shape)
        return names, list(drawings.items())


def _id(written: Any) -> Id:
    """Alike for 1, 1.0 and "1", which spreadsheets and scripts turn into each other."""
    if isinstance(written, int):
        return written
    whole = re.fullmatch(r"(0|-?[1-9][0-9]*)(\.0*)?", str(written))
    return int(whole[1]) if whole else str(written)


def _by_id(records: list[Record], what: str, path: Path) -> dict[Id, Record]:
    found: dict[Id, Record] = {}
    for record in records:
        first = found.setdefault(_id(record["id"]), record)
        names = [each.get("file_name") or each.get("name") for each in (first, record)]
        if names[0] != names[1]:
            raise FssError(
                f"{path} gives the id {record['id']} to two {what}, {names[0]} and {names[1]}, so their annotations "
                "cannot be told apart. Export it again, with an id for each."
            )
    return found


def _category_names(content: Record, path: Path) -> dict[Id, str]:
    """In the order of their ids, without one that is only the parent of others, as Roboflow adds it."""
    categories = _by_id(content["categories"], "categories", path)
    names = {number: tidy_name(str(category["name"])) for number, category in categories.items()}
    parents = {
        number
        for number, name in names.items()
        if any(other != number and category.get("supercategory") == name for other, category in categories.items())
    }
    if parents:
        parents -= {_id(record.get("category_id")) for record in content["annotations"]}
    order = sorted(names.keys() - parents, key=lambda number: (isinstance(number, str), number))
    return {number: names[number] for number in order}


class Drawing(NamedTuple):
    """The annotations of one image."""

    path: Path
    image_id: Id
    written: str  # the image's name in the file
    instances: list[Record]
    labels: dict[Id, int]  # by category
    shape: tuple[int, int]

    def item(self, file: Path, split: str, wide: bool) -> Item:
        drawn, palette, origin = self, None, f"{self.path.name}, image {self.image_id}"
        if wide:
            shown = {_id(instance.get("category_id")) for instance in self.instances} & self.labels.keys()
            palette, values = own_values((self.labels[category] for category in shown), origin)
            drawn = self._replace(labels={category: values[self.labels[category]] for category in shown})
        return Item(file.stem, split, file, drawn.filled, origin, drawn.apart, drawn.shown, palette)

    def _label(self, instance: Record) -> int:
        label = self.labels.get(_id(instance.get("category_id")))
        if label is None:
            raise self._fault(instance, f"category {instance.get('category_id')} is not listed")
        return label

    def _fault(self, instance: Record, fault: object) -> FssError:
        return FssError(f"{self.path.name}, annotation {instance.get('id')}: {fault}. Correct or remove it.")

    def _draw(self, instances: list[Record]) -> Labels:
        height, width = self.shape
        if min(height, width) < 1 or height * width > MAX_PIXELS:
            raise FssError(f"{self.path.name} gives an image the size {width} x {height}. Correct it.")
        labels = np.zeros(self.shape, np.uint8, order="F")
        for instance in instances:
            try:
                paint(labels, instance["shape"], self._label(instance))
            except MALFORMED as error:
                raise self._fault(instance, error) from error
        return labels

    def filled(self) -> Labels:
        return self._draw(self.instances)

    def apart(self) -> tuple[Labels, Boxes]:
        outlined, boxes = [], []
        for instance in self.instances:
            if "box" in instance and 0 < self._label(instance) < IGNORE:
                boxes.append((self._label(instance), instance["box"]))
            else:
                outlined.append(instance)
        return self._draw(outlined), boxes

    def shown(self) -> set[int]:
        return set(map(self._label, self.instances))
