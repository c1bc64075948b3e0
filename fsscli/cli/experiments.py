"""fss cache-features, train, evaluate and ablate."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from fsscli.cli import options as o
from fsscli.cli import planning
from fsscli.errors import FssError


def cache_features(
    arch: o.Arch = None,
    fold: Annotated[str | None, Option(help="Encode only what these folds use. Default: every image.")] = None,
    verify: Annotated[bool, Option("--verify", help="First read every entry, and rebuild what is damaged.")] = False,
    plan: o.Plan = False,
    data: o.Data = None,
    workdir: o.Workdir = o.WORKDIR,
    recipe: o.RecipeName = None,
    sets: o.Sets = None,
    device: o.Device = "auto",
    as_json: o.Json = False,
) -> None:
    """Encode each view of each image once, into HDF5."""
    from fsscli.cli.console import finish
    from fsscli.experiments import cache
    from fsscli.experiments.experiment import Experiment
    from fsscli.experiments.naming import idle_settings
    from fsscli.experiments.plan import Plan

    folds, session, overrides = o.parse_folds(fold), o.open_session(workdir, data, device), o.overrides(sets)
    experiment = Experiment(session, session.recipe(recipe, arch, overrides), True)
    planning.note_idle(session, overrides, idle_settings(experiment.recipe, session.dataset.kind))
    views = cache.views_to_cache(experiment, folds)
    costs = Plan.of(session, lambda costs: costs.cache(experiment, views, or_live=False))
    title = planning.title(experiment.recipe.arch, f"the recipe {session.recipe_name(recipe, overrides)}")
    if planning.tell(session, costs, title, plan, as_json):
        return
    report = cache.cache_features(experiment, folds, verify)
    session.group.leave()
    line = (
        f"Encoded {report.encoded:,} views of {session.dataset.title} in {report.seconds:.1f} s and reused "
        f"{report.reused:,}. The cache holds {report.bytes / 1e6:,.0f} MB."
    )
    finish(as_json, session.dataset.title, vars(report), [line])


def train(
    arch: o.Arch = None,
    fold: o.Fold = None,
    shots: o.Shots = None,
    weights: Annotated[str | None, Option(help="Start from this run folder, or these shipped weights.")] = None,
    plan: o.Plan = False,
    data: o.Data = None,
    workdir: o.Workdir = o.WORKDIR,
    recipe: o.RecipeName = None,
    sets: o.Sets = None,
    device: o.Device = "auto",
    tensorboard: Annotated[bool, Option("--tensorboard", help="Also log to RUN/tensorboard.")] = False,
    as_json: o.Json = False,
) -> None:
    """Train on a fold's base classes. The same command again resumes."""
    from fsscli.cli.console import finish
    from fsscli.experiments.experiment import Experiment
    from fsscli.experiments.naming import idle_settings
    from fsscli.experiments.plan import Plan
    from fsscli.experiments.train import Training
    from fsscli.formats.tables import Table, Value

    folds, session = o.parse_folds(fold) or [0], o.open_session(workdir, data, device)
    overrides = o.overrides(sets, train={"shots": shots, "weights": weights})
    experiment = Experiment(session, session.recipe(recipe, arch, overrides), training=True)
    planning.note_idle(session, overrides, idle_settings(experiment.recipe, session.dataset.kind))
    folds = experiment.folds(folds)
    trainings = [Training(experiment, number) for number in folds]
    costs = Plan.of(session, lambda costs: list(map(costs.train, trainings)))
    title = planning.title(experiment.recipe.arch, f"the recipe {session.recipe_name(recipe, overrides)}", folds)
    if planning.tell(session, costs, title, plan, as_json):
        return
    done = [training.train(tensorboard) for training in trainings]
    session.group.leave()
    content = {
        "runs": [str(item.run.folder.absolute()) for item in done],
        "episodes": sum(item.episodes for item in done),
        "seconds": sum(item.seconds for item in done),
    }
    rows: list[list[Value]] = [[item.run.fold, item.episodes, item.seconds, str(item.run.folder)] for item in done]
    table = Table(f"Trained on {session.dataset.title}", ["fold", "new episodes", "seconds", "run"], rows)
    finish(as_json, session.dataset.title, content, [table])


