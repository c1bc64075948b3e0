"""What a command works with: a work folder, a data set and a device."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from fsscli import recipe as recipes
from fsscli.data.dataset import Dataset, Reader
from fsscli.data.formats import find_reader
from fsscli.data.shapes import ShapesReader
from fsscli.devices import pick_device
from fsscli.errors import FssError
from fsscli.progress import Reporter
from fsscli.settings import Recipe
from fsscli.store.index import open_dataset

SHOWN = 5


class Session:
    def __init__(
        self, workdir: Path, data: Path | Reader | None = None, device: str = "auto", reporter: Reporter | None = None
    ) -> None:
        self.workdir = workdir.expanduser()
        self.reporter = reporter or Reporter()
        self.device: torch.device = pick_device(device)
        if self.workdir.exists() and not self.workdir.is_dir():
            raise FssError(f"The work folder {workdir} is a file. Check --workdir or FSS_WORKDIR.")
        self.reader = (
            find_reader(data) if isinstance(data, Path) else data or ShapesReader(self.workdir.resolve() / "shapes")
        )
        if isinstance(data, Path) and self.workdir.resolve().is_relative_to(self.reader.root):
            raise FssError(f"The work folder {workdir} lies inside the data set. Choose another with --workdir.")
        if data is None:
            self.reporter.note("Using the built-in shapes set, since neither --data nor FSS_DATA is given.")
        # Caches, loaded encoders and prompt banks, shared by the folds and cells of one command.
        self.shared: dict[str, Any] = {}

    @cached_property
    def unchecked_dataset(self) -> Dataset:
        return open_dataset(self.reader, self.workdir, self.reporter)

    @cached_property
    def dataset(self) -> Dataset:
        dataset = self.unchecked_dataset
        if dataset.problems:
            more = len(dataset.problems) - SHOWN
            rest = [f"fss data check lists the other {more:,} problems."] if more > 0 else []
            raise FssError("\n".join(dataset.problems[:SHOWN] + rest))
        if not dataset.samples:
            raise FssError(f"{dataset.root} holds no labelled images. {' '.join(dataset.notes[:SHOWN])}")
        self.reporter.note(f"Data: {dataset.title}. Device: {self.device}.")
        for note in dataset.notes[:SHOWN]:
            self.reporter.note(note)
        if len(dataset.notes) > SHOWN:
            self.reporter.note(f"fss data check lists {len(dataset.notes) - SHOWN:,} more such notes.")
        return dataset

    def recipe(self, name: str | None, arch: str | None, overrides: Mapping[str, Any]) -> Recipe:
        """The named recipe, or this data set's default one, with ``overrides`` applied."""
        if name in (None, "paper"):
            kind = self.reader.kind if name is None or self.reader.kind == "coco" else "pascal"
            name = recipes.default_name(kind, 5 if str(overrides.get("train.shots")) == "5" else 1)
        recipe = recipes.load(str(name), overrides.get("arch", arch))
        recipe = recipes.override(recipe, overrides)
        # Paths are made absolute, so that a run can be scored from any folder.
        settings = recipe.flat()
        paths = {key: settings[key] for key in ("prompts", "clip.model", "clip.weights", "resnet.weights")}
        files = {key: Path(path).expanduser() for key, path in paths.items() if path and Path(path).suffix}
        return recipes.override(recipe, {key: str(path.absolute()) for key, path in files.items() if path.is_file()})
