"""The stages of fss bench that someone who labels images waits for, with trained weights on generated images."""

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import count, islice
from pathlib import Path
from statistics import median

import numpy as np
from scipy import ndimage

from fsscli.data.shapes import PER_IMAGE, ShapesReader
from fsscli.errors import FssError
from fsscli.labelling.predict import label_folder
from fsscli.segmenter.segmenter import Segmenter

SIZE = (500, 375)  # VOC's usual one
CLASSES, SHOTS, QUERIES, CLICKS = 10, 5, 4, 5
BORDER = 4  # pixels: thin enough for the fit to ask for 2 x 2 tiles


class LabellingBench:
    """Each stage gives its seconds an item, and first does whatever it needs, untimed."""

    def __init__(self, weights: str, device: str, folder: Path) -> None:
        self._weights, self._device, self._folder, self._outs = weights, device, folder, count()
        listing = ShapesReader(folder / "shapes", CLASSES, -(-CLASSES * SHOTS // PER_IMAGE), 6 * QUERIES, SIZE).read()
        self._names = listing.classes
        self._examples = [item for item in listing.items if item.split == "train"]
        self._unseen = (Path(str(item.image)) for item in listing.items if item.split == "val")

    def start_up(self) -> float:
        """A whole process, for one new image."""
        taught = self._folder / "taught.fss"
        self._one_class.save(taught)
        options = ["--weights", taught, "--out", self._out(), "--workdir", self._folder, "--device", self._device]
        command = [sys.executable, "-m", "fsscli", "predict", next(self._unseen), *options]
        started = time.perf_counter()
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        if done.returncode:
            raise FssError(f"The timed fss predict failed: {done.stderr.strip()}")
        return time.perf_counter() - started

    def fit(self) -> float:
        self._one_class.prepare()  # its examples are then in the cache
        segmenter = self._shown_one_class()
        started = time.perf_counter()
        segmenter.prepare()
        return time.perf_counter() - started

    def new_image(self) -> float:
        return self._label(self._one_class, self._new_images())

    def seen_image(self) -> float:
        images = self._new_images()
        self._label(self._one_class, images)
        return self._label(self._one_class, images)

    def tiles(self) -> float:
        segmenter = self._load()
        for item in self._examples[:SHOTS]:
            shapes = item.labels() > 0
            segmenter.add_example(item.image, shapes & ~ndimage.binary_erosion(shapes, iterations=BORDER))
        return self._label(segmenter, self._new_images())

    def ten_classes(self) -> float:
        segmenter = self._load()
        for item in self._examples:
            segmenter.add_labels(item.image, item.labels(), self._names)
        return self._label(segmenter, self._new_images())

    def click(self) -> float:
        draft, seconds = self._one_class.draft(next(self._unseen)), []
        for number, (x, y) in enumerate(np.random.RandomState(0).rand(CLICKS, 2) * SIZE):
            started = time.perf_counter()
            draft.click(x, y, inside=number % 2 == 0, name=self._names[0])
            draft.view()
            seconds.append(time.perf_counter() - started)
        return median(seconds)

    def _load(self) -> Segmenter:
        return Segmenter.load(self._weights, device=self._device, cache=self._folder)

    def _shown_one_class(self) -> Segmenter:
        segmenter = self._load()
        showing = [item for item in self._examples if (item.labels() == 1).any()]
        for item in showing[:SHOTS]:
            segmenter.add_example(item.image, item.labels() == 1, name=self._names[0])
        return segmenter

    @cached_property
    def _one_class(self) -> Segmenter:
        return self._shown_one_class()

    def _new_images(self) -> list[Path]:
        return list(islice(self._unseen, QUERIES))

    def _out(self) -> Path:
        return self._folder / f"masks-{next(self._outs)}"

    def _label(self, segmenter: Segmenter, images: Sequence[Path]) -> float:
        """From files to files, with the encoders loaded."""
        segmenter.load_encoders()
        labelled = label_folder(segmenter, images, self._out(), set())
        return labelled.seconds / labelled.images


LABELLING_STAGES: dict[str, Callable[[LabellingBench], float]] = {
    "start-up": LabellingBench.start_up,
    "fit": LabellingBench.fit,
    "new image": LabellingBench.new_image,
    "seen image": LabellingBench.seen_image,
    "tiles": LabellingBench.tiles,
    "ten classes": LabellingBench.ten_classes,
    "click": LabellingBench.click,
}
