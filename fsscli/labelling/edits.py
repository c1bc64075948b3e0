"""Reading a mask that a user has saved again, in whatever way their program saves."""

from collections.abc import Mapping
from itertools import combinations
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from scipy import ndimage

from fsscli.config.settings import IGNORE
from fsscli.formats.images import opened
from fsscli.formats.maskfiles import border_of
from fsscli.formats.masks import Labels
from fsscli.labelling.pictures import PALETTE
from fsscli.labelling.written import Conflict

NEAR = 14  # between a colour and the same one after a colour profile; the palette's nearest two are 32 apart
SOFT_EDGE = 7  # pixels; a flat patch this wide is a colour of its own
MAX_COLOURS = 20_000  # a photograph has more


def _on_black(image: Image.Image) -> NDArray[np.uint8]:
    """RGBA. An eraser leaves transparent pixels, which keep their old colour."""
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA")))


def _colours(image: Image.Image) -> tuple[NDArray[np.float64], NDArray[np.integer]]:
    """The colours in use, [colours, 3], and each pixel's place among them."""
    codes = _on_black(image).view("<u4")[..., 0]
    flat = codes.ravel()
    used = np.unique(np.concatenate([flat[:1], flat[1:][flat[1:] != flat[:-1]]]))
    return used.view(np.uint8).reshape(-1, 4)[:, :3].astype(float), np.searchsorted(used, codes)


def _blend_of(colours: NDArray[np.float64], ends: NDArray[np.float64]) -> NDArray[np.int64]:
    """For each colour that mixes two of ``ends``, the one that it has more of; else -1."""
    best, found = np.full(len(colours), float(NEAR)), np.full(len(colours), -1)
    for first, second in combinations(range(len(ends)), 2):
        step = ends[second] - ends[first]
        share = ((colours - ends[first]) @ step / (step @ step)).clip(0, 1)
        distance = np.linalg.norm(colours - ends[first] - share[:, None] * step, axis=1)
        found = np.where(distance < best, np.where(share > 0.5, second, first), found)
        best = np.minimum(best, distance)
    return found


def _in_patches(places: NDArray[np.integer]) -> NDArray[np.integer]:
    return np.unique(places[ndimage.minimum_filter(places, SOFT_EDGE) == ndimage.maximum_filter(places, SOFT_EDGE)])


def _by_colour(colours: NDArray[np.float64], places: NDArray[np.integer], known: list[int]) -> NDArray[np.int64]:
    """Each colour's label, or -1. A brush's soft edge goes to the nearer side."""
    distances = np.stack([np.linalg.norm(colours - PALETTE[label], axis=1) for label in known], 1)
    labels = np.where(distances.min(1) <= NEAR, np.array(known)[distances.argmin(1)], -1)
    if (labels < 0).any():
        soft = labels < 0
        soft[_in_patches(places)] = False
        ends = np.unique([0, *labels[labels >= 0]])
        blends = _blend_of(colours[soft], PALETTE[ends].astype(float))
        labels[soft] = np.where(blends >= 0, ends[blends], -1)
    return labels


def _is_one_paint(colours: NDArray[np.float64], places: NDArray[np.integer]) -> bool:
    """Whether the picture is one colour on black, perhaps with soft edges."""
    brightest = int(colours.sum(1).argmax())
    if (border_of(places) == brightest).mean() > 0.9 and len(colours) > 1:  # the paint may be the black part
        return False
    if (_blend_of(colours, np.stack([np.zeros(3), colours[brightest]])) < 0).any():
        return False
    return all(place == brightest or not colours[place].any() for place in _in_patches(places))


def _numbers(image: Image.Image, colours: NDArray[np.float64], known: list[int]) -> Labels | None:
    """The labels of a file that holds them as numbers, with no colours that tell the classes apart."""
    if image.mode == "P" and not any(image.getpalette() or []):
        return np.asarray(image)
    if not (colours == colours[:, :1]).all():
        return None
    levels = set(colours[:, 0].astype(int).tolist()) - {0, IGNORE}
    if levels and (levels <= set(known) or max(levels) <= 2 * NEAR):
        return _on_black(image)[..., 0].copy()
    return None


def read_numbers(path: Path) -> Labels:
    """A mask as fss wrote it."""
    with opened(path, "mask") as image:
        return np.asarray(image)


def read_edit(path: Path, classes: Mapping[int, str]) -> Labels:
    """By the folder's colours where the file has them, since programs reorder palettes; else by its numbers."""
    with opened(path, "mask") as stored:
        image = ImageOps.exif_transpose(stored)
    if image.mode.startswith("I"):
        values = np.asarray(image)
        image = Image.fromarray((values if values.max() <= IGNORE else values // 257).astype(np.uint8))
    known = [0, *classes, IGNORE]
    colours, places = _colours(image)
    if len(colours) > MAX_COLOURS:
        raise Conflict(f"{path} is a photograph, not a mask. Save only the mask there, or delete the file.")
    numbers = _numbers(image, colours, known)
    if numbers is not None:
        for strange in np.setdiff1d(numbers, known)[:1]:
            raise Conflict(f"{path} holds the value {strange}, which is no class. Correct it, or add to classes.txt.")
        return numbers
    labels = _by_colour(colours, places, known)
    if (labels >= 0).all():
        return labels.astype(np.uint8)[places]
    if not set(map(tuple, colours.tolist())) & set(map(tuple, PALETTE[1:].tolist())):
        if len(classes) == 1 and _is_one_paint(colours, places):
            painted = colours.sum(1) > colours.sum(1).max() / 2
            return np.where(painted, known[1], 0).astype(np.uint8)[places]
        indices = np.asarray(image)
        if image.mode == "P" and np.isin(indices, known).all() and not colours[places[indices == 0]].any():
            return indices  # other colours on the same numbers
    codes = [bytes(colour.astype(np.uint8)).hex() for colour in colours[labels < 0]]
    offered = ", ".join(f"#{PALETTE[number].tobytes().hex()} for {name}" for number, name in classes.items())
    raise Conflict(
        f"{path} has colours that are no class of its folder: #{', #'.join(codes[-5:])}. Paint in black for "
        f"the background and {offered}. To add a class, first add a line to classes.txt."
    )
