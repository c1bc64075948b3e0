"""YOLO segmentation labels: a text file an image, with a class and a polygon on each line."""

from functools import partial
from pathlib import Path

import numpy as np

from fsscli.config import yamlfile
from fsscli.errors import FssError
from fsscli.formats.classes import ClassList, find_list, unique_names
from fsscli.formats.files import IMAGE_SUFFIXES, files_in, files_under, read_lines, split_named
from fsscli.formats.images import image_shape
from fsscli.formats.listing import CUSTOM, Item, Listing
from fsscli.formats.masks import Labels
from fsscli.formats.polygons import paint, rectangle


def _place(path: Path, root: Path, folder: str) -> tuple[str, ...] | None:
    """The path without its suffix and without its last folder of this name, by which Ultralytics pairs files."""
    parts = list(path.relative_to(root).with_suffix("").parts)
    marks = [index for index, part in enumerate(parts[:-1]) if part.lower() == folder]
    return (*parts[: marks[-1]], *parts[marks[-1] + 1 :]) if marks else None


def _rows(path: Path) -> list[tuple[int, int, list[float]]]:
    """Line number, class and coordinates. A trailing confidence is dropped."""
    rows = []
    for line, text in enumerate(read_lines(path), 1):
        if text:
            try:
                index, *numbers = map(float, text.split())
                numbers = numbers[: len(numbers) // 2 * 2]
                if not (index.is_integer() and index >= 0 and len(numbers) >= 4):
                    raise ValueError("it is not a class number followed by a box or a polygon")
                if not all(-0.5 <= number <= 1.5 for number in numbers):
                    raise ValueError("its coordinates are not shares of the image's size")
            except ValueError as error:
                raise FssError(f"{path}, line {line}: {error}. Correct or remove it.") from error
            rows.append((line, int(index), numbers))
    return rows


def _draw(path: Path, image: Path, classes: int, notes: list[str]) -> Labels:
    labels = np.zeros(image_shape(image), np.uint8, order="F")
    rows = _rows(path)
    for line, index, numbers in rows:
        if index >= classes:
            raise FssError(f"{path}, line {line}: class {index} is not in the list of {classes}. Add it there.")
        x, y, width, height = numbers[:4]
        polygon = rectangle(x - width / 2, y - height / 2, width, height) if len(numbers) == 4 else np.array(numbers)
        paint(labels, [(polygon.reshape(-1, 2) * labels.shape[::-1]).ravel()], index + 1)
    if any(len(numbers) == 4 for *_, numbers in rows):
        notes.append(f"{path.name} has boxes without polygons; they are used as masks.")
    return labels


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
        self.labels = {path: place for path, place in self.labels.items() if path.name != "classes.txt"}

    @classmethod
    def detect(cls, path: Path) -> "YoloReader | None":
        reader = cls(path)
        return reader if reader.labels else None

    def files(self) -> list[Path]:
        return [*self.images, *self.labels, *self.configs, *filter(None, [self.class_list])]

    def _classes(self) -> list[str]:
        for path in self.configs:
            names = yamlfile.read(path).get("names")
            if isinstance(names, dict) and set(names) == {str(index) for index in range(len(names))}:
                names = [names[str(index)] for index in range(len(names))]
            if names is not None:
                if not isinstance(names, list) or len(unique_names(map(str, names), path)) < len(names):
                    raise FssError(f"{path}: names must list each class once, or number them from 0. Correct it.")
                return list(map(str, names))
        if self.class_list:
            return ClassList.read(self.class_list).names
        highest = max((index for path in self.labels for _, index, _ in _rows(path)), default=0)
        return unique_names(map(str, range(min(highest, 999) + 1)), self.root)

    def read(self) -> Listing:
        listing = Listing(self._classes(), [])
        labels, pictured = {place: path for path, place in self.labels.items()}, set(self.images.values())
        for image, place in self.images.items():
            if place in labels:
                draw = partial(_draw, labels[place], image, len(listing.classes), listing.notes)
                listing.items.append(Item("/".join(place), split_named(*place[:-1]), image, draw, str(labels[place])))
            else:
                listing.notes.append(f"{image.relative_to(self.root)} has no label file; left out.")
        unused = [path for place, path in labels.items() if place not in pictured]
        listing.notes += [f"{path.relative_to(self.root)} has no image; left out." for path in unused]
        return listing
