"""How much an image resembles the examples, and so how far a fit to them can be trusted on it."""

from collections.abc import Iterable
from statistics import median
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

QUERY_STEP, EXAMPLE_STEP = 7, 3  # every so many cells are compared
# Distances in content. Most specialist images lie below the first, and most everyday photographs above the second.
KINDS = (0.42, 0.56)
KINDS_FOR_ONE = (0.36, 0.47)  # a fit to one example does not reach as far
# An image is strange from this many times the examples' usual distance in texture, and wholly so from the second.
ODD, ALIEN = 2.5, 3.5
ODD_DISTANCE = 0.3  # below this it is never strange, however alike the examples are


class Distance(NamedTuple):
    """One less the mean cosine of an image's cells with their best matches in the nearest example."""

    texture: float  # by an early block
    content: float  # by the last


def _cells(tokens: Tensor, step: int) -> Tensor:
    """[2, n, C] from [h, w, blocks, C]."""
    cells = tokens.flatten(0, 1)[::step]
    return torch.stack([cells[:, 0], cells[:, -1]])


def _nearest(cells: Tensor, examples: Iterable[Tensor]) -> Distance:
    best = torch.stack([(cells @ theirs.mT).amax(-1).mean(-1) for theirs in examples]).amax(0)
    return Distance(*(1 - best).tolist())


class Likeness:
    def __init__(self, examples: Iterable[Tensor]) -> None:
        """Each example's tokens are [h, w, blocks, C]."""
        pairs = [(_cells(tokens, QUERY_STEP), _cells(tokens, EXAMPLE_STEP)) for tokens in examples]
        self._examples = [cells for _, cells in pairs]
        # Each example's distance from the others; empty for a single one.
        self.apart = [
            _nearest(cells, others)
            for place, (cells, _) in enumerate(pairs)
            if (others := self._examples[:place] + self._examples[place + 1 :])
        ]

    def distance(self, tokens: Tensor) -> Distance:
        return _nearest(_cells(tokens, QUERY_STEP), self._examples)

    def trust(self, distance: Distance) -> float:
        """The fit's weight beside the trained head's: 0..1."""
        return float(np.interp(distance.content, KINDS if self.apart else KINDS_FOR_ONE, (1, 0)))

    def strangeness(self, distance: Distance) -> float:
        """0 for an image that is as like the examples as they are like each other, and up to 1."""
        usual = max(median([own.texture for own in self.apart] or [0]), ODD_DISTANCE / ODD)
        return float(np.interp(distance.texture / usual, (ODD, ALIEN), (0, 1)))
