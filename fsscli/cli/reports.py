"""fss report and bench."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fsscli.cli import options as o
from fsscli.cli import planning


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Run folders, shown side by side.")],
    out: Annotated[Path | None, Option(help="An HTML file. Default: report.html in the work folder.")] = None,
    arch: Annotated[
        list[str] | None, Option(callback=o.imported, help="MODULE:CLASS of your own runs. Repeatable.")
    ] = None,
    plan: o.Plan = False,
    fold: Annotated[str | None, Option(help="Default: every trained fold of each run.")] = None,
    shots: o.Shots = None,
    seeds: o.Seeds = None,
    episodes: o.Episodes = None,
    data: o.Data = None,
    workdir: o.Workdir = o.WORKDIR,
    sets: o.Sets = None,
    device: o.Device = "auto",
    as_json: o.Json = False,
) -> None:
    """Write one self-contained HTML page of scores, curves, episodes and priors."""
    from fsscli.cli.console import finish
    from fsscli.experiments.checkpoints import plan_evaluations
    from fsscli.experiments.plan import Plan
    from fsscli.experiments.report.compose import write_report

    o.check_output(out, ".html")
    folds, session = o.parse_folds(fold), o.open_session(workdir, data, device)
    overrides = o.overrides(sets, eval={"shots": shots, "seeds": seeds, "episodes": episodes})
    path = out or session.workdir / "report.html"
    evaluations = [plan_evaluations(session, run, None, None, folds, overrides) for run in runs]
    unscored = [evaluation for own in evaluations for evaluation in own if not evaluation.stored()]
    costs = Plan.of(session, lambda costs: list(map(costs.score, unscored)))
    if planning.tell(session, costs, f"a report of {', '.join(map(str, runs))}", plan, as_json):
        return
    write_report(evaluations, path)
    finish(as_json, session.dataset.title, {"report": path}, [f"Wrote {path}"])


def bench(
    arch: Annotated[
        str | None, Option(callback=o.imported, help="An architecture to train and score. Default: all.")
    ] = None,
    recipe: Annotated[str | None, Option(help="A recipe's name or file. Default: pascal.")] = None,
    sets: o.Sets = None,
    weights: Annotated[list[str] | None, Option(help="A model to label with. Repeatable.")] = None,
    stages: Annotated[list[str] | None, Option("--stage", help="Only this row of the tables. Repeatable.")] = None,
    rounds: Annotated[int, Option(min=1, max=100, help="Times to measure each stage; the median counts.")] = 1,
    device: o.Device = "auto",
    as_json: o.Json = False,
) -> None:
    """Time training, scoring and labelling against the yardstick Y, on generated images."""
    from fsscli.cli.console import ConsoleReporter, finish
    from fsscli.devices import keep_freed_memory
    from fsscli.experiments.bench import Benchmark
    from fsscli.formats.tables import Table, Value

    keep_freed_memory()
    benchmark = Benchmark(arch, recipe, o.overrides(sets), weights or [], stages or [], device)
    found, tables = benchmark.run(rounds, ConsoleReporter()), []
    for name, measured in [*found["architectures"].items(), *found["labelling"].items()]:
        timed, notes = measured["stages"], []
        rows: list[list[Value]] = [
            [stage, s["seconds"] * 1000, s["rate"], f"{s['y']:.3f}"] for stage, s in timed.items()
        ]
        if "cache_bytes_per_view" in measured:
            notes.append(f"Cache: {measured['cache_bytes_per_view'] / 1e6:.2f} MB a view.")
        if {"new image", "ten classes"} <= timed.keys():
            ratio = timed["ten classes"]["y"] / timed["new image"]["y"]
            notes.append(f"Ten classes take {ratio:.2f} times as long as one.")
        tables.append(Table(f"{name} on {found['hardware']}", ["stage", "ms", "a second", "Y"], rows, notes))
    lines = [
        f"Y = {found['yardstick_seconds']:.2f} s: open_clip's ViT-B/16 encode_image, float32, 480 x 480, on the CPU.",
        f"fss --help: {found['start_up_seconds']:.2f} s.",
    ]
    peaks = {"Peak memory": found["peak_memory_bytes"], "Peak memory of the GPU": found["peak_gpu_memory_bytes"]}
    lines += [f"{title}: {size / 1e9:.2f} GB." for title, size in peaks.items() if size]
    finish(as_json, None, found, [*tables, *lines])
