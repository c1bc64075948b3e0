"""Class names, and the lists that give each its value or colour in the masks."""

import csv
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from fsscli.config.settings import IGNORE
from fsscli.errors import FssError
from fsscli.formats.files import files_in, read_lines
from fsscli.formats.listing import WIDE_IGNORE, is_wide
from fsscli.formats.maskfiles import BLACK, VOC_VOID, colour_code
from fsscli.formats.names import class_key, tidy_name

FILE_NAMES = (
    *("classes.txt", "class_names.txt", "labels.txt", "labelmap.txt", "label_names.txt", "label_colors.txt"),
    *("obj.names", "_classes.csv", "classes.csv", "class_dict.csv"),
)
UNNAMED = "object"
IGNORED_NAME = "__ignore__"
# All of these are compared by ``class_key``.
BACKGROUNDS = {
    *("background", "bg", "bkg", "backgroud", "hintergrund", "arrièreplan", "fondo", "sfondo", "fundo"),
    *("achtergrond", "фон", "背景", "배경"),
}
UNLABELLED = {"unlabeled", "unlabelled", "unannotated", "ignore", "ignored", "nodata"}
NAME_HEADS = {"class", "classes", "classname", "classnames", "name", "names", "label", "labels", "labelname"}
NAME_HEADS |= {"category", "categories", "categoryname"}
NUMBER_HEADS = {"pixelvalue", "value", "id", "index", "number", "classid", "labelid", "pixel"}
COLOUR_HEADS = {"r", "g", "b", "red", "green", "blue", "rgb", "color", "colour", "hex"}

_GAP = r"[\s,;:=|()\[\]]+"
_NUMBER = r"-?[0-9]{1,9}(?:\.0*)?"
_NUMBERS = rf"(?:{_NUMBER}|#[0-9a-fA-F]{{6}})(?:{_GAP}(?:{_NUMBER}|#[0-9a-fA-F]{{6}}))*"
LEADING = re.compile(rf"({_NUMBERS})(?:\)|\s+-)?{_GAP}(.+)")
TRAILING = re.compile(rf"(.+?){_GAP}({_NUMBERS})[)\]]?")
CVAT_LINE = re.compile(rf"(.+?):\s*({_NUMBER}(?:[\s,;]+{_NUMBER}){{2}})\s*(?::.*)?")
EVERY_VALUE = re.compile(r"^all\s*:(?=\s*\S)", re.IGNORECASE)
MAX_LINE = 300


def is_background(name: str) -> bool:
    return class_key(name) in BACKGROUNDS


def is_unlabelled(name: str) -> bool:
    return class_key(name) in UNLABELLED


def is_class(name: str) -> bool:
    return not is_background(name) and not is_unlabelled(name)


def unique_names(names: Iterable[str], where: Path, most: int = IGNORE - 1) -> list[str]:
    """In order, with the first spelling of each class."""
    spellings: dict[str, str] = {}
    for name in names:
        spellings.setdefault(class_key(name), name)
    if len(spellings) > most:
        raise FssError(f"{where} has {len(spellings):,} classes, and the limit is {most:,}. Use fewer.")
    return list(spellings.values())


def numbering(classes: list[str]) -> dict[str, int]:
    """Labels by ``class_key``."""
    return {class_key(name): label for label, name in enumerate(classes, 1)}


def label_of(name: str, labels: dict[str, int]) -> int:
    """By ``numbering``. Any other name is background, or ignored if it is a word for that."""
    ignored = WIDE_IGNORE if is_wide(len(labels)) else IGNORE
    return labels.get(class_key(name), ignored if is_unlabelled(name) else 0)


def find_list(*folders: Path) -> Path | None:
    paths = [path for folder in folders for path in files_in(folder, ".txt", ".names", ".csv")]
    lists = [path for path in paths if path.name.lower() in FILE_NAMES]
    return min(lists, key=lambda path: path.suffix.lower() == ".csv", default=None)


class Entry(NamedTuple):
    name: str
    value: int | None = None
    colour: int | None = None


