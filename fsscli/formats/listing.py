"""What the reader of an annotation format gives."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from fsscli.formats.masks import Labels

CUSTOM = "custom"  # the kind of any set that is no benchmark


class Item(NamedTuple):
    """A labelled image as a reader lists it. ``origin`` names its labels in messages."""

    name: str
    split: str  # empty if the set does not say
    image: Path
    labels: Callable[[], Labels]
    origin: str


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

    def read(self) -> Listing: ...
