"""Class lists: one name a line, or CVAT's name:R,G,B lines."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from fsscli.config.settings import IGNORE
from fsscli.errors import FssError
from fsscli.formats.files import files_in, read_lines
from fsscli.formats.masks import colour_code

FILE_NAMES = ("classes.txt", "class_names.txt", "labels.txt", "labelmap.txt", "obj.names")
UNNAMED = "object"
IGNORED_NAME = "__ignore__"


def is_background(name: str) -> bool:
    return name.strip("_").casefold() == "background"


def unique_names(names: Iterable[str], where: Path) -> list[str]:
    """In order, with the first spelling of names that differ only in letter case."""
    spellings: dict[str, str] = {}
    for name in names:
        spellings.setdefault(name.casefold(), name)
    if len(spellings) >= IGNORE:
        raise FssError(f"{where} has {len(spellings):,} classes, and the limit is {IGNORE - 1}. Use fewer.")
    return list(spellings.values())


def numbering(classes: list[str]) -> dict[str, int]:
    """Labels by case-folded name."""
    return {name.casefold(): label for label, name in enumerate(classes, 1)}


def find_list(*folders: Path) -> Path | None:
    paths = [path for folder in folders for path in files_in(folder, ".txt", ".names")]
    return next((path for path in paths if path.name.lower() in FILE_NAMES), None)


@dataclass(frozen=True)
class ClassList:
    names: list[str]  # in the file's order, background too
    colours: list[int | None]

    @staticmethod
    def read(path: Path) -> "ClassList":
        lines = [line for line in read_lines(path) if line and not line.startswith("#") and line != IGNORED_NAME]
        found = [re.fullmatch(r"(.+?):\s*(\d+),\s*(\d+),\s*(\d+)(:.*)?", line) for line in lines]
        names = [match[1] if match else line for match, line in zip(found, lines, strict=True)]
        if not names or len(unique_names(names, path)) < len(names):
            raise FssError(f"{path} {'names a class twice' if names else 'is empty'}. Write each class on one line.")
        return ClassList(names, [colour_code(*map(int, match.group(2, 3, 4))) if match else None for match in found])
