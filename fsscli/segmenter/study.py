"""Examples as learning takes them: one for each image, encoded, with boxes outlined and partial masks completed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image
from torch import Tensor

from fsscli.config.settings import IGNORE
from fsscli.formats.masks import Labels
from fsscli.models.encoders.base import Features
from fsscli.progress import Reporter
from fsscli.segmenter.completion import completed, outlined
from fsscli.segmenter.encoders import Codes, Encoders
from fsscli.segmenter.encoding import entries
from fsscli.segmenter.examples import Category, Example, Remembered, shrunk
from fsscli.segmenter.head import Head, Support
from fsscli.segmenter.photos import Photo

MOST_EXAMPLES = 128  # of a class; the latest count


@dataclass(frozen=True, eq=False)
class Studied:
    source: str
    image: Photo | Remembered
    codes: Codes
    support: Features  # what the head reads of it
    labels: Labels  # numbered by the lesson's classes, with IGNORE for unknown
    spoken_of: frozenset[int]  # the labels that its background is known not to be
    negative: bool  # whether it was given as showing no class at all
    exact: bool  # whether no pixel of it is guessed
    side: int  # of the head's masks

    @cached_property
    def shown(self) -> frozenset[int]:
        counts = Image.fromarray(self.labels).histogram()
        return frozenset(label for label in range(1, IGNORE) if counts[label])

    @cached_property
    def _small(self) -> Labels:
        return shrunk(self.labels, (self.side, self.side))

    def support_for(self, label: int) -> Support:
        return Support(self.support, np.where(self._small == IGNORE, IGNORE, self._small == label).astype(np.uint8))


def _latest(examples: Sequence[Example], known: set[Category]) -> list[Example]:
    counts: dict[Category | None, int] = defaultdict(int)
    kept = []
    for example in reversed(examples):
        owners: list[Category | None] = [*(example.shown & known)] or [None]
        if any(counts[owner] < MOST_EXAMPLES for owner in owners):
            kept.append(example)
            for owner in owners:
                counts[owner] += 1
    return kept


class Study:
    """Keeps the codes of the examples last studied, so that none is encoded twice."""

    def __init__(self, encoders: Encoders, head: Head) -> None:
        self.encoders, self.head = encoders, head
        self._codes: dict[str, Codes] = {}

    def query(self, codes: Codes) -> Features:
        """What the head reads of an image."""
        return entries(self.encoders.for_head(codes), self.head.model)[0]

    def of(
        self,
        examples: Sequence[Example],
        labels: Mapping[Category, int],
        texts: Mapping[int, Tensor],
        reporter: Reporter,
    ) -> list[Studied]:
        """In an order that depends on the images alone."""
        by_image: dict[str, list[Example]] = defaultdict(list)
        for example in _latest(examples, set(labels)):
            by_image[example.image.digest].append(example)
        codes, studied = {}, []
        with reporter.track("Encoding the examples", len(by_image)) as advance:
            for digest, own in sorted(by_image.items()):
                image = next((example.image for example in own if isinstance(example.image, Photo)), own[0].image)
                if isinstance(image, Remembered):
                    studied.append(self._merged(own, image, image.codes, labels, texts))
                else:
                    codes[digest] = self._codes.get(digest) or self.encoders.codes([image])[0]
                    studied.append(self._merged(own, image, codes[digest], labels, texts))
                advance(1)
        self._codes = codes
        return studied

    def _merged(
        self,
        examples: list[Example],
        image: Photo | Remembered,
        codes: Codes,
        labels: Mapping[Category, int],
        texts: Mapping[int, Tensor],
    ) -> Studied:
        """Two objects in one image are one example: each alone would call the other background."""
        query, size = self.query(codes), max(example.labels.shape for example in examples)
        marked: dict[int, np.ndarray] = {}
        windows, unknown = defaultdict(list), np.zeros(size, bool)
        whole: set[int] = set()  # the labels whose every object is marked
        for example in examples:
            own = shrunk(example.labels, size)
            unknown |= own == IGNORE
            for number, category in enumerate(example.categories, 1):
                if category in labels and category in example.shown:
                    marked[labels[category]] = marked.get(labels[category], False) | (own == number)
            for category, window in example.boxes:
                if category in labels:
                    windows[labels[category]].append(window)
            if not example.partial:
                whole |= {labels[c] for c in (labels if example.negative else example.categories) if c in labels}
        guessed, pixels = {}, next(iter(image.squares.values())) if isinstance(image, Photo) else None
        for label in sorted(windows.keys() | (marked.keys() - whole)):
            small = shrunk(marked[label].view(np.uint8), (self.head.side,) * 2) > 0
            if label in windows:
                objects = outlined(self.head, query, pixels, windows[label], texts.get(label))
                small |= objects
                marked[label] = marked[label] | (shrunk(objects.view(np.uint8), size) > 0)
            if label not in whole:
                tokens = self.encoders.tokens(codes["dino"])[:, :, -1] if self.encoders.fitted_blocks else None
                guessed[label] = shrunk(completed(self.head, query, pixels, tokens, small, texts.get(label)), size)
        return Studied(
            examples[-1].source,
            image,
            codes,
            self.head.model.as_support(query),
            _painted(marked, guessed, unknown),
            frozenset(whole | guessed.keys()),
            all(example.negative for example in examples),
            not guessed and not windows,
            self.head.side,
        )


def _painted(marked: Mapping[int, np.ndarray], guessed: Mapping[int, Labels], unknown: np.ndarray) -> Labels:
    """Marks win over guesses, and a smaller mark over a larger. What two guesses claim is unknown."""
    labels, claims = np.zeros((2, *unknown.shape), np.uint8)
    for mask in guessed.values():
        labels[mask == IGNORE] = IGNORE
    for label, mask in guessed.items():
        labels[mask == 1] = label
        claims += mask == 1
    labels[unknown | (claims > 1)] = IGNORE
    for label in sorted(marked, key=lambda label: -np.count_nonzero(marked[label])):
        labels[marked[label]] = label
    return labels
