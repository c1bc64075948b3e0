"""Run folders: what was trained, its weights, its log, and the state that resumes it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import Tensor

from fsscli.config import yamlfile
from fsscli.config.settings import Recipe
from fsscli.errors import FssError, listed, suggest
from fsscli.models.base import Architecture
from fsscli.models.registry import architecture
from fsscli.store.files import Damaged, check_stamp, load_arrays, save_arrays, stamp, write_text


@dataclass(frozen=True)
class Run:
    """One fold's folder. It is finished once it holds its weights."""

    folder: Path

    @property
    def weights(self) -> Path:
        return self.folder / "model.safetensors"

    @property
    def resume_state(self) -> Path:
        return self.folder / "resume.safetensors"

    @property
    def log(self) -> Path:
        return self.folder / "metrics.jsonl"

    @property
    def finished(self) -> bool:
        return self.weights.is_file()

    def create(self, recipe: Recipe, facts: Mapping[str, Any]) -> None:
        settings = recipe.model_dump(mode="json")
        write_text(self.folder / "recipe.yaml", yaml.safe_dump(settings, sort_keys=False, allow_unicode=True))
        write_text(self.folder / "run.json", json.dumps({**stamp("run"), **facts, "recipe": settings}, indent=1))

    @cached_property
    def facts(self) -> dict[str, Any]:
        """The fold, data, training classes, encoders and recipe: see docs/formats.md."""
        path = self.folder / "run.json"
        try:
            facts = dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise Damaged(f"{path} is damaged ({error}). Restore it, or remove the run and train again.") from error
        check_stamp(facts, "run", path)
        return facts

    @property
    def fold(self) -> int:
        return int(self.facts["fold"])

    @property
    def name(self) -> str:
        return str(self.facts["id"]).split("/")[0]

    @cached_property
    def recipe(self) -> Recipe:
        return yamlfile.validate(Recipe, self.facts["recipe"], str(self.folder / "run.json"))

    def save(self, path: Path, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
        arrays = {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}
        save_arrays(path, "checkpoint", arrays, {"run": self.facts["id"], **header})

    def load(self, path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
        try:
            arrays, header = load_arrays(path, "checkpoint")
        except Damaged as error:
            raise Damaged(f"{error} Restore it, or remove it and run fss train again.") from error
        if header["run"] != self.facts["id"]:
            raise FssError(f"{path} belongs to the run {header['run']}, not {self.facts['id']}. Put it back there.")
        return {name: torch.from_numpy(array) for name, array in arrays.items()}, header

    def model(self, recipe: Recipe, device: torch.device) -> Architecture:
        """The trained model, ready to predict."""
        model = architecture(recipe.arch)(recipe, self.facts["channels"])
        self.load_into(model)
        return model.to(device).eval()

    def load_into(self, model: Architecture, whole: bool = True) -> None:
        """Unless ``whole``, the model may have further weights, which it keeps."""
        tensors, own = self.load(self.weights)[0], model.state_dict()
        unfit = [name for name, values in tensors.items() if name not in own or own[name].shape != values.shape]
        unfit += [name for name in own if whole and name not in tensors]
        if unfit:
            raise FssError(
                f"The weights in {self.folder} do not fit this model, in {listed(unfit, 3)}. "
                "Use the settings and the code that they were trained with."
            )
        model.load_state_dict(tensors, strict=whole)

    def metrics(self) -> list[dict[str, float]]:
        """One record a step. A last line cut short by a crash is dropped."""
        lines = self.log.read_text("utf-8").split("\n")[:-1] if self.log.is_file() else []
        try:
            return [json.loads(line) for line in lines]
        except ValueError as error:
            raise Damaged(f"{self.log} is damaged ({error}). Remove it; the weights do not depend on it.") from error


def runs_in(path: Path) -> list[Run]:
    """The finished run in ``path``, or those in its fold folders."""
    started = [Run(folder) for folder in (path, *sorted(path.glob("fold*"))) if (folder / "run.json").is_file()]
    if not started:
        raise FssError(f"{path} is not a run folder. Name one that fss train printed.")
    finished = [run for run in started if run.finished]
    if not finished:
        raise FssError(f"{path} has not finished training. Run its fss train command again to resume it.")
    return finished


def named_runs(path: Path, folds: list[int] | None) -> list[tuple[Run, int]]:
    """Each run under ``path`` with the fold to use it on. A single fold's folder serves any."""
    runs = runs_in(path.expanduser())
    if folds is None:
        return [(run, run.fold) for run in runs]
    if runs[0].folder == path.expanduser() or not runs[0].recipe.data.hold_out:
        return [(runs[0], fold) for fold in folds]
    by_fold = {run.fold: run for run in runs}
    for fold in folds:
        if fold not in by_fold:
            raise FssError(f"{path} has no finished fold {fold}. Run its fss train command with --fold {fold}.")
    return [(by_fold[fold], fold) for fold in folds]


def shipped_runs() -> dict[str, Path]:
    return {path.name: path for path in sorted(yamlfile.shipped("weights").glob("*")) if path.is_dir()}


def locate_weights(name: str | Path) -> Path:
    """Shipped weights by their name, or else the user's run folder."""
    path = shipped_runs().get(str(name)) or Path(name).expanduser()
    if not path.exists():
        raise FssError(
            f"There are no weights called {name}, and no such run folder. {suggest(str(name), shipped_runs())}"
        )
    return path
