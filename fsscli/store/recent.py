"""The user's cache of encoded images and texts, and of the encoders' prepared weights, within a bound on their size.

An entry is one file, named by its content. Files appear whole and never change, so any number of commands may share
the cache without a lock. A missing, damaged or unwritable entry costs only time.
"""

import contextlib
import os
import shutil
import threading
import time
from pathlib import Path

import platformdirs
import torch
from torch import Tensor

from fsscli.devices import GB
from fsscli.errors import FssError
from fsscli.store.files import LEFTOVERS, load_arrays, save_arrays

SUFFIX = ".fss-features"  # no file of the user's has it, so none is removed if they name a folder of their own
WEIGHTS = "weights-"  # begins the keys of prepared weights
DEFAULT_GB = 20
SPARE_BYTES = 2 * GB  # of the disk, which the cache leaves free
RECOUNT_SHARE = 0.02  # of the bound: after writing this much, it looks at what other commands have added


def _bound() -> float:
    text = os.environ.get("FSS_CACHE_GB") or str(DEFAULT_GB)
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text) * GB
    raise FssError(f"FSS_CACHE_GB={text} is not a size. Give a number of gigabytes, or 0 for no cache.")


class RecentFeatures:
    """The entries used longest ago make room, but never one that this process has used.

    A folder larger than the cache therefore keeps its first images. Plain rotation would keep none for the next run.
    """

    def __init__(self, home: Path | None = None) -> None:
        home = Path(home or os.environ.get("FSS_CACHE_DIR") or platformdirs.user_cache_dir("fss"))
        self.folder, self._bound = home.expanduser() / "features", _bound()
        self._used: set[str] = set()
        self._room = 0.0  # what may be written before the next count
        self._full = self._bound == 0
        self._lock = threading.Lock()

    def get(self, key: str) -> dict[str, Tensor] | None:
        if self._bound == 0:
            return None
        path = self._path(key)
        try:
            arrays = load_arrays(path, "features")[0]
        except (OSError, FssError):
            return None
        self._used.add(path.name)
        with contextlib.suppress(OSError):
            os.utime(path, (time.time(),) * 2)
        return {name: torch.from_numpy(values) for name, values in arrays.items()}

    def put(self, key: str, tensors: dict[str, Tensor]) -> None:
        size, path = sum(values.nbytes for values in tensors.values()), self._path(key)
        with contextlib.suppress(OSError):
            with self._lock:
                if not self._full and size > self._room:
                    self._room = self._make_room(max(size, RECOUNT_SHARE * self._bound))
                    self._full = size > self._room
                if self._full:
                    return
                self._room -= size
                self._used.add(path.name)
            save_arrays(path, "features", {name: values.cpu().numpy() for name, values in tensors.items()}, {})

    def sizes(self) -> dict[str, int]:
        """Bytes of the encoders' prepared ``weights``, and of all other entries as ``features``."""
        sizes = {"features": 0, "weights": 0}
        for _, size, path in self._files():
            sizes["weights" if path.name.startswith(WEIGHTS) else "features"] += size
        return sizes

    def clear(self) -> int:
        """Remove every entry, and return the bytes freed. What a command is writing at the time is not kept."""
        files = self._files()
        for _, _, path in files:
            path.unlink(missing_ok=True)
        return sum(size for _, size, _ in files)

    def _files(self) -> list[tuple[float, int, Path]]:
        """Each with its last use and its size."""
        files = []
        for path in [*self.folder.glob(f"*{SUFFIX}"), *self.folder.glob(LEFTOVERS)]:
            with contextlib.suppress(FileNotFoundError):
                status = path.stat()
                files.append((status.st_mtime, status.st_size, path))
        return files

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}{SUFFIX}"

    def _make_room(self, wanted: float) -> float:
        """Remove old entries until ``wanted`` bytes fit, and return how many of them do."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)  # features tell much about an image
        files = self._files()
        room = min(self._bound - sum(size for _, size, _ in files), shutil.disk_usage(self.folder).free - SPARE_BYTES)
        for _, size, path in sorted(files):
            if room < wanted and path.name not in self._used:
                path.unlink(missing_ok=True)
                room += size
        return min(room, wanted)
