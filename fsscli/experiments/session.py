"""What a command works with: a work folder, a data set and a device."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from fsscli.config import recipe as recipes
from fsscli.config.settings import Recipe
from fsscli.data.dataset import Dataset
from fsscli.data.episodes import Episode
from fsscli.data.examine import usable
from fsscli.data.joined import Joined
from fsscli.data.shapes import ShapesReader
from fsscli.devices import pick_device
from fsscli.errors import FssError
from fsscli.experiments.naming import RunNames
from fsscli.formats.detect import find_reader
from fsscli.formats.listing import Reader
from fsscli.models.encoders.base import ImageEncoder
from fsscli.models.registry import architecture, with_own_settings
from fsscli.progress import Reporter
from fsscli.store.backbones.registry import BACKBONES
from fsscli.store.cache import BadShard, FeatureCache
from fsscli.store.codec import Packed
from fsscli.store.files import locked
from fsscli.store.index import open_dataset
from fsscli.store.runs import locate_weights, runs_in
from fsscli.training.group import ProcessGroup

MENDED_SHARDS = 3


class Session:
    def __init__(
        self, workdir: Path, data: Path | Reader | None = None, device: str = "auto", reporter: Reporter | None = None
    ) -> None:
        self.workdir = workdir.expanduser()
        self.reporter = reporter or Reporter()
        self.device: torch.device = pick_device(device)
        self.group = ProcessGroup.join(self.device)
        if self.workdir.exists() and not self.workdir.is_dir():
            raise FssError(f"The work folder {workdir} is a file. Check --workdir or FSS_WORKDIR.")
        self.reader = (
            find_reader(data) if isinstance(data, Path) else data or ShapesReader(self.workdir.resolve() / "shapes")
        )
        if isinstance(data, Path) and self.workdir.resolve().is_relative_to(self.reader.root):
            raise FssError(f"The work folder {workdir} lies inside the data set. Choose another with --workdir.")
        if data is None:
            self.reporter.note("Using the built-in shapes set, since neither --data nor FSS_DATA is given.")
        # Shared by the folds and cells of one command.
        self.encoders: dict[str, ImageEncoder] = {}
        self.caches: dict[str, FeatureCache] = {}
        self.samples: dict[str, Packed] = {}  # each encoder's codes of one view
        self.episodes: dict[str, list[list[Episode]]] = {}
        self.run_names = RunNames(self.workdir / "runs")
        self._joined: dict[str, Joined] = {}

    @cached_property
    def unchecked_dataset(self) -> Dataset:
        return open_dataset(self.reader, self.workdir, self.reporter)

    @cached_property
    def dataset(self) -> Dataset:
        dataset = usable(self.unchecked_dataset, self.reporter)
        self.reporter.note(f"Data: {dataset.title}. Device: {self.device}.")
        return dataset

    def joined(self, path: str) -> Joined:
        """The data set with the train images of the one at ``path``."""
        if path not in self._joined:
            extra = open_dataset(find_reader(Path(path)), self.workdir, self.reporter)
            self._joined[path] = Joined.of(self.dataset, usable(extra, self.reporter))
        return self._joined[path]

    def mending[Done](self, job: Callable[[], Done]) -> Done:
        """Start ``job`` again if it meets a damaged shard: it then rebuilds that one, and resumes."""
        mended = 0
        while True:
            try:
                return job()
            except BadShard as error:
                mended += 1
                if self.group.size > 1 or mended > MENDED_SHARDS:
                    raise FssError(f"{error} Run fss cache-features --verify, then this command again.") from error
                self.reporter.note(f"{error} Rebuilding it.")

    @contextmanager
    def writing(self, folder: Path) -> Iterator[None]:
        """Keep other commands out of ``folder`` until every process of this one is done with it."""
        with locked(folder, self.reporter) if self.group.leads else nullcontext():
            self.group.wait()
            yield
            self.group.wait()

    def recipe_name(self, name: str | None, overrides: Mapping[str, Any]) -> str:
        """``name``, unless that stands for this data set's default or the paper's recipe for it."""
        if name not in (None, "paper"):
            return str(name)
        kind = self.reader.kind if name is None or self.reader.kind == "coco" else "pascal"
        return recipes.default_name(kind, 5 if str(overrides.get("train.shots")) == "5" else 1)

    def recipe(self, name: str | None, arch: str | None, overrides: Mapping[str, Any]) -> Recipe:
        """The named recipe, or this data set's default one, with ``overrides`` applied."""
        name, arch = self.recipe_name(name, overrides), overrides.get("arch", arch)
        recipe = _layered(name, arch, overrides, overrides.get("train.weights"))
        if recipe.train.weights and "train.weights" not in overrides:  # the recipe's file names them
            recipe = _layered(name, arch, overrides, recipe.train.weights)
        return with_own_settings(recipes.with_absolute_paths(recipe))


def _layered(name: str, arch: str | None, overrides: Mapping[str, Any], weights: str | None) -> Recipe:
    """From below: a shipped recipe, the class's defaults, the model of ``weights``, the user's file, ``overrides``."""
    first = runs_in(locate_weights(weights))[0].recipe if weights else None
    arch, start = arch or (first.arch if first else None), None
    if arch:
        model = architecture(arch)
        settings = dict(model.defaults)
        if first:
            if first.arch not in (arch, model.family):
                raise FssError(f"{weights} holds {first.arch}, not {arch}. Leave out --arch, or name other weights.")
            sections = (*BACKBONES, model.family, "model")
            settings |= {key: value for key, value in first.flat().items() if key.split(".")[0] in sections}
        start = recipes.Start(arch, model.family or Recipe().arch, settings)
    return recipes.override(recipes.load(name, arch, start), overrides)
