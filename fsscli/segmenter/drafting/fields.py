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


def touching(mask: Mask, marked: Mask) -> Mask:
    """The pieces of ``mask`` that meet ``marked``."""
    numbers, count = pieces(mask)
    kept = np.zeros(count + 1, bool)
    kept[numbers[marked]], kept[0] = True, False
    return kept.take(numbers)


def overlap(first: Mask, second: Mask) -> float:
    """IoU."""
    return int(np.count_nonzero(first & second)) / max(1, int(np.count_nonzero(first | second)))


def stability(logits: Field) -> float:
    """How little the mask depends on the threshold, in 0..1."""
    return overlap(logits > 1, logits > -1)


def signed_distance(mask: Mask) -> Field:
    """To the outline, in cells, and positive inside. The image's edge is no outline."""
    if mask.all() or not mask.any():
        return np.where(mask, 1, -1).astype(np.float32) * sum(mask.shape)
    around = np.pad(mask, 1, constant_values=True)
    edge = mask & ~(around[:-2, 1:-1] & around[2:, 1:-1] & around[1:-1, :-2] & around[1:-1, 2:])
    distance = ndimage.distance_transform_edt(~edge)
    return np.where(mask, distance + 0.5, 0.5 - distance).astype(np.float32)


def depths(mask: Mask) -> Field:
    """``signed_distance`` at every other cell, which is exact enough to compare masks."""
    return signed_distance(mask[::2, ::2])
