"""Counting a stage's matrix operations, and the most that this machine can do of them."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

from fsscli.devices import hardware
from fsscli.models.encoders.kernels import Matrix
from fsscli.progress import Reporter


def _uncounted() -> dict[Any, Callable[..., int]]:
    """Formulas for the processor's kernels, which torch's counter passes over. They are given shapes."""
    aten = torch.ops.aten
    formulas: dict[Any, Callable[..., int]] = {
        aten._scaled_dot_product_flash_attention_for_cpu: lambda q, k, v, *_, **__: sdpa_flop_count(q, k, v),
        aten._scaled_dot_product_flash_attention_for_cpu_backward: (
            lambda _, q, k, v, *__, **___: sdpa_flop_count(q, k, v) * 5 // 2
        ),
    }
    if hasattr(torch.ops.onednn, "qlinear_pointwise"):
        formulas[torch.ops.onednn.qlinear_pointwise] = lambda x, *_, out_shape, **__: 2 * math.prod(out_shape) * x[-1]
    return formulas


class Counting(Reporter):
    """Counts inside each tracked loop, which is just what the commands time."""

    def __init__(self) -> None:
        self.operations: list[tuple[str, float]] = []  # each loop's title, with its count for one item

    @contextmanager
    def track(self, title: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
        with FlopCounterMode(display=False, custom_mapping=_uncounted()) as counter:
            yield lambda count: None
        self.operations.append((title, counter.get_total_flops() / max(total - done, 1)))


def peak_rate(dtype: torch.dtype, device: torch.device) -> float:
    """Operations a second in one large product: the best of several."""
    side = hardware(device).bench_matrix_side
    x = torch.rand(side, side, device=device)
    layer = Matrix(x.to(torch.int8), x[0]) if dtype == torch.int8 else None
    x = x.to(torch.uint8 if layer else dtype)
    best = math.inf
    for _ in range(8):
        started = time.perf_counter()
        (layer.times(x) if layer else x @ x)[0, 0].item()
        best = min(best, time.perf_counter() - started)
    return 2 * side**3 / best
