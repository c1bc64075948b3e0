"""TIFF files by their own axes: channels belong to one picture, and each depth, time or position is a page."""

import itertools
import logging
import math
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from fsscli.formats.rasters import Raster

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MAX_PAGES = 100_000
MAX_DESCRIPTION = 65_536  # bytes that are searched for signs of a stack
MAX_TRAILING_BANDS = 16  # a last axis this short, in an array saved without axes, holds bands
WITHIN_PICTURE = "YXCS"  # every other axis runs over pages
SLIDE_EXTRAS = ("Thumbnail", "Label", "Macro")
# By EXIF orientation: whether rows and columns swap, then the steps along the rows and the columns.
TURNS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}
UPRIGHT = (False, 1, 1)
DESCRIPTION = 270  # the tag
STACK_TAGS = {330, 32997, 33628, 33629}  # SubIFDs, ImageDepth, and MetaMorph's
STACK_WORDS = re.compile(rb"(images|slices|frames)=(?!1\b)|shape")  # of ImageJ's and tifffile's descriptions
FLAT_SHAPE = re.compile(rb'\{"shape": \[\d+, \d+(, [34])?\]\}[\0 ]*')

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # or its remarks on odd tags reach the terminal


@dataclass(frozen=True)
class Plane:
    """Where one picture lies in a TIFF file: its directories, stacked as ``stacked``, and cut by ``part``."""

    directories: tuple[int, ...]
    stacked: tuple[int, ...]
    part: tuple[int | slice, ...]
    axes: str  # of that part: rows Y, columns X, and perhaps channels C and samples S
    shape: tuple[int, int]  # upright
    size: int  # in bytes, once decoded
    raw: bool  # grey, RGB or bands; otherwise a palette or another colour space, which Pillow converts
    start: int | None  # of the data, in a file that describes only its first directory


def is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in SIGNATURES


def is_plainly_single(path: Path) -> bool:
    """Whether it is a TIFF with one directory and no sign of a stack. ``planes_in`` tells for sure, but slowly."""
    with path.open("rb") as file:
        order = {b"II*\0": "<", b"MM\0*": ">"}.get(file.read(4))
        if order is None:
            return False
        try:
            file.seek(*struct.unpack(f"{order}I", file.read(4)))
            (count,) = struct.unpack(f"{order}H", file.read(2))
            tags = list(struct.iter_unpack(f"{order}HHII", file.read(12 * count)))  # code, type, length and offset
        except struct.error:
            return False
        if file.read(4) != bytes(4) or any(code in STACK_TAGS for code, *_ in tags):
            return False
        for code, _, length, offset in tags:
            if code == DESCRIPTION:
                file.seek(offset)
                text = file.read(min(length, MAX_DESCRIPTION))
                if STACK_WORDS.search(text) and not FLAT_SHAPE.fullmatch(text):
                    return False
    return True


def _open(path: Path) -> tifffile.TiffFile:
    return tifffile.TiffFile(path, _multifile=False)  # each file of a set that spans several is read by itself


def upright(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    swapped, down, across = TURNS.get(orientation, UPRIGHT)
    return (values.swapaxes(0, 1) if swapped else values)[::down, ::across]


def _is_raw(page: Any) -> bool:
    if page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB):
        return True
    return bool(page.photometric == PHOTOMETRIC.PALETTE and page.bitspersample > 8)


def _layout(series: Any, directories: int) -> tuple[str, tuple[int, ...], int]:
    """The axes, their lengths, and how many of them run over directories instead of within one."""
    axes, lengths = series.axes, series.shape
    if axes.endswith("QYX") and lengths[-1] <= MAX_TRAILING_BANDS < min(lengths[-3:-1]):
        axes = f"{axes[:-3]}YXS"
    outer = next((count for count in range(len(axes)) if math.prod(lengths[:count]) == directories), None)
    if outer is None or any(axes.count(axis) != 1 for axis in "YX"):
        return f"I{series.keyframe.axes}", (directories, *series.keyframe.shape), 1
    return axes, lengths, outer


