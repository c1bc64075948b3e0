"""Masks and logits on a small grid that spans the image."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

Field = NDArray[np.float32]  # as logits, above 0 is inside
Mask = NDArray[np.bool_]

SURE = 8.0  # the logit of what is known


def resized(field: Field, shape: tuple[int, ...]) -> Field:
    return np.array(Image.fromarray(field).resize((shape[1], shape[0]), Image.Resampling.BILINEAR))


def pieces(mask: Mask) -> tuple[NDArray[np.int32], int]:
    """Each cell's piece, numbered from 1, and how many there are."""
    return ndimage.label(mask, np.ones((3, 3)))


def bounds(mask: Mask, margin: int = 0) -> tuple[slice, slice]:
    """The smallest window around a mask that is not empty, with a margin as far as the grid goes."""
    rows, columns = (np.flatnonzero(mask.any(axis)) for axis in (1, 0))
    return (
        slice(max(0, rows[0] - margin), rows[-1] + 1 + margin),
        slice(max(0, columns[0] - margin), columns[-1] + 1 + margin),
    )


def touching(mask: Mask, marked: Mask) -> Mask:
    """The pieces of ``mask`` that meet ``marked``."""
    found = mask & marked
    if found.any():
        window = bounds(mask)
        numbers, count = pieces(mask[window])
        kept = np.zeros(count + 1, bool)
        kept[numbers[found[window]]] = True
        found[window] = kept.take(numbers)
    return found


def overlap(first: Mask, second: Mask) -> float:
    """IoU."""
    return int(np.count_nonzero(first & second)) / max(1, int(np.count_nonzero(first | second)))


def stability(logits: Field) -> float:
    """How little the mask depends on the threshold, in 0..1."""
    return overlap(logits > 1, logits > -1)


def distance_to(marked: Mask) -> Field:
    """In cells. scipy's own last step, from the nearest cell to its distance, would take as long as the search."""
    nearest = ndimage.distance_transform_edt(~marked, return_distances=False, return_indices=True)
    rows, columns = (np.arange(count, dtype=np.int32) for count in marked.shape)
    return np.sqrt(((nearest[0] - rows[:, None]) ** 2 + (nearest[1] - columns) ** 2).astype(np.float32))


def signed_distance(mask: Mask) -> Field:
    """To the outline, in cells, and positive inside. The image's edge is no outline."""
    if mask.all() or not mask.any():
        return np.where(mask, 1, -1).astype(np.float32) * sum(mask.shape)
    around = np.pad(mask, 1, constant_values=True)
    edge = mask & ~(around[:-2, 1:-1] & around[2:, 1:-1] & around[1:-1, :-2] & around[1:-1, 2:])
    distance = distance_to(edge)
    return np.where(mask, distance + 0.5, 0.5 - distance)


def depths(mask: Mask) -> Field:
    """``signed_distance`` at every other cell, which is exact enough to compare masks."""
    return signed_distance(mask[::2, ::2])
