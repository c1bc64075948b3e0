"""A kernel ridge regression from a cell's features to the labels of its subcells.

It has a closed form, and so has what it would have said of an example that it had not seen.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fsscli.models.fitted.maps import SUBCELLS, label_shares

LANDMARKS = 800  # cells of the examples, whose kernels span the fitted function
PENALTY, JITTER = 0.5, 3e-3
CONSTANT = 0.3  # a feature that is the same everywhere
BALANCE, LANDMARK_BALANCE = 0.5, 0.7  # a cell counts by its labels' frequency to minus this power


def kernel(cells: Tensor, landmarks: Tensor) -> Tensor:
    """Of unit vectors [N, D] and [M, D]: [N, M + 1]. It is 0 where they are unrelated, which suits float32 sums."""
    return F.pad((cells @ landmarks.T).expm1_() / math.expm1(1), (0, 1), value=CONSTANT)


def _as_maps(outputs: Tensor, grid: tuple[int, ...]) -> Tensor:
    maps = F.pixel_shuffle(outputs.T.unflatten(1, grid), SUBCELLS)
    maps[0] += 1  # what resembles no landmark is background
    return maps


class Ridge(NamedTuple):
    landmarks: Tensor  # [M, D]
    weights: Tensor  # [M + 1, L * subcells]

    def maps(self, cells: Tensor) -> Tensor:
        """About 1 on a label's area and 0 elsewhere: [L, 4h, 4w] from cells [h, w, ...]."""
        return _as_maps(kernel(cells.flatten(0, 1).flatten(1), self.landmarks) @ self.weights, cells.shape[:2])


def _targets(labels: Tensor, count: int, grid: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Each cell's share of each label [N, L], and what the ridge should say of it [N, L * subcells]."""
    shares = label_shares(labels, count, (grid[0] * SUBCELLS, grid[1] * SUBCELLS))
    by_cell = F.avg_pool2d(shares, SUBCELLS).flatten(1).T
    shares[0] -= shares.sum(0)
    return by_cell, F.pixel_unshuffle(shares, SUBCELLS).flatten(1).T


def fit_ridge(
    cells: Sequence[Tensor], labels: Sequence[Tensor], count: int, folds: Sequence[Tensor]
) -> tuple[Ridge, list[Tensor]]:
    """The ridge, and each image's maps with every fold predicted from the others alone.

    For each image, ``cells`` is [h, w, ...], ``labels`` a map of ``count`` labels, and ``folds`` [h, w] numbers.
    Cells of fold -1 are never left out, and their maps say nothing.
    """
    rows = [image.flatten(0, 1).flatten(1) for image in cells]
    pairs = [_targets(own, count, image.shape[:2]) for image, own in zip(cells, labels, strict=True)]
    shares, targets = (torch.cat(parts) for parts in zip(*pairs, strict=True))
    fold_of, frequency = torch.cat([own.flatten() for own in folds]), shares.sum(0).clamp_min(1)
    weights = shares @ frequency**-BALANCE
    weights *= (weights > 0).sum() / weights.sum().clamp_min(1e-12)

    odds = (shares @ frequency**-LANDMARK_BALANCE).cpu() + 1e-9
    picked = torch.zeros(len(odds), dtype=torch.bool)
    picked[odds.multinomial(min(LANDMARKS, len(odds)), generator=torch.Generator().manual_seed(0))] = True
    picked = picked.to(shares.device)
    sizes = [len(image) for image in rows]
    landmarks = torch.cat([image[own] for image, own in zip(rows, picked.split(sizes), strict=True)]).float()
    kernels = torch.cat([kernel(image.float(), landmarks) for image in rows])

    def moments(chosen: Tensor) -> tuple[Tensor, Tensor]:
        own = kernels[chosen]
        weighted = own.T * weights[chosen]
        return weighted @ own, weighted @ targets[chosen]

    parts = {fold: moments(fold_of == fold) for fold in fold_of.unique().tolist()}
    penalty = F.pad(PENALTY * kernel(landmarks, landmarks)[:, :-1], (0, 1, 0, 1))
    penalty.diagonal().add_(JITTER)
    gram = sum((part[0] for part in parts.values()), penalty)
    moment = torch.stack([part[1] for part in parts.values()]).sum(0)
    unseen = torch.zeros_like(targets)
    for fold, (own_gram, own_moment) in parts.items():
        if fold >= 0:
            kept = F.pad(fold_of[picked] != fold, (0, 1), value=True)
            solved = torch.linalg.solve((gram - own_gram)[kept][:, kept], (moment - own_moment)[kept])
            unseen[fold_of == fold] = kernels[fold_of == fold][:, kept] @ solved
    maps = [_as_maps(own, image.shape[:2]) for own, image in zip(unseen.split(sizes), cells, strict=True)]
    return Ridge(landmarks, torch.linalg.solve(gram, moment).contiguous()), maps
