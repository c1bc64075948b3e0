"""Packed features in immutable HDF5 shards. One folder holds one encoder's entries."""

import contextlib
import io
import json
import math
import uuid
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import h5py
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsscli.store.codec import Packed
from fsscli.store.files import Damaged, check_stamp, checksum, stamp, write_bytes

UNREADABLE = (OSError, KeyError, ValueError, TypeError, RuntimeError)  # all that h5py raises for a broken file


class BadShard(Damaged):
    """A shard failed while it was read, and is gone. Preparing its views again rebuilds it."""


def _entry_checksum(key: str, entry: dict[str, NDArray[Any]]) -> int:
    return checksum({**entry, "key": np.frombuffer(key.encode(), np.uint8)})


class _Rows(NamedTuple):
    """Where a dataset lies in its file. h5py serves one thread at a time, so only this is asked of it."""

    offset: int
    shape: tuple[int, ...]  # of one row
    dtype: np.dtype[Any]

    def read(self, file: BinaryIO, row: int) -> NDArray[Any]:
        size = math.prod(self.shape) * self.dtype.itemsize
        file.seek(self.offset + row * size)
        return np.frombuffer(file.read(size), self.dtype).reshape(self.shape)


class FeatureCache:
    """Any thread may read and write. No file stays open, since Windows could not remove it."""

    def __init__(self, folder: Path, encoder: dict[str, Any]) -> None:
        self.folder, self.encoder = folder, encoder
        self.places: dict[str, tuple[str, int]] = {}  # key to shard and row
        self._scanned: set[str] = set()
        self._verified: set[str] = set()
        self._failed: set[str] = set()
        self._layouts: dict[str, tuple[dict[str, _Rows], NDArray[np.uint32]]] = {}

    def scan(self) -> list[Path]:
        """Learn of new shards. Return those that are damaged; their entries count as missing."""
        present = sorted(self.folder.glob("*.h5"))
        damaged = [path for path in present if path.name in self._failed]
        paths = [path for path in present if path.name not in self._failed]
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

    def write(self, keys: Sequence[str], batches: Sequence[Mapping[str, Tensor]]) -> None:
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
            datasets, sums = self._layout(shard)
            wanted = [part for name in names for part in (name, f"{name}.scale")]
            is_verified = key in self._verified
            with (self.folder / shard).open("rb") as file:
                entry = {name: datasets[name].read(file, row) for name in (wanted if is_verified else datasets)}
            if not is_verified and _entry_checksum(key, entry) != sums[row]:
                raise ValueError("a checksum is wrong")
            self._verified.add(key)
            return {name: entry[name] for name in wanted}
        except UNREADABLE as error:
            if getattr(error, "errno", None) and not isinstance(error, FileNotFoundError):  # not the file's fault
                raise
            self._failed.add(shard)
            with contextlib.suppress(PermissionError):  # on Windows, another thread may have it open just now
                (self.folder / shard).unlink(missing_ok=True)
            raise BadShard(f"The cache shard {self.folder / shard} was damaged ({error}), and is removed.") from error

    def _layout(self, shard: str) -> tuple[dict[str, _Rows], NDArray[np.uint32]]:
        """Its features, and its entries' checksums."""
        if shard not in self._layouts:
            with h5py.File(self.folder / shard, "r", locking=False) as file:
                datasets = {
                    name: _Rows(d.id.get_offset(), d.shape[1:], d.dtype) for name, d in file["features"].items()
                }
                self._layouts[shard] = datasets, file["crc32"][:]
        return self._layouts[shard]
