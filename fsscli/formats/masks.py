"""What a mask's values mean. docs/images.md has these rules as a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import ImageColor
from scipy import ndimage

from fsscli.config.settings import IGNORE
from fsscli.errors import FssError
from fsscli.formats.images import Picture
from fsscli.formats.maskfiles import BLACK, GREY_STEP, VOC_VOID, WHITE, MaskFile, border_of, open_mask, split_colours
from fsscli.formats.maskfiles import colour_code as colour_code
from fsscli.progress import Reporter

# [H, W]: 0 is background, 1..N are classes, IGNORE counts in no loss and no score.
Labels = NDArray[np.uint8]
MaskValue = int | str  # a number, a colour, or ALL

ALL = "all"
FIRST_GREY = 64  # a smaller value is a class number, and one from here on a grey that was picked to be seen
SPECK_PIXELS = 4
FEW_VALUES = 8
CHECKED_SIDE = 1024
SIDES = {"0": 0, "black": 0, "#000000": 0, "255": 1, "white": 1, "#ffffff": 1, ALL: 1}  # of a blurred mask
CHOOSE_ONE = f"Choose one with --mask-value, or take them as one class with --mask-value {ALL}."


@dataclass(frozen=True)
class Convention:
    """What a whole set's masks tell of each of them. A lone mask is judged by itself."""

    ground: Literal["black", "white", "either"] = "either"
    ignores_255: bool = False
    remedy: str = CHOOSE_ONE


LONE = Convention()


def _levels(mask: MaskFile) -> NDArray[Any]:
    """How bright each pixel looks."""
    if mask.palette:
        return split_colours(np.array(mask.palette + [BLACK] * 256)).max(-1)[mask.values]
    return split_colours(mask.values).max(-1) if mask.coloured else mask.values


def _has_two_tones(mask: MaskFile, inside: NDArray[np.bool_], level: float) -> bool:
    """Whether the object and the background are each of one tone, away from their edges."""
    step = max(inside.shape) // CHECKED_SIDE + 1
    values = (_levels(mask) if mask.palette else mask.values)[::step, ::step]
    tones = split_colours(values) if mask.coloured else values[..., None]
    for side in (inside[::step, ::step], ~inside[::step, ::step]):
        core = tones[ndimage.binary_erosion(side, iterations=3)].astype(np.float32)
        if len(core) and (np.abs(core - np.median(core, 0)).max(1) > 0.2 * level + 1).mean() > 0.02:
            return False
    return True


