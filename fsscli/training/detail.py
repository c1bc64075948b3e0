"""Training a ``DetailNet`` on small crops of a few images. The same images always give the same weights."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsscli.config.settings import IGNORE
from fsscli.models.fitted.detail import DetailNet
from fsscli.models.fitted.maps import CELL_PIXELS, SUBCELLS, mask_loss, resized_labels
from fsscli.training.muon import Muon

CROP_CELLS = 4
# Of a step's crops: on a class, where the coarse logits are wrong, and anywhere.
ON_CLASSES, ON_ERRORS, ANYWHERE = 4, 3, 3
ANYWHERE_WEIGHT = 3  # they alone show how much of an image is plain background
STEPS, USUAL_CELLS, MOST_STEPS = 150, 4500, 260  # steps grow with the root of the number of cells
RATE, TOKEN_RATE, DECAY, WARMUP = 0.012, 0.0005, 0.05, 8
# A few images are easily learnt by heart, above all from their tokens.
TOKEN_DROPOUT, TOKEN_NOISE, CONTRAST_NOISE, COLOUR_NOISE = 0.5, 0.6, 0.2, 0.2


class Sample(NamedTuple):
    """An image of h x w cells, or crops of some stacked along a first axis."""

    pixels: Tensor  # ``pixel_features`` [6, 16h, 16w]
    tokens: Tensor  # [h, w, blocks, components]; a crop's have a margin of one cell
    logits: Tensor  # [L, 4h, 4w], from a fit that had not seen the place
    labels: Tensor  # [16h, 16w] uint8


def steps_for(samples: Sequence[Sample]) -> int:
    cells = sum(sample.tokens.shape[0] * sample.tokens.shape[1] for sample in samples)
    return min(MOST_STEPS, round(STEPS * (cells / USUAL_CELLS) ** 0.5))


class _Crops:
    def __init__(self, samples: Sequence[Sample]) -> None:
        self.samples, self.random = samples, np.random.RandomState(0)
        self.side = min(CROP_CELLS, *samples[0].tokens.shape[:2])
        truths = [resized_labels(sample.labels, sample.logits.shape[1:]) for sample in samples]
        known = self._places([truth != IGNORE for truth in truths])
        wrong = self._places([(t != s.logits.argmax(0)) & (t != IGNORE) for t, s in zip(truths, samples, strict=True)])
        by_class = [self._places([truth == label for truth in truths]) for label in range(1, len(samples[0].logits))]
        self.known, self.wrong = known, wrong if len(wrong) else known
        self.by_class = [places for places in by_class if len(places)] or [known]

    @staticmethod
    def _places(masks: list[Tensor]) -> NDArray[np.int32]:
        """Rows of image, cell row and cell column, one for each true subcell."""
        found = [np.argwhere(mask.cpu().numpy()).astype(np.int32) // SUBCELLS for mask in masks]
        return np.concatenate([np.insert(places, 0, image, axis=1) for image, places in enumerate(found)])

    def _crop(self, places: NDArray[np.int32]) -> Sample:
        image, *cell = places[self.random.randint(len(places))].tolist()
        sample, side = self.samples[image], self.side
        grid = sample.tokens.shape[:2]
        top, left = np.clip(cell - self.random.randint(side, size=2), 0, np.subtract(grid, side)).tolist()

        def window(maps: Tensor, scale: int) -> Tensor:
            return maps[..., top * scale : (top + side) * scale, left * scale : (left + side) * scale]

        rows, columns = (
            torch.arange(start - 1, start + side + 1, device=sample.tokens.device).clamp(0, cells - 1)
            for start, cells in zip((top, left), grid, strict=True)
        )
        return Sample(
            window(sample.pixels, CELL_PIXELS),
            sample.tokens[rows[:, None], columns],
            window(sample.logits, SUBCELLS),
            window(sample.labels, CELL_PIXELS),
        )

    def _noise(self, like: Tensor, *shape: int) -> Tensor:
        return torch.from_numpy(self.random.standard_normal((len(like), *shape))).to(like, non_blocking=True)

    def _varied_pixels(self, pixels: Tensor) -> Tensor:
        gains = 1 + CONTRAST_NOISE * (self._noise(pixels, 1, 1, 1) + self._noise(pixels, 6, 1, 1) / 3)
        pixels = pixels * gains
        pixels[:, :3] += CONTRAST_NOISE * (self._noise(pixels, 1, 1, 1) + self._noise(pixels, 3, 1, 1) / 2)
        drift = self._noise(pixels, 1, 3, 3)
        mixing = torch.eye(3, device=pixels.device) + COLOUR_NOISE * (drift - drift.mean(-1, keepdim=True))
        return (mixing @ pixels.flatten(2).unflatten(1, (2, 3))).view(pixels.shape)

    def _varied_tokens(self, tokens: Tensor) -> Tensor:
        others = [self.samples[image].tokens[row, column] for image, row, column in self._anywhere(len(tokens))]
        tokens = tokens + TOKEN_NOISE * self._noise(tokens, 1, 1, 1, 1) * torch.stack(others)[:, None, None]
        kept = torch.from_numpy(self.random.rand(len(tokens), 1, 1, *tokens.shape[3:]) > TOKEN_DROPOUT)
        return tokens * (kept.to(tokens, non_blocking=True) / (1 - TOKEN_DROPOUT))

    def _anywhere(self, count: int) -> list[list[int]]:
        return self.known[self.random.randint(len(self.known), size=count)].tolist()

    def draw(self) -> Sample:
        pools = [self.by_class[self.random.randint(len(self.by_class))] for _ in range(ON_CLASSES)]
        pools += [self.wrong] * ON_ERRORS + [self.known] * ANYWHERE
        pixels, tokens, logits, labels = map(torch.stack, zip(*map(self._crop, pools), strict=True))
        return Sample(self._varied_pixels(pixels.float()), self._varied_tokens(tokens.float()), logits, labels)

    def turn(self) -> Callable[[Tensor], Tensor]:
        """One of the eight ways to mirror and turn maps."""
        transposed, *flips = self.random.rand(3) < 0.5
        axes = [axis for axis, flipped in zip((-1, -2), flips, strict=True) if flipped]
        return lambda maps: (maps.mT if transposed else maps).flip(axes)


def _loss(net: DetailNet, crops: _Crops) -> Tensor:
    batch, turn = crops.draw(), crops.turn()
    embedded = net.embed(batch.tokens)[..., SUBCELLS:-SUBCELLS, SUBCELLS:-SUBCELLS]
    logits = net(turn(batch.pixels), turn(embedded), turn(batch.logits))
    top, left = crops.random.randint(2, size=2).tolist()  # a quarter of the pixels tell as much as all
    logits, labels = logits[..., top::2, left::2], turn(batch.labels)[..., top::2, left::2]
    weights = torch.ones_like(labels, dtype=logits.dtype)
    weights[-ANYWHERE:] = ANYWHERE_WEIGHT
    return mask_loss(logits.transpose(0, 1).flatten(1), labels.flatten(), weights.flatten())


def train_detail(samples: Sequence[Sample], advance: Callable[[int], None]) -> DetailNet:
    """``advance`` hears of each of the ``steps_for(samples)``."""
    first, crops, steps = samples[0], _Crops(samples), steps_for(samples)
    net = DetailNet(len(first.logits), first.tokens[0, 0].numel()).to(first.logits.device)
    special = [*net.filters(), net.tokens.weight]
    others = [parameter for parameter in net.parameters() if not any(parameter is other for other in special)]
    groups = [
        {"params": net.filters(), "orthogonal": True, "peak": 0.75 * RATE},
        {"params": others, "orthogonal": False, "peak": RATE},
        {"params": [net.tokens.weight], "orthogonal": False, "peak": TOKEN_RATE},
    ]
    optimiser = Muon(groups, betas=(0.9, 0.98), weight_decay=DECAY, foreach=True)
    for step in range(steps):
        for group in optimiser.param_groups:
            group["lr"] = group["peak"] * min((step + 1) / WARMUP, 1, 1.5 * (1 - step / steps))
        optimiser.zero_grad()
        with torch.enable_grad():
            _loss(net, crops).backward()
        optimiser.step()
        advance(1)
    return net.requires_grad_(False).eval()
