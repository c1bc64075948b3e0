"""Generated pictures of coloured boxes, and a segmenter that knows their colours, for tests of output folders."""

import csv
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from PIL import Image, ImageDraw
from pycocotools import mask as rle

from fsscli.formats.images import read_photo
from fsscli.labelling.outputs import OutputFolder
from fsscli.labelling.predict import label_folder
from fsscli.progress import Reporter

COLOURS = {"cat": (220, 30, 30), "dog": (30, 200, 30), "bird": (30, 30, 220), "fish": (220, 220, 30)}
SHAPE = (48, 64)


def scene(seed):
    """A box of each colour, one in each quarter."""
    random, pixels = np.random.RandomState(seed), np.full((*SHAPE, 3), 120, np.uint8)
    for quarter, colour in enumerate(COLOURS.values()):
        y, x = np.array(divmod(quarter, 2)) * (24, 32) + random.randint(1, 8, 2)
        pixels[y : y + 14, x : x + 20] = colour
    return Image.fromarray(pixels)


def batch(folder, *seeds):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        scene(seed).save(f"{folder}/{seed}.png")
    return folder


class Notes(Reporter):
    def __init__(self):
        self.lines = []

    def note(self, text):
        self.lines.append(text)


class ByColour:
    """As much of a Segmenter as labelling a folder needs."""

    batch_size, mask_files, bands, examples, has_examples = 2, (), None, (), True
    device = torch.device("cpu")

    def __init__(self, *classes):
        self.classes, self.reporter, self.taught = list(classes), Notes(), {}

    @property
    def fingerprint(self):
        return repr((self.classes, sorted(self.taught.items())))

    def prepare(self):
        pass

    def add_class(self, name):
        if name not in self.classes:
            self.classes.append(name)

    def add_labels(self, picture, labels, names, key):
        self.taught[key[1]] = labels.tobytes(), names

    def expected_iou(self):
        return dict.fromkeys(self.classes)

    def read(self, picture):
        return SimpleNamespace(image=read_photo(picture)[0])

    def predict_photos(self, photos, absence=True):
        return [self._predict(np.asarray(photo.image).astype(int)) for photo in photos]

    def _predict(self, pixels):
        labels = np.zeros(pixels.shape[:2], np.uint8)
        for label, name in enumerate(self.classes, 1):
            if name in COLOURS:
                labels[np.abs(pixels - COLOURS[name]).max(-1) < 50] = label
        return SimpleNamespace(labels=labels, confidence=0.5, certainty=np.float32([[0.9, 0.6]]))


def run(classes, inputs="in", formats="", out="out", **options):
    segmenter = ByColour(*classes.split())
    done = label_folder(segmenter, list(map(Path, inputs.split())), Path(out), set(formats.split()), **options)
    done.notes += segmenter.reporter.lines
    return done


def named(labels, classes):
    """Each pixel's class by name. ``classes`` start with label 1."""
    return np.array(["", *classes, *["?"] * (255 - len(classes))])[labels]


def class_list(out="out"):
    return Path(out, "classes.txt").read_text("utf-8").splitlines()[1:]


def mask_of(name, out="out"):
    return named(OutputFolder(Path(out)).read_mask(name), class_list(out))


def paint(path, label, box=(0, 40, 12, 48)):
    with Image.open(path) as image:
        image.load()
        image.paste(label, box)
        image.save(path)


def edit_json(path, change):
    content = json.loads(Path(path).read_text("utf-8"))
    change(content)
    Path(path).write_text(json.dumps(content, indent=2))


def _filled(shape, height, width):
    return rle.decode(shape if isinstance(shape, dict) else rle.merge(rle.frPyObjects(shape, height, width))) > 0


def coco_masks(out="out"):
    """As pycocotools draws them, by the image's name."""
    content = json.loads(Path(out, "coco/annotations/instances_default.json").read_text())
    classes, masks = {category["id"]: category["name"] for category in content["categories"]}, {}
    for image in content["images"]:
        shape = image["height"], image["width"]
        assert Image.open(Path(out, "coco/images", image["file_name"])).size == shape[::-1]
        mask = masks[image["file_name"].rpartition(".")[0]] = np.full(shape, "", "U20")
        for annotation in content["annotations"]:
            if annotation["image_id"] == image["id"]:
                mask[_filled(annotation["segmentation"], *shape)] = classes[annotation["category_id"]]
    return masks


def yolo_masks(out="out"):
    masks = {}
    for path in Path(out).glob("yolo/images/*/*"):
        size = Image.open(path).size
        mask = masks[path.stem] = np.full(size[::-1], "", "U20")
        for line in Path(out, "yolo/labels", path.parent.name, f"{path.stem}.txt").read_text().splitlines():
            index, *shares = line.split()
            polygon = (np.array(shares, float).reshape(-1, 2) * size).round(2).ravel().tolist()
            mask[_filled([polygon], *size[::-1])] = class_list(out)[int(index)]
    return masks


def labelme_mask(path):
    content = json.loads(Path(path).read_text("utf-8"))
    size = content["imageWidth"], content["imageHeight"]
    assert Image.open(Path(path).parent / content["imagePath"]).size == size
    mask = np.full(size[::-1], "", "U20")
    for shape in content["shapes"]:
        canvas = Image.new("1", size)
        ImageDraw.Draw(canvas).polygon([tuple(point) for point in shape["points"]], 1, 1)
        mask[np.asarray(canvas)] = shape["label"]
    return mask


def areas(out="out"):
    with Path(out, "areas.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
