"""The classes of an output folder. Each keeps its number for good."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fsscli.config.settings import IGNORE
from fsscli.errors import FssError
from fsscli.formats.classes import is_class
from fsscli.formats.files import read_lines
from fsscli.formats.masks import Labels
from fsscli.formats.names import class_key
from fsscli.labelling.journal import Journal
from fsscli.labelling.written import Conflict, WrittenFiles
from fsscli.store.files import digest_of

CLASS_LIST = "classes.txt"
BACKGROUND = "_background_"


@dataclass(frozen=True)
class Slot:
    name: str
    removed: bool = False
    former: list[str] = field(default_factory=list)  # examples and LabelMe files may still use these names


def _lines(slots: Sequence[Slot]) -> list[str]:
    return [f"_removed_{number}_" if slot.removed else slot.name for number, slot in enumerate(slots, 1)]


def _clean(name: str) -> str:
    name = " ".join(name.split())
    if not name or not name.isprintable() or not is_class(name):
        raise FssError(f"{name!r} cannot name a class. Use a word or a few.")
    return name


def _renamed(slot: Slot, name: str) -> Slot:
    return Slot(name, former=[slot.name, *(former for former in slot.former if former != slot.name)])


class FolderClasses(Mapping[int, str]):
    """Names by number. classes.txt shows them, and a user may rename or add a class there."""

    def __init__(self, journal: Journal, files: WrittenFiles) -> None:
        self._journal, self._files = journal, files

    @property
    def _slots(self) -> list[Slot]:
        rows = dict(self._journal.tables["classes"])
        return [rows[str(number)] for number in range(1, len(rows) + 1)]

    def __getitem__(self, number: int) -> str:
        slot: Slot | None = self._journal.tables["classes"].get(str(number))
        if slot is None or slot.removed:
            raise KeyError(number)
        return slot.name

    def __iter__(self) -> Iterator[int]:
        return (number for number, slot in enumerate(self._slots, 1) if not slot.removed)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @property
    def lines(self) -> list[str]:
        """The names of labels 1..N, where a removed class leaves a stand-in."""
        return _lines(self._slots)

    def find(self, name: str) -> int | None:
        """The number that this name has or had."""
        slots = self._slots
        renamed = (number for number, slot in enumerate(slots, 1) if class_key(name) in map(class_key, slot.former))
        return _number(slots, name) or next(renamed, None)

    def numbering(self, names: Sequence[str]) -> Labels:
        """A table from the labels of ``names``, counted from 1, to the folder's. New names are added."""
        table = np.zeros(IGNORE + 1, np.uint8)
        table[IGNORE] = IGNORE
        with self._journal.locked():
            self.take_in_edits()
            slots = self._slots
            for label, name in enumerate(names, 1):
                table[label] = number = self.find(name) or self._place(slots, name)
                slots[number - 1] = replace(slots[number - 1], removed=False)
            self._save(slots)
        return table

    def add(self, name: str) -> int:
        """The number of the class of this name, which may be a new one."""
        with self._journal.locked():
            self.take_in_edits()
            slots = self._slots
            number = self._place(slots, _clean(name))
            slots[number - 1] = replace(slots[number - 1], removed=False)
            self._save(slots)
        return number

    def rename(self, number: int, name: str) -> None:
        with self._journal.locked():
            self.take_in_edits()
            slots, name = self._slots, _clean(name)
            self.check(number)
            holder = _number(slots, name)
            if holder not in (None, number) and holder in self:
                raise FssError(f"There is a class {self[holder]} already. Choose another name.")
            slots[number - 1] = _renamed(slots[number - 1], name)
            self._save(slots)

    def retire(self, number: int) -> None:
        """For ``OutputFolder.remove_class``, which clears the masks first."""
        with self._journal.locked():
            slots = self._slots
            slots[number - 1] = replace(slots[number - 1], removed=True)
            self._save(slots)

    def check(self, number: int) -> None:
        if number not in self:
            raise FssError(f"{self._files.folder} has no class of the number {number}. See its {CLASS_LIST}.")

    def take_in_edits(self) -> None:
        if self._files.state(CLASS_LIST) != "foreign":
            return
        path = self._files.folder / CLASS_LIST
        with self._journal.locked():
            if self._files.state(CLASS_LIST) != "foreign":
                return
            if not self._files.knows(CLASS_LIST) and not self._journal.tables["files"]:
                raise FssError(f"{path} was not written by fss, so it is kept. Use another --out.")
            first, *names = [line for line in read_lines(path) if line] or [""]
            slots, lines = self._slots, self.lines
            numbers = {class_key(line): number for number, line in enumerate(lines)}
            moved = any(numbers.get(class_key(name), place) != place for place, name in enumerate(names))
            repeated = len(set(map(class_key, names))) < len(names)
            if first != BACKGROUND or moved or repeated or not len(slots) <= len(names) < IGNORE:
                raise Conflict(
                    f"{path} no longer numbers the classes as the masks do. You may rename a line, or add one at "
                    "the end. Undo any other change, or delete the file to have it written again."
                )
            for place, name in enumerate(names):
                if place >= len(lines):
                    slots.append(Slot(_clean(name)))
                elif name != lines[place]:
                    slots[place] = _renamed(slots[place], _clean(name))
            record = self._files.as_it_is(CLASS_LIST, digest_of(_lines(slots)), precious=False)
            self._journal.commit({"classes": _rows(slots), "files": {CLASS_LIST: record}})

    def write_list(self) -> None:
        with self._journal.locked():
            self.take_in_edits()
            self._save(self._slots)

    def _place(self, slots: list[Slot], name: str) -> int:
        number = _number(slots, name)
        if number is None:
            if len(slots) >= IGNORE - 1:
                raise FssError(f"{self._files.folder} has had {IGNORE - 1} classes, the limit. Use another --out.")
            slots.append(Slot(name))
        return number or len(slots)

    def _save(self, slots: list[Slot]) -> None:
        key = digest_of(_lines(slots))
        if slots != self._slots or self._files.state(CLASS_LIST, key) != "current":
            text = "".join(f"{line}\n" for line in [BACKGROUND, *_lines(slots)])
            self._files.write(CLASS_LIST, key, text.encode(errors="replace"), {"classes": _rows(slots)})


def _number(slots: Sequence[Slot], name: str) -> int | None:
    """A class in use comes before a removed one of the same name."""
    found = [(slot.removed, number) for number, slot in enumerate(slots, 1) if class_key(slot.name) == class_key(name)]
    return min(found)[1] if found else None


def _rows(slots: Sequence[Slot]) -> dict[str, Slot]:
    return {str(number): slot for number, slot in enumerate(slots, 1)}
