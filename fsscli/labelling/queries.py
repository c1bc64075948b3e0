"""Which files are images to label."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from fsscli.errors import FssError
from fsscli.formats.files import IMAGE_SUFFIXES, UNREAD_SUFFIXES, files_under, path_from
from fsscli.formats.images import Page, locate, pages_of
from fsscli.labelling.entries import source_stamp
from fsscli.labelling.journal import JOURNAL
from fsscli.labelling.naming import Query
from fsscli.labelling.record import Record

SINGLE = (".jpg", ".jpeg")  # never a stack, so not worth opening


def _pages(path: Path) -> list[int | None]:
    """Pillow is slow to open thousands of PNGs, and an animated one says so in its first bytes."""
    if path.suffix.lower() == ".png":
        with contextlib.suppress(OSError), path.open("rb") as file:
            if b"acTL" not in file.read(4096):
                return [None]
    return [picture.index if isinstance(picture, Page) else None for picture in pages_of(path)]


def _outputs_among(paths: Sequence[Path], root: Path, out: Record | None) -> set[Path]:
    """What fss has written to ``out``, or to any output folder under ``root``."""
    folders = {folder for parent in {path.parent for path in paths} for folder in (parent, *parent.parents)}
    earlier = {folder for folder in folders if folder.is_relative_to(root) and (folder / JOURNAL).is_file()}
    records = [Record(folder) for folder in earlier if out is None or folder != out.folder]
    found = set()
    for record in [*records, out] if out else records:
        masks = [entry.mask_file for entry in record.images()]  # a user may have drawn one before we did
        names = [*record.files.records, *masks, *filter(None, [record.journal.announced_file])]
        found |= {os.path.join(record.folder, *name.split("/")) for name in names}
    real = {folder: os.path.realpath(folder) for folder in folders} if found else {}
    return {path for path in paths if found and os.path.join(real[path.parent], path.name) in found}


def find_files(inputs: Sequence[Path], out: Record | None = None, masks: Collection[Path] = ()) -> list[Query]:
    """Each file once. In a folder, earlier outputs and the examples' ``masks`` do not count."""
    found: dict[tuple[Path, int | None], Query] = {}
    skipped = {mask.resolve() for mask in masks}
    mask_names = {mask.name for mask in [*masks, *skipped]}
    for given in inputs:
        place, page = locate(given.expanduser())
        if not place.exists():
            raise FssError(f"{given} does not exist. Check the path.")
        if not place.is_dir():
            path = place.parent.resolve() / place.name
            found.setdefault((path, page), Query(path, Path(place.name), page))
            continue
        root = place.resolve()
        paths = files_under(root, *IMAGE_SUFFIXES, *UNREAD_SUFFIXES)
        outputs = _outputs_among(paths, root, out)
        for path in paths:
            if path not in outputs and not (path.name in mask_names and path.resolve() in skipped):
                found.setdefault((path, None), Query(path, path.relative_to(root)))
    if not found:
        raise FssError(
            f"There is no image to label in {', '.join(map(str, inputs))}. Outputs of fss and the examples' masks "
            f"do not count. The suffixes are {' '.join(IMAGE_SUFFIXES)}."
        )
    return list(found.values())


def find_queries(inputs: Sequence[Path], out: Record, masks: Collection[Path] = ()) -> list[Query]:
    """``find_files``, with a query for each page of a stack. A file that ``out`` knows unchanged is not opened."""
    counted = defaultdict(list)
    for entry in out.images():
        if entry.counted:
            counted[entry.source, *entry.counted].append(entry.page)
    queries: dict[tuple[Path, int | None], Query] = {}
    for query in find_files(inputs, out, masks):
        if query.page is not None or query.path.suffix.lower() in SINGLE:
            queries.setdefault((query.path, query.page), query)
            continue
        stamp = tuple(source_stamp(query.path) or ())
        known = counted.get((path_from(out.folder, query.path), *stamp)) if counted else None
        for page in known or _pages(query.path):
            queries[query.path, page] = Query(query.path, query.relative, page, stamp)
    return list(queries.values())
