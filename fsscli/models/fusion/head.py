"""The trained part of fusion. States are [B, h, w, C], and logits [B, h, w, 1]."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsscli.models.encoders.dino import COLOUR_SCALE
from fsscli.models.ops import convolve, masked_mean

MESSAGE = 16
FINE = 12
REACHES = (1.5, 4.0)  # in cells: the deviations of a cell's Gaussian surroundings
FAR = 8  # channels that travel so far


def regions(logits: Tensor) -> Tensor:
    """Weights [B, 4, N] of the object, the background, the likeliest cells and the object's core."""
    flat = logits.flatten(1).float()
    shares = flat.sigmoid()
    weights = torch.stack([shares, 1 - shares, (2 * flat).softmax(1), shares.square()], 1)
    return weights / (weights.sum(-1, keepdim=True) + 1e-4)


def surroundings(maps: Tensor, reach: float) -> Tensor:
    """The Gaussian mean of [B, h, w, C] around each cell, within the grid."""
    steps = (torch.arange(cells, device=maps.device) for cells in maps.shape[1:3])
    rows, columns = ((-((step[:, None] - step) / reach).square() / 2).softmax(1) for step in steps)
    return (rows @ maps.permute(0, 3, 1, 2) @ columns.T).permute(0, 2, 3, 1)


def outline(shares: Tensor) -> Tensor:
    """The range of [B, h, w, 1] within each 3 x 3 cells: near 1 on the mask's edge, and near 0 elsewhere."""
    maps = shares.permute(0, 3, 1, 2)
    return (F.max_pool2d(maps, 3, 1, 1) + F.max_pool2d(-maps, 3, 1, 1)).permute(0, 2, 3, 1)


class Round(nn.Module):
    """Each cell hears from its surroundings, from the cells that DINOv2 finds alike, and from the prediction so far.

    Detail features count only on the outline, so that they can move an edge but not choose an object.
    """

    def __init__(self, width: int, detail: int) -> None:
        super().__init__()
        self.norm, self.message = nn.LayerNorm(width), nn.Linear(width, MESSAGE)
        self.near = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.widen = nn.Linear(2 * width + MESSAGE + len(REACHES) * FAR + 5 + detail, 2 * width)
        self.overall = nn.Linear(3 * width, 2 * width)
        self.narrow, self.score = nn.Linear(2 * width, width), nn.Linear(width, 1)

    def forward(
        self, state: Tensor, logits: Tensor, tokens: Tensor, affinity: Tensor, detail: Tensor
    ) -> tuple[Tensor, Tensor]:
        own, weights, shares = self.norm(state), regions(logits), logits.sigmoid()
        flat, message = own.flatten(1, 2), self.message(own)
        likeness = 2 * tokens @ F.normalize(weights @ tokens, dim=-1).mT  # the query, matched with itself
        heard = torch.cat([affinity @ message.flatten(1, 2), likeness], -1).unflatten(1, own.shape[1:3])
        far = torch.cat([shares, message[..., : FAR - 1]], -1)
        around = [convolve(self.near, own), *(surroundings(far, reach) for reach in REACHES)]
        local = self.widen(torch.cat([own, shares, *around, heard, detail * outline(shares.detach())], -1))
        overall = self.overall(torch.cat([(weights[:, :2] @ flat).flatten(1), flat.amax(1)], 1))
        state = state + self.narrow(F.gelu(local + overall[:, None, None]))
        return state, logits + self.score(state)


def _blur(maps: Tensor) -> Tensor:
    return F.avg_pool2d(F.avg_pool2d(maps, 3, 1, 1), 3, 1, 1)


class Upsampler(nn.Module):
    """Moves the boundary inside the cells, by their state and detail features, and by the image's colours."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.cells = nn.Sequential(nn.Linear(width, 64), nn.GELU(), nn.Linear(64, 4 * FINE))
        self.pixels, self.mix = nn.Conv2d(6, FINE, 3, padding=1), nn.Conv2d(FINE, FINE, 3, padding=1)
        self.score = nn.Linear(FINE, 1)

    def forward(self, state: Tensor, logits: Tensor, colour: Tensor) -> Tensor:
        """``colour`` holds each cell's pixels as channels. Returns [B, H, W]."""
        pixels = F.pixel_shuffle(colour.permute(0, 3, 1, 2), COLOUR_SCALE)

        def enlarged(maps: Tensor) -> Tensor:
            return F.interpolate(maps.contiguous(memory_format=torch.channels_last), pixels.shape[2:], mode="bilinear")

        coarse = logits.permute(0, 3, 1, 2)
        with torch.no_grad():  # each pixel's distance from the mean colours of the object and the background nearby
            means, distances = F.avg_pool2d(pixels, COLOUR_SCALE), []
            for side in (coarse, -coarse):
                weights = side.float().sigmoid().square()
                nearby = enlarged(_blur(weights * means) / (_blur(weights) + 1e-3))
                distances.append(((nearby - pixels).square().sum(1, keepdim=True) + 0.01).log() / 2)
        fine = enlarged(coarse)
        guide = torch.cat([pixels, *distances, 2 * (fine / 4).tanh()], 1).contiguous(memory_format=torch.channels_last)
        cells = enlarged(F.pixel_shuffle(self.cells(state).permute(0, 3, 1, 2), 2))
        mixed = F.relu(self.mix(F.relu(self.pixels(guide) + cells)))
        return fine[:, 0] + 2 * self.score(mixed.permute(0, 2, 3, 1))[..., 0]


class Presence(nn.Module):
    """Whether the class is there at all, from the cues where the mask would be. It does not train the mask."""

    def __init__(self, cues: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4 * cues + 3, 48), nn.GELU(), nn.Linear(48, 1))

    def forward(self, cues: Tensor, logits: Tensor) -> Tensor:
        flat, scores = cues.flatten(1, 2), logits.detach().flatten(1).float()
        weights, shares = regions(scores)[:, :3], scores.sigmoid()
        sizes = [scores.amax(1) / 4, (shares.mean(1) + 1e-4).log() / 3, masked_mean(shares[..., None], shares)[:, 0]]
        return self.layers(torch.cat([(weights @ flat).flatten(1), flat.amax(1), torch.stack(sizes, 1)], 1) / 2)[:, 0]
