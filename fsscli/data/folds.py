"""Which classes a fold tests, and which images serve each class."""

import shlex
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from fsscli.config import yamlfile
from fsscli.config.settings import ALL_FOLDS, MOST_FOLDS, DataSettings, Section
from fsscli.data.dataset import BENCHMARKS, BY_CLASS, Dataset
from fsscli.errors import FssError, listed
from fsscli.formats.files import read_lines
from fsscli.formats.listing import CUSTOM

FOLDS = (0, 1, 2, 3)
BENCHMARK_PIXELS = 2048


class FoldFile(Section):
    folds: Annotated[list[Annotated[list[str], Field(min_length=1)]], Field(min_length=1, max_length=MOST_FOLDS)]
    unused: list[str] = []


class Folds(NamedTuple):
    tested: list[list[int]]  # each fold's labels
    unused: list[int]  # no fold trains on these or tests them


@lru_cache(maxsize=4)
def _fold_file(path: Path, changed: int) -> FoldFile:
    if path.suffix.lower() in (".yaml", ".yml", ".json"):
        return yamlfile.validate(FoldFile, yamlfile.read(path), str(path))
    names = [name for name in read_lines(path) if name]
    if not names:
        raise FssError(f"{path} is empty. Write one test class on each line.")
    return FoldFile(folds=[names])


def _from_file(dataset: Dataset, path: Path) -> Folds:
    if not path.is_file():
        raise FssError(f"data.folds: there is no file {path}. Name one, or take the usual folds with data.folds=null.")
    content = _fold_file(path.absolute(), path.stat().st_ctime_ns)
    groups = [sorted(dataset.label_of(name, path) for name in names) for names in (*content.folds, content.unused)]
    counts = Counter(label for labels in groups for label in labels)
    if twice := [dataset.name_of(label) for label, count in counts.items() if count > 1]:
        raise FssError(f"{path} names {listed(twice)} more than once. Give each class one place.")
    return Folds(groups[:-1], groups[-1])


def folds_of(dataset: Dataset, settings: DataSettings) -> Folds:
    if settings.folds:
        return _from_file(dataset, Path(settings.folds).expanduser())
    labels = np.arange(1, len(dataset.classes) + 1)
    if dataset.kind == CUSTOM:  # of the classes that occur, so that a long class list leaves no fold empty
        labels = np.random.RandomState(0).permutation(np.unique(dataset.objects[1]))
    if dataset.kind == CUSTOM or (dataset.kind == "coco" and settings.coco_folds == "interleaved"):
        return Folds([sorted(labels[fold :: len(FOLDS)].tolist()) for fold in FOLDS], [])
    return Folds([part.tolist() for part in np.array_split(labels, len(FOLDS))], [])


def novel_labels(dataset: Dataset, fold: int, settings: DataSettings) -> list[int]:
    tested = folds_of(dataset, settings).tested
    if fold >= len(tested):
        raise FssError(f"--fold {fold} is not a fold of this data. Use {listed(map(str, range(len(tested))))} or all.")
    return tested[fold]


def filled_folds(dataset: Dataset, folds: list[int], settings: DataSettings) -> list[int]:
    """Of several folds, those that test a class: a set of under four classes has empty ones."""
    if folds == ALL_FOLDS:
        folds = folds[: len(folds_of(dataset, settings).tested)]
    return [fold for fold in folds if novel_labels(dataset, fold, settings)] or folds


def least_pixels(dataset: Dataset, settings: DataSettings) -> int:
    """That a class must cover for an image to serve it. The benchmarks' rule would drop thin things, such as cracks."""
    return settings.min_pixels or (BENCHMARK_PIXELS if dataset.kind in BENCHMARKS else 1)


@dataclass(frozen=True)
class Pools:
    """The images of one side of a fold. Images are indices into the data set's samples."""

    images: dict[int, list[int]]  # by label: where the class covers enough pixels
    queries: list[int]  # in at least one pool
    left_out: dict[str, int]  # classes too rare for the number of shots, with their pool sizes
    too_small: int  # images that show the classes, but none of them large enough
    extra_share: float = 0.0  # of the queries, from the images that data.extra added


def all_pools(dataset: Dataset, fold: int, split: str, settings: DataSettings, shots: int = 0) -> Pools:
    """Base classes on the train split, or the fold's test classes on val."""
    labels, usable = novel_labels(dataset.tested, fold, settings), dataset.in_split(split)
    showing, shown, areas = dataset.objects
    if split == "train":
        held_out = {*labels, *folds_of(dataset.tested, settings).unused} if settings.hold_out else set()
        labels = [label for label in range(1, len(dataset.classes) + 1) if label not in held_out]
        with_held_out = showing[np.isin(shown, list(held_out))]
        if settings.novel_images == "drop":
            usable[with_held_out] = False
        # In a set that is split by class, a test image may have a copy under a base class.
        kept_out = {dataset.samples[i].digest for i in with_held_out if dataset.samples[i].split == BY_CLASS}
        usable &= np.array([sample.digest not in kept_out for sample in dataset.samples], bool)
    counted = usable[showing] & np.isin(shown, labels)
    large = counted & (areas >= least_pixels(dataset, settings))
    members: dict[int, list[int]] = {label: [] for label in labels}
    for image, label in zip(showing[large].tolist(), shown[large].tolist(), strict=True):
        members[label].append(image)
    images = {label: pool for label, pool in members.items() if len(pool) > shots}
    left_out = {dataset.name_of(label): len(pool) for label, pool in members.items() if label not in images}
    too_small = len(np.setdiff1d(showing[counted], showing[large]))
    return Pools(images, sorted(set().union(*images.values())), left_out, too_small, settings.extra_share)


def episode_pools(dataset: Dataset, fold: int, split: str, settings: DataSettings, shots: int) -> Pools:
    """Pools that can fill an episode. PASCAL and shapes may lose no class; other sets always have rare ones."""
    pools = all_pools(dataset, fold, split, settings, shots)
    if split == "train" and settings.hold_out and len(np.unique(dataset.objects[1])) == 1:
        raise FssError(
            f"{dataset.root} shows one class, and fss train needs some to learn from and others to test on. "
            f"To learn this one, run: fss teach --examples {shlex.quote(str(dataset.root))} --out taught.fss"
        )
    lost = dataset.kind not in ("coco", CUSTOM) and pools.left_out.keys() & set(dataset.tested.classes)
    if lost or not pools.images:
        counts = listed(f"{name} has {count}" for name, count in pools.left_out.items())
        keep = ", --set data.novel_images=keep" if split == "train" and settings.novel_images == "drop" else ""
        least = least_pixels(dataset, settings)
        size, lower = (
            (f" with at least {least:,} of its pixels", ", a lower data.min_pixels") if least > 1 else ("", "")
        )
        raise FssError(
            f"Fold {fold}: {shots}-shot episodes need {shots + 1} {split} images of each class{size}, "
            f"but {counts or 'there are no classes'}. Use fewer shots{keep}{lower}, or more images."
        )
    return pools
