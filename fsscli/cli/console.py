"""All printing. Results go to stdout; messages and progress go to stderr."""

import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich import box, progress
from rich.console import Console
from rich.table import Column
from rich.table import Table as RichTable
from rich.text import Text

from fsscli.formats.tables import Table, printable, show
from fsscli.progress import Reporter

LINE_SECONDS = 20  # between progress lines, where there is no terminal for a bar


def _silent() -> bool:
    """Of the processes that torchrun starts, the first speaks for all."""
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and os.environ.get("RANK") != "0"


def say(text: str, style: str = "", stderr: bool = True) -> None:
    plain = "\n".join(map(printable, text.split("\n")))
    Console(stderr=stderr, soft_wrap=True, quiet=_silent() and style != "red").print(Text(plain, style))


def print_table(table: Table, stderr: bool = False) -> None:
    columns = [
        Column(Text(printable(name)), justify="right" if table.numeric(place) else "left", overflow="fold")
        for place, name in enumerate(table.columns)
    ]
    drawn = RichTable(*columns, box=box.SIMPLE_HEAD)
    for row in table.rows:
        drawn.add_row(*(Text(show(value)) for value in row))
    console = Console(stderr=stderr, quiet=_silent())
    if not console.is_terminal:
        console.width = 200
    say(table.title, "bold", stderr)
    console.print(drawn)
    for note in table.notes:
        say(note, stderr=stderr)


def finish(as_json: bool, data: str | None, content: dict[str, Any], shown: Sequence[Table | str]) -> None:
    """Print a command's result. ``data`` is the title of the data set that it came from."""
    if _silent():
        return
    if as_json:
        print(json.dumps({**({"data": data} if data else {}), **content}, default=str))
        return
    for part in shown:
        if isinstance(part, Table):
            print_table(part)
        else:
            say(part, stderr=False)


class ConsoleReporter(Reporter):
    def note(self, text: str) -> None:
        say(text)

    @contextmanager
    def track(self, title: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
        console = Console(stderr=True, quiet=_silent())
        if console.is_terminal:
            columns = (
                progress.MofNCompleteColumn(),
                progress.TimeElapsedColumn(),
                "ETA",
                progress.TimeRemainingColumn(),
            )
            with progress.Progress(title, progress.BarColumn(), *columns, console=console, refresh_per_second=2) as bar:
                task = bar.add_task(title, total=total, completed=done)
                yield lambda count: bar.advance(task, count)
            return
        started = printed = time.monotonic()
        first = done

        def advance(count: int) -> None:
            nonlocal done, printed
            done, now = done + count, time.monotonic()
            if now - printed >= LINE_SECONDS or done == total:
                printed, left = now, (now - started) / max(done - first, 1) * (total - done)
                timing = f"ETA {timedelta(seconds=round(left))}" if done < total else f"{now - started:.1f} s"
                say(f"{title}: {done:,}/{total:,}, {timing}")

        yield advance
