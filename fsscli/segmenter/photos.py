"""Decoded images, and the squares of pixels that encoders take."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fsscli.data.views import Transform
from fsscli.formats.images import Bands, Picture, read_photo

Pixels = NDArray[np.uint8]  # [height, width, RGB]
Window = tuple[float, float, float, float]  # left, top, right and bottom, as shares of an image's sides


def pixel_digest(pixels: Pixels) -> str:
    return hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()[:32]


@dataclass(frozen=True)
class Photo:
    image: Image.Image  # perhaps smaller than the file
    shape: tuple[int, int]  # at full size
    squares: dict[str, Pixels]  # the whole image, stretched for each encoder
    source: Picture
    bands: Bands | None

    @staticmethod
    def read(picture: Picture, sides: Mapping[str, int], bands: Bands | None = None) -> "Photo":
        image, shape = read_photo(picture, bands=bands)
        squares = {name: Transform().pixels(image, side) for name, side in sides.items()}
        return Photo(image, shape, squares, picture, bands)

    @property
    def digest(self) -> str:
        return pixel_digest(next(iter(self.squares.values())))

    def at_least(self, side: int) -> Image.Image:
        """With about ``side`` pixels along its shorter side, as far as the source has them."""
        if min(self.image.size) >= min(0.75 * side, *self.shape):
            return self.image
        return read_photo(self.source, side, self.bands)[0]

    def stretched(self, height: int, width: int, window: Window = (0, 0, 1, 1)) -> Pixels:
        image = self.at_least(min(height, width))
        left, top, right, bottom = np.multiply(window, image.size * 2).tolist()
        return np.array(image.resize((width, height), Image.Resampling.BILINEAR, (left, top, right, bottom)))
