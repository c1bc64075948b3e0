"""Scores from pixel counts, in percent. Pixels are pooled per class before any division."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int64]  # [..., 4]: true positives, false positives, false negatives, true negatives
BOOTSTRAP_DRAWS = 2000


def iou(counts: NDArray[Any]) -> NDArray[np.float64]:
    """Of the foreground; 0 where the union is empty."""
    return np.asarray(100 * counts[..., 0] / np.maximum(counts[..., :3].sum(-1), 1))


def mean_iou(labels: NDArray[np.int64], counts: Counts) -> NDArray[np.float64]:
    """Over the classes of the episodes ``labels`` [E], for ``counts`` [E, ..., 4]."""
    return np.asarray(np.mean([iou(counts[labels == label].sum(0)) for label in np.unique(labels)], 0))


@dataclass(frozen=True)
class Scores:
    """One fold's episodes, as [seeds, episodes] arrays, and their outcomes."""

    classes: dict[int, str]  # the tested ones, by label
    labels: NDArray[np.int64]
    queries: NDArray[np.int64]
    supports: NDArray[np.int64]  # [seeds, episodes, K]
    counts: Counts

    @cached_property
    def miou_by_seed(self) -> NDArray[np.float64]:
        return np.array([mean_iou(labels, counts) for labels, counts in zip(self.labels, self.counts, strict=True)])

    @property
    def miou(self) -> float:
        return float(self.miou_by_seed.mean())

    @property
    def fb_iou(self) -> float:
        total = self.counts.sum(1)
        return float((iou(total) + iou(total[:, ::-1])).mean() / 2)

    @cached_property
    def per_class(self) -> dict[str, float]:
        """The mean over the seeds that drew the class. A class that none drew has no entry."""
        scores = {}
        for label, name in self.classes.items():
            drawn = self.labels == label
            if drawn.any():
                scores[name] = float(iou((self.counts * drawn[..., None]).sum(1))[drawn.any(1)].mean())
        return scores

    @cached_property
    def _distinct_labels(self) -> NDArray[np.int64]:
        """The class of each distinct episode."""
        rows = np.dstack([self.labels, self.queries, self.supports])
        return np.unique(rows.reshape(self.labels.size, -1), axis=0)[:, 0]

    @property
    def is_exhausted(self) -> bool:
        """Whether there are so few episodes to draw that each seed repeats them all."""
        return 2 * len(self._distinct_labels) <= self.labels.shape[1]

    @property
    def episodes_per_class(self) -> dict[str, int]:
        """Those drawn, or if they are exhausted, the distinct ones."""
        labels = self._distinct_labels if self.is_exhausted else self.labels
        return {name: int((labels == label).sum()) for label, name in self.classes.items()}

    @property
    def episodes(self) -> int:
        return sum(self.episodes_per_class.values())

    def resampled(self, only: str | None = None) -> NDArray[np.float64]:
        """The mIoU, or one class's IoU, under bootstrap draws of each class's query images.

        Images are drawn, not episodes, because episodes that share a query are far from independent.
        The draws depend on the episodes alone, so the results for two models are paired.
        """
        draws = []
        for label, name in self.classes.items():
            drawn = self.labels == label
            if drawn.any() and only in (None, name):
                images, owner = np.unique(self.queries[drawn], return_inverse=True)
                totals = np.zeros((len(images), 4))
                np.add.at(totals, owner, self.counts[drawn])
                chances = np.full(len(images), 1 / len(images))
                random = np.random.RandomState(label)
                draws.append(
                    iou(np.array([random.multinomial(len(images), chances) @ totals for _ in range(BOOTSTRAP_DRAWS)]))
                )
        return np.asarray(np.mean(draws, 0))


def paired_interval(cell: list[Scores], reference: list[Scores], only: str | None = None) -> tuple[float, float] | None:
    """The 95% interval of the difference in score, over folds; None unless both were asked the same questions."""
    pairs = [pair for pair in zip(cell, reference, strict=True) if only is None or only in pair[0].per_class]
    if not all(np.array_equal(a.queries, b.queries) and np.array_equal(a.labels, b.labels) for a, b in pairs):
        return None
    low, high = np.percentile(np.mean([a.resampled(only) - b.resampled(only) for a, b in pairs], 0), [2.5, 97.5])
    return float(low), float(high)
