"""What the reader of an annotation format gives."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from fsscli.formats.images import Page
from fsscli.formats.masks import Labels

CUSTOM = "custom"  # the kind of any set that is no benchmark
REVISION = 2  # raised when the same files may come to give other labels, so that stored indexes are rebuilt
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
