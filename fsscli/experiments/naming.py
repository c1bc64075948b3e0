"""When two recipes train alike, and so share a run."""

import math
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from fsscli.config.settings import ALL_FOLDS, Recipe
from fsscli.data.dataset import Dataset
from fsscli.data.folds import all_pools, filled_folds
from fsscli.data.views import PLAIN_VIEWS
from fsscli.errors import FssError
from fsscli.models.base import Architecture
from fsscli.models.registry import ARCHITECTURES, architecture
from fsscli.store.backbones.registry import BACKBONES
from fsscli.store.files import digest_of
from fsscli.store.runs import Run

LENGTH = ("train.epochs", "train.max_episodes")


def idle_settings(recipe: Recipe, kind: str) -> set[str]:
    """Those that change nothing, given the others, on a data set of this kind."""
    model, data = architecture(recipe.arch), recipe.data
    needs, live = model.features(recipe), recipe.features == "live"
    is_idle = dict.fromkeys({*BACKBONES, *ARCHITECTURES} - {model.family, *needs}, True) | {
        "augment": not live and recipe.train.views <= PLAIN_VIEWS,
        "clip.mid_block": "mid" not in needs.get("clip", ()),
        "data.coco_folds": kind != "coco" or bool(data.folds),
        "data.extra_share": not data.extra,
        "data.novel_images": not data.hold_out,
        "train.input_lr": model.input_parameters is Architecture.input_parameters,
        "train.views": live,
    }
    idle = {key for key in recipe.flat() if is_idle.get(key) or is_idle.get(key.split(".")[0])}
    return idle | model.idle_settings(recipe)


def steps_of(recipe: Recipe, queries: int) -> int:
    settings = recipe.train
    return math.ceil(min(settings.epochs * queries, settings.max_episodes or math.inf) / settings.batch_size)


class Effect:
    """What a recipe does to the weights. ``settings`` are its ``Experiment.trained_settings``."""

    def __init__(self, recipe: Recipe, settings: Mapping[str, Any], dataset: Dataset) -> None:
        self.recipe, self._dataset, train = recipe, dataset, recipe.train
        plain = {"train.input_lr": train.input_lr or train.lr, "train.max_shots": max(train.max_shots, train.shots)}
        left_out = {*idle_settings(recipe, dataset.kind), *LENGTH}
        self.settings = {key: value for key, value in {**settings, **plain}.items() if key not in left_out}

    @cached_property
    def _queries(self) -> list[int]:
        """Of each fold."""
        data, shots = self.recipe.data, self.recipe.train.shots
        folds = filled_folds(self._dataset.tested, ALL_FOLDS, data)
        return [len(all_pools(self._dataset, fold, "train", data, shots).queries) for fold in folds]

    def is_as_long(self, other: "Effect") -> bool:
        """In every fold of this one's data."""
        first, second = self.recipe.train, other.recipe.train
        if (first.epochs, first.max_episodes) == (second.epochs, second.max_episodes):
            return True
        return all(steps_of(self.recipe, count) == steps_of(other.recipe, count) for count in self._queries)

    def differences(self, other: "Effect") -> list[str]:
        keys = self.settings.keys() | other.settings.keys()
        changed = [key for key in keys if self.settings.get(key) != other.settings.get(key)]
        return changed if self.is_as_long(other) else [*changed, *LENGTH]


def folder_prefix(arch: str) -> str:
    """A user's architecture goes by the name of its class."""
    return re.sub(r".*[:.]", "", arch)


class RunNames:
    """A run is named after its inputs as they were first given. Later ones of the same effect get that name."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._scanned = folder, set[str]()
        self._known: dict[str, dict[str, Effect]] = {}  # by the digest of all but the length, and by name

    def _alike(self, effect: Effect, inputs: Mapping[str, Any]) -> dict[str, Effect]:
        return self._known.setdefault(digest_of([effect.settings, inputs["texts"], inputs["data"]]), {})

    def _scan(self, arch: str, dataset: Dataset) -> None:
        for path in sorted(self._folder.glob(f"{folder_prefix(arch)}-*/fold*/run.json")):
            run = Run(path.parent)
            try:
                if run.recipe.arch == arch and run.name == run.folder.parent.name:
                    effect = Effect(run.recipe, run.facts["settings"], dataset)
                    self._alike(effect, run.facts)[run.name] = effect
            except FssError:  # it is reported when it is used
                continue

    def name(self, recipe: Recipe, inputs: Mapping[str, Any], dataset: Dataset) -> str:
        """``inputs`` holds the ``settings``, and digests of the ``texts`` and the ``data``."""
        if recipe.arch not in self._scanned:
            self._scanned.add(recipe.arch)
            self._scan(recipe.arch, dataset)
        effect = Effect(recipe, inputs["settings"], dataset)
        own, alike = f"{folder_prefix(recipe.arch)}-{dataset.kind}-{digest_of(inputs)[:8]}", self._alike(effect, inputs)
        if own not in alike:
            own = next((name for name, other in alike.items() if effect.is_as_long(other)), own)
        alike.setdefault(own, effect)
        return own
