"""HDMNet's decoder, without its base learner, and its distillation loss."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsscli.models.base import Output
from fsscli.models.chance import Dropout
from fsscli.models.mtgnet.transformer import WIDTH, Matching, Stage
from fsscli.models.ops import coverage, foreground, joined_linear, masked_mean

HIDDEN = 256
PRIORS = 3
PRIOR_GAIN = 10
STAGES = ((1, 2, 4), (2, 4, 2), (2, 8, 1))  # each one's stride, heads and reduction of the keys


def _resize(maps: Tensor, size: tuple[int, ...], align_corners: bool = False) -> Tensor:
    return maps if maps.shape[2:] == size else F.interpolate(maps, size, mode="bilinear", align_corners=align_corners)


class Affine(nn.Module):
    """What HDMNet's BatchNorm layers are in effect: their statistics stay at mean 0 and variance 1."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scale, self.shift = nn.Parameter(torch.ones(channels)), nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.shift[:, None, None], x, self.scale[:, None, None])


class Parse(nn.Module):
    """1 x 1 to 256, affine, 3 x 3, affine, 1 x 1, affine.

    Nothing in it is non-linear, so the weights are multiplied out into one narrow 3 x 3 kernel. The
    function and its gradients are the same, at a sixteenth of the cost.
    """

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.widen, self.narrow = nn.Linear(WIDTH, HIDDEN, bias=False), nn.Linear(HIDDEN, outputs, bias=False)
        self.mix = nn.Conv2d(HIDDEN, HIDDEN, 3, padding=1, bias=False)
        self.first, self.second, self.third = Affine(HIDDEN), Affine(HIDDEN), Affine(outputs)

    def forward(self, x: Tensor) -> Tensor:
        # The first shift is zero-padded with the rest, so it rides on a channel of ones.
        widen = torch.cat([self.widen.weight * self.first.scale[:, None], self.first.shift[:, None]], 1)
        narrow = self.narrow.weight * self.third.scale[:, None]
        narrowed = ((narrow * self.second.scale) @ self.mix.weight.flatten(1)).view(-1, HIDDEN, 3, 3)
        kernel = torch.einsum("omyx,mi->oiyx", narrowed, widen)
        x = F.pad(x.permute(0, 2, 3, 1), (0, 1), value=1.0).permute(0, 3, 1, 2)
        return F.conv2d(x, kernel, narrow @ self.second.shift + self.third.shift, padding=1)


class Decoder(nn.Module):
    def __init__(self, channels: int, dropout: float, feature_dropout: float) -> None:
        super().__init__()
        self.dropout = Dropout(feature_dropout, channels=True)
        sides = {"query": PRIORS, "support": 0}
        self.reduce = nn.ModuleDict({side: nn.Linear(channels, HIDDEN, bias=False) for side in sides})
        self.merge = nn.ModuleDict({side: nn.Linear(2 * HIDDEN + n, WIDTH, bias=False) for side, n in sides.items()})
        self.stages = nn.ModuleList(Stage(stride, heads, reduction, dropout) for stride, heads, reduction in STAGES)
        self.matching = nn.ModuleList(Matching(dropout) for _ in self.stages)
        self.add_priors = nn.ModuleList(
            nn.Sequential(nn.Conv2d(WIDTH + PRIORS, WIDTH, 3, padding=1, bias=False), Affine(WIDTH), nn.ReLU())
            for _ in self.stages
        )
        self.parse = nn.ModuleList(Parse(WIDTH) for _ in self.stages)
        self.head = Parse(2)

    def forward(self, query: Tensor, support: Tensor, shares: Tensor, priors: Tensor) -> Output:
        """``query`` [B, h, w, C], ``support`` [B, K, h, w, C], its ``shares`` [B, K, h, w], ``priors`` [B, 3, h, w]."""
        priors = _resize(priors, query.shape[1:3])
        tokens, batch = self._embed(query, support, shares, priors), len(query)
        matched, correlations = [], []
        for stage, matching in zip(self.stages, self.matching, strict=True):
            tokens = stage(tokens)  # queries and supports share the weights but never meet here
            mask = foreground(coverage(shares, tokens.shape[1:3]).flatten(2))
            features, correlation = matching(*tokens.split([batch, len(tokens) - batch]), mask)
            matched.append(features)
            correlations.append(correlation)

        state = None
        for features, add_priors, parse in reversed(list(zip(matched, self.add_priors, self.parse, strict=True))):
            grid = features.shape[1:3]
            x = torch.cat([features, _resize(priors, grid, align_corners=True).permute(0, 2, 3, 1)], -1)
            x = add_priors(x.permute(0, 3, 1, 2))
            if state is None:
                state = F.relu(parse(x))
            else:
                state = _resize(state, grid)
                state = state + F.relu(parse(x + state))
        scores = self.head(state).float()
        return Output(scores[:, 1] - scores[:, 0], correlations)

    def _embed(self, query: Tensor, support: Tensor, shares: Tensor, priors: Tensor) -> Tensor:
        """The queries' tokens followed by the supports': [B + B * K, h, w, WIDTH]."""
        query, support = (
            self.dropout(F.relu(self.reduce[side](x), inplace=True))
            for side, x in (("query", query), ("support", support))
        )
        prototypes = masked_mean(support.flatten(2, 3), shares.flatten(2))[:, :, None, None]
        query = joined_linear(self.merge["query"], query, prototypes.mean(1), priors.permute(0, 2, 3, 1) * PRIOR_GAIN)
        return F.relu(torch.cat([query, joined_linear(self.merge["support"], support, prototypes).flatten(0, 1)]))


def distillation_loss(correlations: list[Tensor], target: Tensor) -> Tensor:
    """Each stage's correlation map learns from the next coarser one, and the coarsest from the target."""
    teachers = [*correlations[1:], torch.where(target == 1, 1.0, -1e9)]
    terms = []
    for student, teacher in zip(correlations, teachers, strict=True):
        teacher = _resize(teacher.detach().float()[:, None], student.shape[1:]).flatten(1).softmax(1)
        terms.append(F.kl_div(student.float().flatten(1).log_softmax(1), teacher, reduction="batchmean"))
    return torch.stack(terms).mean()
