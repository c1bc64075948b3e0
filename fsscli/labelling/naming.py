"""The name of each image's outputs."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path

from fsscli.formats.files import file_digest
from fsscli.labelling.entries import Entry


@dataclass(frozen=True)
class Query:
    path: Path  # absolute
    relative: Path  # from the folder that was named, or the file's bare name
    page: int | None = None  # of a stack, from 0
    counted: tuple[int, ...] = ()  # the file's stamp when its pages were counted


def folded(name: str) -> str:
    """Names that some file systems take for the same one."""
    return unicodedata.normalize("NFC", name).casefold()


def _names(query: Query) -> Iterator[str]:
    """From the plainest name to ones that no other image can want."""
    page = "" if query.page is None else f"-page{query.page + 1:04}"
    plain = query.relative.with_suffix("").as_posix() + page
    yield plain
    yield query.relative.as_posix() + page
    parents = query.path.parts[1 : -len(query.relative.parts)]
    for depth in range(1, min(len(parents), 3) + 1):
        yield "/".join([*parents[-depth:], plain])


def _earlier_names(queries: Sequence[Query], entries: Sequence[Entry], folder: Path) -> dict[Query, str]:
    """An image is known by its path or, if it has moved, by its file name and content."""
    by_source = {(os.path.normpath(os.path.join(folder, entry.source)), entry.page): entry for entry in entries}
    names = {query: entry.name for query in queries if (entry := by_source.pop((str(query.path), query.page), None))}
    gone = defaultdict(list)
    for (source, page), entry in by_source.items():
        if not os.path.exists(source):
            gone[os.path.basename(source), page].append(entry)
    digest = cache(file_digest)
    for query in queries:
        earlier = gone.get((query.path.name, query.page), []) if query not in names and query.path.is_file() else []
        same = [entry for entry in earlier if entry.digest and entry.digest == digest(query.path)]
        unread = [entry for entry in earlier if not entry.digest and entry.name in _names(query)]
        for entry in (same or unread)[:1]:
            names[query] = entry.name
            earlier.remove(entry)
    return names


def assign_names(queries: Sequence[Query], entries: Sequence[Entry], folder: Path) -> list[str]:
    """No two images share a name, now or with an earlier run. An image keeps its name, also once it has moved."""
    names = _earlier_names(queries, entries, folder)
    taken = {folded(entry.name) for entry in entries}
    waiting = {query: _names(query) for query in queries if query not in names}
    while wishes := {query: wish for query, wanted in waiting.items() if (wish := next(wanted, None))}:
        demand = Counter(map(folded, wishes.values()))
        for query, name in wishes.items():
            if demand[folded(name)] == 1 and folded(name) not in taken:
                names[query] = name
                taken.add(folded(name))
                del waiting[query]
    for query in waiting:
        numbered = (f"{next(_names(query))}-{number}" for number in count(1))
        names[query] = next(name for name in numbered if folded(name) not in taken)
        taken.add(folded(names[query]))
    return [names[query] for query in queries]
