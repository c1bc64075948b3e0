"""Which image to show next."""

import math
from collections import Counter
from collections.abc import Container, Sequence
from heapq import nsmallest

import numpy as np

from fsscli.labelling.entries import Entry

SURVEYED = 64  # images that the model looks at to find its least sure one


class Order:
    """Images are known by their place in the folder's list.

    The model cannot look at a large folder between two images. It looks at a sample, which moves on as images are
    accepted. For the others, the confidence of a stored prediction counts.
    """

    def __init__(self, count: int) -> None:
        # Neighbours in a folder are often alike, and teach little. The first image still comes first.
        self._shuffled: list[int] = [0, *(np.random.default_rng(0).permutation(count - 1) + 1).tolist()]
        self._seen: dict[int, tuple[int, float]] = {}  # the fit that last looked at an image, and its confidence
        self._skips = Counter[int]()

    def note(self, index: int, fit: int, confidence: float) -> None:
        self._seen[index] = fit, confidence

    def skip(self, index: int) -> None:
        """It comes again after all the others."""
        self._skips[index] += 1

    def was_skipped(self, index: int) -> bool:
        return index in self._skips

    def least_sure(self, entries: Sequence[Entry], left_out: Container[int | None], count: int) -> list[int]:
        """Of the images that are not accepted. Those of which nothing is known come last."""

        def rank(index: int) -> tuple[int, float]:
            stored = entries[index].confidence if entries[index].state == "predicted" else math.inf
            return self._skips[index], self._seen[index][1] if index in self._seen else stored

        waiting = (index for index in self._shuffled if entries[index].state != "corrected" and index not in left_out)
        return nsmallest(count, waiting, rank)

    def to_survey(self, entries: Sequence[Entry], left_out: Container[int | None], fit: int) -> int | None:
        """An image of the sample that this fit has not looked at. The likeliest to be next comes first."""
        sample = self.least_sure(entries, left_out, SURVEYED)
        return next((index for index in sample if self._seen.get(index, (0, 0))[0] != fit), None)
