"""Finding and reading the files of a labelled set, as people keep them."""

import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any

from fsscli.errors import FssError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jp2", ".j2k", ".png", ".apng", ".webp", ".avif", ".gif", ".bmp"),
    *(".tif", ".tiff", ".btf", ".tga", ".ppm", ".pgm", ".pbm", ".pnm"),
)
# Files that look like images and are not read. They are listed as skipped, never passed over.
UNREAD_SUFFIXES = (
    *(".heic", ".heif", ".hif", ".jxl", ".jxr", ".exr", ".hdr", ".psd", ".xcf", ".svg", ".ico", ".pcx", ".dds", ".qoi"),
    *(".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".orf", ".raf", ".rw2", ".pef", ".srw", ".raw"),
    *(".dcm", ".dicom", ".nii", ".nii.gz", ".nrrd", ".mha", ".mhd", ".mrc", ".fits", ".fit", ".pfm"),
    *(".czi", ".nd2", ".lif", ".lsm", ".oib", ".oir", ".ims", ".vsi", ".dm3", ".dm4", ".svs", ".ndpi", ".mrxs", ".scn"),
    *(".ecw", ".sid", ".img", ".mp4", ".mov", ".avi", ".mkv", ".webm"),
)
MAX_JSON_BYTES = 4_000_000_000
MALFORMED = (KeyError, TypeError, ValueError, IndexError, OverflowError, AttributeError, RecursionError)
SPLITS = {"train": "train", "training": "train"} | dict.fromkeys(
    ("val", "valid", "validation", "test", "testing"), "val"
)


def _chosen(folder: Path, names: list[str], suffixes: tuple[str, ...]) -> list[Path]:
    return [folder / name for name in sorted(names) if name.lower().endswith(suffixes) and not name.startswith(".")]


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    """A folder's files with these suffixes, in any letter case and without hidden ones. None if it is missing."""
    return _chosen(folder, os.listdir(folder) if folder.is_dir() else [], suffixes)


def files_under(folder: Path, *suffixes: str) -> list[Path]:
    """``files_in`` for a folder and all that are not hidden below it. Linked folders are entered once."""

    def refuse(error: OSError) -> None:
        raise error

    found, seen = [], set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True) if folder.is_dir() else ():
        if os.path.realpath(parent) in seen:
            folders.clear()
            continue
        seen.add(os.path.realpath(parent))
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__MACOSX")
        found += _chosen(Path(parent), names, suffixes)
    return found


def path_from(folder: Path, path: Path | str) -> str:
    """The way from ``folder`` to ``path``, or the whole path if it is on another of Windows' drives."""
    try:
        return os.path.relpath(path, folder)
    except ValueError:
        return os.path.abspath(path)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def is_split(name: str) -> bool:
    """Whether a name is that of a split and no more, such as valid, train2017 or test_set."""
    return re.sub(r"[-_ ]?([0-9]+|set|data)$", "", name.lower()) in SPLITS


def split_named(*words: str) -> str:
    """train or val if a folder or file name says so, as in train2017 or instances_val; else nothing."""
    parts = [re.sub("(set|data)$", "", part) for word in words for part in re.findall("[a-z]+", word.lower())]
    return next((SPLITS[part] for part in parts if part in SPLITS), "")


def read_lines(path: Path) -> list[str]:
    """Without their margins. Blank ones are kept, so that places stay line numbers."""
    try:
        return [line.strip() for line in path.read_text("utf-8-sig").splitlines()]
    except UnicodeDecodeError as error:
        raise FssError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


@contextmanager
def read_json(path: Path, what: str, hook: Callable[[dict[str, Any]], Any] | None = None) -> Iterator[Any]:
    """Yield the content. Whatever shows that it has the wrong structure becomes an error that names the file."""
    if path.stat().st_size > MAX_JSON_BYTES:
        raise FssError(f"{path} is over {MAX_JSON_BYTES // 10**9} GB, the limit for an annotation file.")
    try:
        yield json.loads(path.read_bytes(), object_hook=hook)
    except UnicodeDecodeError as error:
        raise FssError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except MALFORMED as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise FssError(f"{path} is not {what} ({fault}). Correct it, or export it again.") from error


class ImageFinder:
    """Resolves the image paths in annotation files, which were often written on another machine."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        names = defaultdict(list)
        for path in files_under(self.root, *IMAGE_SUFFIXES):
            names[path.name.casefold()].append(path)
        return names

    def find(self, written: str, folders: list[Path]) -> Path | None:
        """The path as written under one of ``folders``, or else the only image of that name."""
        relative = PureWindowsPath(written)  # it takes both kinds of slash
        for folder in folders:
            if relative.suffix.lower() in IMAGE_SUFFIXES and (folder / relative.as_posix()).is_file():
                return Path(os.path.normpath(folder / relative.as_posix()))
        parts = [part.casefold() for part in relative.parts if part != ".."]
        named = self._by_name.get(relative.name.casefold(), [])
        # day2/a.jpg is missing if there is only day1/a.jpg; C:\photos\a.jpg may have been moved anywhere.
        if not relative.anchor and len(parts) > 1:
            tails = [path for path in named if [part.casefold() for part in path.parts[-len(parts) :]] == parts]
            named = tails or [path for path in named if path.parent in folders]
        return named[0] if len(named) == 1 else None
