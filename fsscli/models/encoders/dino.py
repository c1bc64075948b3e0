"""DINOv2 as a dense encoder, and any other of timm's plain vision transformers in its place."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fsscli.config.settings import DinoSettings
from fsscli.models.encoders.base import (
    IMAGENET,
    Features,
    Weights,
    nested,
    normalise,
    patch_matrix,
    patches,
    resample_positions,
    section,
)
from fsscli.models.encoders.transformer import Branch, blocks, prepare_block

COLOUR_SCALE = 4  # pixels along a side of a cell


def block_names(settings: DinoSettings) -> dict[int, str]:
    """The feature of each of ``dino.blocks``, from the first block to the last."""
    return {number: f"block{number}" for number in sorted(settings.blocks)}


def _colour(pixels: Tensor, grid: int) -> Tensor:
    small = F.interpolate(pixels, (COLOUR_SCALE * grid,) * 2, mode="bilinear", antialias=True)
    return F.pixel_unshuffle(small, COLOUR_SCALE).permute(0, 2, 3, 1)


def _rotate(x: Tensor, angles: Tensor) -> Tensor:
    """Shift the phase of each wave along the channels: a rotation that costs far less than a matrix product."""
    waves = torch.fft.rfft(x) * torch.polar(torch.ones_like(angles), angles)
    return torch.fft.irfft(waves, x.shape[-1])


@torch.no_grad()
def prepare(model: Any, device: torch.device, dtype: torch.dtype) -> Weights:
    """What ``DinoEncoder`` needs of one of timm's plain vision transformers."""
    model = model.to(device)
    angles = torch.from_numpy(np.random.RandomState(0).uniform(0, 2 * np.pi, model.embed_dim // 2 + 1)).float()
    angles[[0, -1]] = 0  # the constant wave and the fastest have no phase
    rotation = _rotate(torch.eye(model.embed_dim), angles).to(device)
    parts = {}
    for number, block in enumerate(model.blocks):
        attn, mlp = block.attn, block.mlp
        attention = Branch(block.norm1, (attn.qkv.weight, attn.qkv.bias), attn.proj, getattr(block.ls1, "gamma", 1.0))
        widening = Branch(block.norm2, (mlp.fc1.weight, mlp.fc1.bias), mlp.fc2, getattr(block.ls2, "gamma", 1.0))
        parts[f"block{number}"] = prepare_block(attention, widening, attn.num_heads, False, rotation, dtype)
    embedding, table = model.patch_embed, model.pos_embed[0]
    prefix = torch.cat([token[0] for token in (model.cls_token, model.reg_token) if token is not None])
    if not model.no_embed_class:  # the prefix tokens have positions too
        prefix, table = prefix + table[: len(prefix)], table[len(prefix) :]
    return nested(parts) | {
        "depth": torch.tensor(len(parts)),
        "patches": patch_matrix(embedding.proj.weight) @ rotation,
        "prefix": prefix @ rotation,
        "positions": ((table + embedding.proj.bias) @ rotation).unflatten(0, embedding.grid_size),
        "out.angles": -angles.to(device),
        "out.weight": model.norm.weight.clone(),
        "out.bias": model.norm.bias.clone(),
        "out.eps": torch.tensor(model.norm.eps, dtype=torch.float64),
    }


class DinoEncoder:
    """Gives the patch tokens after each of ``dino.blocks``, as ``block9`` and so on, and each cell's ``colour``."""

    def __init__(self, weights: Weights, settings: DinoSettings) -> None:
        self.wanted = block_names(settings)
        self.blocks, self.norm = blocks(weights, max(self.wanted)), section(weights, "out")
        self.eps = float(self.norm["eps"])
        self.patch, self.patches = len(weights["patches"]), weights["patches"].flatten(0, 2)
        self.grid = settings.size // self.patch
        self.prefix, self.positions = weights["prefix"], resample_positions(weights["positions"], self.grid)

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Features:
        pixels = normalise(images, *IMAGENET)
        x = patches(pixels, self.patch) @ self.patches + self.positions
        x = torch.cat([self.prefix.expand(len(x), -1, -1), x], 1)
        features = {"colour": _colour(pixels, self.grid)}
        for number, block in enumerate(self.blocks, 1):
            x = block(x)
            if number in self.wanted:
                plain = _rotate(x[:, len(self.prefix) :], self.norm["angles"])
                tokens = F.layer_norm(plain, plain.shape[-1:], self.norm["weight"], self.norm["bias"], self.eps)
                features[self.wanted[number]] = F.normalize(tokens, dim=-1).unflatten(1, (self.grid, self.grid))
        return features


class TimmEncoder:
    """The features of ``DinoEncoder`` from timm's own forward pass, for networks with other blocks than DINOv2's."""

    def __init__(self, model: Any, settings: DinoSettings, device: torch.device, dtype: torch.dtype) -> None:
        self.model, self.wanted, self.dtype = model.to(device), block_names(settings), dtype

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Features:
        pixels = normalise(images, self.model.pretrained_cfg["mean"], self.model.pretrained_cfg["std"])
        with torch.autocast(images.device.type, self.dtype, self.dtype != torch.float32):
            maps = self.model.forward_intermediates(
                pixels, [number - 1 for number in self.wanted], norm=True, stop_early=True, intermediates_only=True
            )
        tokens = [F.normalize(values.permute(0, 2, 3, 1).float(), dim=-1) for values in maps]
        colour = _colour(normalise(images, *IMAGENET), tokens[0].shape[1])
        return {"colour": colour} | dict(zip(self.wanted.values(), tokens, strict=True))
