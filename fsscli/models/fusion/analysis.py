"""What fusion works out about each image by itself. None of it is trained."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsscli.models.encoders.base import Features

AFFINITY_SHARPNESS = 10
WORD_SHARPNESS = 100  # CLIP's own
MARGIN_SHARPNESS = 50
INSIDE, LEAST_CELLS = 0.8, 5  # a cell's share that is the object's, and the number of such cells, for it to count
NUISANCE_FLOOR = 0.5  # of the mean variance
QUERY_ONLY = ("detail", "affinity", "colour", "clip.dense", "clip.attention")


class Compact(nn.Module):
    """A fixed matrix, stored in 8 bits with a step a column."""

    codes: Tensor
    steps: Tensor

    def __init__(self, rows: int, columns: int) -> None:
        super().__init__()
        self.register_buffer("codes", torch.zeros(rows, columns, dtype=torch.int8))
        self.register_buffer("steps", torch.ones(columns))

    def set(self, values: Tensor) -> None:
        self.steps.copy_(values.abs().amax(0).clamp_min(1e-12) / 127)
        self.codes.copy_((values.to(self.steps) / self.steps).round())

    def forward(self) -> Tensor:
        return self.codes * self.steps


class Moments:
    """The running mean and covariance of tokens."""

    def __init__(self) -> None:
        self.count = 0
        self.first = self.second = torch.zeros((), dtype=torch.float64)

    def add(self, tokens: Tensor) -> None:
        rows = tokens.flatten(0, -2)
        self.count += len(rows)
        self.first, self.second = self.first + rows.sum(0).double(), self.second + (rows.T @ rows).double()

    @property
    def mean(self) -> Tensor:
        return self.first / self.count

    @property
    def covariance(self) -> Tensor:
        return self.second / self.count - self.mean.outer(self.mean)


def object_departures(tokens: Tensor, shares: Tensor) -> Tensor:
    """How the cells [N, C] inside one object differ from their mean, scaled so that every object counts alike."""
    inside = tokens[shares > INSIDE]
    return (inside - inside.mean(0)) / len(inside) ** 0.5 if len(inside) >= LEAST_CELLS else inside[:0]


class Whitening(nn.Module):
    """Unit-length principal components, each divided by its variance to ``power``. 0.5 would whiten fully."""

    mean: Tensor

    def __init__(self, channels: int, components: int, power: float) -> None:
        super().__init__()
        self.width, self.power = min(channels, components), power
        self.register_buffer("mean", torch.zeros(channels))
        self.axes = Compact(channels, self.width)

    def fit(self, moments: Moments, nuisance: Tensor | None = None) -> None:
        """``nuisance`` is a covariance of what should not count. The components are taken after whitening that."""
        first = torch.eye(len(self.mean), dtype=torch.float64)
        if nuisance is not None:
            spreads, directions = torch.linalg.eigh(nuisance.cpu())
            first = directions * (spreads / spreads.mean().clamp_min(1e-12) + NUISANCE_FLOOR) ** -0.5
        covariance = first.T @ moments.covariance.cpu() @ first
        variances, axes = (part.flip(-1)[..., : self.width] for part in torch.linalg.eigh(covariance))
        axes = first @ axes
        signs = axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()  # an eigenvector's own sign is arbitrary
        self.mean.copy_(moments.mean)
        self.axes.set(axes * signs * variances.clamp_min(variances[0] * 1e-6) ** -self.power)

    def forward(self, tokens: Tensor) -> Tensor:
        return F.normalize((tokens - self.mean) @ self.axes(), dim=-1)


def on_grid(maps: Tensor, grid: tuple[int, ...]) -> Tensor:
    """[B, h, w, C] to [B, N, C] on another grid."""
    return F.interpolate(maps.permute(0, 3, 1, 2), grid, mode="bilinear").flatten(2).mT


def analyse_cells(tokens: Tensor, detail: Tensor) -> Features:
    """``tokens`` and ``detail`` are DINOv2's last and middle block, whitened: [B, h, w, C]."""
    flat = tokens.flatten(1, 2)
    affinity = (flat * AFFINITY_SHARPNESS @ flat.mT).softmax(-1)
    return {
        "tokens": tokens,
        # What like cells share says which class they are. What is left says where their edges lie.
        "detail": detail - (affinity @ detail.flatten(1, 2)).view_as(detail),
        "affinity": affinity,
        "moment": flat.mT @ flat / flat.shape[1],
    }


def analyse_words(
    features: Features, affinity: Tensor, grid: tuple[int, ...], vocabulary: Tensor, scenery: int
) -> Features:
    """What CLIP says of DINOv2's cells. ``vocabulary`` [V, d] starts with ``scenery`` words for what is no object."""
    # CLIP knows the words and DINOv2 the extents, so CLIP's tokens are averaged over what DINOv2 finds alike.
    pooled = F.normalize(affinity @ on_grid(features["clip.dense"], grid), dim=-1)
    cosines = pooled @ vocabulary.T
    rivals = [(part * MARGIN_SHARPNESS).logsumexp(-1) for part in (cosines[..., :scenery], cosines)]
    return {
        "pooled": pooled,
        "words": (cosines * WORD_SHARPNESS).softmax(-1),
        "rivals": torch.stack(rivals, 1),
        "clip.dense": features["clip.dense"],
        "clip.attention": features["clip.attention"],
    }
