"""Packed features in immutable HDF5 shards. One folder holds one encoder's entries."""

import io
import json
import os
import uuid
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from numpy.typing import NDArray

from fsscli.store.codec import Packed
from fsscli.store.files import Damaged, check_stamp, checksum, stamp, write_bytes

OPEN_SHARDS = 128
UNREADABLE = (OSError, KeyError, ValueError, TypeError, RuntimeError)  # all that h5py raises for a broken file


class BadShard(Damaged):
    """A shard failed while it was read, and is gone. Preparing its views again rebuilds it."""


def _entry_checksum(key: str, entry: dict[str, NDArray[Any]]) -> int:
    return checksum({**entry, "key": np.frombuffer(key.encode(), np.uint8)})


class FeatureCache:
    """Safe to share with forked or spawned workers: each process opens its own files, read-only."""

    def __init__(self, folder: Path, encoder: dict[str, Any]) -> None:
        self.folder, self.encoder = folder, encoder
        self.places: dict[str, tuple[str, int]] = {}  # key to shard and row
        self._scanned: set[str] = set()
        self._verified: set[str] = set()
        self._open: dict[str, h5py.Group] = {}
        self._datasets: dict[str, dict[str, h5py.Dataset]] = {}
        self._owner = os.getpid()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_open": {}, "_datasets": {}}

    def scan(self) -> list[Path]:
        """Learn of new shards. Return those that cannot be opened; their entries count as missing."""
        damaged, paths = [], sorted(self.folder.glob("*.h5"))
        if gone := self._scanned - {path.name for path in paths}:
            self._scanned -= gone
            self._verified -= {key for key, (shard, _) in self.places.items() if shard in gone}
            self.places = {key: place for key, place in self.places.items() if place[0] not in gone}
        for path in paths:
            if path.name in self._scanned:
                continue
            try:
                with h5py.File(path, "r", locking=False) as file:
                    header = json.loads(file.attrs["fss"])
                    check_stamp(header, "cache", path)
                    self.encoder = self.encoder or header["encoder"]
                    keys = [key.decode() for key in file["keys"][:]]
            except (PermissionError, BlockingIOError):
                raise
            except (*UNREADABLE, Damaged):
                damaged.append(path)
                continue
            self._scanned.add(path.name)
            self.places |= {key: (path.name, row) for row, key in enumerate(keys)}
        return damaged

    def verify(self) -> Iterator[BadShard]:
        """Read every entry, and remove each shard that fails."""
        self.scan()
        for _, places in groupby(self.places.items(), lambda item: item[1][0]):
            try:
                for key, _ in places:
                    self._entry(key, ())
            except BadShard as error:
                yield error

    def size(self) -> int:
        return sum(path.stat().st_size for path in self.folder.glob("*.h5"))

    def write(self, keys: Sequence[str], batches: Sequence[Packed]) -> None:
        """Add one shard, whose rows are those of ``batches`` in order."""
        arrays = {name: torch.cat([batch[name] for batch in batches]).numpy() for name in batches[0]}
        sums = [
            _entry_checksum(key, {name: rows[row] for name, rows in arrays.items()}) for row, key in enumerate(keys)
        ]
        path = self.folder / f"{uuid.uuid4().hex}.h5"
        content = io.BytesIO()  # HDF5 does not survive a full disk, so it never meets one
        with h5py.File(content, "w") as file:
            file.attrs["fss"] = np.bytes_(json.dumps({**stamp("cache"), "encoder": self.encoder}))
            file["keys"] = np.array(keys, dtype="S")
            file["crc32"] = np.array(sums, np.uint32)
            for name, rows in arrays.items():
                file[f"features/{name}"] = rows
        write_bytes(path, content.getbuffer())
        self._scanned.add(path.name)
        self.places |= {key: (path.name, row) for row, key in enumerate(keys)}

    def read(self, keys: Sequence[str], names: Sequence[str]) -> Packed:
        """The named features of these entries, stacked. An entry's checksum is tested on its first use."""
        entries = [self._entry(key, names) for key in keys]
        return {name: torch.from_numpy(np.stack([entry[name] for entry in entries])) for name in entries[0]}

    def _entry(self, key: str, names: Sequence[str]) -> dict[str, NDArray[Any]]:
        shard, row = self.places[key]
        try:
            datasets = self._shard(shard)
            wanted = [part for name in names for part in (name, f"{name}.scale")]
            entry = {name: datasets[name][row] for name in (wanted if key in self._verified else datasets)}
            if key not in self._verified and _entry_checksum(key, entry) != self._open[shard]["crc32"][row]:
                raise ValueError("a checksum is wrong")
            self._verified.add(key)
            return {name: entry[name] for name in wanted}
        except UNREADABLE as error:
            if getattr(error, "errno", None) and not isinstance(error, FileNotFoundError):  # not the file's fault
                raise
            (self.folder / shard).unlink(missing_ok=True)
            raise BadShard(f"The cache shard {self.folder / shard} was damaged ({error}), and is removed.") from error

    def _shard(self, shard: str) -> dict[str, h5py.Dataset]:
        if self._owner != os.getpid():
            self._open, self._datasets, self._owner = {}, {}, os.getpid()
        if shard not in self._datasets:
            if len(self._datasets) >= OPEN_SHARDS:
                oldest = next(iter(self._datasets))
                del self._datasets[oldest], self._open[oldest]
            self._open[shard] = h5py.File(self.folder / shard, "r", locking=False)
            self._datasets[shard] = dict(self._open[shard]["features"])
        return self._datasets[shard]
