"""Atomic writes, digests, locks, and tensor files that carry their format and a checksum."""

import hashlib
import json
import os
import shutil
import uuid
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from fsscli.errors import FssError
from fsscli.progress import Reporter

VERSIONS = {
    "index": 1,
    "bank": 1,
    "cache": 1,
    "run": 1,
    "checkpoint": 1,
    "result": 1,
    "predictions": 2,
    "features": 1,
    "taught": 1,
    "edits": 1,
}
LOCK = ".lock"
PARTIAL = ".partial"
LEFTOVERS = f".*.{'[0-9a-f]' * 8}{PARTIAL}"  # our own temporary names, and nobody else's


class Damaged(FssError):
    """A stored file fails its checks. What can be rebuilt is rebuilt."""


def stamp(kind: str) -> dict[str, Any]:
    return {"format": f"fss-{kind}", "version": VERSIONS[kind]}


def check_stamp(header: Mapping[str, Any], kind: str, path: Path) -> None:
    if header.get("format") != f"fss-{kind}" or not isinstance(header.get("version"), int):
        raise Damaged(f"{path} is not an fss {kind} file.")
    if header["version"] > VERSIONS[kind]:
        raise FssError(
            f"{path} has {kind} format {header['version']}, and this fss reads up to {VERSIONS[kind]}. Upgrade fss."
        )


def digest_of(value: Any) -> str:
    """A short name for any JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def checksum(arrays: Mapping[str, NDArray[Any]]) -> int:
    total = 0
    for name in sorted(arrays):
        total = zlib.crc32(np.ascontiguousarray(arrays[name]).data, total)
    return total


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes ``path`` only once it is whole and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name[:40]}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        temporary.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with atomic(path) as temporary:
        temporary.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="replace"))


@contextmanager
def locked(folder: Path, reporter: Reporter) -> Iterator[None]:
    """Be the only writer of ``folder``, and clear what a killed one left half written."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / LOCK)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        reporter.note(f"Waiting for another process that is writing {folder}")
        lock.acquire()
    try:
        for leftover in folder.glob(LEFTOVERS):
            leftover.unlink()
        yield
    finally:
        lock.release()


def remove_folder(folder: Path, reporter: Reporter) -> None:
    """Once nobody writes it. The lock goes last, because Windows cannot remove a file that is open."""
    with locked(folder, reporter):
        for path in folder.iterdir():
            if path.name != LOCK:
                path.unlink()
    with suppress(OSError):  # another command has begun to fill it again
        (folder / LOCK).unlink(missing_ok=True)
        folder.rmdir()


def _file_checksum(arrays: Mapping[str, NDArray[Any]], header: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(header).encode(), checksum(arrays))


def save_arrays(path: Path, kind: str, arrays: Mapping[str, NDArray[Any]], header: Mapping[str, Any]) -> None:
    """Write a safetensors file. The header is any JSON."""
    header = {**stamp(kind), **header}
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    # One metadata key: safetensors writes several in a random order, and equal content should give equal files.
    write_bytes(path, save(contiguous, {"fss": json.dumps(header | {"crc32": _file_checksum(contiguous, header)})}))


def load_arrays(path: Path, kind: str) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})["fss"])
            check_stamp(header, kind, path)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if header.pop("crc32") != _file_checksum(arrays, header):
            raise ValueError("its checksum is wrong")
    except (SafetensorError, KeyError, ValueError) as error:
        raise Damaged(f"{path} is damaged ({error}).") from error
    return arrays, header


def free_bytes(folder: Path) -> int:
    """On the disk that ``folder`` is on, or will be."""
    folder = folder.absolute()
    return shutil.disk_usage(next(place for place in (folder, *folder.parents) if place.exists())).free
