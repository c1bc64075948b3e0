"""A labelled data set, whatever format it came in."""

import hashlib
import math
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fsscli.errors import FssError, suggest
from fsscli.formats.listing import ABSENT, CUSTOM, is_wide
from fsscli.formats.masks import Labels
from fsscli.formats.names import benchmark_key, class_key

BY_CLASS = "by class"  # the split of an image that trains or is tested, as its class is in the fold


class Benchmark(NamedTuple):
    name: str
    sizes: dict[str, tuple[int, float]]  # by split, the least and the most images


BENCHMARKS = {
    "pascal": Benchmark("PASCAL-5i", {"train": (5953, math.inf), "val": (1449, 1449)}),
    # Of 2014. Lists without the images that have no annotation are as good as the whole download.
    "coco": Benchmark("COCO-20i", {"train": (82_081, 82_783), "val": (40_137, 40_504)}),
}


class Sample(NamedTuple):
    name: str
    split: str  # train, val or BY_CLASS
    path: str  # from the data set's root
    digest: str  # of the image file's content; for a measured image, then a dot and the stretch's revision
    height: int
    width: int


def compress_labels(labels: Labels) -> tuple[bytes, NDArray[np.int64]]:
    """A label map as deflated runs down its columns, and the pixel count of each of the 256 values."""
    flat = labels.ravel("F")
    starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
    values, lengths = flat[starts], np.diff(starts, append=len(flat))
    packed = zlib.compress(values.tobytes() + lengths.astype("<u4").tobytes(), 1)
    return packed, np.bincount(values, lengths, 256).astype(np.int64)


def expand_labels(packed: bytes, height: int, width: int) -> Labels:
    """The inverse of ``compress_labels``."""
    runs = np.frombuffer(zlib.decompressobj().decompress(packed, 5 * height * width), np.uint8)
    values, lengths = runs[: len(runs) // 5], runs[len(runs) // 5 :].view("<u4")
    if lengths.sum() != height * width:
        raise ValueError("a label map does not fill its image")
    return np.ascontiguousarray(np.repeat(values, lengths).reshape(width, height).T)


@dataclass
class Dataset:
    kind: str
    root: Path
    classes: list[str]
    samples: list[Sample]
    areas: NDArray[np.int32]  # [samples, 1 + classes]: pixels of each label
    label_bytes: NDArray[np.uint8]  # every compressed label map, end to end
    label_offsets: NDArray[np.int64]
    notes: list[str]  # what was left out, and why
    problems: list[str]  # what must be fixed before the set is used

    @property
    def tested(self) -> "Dataset":
        """The set whose classes make the folds."""
        return self

    def image_path(self, index: int) -> Path:
        return self.root / self.samples[index].path

    def labels(self, index: int) -> Labels:
        """Its label map, in which a class has the value that ``value_of`` gives."""
        start, end = self.label_offsets[index : index + 2]
        sample = self.samples[index]
        return expand_labels(self.label_bytes[start:end].tobytes(), sample.height, sample.width)

    def value_of(self, index: int, label: int) -> int:
        """The label itself. In a wide set, its rank among those that the image shows."""
        if not is_wide(len(self.classes)):
            return label
        return int(np.count_nonzero(self.areas[index, 1 : label + 1])) if self.areas[index, label] else ABSENT

    @cached_property
    def objects(self) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.int32]]:
        """The image, label and area of each class that an image shows, by image."""
        images, columns = self.areas[:, 1:].nonzero()
        return images, columns + 1, self.areas[images, columns + 1]

    @cached_property
    def _labels_by_key(self) -> dict[str, int]:
        return {key(name): label for key in (benchmark_key, class_key) for label, name in enumerate(self.classes, 1)}

    def label_of(self, name: str, where: object) -> int:
        """Of a class that the user names, in the file or setting ``where``."""
        label = self._labels_by_key.get(class_key(name)) or self._labels_by_key.get(benchmark_key(name))
        if label is None:
            raise FssError(f"{where}: the data set has no class {name}. {suggest(name, self.classes)}")
        return label

    def name_of(self, label: int) -> str:
        return self.classes[label - 1]

    def in_split(self, split: str) -> NDArray[np.bool_]:
        return np.array([sample.split in (split, BY_CLASS) for sample in self.samples], dtype=bool)

    @cached_property
    def fingerprint(self) -> str:
        """Changes with any image, label, class name or split, but not with the data set's place."""
        digest = hashlib.sha256(repr((self.classes, [(s.split, s.digest) for s in self.samples])).encode())
        digest.update(np.ascontiguousarray(self.areas, "<i4").ravel().data)
        view = self.label_bytes.data
        for end in self.label_offsets[1:].tolist():  # zlib ends with a checksum of what it was given
            digest.update(view[end - 4 : end])
        return digest.hexdigest()[:16]

    @cached_property
    def title(self) -> str:
        train, val = (int(self.in_split(split).sum()) for split in ("train", "val"))
        counts = f"{train:,} train and {val:,} val images"
        if self.samples and self.samples[0].split == BY_CLASS:
            counts = f"{len(self.samples):,} images, split by class"
        if self.kind == "shapes":
            return f"the built-in shapes set ({counts})"
        if self.kind == CUSTOM:
            return f"{self.root.name} ({counts})"
        benchmark = BENCHMARKS[self.kind].name
        if self.complete:
            return f"{benchmark} ({counts})"
        if self.is_complete("val"):
            return f"the whole {benchmark} test set ({counts}; not its whole training set)"
        if self.is_complete("train"):
            return f"{self.root.name} ({counts}; the whole {benchmark} training set, but not its test set)"
        return f"{self.root.name} ({counts}; not the {benchmark} benchmark)"

    def is_complete(self, split: str) -> bool:
        """Whether the split has the size behind the published tables."""
        if self.kind not in BENCHMARKS:
            return False
        least, most = BENCHMARKS[self.kind].sizes[split]
        return least <= int(self.in_split(split).sum()) <= most

    @property
    def complete(self) -> bool:
        return self.is_complete("train") and self.is_complete("val")
