"""What every frozen image encoder has in common."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

# Named maps of a batch of images: tokens are [B, h, w, C], and "attention" is symmetric [B, hw, hw].
Features = dict[str, Tensor]
IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))  # mean and deviation


class ImageEncoder(Protocol):
    def __call__(self, images: Tensor) -> Features:
        """Encode uint8 RGB images [B, S, S, 3]."""


def normalise(images: Tensor, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    """uint8 [B, S, S, 3] to float [B, 3, S, S], channels-last in memory."""
    shift, scale = (torch.tensor(values, device=images.device) * 255 for values in (mean, std))
    return ((images - shift) / scale).permute(0, 3, 1, 2)
