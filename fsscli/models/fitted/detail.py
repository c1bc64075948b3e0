"""A small convolutional network that corrects coarse logits by the image's pixels and tokens."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsscli.models.fitted.maps import SUBCELLS, blurred, resized

FINE, COARSE = 16, 32  # channels at a half and at a quarter of the pixels' resolution
LOG_LIMIT = 8


def pixel_features(pixels: Tensor) -> Tensor:
    """uint8 [3, H, W] to [6, H, W]: the colours, and their departure from their surroundings.

    Each is scaled by the image's own contrast, so that a dim image counts like a bright one.
    """
    colours = pixels.float()
    local = colours - resized(blurred(F.avg_pool2d(colours, 8), 2), colours.shape[1:])
    overall = colours - colours.mean((1, 2), keepdim=True)
    return torch.cat([overall / (colours.std() + 4), local / (local.std() + 2)]) / 1.5


def _enlarged(maps: Tensor, factor: int) -> Tensor:
    return F.interpolate(maps.contiguous(memory_format=torch.channels_last), scale_factor=factor, mode="bilinear")


class _Zeroed(nn.Module):
    """A layer that starts at zero, and so leaves the host program's random numbers alone."""

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            nn.init.zeros_(parameter)


class _Linear(_Zeroed, nn.Linear):
    pass


class _Conv(_Zeroed, nn.Conv2d):
    pass


class DetailNet(nn.Module):
    """Untrained, it only enlarges the logits that it is given."""

    def __init__(self, labels: int, token_width: int) -> None:
        super().__init__()
        self.tokens, self.hints = _Linear(token_width, COARSE), _Conv(2 * labels, COARSE, 1)
        self.stem, self.fine = _Conv(6, FINE, 4, 2, 1), _Conv(FINE, FINE, 3, padding=1)
        self.down, self.coarse = _Conv(FINE, COARSE, 4, 2, 1), _Conv(COARSE, COARSE, 3, padding=1)
        self.up, self.mix = _Conv(COARSE, FINE, 1), _Conv(FINE, FINE, 3, padding=1)
        self.coarse_out, self.fine_out = _Conv(COARSE, labels, 1), _Conv(FINE, 4 * labels, 1)
        random = torch.Generator().manual_seed(0)
        for weight in (*self.filters(), self.hints.weight):
            nn.init.kaiming_normal_(weight, nonlinearity="linear", generator=random)
        nn.init.normal_(self.tokens.weight, std=0.005, generator=random)
        self.to(memory_format=torch.channels_last)

    def filters(self) -> list[Tensor]:
        return [layer.weight for layer in (self.stem, self.fine, self.down, self.coarse, self.up, self.mix)]

    def embed(self, tokens: Tensor) -> Tensor:
        """Tokens [B, h, w, blocks, components] of unit length as maps [B, COARSE, 4h, 4w]."""
        maps = self.tokens(tokens.flatten(3) * tokens.shape[-1] ** 0.5 * tokens.shape[-2] ** 0.5)
        return _enlarged(maps.permute(0, 3, 1, 2), SUBCELLS)

    def forward(self, pixels: Tensor, embedded: Tensor, logits: Tensor) -> Tensor:
        """``pixel_features`` [B, 6, H, W] with ``embed`` and logits [B, L] at a quarter of that, to [B, L, H, W]."""
        logs = logits.log_softmax(1).clamp_min(-LOG_LIMIT)
        hints = torch.cat([2 * logs.exp(), logs / 4 + 1], 1).contiguous(memory_format=torch.channels_last)
        fine = self.stem(pixels.contiguous(memory_format=torch.channels_last)).relu_()
        fine = fine + self.fine(fine).relu_()
        coarse = (self.down(fine) + embedded + self.hints(hints)).relu_()
        coarse = coarse + self.coarse(coarse).relu_()
        fine = self.mix((fine + _enlarged(self.up(coarse), 2)).relu_()).relu_()
        return _enlarged(self.coarse_out(coarse) + logs, 4) + F.pixel_shuffle(self.fine_out(fine), 2)