def _cells(line: str, path: Path) -> list[str]:
    """A line of a table, cut at whichever separator it has. Quotes are undone."""
    separator = next((mark for mark in "\t;" if mark in line), ",")
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error as error:
        raise FssError(f"{path}: {error}. Write each class on one line.") from error


def _heads_a_table(line: str, path: Path) -> bool:
    cells = {class_key(cell) for cell in _cells(line, path)}
    return bool(cells & NAME_HEADS) and bool(cells & (NUMBER_HEADS | COLOUR_HEADS))


def _is_heading(line: str) -> bool:
    """As in "Classes:" or "id name". A lone "label" may well be a class."""
    words = {class_key(word) for word in re.split(_GAP, line) if word}
    return class_key(line) != "label" and words <= NAME_HEADS | NUMBER_HEADS | COLOUR_HEADS and bool(words & NAME_HEADS)


def _entry(name: str, numbers: str) -> Entry | None:
    """With a value, a colour, or a value and then a colour. None if the numbers are none of these."""
    words = re.split(_GAP, numbers.strip())
    colours = [int(word[1:], 16) for word in words if word.startswith("#")]
    values = [int(float(word)) for word in words if word and not word.startswith("#")]
    if len(values) >= 3 and all(0 <= value <= 255 for value in values[-3:]):
        values, colours = values[:-3], [*colours, colour_code(*values[-3:])]
    if len(values) > 1 or len(colours) > 1 or not (values or colours):
        return None
    return Entry(name.strip("\"' "), values[0] if values else None, colours[0] if colours else None)


def _numbered(line: str, layout: str) -> Entry | None:
    """The line as a name with numbers before it, after it, or on both sides."""
    before, name, after = "", line.replace('"', "").rstrip(",;"), ""
    if layout != "after":
        if not (match := LEADING.fullmatch(name)):
            return None
        before, name = match.groups()
    if layout != "before":
        if not (match := TRAILING.fullmatch(name)):
            return None
        name, after = match.groups()
    return _entry(name, f"{before} {after}")


def _from_table(header: str, lines: list[str], path: Path) -> list[Entry]:
    """Columns are known by their heads, so their order and any further ones do not matter."""
    heads = [class_key(cell) for cell in _cells(header, path)]
    names = [place for place, head in enumerate(heads) if head in NAME_HEADS]
    numbers = [place for place, head in enumerate(heads) if head in NUMBER_HEADS]
    numbers = sorted(numbers, key=lambda place: "value" not in heads[place])[:1]
    numbers += [place for place, head in enumerate(heads) if head in COLOUR_HEADS]
    entries = []
    for line in lines:
        cells = _cells(line, path)
        if cells == _cells(header, path):
            continue
        given = " ".join(cells[place].strip("()[]") for place in numbers if place < len(cells))
        entry = _entry(cells[names[0]], given) if names[0] < len(cells) and re.fullmatch(_NUMBERS, given) else None
        if entry is None or not entry.name or any(cells[len(heads) :]):
            raise FssError(f'{path}: the line "{line}" does not fit the header "{header}". Correct or remove it.')
        entries.append(entry)
    return entries


def _from_cvat(line: str, path: Path) -> Entry:
    """name:R,G,B:parts:actions, in which the colour may be left out."""
    match = CVAT_LINE.fullmatch(line.replace('"', "").rstrip(",;"))
    entry = _entry(match[1], match[2]) if match else Entry(line.removesuffix(":::"))
    if entry is None or (not match and re.search("[:,]", entry.name)):
        raise FssError(f'{path}: the line "{line}" is not of the form name:R,G,B. Correct or remove it.')
    return entry


def _are_values(entries: list[Entry]) -> bool:
    """Whether numbers that only a space parts from the names are values, unlike those of "10 cent" and "2 euro"."""
    values = sorted(entry.value for entry in entries if entry.value is not None)
    if not values or IGNORE in values or not all(is_class(entry.name) for entry in entries):
        return True
    return len(values) > 1 and values[0] <= 1 and values[-1] - values[0] == len(values) - 1


