"""Timing the real workflows on generated images and random weights, in turns with the yardstick."""

import platform
import resource
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import torch

from fsscli import __version__
from fsscli.data.shapes import ShapesReader
from fsscli.progress import Reporter
from fsscli.store.weights import RANDOM
from fsscli.workflows.cache import cache_features
from fsscli.workflows.evaluate import Evaluation
from fsscli.workflows.experiment import Experiment
from fsscli.workflows.session import Session
from fsscli.workflows.train import Training
from fsscli.workflows.yardstick import yardstick

IMAGES = {"cpu": 8, "cuda": 128}  # in each split
EPISODES = {"cpu": 96, "cuda": 2048}
STAGES = 5


def _hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} CPU, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"


def _round(
    session: Session, arch: str | None, name: str, overrides: Mapping[str, Any], sizes: list[float]
) -> Iterator[tuple[str, float]]:
    """Each stage with its seconds an item, from an empty work folder."""

    def experiment(settings: Mapping[str, Any], training: bool = False) -> Experiment:
        return Experiment(session, session.recipe(name, arch, {**settings, **overrides}), training)

    episodes = EPISODES[session.device.type]
    common = {
        "clip.weights": RANDOM, "resnet.weights": RANDOM, "features": "cache", "data.novel_images": "keep",
        "train.views": 1, "train.epochs": episodes, "train.max_episodes": episodes, "eval.seeds": 1,
    }  # fmt: skip
    encoded = cache_features(experiment(common))
    sizes.append(encoded.bytes / encoded.encoded)
    yield "encode", encoded.seconds / encoded.encoded
    trained = Training(experiment(common, training=True), 0).train()
    yield "train", trained.seconds / trained.episodes
    for shots in (1, 5):
        result = Evaluation(
            experiment(common | {"eval.shots": shots, "eval.episodes": episodes}), 0, trained.run
        ).score()
        yield f"evaluate {shots}-shot", result.seconds / result.computed
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "fsscli", "--help"], check=True, capture_output=True)
    yield "start-up", time.perf_counter() - started


def benchmark(
    arch: str | None, recipe: str, overrides: Mapping[str, Any], device: str, rounds: int, reporter: Reporter
) -> dict[str, Any]:
    seconds, ratios, sizes, yardsticks = defaultdict(list), defaultdict(list), list[float](), []
    probe = Session(Path(), ShapesReader(Path()), device)
    arch = probe.recipe(recipe, arch, overrides).arch
    images = IMAGES[probe.device.type]
    with reporter.track("Timing", rounds * STAGES) as advance, yardstick() as measure:
        yardsticks.append(measure())
        for _ in range(rounds):
            with TemporaryDirectory(prefix="fss-bench-") as folder:
                # Four classes, three to an image, fill a 5-shot pool from few images. The size is VOC's usual one.
                session = Session(
                    Path(folder), ShapesReader(Path(folder) / "shapes", 4, images, images, (500, 375)), device
                )
                for stage, taken in _round(session, arch, recipe, overrides, sizes):
                    yardsticks.append(measure())
                    seconds[stage].append(taken)
                    ratios[stage].append(taken / median(yardsticks[-2:]))
                    advance(1)
    return {
        "arch": arch,
        "version": __version__,
        "hardware": _hardware(probe.device),
        "yardstick_seconds": median(yardsticks),
        "stages": {stage: {"seconds": median(seconds[stage]), "y": median(ratios[stage])} for stage in seconds},
        "cache_bytes_per_view": median(sizes),
        "peak_memory_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        * (1 if sys.platform == "darwin" else 1024),
    }
