"""Finding the run that a command means, and the settings to score it with."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fsscli.config.settings import Recipe
from fsscli.errors import FssError
from fsscli.experiments.evaluate import Evaluation
from fsscli.experiments.experiment import Experiment
from fsscli.experiments.session import Session
from fsscli.store.files import Damaged, digest_of
from fsscli.store.rescoring import is_rescorable, scoring_recipe
from fsscli.store.runs import Run, runs_in

TRAINING_ONLY = ("train.", "augment.", "data.novel_images", "data.hold_out", "data.extra")


def named_runs(path: Path, folds: list[int] | None) -> list[tuple[Run, int]]:
    """Each run under ``path`` with the fold to score it on. A single fold's folder can be scored on any."""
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


def _candidates(session: Session, arch: str, fold: int) -> list[Run]:
    runs = []
    for path in sorted(session.workdir.glob(f"runs/{arch}-*/fold{fold}/run.json")):
        run = Run(path.parent)
        try:
            if run.finished and run.facts["data"] == session.dataset.fingerprint:
                runs.append(run)
        except Damaged as error:
            session.reporter.note(str(error))
    return runs


def find_run(session: Session, name: str | None, arch: str | None, fold: int, overrides: Mapping[str, Any]) -> Run:
    """The run that fss train makes of these arguments.

    Failing that, one that differs only in ``overrides`` that need no training. Failing that, if no recipe
    is named, the quick run or else the only run that fits the arguments.
    """
    wanted = session.recipe(name, arch, overrides)
    runs = _candidates(session, wanted.arch, fold)
    readings = [wanted]
    if wanted.eval.shots and "train.shots" not in overrides:  # prefer a run trained with that many shots
        readings.insert(0, session.recipe(name, arch, {**overrides, "train.shots": wanted.eval.shots}))
    for recipe in readings if runs else ():
        near = _nearest(Experiment(session, recipe, training=True), runs, overrides)
        if near:
            return near
    if name is None:
        asked = {key: value for key, value in wanted.flat().items() if key in overrides}
        asked = {key: value for key, value in asked.items() if not is_rescorable(wanted.arch, key, value)}
        runs = [run for run in runs if asked.items() <= run.recipe.flat().items()]
        near = (
            _nearest(Experiment(session, session.recipe("quick", arch, overrides), True), runs, overrides)
            if runs
            else None
        )
        if near or len(runs) == 1:
            return near or runs[0]
    others = "".join(f"\n  {run.folder}" for run in runs[:10])
    raise FssError(
        f"No trained {wanted.arch} run fits fold {fold} of this data with these settings. Train one with:\n  "
        + _train_line(session, wanted, name, fold, overrides)
        + (f"\nor give fss evaluate one of these folders:{others}" if others else "")
    )


def _nearest(experiment: Experiment, runs: list[Run], overrides: Mapping[str, Any]) -> Run | None:
    settings, arch, ranked = experiment.trained_settings(), experiment.recipe.arch, []
    for run in runs:
        trained = run.recipe.flat() | run.facts["settings"]
        changed = [key for key, value in settings.items() if trained.get(key) != value]
        if all(key in overrides and is_rescorable(arch, key, settings[key]) for key in changed):
            ranked.append(
                (len(changed), run.facts["texts"] != digest_of(experiment.texts), -run.weights.stat().st_mtime, run)
            )
    return min(ranked, key=lambda entry: entry[:3])[3] if ranked else None


def _train_line(session: Session, recipe: Recipe, name: str | None, fold: int, overrides: Mapping[str, Any]) -> str:
    words = ["fss", "train", "--arch", recipe.arch, "--fold", str(fold)]
    words += ["--recipe", name] if name else []
    words += ["--data", str(session.reader.root)] if session.reader.kind != "shapes" else []
    words += ["--workdir", str(session.workdir)] if session.workdir != Path("fss-work") else []
    for key, value in overrides.items():
        if not key.startswith(("eval.", "runtime.")):
            words += ["--set", f"{key}={'null' if value is None else value}"]
    return shlex.join(words)


def plan_evaluations(
    session: Session,
    path: Path | None,
    recipe: str | None,
    arch: str | None,
    folds: list[int] | None,
    overrides: Mapping[str, Any],
    prior: str | None = None,
) -> list[Evaluation]:
    """Evaluations of the runs under ``path``, of an untrained ``prior``, or of the runs that fit the arguments."""
    folds = folds and session.filled(folds)
    if prior is not None:
        if path is not None:
            raise FssError(f"--prior scores an untrained map, not {path}. Leave out one of them.")
        experiment = Experiment(session, session.recipe(recipe, arch, overrides))
        return [Evaluation(experiment, fold, prior=prior) for fold in folds or [0]]
    if path is None:
        runs = [(find_run(session, recipe, arch, fold, overrides), fold) for fold in folds or [0]]
        for run, fold in runs:
            session.reporter.note(f"Fold {fold}: {run.folder}")
    else:
        runs = named_runs(path, folds)
    trained = runs[0][0].recipe.arch
    if arch not in (None, trained):
        raise FssError(f"{path} is a run of {trained}, not {arch}. Leave out --arch.")
    if recipe:  # all that it says about scoring holds
        named = session.recipe(recipe, trained, overrides).flat()
        overrides = {
            key: value for key, value in named.items() if key in overrides or not key.startswith(TRAINING_ONLY)
        }
    return [Evaluation(Experiment(session, scoring_recipe(run, overrides)), fold, run) for run, fold in runs]
