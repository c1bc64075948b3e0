"""Timing a few steps of a job on this machine, with one view's features standing in for all. It stores nothing."""

import time
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from itertools import islice, repeat
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fsscli.data.dataset import Dataset
from fsscli.data.episodes import Episode, View
from fsscli.devices import hardware, within_memory
from fsscli.experiments.evaluate import Evaluation
from fsscli.experiments.experiment import Experiment
from fsscli.experiments.features import FeatureSource
from fsscli.experiments.train import Training
from fsscli.models.base import Architecture
from fsscli.segmenter.encoding import encode, entries
from fsscli.store.codec import Packed
from fsscli.training.group import ProcessGroup
from fsscli.training.optimiser import Optimiser

MOST_CALLS, ENOUGH_SECONDS = 3, 3.0
CANDIDATES = 100  # batches, or episodes, among which a typical one is sought


class Rates(NamedTuple):
    """Of a head, in seconds and bytes."""

    model: Architecture
    start: float  # to make the model
    episode: float
    image: float  # for one that is not in memory, given its features
    image_bytes: int


class _StandIn(FeatureSource):
    def __init__(self, source: FeatureSource) -> None:
        super().__init__(source.session, source.pixels.dataset, source.recipe, source.backbone, source.names)
        self.load, self.is_live = lambda views: {"rows": torch.zeros(len(views))}, source.is_live
        self.codes = {name: values for name, values in source.sample().items() if name.split(".")[0] in self.names}

    def finish(self, loaded: dict[str, Tensor]) -> Packed:
        return {name: torch.cat([values] * len(loaded["rows"])) for name, values in self.codes.items()}


def _standing_in(experiment: Experiment) -> Experiment:
    _ = experiment.text
    other = copy(experiment)
    other.sources = {name: _StandIn(source) for name, source in experiment.sources.items()}
    return other


def _seconds(job: Callable[[], object]) -> float:
    """The first call only warms up. Of the others, the least disturbed one counts."""
    job()
    times: list[float] = []
    while len(times) < MOST_CALLS and sum(times) < ENOUGH_SECONDS:
        started = time.perf_counter()
        job()
        times.append(time.perf_counter() - started)
    return min(times)


def _by_typicality[Group: Sequence[Episode]](dataset: Dataset, groups: Iterable[Group]) -> list[Group]:
    """Matching costs as much as the supports have foreground, so those nearest to the mean of that come first."""

    def foreground(group: Group) -> float:
        shown = [(view.image, episode.label) for episode in group for view in episode.supports]
        return sum(dataset.areas[i, label] / dataset.samples[i].height / dataset.samples[i].width for i, label in shown)

    candidates = list(islice(groups, CANDIDATES))
    shares = np.array([foreground(group) for group in candidates])
    return [candidates[index] for index in np.abs(shares - shares.mean()).argsort(kind="stable")]


def encoding_seconds(source: FeatureSource) -> float:
    """For one view, from its file to its codes."""
    machine, workers = hardware(source.session.device), source.recipe.runtime.workers
    images, workers = len(source.pixels.dataset.samples), machine.workers if workers is None else workers
    spread = [View(image) for image in np.linspace(0, images - 1, MOST_CALLS).astype(int).tolist()]
    reading = _seconds(lambda: source.pixels(spread)) / len(spread)
    pixels = torch.cat([source.pixels([View(0)])["pixels"]] * machine.encode_batch)
    encoding = _seconds(lambda: machine.download(encode(source.encoder(), pixels, machine.device))()) / len(pixels)
    return max(encoding, reading / workers) if workers else encoding + reading


def _rates(experiment: Experiment, model: Architecture, start: float, episode: float) -> Rates:
    codes = {name: source.finish(source.load([View(0)])) for name, source in experiment.sources.items()}
    size = sum(values.nbytes for values in entries(codes, model)[0].values())
    return Rates(model, start, episode, _seconds(lambda: entries(codes, model)), size)


def training_rates(real: Training) -> Rates:
    training = Training(_standing_in(real.experiment), real.fold)
    batch, started = _by_typicality(training.experiment.dataset, training.batches())[0], time.perf_counter()
    model = training.new_model(batch)
    start = time.perf_counter() - started
    runtime = training.experiment.recipe.runtime.model_copy(update={"compile": False})

    def step_seconds(most: int) -> float:
        optimiser = Optimiser(model, training.settings, training.steps, ProcessGroup(), runtime)
        steps = training.parts(model, repeat(batch), most)
        return _seconds(lambda: optimiser.step(0, next(steps)).item())

    step = within_memory(step_seconds, training.micro_batch(model))
    return _rates(training.experiment, model, start, step / len(batch))


def scoring_rates(real: Evaluation) -> Rates:
    experiment = _standing_in(real.experiment)
    distinct = dict.fromkeys(real.episodes[0])
    episodes = [group[0] for group in _by_typicality(experiment.dataset, ([episode] for episode in distinct))]
    started = time.perf_counter()
    if real.run and real.run.finished:
        model = real.run.model(experiment.recipe, experiment.session.device)
    else:
        model = experiment.new_model(episodes[:2]).eval()
    start = time.perf_counter() - started
    evaluation = Evaluation(experiment, real.fold, real.run, real.prior, model)

    def episode_seconds(size: int) -> float:
        evaluation.batch_size, batch = size, (episodes * size)[:size]
        tallies = evaluation.tallies(batch * CANDIDATES, [0.0])
        return _seconds(lambda: next(tallies)) / size

    return _rates(experiment, model, start, within_memory(episode_seconds, evaluation.batch_size))
