"""Random draws in training that do not depend on how a batch is split between processes or passes."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

_THREAD = threading.local()  # torch.compile cannot read a ContextVar


@contextmanager
def batch_part(episodes: range, total: int) -> Iterator[None]:
    """Say that the model is now given these episodes out of a batch of ``total``."""
    _THREAD.part = episodes.start, episodes.stop, total
    try:
        yield
    finally:
        del _THREAD.part


def uniform(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Numbers in 0..1. The first axis holds the episodes, or their queries followed by their supports."""
    start, stop, total = getattr(_THREAD, "part", (0, shape[0], shape[0]))
    images = shape[0] // (stop - start)
    drawn = torch.rand(total, images, *shape[1:], device=device)[start:stop]
    return drawn[:, 0] if images == 1 else torch.cat([drawn[:, 0], drawn[:, 1:].flatten(0, 1)])


class Dropout(nn.Module):
    """Of single values, or with ``channels`` of whole channels of tokens [..., h, w, C]."""

    def __init__(self, rate: float, channels: bool = False) -> None:
        super().__init__()
        self.rate, self.channels = rate, channels

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.rate == 0:
            return x
        shape = (*x.shape[:-3], 1, 1, x.shape[-1]) if self.channels else x.shape
        return x * (uniform(shape, x.device).ge_(self.rate) / (1 - self.rate)).to(x.dtype)
