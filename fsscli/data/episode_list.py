"""Episodes from a CSV file, so that two code bases can be scored on the same ones."""

import csv
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from fsscli.data.dataset import Dataset
from fsscli.data.episodes import Episode, View
from fsscli.errors import FssError
from fsscli.formats.files import read_lines

COLUMNS = ("class", "query", "supports")
MAX_BYTES = 1_000_000_000


def _rows(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place, for messages, and its cells by the name of their column."""
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise FssError(f"The episode list {path} is not a file of up to {MAX_BYTES // 10**9} GB. Check the path.")
    lines = read_lines(path)
    header = next((line for line in lines if line and not line.startswith("sep=")), "")
    skipped = lines.index(header) if header else 0
    table = csv.reader(lines[skipped:], delimiter=max(",;\t", key=header.count), skipinitialspace=True)
    try:
        heads = [head.strip().lower() for head in next(table, [])]
        if not set(COLUMNS) <= set(heads):
            raise FssError(f"{path} must begin with a line that names its columns: {','.join(COLUMNS)}.")
        for cells in table:
            where = f"{path}, line {skipped + table.line_num}"
            if any(cell.strip() for cell in cells[len(heads) :]):
                raise FssError(f"{where} has more cells than the first line. Put all supports in one, in quotes.")
            if any(cells):
                yield where, dict.fromkeys(heads, "") | dict(zip(heads, map(str.strip, cells), strict=False))
    except csv.Error as error:
        raise FssError(f"{path}, line {skipped + table.line_num}: {error}. Check its quotes.") from error


def _plain(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from taking it for a formula."""
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell


class _Images:
    """The val images, by their names and by the ends of their paths."""

    def __init__(self, dataset: Dataset) -> None:
        self._by_name: dict[str, set[int]] = defaultdict(set)
        self._by_ending: dict[tuple[str, ...], set[int]] = defaultdict(set)
        self._is_val = dataset.in_split("val")
        for index, sample in enumerate(dataset.samples):  # all, so that train/5.jpg is not taken for val/5.jpg
            self._by_name[sample.name].add(index)
            path = PureWindowsPath(sample.path)  # it takes both kinds of slash
            for parts in (path.parts, (*path.parts[:-1], path.stem)):
                for start in range(len(parts)):
                    self._by_ending[parts[start:]].add(index)

    def view(self, name: str, where: str) -> View:
        parts = PureWindowsPath(name).parts
        endings = (self._by_ending.get(parts[start:]) for start in range(len(parts)))
        named = self._by_name.get(name) or next(filter(None, endings), set[int]())
        found = [index for index in named if self._is_val[index]]
        if len(found) != 1:
            fault = f"{len(found)} val images fit" if found else "no val image is called"
            raise FssError(f"{where}: {fault} {name or 'nothing'}. Give a val image's name, or its path in the set.")
        return View(found[0])


def _episode(dataset: Dataset, images: _Images, label: int, row: dict[str, str], where: str) -> Episode:
    query = images.view(_plain(row["query"]), where)
    names = [name.strip() for name in _plain(row["supports"]).split(";") if name.strip()] or [""]
    supports = sorted(images.view(name, where) for name in names)
    if query in supports:
        raise FssError(f"{where}: the query is one of its own supports. Replace that support.")
    for view in supports:
        if not dataset.areas[view.image, label]:
            raise FssError(
                f"{where}: the support {dataset.samples[view.image].name} has no {row['class']}. Replace it."
            )
    return Episode(label, query, tuple(supports))


def read_episodes(path: Path, dataset: Dataset, fold: int, tested: list[int]) -> list[list[Episode]]:
    """Each seed's episodes of the fold that tests these labels. Without a seed column, there is one seed."""
    images, labels, by_seed = _Images(dataset), set(tested), defaultdict(list)
    for where, row in _rows(path):
        label = dataset.label_of(_plain(row["class"]), where)
        if row.get("fold") and (row["fold"].removesuffix(".0") == str(fold)) != (label in labels):
            raise FssError(
                f"{where} puts {row['class']} in fold {row['fold']}, and these folds do not. "
                "Give the list's own with --set data.folds=FILE."
            )
        if label in labels:
            by_seed[row.get("seed")].append(_episode(dataset, images, label, row, where))
    lists = list(by_seed.values())
    if not lists:
        raise FssError(f"{path} has no episode of fold {fold}'s classes. Check --fold.")
    if len(set(map(len, lists))) > 1 or len({len(episode.supports) for own in lists for episode in own}) > 1:
        raise FssError(f"{path}: in fold {fold}, seeds differ in length, or episodes in their shots. Score them apart.")
    return lists
