"""What the reader of an annotation format gives."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from fsscli.config.settings import IGNORE
from fsscli.errors import FssError
from fsscli.formats.images import Page
from fsscli.formats.masks import Labels

CUSTOM = "custom"  # the kind of any set that is no benchmark
REVISION = 2  # raised when the same files may come to give other labels, so that stored indexes are rebuilt
MOST_CLASSES = 5000
# A label map has 8 bits. In a wide set, one of over 254 classes, each image therefore numbers its own classes.
WIDE_IGNORE = -1  # the label of what is ignored there, since 255 is a class
ABSENT = IGNORE - 1  # a value that no such map holds
BOX_NOTE = "As examples they are outlined; training and scoring take them as filled."

Box = tuple[float, float, float, float]  # left, top, right, bottom, in pixels
Boxes = list[tuple[int, Box]]  # each with its label


class Item(NamedTuple):
    """A labelled image as a reader lists it. ``origin`` names its labels in messages."""

    name: str
    split: str  # empty if the set does not say
    image: Path | Page
    labels: Callable[[], Labels]  # in which boxes are filled
    origin: str
    boxes_apart: Callable[[], tuple[Labels, Boxes]] | None = None  # in formats that have boxes
    may_show: Callable[[], set[int]] | None = None  # its labels, where they can be told without drawing
    palette: tuple[int, ...] | None = None  # in a wide set, the labels for which all the above give 1, 2 and so on


def is_wide(classes: int) -> bool:
    return classes >= IGNORE


def own_values(labels: Iterable[int], origin: object) -> tuple[tuple[int, ...], dict[int, int]]:
    """The palette of an image of a wide set that shows these labels, and each label's value in its map."""
    palette = tuple(sorted(set(labels) - {0, WIDE_IGNORE}))
    if len(palette) >= ABSENT:
        raise FssError(f"{origin} shows {len(palette):,} classes, and one image may show {ABSENT - 1}. Split it.")
    return palette, {0: 0, WIDE_IGNORE: IGNORE} | {label: value for value, label in enumerate(palette, 1)}


@dataclass
class Listing:
    classes: list[str]  # of labels 1..N
    items: list[Item]
    notes: list[str] = field(default_factory=list)  # may grow while the labels are drawn


class Reader(Protocol):
    """One format. ``kind`` chooses the folds, and the default prompts and recipe."""

    kind: str
    root: Path

    def files(self) -> list[Path]:
        """Every file that the listing depends on, found without parsing any large one."""

    def annotation_files(self) -> list[Path]:
        """Those of ``files`` that are not the labelled images."""

    def read(self) -> Listing: ...
