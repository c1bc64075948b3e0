"""A recipe applied to a data set: its encoders, its texts, and episodes as a model's inputs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from fsscli.config.settings import NAMED_IF_CHANGED, Recipe
from fsscli.data.dataset import Dataset
from fsscli.data.episodes import Episode, View
from fsscli.data.folds import Pools, episode_pools, filled_folds, folds_of, least_pixels
from fsscli.data.joined import Joined
from fsscli.data.prompts import Prompts, load_prompts
from fsscli.errors import listed
from fsscli.experiments.batches import Batch, load_batches
from fsscli.experiments.features import SOURCES, FeatureSource, NoRoom
from fsscli.experiments.session import Session
from fsscli.formats.listing import CUSTOM
from fsscli.models.base import Architecture
from fsscli.models.registry import architecture, code_of
from fsscli.segmenter.text import text_mode, text_table
from fsscli.store.backbones.base import Backbone
from fsscli.store.backbones.clip import Clip
from fsscli.store.backbones.registry import backbones
from fsscli.store.bank import Bank, open_bank
from fsscli.store.files import digest_of
from fsscli.store.runs import Run, locate_weights, runs_in


class Experiment:
    def __init__(self, session: Session, recipe: Recipe, training: bool = False) -> None:
        self.session, self.recipe, self.training = session, recipe, training
        self.architecture = architecture(recipe.arch)
        self.needs = self.architecture.features(recipe)
        self.backbones: dict[str, Backbone] = backbones(recipe, reporter=session.reporter)
        for backbone in self.backbones.values():
            backbone.dtype(session.device)  # which refuses a precision that the device lacks
        self.text_mode = text_mode(recipe, training)

    @property
    def dataset(self) -> Dataset:
        extra = self.recipe.data.extra
        return self.session.joined(extra) if extra and self.training else self.session.dataset

    @cached_property
    def sources(self) -> dict[str, FeatureSource]:
        kind = SOURCES[self.recipe.features]
        return {
            name: kind(self.session, self.dataset, self.recipe, b, self.needs[name])
            for name, b in self.backbones.items()
        }

    def folds(self, wanted: list[int]) -> list[int]:
        return filled_folds(self.session.dataset, wanted, self.recipe.data)

    def pools(self, fold: int, split: str, shots: int) -> Pools:
        return episode_pools(self.dataset, fold, split, self.recipe.data, shots)

    @cached_property
    def prompts(self) -> Prompts:
        classes = self.dataset.classes
        general = self.dataset.kind == CUSTOM or self.dataset is not self.dataset.tested
        prompts = load_prompts(self.recipe.prompts or ("general" if general else self.dataset.kind), classes)
        if self.training:
            return prompts
        descriptions = dict(prompts.descriptions)
        for name, texts in self.recipe.eval.descriptions.items():
            descriptions[self.dataset.name_of(self.dataset.label_of(name, "eval.descriptions"))] = list(texts)
        return replace(prompts, descriptions=descriptions)

    @cached_property
    def texts(self) -> dict[str, Any] | None:
        """The words that the model is given, if any."""
        if self.text_mode == "none":
            return None
        texts: dict[str, Any] = {"templates": self.prompts.templates, "classes": self.prompts.descriptions}
        if self.training and self.vocabulary:  # a trained model holds its own
            texts["vocabulary"] = [self.vocabulary.templates, self.vocabulary.descriptions]
        return texts

    @cached_property
    def vocabulary(self) -> Prompts | None:
        groups = list(self.architecture.vocabulary(self.recipe))
        return load_prompts("vocabulary", groups) if groups else None

    @cached_property
    def bank(self) -> Bank:
        if self.prompts.undescribed:
            names = listed(self.prompts.undescribed, 10)
            self.session.reporter.note(
                f"{self.prompts.source.name} has no entry for {names}; using the fallback texts."
            )
        return self._open_bank(self.prompts)

    def _open_bank(self, prompts: Prompts) -> Bank:
        session = self.session
        return open_bank(prompts, Clip(self.recipe.clip), session.workdir, session.reporter, session.device)

    @cached_property
    def text(self) -> Tensor | None:
        """Embeddings [classes, n, d], padded with zeros."""
        if self.text_mode == "none":
            return None
        return text_table(self.bank.embeddings, self.text_mode).to(self.session.device)

    def prepare(self, views: Iterable[View]) -> None:
        """Build whatever serving these views lacks. Texts come first, since they can be refused."""
        _ = self.text
        wanted = set(views)
        for name, source in self.sources.items():
            try:
                source.prepare(wanted)
            except NoRoom as error:
                self.session.reporter.note(f"{error} They are encoded live instead, with the same results.")
                self.sources[name] = FeatureSource(
                    self.session, self.dataset, self.recipe, source.backbone, source.names
                )

    def release_encoders(self) -> None:
        """Free the encoders that filled the cache."""
        for source in self.sources.values():
            if not source.is_live:
                self.session.encoders.pop(source.id, None)

    def new_model(self, episodes: Iterable[Episode], start: Run | None = None) -> Architecture:
        """Seeded by ``train.seed``, calibrated on these prepared episodes, then given all that ``start`` has."""
        stream = (batch.inputs for batch in self.batches([episode] for episode in episodes))
        first = next(stream)
        channels = {name: values.shape[-1] for name, values in first.query.items()}
        words = {}
        if self.vocabulary:
            bank = self._open_bank(self.vocabulary)
            words = dict(zip(self.vocabulary.descriptions, bank.embeddings, strict=True))
        torch.manual_seed(self.recipe.train.seed)
        model = self.architecture(self.recipe, channels | {name: len(rows) for name, rows in words.items()})
        with torch.no_grad():
            model.to(self.session.device).calibrate(chain([first], stream), words)
        if start:
            start.load_into(model, whole=start.recipe.arch == self.recipe.arch)
        return model

    def batches(self, groups: Iterable[Sequence[Episode]], model: Architecture | None = None) -> Iterator[Batch]:
        return load_batches(groups, self.sources, self.text, model, self.training)

    def trained_settings(self) -> dict[str, Any]:
        """The settings that shape the weights. Encoders go by content; prompts are left to ``texts``."""
        settings = self.recipe.flat()
        sections = ("arch", "features", "data", "augment", "train", "model", self.architecture.family)
        chosen = {key: value for key, value in settings.items() if key.split(".")[0] in sections}
        defaults = Recipe().flat()
        chosen = {key: value for key, value in chosen.items() if key not in NAMED_IF_CHANGED or value != defaults[key]}
        if isinstance(self.dataset, Joined):
            chosen["data.extra"] = self.dataset.extra.fingerprint
        chosen["data.min_pixels"] = least_pixels(self.dataset, self.recipe.data)
        if self.recipe.data.folds:
            chosen["data.folds"] = digest_of(folds_of(self.session.dataset, self.recipe.data))
        if self.recipe.train.weights and self.training:  # a trained run does not need them any more
            path = locate_weights(self.recipe.train.weights)
            first = runs_in(path)[0]
            chosen["train.weights"] = first.facts["id"] if first.folder == path else first.name
        return (
            chosen
            | code_of(self.recipe.arch)
            | {f"{name}.{key}": value for name, b in self.backbones.items() for key, value in b.identity.items()}
        )
