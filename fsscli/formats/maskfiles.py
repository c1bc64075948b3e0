"""The numbers that a mask file holds, before anything is made of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from fsscli.errors import FssError
from fsscli.formats.images import Picture, decoding, describe
from fsscli.formats.rasters import Raster

FLAT_COLOURS = 64  # more than this under an alpha channel is a photograph
BLACK, WHITE = 0x000000, 0xFFFFFF
VOC_VOID = 0xE0E0C0  # the colour of the outlines that VOC ignores
GREY_STEP = 0x010101  # a grey level times this is its colour code
SPELLED = 8


def colour_code(red: int, green: int, blue: int) -> int:
    return red << 16 | green << 8 | blue


def split_colours(codes: NDArray[Any]) -> NDArray[np.uint8]:
    """Colour codes as [..., RGB]."""
    return np.stack([(codes >> shift).astype(np.uint8) for shift in (16, 8, 0)], -1)


def distinct(values: NDArray[Any]) -> list[int]:
    flat = values.ravel()
    return np.unique(np.concatenate([flat[:1], flat[1:][flat[1:] != flat[:-1]]])).tolist()


def border_of(values: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])


@dataclass
class MaskFile:
    name: str  # for messages
    values: NDArray[Any]  # [height, width]: grey levels, palette indices, or colour codes
    coloured: bool = False  # the values are colour codes
    palette: list[int] | None = None  # the colour code of each index
    file_format: str | None = None
    one_bit: bool = False  # its 1 is held as 255, since it is shown as white

    @property
    def jpeg(self) -> bool:
        return self.file_format in ("JPEG", "MPO")

    @cached_property
    def used(self) -> list[int]:
        """In ascending order."""
        return distinct(self.values)

    def colour_of(self, value: int) -> int | None:
        if self.palette is not None:
            return self.palette[value] if value < len(self.palette) else None
        if self.coloured:
            return value
        return value * GREY_STEP if 0 <= value <= 255 else None

    def spell(self, values: Sequence[int]) -> str:
        words = [f"#{value:06x}" if self.coloured else str(value) for value in values[:SPELLED]]
        return ", ".join(words) + (f" and {len(values) - SPELLED:,} more" if len(values) > SPELLED else "")


def _whole_numbers(values: NDArray[Any]) -> NDArray[Any]:
    """Fractions up to 1 are probabilities, and NaN is 0."""
    if values.dtype.kind == "b":
        return values.astype(np.uint8) * np.uint8(255)
    if values.dtype.kind != "f":
        return values
    values = np.nan_to_num(values, posinf=0, neginf=0)
    if values.max() <= 1 and (values != values.round()).any():
        return (values > 0.5).astype(np.uint8)
    return values.astype(np.float64).clip(-(2**31), 2**31 - 1).round().astype(np.int32)


def _from_bands(name: str, bands: NDArray[Any], file_format: str | None) -> MaskFile:
    """Grey or RGB, either perhaps with opacity."""
    count = bands.shape[2]
    tones = bands[..., :3] if count > 2 else bands[..., :1]
    coloured = not all(np.array_equal(tones[..., 0], tones[..., band]) for band in range(1, tones.shape[2]))
    values = tones[..., 0]
    if coloured:
        red, green, blue = np.moveaxis(tones if tones.max() <= 255 else tones >> 8, -1, 0)
        values = red.astype(np.int32) << 16 | green.astype(np.int32) << 8 | blue.astype(np.int32)
    alpha = bands[..., -1]
    if count in (2, 4) and (alpha.min() < alpha.max() or not alpha.any()):
        inside, colours = alpha > alpha.max() // 2, distinct(values[alpha == alpha.max()])
        if not 1 < len(colours) <= FLAT_COLOURS:
            return MaskFile(name, inside.view(np.uint8))
        values = values * inside
    return MaskFile(name, values, coloured, None, file_format)


def _from_image(name: str, image: Image.Image, file_format: str | None) -> MaskFile:
    if image.mode == "P":
        entries = np.reshape(image.getpalette() or [], (-1, 3)).tolist()
        return MaskFile(name, np.asarray(image), False, [colour_code(*entry) for entry in entries], file_format)
    if image.mode in ("1", "L"):
        return MaskFile(name, np.asarray(image.convert("L")), file_format=file_format, one_bit=image.mode == "1")
    return _from_bands(name, np.asarray(image.convert("RGBA")), file_format)


def _from_raster(name: str, raster: Raster) -> MaskFile:
    """The stored numbers count, whichever of them a viewer shows as white."""
    count = raster.values.shape[2]
    if count > 4 or raster.channels or (count == 2 and not raster.alpha):
        raise FssError(f"{name} has {count} channels. Save one mask for each class, or one label map.")
    return replace(_from_bands(name, _whole_numbers(raster.values), None), one_bit=raster.values.dtype == bool)


def open_mask(picture: Picture, what: str = "mask") -> MaskFile:
    name = describe(picture, what)
    if isinstance(picture, np.ndarray) and picture.dtype == bool:  # True is the object, however much it covers
        picture = picture.astype(np.uint8)
    with decoding(picture, what) as stored:
        if isinstance(stored, Raster):
            return _from_raster(name, stored)
        return _from_image(name, ImageOps.exif_transpose(stored), getattr(picture, "format", stored.format))
