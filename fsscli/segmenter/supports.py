"""The examples that a user has given, by class."""

import hashlib
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fsscli.config.settings import IGNORE
from fsscli.data.views import Transform
from fsscli.errors import FssError
from fsscli.formats.classes import UNNAMED, numbering
from fsscli.formats.names import class_key

MAX_EXAMPLES = 128  # of a class

Pixels = dict[str, NDArray[np.uint8]]  # one image, stretched for each encoder


@dataclass(frozen=True)
class Example:
    image: str  # a key of Supports.pixels
    mask: NDArray[np.bool_]  # at the first encoder's size
    is_box: bool

    @property
    def source(self) -> tuple[str, bool]:
        return self.image, self.is_box


@dataclass
class Group:
    name: str | None
    examples: list[Example] = field(default_factory=list)


def _stretched(mask: NDArray[np.bool_], side: int) -> NDArray[np.bool_]:
    """As in training and scoring, but an object too thin to be sampled is kept."""
    small = Transform().labels(mask.view(np.uint8), side) > 0
    if not small.any():
        rows, columns = np.nonzero(mask)
        small[rows * side // mask.shape[0], columns * side // mask.shape[1]] = True
    return small


class Supports:
    """Keeps each image once, however many classes it shows. Masks are stretched to ``side``."""

    def __init__(self, side: int) -> None:
        self.side = side
        self.classes: list[Group] = []
        self.negatives = Group(None)
        self.pixels: dict[str, Pixels] = {}

    @property
    def groups(self) -> list[Group]:
        return [*self.classes, self.negatives]

    @property
    def names(self) -> list[str]:
        return [group.name or UNNAMED for group in self.classes]

    @property
    def contents(self) -> list[list[tuple[str, bool, str]]]:
        """Digests of each group's examples, whatever their order."""
        return [
            sorted((*e.source, hashlib.sha256(e.mask.tobytes()).hexdigest()) for e in group.examples)
            for group in self.groups
        ]

    def group(self, name: str | None) -> Group:
        """The class of this name, in any case and spacing. A new name gets the next label."""
        name = " ".join((name or "").split()) or None
        label = numbering(self.names).get(class_key(name or UNNAMED))
        if label is None:
            if len(self.classes) >= IGNORE - 1:
                raise FssError(f"A label map holds {IGNORE - 1} classes. Use fewer.")
            self.classes.append(Group(name))
        return self.classes[(label or 0) - 1]

    def add(self, group: Group, pixels: Pixels, mask: NDArray[np.bool_], is_box: bool) -> None:
        if len(group.examples) >= MAX_EXAMPLES:
            raise FssError(f"A class may have {MAX_EXAMPLES} examples. Give fewer.")
        key = hashlib.sha256(next(iter(pixels.values())).tobytes()).hexdigest()
        self.pixels[key] = pixels
        mask = _stretched(mask, self.side)
        # Two objects in one image are one example: each alone would call the other background.
        for place, other in enumerate(group.examples):
            if other.source == (key, is_box):
                mask = mask | group.examples.pop(place).mask
                break
        group.examples.append(Example(key, mask, is_box))