def _planes_of(series: Any) -> Iterator[Plane]:
    first = series.keyframe
    if first.dtype is None or first.dtype.kind == "c":
        raise ValueError("it holds complex numbers or an unknown sample type")
    start = series.dataoffset if series.is_truncated else None
    count = len(series) if start is None else series.size // first.size
    axes, lengths, outer = _layout(series, count)
    choices: list[Any] = [
        [slice(None)] if axis in WITHIN_PICTURE else range(n) for axis, n in zip(axes, lengths, strict=True)
    ]
    if max(count, math.prod(map(len, choices))) > MAX_PAGES:
        raise ValueError(f"it has over {MAX_PAGES:,} pages")
    # A directory is missing if it lies in another file of the same set.
    numbers = range(count) if start is not None else [-1 if page is None else page.index for page in series]
    grid = np.reshape(numbers, lengths[:outer])
    shape = lengths[axes.index("Y")], lengths[axes.index("X")]
    swapped = TURNS.get(first.tags.valueof("Orientation"), UPRIGHT)[0]
    for index in itertools.product(*choices):
        own = np.asarray(grid[index[:outer]])
        if present := tuple(own[own >= 0].tolist()):
            leading = (-1, *own.shape[1:]) if own.ndim else ()
            yield Plane(
                directories=present,
                stacked=(*leading, *lengths[outer:]),
                part=(*(slice(None) for _ in leading), *index[outer:]),
                axes="".join(axis for axis in axes if axis in WITHIN_PICTURE),
                shape=shape[::-1] if swapped else shape,
                size=len(present) * first.nbytes,
                raw=_is_raw(first) or len(present) > 1,
                start=start,
            )


@lru_cache(maxsize=16)
def _planes(path: Path, state: tuple[int, ...]) -> list[Plane]:
    with _open(path) as file:
        pictures = [
            series
            for series in file.series
            if not (series.keyframe.is_reduced or series.keyframe.is_mask or series.name in SLIDE_EXTRAS)
        ]
        planes = [plane for series in pictures or file.series[:1] for plane in _planes_of(series)]
    if not planes:
        raise ValueError("it holds no picture")
    return sorted(planes, key=lambda plane: plane.directories[0])


def planes_in(path: Path) -> list[Plane]:
    """In the file's order, without thumbnails and the smaller levels of a pyramid. Nothing is decoded."""
    status = path.stat()
    return _planes(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def _read_directory(file: tifffile.TiffFile, plane: Plane, number: int, first: Any) -> NDArray[Any]:
    if plane.start is None:
        return file.pages[number].asarray(maxworkers=1)
    file.filehandle.seek(plane.start + number * first.nbytes)
    return file.filehandle.read_array(file.byteorder + first.dtype.char, first.size)


def read_plane(path: Path, plane: Plane) -> Raster:
    with _open(path) as file:
        first: Any = file.pages[plane.directories[0] if plane.start is None else 0].aspage()
        parts = [_read_directory(file, plane, number, first) for number in plane.directories]
        orientation, no_data = first.tags.valueof("Orientation"), first.tags.valueof("GDAL_NODATA")
    stored = (parts[0] if len(parts) == 1 else np.stack(parts)).reshape(plane.stacked)[plane.part]
    rows_first = np.moveaxis(stored, (plane.axes.index("Y"), plane.axes.index("X")), (0, 1))
    values = rows_first.reshape(*rows_first.shape[:2], -1)
    if values.dtype == np.uint8 and first.bitspersample in (2, 4):
        values = values.astype(np.uint16)  # so that it is stretched
    are_samples = len(parts) == 1 and values.shape[2] == first.samplesperpixel and plane.axes[0] != "C"
    extra = first.extrasamples[-1] if are_samples and first.extrasamples else None
    return Raster(
        upright(values, orientation),
        rgb=first.photometric == PHOTOMETRIC.RGB and "S" in plane.axes,
        channels="C" in plane.axes and "S" not in plane.axes and values.shape[2] > 1,
        alpha=extra in (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA),
        premultiplied=extra == EXTRASAMPLE.ASSOCALPHA,
        inverted=first.photometric == PHOTOMETRIC.MINISWHITE,
        no_data=None if no_data is None else float(no_data.replace(",", ".")),
    )
