"""The log in an output folder, through which several processes share its record."""

import json
import os
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from fsscli.formats.files import file_digest
from fsscli.labelling.upgrade import from_version_1
from fsscli.store.files import Damaged, check_stamp, stamp, write_bytes

JOURNAL = ".fss-predict.jsonl"
SPARE_LINES = 2000  # beyond four for each row, before the log is written anew
POLL_SECONDS = 0.005

Changes = Mapping[str, Mapping[str, Any]]  # by table and key, a new row; None deletes one


def _line(record: Mapping[str, Any]) -> bytes:
    return json.dumps(record, default=vars).encode() + b"\n"


class Journal:
    """Tables of rows, changed by appending a line under a short lock. Reading needs no lock and writes nothing.

    A change that comes with a file is announced before the file is in place, and confirmed after. If a crash comes
    between the two, the file's content tells whether the change happened.
    """

    def __init__(self, folder: Path, row_types: Mapping[str, Callable[..., Any]]) -> None:
        self.folder, self.path, self._row_types = folder, folder / JOURNAL, row_types
        self.tables: dict[str, dict[str, Any]] = defaultdict(dict)
        self._threads, self._processes = threading.RLock(), filelock.FileLock(folder / ".lock")
        self._header, self._offset, self._lines, self._is_current = b"", 0, 0, False
        self._announced: dict[str, Any] | None = None
        self.catch_up()

    def catch_up(self) -> None:
        """Read what others have appended. A last line that is cut short does not count."""
        with self._threads:
            try:
                with self.path.open("rb") as file:
                    header = file.readline()
                    is_new = header != self._header or not self._is_current
                    file.seek(len(header) if is_new else self._offset)
                    *lines, rest = file.read().split(b"\n")
                    end = file.tell() - len(rest)
                records = [json.loads(line) for line in lines]
                if is_new:
                    self._load(header, records)
                else:
                    self._replay(records, self.tables)
                self._offset = end
            except (FileNotFoundError, NotADirectoryError):
                self._is_current = False
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                raise Damaged(f"{self.path} is damaged ({error}). Restore it, or use another folder.") from error

    def _load(self, header: bytes, records: list[Any]) -> None:
        facts = json.loads(header)
        check_stamp(facts, "predictions", self.path)
        tables: dict[str, dict[str, Any]] = defaultdict(dict)
        self._lines, self._announced = 0, None
        self._replay([{"set": from_version_1(records, self.folder)}] if facts["version"] == 1 else records, tables)
        self.tables, self._header, self._is_current = tables, header, facts["version"] > 1

    def _replay(self, records: list[Any], tables: dict[str, dict[str, Any]]) -> None:
        for record in records:
            announced, self._announced = self._announced, None
            if "file" in record:
                self._announced = record
            elif "set" in record:
                self._apply(record["set"], tables)
            elif record["done"] and announced:
                self._apply(announced["set"], tables)
        self._lines += len(records)

    def _apply(self, changes: Changes, tables: dict[str, dict[str, Any]]) -> None:
        for table, rows in changes.items():
            row_type = self._row_types.get(table)
            for key, row in rows.items():
                if row is None:
                    tables[table].pop(key, None)
                else:
                    tables[table][key] = row_type(**row) if row_type else row

    @property
    def announced_file(self) -> str | None:
        return self._announced["file"] if self._announced else None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer, with all that others wrote at hand. It may be nested."""
        with self._threads:
            if self._processes.is_locked:
                yield
                return
            self.folder.mkdir(parents=True, exist_ok=True)
            with self._processes.acquire(poll_interval=POLL_SECONDS):
                self.catch_up()
                self._recover()
                yield

    def _recover(self) -> None:
        """Settle a change that a crash left unconfirmed."""
        if self._announced:
            path = self.folder / self._announced["file"]
            self._append({"done": path.is_file() and file_digest(path) == self._announced["digest"]}, sync=False)

    def commit(self, changes: Changes) -> None:
        if any(changes.values()):
            with self.locked():
                self._start_anew_if_due()
                self._append({"set": changes})

    @contextmanager
    def placing(self, file: str, digest: str, changes: Changes) -> Iterator[None]:
        """Commit ``changes`` if the block puts ``file`` in place."""
        with self.locked():
            self._start_anew_if_due()
            self._append({"file": file, "digest": digest, "set": changes})
            yield
            self._append({"done": True}, sync=False)

    def _start_anew_if_due(self) -> None:
        if not self._is_current or self._lines > 4 * sum(map(len, self.tables.values())) + SPARE_LINES:
            header = stamp("predictions") | {"edition": uuid.uuid4().hex}  # tells other readers to start over
            write_bytes(self.path, _line(header) + _line({"set": self.tables}))
            self.catch_up()

    def _append(self, record: Mapping[str, Any], sync: bool = True) -> None:
        line = _line(record)
        with self.path.open("rb+") as file:
            file.truncate(self._offset)  # drops a line that a crash or a full disk cut short
            file.seek(self._offset)
            file.write(line)
            file.flush()
            if sync:
                os.fsync(file.fileno())
        self._offset += len(line)
        self._replay([json.loads(line)], self.tables)
