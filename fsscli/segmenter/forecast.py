"""How good masks will be: a class's expected IoU, and one image's place in a review."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from fsscli.config.settings import IGNORE
from fsscli.models.fitted.maps import resized_labels

LEAST_EXAMPLES = 2  # with exact masks; with fewer, none can be left out
OPTIMISM = 0.6


def pooled_iou(pairs: Iterable[tuple[Tensor, Tensor, Sequence[int]]], count: int) -> Tensor:
    """For each label, over pairs of found and true labels, each with the labels that its truth speaks of."""
    shared, united = torch.zeros(2, count)
    for found, truth, spoken_of in pairs:
        truth = resized_labels(truth.cpu(), found.shape)
        known = truth != IGNORE
        table = torch.bincount(truth[known].long() * count + found.cpu()[known], minlength=count**2).view(count, count)
        labels = list(spoken_of)
        shared[labels] += (table.diagonal() / found.numel())[labels]
        united[labels] += ((table.sum(0) + table.sum(1) - table.diagonal()) / found.numel())[labels]
    return shared / united.clamp_min(1e-9)


def expected_percent(iou: float, examples: int) -> float | None:
    """From the IoU on so many examples, left out in turn. New images vary more than a few examples do."""
    if examples < LEAST_EXAMPLES:
        return None
    return max(0.1, round(100 * (iou - OPTIMISM * iou * (1 - iou) / examples**0.5), 1))


def confidence(logs: Tensor, usual_shares: Sequence[float], strangeness: float) -> float:
    """The IoU that the chances expect of their own decision, less for what is unusual about the image.

    ``usual_shares`` says for each class which share of the examples shows it.
    """
    chances = logs.exp().flatten(1)
    best, labels = chances.max(0)
    # bincount would make the host wait for a GPU.
    areas = labels.new_zeros(len(logs)).scatter_add_(0, labels, torch.ones_like(labels))[1:]
    right = best.new_zeros(len(logs)).scatter_add_(0, labels, best)[1:]
    expected = right / (areas + chances[1:].sum(1) - right).clamp_min(1)
    by_class = torch.stack([areas.float(), expected, 1 - chances[1:].amax(1)], 1).tolist()
    scores, weights = [], []
    for (area, iou, sure), usual in zip(by_class, usual_shares, strict=True):
        scores.append(iou if area else sure * (1 - usual / 2))
        weights.append(1 if area else max(usual, 1 - sure, 0.01))
    return float(np.average(scores, weights=weights)) * (1 - strangeness)
