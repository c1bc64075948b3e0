"""A frozen vision-transformer block, rewritten for fast inference.

The residual stream is kept in a rotated basis that spreads each outlier channel over all the
others. The rotation and the LayerNorm weights are folded into the linear layers, so the function is
unchanged, while 8-bit products and 8-bit storage lose almost nothing.
"""

from collections.abc import Callable

import numpy as np
import scipy.fft
import torch
import torch.nn.functional as F
from torch import Tensor, nn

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
    if q.device.type != "cpu":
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


class Block:
    """One of open_clip's pre-norm blocks. ``dtype`` is that of its products and may be int8."""

    def __init__(self, source: nn.Module, rotation: Tensor, dtype: torch.dtype, quick_gelu: bool) -> None:
        weights = dict(source.named_parameters())
        width = len(rotation)
        self.heads = int(source.attn.num_heads)  # type: ignore[union-attr, arg-type]
        eps = float(source.ln_1.eps)  # type: ignore[union-attr, arg-type]

        def linear(weight: Tensor, bias: Tensor, eps: float | None, activation: str) -> Callable[[Tensor], Tensor]:
            if dtype == torch.int8:
                return Int8Linear(weight, bias, eps, activation)
            return FloatLinear(weight.to(dtype), bias.to(dtype), eps, activation)

        def reader(norm: str, layer: str, gain: Tensor, activation: str) -> Callable[[Tensor], Tensor]:
            weight, bias = weights[f"{layer}weight"] * gain[:, None], weights[f"{layer}bias"] * gain
            bias = bias + weight @ weights[f"{norm}.bias"]
            return linear((weight * weights[f"{norm}.weight"]) @ rotation, bias, eps, activation)

        def writer(layer: str, gain: float) -> Callable[[Tensor], Tensor]:
            weight, bias = weights[f"{layer}.weight"], weights[f"{layer}.bias"]
            return linear(rotation.T @ weight * gain, bias @ rotation, None, "none")

        query_scale = rotation.new_ones(3 * width)
        query_scale[:width] = (width // self.heads) ** -0.5
        gain = QUICK_GELU if quick_gelu else 1.0
        self._qkv = reader("ln_1", "attn.in_proj_", query_scale, "none")
        self.project = writer("attn.out_proj", 1.0)
        self._widen = reader("ln_2", "mlp.c_fc.", rotation.new_full((1,), gain), "swish" if quick_gelu else "gelu")
        self._narrow = writer("mlp.c_proj", 1 / gain)

    def qkv(self, x: Tensor) -> tuple[Tensor, ...]:
        """Scaled queries, keys and values, each [B, heads, N, D]."""
        return self._qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()

    def finish(self, x: Tensor, attended: Tensor) -> Tensor:
        """Add the attention and MLP branches to ``x``, in place."""
        x += self.project(attended)
        x += self._narrow(self._widen(x))
        return x
