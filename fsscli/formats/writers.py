"""Label maps as the text of COCO, YOLO and LabelMe files."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

import yaml

from fsscli.config.settings import IGNORE
from fsscli.formats.classes import IGNORED_NAME
from fsscli.formats.masks import Labels
from fsscli.formats.regions import Region, regions


class Annotated(NamedTuple):
    file_name: str
    labels: Labels
    scores: Sequence[float] = ()  # of its regions, in their order


def _scored(found: Iterable[Region], scores: Sequence[float]) -> Iterator[tuple[Region, float]]:
    return zip(found, chain(scores, repeat(1.0)), strict=False)


def coco_parts(classes: Mapping[int, str], images: Iterable[Annotated], exact: bool = False) -> Iterator[str]:
    """An instances file, piece by piece. Each region is an annotation: a polygon, or RLE if ``exact``."""
    categories = [{"id": label, "name": name, "supercategory": ""} for label, name in classes.items()]
    yield f'{{"info": {{}}, "licenses": [], "categories": {json.dumps(categories)}, "annotations": ['
    listed, count = [], 0
    for number, (file_name, labels, scores) in enumerate(images, 1):
        listed.append({"id": number, "file_name": file_name, "height": labels.shape[0], "width": labels.shape[1]})
        for region, score in _scored(regions(labels), scores):
            if count:
                yield ","
            count += 1
            record = {"id": count, "image_id": number, "category_id": region.label, "iscrowd": 0, "score": score}
            shape = region.rle() if exact else [region.polygon().ravel().tolist()]
            yield json.dumps(record | {"segmentation": shape, "area": region.area, "bbox": region.box})
    yield f'], "images": {json.dumps(listed)}}}'


def yolo_labels(labels: Labels) -> str:
    lines = []
    for region in regions(labels):
        shares = region.polygon() / labels.shape[::-1]
        lines.append(" ".join([str(region.label - 1), *(f"{share:.6f}" for share in shares.ravel())]) + "\n")
    return "".join(lines)


def yolo_config(classes: Sequence[str]) -> str:
    content = {"train": "images/train", "val": "images/val", "names": dict(enumerate(classes))}
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True)


def labelme_shapes(labels: Labels, classes: Sequence[str], scores: Sequence[float] = ()) -> list[dict[str, Any]]:
    return [
        {
            "label": IGNORED_NAME if region.label == IGNORE else classes[region.label - 1],
            "score": score,
            "points": region.edge_pixels().tolist(),
            "group_id": None,
            "description": "",
            "shape_type": "polygon",
            "flags": {},
        }
        for region, score in _scored(regions(labels, IGNORE), scores)
    ]


def labelme_document(labels: Labels, classes: Sequence[str], image_path: str, scores: Sequence[float] = ()) -> str:
    height, width = labels.shape
    image = {"imagePath": image_path, "imageData": None, "imageHeight": height, "imageWidth": width}
    return json.dumps({"version": "5.0.0", "flags": {}, "shapes": labelme_shapes(labels, classes, scores), **image})
