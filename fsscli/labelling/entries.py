"""What an output folder knows of each of its images."""

import hashlib
import os
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fsscli.formats.masks import Labels
from fsscli.formats.regions import regions

State = Literal["unlabelled", "predicted", "corrected"]


@dataclass(frozen=True)
class Entry:
    name: str  # its files start with this
    source: str  # the image's path from the folder, so that the two can move together
    page: int | None = None  # of a stack, from 0
    stamp: list[int] = field(default_factory=list)  # the image's size and times, which spare reading it
    digest: str = ""  # of the image file that the mask belongs to
    counted: list[int] = field(default_factory=list)  # its stamp when its pages were counted
    split: str = ""  # train or val, once it has been exported for YOLO
    on_map: bool = False  # a GeoTIFF
    bands: list[int] = field(default_factory=list)  # those that were shown when the mask was made
    state: State = "unlabelled"
    key: str = ""  # of all that a prediction was made from
    confidence: float = 0.0
    corrected_at: float = 0.0  # in seconds since 1970
    known: int = 0  # how many classes the folder had when the mask was made
    mask: str = ""  # a digest of its labels
    shape: list[int] = field(default_factory=list)  # height and width
    areas: list[list[int]] = field(default_factory=list)  # label, pixels and regions of each class in the mask
    scores: list[float] = field(default_factory=list)  # of a prediction's regions

    @property
    def labels(self) -> list[int]:
        return [label for label, _, _ in self.areas]

    @property
    def object_scores(self) -> list[float]:
        """A mask that has no score for each region gives them all its confidence."""
        return self.scores or [round(self.confidence, 3) for _, _, count in self.areas for _ in range(count)]

    @property
    def mask_file(self) -> str:
        return f"{self.name}.png"

    @property
    def labelme_file(self) -> str:
        return f"labelme/{self.name}.json"

    def unlabelled(self) -> "Entry":
        return Entry(self.name, self.source, self.page, self.stamp, self.digest, self.counted, self.split)


def source_stamp(path: str | os.PathLike[str]) -> list[int] | None:
    """None if the file is gone. The last number also changes when another file is moved to its place."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def labels_digest(labels: Labels) -> str:
    return hashlib.sha256(np.ascontiguousarray(labels).data).hexdigest()[:16]


def measured(labels: Labels, certainty: NDArray[np.float32] | None = None) -> dict[str, Any]:
    """The fields of an ``Entry`` that follow from its mask."""
    pixels, counts, scores = Counter[int](), Counter[int](), []
    for region in regions(labels):
        pixels[region.label] += region.area
        counts[region.label] += 1
        if certainty is not None:
            scores.append(round(region.mean(certainty), 3))
    areas = [[label, pixels[label], count] for label, count in counts.items()]
    return {"mask": labels_digest(labels), "shape": list(labels.shape), "areas": areas, "scores": scores}
