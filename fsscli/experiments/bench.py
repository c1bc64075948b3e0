"""Timing the real commands' work on generated images and random weights, in turns with the yardstick."""

import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import torch

from fsscli import __version__
from fsscli.data.episodes import View
from fsscli.data.shapes import ShapesReader
from fsscli.devices import hardware, pick_device
from fsscli.experiments.cache import cache_features
from fsscli.experiments.evaluate import Evaluation
from fsscli.experiments.experiment import Experiment
from fsscli.experiments.operations import Counting, peak_rate
from fsscli.experiments.session import Session
from fsscli.experiments.train import Training
from fsscli.experiments.yardstick import yardstick
from fsscli.labelling.predict import label_folder
from fsscli.models.registry import ARCHITECTURES
from fsscli.progress import Reporter
from fsscli.segmenter.segmenter import Segmenter
from fsscli.store.weights import BACKBONES, RANDOM

COUNTED = 8  # images of the pass that counts operations
# Each stage, with the start of the titles of its loops.
STAGES = {
    "encode": "Encoding with", "cache read": None, "train": "Training",
    "evaluate 1-shot": "Scoring", "evaluate 5-shot": "Scoring", "predict": "Predicting",
}  # fmt: skip


@dataclass
class _Bench:
    """One architecture's stages, from an empty work folder. Each gives its seconds an item."""

    session: Session
    arch: str
    recipe: str
    overrides: Mapping[str, Any]
    episodes: int
    bytes_per_view: float = 0.0

    def experiment(self, training: bool = False, shots: int = 1) -> Experiment:
        settings = {f"{name}.weights": RANDOM for name in BACKBONES} | {
            "features": "cache", "data.novel_images": "keep", "train.views": 1, "train.epochs": self.episodes,
            "train.max_episodes": self.episodes, "eval.seeds": 1, "eval.shots": shots, "eval.episodes": self.episodes,
        }  # fmt: skip
        recipe = self.session.recipe(self.recipe, self.arch, {**settings, **self.overrides})
        return Experiment(self.session, recipe, training)

    def stages(self) -> Iterator[float]:
        session, experiment = self.session, self.experiment()
        dataset, encoded = session.dataset, cache_features(experiment)
        views = [View(image) for image in range(len(dataset.samples))]
        self.bytes_per_view = encoded.bytes / len(views)
        yield encoded.seconds / len(views)
        started = time.perf_counter()
        for source in experiment.sources.values():
            for view in views:
                source.finish(source.load([view]))
        yield (time.perf_counter() - started) / len(views)
        trained = Training(self.experiment(training=True), 0).train()
        yield trained.seconds / trained.episodes
        for shots in (1, 5):
            result = Evaluation(self.experiment(shots=shots), 0, trained.run).score()
            yield result.seconds / result.computed
        segmenter = Segmenter(
            trained.run, str(session.device), reporter=session.reporter, fit=False, cache=session.workdir
        )
        label = int(dataset.areas[0, 1:].argmax()) + 1
        segmenter.add_example(dataset.image_path(0), dataset.labels(0) == label, name=dataset.name_of(label))
        paths = [dataset.image_path(view.image) for view in views[len(views) // 2 :]]
        labelled = label_folder(segmenter, paths, session.workdir / "masks", set(), absence=False)
        yield labelled.seconds / labelled.images

    def precisions(self) -> dict[str, torch.dtype]:
        """What each stage mostly multiplies in."""
        experiment, device = self.experiment(), self.session.device
        first = next(iter(experiment.backbones.values()))
        encoder = first.dtype(device)
        trainer = hardware(device).float_dtype(experiment.recipe.train.precision)
        return dict.fromkeys(STAGES, torch.float32) | {"encode": encoder, "predict": encoder, "train": trainer}


def _architecture(
    start: Callable[[Path, bool], _Bench], rounds: int, measure: Callable[[], float], advance: Callable[[int], None]
) -> dict[str, Any]:
    operations, seconds, ratios = {}, defaultdict(list), defaultdict(list)
    with TemporaryDirectory(prefix="fss-bench-") as folder:  # this pass also warms everything up
        bench = start(Path(folder), True)
        counter = bench.session.reporter = Counting()
        for (stage, title), _ in zip(STAGES.items(), bench.stages(), strict=True):
            operations[stage] = sum(count for name, count in counter.operations if title and name.startswith(title))
            counter.operations.clear()
            advance(1)
        precisions = bench.precisions()
    for _ in range(rounds):
        with TemporaryDirectory(prefix="fss-bench-") as folder:
            bench, before = start(Path(folder), False), measure()
            for stage, taken in zip(STAGES, bench.stages(), strict=True):
                after = measure()
                seconds[stage].append(taken)
                ratios[stage].append(2 * taken / (before + after))
                before = after
                advance(1)
    peaks = {dtype: peak_rate(dtype, bench.session.device) for dtype in set(precisions.values())}
    stages = {
        stage: {
            "seconds": median(seconds[stage]),
            "rate": 1 / median(seconds[stage]),
            "y": median(ratios[stage]),
            "operations": operations[stage],
            "precision": str(dtype).removeprefix("torch."),
            "peak_operations_per_second": peaks[dtype],
            "share_of_peak": operations[stage] / median(seconds[stage]) / peaks[dtype],
        }
        for stage, dtype in precisions.items()
    }
    return {"stages": stages, "cache_bytes_per_view": bench.bytes_per_view}


def _start_up() -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "fsscli", "--help"], check=True, capture_output=True)
    return time.perf_counter() - started


def peak_memory() -> int | None:
    """In bytes. None on Windows, where Python cannot tell it."""
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def benchmark(
    arch: str | None, recipe: str, overrides: Mapping[str, Any], device: str, rounds: int, reporter: Reporter
) -> dict[str, Any]:
    """Of ``arch``, of a recipe file's architecture, or of all."""
    chosen, found, yardsticks = hardware(pick_device(device)), {}, []
    probe = Session(Path(), ShapesReader(Path()), device)
    names = [arch] if arch or Path(recipe).suffix else list(ARCHITECTURES)
    names = [probe.recipe(recipe, name, overrides).arch for name in names]
    with reporter.track("Timing", len(names) * (rounds + 1) * len(STAGES)) as advance, yardstick() as stock:

        def measure() -> float:
            yardsticks.append(stock())
            return yardsticks[-1]

        for name in map(str, names):

            def start(folder: Path, counting: bool, name: str = name) -> _Bench:
                images = COUNTED if counting else chosen.bench_images
                # Episodes share the work on an image, so both passes have as many for each.
                episodes = chosen.bench_episodes * images // chosen.bench_images
                # Four classes, three to an image, fill a 5-shot pool from few images. The size is VOC's usual one.
                reader = ShapesReader(folder / "shapes", 4, images, images, (500, 375))
                return _Bench(Session(folder, reader, device), name, recipe, overrides, episodes)

            found[name] = _architecture(start, rounds, measure, advance)
    return {
        "version": __version__,
        "hardware": chosen.title,
        "yardstick_seconds": median(yardsticks),
        "architectures": found,
        "start_up_seconds": median(_start_up() for _ in range(3)),
        "peak_memory_bytes": peak_memory(),
        "peak_gpu_memory_bytes": chosen.peak_bytes,
    }
