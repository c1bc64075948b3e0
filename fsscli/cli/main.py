"""The ``fss`` command."""

import io
import signal
import sys
from typing import Annotated

import typer

from fsscli import __version__
from fsscli.cli import cache, data, experiments, label, predict, prompts, reports
from fsscli.cli.planning import AsTyped
from fsscli.cli.teaching import InOrder
from fsscli.errors import FssError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command(cls=InOrder)(predict.predict)
app.command(cls=InOrder)(predict.teach)
app.command(cls=InOrder)(label.label)
app.command()(predict.score)
app.add_typer(prompts.app, name="prompts")
app.add_typer(cache.app, name="cache")
app.add_typer(data.app, name="data")
for command in (experiments.cache_features, experiments.train, experiments.evaluate):
    app.command()(command)
app.command(cls=AsTyped)(experiments.ablate)
app.command()(reports.report)
app.command()(reports.bench)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"fss {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Few-shot semantic segmentation: label images from a few examples, or train, score and ablate models."""


def _message(error: Exception) -> str | None:
    """What to tell the user; None for a bug, which keeps its traceback."""
    if isinstance(error, FssError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error}. Check the path, its permissions and the free space, then run the same command again."
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError" or "allocate memory" in str(error):
        return "Out of memory. With --set, lower runtime.micro_batch, eval.batch_size or runtime.memory_gb."
    return None


def main(arguments: list[str] | None = None) -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwinds, so that work is saved
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="fss")
    except Exception as error:
        message = _message(error)
        if message is None:
            raise
        from fsscli.cli.console import say

        say(f"Error: {message}", "red")
        sys.exit(1)