def evaluate(
    run: Annotated[Path | None, Argument(help="A run folder. Default: the run that fits the other options.")] = None,
    arch: o.Arch = None,
    fold: o.Fold = None,
    shots: o.Shots = None,
    seeds: o.Seeds = None,
    episodes: o.Episodes = None,
    weights: Annotated[str | None, Option(help="Shipped weights, such as fusion-pascal, or a run folder.")] = None,
    no_text: o.NoText = False,
    prior: Annotated[str | None, Option(help="Score an untrained prior, such as acc or visual, instead.")] = None,
    picture: Annotated[Path | None, Option(help="Draw priors and predictions into this PNG file.")] = None,
    save_episodes: Annotated[Path | None, Option(help="List the episodes and their counts in this CSV file.")] = None,
    load_episodes: Annotated[Path | None, Option(help="Score the episodes of this CSV file instead.")] = None,
    plan: o.Plan = False,
    data: o.Data = None,
    workdir: o.Workdir = o.WORKDIR,
    recipe: o.RecipeName = None,
    sets: o.Sets = None,
    device: o.Device = "auto",
    as_json: o.Json = False,
) -> None:
    """Score a run on seeded episodes of its fold's test classes."""
    from fsscli.cli.console import finish
    from fsscli.experiments.checkpoints import plan_evaluations
    from fsscli.experiments.naming import idle_settings
    from fsscli.experiments.plan import Plan
    from fsscli.experiments.report import scores
    from fsscli.store.files import write_text
    from fsscli.store.runs import locate_weights

    if run and weights:
        raise FssError(f"Both {run} and --weights {weights} name a model. Leave out one of them.")
    if load_episodes and (seeds or episodes):
        raise FssError(f"{load_episodes} says which episodes to score. Leave out --seeds and --episodes.")
    if load_episodes and save_episodes and load_episodes.resolve() == save_episodes.resolve():
        raise FssError(f"--save-episodes would overwrite the list {load_episodes}. Give it another file.")
    o.check_output(picture, ".png")
    o.check_output(save_episodes, ".csv")
    folds, session = o.parse_folds(fold), o.open_session(workdir, data, device)
    overrides = o.overrides(sets, eval={"shots": shots, "seeds": seeds, "episodes": episodes})
    if load_episodes:
        overrides["eval.episode_list"] = str(load_episodes)
    if no_text:
        overrides["eval.text"] = False
    evaluations = plan_evaluations(
        session, locate_weights(weights) if weights else run, recipe, arch, folds, overrides, prior
    )
    first = evaluations[0]
    planning.note_idle(session, overrides, idle_settings(first.experiment.recipe, session.dataset.kind))
    costs = Plan.of(session, lambda costs: list(map(costs.score, evaluations)))
    source = f"the run {first.run.name}" if first.run else f"the recipe {session.recipe_name(recipe, overrides)}"
    title = planning.title(first.experiment.recipe.arch, source, [evaluation.fold for evaluation in evaluations])
    if planning.tell(session, costs, title, plan, as_json):
        return
    results = [evaluation.score() for evaluation in evaluations]
    if save_episodes and session.group.leads:
        write_text(save_episodes, scores.episode_rows(results, [s.name for s in session.dataset.samples]).csv())
    if picture:
        from fsscli.experiments.report.compose import write_picture

        write_picture(evaluations, picture)
    session.group.leave()
    written = [f"Wrote {path}" for path in (picture, save_episodes) if path]
    finish(as_json, session.dataset.title, scores.summary(results), [*scores.tables(results), *written])


def ablate(
    context: Context,
    tau: Annotated[str | None, Option(help="Values of mtgnet.tau: A:B (step 0.1), A:B:STEP or A,B,C.")] = None,
    vary: Annotated[list[str] | None, Option(metavar="KEY=A,B", help="Values of any setting. Repeatable.")] = None,
    grid: Annotated[str | None, Option(help="A named grid, such as mtgnet-table3, or a grid file.")] = None,
    reuse: Annotated[Path | None, Option(metavar="RUN", help="Score this run in every cell; train nothing.")] = None,
    plan: o.Plan = False,
    arch: o.Arch = None,
    fold: o.Fold = None,
    shots: o.Shots = None,
    seeds: o.Seeds = None,
    episodes: o.Episodes = None,
    data: o.Data = None,
    workdir: o.Workdir = o.WORKDIR,
    recipe: o.RecipeName = None,
    sets: o.Sets = None,
    device: o.Device = "auto",
    as_json: o.Json = False,
) -> None:
    """Train and score each cell of a grid on the same episodes."""
    from fsscli.config.grid import load_grid, parse_axes, product_grid

    folds, axes = o.parse_folds(fold), parse_axes(tau, vary or [])
    if bool(axes) == bool(grid):
        raise FssError("Say what to ablate: either --grid NAME, or --tau 0.3:0.9 and/or --vary KEY=A,B.")
    cells = load_grid(grid) if grid else product_grid(axes)

    from fsscli.cli.console import finish
    from fsscli.experiments.ablate import Ablation
    from fsscli.experiments.plan import Plan
    from fsscli.experiments.report import ablation as output
    from fsscli.formats.tables import Table
    from fsscli.store.runs import locate_weights

    session = o.open_session(workdir, data, device)
    if reuse:
        overrides = o.overrides(sets, eval={"shots": shots, "seeds": seeds, "episodes": episodes})
    else:
        overrides = o.overrides(sets, train={"shots": shots}, eval={"seeds": seeds, "episodes": episodes})
    ablation = Ablation(session, cells, overrides, recipe, arch, folds, locate_weights(reuse) if reuse else None)
    planning.note_idle(session, overrides, ablation.idle_settings())
    steps, reusable = ablation.steps(), ablation.reusable()
    costs = Plan.of(session, ablation.add_costs)
    source = f"the run {reuse}" if reuse else f"the recipe {session.recipe_name(recipe, overrides)}"
    listing = Table(cells.title, ["cell", "fold", "to do"], [list(step) for step in steps])
    advice = [planning.reuse_line(context, reusable)] if reusable else []
    title = planning.title(ablation.recipes[0].arch, source)
    if planning.tell(session, costs, title, plan, as_json, [listing], advice, {"cells": steps}):
        return
    results = ablation.run()
    session.group.leave()
    if not session.group.leads:
        return
    rows = output.comparisons(cells, results)
    table = output.table(cells, results, rows)
    files = output.write(ablation.folder(), table, results, rows)
    content = {"cells": [result.summary() for result in results], "rows": rows, "files": files, "notes": table.notes}
    content["published"] = [row.model_dump() for row in cells.published]
    finish(as_json, session.dataset.title, content, [table, *(f"Wrote {path}" for path in files)])
