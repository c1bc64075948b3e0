"""Reading photographs and label maps. EXIF orientation is applied to both."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from fsscli.errors import FssError

# [H, W]: 0 is background, 1..N are classes, IGNORE counts in no loss and no score.
Labels = NDArray[np.uint8]
IGNORE = 255
MAX_PIXELS = 80_000_000
JPEG_END = b"\xff\xd9"


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise FssError(f"{path} has over {MAX_PIXELS // 10**6} megapixels. Scale it down.")
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise FssError(f"{path} cannot be read as an image ({error}). Replace or remove it.") from error


def image_shape(path: Path) -> tuple[int, int]:
    """Height and width as displayed. A file that was cut short is refused."""
    with _opened(path) as image, path.open("rb") as file:
        file.seek(-2, os.SEEK_END)
        if file.read() != JPEG_END:  # decoding every whole JPEG would double the time that indexing takes
            image.load()
        turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.width, image.height) if turned else (image.height, image.width)


def read_image(path: Path) -> Image.Image:
    """Any photograph as upright 8-bit RGB."""
    with _opened(path) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I;16"):  # Pillow's own conversion clips instead of scaling
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return image.convert("RGB")


def read_labels(path: Path) -> Labels:
    """A palette or grey PNG, read by index and never by colour."""
    with _opened(path) as stored:
        if stored.mode not in ("P", "L"):
            raise FssError(f"{path} is an {stored.mode} image. Save label maps as palette or 8-bit grey PNGs.")
        return np.asarray(ImageOps.exif_transpose(stored))


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    """A folder's files with these suffixes, in any letter case and without hidden ones. None if it is missing."""
    names = sorted(os.listdir(folder)) if folder.is_dir() else []
    return [folder / name for name in names if name.lower().endswith(suffixes) and not name.startswith(".")]
