"""What every frozen image encoder has in common."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

# Named maps of a batch of images: tokens are [B, h, w, C], and "attention" is symmetric [B, hw, hw].
Features = dict[str, Tensor]
# A network's tensors as an encoder here uses them, under dotted names. They suit every image size.
Weights = dict[str, Tensor]
IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))  # mean and deviation


class ImageEncoder(Protocol):
    def __call__(self, images: Tensor) -> Features:
        """Encode uint8 RGB images [B, S, S, 3]."""


def normalise(images: Tensor, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    """uint8 [B, S, S, 3] to float [B, 3, S, S], channels-last in memory."""
    shift, scale = (torch.tensor([mean, std]) * 255).to(images.device, non_blocking=True)
    return ((images - shift) / scale).permute(0, 3, 1, 2)


def nested(parts: Mapping[str, Weights]) -> Weights:
    return {f"{part}.{name}": values for part, weights in parts.items() for name, values in weights.items()}


def section(weights: Weights, part: str) -> Weights:
    """One of the parts that ``nested`` joined."""
    return {name.removeprefix(f"{part}."): values for name, values in weights.items() if name.startswith(f"{part}.")}


def resample_positions(table: Tensor, side: int) -> Tensor:
    """A table of positions [h, w, C] as [side * side, C]."""
    if table.shape[:2] != (side, side):
        planes = F.interpolate(table[None].permute(0, 3, 1, 2), (side, side), mode="bicubic", antialias=True)
        table = planes[0].permute(1, 2, 0)
    return table.flatten(0, 1).contiguous()


def patches(pixels: Tensor, side: int) -> Tensor:
    """[B, 3, S, S] as rows [B, patches, side * side * 3], in the order of ``patch_matrix``."""
    cells = pixels.unflatten(3, (-1, side)).unflatten(2, (-1, side))
    return cells.permute(0, 2, 4, 3, 5, 1).flatten(3).flatten(1, 2)


def patch_matrix(kernel: Tensor) -> Tensor:
    """A patch embedding's kernel [C, 3, side, side] as [side, side, 3, C]."""
    return kernel.permute(2, 3, 1, 0).contiguous()