def _slopes(mask: MaskFile, levels: NDArray[Any]) -> bool:
    """Whether the values between black and the brightest form edges. Labels and ids form plateaus, however small."""
    top = int(levels.max())
    between = (levels > 0) & (levels < top)
    if top < FIRST_GREY or levels.min() < 0 or not (levels[between] > top // 4).any():
        return False
    ripple = 0.2 if len(mask.used) > FEW_VALUES else 0.1  # a mask that was once a JPEG has ripples along its edges
    middle = (levels > ripple * top) & (levels < (1 - ripple) * top)
    highest = ndimage.maximum_filter(levels, 3)
    flat = between & (highest == ndimage.minimum_filter(levels, 3))
    peaks = middle & (highest == levels)
    return bool(flat.sum() < 0.1 * between.sum() and peaks.sum() <= 0.3 * middle.sum())


def _blurred_object(mask: MaskFile) -> Labels | None:
    """The bright side of a mask whose edges were blurred, by JPEG, a brush or resizing. None for any other."""
    lossy = mask.jpeg or (mask.file_format in ("WEBP", "AVIF") and len(mask.used) > FEW_VALUES)
    if not lossy and (len(mask.used) < 3 or (mask.palette and len(mask.used) <= FEW_VALUES)):
        return None
    levels = _levels(mask)
    if not lossy and not _slopes(mask, levels):
        return None
    level = np.median(levels[levels > levels.max() // 2]) if levels.any() else 1
    inside = levels > level / 2
    if not _has_two_tones(mask, inside, level):
        return None
    labels = inside.astype(np.uint8)
    if len(mask.used) == 3 and not lossy:  # one grey along the edge is on neither side
        labels[(levels > levels.min()) & (levels < levels.max())] = IGNORE
    return labels


def _background(mask: MaskFile) -> int:
    """0, unless a palette was reordered, or the objects were painted in colours on white."""
    colours = {mask.colour_of(value): value for value in reversed(mask.used)}
    if mask.palette and len(mask.used) <= 2 and colours.get(BLACK, IGNORE) != IGNORE:
        return colours[BLACK]
    painted = mask.coloured and BLACK not in colours and WHITE in colours
    return WHITE if painted and (border_of(mask.values) == WHITE).mean() > 0.5 else 0


def _is_white(mask: MaskFile, value: int) -> bool:
    return mask.colour_of(value) == WHITE or (not mask.coloured and value == 65535)


def _may_ignore_255(mask: MaskFile) -> bool:
    """In colours and among ids that run up to it, 255 is a value like any other."""
    return not mask.coloured and mask.used[-1] == IGNORE and IGNORE - 1 not in mask.used


def _are_class_numbers(mask: MaskFile, values: Sequence[int]) -> bool:
    return bool(values) and (mask.palette is not None or max(values) < FIRST_GREY)


def _are_specks(marked: NDArray[np.bool_]) -> bool:
    return bool(np.bincount(ndimage.label(marked, np.ones((3, 3)))[0][marked]).max() <= SPECK_PIXELS)


def _role_of_255(mask: MaskFile, others: Sequence[int]) -> Literal["object", "ignored", "unclear"]:
    """In a mask that has these values too. They may be strays beside an object of 255, or classes."""
    marked, white = np.isin(mask.values, others), mask.values == IGNORE
    share = marked.sum() / white.sum()
    if border_of(white).mean() > 0.9:  # strokes on a ground that nobody labelled
        return "ignored"
    if share < 1 and _are_specks(marked):
        return "object" if share <= 0.05 else "unclear"
    return "ignored" if mask.palette or share > 0.02 else "unclear"


def _as_labels(mask: MaskFile, objects: Sequence[int], ignores_255: bool) -> Labels:
    labels = np.isin(mask.values, objects).view(np.uint8)
    if ignores_255:
        labels[mask.values == IGNORE] = IGNORE
    return labels


def _picked(mask: MaskFile, value: MaskValue) -> list[int]:
    """The values in use that a number or a colour names."""
    text = str(value).strip()
    if mask.one_bit and text == "1":
        text = "white"
    try:
        if text.removeprefix("-").isdecimal():
            return [used for used in mask.used if used == int(text) * (GREY_STEP if mask.coloured else 1)]
        colour = colour_code(*ImageColor.getrgb(text)[:3])
    except ValueError:
        raise FssError(f"--mask-value {value}: write a number, a colour such as '#ff0000', or {ALL}.") from None
    return [
        used for used in mask.used if (_is_white(mask, used) if colour == WHITE else mask.colour_of(used) == colour)
    ]


def is_all(value: MaskValue | None) -> bool:
    return str(value).strip().lower() == ALL


def _chosen_object(mask: MaskFile, value: MaskValue, convention: Convention) -> Labels:
    """The object that ``--mask-value`` names. It is empty if the mask lacks that value."""
    if mask.jpeg or (not is_all(value) and len(mask.used) > 3):
        blurred = _blurred_object(mask)
        if blurred is not None and (side := SIDES.get(str(value).strip().lower())) is not None:
            return (blurred == side).view(np.uint8)
    if mask.jpeg:
        raise FssError(f"{mask.name} is a JPEG, which blurs its values. Save the mask as a PNG.")
    background = _background(mask)
    others = [used for used in mask.used if used not in (background, IGNORE)]
    if is_all(value):
        ignores_255 = _may_ignore_255(mask) and (convention.ignores_255 or _are_class_numbers(mask, others))
        labels = _as_labels(mask, [used for used in mask.used if used != background], ignores_255)
        labels[mask.values < 0] = IGNORE
        return labels
    picked = _picked(mask, value)
    numbered = convention.ignores_255 or _are_class_numbers(mask, others[:1])
    return _as_labels(mask, picked, _may_ignore_255(mask) and numbered and IGNORE not in picked)


def _only_object(mask: MaskFile, convention: Convention) -> tuple[Labels, bool]:
    """The object of a mask that has one, and whether it is white."""
    blurred = _blurred_object(mask)
    if blurred is not None:
        return blurred, not mask.coloured or bool(np.median(split_colours(mask.values[blurred == 1]).min(-1)) > 200)
    if mask.jpeg:
        raise FssError(f"{mask.name} is a JPEG of more than an object on black. Save the mask as a PNG.")
    background = _background(mask)
    marked = [value for value in mask.used if value != background]
    others = marked[:-1] if _may_ignore_255(mask) else marked
    if others != marked and convention.ignores_255 and len(others) <= 1:
        return _as_labels(mask, others, True), False
    if len(marked) <= 1:
        return _as_labels(mask, marked, False), bool(marked) and _is_white(mask, marked[0])
    role = _role_of_255(mask, others) if others != marked else "unclear"
    if role == "object":
        return _as_labels(mask, [IGNORE], False), True
    if role == "ignored" and len(others) == 1 and background in mask.used and _are_class_numbers(mask, others):
        return _as_labels(mask, others, True), False
    classes = others if len(others) > 1 and _are_class_numbers(mask, others) else marked
    raise FssError(f"{mask.name} marks {len(classes):,} classes ({mask.spell(classes)}). {convention.remedy}")


def _ground(labels: Labels) -> str:
    """Whether an object that was read as white looks more like the paper that a black one was drawn on."""
    border, share = border_of(labels == 1).mean(), (labels == 1).mean()
    if border < 0.9 or not 0.5 < share < 1:
        return "black"
    return "white" if border == 1 and share > 0.75 else "either"


def ground_of(mask: MaskFile) -> str | None:
    """What one mask suggests as a set's ``Convention.ground``. None if it is blank or has no single object."""
    try:
        labels, white = _only_object(mask, LONE)
    except FssError:
        return None
    if labels.min() == labels.max():
        return None
    return _ground(labels) if white else "black"


def class_number(mask: MaskFile) -> int | None:
    """That of a mask that looks like a label map of one class, in which 255 would mean ignored."""
    others = [value for value in mask.used if value not in (_background(mask), IGNORE)]
    if mask.coloured or mask.jpeg or len(others) != 1 or not _are_class_numbers(mask, others):
        return None
    return None if IGNORE in mask.used and _role_of_255(mask, others) == "object" else others[0]


def _inverted(labels: Labels) -> Labels:
    return np.where(labels == IGNORE, labels, labels ^ 1)


def object_in(mask: MaskFile, value: MaskValue | None, convention: Convention) -> Labels:
    """``read_mask`` for one of a set's masks, which need not hold ``value``."""
    if value is not None:
        return _chosen_object(mask, value, convention)
    labels, white = _only_object(mask, convention)
    return _inverted(labels) if convention.ground == "white" and (white or not labels.any()) else labels


def read_mask(picture: Picture, value: MaskValue | None = None, reporter: Reporter | None = None) -> Labels:
    """One object's mask as 0, 1 and IGNORE. It may be empty.

    ``value`` picks a label or a colour out of several, or is ``all``. ``reporter`` hears of a mask read as inverted.
    """
    mask = open_mask(picture)
    if value is not None:
        labels = _chosen_object(mask, value, LONE)
        if not is_all(value) and not (labels == 1).any():
            raise FssError(f"{mask.name} has no pixel of the value {value}. It holds {mask.spell(mask.used)}.")
        return labels
    labels, white = _only_object(mask, LONE)
    ground = _ground(labels) if white else "black"
    note = (reporter or Reporter()).note
    if ground == "black":
        if white and border_of(labels == 1).mean() > 0.5 and (labels == 1).mean() > 0.5:
            note(f"{mask.name} is mostly white, and that is taken as the object. If not, give --mask-value black.")
        return labels
    if ground == "either":
        raise FssError(
            f"{mask.name} is mostly white, along its border too, so the object may be its black or its white part. "
            f"Say which with --mask-value black or --mask-value white."
        )
    note(
        f"Warning: {mask.name} is black on white, so its black part is taken as the object. "
        f"For the white part, give --mask-value white."
    )
    return _inverted(labels)


def _by_colour(mask: MaskFile, colours: Mapping[int, int]) -> dict[int, int] | None:
    """The label of each value in use, if a class list gives all their colours."""
    known: dict[int | None, int] = {BLACK: 0, VOC_VOID: IGNORE}
    known.update(colours.items())
    found = {value: known[mask.colour_of(value)] for value in mask.used if mask.colour_of(value) in known}
    if mask.palette and IGNORE in mask.used and mask.colour_of(IGNORE) not in colours:
        found[IGNORE] = IGNORE
    return found if len(found) == len(mask.used) else None


def labels_in(mask: MaskFile, numbers: Mapping[int, int], colours: Mapping[int, int], remedy: str) -> Labels:
    """A label map, by the label that a class list gives each value or each colour. Colours come first."""
    if mask.jpeg:
        raise FssError(f"{mask.name} is a JPEG, which blurs label values. Save label maps as PNGs.")
    found = _by_colour(mask, colours) if colours else None
    if found is None and mask.coloured:
        unlisted = [value for value in mask.used if value != BLACK and value not in colours]
        raise FssError(
            f"{mask.name} is an RGB image whose colours no class list gives ({mask.spell(unlisted)}). "
            "Save label maps as palette or grey PNGs, or list each class as name:R,G,B in labelmap.txt."
        )
    if found is None:
        found = {0: 0, IGNORE: IGNORE, **numbers}
        if unknown := [value for value in mask.used if value not in found]:
            raise FssError(f"{mask.name} holds the values [{mask.spell(unknown)}], which no class has. {remedy}")
        shown = {value: mask.colour_of(value) for value in mask.used if mask.palette and value}
        if any(colour and colours.get(colour, found[value]) != found[value] for value, colour in shown.items()):
            raise FssError(
                f"{mask.name} has a palette that agrees with the class list neither in its colours nor in its order. "
                "List each of its colours as name:R,G,B."
            )
    labels = np.array([found[value] for value in mask.used], np.uint8)
    if mask.values.dtype != np.uint8:
        return labels[np.searchsorted(mask.used, mask.values)]
    lookup = np.zeros(256, np.uint8)
    lookup[mask.used] = labels
    return lookup[mask.values]


def read_labels(picture: Picture, colours: Mapping[int, int] | None = None) -> Labels:
    """A label map: by index or grey level, or with ``colours``, from colour codes to labels."""
    mask = open_mask(picture, "label map")
    if mask.values.dtype == np.uint8 and not mask.jpeg and not colours:
        return mask.values.copy()
    return labels_in(mask, {value: value for value in range(IGNORE)}, colours or {}, "Number the classes from 1.")


def box_edges(box: Sequence[float], shape: tuple[int, int], name: str) -> list[float]:
    """``box`` is left, top, right and bottom, in pixels of the upright image. It may overhang by a tenth."""
    size = np.array(shape[::-1] * 2)
    edges = np.array(box, float)
    if edges.shape != (4,) or not ((np.abs(edges / size - 0.5) <= 0.6).all() and (edges[2:] - edges[:2] > 1).all()):
        raise FssError(
            f"{','.join(f'{edge:g}' for edge in edges.ravel())} is no box in {name}, which is {shape[1]} x {shape[0]}. "
            "Write left,top,right,bottom in pixels."
        )
    return edges.clip(0, size).tolist()
