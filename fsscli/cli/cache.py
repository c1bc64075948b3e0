"""fss cache list and remove."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from fsscli.cli import options as o

if TYPE_CHECKING:
    from fsscli.store.recent import RecentFeatures

app = Typer(help="List the feature caches, or remove some.", no_args_is_help=True)


def _user_caches(workdir: Path) -> list["RecentFeatures"]:
    """The usual one, and the one that predict's --workdir makes, if there is one."""
    from fsscli.store.recent import RecentFeatures

    usual, moved = RecentFeatures(), RecentFeatures(workdir)
    is_another = moved.folder.resolve() != usual.folder.resolve()
    return [usual, moved] if is_another and any(moved.sizes().values()) else [usual]


@app.command("list")
def show(workdir: o.Workdir = o.WORKDIR, as_json: o.Json = False) -> None:
    """List each cache with its size, and the runs that read it. The user's cache follows."""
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
    held = {cache.folder: cache.sizes() for cache in _user_caches(workdir)}
    lines = [
        f"{folder} holds {sizes['features'] / 1e6:,.0f} MB of encoded images and names, and "
        f"{sizes['weights'] / 1e6:,.0f} MB of prepared weights. To empty it: fss cache remove --user"
        for folder, sizes in held.items()
    ]
    user = [{"folder": folder, "bytes": sizes} for folder, sizes in held.items()]
    finish(as_json, None, {"caches": [vars(cache) for cache in caches], "user_caches": user}, [table, *lines])


@app.command()
def remove(
    names: Annotated[list[str] | None, Argument(help="Names from fss cache list.")] = None,
    unused: Annotated[bool, Option("--unused", help="All that no run and no shipped weights read.")] = False,
    user: Annotated[bool, Option("--user", help="The images and prepared weights that predict keeps.")] = False,
    workdir: o.Workdir = o.WORKDIR,
    as_json: o.Json = False,
) -> None:
    """Remove caches. A command that needs one builds it again."""
    from fsscli.cli.console import ConsoleReporter, finish
    from fsscli.experiments.cache import remove_caches

    removed, lines = [], []
    if names or unused or not user:
        removed = remove_caches(workdir.expanduser(), names or [], unused, ConsoleReporter())
        lines.append(f"Removed {len(removed)} caches, which held {sum(c.bytes for c in removed) / 1e6:,.0f} MB.")
    emptied = {cache.folder: cache.clear() for cache in _user_caches(workdir)} if user else {}
    lines += [f"Emptied {folder}, which held {size / 1e6:,.0f} MB." for folder, size in emptied.items()]
    freed = sum(cache.bytes for cache in removed) + sum(emptied.values())
    finish(as_json, None, {"removed": [cache.name for cache in removed], "bytes": freed}, lines)
