"""How many clicks a simulated user needs for an IoU of 85.

python scripts/measure_clicks.py objects SET [--count 100]   single objects of a set's val images, with no example
python scripts/measure_clicks.py folder SET...               a set's first class, accepting each image in turn

The user clicks where the mask is most deeply wrong, and gives up after 20 clicks. With --careless, they click anywhere
that is at least 0.4 times as deep. An object is a connected area of one class with at least 500 pixels, and no image
gives more than one. If a folder holds a split.json, its "examples" and "queries" name the images and their order.
"""

import argparse
import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from fsscli import Segmenter
from fsscli.config.settings import IGNORE
from fsscli.data.dataset import Dataset
from fsscli.data.examine import examine, usable
from fsscli.formats.detect import find_reader
from fsscli.progress import Reporter
from fsscli.segmenter.drafting.draft import Draft

GOAL, PATIENCE, LEAST_PIXELS, CARELESS = 0.85, 20, 500, 0.4

Mask = NDArray[np.bool_]
Task = tuple[Path, Mask, Mask]  # an image, the pixels to mark, and those to leave unmarked


def read_set(path: Path) -> Dataset:
    reader = find_reader(path)
    return usable(examine(reader, reader.read(), Reporter()), Reporter())


def objects(path: Path, split: str = "val") -> Iterator[Task]:
    dataset, random = read_set(path), np.random.default_rng(0)
    for image in random.permutation(np.flatnonzero(dataset.in_split(split))):
        labels, found = dataset.labels(image), []
        for label in np.setdiff1d(labels, (0, IGNORE)):
            numbers = ndimage.label(labels == label, np.ones((3, 3)))[0]
            found += [numbers == k + 1 for k in np.flatnonzero(np.bincount(numbers.ravel())[1:] >= LEAST_PIXELS)]
        if found:
            chosen = found[random.integers(len(found))]
            yield dataset.image_path(image), chosen, ~chosen & (labels != IGNORE)


def folder(path: Path) -> Iterator[Task]:
    dataset = read_set(path)
    images = {Path(sample.path).stem: image for image, sample in enumerate(dataset.samples)}
    names = list(images)
    if (path / "split.json").is_file():
        split = json.loads((path / "split.json").read_bytes())
        names = split["examples"] + split["queries"]
    for name in names:
        labels = dataset.labels(images[name])
        if (labels == 1).any():
            yield dataset.image_path(images[name]), labels == 1, (labels != 1) & (labels != IGNORE)


def correct(
    draft: Draft, inside: Mask, outside: Mask, careless: np.random.Generator | None, most: int = PATIENCE
) -> int:
    """Click until the draft is good enough, and say how often."""
    clicked: list[int] = []
    while len(clicked) < most:
        marked = draft.labels > 0
        missed, spilt = inside & ~marked, outside & marked
        if inside.sum() - missed.sum() >= GOAL * (inside.sum() + spilt.sum()):
            break
        depth = sum(ndimage.distance_transform_edt(np.pad(wrong, 1))[1:-1, 1:-1] for wrong in (missed, spilt)).ravel()
        depth[clicked] = 0
        clicked.append(careless.choice(np.flatnonzero(depth >= CARELESS * depth.max())) if careless else depth.argmax())
        y, x = divmod(int(clicked[-1]), inside.shape[1])
        draft.click(x, y, inside=bool(inside[y, x]))
    return len(clicked)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("mode", choices=["objects", "folder"])
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--count", type=int, default=100, help="the most images of each set")
    parser.add_argument("--weights", default="fusion-general")
    parser.add_argument("--careless", action="store_true")
    options = parser.parse_args()
    learns = options.mode == "folder"
    for path in options.sets:
        segmenter, counts = Segmenter.load(options.weights), []
        careless = np.random.default_rng(0) if options.careless else None
        for image, inside, outside in islice(folder(path) if learns else objects(path), options.count):
            draft = segmenter.draft(image)
            counts.append(correct(draft, inside, outside, careless))
            if learns:
                draft.accept()
        print(f"{path.name}: {np.mean(counts):.2f} clicks on {len(counts)} images:", *counts, flush=True)


if __name__ == "__main__":
    main()
