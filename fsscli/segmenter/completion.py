"""Boxes, scribbles and masks of only some objects, made into masks of a whole image."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from fsscli.config.settings import IGNORE
from fsscli.formats.masks import Labels
from fsscli.models.encoders.base import Features
from fsscli.models.fitted.maps import resized
from fsscli.segmenter.head import Head, Support
from fsscli.segmenter.photos import Window

Mask = NDArray[np.bool_]
LEAST_FILL = 0.1  # of a box; an outline of less is not believed
UNLIKE = 0.55  # of the marked cells' usual likeness to their mean; what is less like it counts as background
SURE = 1.5  # a logit beyond which a guess about an unmarked pixel is kept


def _window_mask(window: Window, side: int) -> Mask:
    left, top, right, bottom = (np.array(window) * side).round().astype(int)
    mask = np.zeros((side, side), bool)
    mask[min(top, side - 1) : max(bottom, top + 1), min(left, side - 1) : max(right, left + 1)] = True
    return mask


def _own_logits(head: Head, image: Features, mask: Labels, text: Tensor | None) -> NDArray[np.float32]:
    answer = head.ask(image, [Support(image, mask)], text)
    assert answer is not None
    return resized(answer.logits[None], mask.shape)[0].cpu().numpy()


def _unlike(tokens: Tensor, marked: Mask) -> Mask:
    """The pixels whose cells look nothing like the marked ones. ``tokens`` is [h, w, C] of unit length."""
    shares = F.adaptive_avg_pool2d(torch.from_numpy(marked)[None].to(tokens), (tokens.shape[0], tokens.shape[1]))[0]
    likeness = tokens @ F.normalize((tokens * shares[..., None]).sum((0, 1)), dim=0)
    usual = (likeness * shares).sum() / shares.sum()
    floor = likeness.quantile(0.02).clamp(0, 0.3)  # what even unrelated cells of one image have in common
    return (resized(likeness[None], marked.shape)[0] < floor + UNLIKE * (usual - floor)).cpu().numpy()


def outlined(head: Head, image: Features, windows: Sequence[Window], text: Tensor | None) -> tuple[Mask, Mask]:
    """The objects in these boxes, and the boxes, at the head's size."""
    boxes = [_window_mask(window, head.side) for window in windows]
    boxed = np.logical_or.reduce(boxes)
    found = _own_logits(head, image, boxed.view(np.uint8), text) > 0
    objects = [box & found if (box & found).sum() > LEAST_FILL * box.sum() else box for box in boxes]
    return np.logical_or.reduce(objects), boxed


def completed(
    head: Head, image: Features, tokens: Tensor | None, marked: Mask, boxed: Mask, text: Tensor | None
) -> Labels:
    """One class's mask of 0, 1 and IGNORE, from its ``marked`` pixels. The rest is kept only where the head is sure."""
    unlike = np.ones_like(marked) if tokens is None else _unlike(tokens, marked)
    logits = _own_logits(head, image, np.where(marked, 1, np.where(unlike, 0, IGNORE)).astype(np.uint8), text)
    mask = np.where(logits > 0, 1, np.where(unlike & (logits < -SURE), 0, IGNORE)).astype(np.uint8)
    mask[boxed & (logits < 0)] = 0
    mask[marked] = 1
    return mask
