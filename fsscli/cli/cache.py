"""fss cache list and remove."""

from typing import Annotated

from typer import Argument, Option, Typer

from fsscli.cli import options as o

app = Typer(help="List the feature caches, or remove some.", no_args_is_help=True)


@app.command("list")
def show(workdir: o.Workdir = o.WORKDIR, as_json: o.Json = False) -> None:
    """List each cache with its size, and the runs that read it."""
    from fsscli.cli.console import finish
    from fsscli.experiments.cache import list_caches
    from fsscli.formats.tables import Table, Value

    def readers(names: list[str]) -> str:
        if len(names) > 3:
            return f"{', '.join(names[:3])} and {len(names) - 3} more"
        return ", ".join(names) or "unused"

    caches = list_caches(workdir.expanduser())
    rows: list[list[Value]] = [
        [cache.name, cache.encoder.get("size"), cache.views, cache.bytes / 1e6, readers(cache.used_by)]
        for cache in caches
    ]
    table = Table(f"Caches in {workdir}", ["name", "input side", "views", "MB", "used by"], rows)
    finish(as_json, None, {"caches": [vars(cache) for cache in caches]}, [table])


@app.command()
def remove(
    names: Annotated[list[str] | None, Argument(help="Names from fss cache list.")] = None,
    unused: Annotated[bool, Option("--unused", help="All that no run and no shipped weights read.")] = False,
    workdir: o.Workdir = o.WORKDIR,
    as_json: o.Json = False,
) -> None:
    """Remove caches. A command that needs one builds it again."""
    from fsscli.cli.console import ConsoleReporter, finish
    from fsscli.experiments.cache import remove_caches

    removed = remove_caches(workdir.expanduser(), names or [], unused, ConsoleReporter())
    freed = sum(cache.bytes for cache in removed)
    line = f"Removed {len(removed)} caches, which held {freed / 1e6:,.0f} MB."
    finish(as_json, None, {"removed": [cache.name for cache in removed], "bytes": freed}, [line])
