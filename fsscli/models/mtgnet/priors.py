"""MTGNet's priors, Eq. 1 and 3 to 16. They have no weights.

Tokens are [..., N, d] and of unit length, attention is [..., N, N], and a prior is [..., n, N].
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from fsscli.models.ops import best_cosine, min_max


def text_similarity(text: Tensor, tokens: Tensor) -> Tensor:
    """Eq. 1. A padding row of ``text`` gives a map of zeros, here and in all that follows."""
    return min_max(text @ tokens.mT)


def propagate(prior: Tensor, attention: Tensor, tau: float) -> Tensor:
    """Eq. 3 to 5, threshold similarity propagation (TSP)."""
    return min_max((prior * (prior >= tau)) @ attention)


def description_weights(refined: Tensor, shares: Tensor, real: Tensor, sharpness: float) -> Tensor:
    """Not in the paper: weights [B, n] with mean 1, by how well each description finds the supports' masks.

    ``refined`` is [B, K, n, N] and ``shares`` [B, K, N].
    """
    overlap = (refined * shares[:, :, None]).sum(-1)
    fit = overlap / (refined.square().sum(-1) + shares.sum(-1, keepdim=True) - overlap).clamp_min(1e-6)  # a soft IoU
    return (fit.mean(1) * sharpness).masked_fill(~real, -torch.inf).softmax(1) * real.sum(1, keepdim=True)


def aggregate(refined: Tensor, weighted: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
    """Eq. 6 and 7: the maximum of ``refined`` and the mean of ``weighted``, over the ``real`` [B, n] descriptions."""
    return refined.amax(1), weighted.sum(1) / real.sum(1, keepdim=True)


def anchor_prototypes(refined: Tensor, support: Tensor, mask: Tensor) -> Tensor:
    """Eq. 8, with the softmax over foreground cells only, averaged over the shots: [B, n, d]."""
    weights = refined.exp() * mask[:, :, None]  # priors lie in 0..1, so the exponential is safe
    return (F.normalize(weights, p=1, dim=-1) @ support).mean(1)


def fuse_anchors(query: Tensor, refined: Tensor, prototypes: Tensor) -> Tensor:
    """Eq. 9 and 10 (TAFF), brought back to unit length for the cosines of Eq. 12."""
    return F.normalize(torch.baddbmm(query, refined.mT, prototypes), dim=-1)


def visual_similarity(query: Tensor, support: Tensor, mask: Tensor, attention: Tensor | None) -> Tensor:
    """Eq. 11 to 15 (FCWA) with the supports' ``attention``; without it, the plain highest cosine. [B, N]."""
    return min_max(best_cosine(query, support, mask, attention))
