"""LabelMe: a JSON file an image. Shapes cover the pixels that LabelMe's own converter gives them."""

import base64
import io
import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from fsscli.config.settings import IGNORE
from fsscli.errors import FssError
from fsscli.formats.classes import IGNORED_NAME, ClassList, find_list, is_background, numbering, unique_names
from fsscli.formats.files import IMAGE_SUFFIXES, SPLITS, ImageFinder, files_under, read_json, split_named
from fsscli.formats.images import image_shape, opened
from fsscli.formats.listing import CUSTOM, Item, Listing
from fsscli.formats.masks import Labels

WHAT = "a LabelMe file"
LINE_WIDTH, POINT_RADIUS = 10, 5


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


def _draw(path: Path, image: Path, labels: dict[str, int]) -> Labels:
    height, width = image_shape(image)
    with read_json(path, WHAT) as content:
        stated = (int(content.get("imageWidth") or width), int(content.get("imageHeight") or height))
        if stated != (width, height):
            raise FssError(
                f"{path} was drawn on {stated[0]} x {stated[1]} pixels, but {image.name} is {width} x {height} "
                "as displayed. Use the image that was labelled."
            )
        canvas = Image.new("L", stated)
        for shape in content["shapes"]:
            name = str(shape["label"]).strip()
            try:
                _paint(canvas, shape, IGNORE if name == IGNORED_NAME else labels.get(name.casefold(), 0))
            except OSError as error:
                raise ValueError(f"the mask of {name} is no image") from error
    return np.asarray(canvas)


class LabelMeReader:
    kind = CUSTOM

    def __init__(self, root: Path, documents: list[Path]) -> None:
        self.root, self.documents, self.class_list = root, documents, find_list(root)

    def files(self) -> list[Path]:
        return [*self.documents, *files_under(self.root, *IMAGE_SUFFIXES), *filter(None, [self.class_list])]

    def read(self) -> Listing:
        listing, finder, names, pairs = Listing([], []), ImageFinder(self.root), set[str](), {}
        stems = {path.with_suffix(""): path for path in files_under(self.root, *IMAGE_SUFFIXES)}
        for path in self.documents:
            with read_json(path, WHAT) as content:
                if "shapes" not in content:
                    listing.notes.append(f"{path.name} is not {WHAT}; left out.")
                    continue
                image = finder.find(str(content.get("imagePath")), [path.parent]) or stems.get(path.with_suffix(""))
                if image or content.get("imageData"):
                    pairs[path] = image or path
                    names |= {str(shape["label"]).strip() for shape in content["shapes"]}
                else:
                    listing.notes.append(f"{path.name}: its image {content.get('imagePath')} is missing; left out.")
        unlabelled = sorted(set(stems.values()) - set(pairs.values()))
        listing.notes += [f"{path.relative_to(self.root)} has no JSON file; left out." for path in unlabelled]
        ordered = (ClassList.read(self.class_list).names if self.class_list else []) + sorted(names - {IGNORED_NAME})
        listing.classes = unique_names((name for name in ordered if not is_background(name)), self.root)
        labels = numbering(listing.classes)
        for path, image in pairs.items():
            place = path.relative_to(self.root).with_suffix("")
            split = split_named(*(part for part in place.parts[:-1] if part.lower() in SPLITS))
            listing.items.append(Item(place.as_posix(), split, image, partial(_draw, path, image, labels), str(path)))
        return listing
