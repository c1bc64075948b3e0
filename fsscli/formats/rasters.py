"""Images that are measurements, of any depth and any number of bands, and how they become 8-bit RGB."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fsscli.errors import FssError

Bands = tuple[int, ...]  # counted from 1, as users write them
Range = tuple[float, float]  # the values shown as black and as white

STRETCH = 2  # raised when the same values may come to give other pixels
SAMPLED_PIXELS = 1_000_000
TAIL = 0.005  # of the pixels at each end, which may be outliers
REACH = 0.25  # of the range between the tails: a value this near to it is no outlier
NO_DATA = (-9999, -32767, -32768, -99999)  # customary, also where a file does not declare them
HUGE = 1e30  # beyond it lie the customary no-data values of floats
# Red, green, blue, grey, cyan, magenta and yellow.
TINTS = ((0,), (1,), (2,), (0, 1, 2), (1, 2), (0, 2), (0, 1))


@dataclass(frozen=True)
class Raster:
    values: NDArray[Any]  # [height, width, bands], upright
    rgb: bool = False  # the first three bands are red, green and blue
    channels: bool = False  # the bands are a microscope's channels, all of which are shown
    alpha: bool = False  # the last band is said to be opacity
    premultiplied: bool = False
    inverted: bool = False  # 0 is shown as white
    no_data: float | None = None

    @staticmethod
    def of(values: NDArray[Any]) -> "Raster":
        """An array that says nothing of itself: grey, grey and opacity, RGB, RGBA, or more bands."""
        values = np.atleast_3d(values)
        return Raster(values, rgb=values.shape[2] in (3, 4), alpha=values.shape[2] in (2, 4))

    def opacity(self) -> NDArray[np.uint8] | None:
        """Writers call any fourth band opacity, infrared too. Real opacity is full on most of what is visible."""
        if not self.alpha:
            return None
        band = self.values[..., -1]
        peak = band.max()
        full = (1, 255) if band.dtype.kind in "fb" else (255, np.iinfo(band.dtype).max)
        if peak not in full or np.count_nonzero(band == peak) < np.count_nonzero(band) / 2:
            return None
        return _to_8_bits(band, (0, float(peak)))


def parse_bands(text: str) -> Bands:
    """The value of ``--bands``: one band for grey, or two or three for red, green and blue."""
    words = text.replace(",", " ").split()
    if not 1 <= len(words) <= 3 or not all(word.isdecimal() and int(word) > 0 for word in words):
        raise FssError(f"--bands {text}: write one to three band numbers, counted from 1, such as 2 or 4,3,2.")
    return tuple(map(int, words))


def _measured(band: NDArray[Any], no_data: float | None) -> NDArray[np.bool_]:
    known = np.isfinite(band)
    if band.dtype.kind in "if":
        known &= ~np.isin(band, NO_DATA)
    if band.dtype.kind == "f" and band.dtype.itemsize > 2:
        known &= np.abs(band) < HUGE
    if no_data is not None:
        known &= band != no_data
    return known


def _sample(band: NDArray[Any], no_data: float | None) -> NDArray[np.float64]:
    """Some of a band's measured values, without the fill around a turned or cropped scene.

    Fill is one value that reaches a corner and lies far from all the others.
    """
    step = int((band.size / SAMPLED_PIXELS) ** 0.5) + 1
    thinned = band[::step, ::step]
    values = thinned[_measured(thinned, no_data)].astype(np.float64)
    for corner in set(band[[0, 0, -1, -1], [0, -1, 0, -1]].tolist()):
        rest = values[values != corner]
        if len(rest):
            low, high = np.quantile(rest, [TAIL, 1 - TAIL])
            if max(low - corner, corner - high) > 3 * (high - low) > 0:
                values = rest
    return values


def _robust_range(values: NDArray[np.float64]) -> Range:
    if not len(values):
        return 0, 0
    low, high = np.quantile(values, [TAIL, 1 - TAIL])
    if low == high and (values != low).any():  # a few objects on a flat ground
        darkest, brightest = np.quantile(values[values != low], [TAIL, 1 - TAIL], method="nearest")
        low, high = min(low, darkest), max(high, brightest)
    reach = REACH * (high - low)
    near = values[(values >= low - reach) & (values <= high + reach)]
    return (near.min(), near.max()) if len(near) else (low, high)


def _copied_range(values: NDArray[np.float64], rgb: bool) -> Range | None:
    """The full range, if the values are exactly those of an 8-bit picture that was saved in a deeper type."""
    steps = [1 / 255, 257, 256]
    if rgb and values.max(initial=0) > 127:  # in other images, such small numbers are counts
        steps.append(1)
    for step in steps:
        levels = values / step
        whole = levels.round()
        if 1 < whole.max(initial=0) <= 255 and whole.min() >= 0 and np.abs(levels - whole).max() < 0.001:
            return 0, 255 * step
    return None


def _ranges(bands: list[NDArray[Any]], no_data: float | None, rgb: bool) -> list[Range]:
    """Bands share one range, which keeps their colours, unless that would leave one of them flat."""
    samples = [_sample(band, no_data) for band in bands]
    if copied := _copied_range(np.concatenate(samples), rgb):
        return [copied] * len(bands)
    own = [_robust_range(sample) for sample in samples]
    low, high = min(low for low, _ in own), max(high for _, high in own)
    if rgb and 0 < low < REACH * high:  # 0 is no light, and a higher black would make the colours garish
        low = 0
    if rgb or all(top - bottom > (high - low) / 3 for bottom, top in own):
        return [(low, high)] * len(bands)
    return own


def _to_8_bits(band: NDArray[Any], shown: Range, no_data: float | None = None) -> NDArray[np.uint8]:
    low, high = shown
    levels = np.zeros(band.shape, np.uint8)
    rows = max(1, SAMPLED_PIXELS // band.shape[1])  # in strips, since float64 takes eight bytes a pixel
    for top in range(0, len(band), rows):
        strip = band[top : top + rows]
        numbers = np.where(_measured(strip, no_data), strip.astype(np.float64), low).clip(low, high)
        levels[top : top + rows] = ((numbers - low) * (255 / ((high - low) or 1))).round()
    return levels


def _shown_bands(raster: Raster, transparent: bool) -> Bands:
    count = raster.values.shape[2] - 1 if transparent else raster.values.shape[2]
    return tuple(range(1, (count if raster.channels else min(count, 3)) + 1))


def _blend(levels: list[NDArray[np.uint8]]) -> Image.Image:
    if len(levels) == 1:
        return Image.fromarray(levels[0]).convert("RGB")
    colours = np.zeros((3, *levels[0].shape), np.uint8)
    for number, band in enumerate(levels):
        for colour in TINTS[number % len(TINTS)]:
            np.maximum(colours[colour], band, out=colours[colour])
    return Image.merge("RGB", [Image.fromarray(colour) for colour in colours])


def render(raster: Raster, bands: Bands | None, name: str, tone: Range = (0, 1)) -> Image.Image:
    """RGB, or RGBA if the raster has real opacity. 8-bit values stay as they are, and all others are stretched.

    ``tone`` moves a stretch's black and white, which are otherwise at 0 and 1.
    """
    count = raster.values.shape[2]
    if bands and max(bands) > count:
        raise FssError(f"{name} has no band {max(bands)}: it has {count}. Change --bands.")
    opacity = None if bands and count in bands else raster.opacity()
    bands = bands or _shown_bands(raster, opacity is not None)
    levels = [raster.values[..., band - 1] for band in bands]
    if raster.values.dtype != np.uint8:
        ranges = _ranges(levels, raster.no_data, raster.rgb and max(bands) <= 3)
        first, last = (1 - tone[1], 1 - tone[0]) if raster.inverted else tone
        ranges = [((1 - first) * low + first * high, (1 - last) * low + last * high) for low, high in ranges]
        levels = [_to_8_bits(band, shown, raster.no_data) for band, shown in zip(levels, ranges, strict=True)]
    image = _blend([255 - band for band in levels] if raster.inverted else levels)
    if opacity is None:
        return image
    layers = [*image.split(), Image.fromarray(opacity)]
    return Image.merge("RGBa" if raster.premultiplied else "RGBA", layers).convert("RGBA")
