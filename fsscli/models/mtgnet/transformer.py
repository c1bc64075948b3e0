"""HDMNet's hierarchical encoder and its correlation matching. Tokens are [B, h, w, WIDTH]."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsscli.models.chance import Dropout
from fsscli.models.ops import convolve, masked_mean, select, take

WIDTH = 64
TEMPERATURE = 0.1
Norm = partial(nn.LayerNorm, WIDTH, eps=1e-6)


def _split_heads(tokens: Tensor, heads: int) -> Tensor:
    """[B, ..., WIDTH] to [B, heads, tokens, WIDTH / heads]."""
    return tokens.reshape(len(tokens), -1, heads, WIDTH // heads).transpose(1, 2)


class FeedForward(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.norm, self.dropout = Norm(), Dropout(dropout)
        self.widen, self.narrow = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.mix = nn.Conv2d(4 * WIDTH, 4 * WIDTH, 3, padding=1, groups=4 * WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        hidden = F.gelu(convolve(self.mix, self.widen(self.norm(x))))
        return x + self.dropout(self.narrow(self.dropout(hidden)))


class Block(nn.Module):
    """What self-attention and matching share: four projections, and the residual path after them."""

    def __init__(self, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.norm, self.dropout = heads, Norm(), Dropout(dropout)
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))
        self.feed_forward = FeedForward(dropout)

    def project(self, queries: Tensor, context: Tensor) -> list[Tensor]:
        return [_split_heads(x, self.heads) for x in (self.q(queries), self.k(context), self.v(context))]

    def finish(self, x: Tensor, message: Tensor) -> Tensor:
        x = x + self.dropout(self.out(message.transpose(1, 2).reshape(x.shape)))
        return self.feed_forward(x)


class SelfAttention(Block):
    def __init__(self, heads: int, reduction: int, dropout: float) -> None:
        super().__init__(heads, dropout)
        self.reduction = reduction
        if reduction > 1:
            self.reduce, self.reduced_norm = nn.Conv2d(WIDTH, WIDTH, reduction, reduction), Norm()

    def forward(self, x: Tensor) -> Tensor:
        queries = context = self.norm(x)
        if self.reduction > 1:  # padded, so that a 30-cell side does not lose its last two cells
            context = F.pad(context, (0, 0, 0, -x.shape[2] % self.reduction, 0, -x.shape[1] % self.reduction))
            context = self.reduced_norm(convolve(self.reduce, context))
        q, k, v = self.project(queries, context)
        return self.finish(x, F.scaled_dot_product_attention(q, k, v))


class Stage(nn.Module):
    def __init__(self, stride: int, heads: int, reduction: int, dropout: float) -> None:
        super().__init__()
        self.embed = nn.Conv2d(WIDTH, WIDTH, 2 * stride - 1, stride, stride - 1)
        blocks = [SelfAttention(heads, reduction, dropout) for _ in range(2)]
        self.layers = nn.Sequential(Norm(), *blocks, Norm())

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(convolve(self.embed, x))


class Matching(Block):
    """Each foreground support token shares one unit of weight among the query's cells."""

    def __init__(self, dropout: float) -> None:
        super().__init__(2, dropout)

    def forward(self, query: Tensor, support: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the matched query and its correlation map [B, h, w]. ``mask`` is [B, K, N]."""
        places, real = select(mask.flatten(1))
        q, k, v = self.project(self.norm(query), self.norm(take(support.reshape(len(query), -1, WIDTH), places)))
        q, k = F.normalize(q, dim=-1), F.normalize(k, dim=-1) / TEMPERATURE
        # Dividing by K keeps the message's size, so that one checkpoint serves any number of shots.
        v = v * (real / mask.shape[1])[:, None, :, None]
        message = (v.mT @ (k @ q.mT).softmax(-1)).mT
        correlation = torch.einsum("bhnc,bhc->bn", q, masked_mean(k, real[:, None].float())) / self.heads
        return self.finish(query, message), correlation.view(query.shape[:3])
