"""Scoring a checkpoint, or an untrained prior, on seeded episodes."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache, partial, reduce
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsscli import __version__
from fsscli.config.settings import IGNORE
from fsscli.data.episode_list import read_episodes
from fsscli.data.episodes import Episode, episode_stream
from fsscli.data.folds import Pools, novel_labels
from fsscli.devices import Download, hardware, within_memory
from fsscli.errors import FssError, suggest
from fsscli.experiments.batches import views_of
from fsscli.experiments.experiment import Experiment
from fsscli.formats.files import file_digest
from fsscli.formats.masks import Labels
from fsscli.formats.names import benchmark_key
from fsscli.metrics import Counts, Scores, mean_iou
from fsscli.models.base import Architecture, Inputs
from fsscli.store.files import digest_of
from fsscli.store.results import Result
from fsscli.store.runs import Run
from fsscli.training.loading import finish_behind

THRESHOLDS = np.arange(1, 20) / 20  # tried for a prior
BASE_EPISODES = 200
KEPT_LABEL_BYTES = 128 << 20


def count_pixels(predicted: NDArray[np.bool_], labels: Labels, label: int) -> tuple[int, int, int, int]:
    inside, counted = labels == label, labels != IGNORE
    hits, marked, area, total = map(np.count_nonzero, (predicted & inside, predicted & counted, inside, counted))
    return int(hits), int(marked - hits), int(area - hits), int(total - marked - area + hits)


def _pools_of(lists: list[list[Episode]]) -> Pools:
    images: dict[int, set[int]] = defaultdict(set)
    for episode in chain.from_iterable(lists):
        images[episode.label].update(view.image for view in views_of([episode]))
    pools = {label: sorted(images[label]) for label in sorted(images)}
    return Pools(pools, sorted(set().union(*pools.values())), {}, 0)


class Evaluation:
    """One fold's test of ``run``, or of the untrained ``prior``. Making one does no long work."""

    def __init__(
        self,
        experiment: Experiment,
        fold: int,
        run: Run | None = None,
        prior: str | None = None,
        model: Architecture | None = None,
    ) -> None:
        self.experiment, self.fold, self.run, self.prior = experiment, fold, run, prior
        recipe, names = experiment.recipe, experiment.architecture.prior_names()
        if prior is not None and prior not in names:
            raise FssError(f"{recipe.arch} has no prior called {prior}. {suggest(prior, names)}")
        if recipe.eval.episode_list:
            self.shots, self.pools = len(self.episodes[0][0].supports), _pools_of(self.episodes)
            if recipe.eval.shots not in (None, self.shots):
                raise FssError(f"{recipe.eval.episode_list} lists {self.shots}-shot episodes. Leave out --shots.")
        else:
            self.shots = recipe.eval.shots or recipe.train.shots
            self.pools = experiment.pools(fold, "val", self.shots)
        if prior:
            experiment.pools(fold, "train", self.shots)
        self._texts = digest_of(experiment.texts)  # which also refuses a bad prompt file now
        self._model = model

    def _draw(self, pools: Pools, seed: int, count: int) -> list[Episode]:
        return list(islice(episode_stream(self.experiment.dataset, pools, self.shots, seed), count))

    @cached_property
    def episodes(self) -> list[list[Episode]]:
        """Each seed's. The cells of a grid share them."""
        recipe, dataset, drawn = self.experiment.recipe, self.experiment.dataset, self.experiment.session.episodes
        settings = recipe.eval
        if settings.episode_list:
            tested = novel_labels(dataset, self.fold, recipe.data)
            return read_episodes(Path(settings.episode_list).expanduser(), dataset, self.fold, tested)
        key = digest_of([self.pools.images, self.shots, settings.seeds, settings.episodes])
        if key not in drawn:
            drawn[key] = [self._draw(self.pools, seed, settings.episodes) for seed in range(settings.seeds)]
        return drawn[key]

    @property
    def distinct(self) -> set[Episode]:
        return set(chain.from_iterable(self.episodes))

    @property
    def threshold_episodes(self) -> list[Episode]:
        """For a prior: of the fold's base classes, in the train split."""
        if self.prior is None:
            return []
        return self._draw(self.experiment.pools(self.fold, "train", self.shots), 0, BASE_EPISODES)

    @property
    def _base_episodes(self) -> list[Episode]:
        """``threshold_episodes``, ready to be read."""
        episodes = self.threshold_episodes
        self.experiment.prepare(views_of(episodes))
        return episodes

    @property
    def model(self) -> Architecture:
        return self._load_model()

    def _load_model(self) -> Architecture:
        if self._model is None:
            if self.run is None:
                self._model = self.experiment.new_model(self._base_episodes).eval()
            else:
                self._model = self.run.model(self.experiment.recipe, self.experiment.session.device)
        return self._model

    def release_model(self) -> None:
        """Free its memory. It is loaded again if it is needed."""
        self._model = None

    @cached_property
    def batch_size(self) -> int:
        images = self.model.images_per_batch(hardware(self.experiment.session.device))
        return self.experiment.recipe.eval.batch_size or max(1, images // (1 + self.shots))

    def batches(self, episodes: Sequence[Episode]) -> Iterator[tuple[Sequence[Episode], Inputs]]:
        size = self.batch_size
        groups = (episodes[start : start + size] for start in range(0, len(episodes), size))
        for batch, inputs, _ in self.experiment.batches(groups, self.model):
            yield batch, inputs

    @torch.inference_mode()
    def predict(self, episodes: Sequence[Episode]) -> Iterator[tuple[Episode, Tensor]]:
        """Each episode's logits, or prior, at its query's own size."""
        for batch, inputs in self.batches(episodes):
            maps = self.model.priors(inputs).get(self.prior) if self.prior else self.model(inputs).logits
            if maps is None:
                raise FssError(f"These settings switch the prior {self.prior} off. Choose another, or switch it on.")
            for episode, values in zip(batch, maps, strict=True):
                sample = self.experiment.dataset.samples[episode.query.image]
                yield episode, self.model.resize(values[None], (sample.height, sample.width))[0]

    def _levels(self, episodes: Sequence[Episode], thresholds: Sequence[float]) -> Iterator[Download[Episode]]:
        """Batch by batch, on their way to the host: how many of the rising ``thresholds`` each pixel exceeds."""
        levels = (
            (episode, reduce(torch.add, ((values > threshold).view(torch.uint8) for threshold in thresholds)))
            for episode, values in self.predict(episodes)
        )
        while batch := dict(islice(levels, self.batch_size)):
            yield hardware(self.experiment.session.device).download(batch)

    @cached_property
    def _labels_of(self) -> Callable[[int], Labels]:
        """An image is the query of many episodes, so the latest stay expanded."""
        dataset = self.experiment.dataset
        largest = max(sample.height * sample.width for sample in dataset.samples)
        return lru_cache(KEPT_LABEL_BYTES // largest)(dataset.labels)

    def _tally(self, thresholds: int, download: Download[Episode]) -> list[list[tuple[int, int, int, int]]]:
        """Only here, after the prediction, are a query's labels read."""
        counts = []
        for episode, levels in download().items():
            labels = self._labels_of(episode.query.image)
            value = self.experiment.dataset.value_of(episode.query.image, episode.label)
            masks = (levels.numpy() > level for level in range(thresholds))
            counts.append([count_pixels(mask, labels, value) for mask in masks])
        return counts

    def tallies(
        self, episodes: Sequence[Episode], thresholds: Sequence[float]
    ) -> Iterator[list[list[tuple[int, int, int, int]]]]:
        """Batch by batch, each episode's counts at each of the rising ``thresholds``."""
        tally, workers = partial(self._tally, len(thresholds)), self.experiment.recipe.runtime.workers
        return finish_behind(tally, self._levels(episodes, thresholds), workers, self.experiment.session.device)

    def _count(self, episodes: set[Episode], thresholds: Sequence[float], title: str) -> dict[Episode, Counts]:
        """Counts [thresholds, 4] of each episode."""
        dataset, session = self.experiment.dataset, self.experiment.session
        # Class by class, so that its pool stays in memory; like sizes together, so that batches need little padding.
        order = sorted(episodes, key=lambda e: (e.label, max(dataset.areas[v.image, e.label] for v in e.supports), e))
        counts, rows = np.zeros((len(order), len(thresholds), 4), np.int64), session.group.span(len(order))

        def count_rest(batch_size: int) -> None:
            nonlocal rows
            self.batch_size = batch_size
            for found in self.tallies(order[rows.start : rows.stop], thresholds):
                counts[rows[: len(found)]], rows = found, rows[len(found) :]
                advance(len(found))

        with session.group.track(session.reporter, title, len(rows)) as advance:
            within_memory(count_rest, self.batch_size, session.reporter)
        return dict(zip(order, session.group.sum(torch.from_numpy(counts)).numpy(), strict=True))

    @cached_property
    def threshold(self) -> float:
        """0 for logits. A prior's is picked on the fold's base classes, in the train split."""
        if self.prior is None:
            return 0.0
        episodes = self._base_episodes
        counts = self._count(set(episodes), THRESHOLDS.tolist(), f"Picking a threshold, fold {self.fold}")
        scores = mean_iou(np.array([episode.label for episode in episodes]), np.stack([counts[e] for e in episodes]))
        return float(THRESHOLDS[scores.argmax()])

    def _question(self) -> dict[str, Any]:
        """Everything that the scores depend on."""
        experiment, settings = self.experiment, self.experiment.recipe.eval
        listed = {}
        if settings.episode_list:
            listed = {"seeds": len(self.episodes), "episodes": len(self.episodes[0]), "list": digest_of(self.episodes)}
        return {
            "fss": __version__,
            "checkpoint": file_digest(self.run.weights) if self.run else None,
            "prior": self.prior,
            "fold": self.fold,
            "shots": self.shots,
            "seeds": settings.seeds,
            "episodes": settings.episodes,
            "data": experiment.dataset.fingerprint,
            "settings": experiment.trained_settings(),
            "text_weighting": settings.text_weighting,
            "texts": self._texts,
        } | listed

    @property
    def path(self) -> Path:
        return self.experiment.session.workdir / "results" / f"{digest_of(self._question())}.safetensors"

    def stored(self) -> Result | None:
        """The result of an earlier, identical evaluation."""
        result = Result.load(self.path) if self.run is None or self.run.finished else None
        return None if self.experiment.session.group.any(result is None) else result

    def score(self) -> Result:
        return self.experiment.session.mending(self._score)

    def _score(self) -> Result:
        experiment, dataset = self.experiment, self.experiment.dataset
        if self.run:
            self._load_model()  # a damaged checkpoint should be found before the cache is filled
        distinct = self.distinct
        experiment.prepare(views_of(list(distinct)))
        threshold = self.threshold
        experiment.release_encoders()
        started = time.perf_counter()
        counts = self._count(distinct, [threshold], f"Scoring fold {self.fold}")
        seconds = time.perf_counter() - started

        classes = {label: dataset.name_of(label) for label in self.pools.images}

        def by_seed(value: Callable[[Episode], Any]) -> NDArray[np.int64]:
            return np.array([[value(episode) for episode in episodes] for episodes in self.episodes], np.int64)

        scores = Scores(
            classes,
            labels=by_seed(lambda episode: episode.label),
            queries=by_seed(lambda episode: episode.query.image),
            supports=by_seed(lambda episode: [view.image for view in episode.supports]),
            counts=by_seed(lambda episode: counts[episode][0]),
        )
        trained = {benchmark_key(name) for name in self.run.facts["trained_classes"]} if self.run else set()
        facts = self._question() | {
            "run": str(self.run.folder) if self.run else None,
            "data_title": dataset.title,
            "recipe": experiment.recipe.model_dump(mode="json"),
            "threshold": threshold,
            "trained_on": [name for name in classes.values() if benchmark_key(name) in trained],
            "left_out": self.pools.left_out,
            "too_small": self.pools.too_small,
        }
        result = Result(scores, facts, seconds, len(distinct))
        if experiment.session.group.leads:
            result.save(self.path)
        experiment.session.group.wait()
        return result
