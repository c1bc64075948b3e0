"""Reading pictures: photographs, scientific images and the pages of stacks. EXIF orientation is always applied."""

import base64
import io
import os
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from fsscli.errors import FssError
from fsscli.formats import tiffs
from fsscli.formats.files import UNREAD_SUFFIXES, read_json
from fsscli.formats.rasters import Bands as Bands
from fsscli.formats.rasters import Raster, render
from fsscli.formats.rasters import parse_bands as parse_bands

MAX_PIXELS = 120_000_000
MAX_BYTES = 4_000_000_000  # of one decoded picture
JPEG_END = b"\xff\xd9"
WORKING_SIDE = 1024  # no encoder takes more
ANIMATED = ("GIF", "PNG", "WEBP", "AVIF")  # an MPO's further frames are previews and depth maps
# What the decoders raise on a damaged file. The codecs' own errors are RuntimeErrors.
DAMAGED = (
    OSError,
    SyntaxError,
    ValueError,
    TypeError,
    EOFError,
    RuntimeError,
    LookupError,
    ArithmeticError,
    struct.error,
)


@dataclass(frozen=True)
class Page:
    """One picture of a stack or an animation. ``index`` counts from 0; users write ``stack.tif#1`` for the first."""

    path: Path
    index: int

    def __str__(self) -> str:
        return f"{self.path}#{self.index + 1}"


Picture = str | os.PathLike[str] | Page | Image.Image | NDArray[np.generic]


def describe(picture: Picture, what: str) -> str:
    """How a message names it."""
    return str(picture) if isinstance(picture, str | os.PathLike | Page) else f"The {what}"


def locate(picture: str | os.PathLike[str] | Page) -> tuple[Path, int | None]:
    """The file, and the index of the page if one is named."""
    if isinstance(picture, Page):
        return picture.path, picture.index
    numbered = re.fullmatch(r"(.+)#([0-9]{1,9})", os.fspath(picture))
    if numbered and not os.path.exists(picture):
        return Path(numbered[1]), int(numbered[2]) - 1
    return Path(picture), None


def _too_large(name: str) -> FssError:
    return FssError(f"{name} has over {MAX_PIXELS // 10**6} megapixels or {MAX_BYTES // 10**9} GB. Scale it down.")


@contextmanager
def _reading(name: str) -> Iterator[None]:
    """Whatever goes wrong becomes an error that names the picture."""
    if name.lower().endswith(UNREAD_SUFFIXES):  # not even tried: a camera's raw file would open as its thumbnail
        raise FssError(f"{name} is in a format that is not read. Convert it to TIFF, PNG or JPEG.")
    try:
        yield
    except Image.DecompressionBombError as error:
        raise _too_large(name) from error
    except FileNotFoundError as error:
        raise FssError(f"{name} does not exist. Check the path.") from error
    except DAMAGED as error:
        raise FssError(f"{name} cannot be read as an image ({error}). Replace or remove it.") from error


def _open_file(path: Path) -> Image.Image:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        if path.suffix.lower() != ".json":
            return Image.open(path)
        with read_json(path, "a LabelMe file that holds its image") as content:
            return Image.open(io.BytesIO(base64.b64decode(content["imageData"])))


def _frames(image: Image.Image) -> int:
    return getattr(image, "n_frames", 1) if image.format in ANIMATED else 1


def _page_index(path: Path, index: int | None, count: int) -> int:
    if index is None and count > 1:
        raise FssError(f"{path} has {count:,} pages. Name one of them, as in {Page(path, 0)}.")
    if index is not None and not 0 <= index < count:
        raise FssError(f"{path} has no page {index + 1}. Its pages are 1 to {count}.")
    return index or 0


def _plane(picture: Picture) -> tuple[Path, tiffs.Plane] | None:
    """Where the picture lies, if it is in a TIFF file."""
    if isinstance(picture, Image.Image | np.ndarray):
        return None
    path, index = locate(picture)
    if not tiffs.is_tiff(path):
        return None
    planes = tiffs.planes_in(path)
    plane = planes[_page_index(path, index, len(planes))]
    if plane.shape[0] * plane.shape[1] > MAX_PIXELS or plane.size > MAX_BYTES:
        raise _too_large(str(picture))
    return path, plane


@contextmanager
def opened(picture: Picture, what: str = "image") -> Iterator[Image.Image]:
    """The picture as Pillow sees it, not yet decoded. It may be changed in place."""
    name = describe(picture, what)
    with _reading(name):
        if isinstance(picture, np.ndarray):
            picture = Image.fromarray(picture)
        with picture.copy() if isinstance(picture, Image.Image) else _open_file(locate(picture)[0]) as image:
            if tiff := _plane(picture):
                image.seek(tiff[1].directories[0])
            elif not isinstance(picture, Image.Image) and (index := _page_index(*locate(picture), _frames(image))):
                image.seek(index)
            if image.width * image.height > MAX_PIXELS:
                raise _too_large(name)
            yield image


def _orientation(image: Image.Image) -> int:
    # Pillow turns a TIFF itself, and reports the turned size.
    return 1 if image.format == "TIFF" else image.getexif().get(ExifTags.Base.Orientation, 1)


def _upright_shape(image: Image.Image) -> tuple[int, int]:
    return (image.width, image.height) if _orientation(image) in (5, 6, 7, 8) else (image.height, image.width)


def _has_deep_colour(image: Image.Image) -> bool:
    """Whether Pillow might keep only the high byte of each value."""
    tiles = getattr(image, "tile", None)
    if not tiles or image.mode not in ("RGB", "RGBA", "LA"):
        return False
    if image.format == "PPM":
        return bool(tiles[0].codec_name == "ppm" and tiles[0].args[-1] > 255)
    return image.format == "JPEG2000" or (image.format == "PNG" and ";16" in tiles[0].args and _frames(image) == 1)


