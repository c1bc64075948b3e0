"""Timing the real commands' work, in turns with the yardstick."""

import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from fsscli import __version__
from fsscli.data.shapes import ShapesReader
from fsscli.devices import hardware, pick_device
from fsscli.errors import FssError, suggest
from fsscli.experiments.bench_architecture import ARCHITECTURE_STAGES, ArchitectureBench
from fsscli.experiments.bench_labelling import LABELLING_STAGES, LabellingBench
from fsscli.experiments.session import Session
from fsscli.experiments.yardstick import yardstick
from fsscli.models.registry import ARCHITECTURES
from fsscli.progress import Reporter
from fsscli.segmenter.segmenter import Segmenter
from fsscli.store.hub import DownloadFailed

STAGES = (*ARCHITECTURE_STAGES, *LABELLING_STAGES)
RECIPE, WEIGHTS = "pascal", ("fusion-general", "fusion-fast")


@dataclass
class _Clock:
    """Gathers the times of one model's stages."""

    measure: Callable[[], float]
    advance: Callable[[int], None]
    _seconds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    _ratios: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def round(self, stages: Iterable[tuple[str, float]]) -> None:
        """Each stage runs as it is drawn."""
        before = self.measure()
        for stage, seconds in stages:
            after = self.measure()
            self._seconds[stage].append(seconds)
            self._ratios[stage].append(2 * seconds / (before + after))
            before = after
            self.advance(1)

    def medians(self) -> dict[str, dict[str, float]]:
        return {
            stage: {"seconds": median(seconds), "rate": 1 / median(seconds), "y": median(self._ratios[stage])}
            for stage, seconds in self._seconds.items()
        }


@contextmanager
def _folder() -> Iterator[Path]:
    with TemporaryDirectory(prefix="fss-bench-") as folder:
        yield Path(folder)


class Benchmark:
    """``arch``, ``recipe`` and ``overrides`` choose architectures, and ``weights`` models that label.

    If only one kind is chosen, the other is left out, unless ``stages`` names a stage of it.
    """

    def __init__(
        self,
        arch: str | None,
        recipe: str | None,
        overrides: Mapping[str, Any],
        weights: Sequence[str],
        stages: Sequence[str],
        device: str,
    ) -> None:
        for stage in stages:
            if stage not in STAGES:
                raise FssError(f"fss bench has no stage {stage}. {suggest(stage, STAGES)}")
        if not stages and bool(arch or recipe or overrides) != bool(weights):
            stages = list(LABELLING_STAGES) if weights else ARCHITECTURE_STAGES
        self._skips_offline = not stages and not weights
        self._architecture_stages = [stage for stage in ARCHITECTURE_STAGES if stage in (stages or STAGES)]
        self._labelling_stages = [stage for stage in LABELLING_STAGES if stage in (stages or STAGES)]
        self._recipe, self._overrides, self._device = recipe or RECIPE, overrides, device
        probe = Session(Path(), ShapesReader(Path()), device)
        names = [arch] if arch or Path(self._recipe).suffix else list(ARCHITECTURES)
        checked = [str(probe.recipe(self._recipe, name, overrides).arch) for name in names]
        self._architectures = checked if self._architecture_stages else []
        self._weights = list(dict.fromkeys(weights or WEIGHTS)) if self._labelling_stages else []

    def run(self, rounds: int, reporter: Reporter) -> dict[str, Any]:
        chosen, yardsticks = hardware(pick_device(self._device)), []
        weights = [name for name in self._weights if self._is_at_hand(name, reporter)]
        steps = len(self._architectures) * len(self._architecture_stages) + len(weights) * len(self._labelling_stages)
        with reporter.track("Timing", rounds * steps) as advance, yardstick() as stock:

            def measure() -> float:
                yardsticks.append(stock())
                return yardsticks[-1]

            trained = {name: self._architecture(name, rounds, _Clock(measure, advance)) for name in self._architectures}
            labelling = {name: self._labelling(name, rounds, _Clock(measure, advance)) for name in weights}
        return {
            "version": __version__,
            "hardware": chosen.title,
            "yardstick_seconds": median(yardsticks),
            "architectures": trained,
            "labelling": labelling,
            "start_up_seconds": median(_help_seconds() for _ in range(3)),
            "peak_memory_bytes": peak_memory(),
            "peak_gpu_memory_bytes": chosen.peak_bytes,
        }

    def _is_at_hand(self, weights: str, reporter: Reporter) -> bool:
        """Download what its stages need."""
        try:
            with _folder() as folder:
                segmenter = Segmenter.load(weights, device=self._device, cache=folder, reporter=reporter)
                if "click" in self._labelling_stages:
                    segmenter.drafter.load()
        except DownloadFailed as error:
            if not self._skips_offline:
                raise
            reporter.note(f"{weights} is not timed. {error}")
            return False
        return True

    def _architecture(self, arch: str, rounds: int, clock: _Clock) -> dict[str, Any]:
        wanted, settings = self._architecture_stages, (arch, self._recipe, self._overrides, self._device)
        needed = ARCHITECTURE_STAGES[: ARCHITECTURE_STAGES.index(wanted[-1]) + 1]  # each builds on those before it
        with _folder() as folder:  # to warm everything up
            list(islice(ArchitectureBench(*settings, folder, short=True).stages(), len(needed)))
        for _ in range(rounds):
            with _folder() as folder:
                bench = ArchitectureBench(*settings, folder)
                timed = zip(needed, bench.stages(), strict=False)
                clock.round((stage, seconds) for stage, seconds in timed if stage in wanted)
        return {"stages": clock.medians(), "cache_bytes_per_view": bench.bytes_per_view}

    def _labelling(self, weights: str, rounds: int, clock: _Clock) -> dict[str, Any]:
        for _ in range(rounds):
            with _folder() as folder:
                bench = LabellingBench(weights, self._device, folder)
                clock.round((stage, LABELLING_STAGES[stage](bench)) for stage in self._labelling_stages)
        return {"stages": clock.medians()}


def _help_seconds() -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "fsscli", "--help"], check=True, capture_output=True)
    return time.perf_counter() - started


def peak_memory() -> int | None:
    """In bytes. None on Windows, where Python cannot tell it."""
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
