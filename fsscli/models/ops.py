"""Small operations on maps and masks that the architectures share."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsscli.devices import hardware


def min_max(maps: Tensor) -> Tensor:
    """Stretch the last axis to 0..1. A constant map becomes 0."""
    low = maps.amin(-1, keepdim=True)
    return (maps - low) / (maps.amax(-1, keepdim=True) - low).clamp_min(1e-7)


def coverage(masks: Tensor, grid: tuple[int, ...]) -> Tensor:
    """The share of each cell that is foreground: [B, K, S, S] to [B, K, h, w]."""
    rows, columns = (
        F.adaptive_avg_pool1d(torch.eye(pixels, device=masks.device), cells)
        for pixels, cells in zip(masks.shape[2:], grid, strict=True)
    )
    return rows.T @ (masks.float() @ columns)


def foreground(shares: Tensor) -> Tensor:
    """Cells [..., N] that are at least half covered. A small object keeps its best cells."""
    return (shares >= shares.amax(-1, keepdim=True).clamp_max(0.5)) & (shares > 0)


def select(mask: Tensor) -> tuple[Tensor, Tensor]:
    """Places [B, F] of the true cells of ``mask`` [B, N], padded to the largest count, and which are real."""
    width = max(int(mask.sum(1).max()), 1) if hardware(mask.device).prefers_loops else None
    places = mask.to(torch.uint8).argsort(dim=1, descending=True, stable=True)[:, :width]
    return places, mask.gather(1, places)


def take(tokens: Tensor, places: Tensor) -> Tensor:
    """Rows ``places`` [B, F] of ``tokens`` [B, N, C]."""
    offsets = torch.arange(len(tokens), device=tokens.device)[:, None] * tokens.shape[1]
    return tokens.flatten(0, 1).index_select(0, (places + offsets).flatten()).unflatten(0, places.shape)


def masked_mean(tokens: Tensor, weights: Tensor) -> Tensor:
    """The mean of ``tokens`` [..., N, C] under ``weights`` [..., N]; 0 if they are all 0."""
    weights = weights / weights.sum(-1, keepdim=True).clamp_min(1e-6)
    return (weights.unsqueeze(-2).to(tokens.dtype) @ tokens).squeeze(-2)


def solve_positive(matrices: Tensor, right: Tensor) -> Tensor:
    """``inverse(matrices) @ right`` for symmetric, positive definite ones, by steps that a CUDA graph can hold."""
    lower = torch.linalg.cholesky_ex(matrices)[0]
    return torch.linalg.solve_triangular(lower.mT, torch.linalg.solve_triangular(lower, right, upper=False), upper=True)


def best_cosine(query: Tensor, support: Tensor, mask: Tensor, mixing: Tensor | None = None) -> Tensor:
    """Each query cell's highest cosine with a support's foreground, averaged over the shots: [B, N].

    ``query`` is [B, N, C] of unit length, ``support`` [B, K, N, C] and ``mask`` [B, K, N]. ``mixing``
    [B, K, N, N] first replaces each foreground cell's cosines by a weighted sum of the foreground's.
    """
    if not hardware(mask.device).prefers_loops:
        return best_cosine_padded(query, support, mask, mixing)
    found = []
    for episode, shot in np.ndindex(*mask.shape[:2]):  # so that no foreground is padded to the batch's largest
        at = slice(episode, episode + 1), slice(shot, shot + 1)
        found.append(best_cosine_padded(query[at[0]], support[at], mask[at], None if mixing is None else mixing[at]))
    return torch.cat(found).unflatten(0, mask.shape[:2]).mean(1)


def best_cosine_padded(query: Tensor, support: Tensor, mask: Tensor, mixing: Tensor | None) -> Tensor:
    """``best_cosine`` as one product for the whole batch."""
    shots = mask.shape[1]
    places, real = select(mask.flatten(0, 1))
    keys = F.normalize(take(support.flatten(0, 1), places), dim=-1) * real[..., None]
    if mixing is not None:
        rows = take(mixing.flatten(0, 1), places)
        keys = rows.gather(2, places[:, None].expand(-1, places.shape[1], -1)) @ keys
    # Padding repeats the first key, which leaves every maximum as it is.
    keys = torch.where(real[..., None], keys, keys[:, :1]).reshape(len(query), -1, keys.shape[-1])
    return (keys @ query.mT).unflatten(1, (shots, -1)).amax(2).mean(1)


def joined_linear(layer: nn.Module, *parts: Tensor) -> Tensor:
    """A linear layer on the concatenation of ``parts``. Those after the first may broadcast, and are never spread."""
    assert isinstance(layer, nn.Linear)
    weights = layer.weight.split([part.shape[-1] for part in parts], 1)
    total = F.linear(parts[0], weights[0], layer.bias)
    for part, weight in zip(parts[1:], weights[1:], strict=True):
        total += F.linear(part, weight)
    return total


def convolve(layer: nn.Module, tokens: Tensor) -> Tensor:
    """Apply a 2-D layer to channels-last tokens [B, h, w, C]."""
    return layer(tokens.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
