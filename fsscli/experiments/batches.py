"""Episodes as a model's inputs, with the work on each image done once while it fits in memory."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fsscli.config.settings import IGNORE, AugmentSettings, Recipe
from fsscli.data.dataset import Dataset
from fsscli.data.episodes import Episode, View
from fsscli.data.views import PLAIN_VIEWS, Transform
from fsscli.devices import GB, hardware
from fsscli.experiments.features import FeatureSource
from fsscli.formats.masks import Labels
from fsscli.models.base import Architecture, Inputs
from fsscli.models.encoders.base import Features
from fsscli.segmenter.encoding import entries
from fsscli.segmenter.logits import model_inputs
from fsscli.training.loading import load_ahead


class Batch(NamedTuple):
    episodes: Sequence[Episode]
    inputs: Inputs
    targets: Tensor | None  # in training alone


def binary_target(labels: Labels, label: int) -> Labels:
    """1 on the class, IGNORE where the labels say so, and 0 elsewhere."""
    return (labels == label).view(np.uint8) + (labels == IGNORE).view(np.uint8) * np.uint8(IGNORE)


def views_of(episodes: Sequence[Episode]) -> list[View]:
    """All queries, then all supports."""
    return [episode.query for episode in episodes] + [view for episode in episodes for view in episode.supports]


@dataclass(frozen=True)
class _Loader:
    dataset: Dataset
    augment: AugmentSettings
    size: int
    loaders: dict[str, Callable[[Sequence[View]], dict[str, Tensor]]]
    with_targets: bool

    def labels(self, view: View) -> Labels:
        transform = Transform.of(self.dataset.samples[view.image].digest, view.number, self.augment)
        return transform.labels(self.dataset.labels(view.image), self.size)

    def __call__(self, job: tuple[Sequence[Episode], list[View]]) -> dict[str, dict[str, Tensor]]:
        episodes, views = job
        masks = {"masks": np.array([[self.labels(view) == e.label for view in e.supports] for e in episodes])}
        if self.with_targets:
            masks["targets"] = np.stack([binary_target(self.labels(e.query), e.label) for e in episodes])
        loaded = {name: load(views) for name, load in self.loaders.items() if views}
        return loaded | {"labels": {name: torch.from_numpy(values) for name, values in masks.items()}}


class _Memory:
    """The entries last used. One is reserved, empty, when its batch is planned, which is before it is loaded."""

    def __init__(self, recipe: Recipe, device: torch.device, analysed: bool) -> None:
        self.recent: OrderedDict[View, Features] = OrderedDict()
        self.live, self.entry_bytes = recipe.features == "live", 0
        if hardware(device).reads_cache_freely and not self.live and not analysed:
            self.limit = 0.0
        elif recipe.runtime.memory_gb:
            self.limit = recipe.runtime.memory_gb * GB
        else:
            self.limit = hardware(device).feature_bytes

    def reserve(self, views: list[View]) -> tuple[dict[View, Features], list[View]]:
        """Each view's entry, and the views whose entries this batch must fill."""
        missing = [view for view in dict.fromkeys(views) if view not in self.recent]
        held = {view: self.recent.pop(view, {}) for view in dict.fromkeys(views)}
        if self.limit:
            self.recent.update((v, entry) for v, entry in held.items() if not self.live or v.number < PLAIN_VIEWS)
        while len(self.recent) * self.entry_bytes > self.limit:
            self.recent.popitem(last=False)
        return held, missing


def load_batches(
    groups: Iterable[Sequence[Episode]],
    sources: Mapping[str, FeatureSource],
    text: Tensor | None,
    model: Architecture | None,
    with_targets: bool,
) -> Iterator[Batch]:
    """A batch for each group of episodes. Without ``model``, the features are as the encoders give them."""
    first = next(iter(sources.values()))
    recipe, device = first.recipe, first.session.device
    loaders: dict[str, Callable[[Sequence[View]], dict[str, Tensor]]] = {n: s.load for n, s in sources.items()}
    load = _Loader(first.pixels.dataset, recipe.augment, first.pixels.size, loaders, with_targets)
    memory = _Memory(recipe, device, analysed=model is not None and model.analyser() is not None)
    planned: deque[dict[View, Features]] = deque()

    def jobs() -> Iterator[tuple[Sequence[Episode], list[View]]]:
        for episodes in groups:
            held, missing = memory.reserve(views_of(episodes))
            planned.append(held)
            yield episodes, missing

    for (episodes, missing), loaded in load_ahead(load, jobs(), recipe.runtime.workers, device):
        held = planned.popleft()
        if missing:
            codes = {name: source.finish(loaded[name]) for name, source in sources.items()}
            for view, entry in zip(missing, entries(codes, model), strict=True):
                # A copy, or an entry that stays would keep its whole batch in memory.
                held[view].update({name: values.clone() for name, values in entry.items()} if memory.limit else entry)
            memory.entry_bytes = sum(values.nbytes for values in entry.values())
        images = [held[view] for view in views_of(episodes)]
        labels = {name: values.to(device, non_blocking=True) for name, values in loaded["labels"].items()}
        texts = None if text is None else torch.stack([text[episode.label - 1] for episode in episodes])
        inputs = model_inputs(model, images[: len(episodes)], images[len(episodes) :], labels["masks"], texts)
        yield Batch(episodes, inputs, labels.get("targets"))
