"""MFGNet's SRM, ASPP and guided decoder step. Tokens are [B, h, w, width]."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsscli.devices import hardware
from fsscli.models.ops import convolve, joined_linear, masked_mean

MAP_GAIN = 10
RATES = (6, 12, 18)  # on the 60-cell grid of a 473-pixel image


class Standardise(nn.Module):
    """Gives each channel mean 0 and variance 1 on the features that it has observed."""

    sums: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("sums", torch.zeros(3, channels))  # of 1, x and x squared

    def observe(self, x: Tensor) -> None:
        rows = x.flatten(0, -2)
        self.sums += torch.stack([torch.full_like(rows[0], len(rows)), rows.sum(0), rows.square().sum(0)])

    def forward(self, x: Tensor) -> Tensor:
        mean, square = self.sums[1:] / self.sums[0]
        deviation = (square - mean**2).clamp_min(1e-12).sqrt()
        gain = 1 / (deviation + 0.02 * deviation.mean())  # a channel that hardly ever fires must not blow up
        return torch.addcmul(-mean * gain, x, gain)


class Separable(nn.Module):
    """A depthwise 3 x 3 convolution, then a 1 x 1 and a ReLU."""

    def __init__(self, width: int, rate: int = 1) -> None:
        super().__init__()
        self.rate = rate
        self.spread = nn.Conv2d(width, width, 3, padding=(rate, 0), dilation=rate, groups=width, bias=False)
        self.mix = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        padded = F.pad(x, (0, 0, self.rate, self.rate))  # oneDNN is ten times slower if it pads wide rows itself
        if hardware(x.device).differentiates_dilation_in_bfloat16:
            spread = convolve(self.spread, padded)
        else:
            with torch.autocast(x.device.type, enabled=False):
                spread = convolve(self.spread, padded.float())
        return self.mix(spread).relu_()


class Srm(nn.Module):
    """Eq. 6: the similarity map and the higher SRM's output decide a gate on the query's features."""

    def __init__(self, width: int, reading: str, chained: bool) -> None:
        super().__init__()
        self.reading = reading
        self.gate = nn.Linear(width * (2 if chained else 1), width)

    def forward(self, query: Tensor, similarity: Tensor, higher: Tensor | None) -> Tensor:
        if self.reading == "spatial":
            guided = similarity[..., None] * query
        else:  # one vector for the whole image, as in SENet
            guided = masked_mean(query.flatten(1, 2), similarity.flatten(1))[:, None, None].expand_as(query)
        return query * (self.gate(guided) if higher is None else joined_linear(self.gate, guided, higher)).sigmoid_()


class Aspp(nn.Module):
    """Eq. 7: atrous spatial pyramid pooling over the query's features and the support's prototype."""

    def __init__(self, width: int, cells: int, maps: int = 0) -> None:
        super().__init__()
        self.join = nn.Linear(2 * width + maps, width)
        self.point, self.pooled = nn.Linear(width, width), nn.Linear(width, width)
        self.atrous = nn.ModuleList(Separable(width, max(1, round(rate * cells / 60))) for rate in RATES)
        self.merge = nn.Linear((len(RATES) + 2) * width, width)

    def forward(self, query: Tensor, prototype: Tensor, maps: Sequence[Tensor] = ()) -> Tensor:
        """``maps`` [B, h, w] in 0..1 join the input, scaled so that a few of them weigh as much as the features."""
        scaled = [(values[..., None] - 0.5) * MAP_GAIN for values in maps]
        x = joined_linear(self.join, query, prototype[:, None, None], *scaled).relu_()
        whole = F.relu(self.pooled(x.mean((1, 2), keepdim=True)))
        return joined_linear(self.merge, self.point(x).relu_(), *(branch(x) for branch in self.atrous), whole).relu_()


class GuidedStep(nn.Module):
    """One application of Eq. 3's decoder: bring in one level of query features, then a residual convolution."""

    def __init__(self, width: int, method: str | None) -> None:
        super().__init__()
        self.method, self.refine = method, Separable(width)
        if method == "concat":
            self.join = nn.Linear(2 * width, width)

    def guide(self, state: Tensor, query: Tensor) -> Tensor:
        """Eq. 8 (``limited``) and the alternatives of Table 5."""
        match self.method:
            case "limited":
                return torch.addcmul(state, state.mean((1, 2), keepdim=True), query)
            case "concat":
                return joined_linear(self.join, state, query).relu_()
            case "product":
                return state * query
            case "matmul":  # the query's channel affinities with the state mix the state's channels
                rows = state.flatten(1, 2)
                affinity = query.flatten(1, 2).mT @ rows / rows.shape[1]
                return state + (rows @ affinity.softmax(1)).view_as(state)
        return state

    def forward(self, state: Tensor, query: Tensor) -> Tensor:
        state = self.guide(state, query)
        return state + self.refine(state)
