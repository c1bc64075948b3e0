"""Choosing a few examples of each class out of a labelled set."""

from collections.abc import Sequence

import numpy as np

from fsscli.data.dataset import Dataset
from fsscli.errors import FssError, suggest
from fsscli.formats.classes import numbering

NEGATIVES = 2  # images without the class, for each class
LARGE_ENOUGH = 0.02  # of the image; a smaller object covers few feature cells


def labels_of(dataset: Dataset, names: Sequence[str]) -> list[int]:
    """Those of the named classes, or of all."""
    known, labels = numbering(dataset.classes), []
    for name in names:
        label = known.get(name.strip().casefold())
        if label is None:
            raise FssError(f"{dataset.root} has no class {name}. {suggest(name, dataset.classes)}")
        if not dataset.areas[:, label].any():
            raise FssError(f"No image in {dataset.root} shows {name}. Label one, or leave the class out.")
        labels.append(label)
    if not dataset.areas[:, 1:].any():
        raise FssError(f"Every mask in {dataset.root} is empty. Label at least one object.")
    return list(dict.fromkeys(labels)) or list(range(1, len(dataset.classes) + 1))


def choose(dataset: Dataset, labels: Sequence[int], shots: int) -> dict[int, list[int]]:
    """For each label, up to ``shots`` images that show it, then a few that do not. The choice never varies.

    Objects that are large enough come first, and among them images that another class already uses.
    """
    sizes = np.array([sample.height * sample.width for sample in dataset.samples])
    order = np.argsort([sample.digest for sample in dataset.samples], kind="stable")
    used, chosen = np.zeros(len(order), bool), {}
    for label in labels:
        shares = np.minimum(dataset.areas[order, label] / sizes[order], LARGE_ENOUGH)
        best = np.lexsort((~used[order], -shares))[: min(shots, np.count_nonzero(shares))]
        chosen[label] = order[best].tolist()
        used[chosen[label]] = True
    blank = dataset.areas[:, 1:].sum(1) == 0  # someone kept these in order to show what the object is not
    for label, images in chosen.items():
        without = order[dataset.areas[order, label] == 0]
        images += without[np.lexsort((~used[without], ~blank[without]))[: NEGATIVES * bool(images)]].tolist()
    return chosen
