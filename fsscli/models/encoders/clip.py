"""CLIP's image tower as a dense encoder, and its text tower."""

from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import resample_abs_pos_embed
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fsscli.config.settings import ClipSettings
from fsscli.devices import hardware
from fsscli.models.encoders.base import Features, normalise
from fsscli.models.encoders.transformer import Block, attend, attend_and_record, mixing_rotation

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


class ClipImageEncoder:
    """Gives ``dense`` tokens in the text space, ``mid`` tokens for a decoder, and ``attention``."""

    @torch.no_grad()
    def __init__(self, model: Any, settings: ClipSettings, device: torch.device, dtype: torch.dtype) -> None:
        visual = model.visual.to(device)
        self.settings = settings
        self.patches, self.norm_in, self.norm_out = visual.conv1, visual.ln_pre, visual.ln_post
        self.class_token, self.to_text = visual.class_embedding, visual.proj
        self.rotation = mixing_rotation(len(self.class_token)).to(device)
        self.blocks = [Block.from_open_clip(block, self.rotation, dtype) for block in visual.transformer.resblocks]

        self.grid = settings.size // visual.patch_size[0]
        self.positions = resample_abs_pos_embed(visual.positional_embedding[None], [self.grid] * 2, visual.grid_size)

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Features:
        x = self.patches(normalise(images, MEAN, STD)).flatten(2).mT
        x = torch.cat([self.class_token.expand(len(x), 1, -1), x], 1) + self.positions
        x = self.norm_in(x) @ self.rotation
        weights = x.new_zeros(len(x), x.shape[1], x.shape[1])
        depth = len(self.blocks)
        for number, block in enumerate(self.blocks, 1):
            q, k, v = block.qkv(x)
            if number == depth and self.settings.readout != "tokens":
                attend_and_record(q, k, None, weights)
                x = block.project(self._read_out(q, v)).float()
            elif number > depth - self.settings.attention_blocks:
                attended = attend_and_record(q, k, v, weights)
                assert attended is not None
                x = block.finish(x, attended)
            else:
                x = block.finish(x, attend(q, k, v))
            if number == self.settings.mid_block:
                mid = F.layer_norm(x[:, 1:], x.shape[-1:])
        dense = self.norm_out(x[:, 1:] @ self.rotation.T) @ self.to_text
        grid = (self.grid, self.grid)
        # Copies, because a product's last bits depend on how its matrix is aligned in memory.
        parts = [part.clone() for part in weights.split(hardware(weights.device).images_at_once(len(weights)))]
        return {
            "dense": F.normalize(dense, dim=-1).unflatten(1, grid),
            "mid": mid.unflatten(1, grid),
            "attention": torch.cat([sinkhorn(part[:, 1:, 1:], self.settings.sinkhorn_rounds) for part in parts]),
        }

    def _read_out(self, q: Tensor, v: Tensor) -> Tensor:
        """The last block's attention branch, changed so that each token describes its own patch."""
        if self.settings.readout == "values":
            return v.transpose(1, 2).flatten(2).contiguous()
        return attend(q, q * q.shape[-1] ** 0.5, v)  # q holds the scale once; it must not count twice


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
