"""fss data check and download."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from fsscli.cli import options as o

app = Typer(help="Check a data set, or download a benchmark.", no_args_is_help=True)
SHOWN = 200


@app.command()
def check(
    path: Annotated[Path | None, Argument(help="The same as --data.")] = None,
    shots: o.Shots = None,
    arch: o.Arch = None,
    data: o.Data = None,
    workdir: o.Workdir = o.WORKDIR,
    recipe: o.RecipeName = None,
    sets: o.Sets = None,
    as_json: o.Json = False,
) -> None:
    """List classes, pools, folds and every problem. The exit status is 1 if there is a problem."""
    from fsscli.cli.console import finish
    from fsscli.experiments.check import check_dataset
    from fsscli.formats.tables import Table

    session = o.open_session(workdir, path or data)
    found = check_dataset(session, session.recipe(recipe, arch, o.overrides(sets, train={"shots": shots})))
    tables = [
        Table(title, [key.replace("_", " ") for key in rows[0]], [list(row.values()) for row in rows])
        for title, rows in ((f"Classes of {found.data}", found.classes), ("Folds", found.folds))
        if rows
    ]
    lines = [found.verdict]
    for kind, items in (("Note", found.notes), ("Problem", found.problems)):
        lines += [f"{kind}: {item}" for item in items[:SHOWN]]
        if len(items) > SHOWN:
            lines.append(f"--json lists {len(items) - SHOWN:,} more.")
    finish(as_json, None, vars(found), [*tables, *lines, f"Problems: {len(found.problems):,}."])
    if found.problems:
        raise Exit(1)


@app.command()
def download(
    name: Annotated[str, Argument(help="pascal (VOC 2012 and SBD, 3.4 GB) or coco (2014, 20 GB).")],
    out: Annotated[Path | None, Option(help="Default: data/NAME in the current folder.")] = None,
    mirror: Annotated[str | None, Option(metavar="URL", help="Fetch the same file names from under this URL.")] = None,
    as_json: o.Json = False,
) -> None:
    """Download, verify and unpack a benchmark."""
    from fsscli.cli.console import ConsoleReporter, finish
    from fsscli.experiments.download import download_benchmark

    folder = download_benchmark(name, out or Path("data") / name, mirror, ConsoleReporter())
    finish(as_json, None, {"path": folder}, [f"Ready. Check it with: fss data check --data {folder}"])
