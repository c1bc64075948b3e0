"""The classes and the examples that a user has given."""

import hashlib
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from PIL import Image
from torch import Tensor

from fsscli.config.settings import IGNORE
from fsscli.errors import FssError
from fsscli.formats.classes import UNNAMED
from fsscli.formats.masks import Labels
from fsscli.formats.names import class_key
from fsscli.segmenter.encoders import Codes
from fsscli.segmenter.photos import Photo, Window
from fsscli.store.codec import Packed

KEPT_SIDE = 3400  # of an example's labels; the finest tiles read no more
# Names that say nothing of what a class looks like, such as 3, class_1 or Label 07.
CODE_NAME = re.compile(rf"(class|cls|label|category|cat|id|mask|type|{UNNAMED})?[\W_]*\d+|{UNNAMED}", re.IGNORECASE)


@dataclass(eq=False)
class Category:
    """A class. It stays the same one when it is renamed."""

    name: str
    found_by_name: bool = False  # whether to look for it while it has no example
    text: Tensor | None = None  # its embedded descriptions, if they came from a taught file

    @property
    def has_meaningful_name(self) -> bool:
        return not CODE_NAME.fullmatch(self.name)


@dataclass(frozen=True)
class Remembered:
    """What a taught file keeps of an example in place of its photograph."""

    digest: str
    shape: tuple[int, int]
    codes: Codes
    cells: Packed


def shrunk(labels: Labels, size: tuple[int, int]) -> Labels:
    """At ``size``, as height and width. A class too thin to be sampled is kept."""
    small = np.array(Image.fromarray(labels).resize(size[::-1], Image.Resampling.NEAREST))
    if small.size < labels.size:
        before, after = (np.array(Image.fromarray(values).histogram()) > 0 for values in (labels, small))
        for label in np.flatnonzero(before & ~after):
            if label not in (0, IGNORE):
                rows, columns = np.nonzero(labels == label)
                small[rows * size[0] // labels.shape[0], columns * size[1] // labels.shape[1]] = label
    return small


def reduced(labels: Labels, side: int = KEPT_SIDE) -> Labels:
    """A copy with at most ``side`` pixels a side."""
    scale = min(1, side / max(labels.shape))
    return shrunk(labels, (max(1, round(labels.shape[0] * scale)), max(1, round(labels.shape[1] * scale))))


@dataclass(frozen=True, eq=False)
class Example:
    """One statement about one image. Several may be about the same image."""

    source: str  # how to name the image to the user
    image: Photo | Remembered
    labels: Labels  # 0 is none of ``categories``, n is categories[n - 1], and IGNORE is unknown
    categories: tuple[Category, ...]
    boxes: tuple[tuple[Category, Window], ...] = ()  # around objects that ``labels`` leaves out
    partial: bool = False  # whether 0 and the boxes' surroundings are unknown, not background
    negative: bool = False  # whether 0 also rules out classes beyond ``categories``

    @cached_property
    def shown(self) -> set[Category]:
        present = Image.fromarray(self.labels).histogram()
        marked = {category for label, category in enumerate(self.categories, 1) if present[label]}
        return marked | {category for category, _ in self.boxes}

    @cached_property
    def _digests(self) -> tuple[str, str]:
        return self.image.digest, hashlib.sha256(self.labels.tobytes()).hexdigest()

    def content(self) -> list[object]:
        """All that learning depends on, as JSON."""
        boxes = sorted((category.name, window) for category, window in self.boxes)
        return [*self._digests, [category.name for category in self.categories], boxes, self.partial, self.negative]


@dataclass
class Examples:
    """Labels 1..N are ``categories`` in order."""

    categories: list[Category] = field(default_factory=list)
    by_key: dict[Hashable, Example] = field(default_factory=dict)
    version: int = 0  # grows with every change

    @property
    def names(self) -> list[str]:
        return [category.name for category in self.categories]

    def find(self, name: str) -> Category | None:
        return next((category for category in self.categories if class_key(category.name) == class_key(name)), None)

    def category(self, name: str | None) -> Category:
        """The class of this name, in any case and spacing. A new name gets the next label."""
        name = " ".join((name or "").split()) or UNNAMED
        category = self.find(name)
        if category is None:
            if len(self.categories) >= IGNORE - 1:
                raise FssError(f"A label map holds {IGNORE - 1} classes. Use fewer.")
            category = Category(name)
            self.categories.append(category)
            self.version += 1
        return category

    def put(self, example: Example, key: Hashable | None = None) -> None:
        self.by_key.pop(key, None)
        self.by_key[object() if key is None else key] = example
        self.version += 1

    def snapshot(self) -> tuple[Sequence[Category], Sequence[Example]]:
        return list(self.categories), list(self.by_key.values())
