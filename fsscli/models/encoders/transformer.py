"""A frozen vision-transformer block, rewritten for fast inference.

The residual stream is kept in a rotated basis that spreads each outlier channel over all the
others. The rotation and the LayerNorm weights are folded into the linear layers, so the function is
unchanged, while 8-bit products and 8-bit storage lose little.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.fft
import torch
import torch.nn.functional as F
from torch import Tensor

from fsscli.devices import hardware
from fsscli.models.encoders.linear import FloatLinear, Int8Linear

QUICK_GELU = 1.702  # QuickGELU(x) = silu(1.702 x) / 1.702


def mixing_rotation(width: int) -> Tensor:
    """An orthogonal matrix that keeps the constant vector, and so commutes with plain LayerNorm."""
    basis = scipy.fft.dct(np.eye(width), norm="ortho", axis=0)
    signs = np.random.RandomState(0).choice([-1.0, 1.0], width)  # the legacy generator is frozen
    signs[0] = 1
    return torch.from_numpy(basis.T @ (signs[:, None] * basis)).float()


def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Attention with the scale already in ``q``: [B, heads, N, D] to [B, N, heads * D]."""
    return F.scaled_dot_product_attention(q, k, v, scale=1.0).transpose(1, 2).flatten(2)


def attend_and_record(q: Tensor, k: Tensor, v: Tensor | None, total: Tensor) -> Tensor | None:
    """``attend``, adding every head's weights to ``total`` [B, N, N]. Without ``v``, only that."""
    if not hardware(q.device).prefers_loops:
        weights = (q @ k.mT).softmax(-1)
        total += weights.sum(1, dtype=total.dtype)
        return None if v is None else (weights @ v).transpose(1, 2).flatten(2)
    # One head at a time, so that its weights stay in the processor's cache.
    q, k, v = q.contiguous(), k.contiguous(), None if v is None else v.contiguous()
    mixed, weights = q.new_empty(q.shape), q.new_empty(total.shape[1:])
    for image, head in np.ndindex(*q.shape[:2]):
        torch.softmax(torch.mm(q[image, head], k[image, head].T, out=weights), -1, out=weights)
        total[image].add_(weights)
        if v is not None:
            torch.mm(weights, v[image, head], out=mixed[image, head])
    return None if v is None else mixed.transpose(1, 2).flatten(2)


@dataclass
class Branch:
    """One residual branch of a pre-norm block: ``gain * write(f(read(norm(x))))``, each layer as weight and bias."""

    norm: Any
    read: tuple[Tensor, Tensor]
    write: Any
    gain: Tensor | float = 1.0


class Block:
    """A pre-norm block. ``dtype`` is that of its products and may be int8."""

    def __init__(
        self, attention: Branch, mlp: Branch, heads: int, quick_gelu: bool, rotation: Tensor, dtype: torch.dtype
    ) -> None:
        self.heads, width = heads, len(rotation)

        def linear(weight: Tensor, bias: Tensor, eps: float | None, activation: str) -> Callable[[Tensor], Tensor]:
            if dtype == torch.int8:
                return Int8Linear(weight, bias, eps, activation)
            return FloatLinear(weight.to(dtype), bias.to(dtype), eps, activation)

        def reader(branch: Branch, gain: Tensor, activation: str) -> Callable[[Tensor], Tensor]:
            weight, bias, norm = branch.read[0] * gain[:, None], branch.read[1] * gain, branch.norm
            return linear((weight * norm.weight) @ rotation, bias + weight @ norm.bias, norm.eps, activation)

        def writer(branch: Branch, gain: float) -> Callable[[Tensor], Tensor]:
            out = rotation.T * branch.gain
            return linear(out @ branch.write.weight * gain, out @ branch.write.bias, None, "none")

        query_scale = rotation.new_ones(3 * width)
        query_scale[:width] = (width // heads) ** -0.5
        gain = QUICK_GELU if quick_gelu else 1.0
        self._qkv = reader(attention, query_scale, "none")
        self.project = writer(attention, 1.0)
        self._widen = reader(mlp, rotation.new_full((1,), gain), "swish" if quick_gelu else "gelu")
        self._narrow = writer(mlp, 1 / gain)

    @staticmethod
    def from_open_clip(block: Any, rotation: Tensor, dtype: torch.dtype) -> "Block":
        attn, mlp = block.attn, block.mlp
        attention = Branch(block.ln_1, (attn.in_proj_weight, attn.in_proj_bias), attn.out_proj)
        widening = Branch(block.ln_2, (mlp.c_fc.weight, mlp.c_fc.bias), mlp.c_proj)
        return Block(attention, widening, attn.num_heads, type(mlp.gelu).__name__ == "QuickGELU", rotation, dtype)

    @staticmethod
    def from_timm(block: Any, rotation: Tensor, dtype: torch.dtype) -> "Block":
        attn, mlp = block.attn, block.mlp
        attention = Branch(block.norm1, (attn.qkv.weight, attn.qkv.bias), attn.proj, getattr(block.ls1, "gamma", 1.0))
        widening = Branch(block.norm2, (mlp.fc1.weight, mlp.fc1.bias), mlp.fc2, getattr(block.ls2, "gamma", 1.0))
        return Block(attention, widening, attn.num_heads, False, rotation, dtype)

    def qkv(self, x: Tensor) -> tuple[Tensor, ...]:
        """Scaled queries, keys and values, each [B, heads, N, D]."""
        return self._qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()

    def finish(self, x: Tensor, attended: Tensor) -> Tensor:
        """Add the attention and MLP branches to ``x``, in place."""
        x += self.project(attended)
        x += self._narrow(self._widen(x))
        return x
