"""Finding the run that a command means, and the settings to score it with."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fsscli.config.recipe import override
from fsscli.config.settings import Recipe
from fsscli.data.folds import BENCHMARK_PIXELS, filled_folds
from fsscli.errors import FssError
from fsscli.experiments.evaluate import Evaluation
from fsscli.experiments.experiment import Experiment
from fsscli.experiments.naming import Effect, folder_prefix, idle_settings
from fsscli.experiments.session import Session
from fsscli.store.files import Damaged, digest_of
from fsscli.store.rescoring import is_rescorable, scoring_recipe
from fsscli.store.runs import Run, named_runs, runs_in

TRAINING_ONLY = ("train.", "augment.", "data.novel_images", "data.hold_out", "data.extra")
LISTED_RUNS, LISTED_SETTINGS = 20, 4


def _candidates(session: Session, arch: str, fold: int) -> list[Run]:
    runs = []
    for path in sorted(session.workdir.glob(f"runs/{folder_prefix(arch)}-*/fold{fold}/run.json")):
        run = Run(path.parent)
        try:
            if run.finished and run.recipe.arch == arch and run.facts["data"] == session.dataset.fingerprint:
                runs.append(run)
        except Damaged as error:
            session.reporter.note(str(error))
    return runs


def find_run(session: Session, name: str | None, arch: str | None, fold: int, overrides: Mapping[str, Any]) -> Run:
    """The run that fss train makes of these arguments.

    Failing that, one that differs only in ``overrides`` that need no training. Failing that, if no recipe
    is named, the quick run or else the only run that fits the arguments. Several that fit equally are an error.
    """
    wanted = session.recipe(name, arch, overrides)
    runs = _candidates(session, wanted.arch, fold)
    readings = [wanted]
    if wanted.eval.shots and "train.shots" not in overrides:  # prefer a run trained with that many shots
        readings.insert(0, session.recipe(name, arch, {**overrides, "train.shots": wanted.eval.shots}))
    fitting: list[Run] = []
    for recipe in readings:
        fitting = fitting or _nearest(session, recipe, runs, overrides)
    if not fitting and name is None:
        asked = {key: value for key, value in wanted.flat().items() if key in overrides}
        asked = {key: value for key, value in asked.items() if not is_rescorable(wanted.arch, key, value)}
        runs = [run for run in runs if asked.items() <= run.recipe.flat().items()]
        fitting = _nearest(session, session.recipe("quick", wanted.arch, overrides), runs, overrides)
        if not fitting and len(runs) == 1:
            fitting = runs
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        raise FssError(
            f"{len(fitting)} {wanted.arch} runs of fold {fold} fit these settings equally well. "
            f"Give fss evaluate one of these folders:{_listed(fitting)}"
        )
    message = f"No trained {wanted.arch} run fits fold {fold} of this data with these settings. Train one with:\n  "
    message += _train_line(session, wanted, name, fold, overrides)
    if runs:
        message += f"\nor give fss evaluate one of these folders:{_listed(runs)}"
    raise FssError(message)


def _listed(runs: list[Run]) -> str:
    """One line a run, with the settings that tell it from the others."""
    settings = [run.recipe.flat() | run.facts["settings"] for run in runs]
    telling = [key for key in runs[0].facts["settings"] if any(own.get(key) != settings[0][key] for own in settings)]
    text = ""
    for run, own in zip(runs[:LISTED_RUNS], settings, strict=False):
        text += f"\n  {run.folder}  {' '.join(f'{key}={own.get(key)}' for key in telling[:LISTED_SETTINGS])}".rstrip()
    if len(runs) > LISTED_RUNS:
        text += f"\n  and {len(runs) - LISTED_RUNS} more beside them"
    return text


def _nearest(session: Session, recipe: Recipe, runs: list[Run], overrides: Mapping[str, Any]) -> list[Run]:
    """Of the runs that can be scored as ``recipe``, all those with the fewest changed settings and texts."""
    if not runs:
        return []
    experiment = Experiment(session, recipe, training=True)
    settings, distances = experiment.trained_settings(), {}
    wanted = Effect(recipe, settings, experiment.dataset)
    for run in runs:
        changed = wanted.differences(Effect(run.recipe, run.facts["settings"], experiment.dataset))
        if all(key in overrides and is_rescorable(recipe.arch, key, settings.get(key)) for key in changed):
            has_other_texts = run.facts["texts"] != digest_of(experiment.texts)
            distances[run] = (len(changed), has_other_texts, run.facts["settings"] != settings)
    return [run for run, distance in distances.items() if distance == min(distances.values())]


def _train_line(session: Session, recipe: Recipe, name: str | None, fold: int, overrides: Mapping[str, Any]) -> str:
    words = ["fss", "train", "--arch", recipe.arch, "--fold", str(fold)]
    if name:
        words += ["--recipe", name]
    if session.reader.kind != "shapes":
        words += ["--data", str(session.reader.root)]
    if session.workdir != Path("fss-work"):
        words += ["--workdir", str(session.workdir)]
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
    if prior is not None:
        if path is not None:
            raise FssError(f"--prior scores an untrained map, not {path}. Leave out one of them.")
        experiment = Experiment(session, session.recipe(recipe, arch, overrides))
        return [Evaluation(experiment, fold, prior=prior) for fold in experiment.folds(folds or [0])]
    if path is None:
        wanted = session.recipe(recipe, arch, overrides)
        folds = filled_folds(session.dataset, folds or [0], wanted.data)
        runs = [(find_run(session, recipe, arch, fold, overrides), fold) for fold in folds]
        for run, fold in runs:
            session.reporter.note(f"Fold {fold}: {run.folder}")
    else:
        dealing = {key: value for key, value in overrides.items() if key in ("data.folds", "data.coco_folds")}
        data = override(runs_in(path.expanduser())[0].recipe, dealing).data
        runs = named_runs(path, folds and filled_folds(session.dataset, folds, data))
    trained = runs[0][0].recipe.arch
    if arch not in (None, trained):
        raise FssError(f"{path} is a run of {trained}, not {arch}. Leave out --arch.")
    if recipe:  # all that it says about scoring holds
        named = session.recipe(recipe, trained, overrides).flat()
        overrides = {
            key: value for key, value in named.items() if key in overrides or not key.startswith(TRAINING_ONLY)
        }
    if path is None:  # these have found the run, and may differ from its own in ways that have no effect
        idle = idle_settings(wanted, session.dataset.kind)
        overrides = {
            key: value for key, value in overrides.items() if key not in idle and not key.startswith(TRAINING_ONLY)
        }
    return [Evaluation(_scorer(session, run, overrides), fold, run) for run, fold in runs]


def _scorer(session: Session, run: Run, overrides: Mapping[str, Any]) -> Experiment:
    if run.facts["data"] != session.dataset.fingerprint and run.recipe.data.min_pixels == BENCHMARK_PIXELS:
        overrides = {"data.min_pixels": None, **overrides}  # the benchmarks' rule does not follow a run to other data
    return Experiment(session, scoring_recipe(run, overrides, reporter=session.reporter))
