"""YOLO segmentation labels: a text file an image, with a class and a polygon on each line."""

from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from fsscli.config import yamlfile
from fsscli.config.settings import IGNORE
from fsscli.errors import FssError
from fsscli.formats.classes import FILE_NAMES, ClassList, find_list, is_class, label_of, numbering, unique_names
from fsscli.formats.files import IMAGE_SUFFIXES, ImageFinder, files_in, files_under, read_lines, split_named
from fsscli.formats.images import stated_shape
from fsscli.formats.listing import BOX_NOTE, CUSTOM, Boxes, Item, Listing
from fsscli.formats.masks import Labels
from fsscli.formats.names import tidy_name
from fsscli.formats.polygons import paint, rectangle

POSE = "its labels are key points of a pose, not outlines. Export the set for segmentation or detection."


def _place(path: Path, root: Path, folder: str) -> tuple[str, ...] | None:
    """The path without its suffix and without its last folder of this name, by which Ultralytics pairs files."""
    parts = list(path.relative_to(root).with_suffix("").parts)
    marks = [index for index, part in enumerate(parts[:-1]) if part.lower() == folder]
    return (*parts[: marks[-1]], *parts[marks[-1] + 1 :]) if marks else None


class Row(NamedTuple):
    line: int
    number: int  # of its class, from 0
    shares: list[float]  # a box as centre and size, or a polygon


def _is_pose(numbers: list[float]) -> bool:
    """A box, then points as x, y and a visibility of 0, 1 or 2. No share of an image is 2."""
    visible = set(numbers[6::3])
    return len(numbers) % 3 == 1 and 2 in visible and visible <= {0, 1, 2}


