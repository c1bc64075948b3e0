"""Small operations on the maps of one image."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fsscli.config.settings import IGNORE

SUBCELLS = 4  # along a cell's side, in a coarse map
CELL_PIXELS = 16  # the same in a detailed one


def resized(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """[L, h, w] to [L, *size], bilinearly."""
    return maps if maps.shape[1:] == size else F.interpolate(maps[None], size, mode="bilinear")[0]


def resized_labels(labels: Tensor, size: tuple[int, ...]) -> Tensor:
    return F.interpolate(labels[None, None], size, mode="nearest-exact")[0, 0]


def blurred(maps: Tensor, reach: float) -> Tensor:
    """The Gaussian mean of [..., h, w] around each place, within the map. ``reach`` is its deviation."""

    def weights(count: int) -> Tensor:
        steps = torch.arange(count, device=maps.device)
        distances = (steps[:, None] - steps) / reach
        # Far weights are cut to 0, since denormal numbers slow a processor down.
        return (-distances.square() / 2).masked_fill(distances.abs() > 6, -torch.inf).softmax(1)

    return weights(maps.shape[-2]) @ maps @ weights(maps.shape[-1]).T


def label_shares(labels: Tensor, count: int, size: tuple[int, int]) -> Tensor:
    """The share of each place that has each of ``count`` labels: [L, *size]. Unknown pixels count for none."""
    samples = 3
    fine = resized_labels(labels, (size[0] * samples, size[1] * samples))
    return F.avg_pool2d((fine == torch.arange(count, device=labels.device)[:, None, None]).float(), samples)


def mask_loss(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """Cross-entropy, plus one less the mean soft IoU of the classes that occur. ``logits`` is [L, P] for P pixels."""
    weights = weights * (labels != IGNORE)
    truth = (labels == torch.arange(len(logits), device=logits.device)[:, None]) * weights
    logs = logits.log_softmax(0)
    chances = logs.exp()[1:]
    shared = (chances * truth[1:]).sum(1)
    united = (chances * weights + truth[1:]).sum(1) - shared
    occurs = truth[1:].sum(1) > 0
    missed = ((1 - (shared + 1) / (united + 1)) * occurs).sum() / occurs.sum().clamp_min(1)
    return missed - (logs * truth).sum() / weights.sum().clamp_min(1)
