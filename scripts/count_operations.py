"""Each stage's matrix operations, against the most that this machine can do of them.

fss bench --arch fusion --json > bench.json
python scripts/count_operations.py bench.json

It counts with the default recipe and device, so time with those.
"""

import json
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

from fsscli.devices import hardware
from fsscli.experiments.bench import RECIPE
from fsscli.experiments.bench_architecture import ARCHITECTURE_STAGES, ArchitectureBench
from fsscli.models.encoders.kernels import Matrix
from fsscli.progress import Reporter

# The start of the titles of each stage's loops. Reading the cache multiplies nothing, and predict is mostly encoding.
LOOPS = {"encode": "Encoding with", "train": "Training", "evaluate 1-shot": "Scoring", "evaluate 5-shot": "Scoring"}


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


@cache
def peak_rate(dtype: torch.dtype, device: torch.device) -> float:
    """Operations a second in one large product: the best of several."""
    side = 1536 if device.type == "cpu" else 8192
    x = torch.rand(side, side, device=device)
    layer = Matrix(x.to(torch.int8), x[0]) if dtype == torch.int8 else None
    x = x.to(torch.uint8 if layer else dtype)
    best = math.inf
    for _ in range(8):
        started = time.perf_counter()
        (layer.times(x) if layer else x @ x)[0, 0].item()
        best = min(best, time.perf_counter() - started)
    return 2 * side**3 / best


def precision_of(stage: str, bench: ArchitectureBench) -> torch.dtype:
    """What the stage mostly multiplies in."""
    experiment, device = bench.experiment(), bench.session.device
    if stage == "encode":
        return next(iter(experiment.backbones.values())).dtype(device)
    return hardware(device).float_dtype(experiment.recipe.train.precision) if stage == "train" else torch.float32


print("Architecture, stage, billions of operations an item, and the share of the peak")
for arch, timed in json.loads(Path(sys.argv[1]).read_bytes())["architectures"].items():
    with TemporaryDirectory(prefix="fss-bench-") as folder:
        bench = ArchitectureBench(arch, RECIPE, {}, "auto", Path(folder), short=True)
        counter = bench.session.reporter = Counting()
        stages, left = zip(ARCHITECTURE_STAGES, bench.stages(), strict=True), LOOPS.keys() & timed["stages"].keys()
        while left:
            counter.operations.clear()
            stage, _ = next(stages)
            if stage in left:
                left.remove(stage)
                operations = sum(count for title, count in counter.operations if title.startswith(LOOPS[stage]))
                dtype = precision_of(stage, bench)
                share = operations / timed["stages"][stage]["seconds"] / peak_rate(dtype, bench.session.device)
                print(f"{arch:8}{stage:17}{operations / 1e9:8.1f}{share:6.0%} of {str(dtype).removeprefix('torch.')}")
