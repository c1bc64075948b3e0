"""TIFF files by their own axes: channels belong to one picture, and each depth, time or position is a page."""

import logging
import math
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
MAX_TRAILING_BANDS = 16  # a last axis this short, in an array saved without axes, holds bands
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

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # or its remarks on odd tags reach the terminal


@dataclass(frozen=True)
class Plane:
    """Where one picture lies in a TIFF file."""

    directories: tuple[int, ...]  # one for each channel, or for each row if ``by_rows``
    shape: tuple[int, int]  # upright
    size: int  # in bytes, once decoded
    raw: bool  # grey, RGB or bands; otherwise a palette or another colour space, which Pillow converts
    by_rows: bool = False
    start: int | None = None  # of the data, in a file that describes only its first directory


def is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in SIGNATURES


def _open(path: Path) -> tifffile.TiffFile:
    return tifffile.TiffFile(path, _multifile=False)  # each file of a set that spans several is read by itself


def upright(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    swapped, down, across = TURNS.get(orientation, UPRIGHT)
    return (values.swapaxes(0, 1) if swapped else values)[::down, ::across]


def _is_raw(page: Any) -> bool:
    if page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB):
        return True
    return bool(page.photometric == PHOTOMETRIC.PALETTE and page.bitspersample > 8)


def _planes_of(series: Any) -> list[Plane]:
    first = series.keyframe
    if first.imagedepth > 1 or first.dtype is None or first.dtype.kind == "c":
        raise ValueError("it holds volume tiles, complex numbers or an unknown sample type")
    if series.size // max(first.size, 1) > MAX_PAGES:
        raise ValueError(f"it has over {MAX_PAGES:,} pages")
    start = series.dataoffset if series.is_truncated else None
    if start is None:
        numbers = np.array([-1 if page is None else page.index for page in series])
    else:
        numbers = np.arange(series.size // first.size)
    if series.axes == "QYX" and series.shape[2] <= MAX_TRAILING_BANDS < min(series.shape[:2]):
        return [Plane(tuple(numbers.tolist()), series.shape[:2], series.nbytes, True, by_rows=True, start=start)]
    outer = series.shape[: -first.ndim]
    channel = series.axes[: len(outer)].find("C")
    if channel >= 0 and math.prod(outer) == len(numbers):
        groups = np.moveaxis(numbers.reshape(outer), channel, -1).reshape(-1, outer[channel])
    else:
        groups = numbers[:, None]
    swapped = TURNS.get(first.tags.valueof("Orientation"), UPRIGHT)[0]
    shape = (first.imagewidth, first.imagelength) if swapped else (first.imagelength, first.imagewidth)
    present = [tuple(group[group >= 0].tolist()) for group in groups]
    return [
        Plane(group, shape, len(group) * first.nbytes, _is_raw(first) or len(group) > 1, start=start)
        for group in present
        if group
    ]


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
    """As [height, width, samples]."""
    if plane.start is None:
        values = file.pages[number].asarray(maxworkers=1)
    else:
        file.filehandle.seek(plane.start + number * first.nbytes)
        values = file.filehandle.read_array(file.byteorder + first.dtype.char, first.size)
    separate, _, height, width, together = first.shaped
    return np.moveaxis(values.reshape(separate, height, width, together), 0, 2).reshape(height, width, -1)


def read_plane(path: Path, plane: Plane) -> Raster:
    with _open(path) as file:
        first: Any = file.pages[plane.directories[0] if plane.start is None else 0].aspage()
        parts = [_read_directory(file, plane, number, first) for number in plane.directories]
        orientation, no_data = first.tags.valueof("Orientation"), first.tags.valueof("GDAL_NODATA")
    if plane.by_rows:
        return Raster(np.stack(parts)[..., 0])
    values = parts[0] if len(parts) == 1 else np.concatenate(parts, 2)
    if values.dtype == np.uint8 and first.bitspersample in (2, 4):
        values = values.astype(np.uint16)  # so that it is stretched
    extra = first.extrasamples[-1] if first.extrasamples and len(parts) == 1 else None
    return Raster(
        upright(values, orientation),
        rgb=first.photometric == PHOTOMETRIC.RGB,
        channels=len(parts) > 1 and first.samplesperpixel == 1,
        alpha=extra in (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA),
        premultiplied=extra == EXTRASAMPLE.ASSOCALPHA,
        inverted=first.photometric == PHOTOMETRIC.MINISWHITE,
        no_data=None if no_data is None else float(no_data.replace(",", ".")),
    )
