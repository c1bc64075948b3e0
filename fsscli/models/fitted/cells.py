"""DINOv2's tokens as the features that are fitted to. Tokens are [h, w, blocks, C], from early block to last."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fsscli.models.fitted.maps import resized

DEPTHS = (4 / 12, 7 / 12, 9 / 12, 1)  # of the blocks that are read, as shares of the last
COMPONENTS = 192  # of each block
WHITENING = 0.25  # each component is divided by its variance to this power
SAMPLED_TOKENS = 2300
PROJECTED_AT_ONCE = 4096  # tokens; those of many tiles are not copied whole
AFFINITY_SHARPNESS = 10
OWN, NEAR, ALIKE = 0.75, 0.5, 0.43  # the lengths of a cell's three parts; together they have unit length


class Basis(NamedTuple):
    """The principal components of the examples' own tokens, which show what varies in images of their kind."""

    mean: Tensor  # [blocks, C]
    axes: Tensor  # [blocks, C, components]

    def project(self, tokens: Tensor) -> Tensor:
        """Unit vectors [h, w, blocks, components]."""
        parts = [
            F.normalize((part - self.mean).transpose(0, 1) @ self.axes, dim=-1).transpose(0, 1)
            for part in tokens.flatten(0, 1).split(PROJECTED_AT_ONCE)
        ]
        return torch.cat(parts).unflatten(0, tokens.shape[:2])


def sample_tokens(tokens: Tensor, images: int) -> Tensor:
    """One of so many images' share of what ``fit_basis`` needs: [n, blocks, C]."""
    rows = tokens.flatten(0, 1)
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))
    return rows[order[: SAMPLED_TOKENS // images + 1].to(rows.device)]


def fit_basis(samples: Sequence[Tensor]) -> Basis:
    rows = torch.cat(list(samples)).transpose(0, 1)
    mean = rows.mean(1)
    centred = rows - mean[:, None]
    variances, axes = (part.flip(-1)[..., :COMPONENTS] for part in torch.linalg.eigh(centred.mT @ centred))
    variances = variances.maximum(variances[:, :1] * 1e-4).clamp_min(1e-8)
    return Basis(mean, (axes * variances[:, None] ** -WHITENING).contiguous())


def _scaled(parts: Tensor, length: float) -> Tensor:
    return F.normalize(parts, dim=-1) * (length / parts.shape[2] ** 0.5)


def cell_features(fine: Tensor, whole: Tensor) -> Tensor:
    """Each cell's own tokens, the mean of its neighbours', and the mean of like cells': [h, w, 8, components].

    Both are projected tokens. ``whole`` is from one look at the whole image, and ``fine`` is the same or from tiles.
    """
    grid = whole.shape[:2]
    near = F.avg_pool2d(whole[:, :, 1::2].flatten(2).permute(2, 0, 1), 3, 1, 1)
    last = whole[:, :, -1].flatten(0, 1)
    alike = (last * AFFINITY_SHARPNESS @ last.T).softmax(-1) @ whole[:, :, 2:].flatten(0, 1).flatten(1)
    around = [
        resized(maps, fine.shape[:2]).permute(1, 2, 0).unflatten(-1, (2, -1))
        for maps in (near, alike.T.unflatten(1, grid))
    ]
    return torch.cat([_scaled(fine, OWN), _scaled(around[0], NEAR), _scaled(around[1], ALIKE)], 2)


def own_tokens(cells: Tensor) -> Tensor:
    """The part of ``cell_features`` that is the cell's alone, at unit length: [h, w, blocks, components]."""
    return cells[:, :, : len(DEPTHS)] / OWN