def _rows(path: Path) -> list[Row]:
    """A trailing confidence is dropped."""
    rows = []
    for line, text in enumerate(read_lines(path), 1):
        if text:
            try:
                index, *numbers = map(float, text.split())
                if _is_pose(numbers):
                    raise FssError(f"{path}, line {line}: {POSE}")
                numbers = numbers[: len(numbers) // 2 * 2]
                if not (index.is_integer() and index >= 0 and len(numbers) >= 4):
                    raise ValueError("it is not a class number followed by a box or a polygon")
                if not all(-0.5 <= number <= 1.5 for number in numbers):
                    raise ValueError("its coordinates are not shares of the image's size")
            except ValueError as error:
                raise FssError(f"{path}, line {line}: {error}. Correct or remove it.") from error
            rows.append(Row(line, int(index), numbers))
    return rows


class Drawing(NamedTuple):
    """The label file of one image."""

    path: Path
    image: Path
    labels: list[int]  # by class number
    notes: list[str]

    def _label(self, row: Row) -> int:
        if row.number >= len(self.labels):
            raise FssError(
                f"{self.path}, line {row.line}: class {row.number} is not in the list of {len(self.labels)}. "
                "Add it there."
            )
        return self.labels[row.number]

    def _draw(self, fill_boxes: bool) -> tuple[Labels, Boxes]:
        labels = np.zeros(stated_shape(self.image), np.uint8, order="F")
        boxes: Boxes = []
        for row in _rows(self.path):
            label, (x, y, width, height) = self._label(row), row.shares[:4]
            is_box = len(row.shares) == 4
            kept_apart = is_box and 0 < label < IGNORE
            shares = rectangle(x - width / 2, y - height / 2, width, height) if is_box else np.array(row.shares)
            points = shares.reshape(-1, 2) * labels.shape[::-1]
            if kept_apart:
                boxes.append((label, (*points[0].tolist(), *points[2].tolist())))
            if fill_boxes or not kept_apart:
                paint(labels, [points.ravel()], label)
        return labels, boxes

    def filled(self) -> Labels:
        labels, boxes = self._draw(fill_boxes=True)
        note = f"Some label files have boxes without polygons. {BOX_NOTE}"
        if boxes and note not in self.notes:
            self.notes.append(note)
        return labels

    def apart(self) -> tuple[Labels, Boxes]:
        return self._draw(fill_boxes=False)

    def shown(self) -> set[int]:
        return set(map(self._label, _rows(self.path)))


def _names_in(config: dict[str, Any], path: Path) -> list[str] | None:
    if "kpt_shape" in config:
        raise FssError(f"{path} has kpt_shape, so {POSE}")
    names = config.get("names")
    if isinstance(names, dict) and set(names) == {str(index) for index in range(len(names))}:
        names = [names[str(index)] for index in range(len(names))]
    if names is None:
        return None
    plain = isinstance(names, list) and all(isinstance(name, str) and name.strip() for name in names)
    if not plain or len(unique_names(names, path)) < len(names):
        raise FssError(f"{path}: names must list each class once, or number them from 0. Correct it.")
    return list(map(tidy_name, names))


def _names_listed(listed: ClassList) -> list[str]:
    """By class number."""
    if not listed.numbered:
        return listed.names
    names = {entry.value: entry.name for entry in listed.entries}
    if set(names) != set(range(len(names))):
        raise FssError(
            f"{listed.path} must number its classes from 0 without a gap, as the label files do. Correct it."
        )
    return [names[number] for number in range(len(names))]


class YoloReader:
    kind = CUSTOM

    def __init__(self, root: Path, config: Path | None = None) -> None:
        self.root = root
        self.images, self.labels = (
            {path: place for path in files_under(root, *suffixes) if (place := _place(path, root, folder))}
            for folder, suffixes in (("images", IMAGE_SUFFIXES), ("labels", (".txt",)))
        )
        self.configs = [config] if config else files_in(root, ".yaml", ".yml")
        self.class_list = find_list(root, *sorted({path.parent for path in self.labels}))
        self.labels = {path: place for path, place in self.labels.items() if path.name.lower() not in FILE_NAMES}

    @classmethod
    def detect(cls, path: Path) -> "YoloReader | None":
        reader = cls(path)
        return reader if reader.labels else None

    def files(self) -> list[Path]:
        return [*self.images, *self.annotation_files()]

    def annotation_files(self) -> list[Path]:
        lists = files_in(self.root, ".txt")
        return list(dict.fromkeys([*self.labels, *self.configs, *lists, *filter(None, [self.class_list])]))

    def _names(self, configs: dict[Path, dict[str, Any]]) -> list[str]:
        """By class number."""
        for path, config in configs.items():
            if names := _names_in(config, path):
                return names
        if self.class_list:
            return _names_listed(ClassList.read(self.class_list))
        highest = max((row.number for path in self.labels for row in _rows(path)), default=0)
        return unique_names(map(str, range(min(highest, 999) + 1)), self.root)

    def _named_under(self, configs: dict[Path, dict[str, Any]], *keys: str) -> set[Path]:
        """The folders that these keys name, and the images in the lists that they name."""
        values = [config.get(key) for config in configs.values() for key in keys]
        written = [each for value in values for each in (value if isinstance(value, list) else [value])]
        places = {self.root / PureWindowsPath(each).as_posix() for each in written if isinstance(each, str) and each}
        lists = [place for place in places if place.suffix == ".txt" and place.is_file()]
        finder = ImageFinder(self.root)
        listed = {finder.find(line, [self.root]) for path in lists for line in read_lines(path) if line}
        return places | set(filter(None, listed))

    def read(self) -> Listing:
        configs = {path: yamlfile.read(path) for path in self.configs}
        names = self._names(configs)
        listing = Listing([name for name in names if is_class(name)], [])
        numbers = [label_of(name, numbering(listing.classes)) for name in names]
        held_out = self._named_under(configs, "val", "test") - self._named_under(configs, "train")
        labels, pictured = {place: path for path, place in self.labels.items()}, set(self.images.values())
        for image, place in self.images.items():
            if place in labels:
                drawn = Drawing(labels[place], image, numbers, listing.notes)
                split = split_named(*place[:-1])
                if held_out and (image in held_out or (not split and held_out.intersection(image.parents))):
                    split = "val"
                origin = str(labels[place])
                listing.items.append(
                    Item("/".join(place), split, image, drawn.filled, origin, drawn.apart, drawn.shown)
                )
            else:
                listing.notes.append(f"{image.relative_to(self.root)} has no label file; left out.")
        unused = [path for place, path in labels.items() if place not in pictured]
        listing.notes += [f"{path.relative_to(self.root)} has no image; left out." for path in unused]
        return listing
