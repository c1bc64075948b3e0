"""A labelled data set, whatever format it came in."""

import hashlib
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fsscli.formats.listing import CUSTOM
from fsscli.formats.masks import Labels


class Sample(NamedTuple):
    name: str
    split: str  # train or val
    path: str  # from the data set's root
    digest: str  # of the image file's content
    height: int
    width: int


def compress_labels(labels: Labels) -> tuple[bytes, NDArray[np.int64]]:
    """A label map as deflated runs down its columns, and the pixel count of each of the 256 values."""
    flat = labels.ravel("F")
    starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
    values, lengths = flat[starts], np.diff(starts, append=len(flat))
    packed = zlib.compress(values.tobytes() + lengths.astype("<u4").tobytes(), 1)
    return packed, np.bincount(values, lengths, 256).astype(np.int64)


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
        start, end = self.label_offsets[index : index + 2]
        runs = np.frombuffer(zlib.decompress(self.label_bytes[start:end].tobytes()), np.uint8)
        count, sample = len(runs) // 5, self.samples[index]
        columns = np.repeat(runs[:count], runs[count:].view("<u4")).reshape(sample.width, sample.height)
        return np.ascontiguousarray(columns.T)

    def name_of(self, label: int) -> str:
        return self.classes[label - 1]

    def in_split(self, split: str) -> NDArray[np.bool_]:
        return np.array([sample.split == split for sample in self.samples], dtype=bool)

    @cached_property
    def fingerprint(self) -> str:
        """Changes with any image, label, class name or split, but not with the data set's place."""
        digest = hashlib.sha256(repr((self.classes, [(s.split, s.digest) for s in self.samples])).encode())
        digest.update(self.areas.astype("<i4").tobytes())
        view = self.label_bytes.data
        for end in self.label_offsets[1:].tolist():  # zlib ends with a checksum of what it was given
            digest.update(view[end - 4 : end])
        return digest.hexdigest()[:16]

    @cached_property
    def title(self) -> str:
        train, val = (int(self.in_split(split).sum()) for split in ("train", "val"))
        counts = f"{train:,} train and {val:,} val images"
        if self.kind == "shapes":
            return f"the built-in shapes set ({counts})"
        if self.kind == CUSTOM:
            return f"{self.root.name} ({counts})"
        benchmark = {"pascal": "PASCAL-5i", "coco": "COCO-20i"}[self.kind]
        return (
            f"{benchmark} ({counts})"
            if self.complete
            else f"{self.root.name} ({counts}; not the {benchmark} benchmark)"
        )

    @property
    def complete(self) -> bool:
        """Whether the splits have the sizes behind the published tables."""
        train, val = (int(self.in_split(split).sum()) for split in ("train", "val"))
        if self.kind == "pascal":
            return val == 1449 and train >= 5953
        # Lists without the images that have no annotation are as good as the whole download.
        return self.kind == "coco" and 40_137 <= val <= 40_504 and 82_081 <= train <= 82_783
