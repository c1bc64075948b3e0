"""What was fitted to the examples, applied to an image."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fsscli.devices import hardware
from fsscli.models.fitted.blend import Blend, first_evidence, second_evidence
from fsscli.models.fitted.cells import Basis, cell_features, own_tokens
from fsscli.models.fitted.detail import DetailNet, pixel_features
from fsscli.models.fitted.maps import CELL_PIXELS, resized
from fsscli.models.fitted.ridge import Ridge
from fsscli.segmenter.encoders import Codes, Encoders
from fsscli.segmenter.photos import Photo
from fsscli.segmenter.tiles import tiled_tokens
from fsscli.segmenter.views import ITSELF, View, view_pixels


def _beside(maps: Tensor, values: Sequence[float]) -> Tensor:
    """On the device of ``maps``. To index with a list, the host would wait for a GPU."""
    return hardware(maps.device).upload(torch.tensor(values))


def refined(logs: Tensor, labels: Sequence[int], logits: Tensor) -> Tensor:
    """Log-chances in which ``labels`` share what they had together as ``logits`` say. The others keep theirs."""
    rows = _beside(logs, labels)
    if len(labels) == len(logs):
        return logits.log_softmax(0)[rows.argsort()]
    logs = resized(logs, logits.shape[1:]).clone()
    logs[rows] = logits.log_softmax(0) + logs[rows].logsumexp(0)
    return logs


def mixed(coarse: Tensor, fine: Tensor, weight: Tensor) -> Tensor:
    """The logarithm of the mixed chances, on the grid of ``fine``, which has the share ``weight`` in them."""
    return resized(coarse.exp(), fine.shape[1:]).lerp(fine.exp(), weight).clamp_min_(1e-9).log_()


def detail_pixels(photo: Photo, cells: Tensor, view: View = ITSELF) -> Tensor:
    """uint8 [3, H, W], to go with these cells."""
    pixels = view_pixels(photo, view, (cells.shape[0] * CELL_PIXELS, cells.shape[1] * CELL_PIXELS))
    return hardware(cells.device).upload(torch.from_numpy(pixels)).permute(2, 0, 1)


@dataclass(frozen=True)
class Lens:
    """How an image becomes cells."""

    whole: Basis
    level: int = 1  # tiles along its longer side
    tiled: Basis | None = None

    def cells(self, encoders: Encoders, photo: Photo, codes: Codes) -> Tensor:
        fine = whole = self.whole.project(encoders.tokens(codes["dino"]))
        if self.tiled is not None:
            fine = self.tiled.project(tiled_tokens(encoders, photo, self.level, len(whole)))
        return cell_features(fine, whole)


@dataclass(frozen=True)
class Fit:
    lens: Lens
    ridge: Ridge
    first: Blend
    second: Blend
    net: DetailNet | None
    detailed: tuple[int, ...]  # the labels that ``net`` knows, in its order, with 0 first
    net_weights: tuple[float, ...]  # its share in each of them, beside the coarse chances

    def coarse(self, ridge_maps: Tensor, head: Tensor, cells: Tensor, pixels: Tensor) -> Tensor:
        logits = self.first.logits(first_evidence(ridge_maps, head))
        return self.second.logits(second_evidence(logits, cells, pixels)).log_softmax(0)

    def fine(self, coarse: Tensor, cells: Tensor, pixels: Tensor) -> Tensor:
        if self.net is None:
            return coarse
        embedded = self.net.embed(own_tokens(cells)[None])
        given = coarse[_beside(coarse, self.detailed)].log_softmax(0)
        logs = self.net(pixel_features(pixels)[None], embedded, given[None])[0].contiguous().log_softmax(0)
        return refined(
            coarse, self.detailed, mixed(given, logs, _beside(logs, self.net_weights).float()[:, None, None])
        )

    def log_chances(self, encoders: Encoders, photo: Photo, codes: Codes, head: Tensor) -> Tensor:
        """[L, H, W], given the trained head's."""
        cells = self.lens.cells(encoders, photo, codes)
        pixels = detail_pixels(photo, cells)
        return self.fine(self.coarse(self.ridge.maps(cells), head, cells, pixels), cells, pixels)
