"""The frozen linear layers of a transformer, in floating point or on oneDNN's 8-bit kernels."""

import math
from collections.abc import Callable
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from fsscli.models.encoders import kernels
from fsscli.models.encoders.base import Weights

# Normalised tokens in a mixed basis are close to a unit Gaussian, so one fixed step suits them all.
NORMALISED_STEP = 4.2 / 127.5
# Other inputs have a few huge channels. A Hadamard matrix spreads each over a group of this many.
MIXED_CHANNELS = 32


@cache
@torch.inference_mode(False)
def hadamard(size: int) -> Tensor:
    """The orthogonal, symmetric one. ``size`` is a power of two."""
    if size == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]) / 2**0.5, hadamard(size // 2))


def mix(x: Tensor, group: int) -> Tensor:
    """Spread each of the last dimension's channels over its group. Doing it twice undoes it."""
    return (x.reshape(-1, group) @ hadamard(group).to(x.device)).view(x.shape)


def weight_steps(weight: Tensor) -> Tensor:
    """The finest step of each row at which the kernel is exact."""
    pairs = weight[:, :-1:2] + weight[:, 1::2]
    largest = torch.maximum(weight.abs().amax(1), pairs.abs().amax(1)).clamp_min(1e-12)
    return largest / (kernels.PAIR_LIMIT - 1)  # rounding adds one


def prepare(
    weight: Tensor, bias: Tensor, dtype: torch.dtype, eps: float | None = None, spread: bool = False
) -> Weights:
    """What ``layer`` needs for ``norm(x) @ weight.T + bias``, with no calibration data.

    The LayerNorm, used if ``eps`` is given, has no weights. ``spread`` says that a few channels of ``x`` may be huge.
    """
    norm = {} if eps is None else {"eps": torch.tensor(eps, dtype=torch.float64)}
    if dtype != torch.int8:
        return {"weight": weight.to(dtype), "bias": bias.to(dtype), **norm}
    group = math.gcd(weight.shape[1], MIXED_CHANNELS) if spread else 1
    weight = mix(weight, group) if spread else weight
    steps = weight_steps(weight)
    codes = (weight / steps[:, None]).round_()
    row_sums = codes.sum(1) * steps
    if norm:
        bias = bias - 128 * NORMALISED_STEP * row_sums
        return {"codes": codes.to(torch.int8), "steps": steps * NORMALISED_STEP, "bias": bias, **norm}
    padded = F.pad(codes.to(torch.int8), (0, kernels.TAIL))
    return {"codes": padded, "steps": steps, "bias": bias, "row_sums": row_sums, "group": torch.tensor(group)}


def layer(weights: Weights, activation: str = "none") -> Callable[[Tensor], Tensor]:
    """Only a layer with a norm may have an activation."""
    if "weight" in weights:
        return FloatLinear(weights, activation)
    return NormalisedInt8Linear(weights, activation) if "eps" in weights else Int8Linear(weights)


class FloatLinear:
    def __init__(self, weights: Weights, activation: str) -> None:
        self.weight, self.bias, self.activation = weights["weight"], weights["bias"], activation
        self.eps = float(weights["eps"]) if "eps" in weights else None

    def __call__(self, x: Tensor) -> Tensor:
        if self.eps is not None:
            x = F.layer_norm(x, x.shape[-1:], eps=self.eps)
        y = F.linear(x.to(self.weight.dtype), self.weight, self.bias)
        if self.activation == "none":
            return y
        return F.silu(y, inplace=True) if self.activation == "swish" else F.gelu(y)


class NormalisedInt8Linear:
    """The LayerNorm itself gives the codes."""

    def __init__(self, weights: Weights, activation: str) -> None:
        self.matrix, self.bias = kernels.Matrix(weights["codes"], weights["steps"]), weights["bias"]
        self.eps, self.activation = float(weights["eps"]), activation
        self.gain = torch.full(weights["codes"].shape[1:], 1 / NORMALISED_STEP)
        self.middle = torch.full_like(self.gain, 128.5)

    def __call__(self, x: Tensor) -> Tensor:
        codes = F.layer_norm(x, self.gain.shape, self.gain, self.middle, self.eps).clamp_(0, 255)
        return self.matrix.times(kernels.to_bytes(codes), self.bias, self.activation)


class Int8Linear:
    """Each token has a range of its own."""

    def __init__(self, weights: Weights) -> None:
        self.matrix, self.bias = kernels.Matrix(weights["codes"], weights["steps"]), weights["bias"]
        self.row_sums, self.group = weights["row_sums"], int(weights["group"])

    def __call__(self, x: Tensor) -> Tensor:
        mixed = mix(x, self.group) if self.group > 1 else x
        rows = kernels.quantise_rows(mixed.flatten(0, -2).contiguous())
        step, low = kernels.ranges(rows)
        product = self.matrix.times(rows)
        torch.addcmul(self.bias, product, step, out=product).addcmul_(low, self.row_sums)
        return product.unflatten(0, x.shape[:-1])
