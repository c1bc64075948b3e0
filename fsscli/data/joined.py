"""A data set with the train images of a second one added."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fsscli.data.dataset import Dataset
from fsscli.formats.masks import Labels
from fsscli.formats.names import benchmark_key


@dataclass
class Joined(Dataset):
    """A class that both sets have is one class, so a fold holds it out of both."""

    main: Dataset
    extra: Dataset
    taken: list[int]  # of the extra set's images
    lookup: NDArray[np.int64]  # from its labels to ours

    @staticmethod
    def of(main: Dataset, extra: Dataset) -> "Joined":
        spellings = {benchmark_key(name): name for name in main.classes}
        classes = main.classes + [name for name in extra.classes if benchmark_key(name) not in spellings]
        labels = {name: label for label, name in enumerate(classes, 1)}
        lookup = np.array([0, *(labels[spellings.get(benchmark_key(name), name)] for name in extra.classes)])
        known = {sample.digest for sample in main.samples}  # a val image must not come back as a train image
        taken = [index for index, s in enumerate(extra.samples) if s.split != "val" and s.digest not in known]
        areas = np.zeros((len(main.samples) + len(taken), len(classes) + 1), np.int32)
        areas[: len(main.samples), : main.areas.shape[1]] = main.areas
        np.add.at(areas[len(main.samples) :].T, lookup, extra.areas[taken].T)
        samples = main.samples + [extra.samples[index] for index in taken]
        maps = main.label_bytes, main.label_offsets
        return Joined(main.kind, main.root, classes, samples, areas, *maps, [], [], main, extra, taken, lookup)

    @property
    def tested(self) -> Dataset:
        return self.main

    def image_path(self, index: int) -> Path:
        added = index - len(self.main.samples)
        return self.main.image_path(index) if added < 0 else self.extra.image_path(self.taken[added])

    def labels(self, index: int) -> Labels:
        added = index - len(self.main.samples)
        source, image = (self.main, index) if added < 0 else (self.extra, self.taken[added])
        values = np.arange(256, dtype=np.uint8)
        for label in (np.flatnonzero(source.areas[image, 1:]) + 1).tolist():
            values[source.value_of(image, label)] = self.value_of(index, label if added < 0 else self.lookup[label])
        return values[source.labels(image)]

    @cached_property
    def title(self) -> str:
        return f"{self.main.title}, with {len(self.taken):,} train images of {self.extra.root.name}"
