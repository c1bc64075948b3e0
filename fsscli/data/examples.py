"""Choosing a few examples of each class out of a labelled set."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fsscli.config.settings import IGNORE
from fsscli.data.dataset import Dataset, compress_labels
from fsscli.data.examine import examine, usable
from fsscli.errors import FssError, suggest
from fsscli.formats.classes import numbering
from fsscli.formats.detect import find_reader
from fsscli.formats.images import Page
from fsscli.formats.listing import Boxes, Item, Listing, is_wide
from fsscli.formats.masks import Labels, MaskValue
from fsscli.formats.names import class_key
from fsscli.progress import Reporter

NEGATIVES = 2  # images without the class, for each class
LARGE_ENOUGH = 0.02  # of the image; a smaller object covers few feature cells
READ_WHOLE = 200  # images; of a larger set, only as many are read as it takes to find the examples
CANDIDATES = 200  # images that show a class; the search for large objects of it ends there


@dataclass(frozen=True)
class ExampleImage:
    path: Path | Page
    labels: Labels  # numbered by the set's ``classes``, without the boxes
    boxes: Boxes  # the annotations that are only boxes
    chosen_for: list[int]  # the labels that it is an example or a negative of


@dataclass(frozen=True)
class ExampleSet:
    classes: list[str]  # of labels 1..N
    files: list[Path]  # every mask, annotation file and class list of the set
    images: list[ExampleImage]


def _labels_of(root: Path, classes: list[str], names: Sequence[str]) -> list[int]:
    """Those of the named classes, or of all."""
    known = numbering(classes)
    for name in names:
        if class_key(name) not in known:
            raise FssError(f"{root} has no class {name}. {suggest(name, classes)}")
    return list(dict.fromkeys(known[class_key(name)] for name in names)) or list(known.values())


def _renumbered(item: Item, labels: dict[int, int]) -> Item:
    """An image of a wide set, with these of its labels under new numbers and the rest as background."""
    table = np.zeros(256, np.uint8)
    table[IGNORE] = IGNORE
    for value, label in enumerate(item.palette or (), 1):
        table[value] = labels.get(label, 0)

    def boxes_apart() -> tuple[Labels, Boxes]:
        outlined, boxes = item.boxes_apart() if item.boxes_apart else (item.labels(), [])
        return table[outlined], [(int(table[value]), box) for value, box in boxes]

    shown = {labels[label] for label in item.palette or () if label in labels}
    return item._replace(
        labels=lambda: table[item.labels()], boxes_apart=boxes_apart, may_show=shown.copy, palette=None
    )


def _narrowed(root: Path, listing: Listing, names: Sequence[str]) -> Listing:
    """A wide set as one of the named classes alone."""
    labels = {old: new for new, old in enumerate(_labels_of(root, listing.classes, names), 1)}
    if is_wide(len(labels)):
        raise FssError(f"{root} has {len(listing.classes):,} classes. Pick up to {IGNORE - 1} of them with --class.")
    classes = [listing.classes[label - 1] for label in labels]
    return Listing(classes, [_renumbered(item, labels) for item in listing.items], listing.notes)


def _training_items(root: Path, items: list[Item], reporter: Reporter) -> list[Item]:
    """An example from val or test would flatter every later score on that split."""
    kept = [item for item in items if item.split != "val"]
    if items and not kept:
        reporter.note(f"{root} has only val or test images. The examples are among them, so do not score on them.")
    elif len(kept) < len(items):
        reporter.note(f"The {len(items) - len(kept):,} val and test images of {root} are not used as examples.")
    return kept or items


def _rank(item: Item) -> bytes:
    return hashlib.sha256(ascii(item.name).encode()).digest()


def _shortlist(items: list[Item], labels: Sequence[int], shots: int, reporter: Reporter) -> list[Item]:
    """Images among which ``choose`` finds what it needs. They are tried in an order fixed by their names."""
    if len(items) <= READ_WHOLE:
        return items
    wanted = np.array(labels, int)
    large, shown, without = np.zeros((3, len(wanted)), int)
    kept = []
    with reporter.track("Looking for examples", len(items)) as advance:
        for tried, item in enumerate(sorted(items, key=_rank)):
            advance(1)
            needs_objects = (large <= shots) & (shown < CANDIDATES)
            needs_negatives = (without < NEGATIVES) & (tried < READ_WHOLE)
            if not needs_objects.any() and not needs_negatives.any():
                break
            if item.may_show:
                listed = np.isin(wanted, list(item.may_show()))
                if not np.where(listed, needs_objects, needs_negatives).any():
                    continue
            shares = _shares(item)[wanted]
            if np.where(shares > 0, needs_objects, needs_negatives).any():
                kept.append(item)
                large += shares >= LARGE_ENOUGH
                shown += shares > 0
                without += shares == 0
    return kept


def _shares(item: Item) -> NDArray[np.float64]:
    """Of the image, for each of the 256 values."""
    counts = compress_labels(item.labels())[1]
    return counts / counts.sum()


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
        if images:
            without = order[dataset.areas[order, label] == 0]
            images += without[np.lexsort((~used[without], ~blank[without]))[:NEGATIVES]].tolist()
    return chosen


def _check_counts(dataset: Dataset, labels: list[int], named: bool, shots: int, reporter: Reporter) -> None:
    counts = (dataset.areas > 0).sum(0)
    missing = ", ".join(dataset.name_of(label) for label in labels if not counts[label])
    plentiful = ", ".join(dataset.name_of(label) for label in labels if counts[label] > shots)
    if named and missing:
        raise FssError(f"No image in {dataset.root} shows {missing}. Label one, or leave the class out.")
    if not counts[1:].any():
        raise FssError(f"Every mask in {dataset.root} is empty. Label at least one object.")
    if missing:
        reporter.note(f"No image shows: {missing}.")
    if plentiful:
        reporter.note(f"Using {shots} of the images (see --shots) of: {plentiful}.")


def _example(item: Item, lookup: Labels, chosen_for: list[int]) -> ExampleImage:
    labels, boxes = item.boxes_apart() if item.boxes_apart else (item.labels(), [])
    size = labels.shape[::-1] * 2
    kept: Boxes = []
    for label, box in boxes:
        left, top, right, bottom = np.clip(box, 0, size).tolist()
        if lookup[label] and min(right - left, bottom - top) > 1:
            kept.append((int(lookup[label]), (left, top, right, bottom)))
    return ExampleImage(item.image, np.ascontiguousarray(lookup[labels]), kept, chosen_for)


def read_examples(
    path: str | Path, classes: Sequence[str], shots: int, reporter: Reporter, mask_value: MaskValue | None = None
) -> ExampleSet:
    """Up to ``shots`` examples of each class of a labelled set, or of those in ``classes``, and a few negatives."""
    reader = find_reader(Path(path), mask_value)
    listing = reader.read()
    if is_wide(len(listing.classes)):
        listing = _narrowed(reader.root, listing, classes)
    labels = _labels_of(reader.root, listing.classes, classes)
    items = _shortlist(_training_items(reader.root, listing.items, reporter), labels, shots, reporter)
    dataset = usable(examine(reader, Listing(listing.classes, list(items), listing.notes), reporter), reporter)
    _check_counts(dataset, labels, bool(classes), shots, reporter)
    chosen = choose(dataset, labels, shots)
    lookup = np.zeros(256, np.uint8)
    lookup[labels], lookup[IGNORE] = range(1, len(labels) + 1), IGNORE
    images = [
        _example(items[index], lookup, [int(lookup[label]) for label in labels if index in chosen[label]])
        for index in sorted(set().union(*chosen.values()))
    ]
    return ExampleSet([dataset.name_of(label) for label in labels], reader.annotation_files(), images)
