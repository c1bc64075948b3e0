"""Boxes, scribbles and masks of only some objects, made into masks of a whole image."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from fsscli.config.settings import IGNORE
from fsscli.formats.masks import Labels
from fsscli.models.encoders.base import Features
from fsscli.models.fitted.maps import resized
from fsscli.segmenter.head import Head, Support
from fsscli.segmenter.photos import Pixels, Window

Mask = NDArray[np.bool_]
LEAST_FILL = 0.1  # of a box; an outline of less is not believed
STANDS_OUT = 0.76  # marks whose surroundings have less likeness than this are whole objects
# Below the first likeness is background, and above the second the class.
BESIDE_OBJECTS, AROUND_STROKES = (0.72, 0.95), (0.5, 0.72)
PLAIN_COLOURS, PLAIN_SHARE = 12, 0.85  # in a plain area, this share of pixels lies so near the usual colour
SURE = 1.0  # a logit beyond which the head settles what lies between


def _window_mask(window: Window, side: int) -> Mask:
    left, top, right, bottom = (np.array(window) * side).round().astype(int)
    mask = np.zeros((side, side), bool)
    mask[min(top, side - 1) : max(bottom, top + 1), min(left, side - 1) : max(right, left + 1)] = True
    return mask


def _own_logits(head: Head, image: Features, mask: Labels, text: Tensor | None) -> NDArray[np.float32]:
    answer = head.ask(image, [Support(image, mask)], text)
    assert answer is not None
    return resized(answer.logits[None], mask.shape)[0].cpu().numpy()


def _likeness(tokens: Tensor, marked: Mask) -> NDArray[np.float32]:
    """Each pixel's, to the marked ones: 1 as they are to each other, and 0 as the least like. Tokens are [h, w, C]."""
    centred = F.normalize(tokens - tokens.mean((0, 1)), dim=-1)
    shares = F.adaptive_avg_pool2d(torch.from_numpy(marked)[None].to(tokens), (tokens.shape[0], tokens.shape[1]))[0]
    cosines = centred @ (centred * shares[..., None]).sum((0, 1))
    usual, least = (cosines * shares).sum() / shares.sum(), cosines.quantile(0.1)
    return resized(((cosines - least) / (usual - least).clamp_min(1e-6))[None], marked.shape)[0].cpu().numpy()


def _first_guess(tokens: Tensor, marked: Mask) -> Labels:
    """By likeness alone. Marks that stand out from their surroundings are whole objects, and others lie inside one."""
    likeness = _likeness(tokens, marked)
    cells_away = ndimage.distance_transform_edt(~marked) * len(tokens) / len(marked)
    surroundings = likeness[(cells_away > 0.5) & (cells_away < 1.5)]
    stands_out = surroundings.size > 0 and np.median(surroundings) < STANDS_OUT
    unlike, alike = BESIDE_OBJECTS if stands_out else AROUND_STROKES
    mask = np.where(likeness > alike, 1, np.where(likeness < unlike, 0, IGNORE)).astype(np.uint8)
    if stands_out:
        # Another object's rim lies in cells that are mostly background.
        rims = ndimage.distance_transform_edt(likeness < (unlike + alike) / 2) * len(tokens) / len(marked) < 0.7
        mask[rims & (mask == 0)] = IGNORE
        mask[cells_away < 0.5] = 0
    mask[marked] = 1
    return mask


def flooded(pixels: Pixels, marked: Mask) -> Mask:
    """Marks that lie in a plain area, such as sky, grown to its edges. Other marks stay as they are."""
    colours = pixels.astype(np.float32)
    usual = np.median(colours[marked], axis=0)
    same = np.linalg.norm(colours - usual, axis=-1) < PLAIN_COLOURS
    around = ndimage.binary_dilation(marked, iterations=4) & ~ndimage.binary_dilation(marked, iterations=2)
    if not around.any() or min(same[marked].mean(), same[around].mean()) < PLAIN_SHARE:
        return marked
    return ndimage.binary_propagation(marked, mask=ndimage.binary_opening(same, iterations=2) | marked)


def outlined(
    head: Head, image: Features, pixels: Pixels | None, windows: Sequence[Window], text: Tensor | None
) -> Mask:
    """The objects in these boxes, at the head's size."""
    boxes = [_window_mask(window, head.side) for window in windows]
    boxed = np.logical_or.reduce(boxes)
    found = _own_logits(head, image, boxed.view(np.uint8), text) > 0
    objects = []
    for box in boxes:
        in_plain_area = pixels is not None and flooded(pixels, box).sum() > box.sum()
        objects.append(box if in_plain_area or (box & found).sum() <= LEAST_FILL * box.sum() else box & found)
    return np.logical_or.reduce(objects)


def completed(
    head: Head, image: Features, pixels: Pixels | None, tokens: Tensor | None, marked: Mask, text: Tensor | None
) -> Labels:
    """One class's mask of 0, 1 and IGNORE, from its ``marked`` pixels. What is in doubt stays unknown."""
    if tokens is None:
        return marked.view(np.uint8)  # the models without DINOv2 match the object alone
    mask = _first_guess(tokens, marked if pixels is None else flooded(pixels, marked))
    logits = _own_logits(head, image, mask, text)
    mask[(mask == IGNORE) & (logits > SURE)] = 1
    mask[(mask == 0) & (logits > 0)] = IGNORE
    return mask
