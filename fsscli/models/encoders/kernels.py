"""torch's private 8-bit operators. No other module names them."""

from functools import cache

import torch
from torch import Tensor

TAIL = 8  # bytes that follow each row of ``quantise_rows``
# Without VNNI the kernel adds neighbouring uint8 x int8 products in 16 bits, so two neighbours' codes may sum to this.
PAIR_LIMIT = 128


def quantise_rows(x: Tensor) -> Tensor:
    """Float rows [n, C] as uint8 [n, C + TAIL], each with its own range, in one pass.

    A product takes the rows whole: its matrix has zeros against the tail.
    """
    return torch.ops.quantized.embedding_bag_byte_prepack(x)


def ranges(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The step and the lowest value [..., 1] of rows from ``quantise_rows``."""
    tails = rows[..., -TAIL:].clone(memory_format=torch.contiguous_format).view(torch.float32)
    return tails[..., :1], tails[..., 1:]


def to_bytes(x: Tensor) -> Tensor:
    """The whole parts of floats from 0 to 255. torch's direct cast is not vectorised."""
    return x.to(torch.int16).to(torch.uint8)


class Matrix:
    """``codes`` [out, in] of int8, each row times its ``steps``."""

    def __init__(self, codes: Tensor, steps: Tensor) -> None:
        self._packed = torch.ops.onednn.qlinear_prepack(codes, None)
        self._steps, self._zero_points = steps, torch.zeros(len(codes), dtype=torch.long)

    def times(self, rows: Tensor, bias: Tensor | None = None, activation: str = "none") -> Tensor:
        """``activation(rows @ matrix.T + bias)`` of uint8 rows, in float32."""
        algorithm = "none" if activation == "gelu" else ""
        return torch.ops.onednn.qlinear_pointwise(
            rows, 1.0, 0, self._packed, self._steps, self._zero_points, bias,
            1.0, 0, torch.float32, activation, [], algorithm,
        )  # fmt: skip


@cache
def available() -> bool:
    """Whether this release of torch has the operators, and they give what the code here expects."""
    x = torch.tensor([[-3.0, 252.0, 7.0, 250.0], [0.0, 510.0, 510.0, 4.0]])
    codes = torch.tensor([[1, 64, 64, -3], [5, -2, 0, 127], [64, 64, -64, -64]], dtype=torch.int8)
    padded, steps = torch.nn.functional.pad(codes, (0, TAIL)), torch.tensor([1.0, 2.0, 0.5])
    weight = codes * steps[:, None]
    try:
        rows = quantise_rows(x)
        step, low = ranges(rows)
        return torch.allclose(Matrix(padded, steps).times(rows) * step + low * weight.sum(1), x @ weight.T)
    except (AttributeError, RuntimeError, TypeError):
        return False
