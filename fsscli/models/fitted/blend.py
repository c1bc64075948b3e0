"""Weighing several maps of evidence into logits, by how each did on examples that it had not seen."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fsscli.config.settings import IGNORE
from fsscli.models.fitted.cells import own_tokens
from fsscli.models.fitted.maps import SUBCELLS, blurred, mask_loss, resized, resized_labels
from fsscli.models.ops import solve_positive

# What each map weighs before any example has spoken.
FIRST_GAINS = (2.0, 3.0, 0.4)
SECOND_GAINS = (0.7, 0.6, 1.0)
CAUTION = 0.01  # the penalty for leaving them
SAMPLES, STEPS, RATE = 12_000, 40, 0.25
HEAD_LIMIT = 8
COLOUR_REACH = 5
SELF_PENALTY = 3.0


class Blend(NamedTuple):
    gains: Tensor  # [maps, L]
    biases: Tensor  # [L]

    def logits(self, evidence: Tensor) -> Tensor:
        """[maps, L, H, W] to [L, H, W]."""
        return (self.gains[..., None, None] * evidence).sum(0) + self.biases[:, None, None]


def first_evidence(ridge: Tensor, head: Tensor) -> Tensor:
    """The ridge's maps, sharp and smooth, and the trained head's log-chances against the background."""
    against = resized((head - head[:1]).clamp(-HEAD_LIMIT, HEAD_LIMIT), ridge.shape[1:])
    return torch.stack([ridge, blurred(ridge, SUBCELLS / 2), against])


def second_evidence(logits: Tensor, cells: Tensor, pixels: Tensor) -> Tensor:
    """The first logits, and two ways in which an image corrects them by itself. ``pixels`` is uint8 [3, H, W]."""
    chances = logits.softmax(0)
    # How near a place's colour is to that of each label around it.
    colours = F.avg_pool2d(pixels.float() / 64, pixels.shape[1] // logits.shape[1])
    weights = chances.square()[:, None]
    nearby = blurred(weights * colours, COLOUR_REACH) / (blurred(weights, COLOUR_REACH) + 1e-4)
    closeness = -((nearby - colours).square().sum(1) + 0.02).log() / 2
    # What a linear fit of the image's own tokens to the chances makes of them.
    tokens = F.pad(own_tokens(cells)[:, :, 1::2].flatten(0, 1).flatten(1) * 2**0.5, (0, 1), value=0.3)
    gram = tokens.T @ tokens + SELF_PENALTY * torch.eye(tokens.shape[1], device=tokens.device)
    fitted = tokens @ solve_positive(gram, tokens.T @ F.avg_pool2d(chances, SUBCELLS).flatten(1).T)
    return torch.stack([logits, closeness, resized(fitted.T.unflatten(1, cells.shape[:2]), logits.shape[1:])])


def usual_blend(gains: Sequence[float], count: int, device: torch.device) -> Blend:
    return Blend(torch.tensor(gains, device=device)[:, None].repeat(1, count), torch.zeros(count, device=device))


def fit_blend(evidence: Sequence[Tensor], labels: Sequence[Tensor], gains: Sequence[float]) -> Blend:
    """For each image, ``evidence`` is [maps, L, H, W]. A label that no pixel has keeps the gains that all share."""
    maps, count = evidence[0].shape[:2]
    usual = usual_blend(gains, count, evidence[0].device)
    truth = torch.cat([resized_labels(own, e.shape[2:]).flatten() for own, e in zip(labels, evidence, strict=True)])
    frequency = torch.bincount(truth, minlength=IGNORE + 1)
    odds = (frequency[truth.long()] ** -0.5 * (truth != IGNORE)).cpu().double()  # rare labels are drawn more often
    if not frequency[1:IGNORE].any():
        return usual
    evenly = (torch.arange(SAMPLES) + 0.5) / SAMPLES * odds.sum()
    drawn = torch.searchsorted(odds.cumsum(0), evenly)
    weights = (1 / odds[drawn]).to(usual.gains)
    weights, drawn = weights / weights.mean(), drawn.to(truth.device)
    values, truth = torch.cat([e.flatten(2) for e in evidence], 2)[..., drawn], truth[drawn]
    free = (frequency[:count] > 0).float()

    shared, own, shifts = (values.new_zeros(shape, requires_grad=True) for shape in ((maps, 1), (maps, count), count))

    def blend() -> Blend:
        return Blend(usual.gains * (shared + own * free / 2).exp(), 2 * shifts * free)

    optimiser = torch.optim.Adam([shared, own, shifts], betas=(0.8, 0.95))
    for step in range(STEPS):
        optimiser.param_groups[0]["lr"] = RATE * (1 - step / STEPS)
        optimiser.zero_grad()
        with torch.enable_grad():
            departure = shared.square().sum() + shifts.square().mean() + 4 * own.square().mean(1).sum()
            (mask_loss(blend().logits(values[..., None])[..., 0], truth, weights) + CAUTION * departure).backward()
        optimiser.step()
    return Blend(*(part.detach() for part in blend()))
