"""Reading photographs. EXIF orientation is always applied."""

import base64
import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from fsscli.errors import FssError
from fsscli.formats.files import read_json

MAX_PIXELS = 120_000_000
JPEG_END = b"\xff\xd9"
WORKING_SIDE = 1024  # no encoder takes more

Picture = str | os.PathLike[str] | Image.Image | NDArray[np.generic]


def describe(picture: Picture, what: str) -> str:
    """How a message names it."""
    return str(picture) if isinstance(picture, str | os.PathLike) else f"The {what}"


def _open(picture: Picture) -> Image.Image:
    if isinstance(picture, np.ndarray):
        whole = picture.dtype.kind in "iu" and picture.dtype.itemsize > 2
        if picture.ndim == 3 and picture.shape[2] == 1:
            picture = picture[..., 0]
        if picture.ndim == 3 and picture.dtype != np.uint8:
            picture = _to_8_bits(picture)
        return Image.fromarray(picture.astype(np.int32) if whole and picture.ndim == 2 else picture)
    if isinstance(picture, Image.Image):
        return picture.copy()
    path = Path(picture)
    if path.suffix.lower() != ".json":
        return Image.open(path)
    with read_json(path, "a LabelMe file that holds its image") as content:
        return Image.open(io.BytesIO(base64.b64decode(content["imageData"])))


@contextmanager
def opened(picture: Picture, what: str = "image") -> Iterator[Image.Image]:
    """A file, PIL image or array as it is stored, not yet decoded. It may be changed in place."""
    name = describe(picture, what)
    too_large = f"{name} has over {MAX_PIXELS // 10**6} megapixels. Scale it down."
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = _open(picture)
        with image:
            if image.width * image.height > MAX_PIXELS:
                raise FssError(too_large)
            yield image
    except Image.DecompressionBombError as error:
        raise FssError(too_large) from error
    except FileNotFoundError as error:
        raise FssError(f"{name} does not exist. Check the path.") from error
    except (OSError, SyntaxError, ValueError, TypeError, EOFError) as error:
        raise FssError(f"{name} cannot be read as an image ({error}). Replace or remove it.") from error


def _upright_shape(image: Image.Image) -> tuple[int, int]:
    # Pillow turns a TIFF itself, and reports the turned size.
    turned = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return (image.width, image.height) if turned else (image.height, image.width)


def image_shape(path: Path) -> tuple[int, int]:
    """Height and width as displayed. A file that was cut short is refused."""
    with opened(path) as image, path.open("rb") as file:
        file.seek(-2, os.SEEK_END)
        if file.read() != JPEG_END:  # decoding every whole JPEG would double the time that indexing takes
            image.load()
        return _upright_shape(image)


def _to_8_bits(values: NDArray[np.generic]) -> NDArray[np.uint8]:
    """Scale by the smallest usual range that holds the values: cameras store 10 to 14 bits in 16."""
    numbers = np.nan_to_num(values.astype(np.float32), copy=False)
    peak = float(numbers.max(initial=0))
    ranges = (1,) * (values.dtype.kind in "fb") + (255, 1023, 4095, 16383, 65535)
    numbers *= 255 / next((top for top in ranges if peak <= top), peak)
    return numbers.clip(0, 255, out=numbers).round().astype(np.uint8)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips instead of scaling
        return Image.fromarray(_to_8_bits(np.asarray(image))).convert("RGB")
    if image.has_transparency_data:  # what lies under a transparent pixel is arbitrary
        layer, page = image.convert("RGBA"), Image.new("RGB", image.size, "white")
        page.paste(layer, mask=layer)
        return page
    return image.convert("RGB")


def read_photo(picture: Picture, side: int = WORKING_SIDE) -> tuple[Image.Image, tuple[int, int]]:
    """Upright 8-bit RGB, halved up to three times while both sides keep ``side``; and its full height and width."""
    with opened(picture) as image:
        shape = _upright_shape(image)
        factor = max(step for step in (1, 2, 4, 8) if step == 1 or min(shape) // step >= side)
        drafted = factor > 1 and image.draft(None, (image.width // factor, image.height // factor))
        ImageOps.exif_transpose(image, in_place=True)
        photo = _to_rgb(image)
        return (photo if drafted else photo.reduce(factor)), shape


def read_image(picture: Picture) -> Image.Image:
    """At full size."""
    return read_photo(picture, MAX_PIXELS)[0]
