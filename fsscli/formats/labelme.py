"""LabelMe: a JSON file an image. Shapes cover the pixels that LabelMe's own converter gives them."""

import base64
import io
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from fsscli.config.settings import IGNORE
from fsscli.errors import FssError
from fsscli.formats.classes import ClassList, find_list, is_class, label_of, numbering, unique_names
from fsscli.formats.files import IMAGE_SUFFIXES, ImageFinder, files_under, is_split, read_json, split_named
from fsscli.formats.images import Page, opened, stated_shape
from fsscli.formats.listing import CUSTOM, Boxes, Item, Listing
from fsscli.formats.masks import Labels
from fsscli.formats.names import tidy_name

WHAT = "a LabelMe file"
LINE_WIDTH, POINT_RADIUS = 10, 5
# Accented letters and signs alone are no word. Some Chinese names in GBK are valid UTF-8, and come out so.
GARBLED = re.compile("[\u0080-\u036f]+")


def _paint(canvas: Image.Image, shape: dict[str, Any], label: int) -> None:
    kind, pen = shape.get("shape_type") or "polygon", ImageDraw.Draw(canvas)
    points = [(float(x), float(y)) for x, y in shape["points"]]
    if not points or not np.abs(points).max() <= 10 * max(canvas.size):
        raise ValueError(f"a {kind} has no points, or lies far outside the image")
    corner = np.min(points, 0)
    if kind in ("polygon", "oriented_rectangle"):
        if len(points) > 2:
            pen.polygon(points, label, label)
    elif kind == "rectangle":
        pen.rectangle([*corner, *np.max(points, 0)], label, label)
    elif kind in ("line", "linestrip"):
        pen.line(points, label, LINE_WIDTH)
    elif kind in ("circle", "point", "points"):
        radius = math.dist(*points) if kind == "circle" else POINT_RADIUS
        for x, y in points[:1] if kind == "circle" else points:
            pen.ellipse((x - radius, y - radius, x + radius, y + radius), label, label)
    elif kind == "mask":
        with opened(Image.open(io.BytesIO(base64.b64decode(shape["mask"]))), "mask") as patch:
            canvas.paste(label, (int(corner[0]), int(corner[1])), Image.fromarray(np.asarray(patch.convert("L")) > 0))
    else:
        raise ValueError(f"the shape type {kind} is unknown")


def _name(shape: dict[str, Any]) -> str:
    return tidy_name(str(shape["label"]))


class Drawing(NamedTuple):
    """The JSON file of one image."""

    path: Path
    image: Path | Page
    labels: dict[str, int]  # as ``numbering`` gives them

    def _draw(self, fill_boxes: bool) -> tuple[Labels, Boxes]:
        height, width = stated_shape(self.image)
        boxes: Boxes = []
        with read_json(self.path, WHAT) as content:
            stated = (int(content.get("imageWidth") or width), int(content.get("imageHeight") or height))
            if stated != (width, height):
                raise FssError(
                    f"{self.path} was drawn on {stated[0]} x {stated[1]} pixels, but {self.image} is "
                    f"{width} x {height} as displayed. Use the image that was labelled."
                )
            canvas = Image.new("L", stated)
            for shape in content["shapes"]:
                label = label_of(_name(shape), self.labels)
                if shape.get("shape_type") == "rectangle" and 0 < label < IGNORE and not fill_boxes:
                    corners = np.array(shape["points"], float)
                    boxes.append((label, (*corners.min(0).tolist(), *(corners.max(0) + 1).tolist())))
                    continue
                try:
                    _paint(canvas, shape, label)
                except OSError as error:
                    raise ValueError(f"the mask of {_name(shape)} is no image") from error
        return np.asarray(canvas), boxes

    def filled(self) -> Labels:
        return self._draw(fill_boxes=True)[0]

    def apart(self) -> tuple[Labels, Boxes]:
        return self._draw(fill_boxes=False)


class LabelMeReader:
    kind = CUSTOM

    def __init__(self, root: Path, documents: list[Path]) -> None:
        self.root, self.documents, self.class_list = root, documents, find_list(root)

    def files(self) -> list[Path]:
        return [*files_under(self.root, *IMAGE_SUFFIXES), *self.annotation_files()]

    def annotation_files(self) -> list[Path]:
        return [*self.documents, *filter(None, [self.class_list])]

    def _documents(self, notes: list[str]) -> dict[Path, tuple[Path, set[str]]]:
        """By image, its JSON file and the names in it."""
        finder, found = ImageFinder(self.root), dict[Path, tuple[Path, set[str]]]()
        stems = {path.with_suffix(""): path for path in files_under(self.root, *IMAGE_SUFFIXES)}
        for path in self.documents:
            with read_json(path, WHAT) as content:
                if "shapes" not in content:
                    notes.append(f"{path.name} is not {WHAT}; left out.")
                    continue
                written, beside = str(content.get("imagePath")), stems.get(path.with_suffix(""))
                image = finder.find(written, [path.parent]) or beside or (path if content.get("imageData") else None)
                names = set(map(_name, content["shapes"]))
            if image is None:
                notes.append(f"{path.name}: its image {written} is missing; left out.")
            elif beside and image.stem.lower() != beside.stem.lower():
                raise FssError(f"{path} lies beside {beside.name}, but its imagePath is {written}. Correct imagePath.")
            elif image in found:
                raise FssError(
                    f"{found[image][0]} and {path} both label {image.name}. Correct imagePath, or remove one."
                )
            else:
                found[image] = path, names
        unlabelled = sorted(set(stems.values()) - found.keys())
        notes += [f"{path.relative_to(self.root)} has no JSON file; left out." for path in unlabelled]
        return found

    def read(self) -> Listing:
        listing = Listing([], [])
        documents = self._documents(listing.notes)
        listed = ClassList.read(self.class_list).classes if self.class_list else []
        used = {name: path for path, names in documents.values() for name in names if is_class(name)}
        if garbled := sorted(name for name in used if GARBLED.fullmatch(name) and name not in listed):
            raise FssError(
                f"{used[garbled[0]]} has the label {garbled[0]}, which looks like text in another encoding, such as "
                "GBK. Save the file as UTF-8. If the label is right, list it in classes.txt."
            )
        listing.classes = unique_names([*listed, *sorted(used)], self.root)
        labels = numbering(listing.classes)
        for image, (path, names) in documents.items():
            place, drawn = path.relative_to(self.root).with_suffix(""), Drawing(path, image, labels)
            split = split_named(*filter(is_split, place.parts[:-1]))
            shown = {label_of(name, labels) for name in names}
            listing.items.append(Item(place.as_posix(), split, image, drawn.filled, str(path), drawn.apart, shown.copy))
        return listing
