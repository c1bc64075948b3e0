"""A recipe applied to a data set: its encoders, its texts, and episodes as a model's inputs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fsscli.data.dataset import Dataset
from fsscli.data.episodes import Episode, View
from fsscli.data.folds import Pools, canonical, episode_pools
from fsscli.data.images import IGNORE, Labels
from fsscli.data.prompts import Prompts, load_prompts
from fsscli.data.views import Transform
from fsscli.errors import FssError, suggest
from fsscli.models.base import Architecture, Inputs
from fsscli.models.registry import ARCHITECTURES
from fsscli.settings import AugmentSettings, Recipe
from fsscli.store.bank import Bank, open_bank
from fsscli.store.weights import Backbone, Clip, backbone
from fsscli.workflows.features import SOURCES, FeatureSource
from fsscli.workflows.loading import load_ahead
from fsscli.workflows.session import Session

CALIBRATION_EPISODES = 64


def binary_target(labels: Labels, label: int) -> Labels:
    """1 on the class, IGNORE where the labels say so, and 0 elsewhere."""
    return (labels == label).view(np.uint8) + (labels == IGNORE).view(np.uint8) * np.uint8(IGNORE)


def views_of(episodes: Sequence[Episode]) -> list[View]:
    """All queries, then all supports."""
    return [episode.query for episode in episodes] + [view for episode in episodes for view in episode.supports]


@dataclass(frozen=True)
class _EpisodeLoader:
    dataset: Dataset
    augment: AugmentSettings
    size: int
    loaders: dict[str, Callable[[Sequence[View]], dict[str, Tensor]]]
    with_targets: bool

    def labels(self, view: View) -> Labels:
        transform = Transform.of(self.dataset.samples[view.image].digest, view.number, self.augment)
        return transform.labels(self.dataset.labels(view.image), self.size)

    def __call__(self, episodes: Sequence[Episode]) -> dict[str, Any]:
        loaded: dict[str, Any] = {name: load(views_of(episodes)) for name, load in self.loaders.items()}
        masks = [[self.labels(view) == episode.label for view in episode.supports] for episode in episodes]
        loaded["masks"] = torch.from_numpy(np.array(masks))
        if self.with_targets:
            targets = [binary_target(self.labels(episode.query), episode.label) for episode in episodes]
            loaded["targets"] = torch.from_numpy(np.stack(targets))
        return loaded


class Experiment:
    def __init__(self, session: Session, recipe: Recipe, training: bool = False) -> None:
        self.session, self.recipe, self.training = session, recipe, training
        self.architecture = ARCHITECTURES[recipe.arch]
        self.needs = self.architecture.features(recipe)
        self.backbones: dict[str, Backbone] = {name: backbone(name, recipe) for name in self.needs}
        self.text_mode = self.architecture.text_mode(recipe)

    @property
    def dataset(self) -> Dataset:
        return self.session.dataset

    @cached_property
    def sources(self) -> dict[str, FeatureSource]:
        kind = SOURCES[self.recipe.features]
        return {name: kind(self.session, self.recipe, self.backbones[name], self.needs[name]) for name in self.needs}

    def pools(self, fold: int, split: str, shots: int) -> Pools:
        return episode_pools(self.dataset, fold, split, self.recipe.data, shots)

    @cached_property
    def prompts(self) -> Prompts:
        classes = self.dataset.classes
        prompts = load_prompts(self.recipe.prompts or self.dataset.kind, classes)
        descriptions, spelling = dict(prompts.descriptions), {canonical(name): name for name in classes}
        for name, texts in ({} if self.training else self.recipe.eval.descriptions).items():
            if canonical(name) not in spelling:
                raise FssError(f"eval.descriptions: the data set has no class {name}. {suggest(name, classes)}")
            descriptions[spelling[canonical(name)]] = list(texts)
        return replace(prompts, descriptions=descriptions)

    @cached_property
    def texts(self) -> dict[str, Any] | None:
        """The words that the model is given, if any."""
        if self.text_mode == "none":
            return None
        return {"templates": self.prompts.templates, "classes": self.prompts.descriptions}

    @cached_property
    def bank(self) -> Bank:
        if self.prompts.undescribed:
            names = ", ".join(self.prompts.undescribed[:10])
            self.session.reporter.note(
                f"{self.prompts.source.name} has no entry for {names}; using the fallback texts."
            )
        return open_bank(self.prompts, Clip(self.recipe.clip), self.session.workdir, self.session.reporter)

    @cached_property
    def text(self) -> Tensor | None:
        """Embeddings [classes, n, d], padded with zeros."""
        if self.text_mode == "none":
            return None
        table = pad_sequence(self.bank.embeddings, batch_first=True)
        return (table[:, :1] if self.text_mode == "single" else table).to(self.session.device)

    def prepare(self, views: Iterable[View]) -> None:
        """Build whatever serving these views lacks. Texts come first, since they can be refused."""
        _ = self.text
        wanted = set(views)
        for source in self.sources.values():
            source.prepare(wanted)

    def release_encoders(self) -> None:
        """Free the encoders that filled the cache."""
        if self.recipe.features == "cache":
            for source in self.sources.values():
                self.session.shared.pop(source.id, None)
                vars(source).pop("encoder", None)

    def new_model(self, episodes: Iterable[Episode]) -> Architecture:
        """An untrained model, the same for the same ``train.seed``, calibrated on these prepared episodes."""
        first = list(islice(episodes, CALIBRATION_EPISODES))
        query = next(self.batches(first[:1], 1))[1].query
        torch.manual_seed(self.recipe.train.seed)
        model = self.architecture(self.recipe, {name: values.shape[-1] for name, values in query.items()})
        model.to(self.session.device).calibrate(inputs for _, inputs, _ in self.batches(first, 4))
        return model

    def batches(self, episodes: Iterable[Episode], size: int) -> Iterator[tuple[list[Episode], Inputs, Tensor | None]]:
        """Batches of episodes with their inputs and, in training alone, their targets."""
        device, stream = self.session.device, iter(episodes)
        side = next(iter(self.backbones.values())).settings.size
        loaders = {name: source.load for name, source in self.sources.items()}
        load = _EpisodeLoader(self.dataset, self.recipe.augment, side, dict(loaders), self.training)
        jobs = iter(lambda: list(islice(stream, size)), [])
        for batch, loaded in load_ahead(load, jobs, self.recipe.runtime.workers, device):
            query, support = {}, {}
            for encoder, source in self.sources.items():
                for name, values in source.finish(views_of(batch), loaded[encoder]).items():
                    query[f"{encoder}.{name}"] = values[: len(batch)]
                    support[f"{encoder}.{name}"] = values[len(batch) :].unflatten(0, (len(batch), -1))
            text = None if self.text is None else self.text[[episode.label - 1 for episode in batch]]
            inputs = Inputs(query, support, loaded["masks"].to(device, non_blocking=True), text)
            yield batch, inputs, loaded["targets"].to(device, non_blocking=True) if self.training else None

    def trained_settings(self) -> dict[str, Any]:
        """The settings that shape the weights. Encoders go by content; prompts are left to ``texts``."""
        settings = self.recipe.flat()
        sections = ("arch", "features", "data", "augment", "train", self.recipe.arch)
        chosen = {key: value for key, value in settings.items() if key.split(".")[0] in sections}
        return chosen | {
            f"{name}.{key}": value for name, b in self.backbones.items() for key, value in b.identity.items()
        }
