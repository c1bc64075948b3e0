"""A folder of predictions, with a journal of what was written there and from what."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from fsscli.errors import FssError
from fsscli.formats.files import file_digest
from fsscli.store.files import Damaged, atomic, check_stamp, stamp, write_text

JOURNAL = ".fss-predict.jsonl"


@dataclass
class Entry:
    """The prediction of one image. Its files start with ``name``."""

    name: str
    source: str  # from the folder, so that the two can move together
    digest: str  # of the image file
    key: str = ""  # of all that the mask was made from; empty until it is predicted
    confidence: float = 0.0
    classes: list[str] = field(default_factory=list)  # those found


class OutputFolder:
    """Only a file whose content the journal knows is ever replaced. Open it under the folder's lock."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.journal = folder.resolve(), folder / JOURNAL
        self.entries: dict[str, Entry] = {}
        self._written: dict[str, dict[str, str]] = defaultdict(dict)  # path, then digest, to key
        self._started = False
        try:
            # A last line cut short by a crash is dropped: its file was not yet in place.
            header, *records = map(json.loads, self.journal.read_bytes().split(b"\n")[:-1])
            check_stamp(header, "predictions", self.journal)
            for record in records:
                self._apply(record)
        except FileNotFoundError:
            pass
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise Damaged(f"{self.journal} is damaged ({error}). Choose another --out.") from error

    def _apply(self, record: dict[str, Any]) -> None:
        if "file" in record:
            self._written[record["file"]][record["digest"]] = record["key"]
        else:
            self.entries[record["name"]] = Entry(**record)

    def _record(self, record: dict[str, Any]) -> None:
        if not self._started:
            lines = self.journal.read_text("ascii").split("\n")[:-1] if self.journal.is_file() else []
            write_text(self.journal, "".join(f"{line}\n" for line in lines or [json.dumps(stamp("predictions"))]))
            self._started = True
        with self.journal.open("a", encoding="ascii") as journal:
            print(json.dumps(record), file=journal, flush=True)
            os.fsync(journal.fileno())
        self._apply(record)

    def add(self, entry: Entry) -> None:
        if self.entries.get(entry.name) != entry:
            self._record(asdict(entry))

    def knows(self, name: str) -> bool:
        return name in self._written

    def state(self, name: str, key: str | None = None) -> str:
        """``missing``, ``current``, ``stale``, or ``foreign`` for a file that someone else wrote or changed."""
        path = self.folder / name
        if not os.path.lexists(path):
            return "missing"
        made_from = self._written[name].get(file_digest(path)) if self.knows(name) and path.is_file() else None
        return "foreign" if made_from is None else "current" if made_from == key else "stale"

    def write(self, name: str, key: str, parts: Iterable[bytes]) -> None:
        """The journal hears of a file before it is in place, so that no crash makes it look foreign."""
        path, digest = self.folder / name, hashlib.sha256()
        if not path.parent.resolve().is_relative_to(self.folder):
            raise FssError(f"{path.parent} leads out of {self.folder}. Choose another --out.")
        with atomic(path) as temporary, temporary.open("wb") as file:
            for part in parts:
                digest.update(part)
                file.write(part)
            self._record({"file": name, "digest": digest.hexdigest()[:32], "key": key})
            if self.state(name) == "foreign":
                raise FssError(f"{path} was changed while fss predict ran, and is kept. Run the same command again.")
