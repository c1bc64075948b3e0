"""Training and scoring every cell of a grid on the same episodes."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fsscli.config.grid import Cell, Grid
from fsscli.config.settings import ALL_FOLDS, Recipe
from fsscli.data.dataset import BENCHMARKS
from fsscli.errors import FssError
from fsscli.experiments.checkpoints import find_run, plan_evaluations
from fsscli.experiments.evaluate import Evaluation
from fsscli.experiments.experiment import Experiment
from fsscli.experiments.naming import idle_settings
from fsscli.experiments.plan import Plan
from fsscli.experiments.report.ablation import CellResult
from fsscli.experiments.session import Session
from fsscli.experiments.train import Training
from fsscli.formats.names import benchmark_key
from fsscli.models.registry import architecture
from fsscli.store.files import digest_of
from fsscli.store.rescoring import is_rescorable


@dataclass(frozen=True)
class Job:
    """One cell on one fold. Cells that train alike share a run."""

    training: Training | None
    evaluation: Evaluation


class Ablation:
    """Making one checks every cell, and does no long work."""

    def __init__(
        self,
        session: Session,
        grid: Grid,
        overrides: Mapping[str, Any],
        recipe: str | None = None,
        arch: str | None = None,
        folds: list[int] | None = None,
        reuse: Path | None = None,
    ) -> None:
        self.session, self.grid = session, grid
        self._asked = recipe, arch or grid.arch, folds, overrides
        if arch and grid.arch not in (None, arch, architecture(arch).family):
            raise FssError(f"This grid is for {grid.arch}, not {arch}. Leave out --arch.")
        if grid.benchmark and session.reader.kind in BENCHMARKS.keys() - {grid.benchmark}:
            raise FssError(
                f"This grid's published rows are for {BENCHMARKS[grid.benchmark].name}. Give that as --data."
            )
        self.jobs: list[list[Job]] = []
        for cell in grid.cells:
            settings = {**overrides, **cell.set}
            if reuse:
                evaluations = plan_evaluations(session, reuse, recipe, arch or grid.arch, folds, settings)
                jobs = [Job(None, evaluation) for evaluation in evaluations]
            else:
                resolved = session.recipe(recipe, arch or grid.arch, settings)
                trainer, scorer = Experiment(session, resolved, training=True), Experiment(session, resolved)
                trainings = [Training(trainer, fold) for fold in trainer.folds(folds or grid.folds)]
                jobs = [Job(training, Evaluation(scorer, training.fold, training.run)) for training in trainings]
            self._check(cell, jobs)
            self.jobs.append(jobs)
        if idle := self.idle_settings() & {key for cell in grid.cells for key in cell.set}:
            raise FssError(f"{self.recipes[0].arch} does not read {min(idle)} with these settings. Vary another key.")

    @property
    def recipes(self) -> list[Recipe]:
        return [jobs[0].evaluation.experiment.recipe for jobs in self.jobs]

    def idle_settings(self) -> set[str]:
        """Those that no cell reads."""
        return set.intersection(*(idle_settings(recipe, self.session.dataset.kind) for recipe in self.recipes))

    def reusable(self) -> Path | None:
        """If there is training to do, a finished run on which every cell could be scored instead."""
        name, arch, folds, overrides = self._asked
        changes = [(key, value) for cell in self.grid.cells for key, value in cell.set.items()]
        is_due = any(job.training and not job.training.run.finished for jobs in self.jobs for job in jobs)
        if not is_due or not all(is_rescorable(self.recipes[0].arch, *change) for change in changes):
            return None
        found = []
        for fold in self.jobs[0][0].evaluation.experiment.folds(folds or ALL_FOLDS):
            try:
                found.append(find_run(self.session, name, arch, fold, overrides).folder)
            except FssError:
                if folds:
                    return None
        if len(found) > 1 and len({folder.parent for folder in found}) == 1:
            return found[0].parent
        return found[0] if found and len(folds or []) < 2 else None

    def _check(self, cell: Cell, jobs: list[Job]) -> None:
        if "eval.presence" in cell.set:
            raise FssError("Only fss predict reads eval.presence, so all cells would be alike. Vary another key.")
        tested = {
            benchmark_key(self.session.dataset.name_of(label)) for job in jobs for label in job.evaluation.pools.images
        }
        if self.grid.classes and not tested & {benchmark_key(name) for name in self.grid.classes}:
            raise FssError(
                f"This grid scores {', '.join(self.grid.classes)}; these folds do not. Check --data and --fold."
            )

    def add_costs(self, costs: Plan) -> None:
        for job in (job for jobs in self.jobs for job in jobs):
            if job.training:
                costs.train(job.training)
            if not job.evaluation.stored():
                costs.score(job.evaluation)

    def steps(self) -> list[tuple[str, int, str]]:
        """For each cell and fold, what is left to do."""
        rows, planned = [], set()
        for cell, jobs in zip(self.grid.cells, self.jobs, strict=True):
            for job in jobs:
                todo = "done" if job.evaluation.stored() else "score"
                if job.training and not job.training.run.finished and job.training.run not in planned:
                    planned.add(job.training.run)
                    todo = f"train {job.training.steps * job.training.settings.batch_size:,} episodes, score"
                rows.append((cell.name, job.evaluation.fold, todo))
        return rows

    def run(self) -> list[CellResult]:
        cells = []
        for number, (cell, jobs) in enumerate(zip(self.grid.cells, self.jobs, strict=True), 1):
            self.session.reporter.note(f"Cell {number} of {len(self.jobs)}: {cell.name}")
            results = []
            for job in jobs:
                if job.training and self.session.group.any(not job.training.run.finished):
                    job.training.train()
                results.append(job.evaluation.stored() or job.evaluation.score())
                job.evaluation.release_model()
            settings = jobs[0].evaluation.experiment.recipe.flat()
            cells.append(CellResult(cell, {key: settings[key] for key in cell.set}, results))
        return cells

    def folder(self) -> Path:
        """Where the finished grid's tables go."""
        names = [job.evaluation.path.name for jobs in self.jobs for job in jobs]
        return self.session.workdir / "ablations" / digest_of([self.grid.model_dump(mode="json"), names])