def _deep_values(image: Any) -> NDArray[Any] | None:
    """The upright values of an image that has more than 8 bits."""
    if image.mode.startswith(("I", "F")):
        return np.asarray(ImageOps.exif_transpose(image))
    if not _has_deep_colour(image):
        return None
    image.fp.seek(0)
    content = image.fp.read()
    if image.format == "PPM":
        count = image.height * image.width * 3
        return np.frombuffer(content, ">u2", count, image.tile[0].offset).reshape(image.height, image.width, 3)
    import imagecodecs

    values = (imagecodecs.png_decode if image.format == "PNG" else imagecodecs.jpeg2k_decode)(content)
    return tiffs.upright(values, _orientation(image))


def _from_array(values: NDArray[Any], name: str) -> Raster:
    if values.ndim not in (2, 3) or not values.size or values.dtype.kind not in "biuf":
        raise FssError(f"{name} is an array of {values.dtype} {values.shape}. Give numbers as [height, width, bands].")
    if values.ndim == 3 and values.shape[0] <= 4 < min(values.shape[1:]):
        raise FssError(f"{name} has the shape {values.shape}. Put its channels last, as [height, width, bands].")
    if values.shape[0] * values.shape[1] > MAX_PIXELS:
        raise _too_large(name)
    return Raster.of(values)


@contextmanager
def decoding(picture: Picture, what: str = "image") -> Iterator[Image.Image | Raster]:
    """An 8-bit picture as ``opened`` gives it, not yet turned upright; or the upright values of any other."""
    name = describe(picture, what)
    with _reading(name):
        if isinstance(picture, np.ndarray):
            yield _from_array(picture, name)
        elif (tiff := _plane(picture)) and tiff[1].raw:
            yield tiffs.read_plane(*tiff)
        else:
            with opened(picture, what) as image:
                values = _deep_values(image)
                yield image if values is None else Raster.of(values)


def pages_of(path: Path) -> list[Path | Page]:
    """A ``Page`` for each picture of a stack or an animation. Any other file, even a damaged one, is itself."""
    try:
        with _reading(str(path)):
            if tiffs.is_plainly_single(path):
                count = 1
            elif tiffs.is_tiff(path):
                count = len(tiffs.planes_in(path))
            else:
                with _open_file(path) as image:
                    count = _frames(image)
    except FssError:  # reading it will say why
        count = 1
    return [Page(path, index) for index in range(count)] if count > 1 else [path]


def stated_shape(picture: Path | Page) -> tuple[int, int]:
    """Height and width as displayed, by the file's header."""
    with _reading(str(picture)):
        if tiff := _plane(picture):
            return tiff[1].shape
    with opened(picture) as image:
        return _upright_shape(image)


class Checked(NamedTuple):
    shape: tuple[int, int]  # height and width as displayed
    measured: bool  # its pixels are worked out from deep values or further bands


def check_image(picture: Path | Page) -> Checked:
    """A file that was cut short is refused."""
    with decoding(picture) as image, locate(picture)[0].open("rb") as file:
        if isinstance(image, Raster):
            height, width, bands = image.values.shape
            ordinary = bands == (3 if image.rgb else 1) or image.opacity() is not None
            return Checked((height, width), image.values.dtype.itemsize > 1 or not ordinary)
        file.seek(-2, os.SEEK_END)
        if file.read() != JPEG_END:  # decoding every whole JPEG would double the time that indexing takes
            image.load()
        return Checked(_upright_shape(image), False)


def image_shape(picture: Path | Page) -> tuple[int, int]:
    """Height and width as displayed. A file that was cut short is refused."""
    return check_image(picture).shape


def is_plain(picture: Path | Page) -> bool:
    """Whether any tool shows the file as we do: one upright, opaque picture of 8-bit grey or RGB."""
    if locate(picture)[1] is not None:
        return False
    try:
        with opened(picture) as image:
            tiff = _plane(picture)
            if tiff and (len(tiff[1].directories) > 1 or tiff[1].size > image.width * image.height * len(image.mode)):
                return False
            return (
                image.mode in ("L", "P", "RGB")
                and not image.has_transparency_data
                and not _has_deep_colour(image)
                and image.getexif().get(ExifTags.Base.Orientation) not in tiffs.TURNS
            )
    except FssError:
        return False


def _on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image.convert("RGB")
    layer, paper = image.convert("RGBA"), Image.new("RGB", image.size, "white")
    paper.paste(layer, mask=layer)  # what lies under a transparent pixel is arbitrary
    return paper


def read_photo(
    picture: Picture, side: int = WORKING_SIDE, bands: Bands | None = None
) -> tuple[Image.Image, tuple[int, int]]:
    """Upright 8-bit RGB, halved up to three times while both sides keep ``side``; and its full height and width."""
    name = describe(picture, "image")
    with decoding(picture) as stored:
        image = render(stored, bands, name) if isinstance(stored, Raster) else stored
        shape = _upright_shape(image)
        factor = max(step for step in (1, 2, 4, 8) if step == 1 or min(shape) // step >= side)
        drafted = factor > 1 and image.draft(None, (image.width // factor, image.height // factor))
        ImageOps.exif_transpose(image, in_place=True)
        if bands and image is stored:
            plain = image if image.mode in ("L", "LA", "RGBA") else _on_white(image)
            image = render(Raster.of(np.asarray(plain)), bands, name)
        photo = _on_white(image)
        return (photo if drafted else photo.reduce(factor)), shape


def read_image(picture: Picture, bands: Bands | None = None) -> Image.Image:
    """At full size."""
    return read_photo(picture, MAX_PIXELS, bands)[0]
