"""fss report and bench."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fsscli.cli import options as o


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Run folders, shown side by side.")],
    out: Annotated[Path | None, Option(help="An HTML file. Default: report.html in the work folder.")] = None,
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
    from fsscli.experiments.report.compose import write_report

    o.check_output(out, ".html")
    folds, session = o.parse_folds(fold), o.open_session(workdir, data, device)
    overrides = o.overrides(sets, eval={"shots": shots, "seeds": seeds, "episodes": episodes})
    path = out or session.workdir / "report.html"
    write_report([plan_evaluations(session, run, None, None, folds, overrides) for run in runs], path)
    finish(as_json, session.dataset.title, {"report": path}, [f"Wrote {path}"])


def bench(
    arch: Annotated[str | None, Option(help="Default: all.")] = None,
    recipe: Annotated[str, Option(help="A recipe's name or file.")] = "pascal",
    sets: o.Sets = None,
    rounds: Annotated[int, Option(min=1, max=100, help="Times to measure each stage; the median counts.")] = 1,
    device: o.Device = "auto",
    as_json: o.Json = False,
) -> None:
    """Time each stage against the yardstick Y, on generated images and random weights."""
    from fsscli.cli.console import ConsoleReporter, finish
    from fsscli.devices import keep_freed_memory
    from fsscli.experiments.bench import benchmark
    from fsscli.formats.tables import Table, Value

    keep_freed_memory()
    found = benchmark(arch, recipe, o.overrides(sets), device, rounds, ConsoleReporter())
    tables = []
    for name, measured in found["architectures"].items():
        rows: list[list[Value]] = [
            [stage, s["seconds"] * 1000, s["rate"], f"{s['y']:.3f}", f"{s['share_of_peak']:.0%} of {s['precision']}"]
            for stage, s in measured["stages"].items()
        ]
        notes = [f"Cache: {measured['cache_bytes_per_view'] / 1e6:.2f} MB a view."]
        tables.append(Table(f"{name} on {found['hardware']}", ["stage", "ms", "a second", "Y", "peak"], rows, notes))
    peaks = {"Peak memory": found["peak_memory_bytes"], "Peak memory on the GPU": found["peak_gpu_memory_bytes"]}
    lines = [
        f"Y = {found['yardstick_seconds']:.2f} s: open_clip's ViT-B/16 encode_image, float32, 480 x 480, on the CPU.",
        f"Start-up: {found['start_up_seconds']:.2f} s.",
        *(f"{name}: {size / 1e9:.2f} GB." for name, size in peaks.items() if size),
    ]
    finish(as_json, None, found, [*tables, *lines])
