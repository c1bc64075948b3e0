"""The images to label, and the name of each one's outputs."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from fsscli.errors import FssError
from fsscli.formats.files import IMAGE_SUFFIXES, files_under
from fsscli.labelling.outputs import OutputFolder

# Listed, so that they are reported instead of passed over.
UNSUPPORTED = (".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw")


@dataclass(frozen=True)
class Query:
    path: Path  # absolute
    relative: Path  # from the folder that was named, or the file's bare name


def find_queries(inputs: Sequence[Path], out: OutputFolder | None = None, masks: Sequence[Path] = ()) -> list[Query]:
    """Each image once. In a folder, our own outputs and the examples' ``masks`` do not count."""
    found: dict[Path, Query] = {}
    skipped = {mask.resolve() for mask in masks}
    for given in inputs:
        given = given.expanduser()
        if not given.exists():
            raise FssError(f"{given} does not exist. Check the path.")
        if not given.is_dir():
            found.setdefault(
                given.parent.resolve() / given.name, Query(given.parent.resolve() / given.name, Path(given.name))
            )
        root = given.resolve()
        for path in files_under(root, *IMAGE_SUFFIXES, *UNSUPPORTED):
            ours = out and path.is_relative_to(out.folder) and out.knows(path.relative_to(out.folder).as_posix())
            if not ours and path not in skipped:
                found.setdefault(path, Query(path, path.relative_to(root)))
    if not found:
        raise FssError(
            f"There is no image in {', '.join(map(str, inputs))}. The suffixes are {' '.join(IMAGE_SUFFIXES)}."
        )
    return list(found.values())


def folded(name: str) -> str:
    """Names that some file systems take for the same one."""
    return unicodedata.normalize("NFC", name).casefold()


def _names(query: Query) -> Iterator[str]:
    """From the plainest name to ones that no other image can want."""
    yield query.relative.with_suffix("").as_posix()
    yield query.relative.as_posix()
    parents = query.path.parts[1 : -len(query.relative.parts)]
    for depth in range(1, min(len(parents), 3) + 1):
        yield Path(*parents[-depth:], query.relative.with_suffix("")).as_posix()


def assign_names(queries: Sequence[Query], digests: Sequence[str], out: OutputFolder) -> list[str]:
    """No two images share a name, now or with an earlier run. An image keeps its name, also once it has moved."""
    by_source = {os.path.normpath(out.folder / entry.source): entry.name for entry in out.entries.values()}
    moved: dict[tuple[str, str], list[str]] = {}
    for source, name in by_source.items():
        if not os.path.exists(source):
            moved.setdefault((out.entries[name].digest, Path(source).name), []).append(name)
    names: dict[Query, str] = {}
    for query, digest in zip(queries, digests, strict=True):
        earlier = moved.get((digest, query.path.name))
        if kept := by_source.get(str(query.path)) or (earlier and earlier.pop(0)):
            names[query] = kept
    taken = set(map(folded, out.entries))
    waiting = {query: _names(query) for query in queries if query not in names}
    while wishes := {query: wish for query, wanted in waiting.items() if (wish := next(wanted, None))}:
        demand = Counter(map(folded, wishes.values()))
        for query, name in wishes.items():
            if demand[folded(name)] == 1 and folded(name) not in taken:
                names[query] = name
                taken.add(folded(name))
                del waiting[query]
    for query in waiting:
        numbered = (f"{query.relative.with_suffix('').as_posix()}-{number}" for number in count(1))
        names[query] = next(name for name in numbered if folded(name) not in taken)
        taken.add(folded(names[query]))
    return [names[query] for query in queries]
