"""The third step of inference: from log-chances [1 + classes, h, w] to one label a pixel."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from fsscli.errors import FssError, suggest
from fsscli.formats.masks import Labels
from fsscli.formats.names import class_key
from fsscli.models.fitted.maps import resized

DECIDED_SIDE = 2048  # a larger image's labels are decided at this size, and then enlarged smoothly
STRIP_PIXELS = 4_000_000
SPECK_PIXELS = 5  # a smaller region is never an object
LARGEST_SPECK = 4e-4  # of an image; a larger region always may be
SPECK_OF_WIDTH = 0.25  # between these, a speck has under this share of its class's usual width, squared
TOUCHING = np.ones((3, 3), bool)


@dataclass(frozen=True)
class Prediction:
    labels: Labels  # [height, width]: 0 is background, and n is classes[n - 1]
    classes: list[str]
    confidence: float  # 0..1, for ordering a review; it is not a calibrated probability
    presence: dict[str, float]  # by class, the chance that the image shows it, if the model tells
    certainty: NDArray[np.float32]  # on a grid of any size that spans the image: the chance of each place's label

    def mask(self, name: str) -> NDArray[np.bool_]:
        keys = [class_key(known) for known in self.classes]
        if class_key(name) not in keys:
            raise FssError(f"There is no class {name}. {suggest(name, self.classes)}")
        return self.labels == keys.index(class_key(name)) + 1


def speck_shares(masks: Sequence[Labels], count: int) -> list[float]:
    """For each of ``count`` labels, the share of an image below which a region of it is a speck.

    A class's usual width is twice its area over its outline in these examples. That keeps nuclei and cracks.
    """
    areas, outlines = np.zeros((2, 256))
    for labels in masks:
        areas += np.bincount(labels[::2, ::2].ravel(), minlength=256) / labels[::2, ::2].size
        for one, other in ((labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])):
            edges = one != other
            outlines += np.bincount(np.concatenate([one[edges], other[edges]]), minlength=256) / labels.size**0.5
    widths = np.divide(2 * areas, outlines, out=np.ones(256), where=outlines > 0)
    return np.minimum(SPECK_OF_WIDTH * widths[:count] ** 2, LARGEST_SPECK).tolist()


def likeliest(logs: Tensor, size: tuple[int, ...]) -> Labels:
    """Object against background first, and then the class."""
    odds = resized((logs[1:].logsumexp(0) - logs[0])[None], size)[0]
    labels, best = torch.zeros(size, dtype=torch.uint8, device=logs.device), torch.full_like(odds, -torch.inf)
    winners = logs[1:].max(0).indices.flatten()
    claimed = np.flatnonzero(logs.new_zeros(len(logs)).index_fill_(0, winners, 1).tolist()).tolist()
    for label in claimed:
        scores = resized(logs[None, label + 1], size)[0] if len(claimed) > 1 else odds
        labels.masked_fill_(scores > best, label + 1)
        best = best.maximum(scores)
    return labels.masked_fill_(odds <= 0, 0).cpu().numpy()


def without_specks(labels: Labels, shares: Sequence[float]) -> Labels:
    """Each speck goes to the larger object that it touches, or else to the background."""
    specks = np.zeros(labels.shape, bool)
    for label, window in enumerate(ndimage.find_objects(labels), 1):
        if window is not None:
            regions = ndimage.label(labels[window] == label, TOUCHING)[0]
            small = np.bincount(regions.ravel()) < max(SPECK_PIXELS, shares[label] * labels.size)
            small[0] = False
            specks[window] |= small[regions]
    cleaned = np.where(specks, 0, labels).astype(np.uint8)
    regions = ndimage.label(specks, TOUCHING)[0]
    for number, window in enumerate(ndimage.find_objects(regions), 1):
        around = tuple(slice(max(0, side.start - 1), side.stop + 1) for side in window)
        own = regions[around] == number
        neighbours = cleaned[around][ndimage.binary_dilation(own, TOUCHING)]
        if neighbours.any():
            cleaned[around][own] = np.bincount(neighbours[neighbours > 0]).argmax()
    return cleaned


def enlarged(labels: Labels, shape: tuple[int, ...]) -> Labels:
    """With smooth outlines, in strips, so that the result is all that takes memory."""
    if labels.shape == shape:
        return labels
    large, step = np.zeros(shape, np.uint8), max(1, STRIP_PIXELS // shape[1])
    small = torch.from_numpy(labels)
    for top in range(0, shape[0], step):
        centres = (torch.arange(top, min(top + step, shape[0])) + 0.5) * (len(small) / shape[0]) - 0.5
        centres = centres.clamp(0, len(small) - 1)
        above, below = small[centres.floor().long()], small[centres.ceil().long()]
        strip, best = torch.from_numpy(large[top : top + step]), torch.tensor(0.0)
        present = torch.cat([above, below]).unique().tolist()
        for label in present if present != [0] else ():
            rows = torch.lerp((above == label).float(), (below == label).float(), centres.frac()[:, None])
            shares = F.interpolate(rows[None], shape[1], mode="linear")[0]
            strip.masked_fill_(shares > best, label)
            best = shares.maximum(best)
    return large


def decide(logs: Tensor, shape: tuple[int, int], specks: Sequence[float]) -> Labels:
    scale = min(1, max(DECIDED_SIDE, *logs.shape[1:]) / max(shape))
    size = (max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale)))
    return enlarged(without_specks(likeliest(logs, size), specks), shape)
