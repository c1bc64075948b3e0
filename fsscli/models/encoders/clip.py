"""CLIP's image tower as a dense encoder, and its text tower."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fsscli.config.settings import ClipSettings
from fsscli.devices import hardware
from fsscli.models.encoders.attention import attend, attend_and_record
from fsscli.models.encoders.base import (
    Features,
    Weights,
    nested,
    normalise,
    patch_matrix,
    patches,
    resample_positions,
    section,
)
from fsscli.models.encoders.transformer import Block, Branch, blocks, prepare_block

MEAN = (0.48145466, 0.4578275, 0.40821073)
STD = (0.26862954, 0.26130258, 0.27577711)


def sinkhorn(weights: Tensor, rounds: int) -> Tensor:
    """Eq. 2: scale columns, then rows, to sum to one, ``rounds`` times; then symmetrise. [B, N, N]."""
    rows = weights.new_ones(len(weights), weights.shape[1], 1)
    for _ in range(rounds):
        columns = 1 / (rows.mT @ weights)
        rows = 1 / (weights @ columns.mT)
    balanced = (weights * columns).mul_(rows / 2)
    return balanced + balanced.mT


def mixing_rotation(width: int) -> Tensor:
    """The basis of the residual stream. Trained decoders read the ``mid`` tokens in it, so it must never change."""
    import scipy.fft

    basis = scipy.fft.dct(np.eye(width), norm="ortho", axis=0)
    signs = np.random.RandomState(0).choice([-1.0, 1.0], width)  # the legacy generator is frozen
    signs[0] = 1
    return torch.from_numpy(basis.T @ (signs[:, None] * basis)).float()


@torch.no_grad()
def prepare(model: Any, device: torch.device, dtype: torch.dtype) -> Weights:
    """What ``ClipImageEncoder`` needs of an open_clip model."""
    visual = model.visual.to(device)
    rotation = mixing_rotation(len(visual.class_embedding)).to(device)
    parts = {}
    for number, block in enumerate(visual.transformer.resblocks):
        attn, mlp = block.attn, block.mlp
        attention = Branch(block.ln_1, (attn.in_proj_weight, attn.in_proj_bias), attn.out_proj)
        widening = Branch(block.ln_2, (mlp.c_fc.weight, mlp.c_fc.bias), mlp.c_proj)
        quick_gelu = type(mlp.gelu).__name__ == "QuickGELU"
        parts[f"block{number}"] = prepare_block(attention, widening, attn.num_heads, quick_gelu, rotation, dtype)
    table, first, last = visual.positional_embedding, visual.ln_pre, visual.ln_post
    return nested(parts) | {
        "depth": torch.tensor(len(parts)),
        "patches": patch_matrix(visual.conv1.weight),
        "class_token": visual.class_embedding + table[0],
        "positions": table[1:].unflatten(0, visual.grid_size).clone(),
        "in.weight": first.weight[:, None] * rotation,
        "in.bias": first.bias @ rotation,
        "in.eps": torch.tensor(first.eps, dtype=torch.float64),
        "out.weight": rotation.T @ (last.weight[:, None] * visual.proj),
        "out.bias": last.bias @ visual.proj,
        "out.eps": torch.tensor(last.eps, dtype=torch.float64),
    }


class ClipImageEncoder:
    """Gives ``dense`` tokens in the text space, ``mid`` tokens for a decoder, and ``attention``."""

    def __init__(self, weights: Weights, settings: ClipSettings) -> None:
        self.settings, self.blocks = settings, blocks(weights, int(weights["depth"]))
        self.patch, self.patches = len(weights["patches"]), weights["patches"].flatten(0, 2)
        self.grid = settings.size // self.patch
        self.class_token, self.positions = weights["class_token"], resample_positions(weights["positions"], self.grid)
        self.norm_in, self.norm_out = section(weights, "in"), section(weights, "out")

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Features:
        x = patches(normalise(images, MEAN, STD), self.patch) @ self.patches + self.positions
        x = _norm_and_map(torch.cat([self.class_token.expand(len(x), 1, -1), x], 1), self.norm_in)
        weights = x.new_zeros(len(x), x.shape[1], x.shape[1])
        depth = len(self.blocks)
        for number, block in enumerate(self.blocks, 1):
            if number == depth and self.settings.readout != "tokens":
                x = block.project(self._read_out(block, x, weights)).float()
            else:
                x = block(x, weights if number > depth - self.settings.attention_blocks else None)
            if number == self.settings.mid_block:
                mid = F.layer_norm(x[:, 1:], x.shape[-1:])
        dense = _norm_and_map(x[:, 1:], self.norm_out)
        grid = (self.grid, self.grid)
        # Copies, because a product's last bits depend on how its matrix is aligned in memory.
        parts = [part.clone() for part in weights.split(hardware(weights.device).images_at_once(len(weights)))]
        return {
            "dense": F.normalize(dense, dim=-1).unflatten(1, grid),
            "mid": mid.unflatten(1, grid),
            "attention": torch.cat([sinkhorn(part[:, 1:, 1:], self.settings.sinkhorn_rounds) for part in parts]),
        }

    def _read_out(self, block: Block, x: Tensor, weights: Tensor) -> Tensor:
        """The last block's attention, changed so that each token describes its own patch. The usual one is recorded."""
        q, k, v = block.qkv(x)
        attend_and_record(q, k, v[..., :0], weights, block.rough)
        if self.settings.readout == "values":
            return v.transpose(1, 2).flatten(2)
        return attend(q, q * q.shape[-1] ** 0.5, v)  # q holds the scale once; it must not count twice


def _norm_and_map(x: Tensor, norm: Weights) -> Tensor:
    return F.linear(F.layer_norm(x, x.shape[-1:], eps=float(norm["eps"])), norm["weight"].T, norm["bias"])


@torch.no_grad()
def encode_text(model: Any, tokens: list[Tensor]) -> Tensor:
    """Unit-length embeddings [n, d] of n tokenised texts.

    Attention is causal, so the padding after the longest text cannot matter and is not computed.
    """
    ends, length = [len(text) - 1 for text in tokens], max(map(len, tokens))
    padded = pad_sequence(tokens, batch_first=True).to(model.positional_embedding.device)
    x = model.token_embedding(padded) + model.positional_embedding[:length]
    x = model.transformer(x, attn_mask=torch.full((length, length), -torch.inf, device=x.device).triu_(1))
    return F.normalize(model.ln_final(x[torch.arange(len(x)), ends]) @ model.text_projection, dim=-1)