def _from_lines(lines: list[str], path: Path) -> list[Entry]:
    """Numbers count only if every line has them in the same place, since a name may hold a number too."""
    if any(CVAT_LINE.fullmatch(line.replace('"', "")) for line in lines):
        return [_from_cvat(line, path) for line in lines]
    spaced = not any(re.search(r"[,;:=|\t]", line) for line in lines)
    for layout in ("both", "before", "after"):
        entries = [entry for line in lines if (entry := _numbered(line, layout))]
        named = {class_key(entry.name) for entry in entries if not re.fullmatch(_NUMBERS, entry.name)}
        if len(named) == len(lines) and (not spaced or _are_values(entries)):
            return entries
    marked = [line for line in lines if re.match(rf"{_NUMBER}\s*[,;:=|\t]", line)]
    if marked:
        odd = next((line for line in lines if line not in marked), None)
        fault = f'numbers some classes, but not "{odd}"' if odd else "names a class twice, or not at all"
        raise FssError(f"{path} {fault}. Write each class on one line, as in 1: cat.")
    if len(lines) == 1 and len(cells := _cells(lines[0], path)) > 2:
        raise FssError(f"{path} has {len(cells)} names on its one line. Write each class on a line of its own.")
    return [Entry(re.sub(r"^[-*•]\s+", "", line).rstrip(",;").strip("\"' ")) for line in lines]


@dataclass(frozen=True)
class ClassList:
    path: Path
    entries: list[Entry]  # in the file's order, background too
    every_value: bool = False  # in a mask of one class, whatever is not background is that class

    @staticmethod
    def read(path: Path, most: int = IGNORE - 1) -> "ClassList":
        lines = [line for line in read_lines(path) if line.strip(",; \t") and line != IGNORED_NAME]
        lines = [line for line in lines if not re.match(r"#(?![0-9a-fA-F]{6}\b)|sep=.$", line)]
        if any(len(line) > MAX_LINE for line in lines):
            raise FssError(f"{path} has a line of over {MAX_LINE} characters. Write each class on one line.")
        every_value = bool(lines) and all(map(EVERY_VALUE.match, lines))
        table = next((place for place, line in enumerate(lines) if _heads_a_table(line, path)), None)
        if every_value:
            entries = [Entry(EVERY_VALUE.sub("", line)) for line in lines]
        elif table is not None:
            entries = _from_table(lines[table], lines[table + 1 :], path)
        else:
            entries = _from_lines(lines[1:] if len(lines) > 1 and _is_heading(lines[0]) else lines, path)
        listed = ClassList(path, [entry._replace(name=tidy_name(entry.name)) for entry in entries], every_value)
        listed._check(most)
        return listed

    def _check(self, most: int) -> None:
        if not self.entries or len(unique_names(self.names, self.path, most)) < len(self.entries):
            fault = "names a class twice" if self.entries else "is empty"
            raise FssError(f"{self.path} {fault}. Write each class on one line.")
        if class_key(self.names[0]) in NUMBER_HEADS and "".join(self.names[1:]).isdecimal():
            raise FssError(f"{self.path} has numbers but no names. Write each class on one line, as in 1: cat.")
        values = [entry.value for entry in self.entries if entry.value is not None]
        if len(set(values)) < len(values):
            raise FssError(f"{self.path} gives two classes the same number. Give each its own.")

    def for_masks(self) -> "ClassList":
        """With "void" as unlabelled, where that is its place. Elsewhere it is a class, such as a weld's flaw."""
        entries = list(self.entries)
        for place, entry in enumerate(entries):
            leads = place == 0 and entry.value is None
            stands_apart = leads or entry.value in (0, IGNORE) or entry.colour in (BLACK, VOC_VOID)
            if class_key(entry.name) == "void" and stands_apart and len(self.classes) > 1:
                entries[place] = entry._replace(name=IGNORED_NAME)
        return replace(self, entries=entries)

    @property
    def names(self) -> list[str]:
        return [entry.name for entry in self.entries]

    @property
    def classes(self) -> list[str]:
        """Without the background and what is ignored."""
        return [name for name in self.names if is_class(name)]

    @property
    def numbered(self) -> bool:
        return all(entry.value is not None for entry in self.entries)
