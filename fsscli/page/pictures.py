"""What the page is sent of an image: any window of it at the screen's resolution, and its thumbnail."""

import base64
import math
import threading
import zlib
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fsscli.errors import FssError
from fsscli.formats.images import Bands, Page, decoding, read_image, read_photo
from fsscli.formats.masks import Labels
from fsscli.formats.rasters import Raster, render
from fsscli.labelling.pictures import overlay_jpeg, saved

WHOLE_SIDE = 1600  # of the coarse copy that the page holds of the whole image
MAX_WINDOW_PIXELS = 8_000_000
EXACT_PIXELS = 1_000_000  # an unscaled window up to this size is sent without loss
THUMBNAIL_SIDE = 200

Source = tuple[Path | Page, tuple[int, ...]]  # an image and its stamp, so that no cache outlives a replaced file


@dataclass(frozen=True)
class Window:
    """A box of an image's pixels, of which about every ``step``th is shown."""

    left: int
    top: int
    right: int
    bottom: int
    step: int

    @classmethod
    def whole(cls, shape: tuple[int, int]) -> "Window":
        return cls(0, 0, shape[1], shape[0], math.ceil(max(shape) / WHOLE_SIDE))

    @property
    def box(self) -> tuple[int, int, int, int]:
        return self.left, self.top, self.right, self.bottom

    @property
    def size(self) -> tuple[int, int]:
        return math.ceil((self.right - self.left) / self.step), math.ceil((self.bottom - self.top) / self.step)

    def check(self, shape: tuple[int, int]) -> None:
        if not (0 <= self.left < self.right <= shape[1] and 0 <= self.top < self.bottom <= shape[0]):
            raise FssError(f"The window {self.box} does not lie in the {shape[1]} x {shape[0]} image.")
        if self.step < 1 or math.prod(self.size) > MAX_WINDOW_PIXELS:
            raise FssError(f"A window may show {MAX_WINDOW_PIXELS:,} pixels at most. Use a larger step.")


@dataclass(frozen=True)
class Tone:
    """How an image is shown. It has no effect on the model."""

    brightness: float = 0  # each unit doubles the values
    contrast: float = 0  # two units double their distance from mid-grey

    @property
    def shown(self) -> tuple[float, float]:
        """What becomes black and white, where the plain picture runs from 0 to 1."""
        reach, gain = 0.5 / 2 ** (self.contrast / 2), 2**self.brightness
        return (0.5 - reach) / gain, (0.5 + reach) / gain

    def apply(self, image: Image.Image) -> Image.Image:
        black, white = self.shown
        levels = ((np.linspace(0, 1, 256) - black) / (white - black)).clip(0, 1) * 255
        return image.point(levels.round().astype(int).tolist() * 3)


def plane(values: NDArray[np.uint8], window: Window) -> dict[str, Any]:
    """A grid of bytes that spans ``window``, as JSON."""
    packed = base64.b64encode(zlib.compress(np.ascontiguousarray(values).data, 1)).decode()
    return {"window": asdict(window), "height": values.shape[0], "width": values.shape[1], "packed": packed}


class Pictures:
    """Keeps the last image decoded, so that a zoom or a pan only has to cut it."""

    def __init__(self, bands: Bands | None) -> None:
        self._bands, self._decoding = bands, threading.Lock()
        self._full = lru_cache(1)(self._decode)
        self._is_deep = lru_cache(8)(self._has_deep_values)
        self._small = lru_cache(128)(lambda source: self._scaled(source, THUMBNAIL_SIDE))
        self.whole: Callable[[Source], bytes] = lru_cache(16)(self._whole)

    def window(self, source: Source, window: Window | None, tone: Tone) -> bytes:
        """A JPEG or PNG. With no window, of the whole image."""
        if window is None and tone == Tone():
            return self.whole(source)
        with self._decoding:
            # A deep image is toned from its own values, which tell apart what 8 bits do not.
            deep_tone = tone if tone != Tone() and self._is_deep(source) else None
            image = self._full(source, deep_tone)
        shape = image.height, image.width
        window = window or Window.whole(shape)
        window.check(shape)
        part = image.resize(window.size, Image.Resampling.BOX, window.box)
        return _encoded(part if deep_tone else tone.apply(part), window)

    def thumbnail(self, source: Source, labels: Labels | None) -> bytes:
        small = self._small(source)
        shown = np.zeros((small.height, small.width), np.uint8) if labels is None else labels
        return overlay_jpeg(small, shown, THUMBNAIL_SIDE)

    def _whole(self, source: Source) -> bytes:
        image, shape = read_photo(source[0], WHOLE_SIDE // 2, self._bands)
        window = Window.whole(shape)
        return _encoded(image.resize(window.size, Image.Resampling.BILINEAR), window)

    def _scaled(self, source: Source, side: int) -> Image.Image:
        image = read_photo(source[0], side, self._bands)[0]
        image.thumbnail((side, side))
        return image

    def _has_deep_values(self, source: Source) -> bool:
        with decoding(source[0]) as stored:
            return isinstance(stored, Raster) and stored.values.dtype != np.uint8

    def _decode(self, source: Source, deep_tone: Tone | None) -> Image.Image:
        if deep_tone is None:
            return read_image(source[0], self._bands)
        with decoding(source[0]) as stored:
            assert isinstance(stored, Raster)
            return read_image(render(stored, self._bands, str(source[0]), deep_tone.shown))


def _encoded(image: Image.Image, window: Window) -> bytes:
    if window.step == 1 and image.width * image.height <= EXACT_PIXELS:
        return saved(image, "PNG", compress_level=1)
    return saved(image, "JPEG", quality=92, subsampling=0)
