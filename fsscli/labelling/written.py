"""The files that fss has put in an output folder. No other file is ever replaced or removed."""

import contextlib
import hashlib
import os
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from fsscli.errors import FssError
from fsscli.formats.files import file_digest
from fsscli.labelling.journal import Changes, Journal
from fsscli.store.files import LEFTOVERS, atomic

REPLACED = ".fss/replaced"  # a copy of each correction that gave way to something else

State = Literal["missing", "current", "stale", "foreign"]


class Conflict(FssError):
    """Two things that the user made disagree, and only the user can choose."""


@dataclass(frozen=True)
class Written:
    digest: str
    key: str  # of all that the file was made from
    stamp: list[int] = field(default_factory=list)  # size and time, which spare reading it
    precious: bool = False  # it holds a user's work


def _stamp(path: str | Path) -> list[int] | None:
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return [status.st_size, status.st_mtime_ns]


def content_digest(content: bytes) -> str:
    """As ``file_digest`` gives for a file."""
    return hashlib.sha256(content).hexdigest()[:32]


def _with_file(changes: Changes | None, name: str, record: Written | None) -> Changes:
    changes = changes or {}
    return {**changes, "files": {**changes.get("files", {}), name: record}}


class WrittenFiles:
    """Files are named by their path in the folder, with forward slashes."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self.folder = journal, journal.folder

    @property
    def records(self) -> dict[str, Written]:
        return self._journal.tables["files"]

    def knows(self, name: str) -> bool:
        return name in self.records or name == self._journal.announced_file

    def state(self, name: str, key: str | None = None) -> State:
        """``foreign`` is a file that someone else wrote or changed; ``stale`` is ours, but not made from ``key``."""
        record, stamp = self.records.get(name), _stamp(os.path.join(self.folder, name))
        if stamp is None:
            return "missing"
        if record is None or (stamp != record.stamp and not self._holds(name, record)):
            return "foreign"
        return "current" if record.key == key else "stale"

    def _holds(self, name: str, record: Written) -> bool:
        path = self.folder / name
        return path.is_file() and file_digest(path) == record.digest

    def as_it_is(self, name: str, key: str, precious: bool) -> Written:
        """The record that makes a user's version of a file ours."""
        path = self.folder / name
        stamp = _stamp(path) or []
        return Written(file_digest(path), key, stamp, precious)

    def write(
        self, name: str, key: str, content: bytes, changes: Changes | None = None, precious: bool = False
    ) -> None:
        """Put the file in place and commit ``changes``: after a crash, either both have happened or neither."""
        path, digest = self.folder / name, content_digest(content)
        if not path.parent.resolve().is_relative_to(self.folder):
            raise FssError(f"{path.parent} leads out of {self.folder}. Choose another --out.")
        # atomic renames the file as it ends, and the journal confirms after that.
        with self._journal.locked(), contextlib.ExitStack() as confirming, atomic(path) as temporary:
            temporary.write_bytes(content)
            self._make_way(name)
            record = Written(digest, key, _stamp(temporary) or [], precious)
            confirming.enter_context(self._journal.placing(name, digest, _with_file(changes, name, record)))
        if precious and os.name == "posix":  # so that the new name outlasts a power cut too
            handle = os.open(path.parent, os.O_RDONLY)
            with contextlib.suppress(OSError):  # some network drives refuse
                os.fsync(handle)
            os.close(handle)

    def remove(self, name: str, changes: Changes | None = None) -> None:
        with self._journal.locked():
            if self.state(name) != "missing":  # an editor may be about to put its version there
                self._make_way(name)
                (self.folder / name).unlink(missing_ok=True)
            self._journal.commit(_with_file(changes, name, None))

    def _make_way(self, name: str) -> None:
        state = self.state(name)
        if state == "foreign":
            raise Conflict(f"{self.folder / name} was changed while fss ran, and is kept. Try again.")
        if state != "missing" and self.records[name].precious:
            with atomic(self.folder / REPLACED / self.records[name].digest[:8] / name) as copy:
                shutil.copyfile(self.folder / name, copy)

    def note_new_times(self) -> None:
        """Of files that were only copied or touched, so that they are not read again."""
        copied = {}
        for name, record in self.records.copy().items():
            stamp = _stamp(os.path.join(self.folder, name))
            if stamp and stamp != record.stamp and self._holds(name, record):
                copied[name] = record, replace(record, stamp=stamp)
        with self._journal.locked():
            unchanged = {name: new for name, (old, new) in copied.items() if self.records.get(name) == old}
            self._journal.commit({"files": unchanged})

    def clear_leftovers(self) -> None:
        """What a killed writer left half written beside our files. Other folders may have writers of their own."""
        folders = {os.path.dirname(name) for name in self.records.copy()}
        leftovers = [path for folder in folders for path in (self.folder / folder).glob(LEFTOVERS)]
        with self._journal.locked():  # so that one which is being written is finished first
            for leftover in leftovers:
                leftover.unlink(missing_ok=True)
