"""Label maps as the text of COCO, YOLO and LabelMe files."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import yaml

from fsscli.formats.masks import Labels
from fsscli.formats.polygons import regions


def coco_parts(classes: list[str], labelled: Iterable[tuple[str, Labels]]) -> Iterator[str]:
    """An instances file, piece by piece, for images by file name. Each connected region is an annotation in RLE."""
    categories = [{"id": label, "name": name, "supercategory": ""} for label, name in enumerate(classes, 1)]
    yield f'{{"info": {{}}, "licenses": [], "categories": {json.dumps(categories)}, "annotations": ['
    images, count = [], 0
    for number, (name, labels) in enumerate(labelled, 1):
        images.append({"id": number, "file_name": name, "height": labels.shape[0], "width": labels.shape[1]})
        for region in regions(labels):
            count += 1
            record = {"id": count, "image_id": number, "category_id": region.label, "iscrowd": 0}
            box = [region.window[1].start, region.window[0].start, *region.inside.shape[::-1]]
            shape = {"segmentation": region.rle(), "area": int(region.inside.sum()), "bbox": box}
            yield "," * (count > 1) + json.dumps(record | shape)
    yield f'], "images": {json.dumps(images)}}}'


def yolo_labels(labels: Labels) -> str:
    lines = []
    for region in regions(labels):
        shares = ((region.polygon() + 0.5) / labels.shape[::-1]).clip(0, 1)
        lines.append(" ".join([str(region.label - 1), *(f"{share:.6f}" for share in shares.ravel())]) + "\n")
    return "".join(lines)


def yolo_config(classes: list[str]) -> str:
    content = {"train": "images", "val": "images", "names": dict(enumerate(classes))}
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True)


def labelme_document(labels: Labels, classes: list[str], image_path: str) -> str:
    shapes = [
        {
            "label": classes[region.label - 1],
            "points": region.polygon(0.999).round().tolist(),  # LabelMe fills the outline too
            "group_id": None,
            "description": "",
            "shape_type": "polygon",
            "flags": {},
        }
        for region in regions(labels)
    ]
    height, width = labels.shape
    content: dict[str, Any] = {
        "version": "5.0.0",
        "flags": {},
        "shapes": shapes,
        "imagePath": image_path,
        "imageData": None,
    }
    return json.dumps(content | {"imageHeight": height, "imageWidth": width})
