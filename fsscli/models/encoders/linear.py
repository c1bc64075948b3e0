"""The frozen linear layers of a transformer, in floating point or on oneDNN's 8-bit kernels."""

import math

import scipy.linalg
import torch
import torch.nn.functional as F
from torch import Tensor

# Normalised tokens in a mixed basis are close to a unit Gaussian, so one fixed step suits them all.
NORMALISED_STEP = 4.2 / 127.5
# Other inputs have a few huge channels. A Hadamard matrix spreads each over a group of this many.
MIXED_CHANNELS = 32


def weight_steps(weight: Tensor) -> Tensor:
    """The finest step of each row at which the kernel is exact.

    Without VNNI it adds neighbouring uint8 x int8 products in 16 bits, so two neighbours' codes may sum to 128 at most.
    """
    pairs = weight[:, :-1:2] + weight[:, 1::2]
    return torch.maximum(weight.abs().amax(1), pairs.abs().amax(1)).clamp_min(1e-12) / 127  # rounding adds one


class FloatLinear:
    """``activation(norm(x) @ weight.T + bias)``. The LayerNorm, used if ``eps`` is given, has no weights."""

    def __init__(self, weight: Tensor, bias: Tensor, eps: float | None = None, activation: str = "none") -> None:
        self.weight, self.bias, self.eps, self.activation = weight, bias, eps, activation

    def __call__(self, x: Tensor) -> Tensor:
        if self.eps is not None:
            x = F.layer_norm(x, x.shape[-1:], eps=self.eps)
        y = F.linear(x.to(self.weight.dtype), self.weight, self.bias)
        if self.activation == "none":
            return y
        return F.silu(y, inplace=True) if self.activation == "swish" else F.gelu(y)


class Int8Linear:
    """``FloatLinear`` with 8-bit products and no calibration data."""

    def __init__(self, weight: Tensor, bias: Tensor, eps: float | None = None, activation: str = "none") -> None:
        self.eps, self.activation, self.bias = eps, activation, bias
        if eps is None:
            group = math.gcd(weight.shape[1], MIXED_CHANNELS)
            self.mixing = torch.from_numpy(scipy.linalg.hadamard(group)).float() / group**0.5
            weight = self.mix(weight)
        self.scale = weight_steps(weight)
        codes = (weight / self.scale[:, None]).round_()
        self.packed = torch.ops.onednn.qlinear_prepack(codes.to(torch.int8), None)
        self.row_sums = codes.sum(1) * self.scale
        self.zero_points = torch.zeros(len(weight), dtype=torch.long)

    def __call__(self, x: Tensor) -> Tensor:
        if self.eps is not None:
            gain = x.new_full(x.shape[-1:], 1 / NORMALISED_STEP)
            codes = F.layer_norm(x, gain.shape, gain, torch.full_like(gain, 128.5), self.eps).clamp_(0, 255)
            return self.product(codes, NORMALISED_STEP, self.bias - 128 * NORMALISED_STEP * self.row_sums)
        x = self.mix(x)
        low = x.amin(-1, keepdim=True)
        step = (x.amax(-1, keepdim=True) - low).clamp_min_(1e-6) / 255
        codes = torch.addcmul(0.5 - low / step, x, 1 / step, out=x)
        product = self.product(codes, 1.0, None)
        return torch.addcmul(self.bias, product, step, out=product).addcmul_(low, self.row_sums)

    def mix(self, x: Tensor) -> Tensor:
        return (x.reshape(-1, len(self.mixing)) @ self.mixing).view(x.shape)

    def product(self, codes: Tensor, step: float, bias: Tensor | None) -> Tensor:
        # torch's direct cast is not vectorised.
        whole = codes if codes.dtype == torch.uint8 else codes.to(torch.int16).to(torch.uint8)
        algorithm = "none" if self.activation == "gelu" else ""
        return torch.ops.onednn.qlinear_pointwise(
            whole, step, 0, self.packed, self.scale, self.zero_points, bias,
            1.0, 0, torch.float32, self.activation, [], algorithm,
        )  # fmt: skip
