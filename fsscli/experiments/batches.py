"""Episodes as a model's inputs, with the work on each image done once while it fits in memory."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from fsscli.config.settings import IGNORE, Recipe
from fsscli.data.episodes import Episode, View
from fsscli.data.views import PLAIN_VIEWS
from fsscli.devices import GB, hardware
from fsscli.experiments.features import FeatureSource
from fsscli.models.base import Architecture, Inputs
from fsscli.models.encoders.base import Features
from fsscli.segmenter.encoding import entries
from fsscli.segmenter.logits import model_inputs
from fsscli.training.loading import load_ahead

LABELS_SHARE = 0.1  # of the memory for features


class Batch(NamedTuple):
    episodes: Sequence[Episode]
    inputs: Inputs
    targets: Tensor | None  # in training alone


def views_of(episodes: Sequence[Episode]) -> list[View]:
    """All queries, then all supports."""
    return [episode.query for episode in episodes] + [view for episode in episodes for view in episode.supports]


class _Reserved(NamedTuple):
    entries: list[Features]  # one for each view asked for
    missing: dict[View, Features]  # those that this batch must fill


class _Memory:
    """The entries last used. One is reserved, empty, when its batch is planned, which is before it is loaded."""

    def __init__(self, limit: float, live: bool) -> None:
        self.recent: OrderedDict[View, Features] = OrderedDict()
        self.limit, self.live, self.entry_bytes = limit, live, 0

    def reserve(self, views: list[View]) -> _Reserved:
        missing = [view for view in dict.fromkeys(views) if view not in self.recent]
        held = {view: self.recent.pop(view, {}) for view in dict.fromkeys(views)}
        if self.limit:
            self.recent.update((v, entry) for v, entry in held.items() if not self.live or v.number < PLAIN_VIEWS)
        while len(self.recent) * self.entry_bytes > self.limit:
            self.recent.popitem(last=False)
        return _Reserved([held[view] for view in views], {view: held[view] for view in missing})

    def fill(self, reserved: _Reserved, loaded: Iterable[Features]) -> None:
        for place, entry in zip(reserved.missing.values(), loaded, strict=True):
            # A copy, or an entry that stays would keep its whole batch in memory.
            place.update({name: values.clone() for name, values in entry.items()} if self.limit else entry)
        self.entry_bytes = sum(values.nbytes for values in entry.values())


class _Job(NamedTuple):
    episodes: Sequence[Episode]
    features: _Reserved  # of the queries, then the supports
    labels: _Reserved  # likewise, but without the queries unless it is training


def memory_limit(recipe: Recipe, device: torch.device, model: Architecture | None, live: bool) -> float:
    """Bytes for keeping what is known of each image. ``live`` says that some of it comes from no cache."""
    if hardware(device).reads_cache_freely and not live and (model is None or model.analyser() is None):
        return 0.0
    return recipe.runtime.memory_gb * GB if recipe.runtime.memory_gb else hardware(device).feature_bytes


def _load(sources: Mapping[str, FeatureSource], job: _Job) -> dict[str, dict[str, Tensor]]:
    """What is not in memory yet."""
    loaded = {name: source.load(list(job.features.missing)) for name, source in sources.items() if job.features.missing}
    pixels = next(iter(sources.values())).pixels
    # For each episode: its label, then the label's value in the map of the query and of each support.
    rows = [
        [label, *(pixels.dataset.value_of(view.image, label) for view in (query, *supports))]
        for label, query, supports in job.episodes
    ]
    labels = {"classes": torch.tensor(rows)}
    if job.labels.missing:
        labels["maps"] = pixels.labels(list(job.labels.missing))
    return loaded | {"labels": labels}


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
    limit = memory_limit(recipe, device, model, any(source.is_live for source in sources.values()))
    shares = (1 - LABELS_SHARE, LABELS_SHARE)
    features, labels = (_Memory(share * limit, recipe.features == "live") for share in shares)

    def plan(episodes: Sequence[Episode]) -> _Job:
        views = views_of(episodes)
        return _Job(episodes, features.reserve(views), labels.reserve(views[0 if with_targets else len(episodes) :]))

    for job, loaded in load_ahead(partial(_load, sources), map(plan, groups), recipe.runtime.workers, device):
        count, given = len(job.episodes), {n: x.to(device, non_blocking=True) for n, x in loaded["labels"].items()}
        if job.features.missing:
            codes = {name: source.finish(loaded[name]) for name, source in sources.items()}
            features.fill(job.features, entries(codes, model))
        if job.labels.missing:
            labels.fill(job.labels, ({"map": own} for own in given["maps"]))
        maps = torch.stack([entry["map"] for entry in job.labels.entries])
        values = given["classes"][:, 1:, None, None].to(torch.uint8)
        targets = None
        if with_targets:
            queries, maps = maps[:count], maps[count:]
            targets = (queries == values[:, 0]).view(torch.uint8) + (queries == IGNORE).view(torch.uint8) * IGNORE
        masks = maps.unflatten(0, (count, -1)) == values[:, 1:]
        texts = None if text is None else text[given["classes"][:, 0] - 1]
        images = job.features.entries
        yield Batch(job.episodes, model_inputs(model, images[:count], images[count:], masks, texts), targets)
