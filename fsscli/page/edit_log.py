"""The file that holds an image's edits until they are accepted."""

import json
import os
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fsscli.store.files import Damaged, check_stamp, digest_of, stamp, write_bytes

EDITS = ".fss/edits"

Json = dict[str, Any]


def edited_among(folder: Path, names: Sequence[str]) -> set[int]:
    """The places of the images that have a log."""
    logs = {path.stem for path in (folder / EDITS).glob("*.jsonl")}
    return {place for place, name in enumerate(names) if logs and digest_of(name) in logs}


def _line(record: Json) -> bytes:
    return json.dumps(record).encode() + b"\n"


class EditLog:
    """A header, and then one line for each record. A last line that was cut short does not count."""

    def __init__(self, folder: Path, name: str) -> None:
        self.path, self._name = folder / EDITS / f"{digest_of(name)}.jsonl", name
        self._lines = self._bytes = 0  # that are whole and on the disk

    def read(self) -> list[Json]:
        """Empty if there is no file."""
        try:
            *lines, _ = self.path.read_bytes().split(b"\n")
            header, *records = map(json.loads, lines)
            check_stamp(header, "edits", self.path)
        except FileNotFoundError:
            return []
        except (ValueError, AttributeError) as error:
            raise Damaged(f"{self.path} is damaged ({error}).") from error
        self._lines, self._bytes = len(records), sum(len(line) + 1 for line in lines)
        return records

    def save(self, records: list[Json]) -> None:
        """``records`` begins with those saved before. All are on the disk when this returns."""
        if self._bytes and self.path.is_file():
            content = b"".join(map(_line, records[self._lines :]))
            with self.path.open("rb+", buffering=0) as file:
                try:
                    file.seek(self._bytes)
                    while content:
                        content = content[file.write(content) :]
                    os.fsync(file.fileno())
                    self._bytes = file.tell()
                finally:
                    file.truncate(self._bytes)  # drops what a crash or a full disk left
        else:
            content = b"".join(map(_line, [stamp("edits") | {"name": self._name}, *records]))
            write_bytes(self.path, content)
            self._bytes = len(content)
        self._lines = len(records)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        self._lines = self._bytes = 0

    def set_aside(self) -> Path:
        kept = self.path.rename(self.path.with_suffix(f".{uuid.uuid4().hex[:8]}.old"))
        self._lines = self._bytes = 0
        return kept
