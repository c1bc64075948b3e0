"""Reading label maps, and masks of one object in the many ways that people save them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageOps
from scipy import ndimage

from fsscli.config.settings import IGNORE
from fsscli.errors import FssError
from fsscli.formats.images import Picture, describe, opened

# [H, W]: 0 is background, 1..N are classes, IGNORE counts in no loss and no score.
Labels = NDArray[np.uint8]
FLAT_COLOURS = 64  # more than this under an alpha channel is a photograph
EDGE_VALUES = 8  # more than this may be a soft edge
CHECKED_SIDE = 1024
CHOOSE_ONE = "Choose one with --mask-value, or give all of them with --examples."


def colour_code(red: int, green: int, blue: int) -> int:
    return red << 16 | green << 8 | blue


@dataclass
class _Stored:
    values: NDArray[Any]  # grey levels, palette indices, or colour codes
    coloured: bool
    file_format: str | None
    image: Image.Image

    @property
    def lossy(self) -> bool:
        return self.file_format in ("JPEG", "MPO")

    def spell(self, values: list[int]) -> str:
        return ", ".join(f"#{value:06x}" if self.coloured else str(value) for value in values[:8])


def _distinct(values: NDArray[Any]) -> list[int]:
    flat = values.ravel()
    return np.unique(np.concatenate([flat[:1], flat[1:][flat[1:] != flat[:-1]]])).tolist()


def _decode(picture: Picture) -> _Stored:
    with opened(picture, "mask") as stored:
        file_format = getattr(picture, "format", stored.format)
        image = ImageOps.exif_transpose(stored)
    if image.mode == "F":
        numbers = np.asarray(image)
        return _Stored((numbers if numbers.max() > 1 else numbers > 0.5).astype(np.int32), False, None, image)
    if image.mode in ("1", "L", "P") or image.mode.startswith("I"):
        return _Stored(
            np.asarray(image).astype(np.int32 if image.mode[0] == "I" else np.uint8), False, file_format, image
        )
    channels = np.asarray(image.convert("RGBA"))
    red, green, blue, alpha = np.moveaxis(channels, -1, 0)
    coloured = not (np.array_equal(red, green) and np.array_equal(red, blue))
    values = red.astype(np.int32) << 16 | green.astype(np.int32) << 8 | blue if coloured else red
    if alpha.min() < alpha.max() or not alpha.any():
        inside, colours = alpha > alpha.max() // 2, _distinct(values[alpha == alpha.max()])
        if not 1 < len(colours) <= FLAT_COLOURS:
            return _Stored(inside.view(np.uint8), False, None, image)
        values = values * inside
    return _Stored(values, coloured, file_format, image)


def read_labels(picture: Picture, colours: Mapping[int, int] | None = None) -> Labels:
    """A label map: by index or grey level, or with ``colours``, from colour codes to labels."""
    stored, name = _decode(picture), describe(picture, "label map")
    if stored.lossy:
        raise FssError(f"{name} is a JPEG, which blurs label values. Save label maps as PNGs.")
    if colours and stored.image.mode in ("RGB", "RGBA"):
        codes = stored.values.astype(np.int32) * (1 if stored.coloured else colour_code(1, 1, 1))
        used = _distinct(codes)
        if set(used) <= {0, *colours}:
            return np.array([colours.get(code, 0) for code in used], np.uint8)[np.searchsorted(used, codes)]
    if stored.coloured:
        raise FssError(
            f"{name} is an RGB image whose colours no class list gives. "
            "Save label maps as palette or grey PNGs, or list each class as name:R,G,B in labelmap.txt."
        )
    if not 0 <= stored.values.min() <= stored.values.max() <= IGNORE:
        raise FssError(f"{name} holds values outside 0 to {IGNORE}. Number the classes from 1.")
    return stored.values.astype(np.uint8)


def _two_toned(stored: _Stored) -> NDArray[np.bool_] | None:
    """The bright side of a mask whose edges are blurred, by JPEG or by a brush. None if it has more tones."""
    levels = np.asarray(stored.image.convert("RGB")).max(-1) if stored.coloured else stored.values
    level = np.median(levels[levels > levels.max() // 2]) if levels.any() else 1
    inside = levels > level / 2
    step = max(inside.shape) // CHECKED_SIDE + 1
    tones = (np.asarray(stored.image.convert("RGB")) if stored.coloured else levels[..., None])[::step, ::step]
    for side in (inside[::step, ::step], ~inside[::step, ::step]):
        core = tones[ndimage.binary_erosion(side, iterations=3)].astype(np.float32)
        if len(core) and (np.abs(core - np.median(core, 0)).max(1) > 0.2 * level + 1).mean() > 0.02:
            return None
    # A label map's small class numbers are as dark as background, but form flat areas.
    if not stored.lossy and stored.file_format not in ("WEBP", "AVIF"):
        sample = stored.values[::step, ::step]
        if len(_distinct(sample[ndimage.minimum_filter(sample, 5) == ndimage.maximum_filter(sample, 5)])) > 2:
            return None
    return inside


def _background(stored: _Stored, used: list[int]) -> int:
    """0, unless a palette was reordered so that another entry is the black one."""
    palette = stored.image.getpalette() if stored.image.mode == "P" else None
    black = [index for index in used if palette and palette[3 * index : 3 * index + 3] == [0, 0, 0]]
    return black[0] if len(black) == 1 and len(used) <= 2 and black != [IGNORE] else 0


def _chosen(value: int | str, stored: _Stored) -> int:
    try:
        return colour_code(*ImageColor.getrgb(str(value))[:3]) if stored.coloured else int(value)
    except ValueError:
        return -1


def read_mask(picture: Picture, value: int | str | None = None, remedy: str = CHOOSE_ONE) -> Labels:
    """One object's mask as 0, 1 and IGNORE. ``value`` picks a label or colour out of several. It may be empty."""
    stored, name = _decode(picture), describe(picture, "mask")
    used = _distinct(stored.values)
    if value is None and (stored.lossy or len(used) > EDGE_VALUES):
        inside = _two_toned(stored)
        if inside is not None:
            return inside.view(np.uint8)
    if stored.lossy:
        raise FssError(f"{name} is a JPEG of more than an object on black. Save the mask as a PNG.")
    ignored = IGNORE if len(used) > 2 and not stored.coloured else None
    classes = [number for number in used if number not in (_background(stored, used), ignored)]
    if value is not None:
        if _chosen(value, stored) not in used:
            raise FssError(f"{name} has no pixel of the value {value}. It holds {stored.spell(used)}.")
        classes = [_chosen(value, stored)]
    if len(classes) > 1:
        raise FssError(f"{name} marks {len(classes):,} classes ({stored.spell(classes)}). {remedy}")
    mask = np.isin(stored.values, classes).view(np.uint8)
    if ignored is not None and classes != [ignored]:
        mask[stored.values == ignored] = IGNORE
    return mask


def box_mask(box: Sequence[float], shape: tuple[int, int], name: str) -> NDArray[np.bool_]:
    """``box`` is left, top, right and bottom, in pixels of the upright image. It may overhang by a tenth."""
    size = np.array(shape[::-1] * 2)
    edges = np.array(box, float)
    if edges.shape != (4,) or not ((np.abs(edges / size - 0.5) <= 0.6).all() and (edges[2:] - edges[:2] > 1).all()):
        raise FssError(
            f"{','.join(f'{edge:g}' for edge in edges.ravel())} is no box in {name}, which is {shape[1]} x {shape[0]}. "
            "Write left,top,right,bottom in pixels."
        )
    left, top, right, bottom = edges.clip(0, size).round().astype(int)
    mask = np.zeros(shape, bool)
    mask[min(top, shape[0] - 1) : max(bottom, 1), min(left, shape[1] - 1) : max(right, 1)] = True
    return mask
