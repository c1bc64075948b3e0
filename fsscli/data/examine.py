"""Drawing and checking every label map of a listing."""

import hashlib
from collections import Counter
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fsscli.config.settings import IGNORE
from fsscli.data.dataset import BY_CLASS, Dataset, Sample, compress_labels
from fsscli.errors import FssError
from fsscli.formats.files import file_digest, path_from
from fsscli.formats.images import Page, check_image, locate
from fsscli.formats.listing import CUSTOM, Item, Listing, Reader, is_wide
from fsscli.formats.rasters import STRETCH
from fsscli.progress import Reporter

SHOWN = 10


def check_size(mask: tuple[int, ...], origin: str, image: tuple[int, ...], name: str) -> None:
    if mask != image:
        raise FssError(
            f"{origin} is {mask[1]} x {mask[0]}, but {name} is {image[1]} x {image[0]} as displayed. "
            "Give both the same size."
        )


@lru_cache(maxsize=1)
def _stack_digest(path: Path, changed: int) -> str:
    return file_digest(path)


def _digest(picture: Path | Page) -> str:
    if isinstance(picture, Path):
        return file_digest(picture)
    whole = _stack_digest(picture.path, picture.path.stat().st_ctime_ns)
    return hashlib.sha256(f"{whole}#{picture.index}".encode()).hexdigest()[: len(whole)]


def _examine(item: Item, root: Path, classes: int) -> tuple[Sample, bytes, dict[int, int]]:
    """With its compressed label map, and the pixels of each label that it shows."""
    labels, (shape, measured) = item.labels(), check_image(item.image)
    check_size(labels.shape, item.origin, shape, locate(item.image)[0].name)
    packed, counts = compress_labels(labels)
    palette = [0, *(range(1, classes + 1) if item.palette is None else item.palette)]
    classes = len(palette) - 1
    unknown = np.flatnonzero(counts[classes + 1 : IGNORE]) + classes + 1
    if len(unknown):
        raise FssError(f"{item.origin} holds the values {unknown[:8].tolist()}. Use 0 to {classes}, or {IGNORE}.")
    # Features are cached by digest, and those of a measured image depend on how it is made into pixels.
    digest = f"{_digest(item.image)}.{STRETCH}" if measured else _digest(item.image)
    sample = Sample(item.name, item.split, path_from(root, str(item.image)), digest, *shape)
    if item.palette and not counts[1 : classes + 1].all():  # a class that is hidden or empty takes no value
        ranks = np.arange(256, dtype=np.uint8)
        ranks[1:IGNORE] = np.cumsum(counts[1:IGNORE] > 0)
        packed = compress_labels(ranks[labels])[0]
    return sample, packed, {palette[value]: int(counts[value]) for value in np.flatnonzero(counts[:IGNORE])}


def seeded_split(samples: list[Sample], areas: NDArray[np.int32]) -> list[Sample]:
    """Deal the images of each class to val and train in turn, rarest class first. Copies of an image stay together."""
    shown = areas > 0
    rarest = np.where(shown, shown.sum(0), len(samples) + 1)[:, 1:].argmin(1).tolist()
    dealt: Counter[int] = Counter()
    splits: dict[str, str] = {}
    ranks = [hashlib.sha256(sample.digest.partition(".")[0].encode()).digest() for sample in samples]
    for index in sorted(range(len(samples)), key=ranks.__getitem__):
        if samples[index].digest not in splits:
            splits[samples[index].digest] = ("val", "train")[dealt[rarest[index]] % 2]
            dealt[rarest[index]] += 1
    return [sample._replace(split=splits[sample.digest]) for sample in samples]


def examine(reader: Reader, listing: Listing, reporter: Reporter) -> Dataset:
    samples, problems, packed, offsets = list[Sample](), [], bytearray(), [0]
    areas = np.zeros((len(listing.items), len(listing.classes) + 1), np.int32)
    with reporter.track("Indexing", len(listing.items)) as advance:
        for item in listing.items:
            try:
                sample, labels, pixels = _examine(item, reader.root, len(listing.classes))
            except FssError as error:
                problems.append(str(error))
            else:
                areas[len(samples), list(pixels)] = list(pixels.values())
                samples.append(sample._replace(split=sample.split or "train"))
                packed += labels
                offsets.append(len(packed))
            advance(1)
    listing.items.clear()
    areas = areas[: len(samples)]
    if reader.kind == CUSTOM and listing.classes and len({sample.split for sample in samples}) == 1:
        if is_wide(len(listing.classes)) and np.count_nonzero(areas[:, 1:], axis=1).max() == 1:  # as FSS-1000
            samples = [sample._replace(split=BY_CLASS) for sample in samples]
        else:
            samples = seeded_split(samples, areas)
    maps = np.frombuffer(packed, np.uint8), np.array(offsets, np.int64)
    return Dataset(reader.kind, reader.root, listing.classes, samples, areas, *maps, listing.notes, problems)


def usable(dataset: Dataset, reporter: Reporter) -> Dataset:
    """Refuse a set with problems, and report what was left out of one without."""
    if dataset.problems:
        lines = dataset.problems[:SHOWN]
        if len(dataset.problems) > SHOWN:
            lines.append(f"fss data check lists the other {len(dataset.problems) - SHOWN:,} problems.")
        raise FssError("\n".join(lines))
    if not dataset.samples:
        raise FssError(f"{dataset.root} holds no labelled images. {' '.join(dataset.notes[:SHOWN])}")
    for note in dataset.notes[:SHOWN]:
        reporter.note(note)
    if len(dataset.notes) > SHOWN:
        reporter.note(f"fss data check lists {len(dataset.notes) - SHOWN:,} more such notes.")
    return dataset
