"""DINOv2 as a dense encoder."""

from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import resample_abs_pos_embed
from torch import Tensor

from fsscli.config.settings import DinoSettings
from fsscli.models.encoders.base import IMAGENET, Features, normalise
from fsscli.models.encoders.transformer import Block, attend, mixing_rotation

COLOUR_SCALE = 4  # pixels along a side of a cell


def block_names(settings: DinoSettings) -> dict[int, str]:
    """The feature of each of ``dino.blocks``, from the first block to the last."""
    return {number: f"block{number}" for number in sorted(settings.blocks)}


class DinoEncoder:
    """Gives the patch tokens after each of ``dino.blocks``, as ``block9`` and so on, and each cell's ``colour``."""

    @torch.no_grad()
    def __init__(self, model: Any, settings: DinoSettings, device: torch.device, dtype: torch.dtype) -> None:
        """``model`` is one of timm's plain vision transformers."""
        model = model.to(device)
        self.wanted, self.patches, self.norm = block_names(settings), model.patch_embed.proj, model.norm
        self.rotation = mixing_rotation(model.embed_dim).to(device)
        self.blocks = [Block.from_timm(block, self.rotation, dtype) for block in model.blocks[: max(self.wanted)]]
        self.grid = settings.size // model.patch_embed.patch_size[0]
        self.prefix = torch.cat([token for token in (model.cls_token, model.reg_token) if token is not None], 1)
        placed = 0 if model.no_embed_class else model.num_prefix_tokens  # prefix tokens that have a position
        table = resample_abs_pos_embed(model.pos_embed, [self.grid] * 2, model.patch_embed.grid_size, placed)
        if placed:
            self.prefix = self.prefix + table[:, :placed]
        self.positions = table[:, placed:]

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Features:
        pixels = normalise(images, *IMAGENET)
        x = self.patches(pixels).flatten(2).mT + self.positions
        x = torch.cat([self.prefix.expand(len(x), -1, -1), x], 1) @ self.rotation
        small = F.interpolate(pixels, (COLOUR_SCALE * self.grid,) * 2, mode="bilinear", antialias=True)
        features = {"colour": F.pixel_unshuffle(small, COLOUR_SCALE).permute(0, 2, 3, 1)}
        for number, block in enumerate(self.blocks, 1):
            x = block.finish(x, attend(*block.qkv(x)))
            if number in self.wanted:
                tokens = self.norm(x[:, self.prefix.shape[1] :] @ self.rotation.T)
                features[self.wanted[number]] = F.normalize(tokens, dim=-1).unflatten(1, (self.grid, self.grid))
        return features
