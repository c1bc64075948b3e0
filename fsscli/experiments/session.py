"""What a command works with: a work folder, a data set and a device."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from fsscli.config import recipe as recipes
from fsscli.config.settings import DataSettings, Recipe
from fsscli.data.dataset import Dataset
from fsscli.data.examine import usable
from fsscli.data.folds import novel_labels
from fsscli.data.joined import Joined
from fsscli.data.shapes import ShapesReader
from fsscli.devices import pick_device
from fsscli.errors import FssError
from fsscli.formats.detect import find_reader
from fsscli.formats.listing import Reader
from fsscli.models.encoders.base import ImageEncoder
from fsscli.progress import Reporter
from fsscli.store.cache import BadShard, FeatureCache
from fsscli.store.files import locked
from fsscli.store.index import open_dataset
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

    def filled(self, folds: list[int]) -> list[int]:
        """Of several folds, those that test a class: a set of under four classes has empty ones."""
        return [fold for fold in folds if novel_labels(self.dataset, fold, DataSettings())] or folds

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

    def recipe(self, name: str | None, arch: str | None, overrides: Mapping[str, Any]) -> Recipe:
        """The named recipe, or this data set's default one, with ``overrides`` applied."""
        if name in (None, "paper"):
            kind = self.reader.kind if name is None or self.reader.kind == "coco" else "pascal"
            name = recipes.default_name(kind, 5 if str(overrides.get("train.shots")) == "5" else 1)
        recipe = recipes.load(str(name), overrides.get("arch", arch))
        recipe = recipes.override(recipe, overrides)
        return recipes.with_absolute_paths(recipe)
