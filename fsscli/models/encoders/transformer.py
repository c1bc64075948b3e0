"""A frozen vision-transformer block, rewritten for fast inference.

The residual stream is kept in a rotated basis that spreads each outlier channel over all the others, and each head's
values are mixed likewise. These and the LayerNorm weights are folded into the linear layers, so the function is
unchanged, while 8-bit products and 8-bit storage lose little.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fsscli.models.encoders import linear
from fsscli.models.encoders.attention import attend, attend_and_record
from fsscli.models.encoders.base import Weights, nested, section

QUICK_GELU = 1.702  # QuickGELU(x) = silu(1.702 x) / 1.702


@dataclass
class Branch:
    """One residual branch of a pre-norm block: ``gain * write(f(read(norm(x))))``, each layer as weight and bias."""

    norm: Any
    read: tuple[Tensor, Tensor]
    write: Any
    gain: Tensor | float = 1.0

    def reader(self, rotation: Tensor) -> tuple[Tensor, Tensor]:
        weight, bias = self.read
        return (weight * self.norm.weight) @ rotation, bias + weight @ self.norm.bias

    def writer(self, rotation: Tensor) -> tuple[Tensor, Tensor]:
        out = rotation.T * self.gain
        return out @ self.write.weight, out @ self.write.bias


def prepare_block(
    attention: Branch, mlp: Branch, heads: int, quick_gelu: bool, rotation: Tensor, dtype: torch.dtype
) -> Weights:
    """What ``Block`` needs. ``dtype`` is that of its products and may be int8.

    ``rotation`` is orthogonal and keeps the constant vector, and so commutes with plain LayerNorm.
    """
    width = len(rotation)
    group = math.gcd(width // heads, 64)
    qkv, qkv_bias = attention.reader(rotation)
    for outputs in (qkv.T, qkv_bias):
        outputs[..., :width] *= (width // heads) ** -0.5
        outputs[..., -width:] = linear.mix(outputs[..., -width:], group)
    project, project_bias = attention.writer(rotation)
    (widen, widen_bias), (narrow, narrow_bias) = mlp.reader(rotation), mlp.writer(rotation)
    gain = QUICK_GELU if quick_gelu else 1.0
    layers = {
        "qkv": linear.prepare(qkv, qkv_bias, dtype, attention.norm.eps),
        "project": linear.prepare(linear.mix(project, group), project_bias, dtype),
        "widen": linear.prepare(widen * gain, widen_bias * gain, dtype, mlp.norm.eps),
        "narrow": linear.prepare(narrow / gain, narrow_bias, dtype, spread=True),
    }
    return nested(layers) | {"heads": torch.tensor(heads), "quick_gelu": torch.tensor(quick_gelu)}


class Block:
    """A pre-norm block."""

    def __init__(self, weights: Weights) -> None:
        self.heads, self.rough = int(weights["heads"]), "qkv.codes" in weights
        self._qkv, self.project = linear.layer(section(weights, "qkv")), linear.layer(section(weights, "project"))
        self._widen = linear.layer(section(weights, "widen"), "swish" if weights["quick_gelu"] else "gelu")
        self._narrow = linear.layer(section(weights, "narrow"))

    def qkv(self, x: Tensor) -> tuple[Tensor, ...]:
        """Scaled queries, keys and values, each [B, heads, N, D]."""
        return self._qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()

    def __call__(self, x: Tensor, total: Tensor | None = None) -> Tensor:
        """Add the attention and MLP branches to ``x``, and every head's weights to ``total``, in place."""
        q, k, v = self.qkv(x)
        x += self.project(attend(q, k, v) if total is None else attend_and_record(q, k, v, total, self.rough))
        x += self._narrow(self._widen(x))
        return x


def blocks(weights: Weights, count: int) -> list[Block]:
    """The first ``count`` of a network's."""
    return [Block(section(weights, f"block{number}")) for number in range(count)]
