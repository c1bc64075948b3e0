"""Which classes a fold tests, and which images serve each class."""

from dataclasses import dataclass

import numpy as np

from fsscli.config.settings import DataSettings
from fsscli.data.dataset import Dataset
from fsscli.errors import FssError
from fsscli.formats.listing import CUSTOM

FOLDS = (0, 1, 2, 3)


def novel_labels(dataset: Dataset, fold: int, settings: DataSettings) -> list[int]:
    labels = np.arange(1, len(dataset.classes) + 1)
    if dataset.kind == "coco" and settings.coco_folds == "interleaved":
        return labels[fold :: len(FOLDS)].tolist()
    if dataset.kind == CUSTOM:  # of the classes that occur, so that a long class list leaves no fold empty
        shown = labels[dataset.areas[:, 1:].any(0)]
        return sorted(np.random.RandomState(0).permutation(shown)[fold :: len(FOLDS)].tolist())
    return np.array_split(labels, len(FOLDS))[fold].tolist()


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
    novel = novel_labels(dataset.tested, fold, settings)
    labels, usable = novel, dataset.in_split(split)
    if split == "train":
        held_out = novel if settings.hold_out else []
        labels = [label for label in range(1, len(dataset.classes) + 1) if label not in held_out]
        if settings.novel_images == "drop":
            usable &= ~dataset.areas[:, held_out].any(1)
    members = {label: np.flatnonzero(usable & (dataset.areas[:, label] >= settings.min_pixels)) for label in labels}
    images = {label: pool.tolist() for label, pool in members.items() if len(pool) > shots}
    left_out = {dataset.name_of(label): len(pool) for label, pool in members.items() if label not in images}
    largest = dataset.areas[usable][:, labels].max(1, initial=0)
    too_small = int(((largest > 0) & (largest < settings.min_pixels)).sum())
    return Pools(images, sorted(set().union(*images.values())), left_out, too_small, settings.extra_share)


def episode_pools(dataset: Dataset, fold: int, split: str, settings: DataSettings, shots: int) -> Pools:
    """Pools that can fill an episode. PASCAL and shapes may lose no class; other sets always have rare ones."""
    pools = all_pools(dataset, fold, split, settings, shots)
    lost = dataset.kind not in ("coco", CUSTOM) and pools.left_out.keys() & set(dataset.tested.classes)
    if lost or not pools.images:
        counts = ", ".join(f"{name} has {count}" for name, count in list(pools.left_out.items())[:20])
        keep = ", --set data.novel_images=keep" if split == "train" and settings.novel_images == "drop" else ""
        raise FssError(
            f"Fold {fold}: {shots}-shot episodes need {shots + 1} {split} images of each class with at least "
            f"{settings.min_pixels:,} of its pixels, but {counts or 'there are no classes'}. "
            f"Use fewer shots{keep}, a lower data.min_pixels, or more images."
        )
    return pools
